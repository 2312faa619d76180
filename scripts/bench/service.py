"""Times `ledger serve` and Restate in turn, and prints a Markdown table of the medians.

Usage: service.py LEDGER TOOLS FOLDER
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import restate_peer
from rig import Service, from_python, peak_mib, serving

ROUNDS, JOBS, CALLS, PEER_CALLS = 5, 32, 250, 80
Figures = dict[str, float]


def load(tools: Path, service: Service, jobs: int, calls: int, *more: str) -> Figures:
    command = [tools / "service-load", service.address, str(jobs), str(calls), *more]
    return json.loads(subprocess.check_output(command, env={"LEDGER_TOKEN": service.token}))


def restate_load(peer: restate_peer.Restate) -> Figures:
    began = time.perf_counter()
    with ThreadPoolExecutor(JOBS) as pool:
        list(pool.map(lambda _: peer.job(calls=PEER_CALLS), range(JOBS)))
    return {"calls_per_s": JOBS * PEER_CALLS / (time.perf_counter() - began)}


def medians(rounds: list[Figures]) -> Figures:
    return {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}


def main(ledger: str, tools: Path, folder: Path) -> None:
    with (
        serving([ledger], folder) as service,
        restate_peer.Restate(restate_peer.install(tools), folder / "restate") as peer,
    ):
        loads = {
            f"Restate {restate_peer.VERSION}, {JOBS} jobs": lambda: restate_load(peer),
            f"`ledger serve`, {JOBS} jobs from Python": lambda: {
                "calls_per_s": from_python(ledger, folder, f"http://{service.address}", service.token)
            },
            f"`ledger serve`, {JOBS} jobs from a small Rust client": lambda: load(tools, service, JOBS, CALLS),
            "the same, beside a search of every call": lambda: load(tools, service, JOBS, CALLS, "query"),
            "`ledger serve`, 1 job": lambda: load(tools, service, 1, 500),
        }
        rounds = [{name: run() for name, run in loads.items()} for _ in range(ROUNDS)]
        memory = peak_mib(service.pid), peak_mib(peer.server.pid), peak_mib(peer.service.pid)
    rows = {name: medians([one[name] for one in rounds]) for name in loads}
    baseline = next(iter(rows.values()))["calls_per_s"]
    print("| Over HTTP | Calls/s | Against Restate | A call's p50, ms | p99, ms | Slowest, ms |\n" + "|---" * 6 + "|")
    for name, row in rows.items():
        ratio = "" if "1 job" in name else f"{row['calls_per_s'] / baseline:.1f}x"
        times = [f"{row[column]:.1f}" if column in row else "" for column in ("p50_ms", "p99_ms", "max_ms")]
        print("| " + " | ".join([name, f"{row['calls_per_s']:,.0f}", ratio, *times]) + " |")
    print(
        f"\nMedians of {ROUNDS} interleaved rounds on {os.cpu_count()} cores, which the callers share. "
        "A ledger call is two requests, each answered after its sync; "
        "a Restate step records only its outcome, and comes from its Python SDK. "
        "Peak memory: `ledger serve` {:.0f} MiB; Restate {:.0f} MiB, and {:.0f} MiB for its worker.".format(*memory)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="bench-service-", dir=sys.argv[3]) as scratch:
        main(sys.argv[1], Path(sys.argv[2]), Path(scratch))
