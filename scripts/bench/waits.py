"""Waiters in other processes than the writers. Usage: BINARY FOLDER POSTGRES_ADDRESS

A wake is timed from sending the decision, so it includes that commit.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rig import ENVIRONMENT, Peer, milliseconds, record, serving

WAKES = 40
CROWD = 500
CALLS = 400
ROUNDS = 5


def hold(writer: Peer) -> str:
    """The key of a new call that awaits approval."""
    run_id = writer.ask("run.start", {"job": uuid.uuid4().hex})["run_id"]
    rules = [{"tool": "refund", "approval": True}]
    return str(
        writer.ask("call.begin", {"run_id": run_id, "tool": "refund", "args": {}, "rules": rules})["idempotency_key"]
    )


def begin_wait(waiter: Peer, key: str) -> None:
    assert waiter.process.stdin
    params = {"idempotency_key": key, "wait_ms": 600_000}
    request = {"jsonrpc": "2.0", "id": key, "method": "call.wait", "params": params}
    waiter.process.stdin.write(json.dumps(request).encode() + b"\n")
    waiter.process.stdin.flush()


def wake_ms(writer: Peer, waiter: Peer) -> float:
    key = hold(writer)
    begin_wait(waiter, key)
    time.sleep(0.06)

    def decide() -> None:
        assert waiter.process.stdout
        writer.ask("call.resolve", {"idempotency_key": key, "action": "approve", "reason": "fine"})
        assert json.loads(waiter.process.stdout.readline())["result"]["decided"]

    return milliseconds(decide)


def calls_ms(writer: Peer) -> float:
    run_id = writer.ask("run.start", {"job": uuid.uuid4().hex})["run_id"]

    def make_calls() -> None:
        for number in range(CALLS):
            record(writer.ask, run_id, number, number)

    return milliseconds(make_calls)


@contextlib.contextmanager
def rpc(ledger: list[str], folder: Path) -> Iterator[Peer]:
    peer = Peer([*ledger, "rpc"], folder)
    try:
        yield peer
    finally:
        peer.process.communicate()


def measure(name: str, ledger: list[str], folder: Path) -> None:
    with rpc(ledger, folder) as writer, rpc(ledger, folder) as waiter:
        wakes = sorted(wake_ms(writer, waiter) for _ in range(WAKES))
        keys = [hold(writer) for _ in range(CROWD)]
        ratios = []
        for _ in range(ROUNDS):
            alone = calls_ms(writer)
            with rpc(ledger, folder) as crowd:
                for key in keys:
                    begin_wait(crowd, key)
                # Until all have begun to wait.
                time.sleep(4)
                with_crowd = calls_ms(writer)
            place: dict[str, Any] = {"cwd": folder, "env": ENVIRONMENT, "stderr": subprocess.DEVNULL}
            with subprocess.Popen([*ledger, "events", "--follow"], stdout=subprocess.DEVNULL, **place) as follower:
                time.sleep(0.3)
                with_follower = calls_ms(writer)
                assert follower.poll() is None
                follower.terminate()
            ratios.append((alone / with_crowd, alone / with_follower))
    crowded, followed = (statistics.median(column) for column in zip(*ratios, strict=True))
    print(f"| {name} | {statistics.median(wakes):.1f} ms | {wakes[-1]:.1f} ms | {crowded:.0%} | {followed:.0%} |")


def main(binary: str, parent: str, postgres: str) -> None:
    print(f"| Ledger | Median wake | Slowest of {WAKES} | A job's rate beside {CROWD} waiters | Beside a follower |")
    print("|---|---|---|---|---|")
    for name, ledger in [("SQLite", [binary]), ("PostgreSQL", [binary, "--db", postgres])]:
        measure(name, ledger, Path(parent, name))
        with serving(ledger, Path(parent, f"{name} service"), "operator") as service:
            client = ["env", f"LEDGER_TOKEN={service.token}", binary, "--db", f"http://{service.address}"]
            measure(f"A service on {name}", client, Path(parent, f"{name} client"))


if __name__ == "__main__":
    main(*sys.argv[1:])
