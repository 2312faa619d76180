"""Times round trips to a server that answers at once: directly, and through `ledger mcp`.

Usage: mcp_latency.py LEDGER FOLDER. The cases take turns, so that all meet the same noise.
"""

import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from rig import Peer, milliseconds

ROUNDS, CALLS_PER_ROUND = 20, 50
OTHER_JOBS, CALLS_PER_JOB = 2000, 10
SERVER = """
import json, sys
tools = [{"name": "send"}, {"name": "look", "annotations": {"readOnlyHint": True}}]
said = {"content": [{"type": "text", "text": "x" * 200}]}
for line in sys.stdin:
    request = json.loads(line)
    result = {"tools": tools} if request["method"] == "tools/list" else said
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def call(peer: Peer, tool: str) -> None:
    meta = {"claudecode/toolUseId": f"toolu_{peer.sent}"}
    peer.ask("tools/call", {"name": tool, "arguments": {"n": peer.sent}, "_meta": meta})


def fill(ledger: str, folder: Path) -> None:
    rpc = Peer([ledger, "rpc"], folder)
    for job in range(OTHER_JOBS):
        run = {"run_id": rpc.ask("run.start", {"job": f"old-{job}"})["run_id"]}
        begun = rpc.ask_all("call.begin", [{**run, "tool": "t", "args": n} for n in range(CALLS_PER_JOB)])
        finishes = [{**run, "idempotency_key": call["idempotency_key"], "status": "succeeded"} for call in begun]
        rpc.ask_all("call.finish", finishes)
        rpc.ask("run.interrupt", run)
    rpc.process.communicate()


def measure(ledger: str, folder: Path) -> dict[str, list[float]]:
    fill(ledger, folder / "full")
    server = [sys.executable, "-c", SERVER]
    direct = Peer(server, folder)
    empty, full = (Peer([ledger, "mcp", "--", *server], folder / name) for name in ("empty", "full"))
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT)

    def sync_twice() -> None:
        for _ in range(2):
            os.pwrite(log, os.urandom(4096), 0)
            os.fsync(log)

    cases: dict[str, Callable[[], object]] = {
        "a call with no proxy": lambda: call(direct, "send"),
        "a message that only passes through": lambda: empty.ask("ping", {}),
        "a read": lambda: call(empty, "look"),
        "a write": lambda: call(empty, "send"),
        f"a write, with {OTHER_JOBS * CALLS_PER_JOB:,} calls in {OTHER_JOBS:,} other jobs": lambda: call(full, "send"),
        "a call with no proxy, and two bare syncs": lambda: (call(direct, "send"), sync_twice()),
    }
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, case in cases.items():
            times[name] += (milliseconds(case) for _ in range(CALLS_PER_ROUND))
    for peer in (direct, empty, full):
        peer.process.communicate()
    return times


def main() -> None:
    with tempfile.TemporaryDirectory(dir=sys.argv[2]) as folder:
        times = measure(sys.argv[1], Path(folder))
    direct, *_, floor = (statistics.median(each) for each in times.values())
    print("| MCP round trip | median ms | p99 ms | added ms | to a call with two syncs |\n|---|--:|--:|--:|--:|")
    for name, each in times.items():
        median, p99 = statistics.median(each), statistics.quantiles(each, n=100)[98]
        print(f"| {name} | {median:.3f} | {p99:.3f} | {median - direct:.3f} | {median / floor:.2f}x |")


main()
