"""Times one call through each interface, for results of several sizes. Usage: sizes.py TARGET-FOLDER

The interfaces take turns. Each result is new text, made before the clock starts.
"""

import contextlib
import http.client
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tool_ledger
from rig import ENVIRONMENT, Peer, milliseconds, record, serving

LEDGER = os.environ["LEDGER_BIN"]
#: Bytes of a result, and calls made with it.
SIZES = {"100 B": (100, 200), "64 KiB": (64 << 10, 100), "4 MiB": (4 << 20, 15)}
RECORDED = json.loads((Path(__file__).resolve().parents[2] / "tests/hooks/payloads/claude.json").read_text())
MCP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    said = lambda: {"content": [{"type": "text", "text": open("result").read()}]}
    result = {"tools": [{"name": "tool"}]} if request["method"] == "tools/list" else said()
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""

#: Makes the call with that number and result. The file `result` in its folder holds the result too.
Interface = Iterator[Callable[[int, str], object]]


def bare_sqlite(folder: Path) -> Interface:
    db = sqlite3.connect(folder / "floor.db", isolation_level=None)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE calls (k PRIMARY KEY, result)")
    yield lambda number, result: (
        db.execute("INSERT INTO calls VALUES (?, NULL)", [number]),
        db.execute("UPDATE calls SET result = ? WHERE k = ?", [result, number]),
    )


def rpc(folder: Path) -> Interface:
    peer = Peer([LEDGER, "rpc"], folder)
    run_id = peer.ask("run.start", {"job": "job"})["run_id"]
    yield lambda number, result: record(peer.ask, run_id, number, result)
    peer.process.communicate()


def python(folder: Path) -> Interface:
    with contextlib.chdir(folder), tool_ledger.Ledger() as ledger, ledger.run("job") as run:
        yield lambda number, result: run.call("tool", lambda number: result, {"number": number})


def over_http(folder: Path) -> Interface:
    with serving([LEDGER], folder) as service:
        connection = http.client.HTTPConnection(service.address)

        def ask(method: str, params: dict[str, Any]) -> Any:
            headers = {"authorization": f"Bearer {service.token}"}
            connection.request("POST", f"/v1/{method}", json.dumps(params).encode(), headers)
            response = connection.getresponse()
            assert response.status == 200
            return json.load(response)

        run_id = ask("run.start", {"job": "job"})["run_id"]
        yield lambda number, result: record(ask, run_id, number, result)


def proxy(folder: Path) -> Interface:
    peer = Peer([LEDGER, "mcp", "--job", "job", "--", sys.executable, "-c", MCP_SERVER], folder)
    yield lambda number, _: peer.ask("tools/call", {"name": "tool", "arguments": {"n": number}})
    peer.process.communicate()


def command(folder: Path) -> Interface:
    owner = Peer([LEDGER, "rpc"], folder)
    environment = {**ENVIRONMENT, "LEDGER_RUN_ID": owner.ask("run.start", {"job": "job"})["run_id"]}
    quiet: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    yield lambda *_: subprocess.run([LEDGER, "exec", "cat", "result"], cwd=folder, env=environment, check=True, **quiet)
    owner.process.communicate()


def hooks(folder: Path) -> Interface:
    def call(number: int, result: str) -> None:
        own = {"cwd": str(folder), "tool_use_id": f"call_{number}", "tool_input": {"command": f"pay {number}"}}
        for name, more in [("PreToolUse", {}), ("PostToolUse", {"tool_response": {"stdout": result}})]:
            event = json.dumps(RECORDED[name] | own | more).encode()
            assert not subprocess.check_output([LEDGER, "hook", "claude"], input=event, cwd=folder, env=ENVIRONMENT)

    yield call


INTERFACES = {
    "Bare SQLite from Python, two synced commits": bare_sqlite,
    "`ledger rpc`": rpc,
    "Python": python,
    "HTTP": over_http,
    "The proxy, with its server": proxy,
    "`ledger exec cat`, with `cat`": command,
    "Hooks, before and after": hooks,
}


def main(root: Path) -> None:
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    with contextlib.ExitStack() as stack:
        opened = {}
        for name, interface in INTERFACES.items():
            folder = root / interface.__name__
            (folder / ".ledger").mkdir(parents=True)
            (folder / "result").symlink_to(root / "result")
            opened[name] = stack.enter_context(contextlib.contextmanager(interface)(folder))
        for label, (size, calls) in SIZES.items():
            for number in range(size, size + calls):
                (root / "result").write_text(result := os.urandom(size // 2).hex())
                for name, call in opened.items():
                    times[name, label].append(milliseconds(lambda: call(number, result)))  # noqa: B023 - called at once
    print(f"| A call's mean ms, with a result of | {' | '.join(SIZES)} |\n|---|{'--:|' * len(SIZES)}")
    for name in INTERFACES:
        print(f"| {name} | {' | '.join(f'{statistics.mean(times[name, label]):.1f}' for label in SIZES)} |")


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith("LEDGER_") and name != "LEDGER_BIN"]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(dir=sys.argv[1], prefix="bench-sizes-") as scratch:
        main(Path(scratch).resolve())
