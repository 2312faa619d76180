"""What the benchmarks share: processes that speak JSON-RPC or HTTP, and clocks."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

#: So that no setting of the person's own steers a benchmark into their ledger.
ENVIRONMENT = {"PATH": os.environ["PATH"]}


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def peak_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), 0.0)


class Peer:
    """A process that answers JSON-RPC on stdio, in a project folder of its own."""

    def __init__(self, command: list[str], folder: Path) -> None:
        (folder / ".ledger").mkdir(parents=True, exist_ok=True)
        self.process = subprocess.Popen(
            command, cwd=folder, env=ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.sent = 0

    def ask_all(self, method: str, each: list[dict[str, Any]]) -> list[Any]:
        assert self.process.stdin and self.process.stdout
        requests = [
            {"jsonrpc": "2.0", "id": self.sent + n, "method": method, "params": params} for n, params in enumerate(each)
        ]
        self.sent += len(each)
        self.process.stdin.write("".join(json.dumps(request) + "\n" for request in requests).encode())
        self.process.stdin.flush()
        results = [json.loads(self.process.stdout.readline())["result"] for _ in each]
        assert not any(result.get("isError") for result in results), results
        return results

    def ask(self, method: str, params: dict[str, Any]) -> Any:
        return self.ask_all(method, [params])[0]


def record(ask: Callable[[str, dict[str, Any]], Any], run_id: str, args: object, result: object) -> None:
    """One call that must execute."""
    begun = ask("call.begin", {"run_id": run_id, "tool": "tool", "args": args})
    assert begun["verdict"] == "execute", begun
    outcome = {"idempotency_key": begun["idempotency_key"], "status": "succeeded", "result": result}
    ask("call.finish", {"run_id": run_id, **outcome})


@dataclass
class Service:
    address: str
    token: str
    pid: int


@contextlib.contextmanager
def serving(ledger: list[str], folder: Path, role: str = "agent") -> Iterator[Service]:
    """`ledger` is the binary with its options."""
    (folder / ".ledger").mkdir(parents=True, exist_ok=True)
    place: dict[str, Any] = {"cwd": folder, "env": ENVIRONMENT, "text": True}
    token = subprocess.check_output([*ledger, "token", "create", "--role", role], stderr=subprocess.DEVNULL, **place)
    with subprocess.Popen([*ledger, "serve", "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE, **place) as process:
        try:
            assert process.stdout
            yield Service(process.stdout.readline().split("//")[1].strip(), token.strip(), process.pid)
        finally:
            process.kill()


def from_python(binary: str, folder: Path, db: str, token: str = "") -> float:
    """Calls/s of 32 jobs, as asyncio tasks of one program that uses the Python package."""
    jobs, calls, bench = 32, 120, Path(__file__).resolve().parent
    environment = {"LEDGER_BIN": binary, "LEDGER_DB": db, "LEDGER_TOKEN": token}
    environment |= {**ENVIRONMENT, "PYTHONPATH": str(bench.parents[1] / "python")}
    command = [sys.executable, str(bench / "python_peers/workload.py"), "ledger", "tasks", str(calls)]
    return jobs * calls / float(subprocess.check_output(command, cwd=folder, env=environment))
