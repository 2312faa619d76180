"""Times the command line and `ledger rpc`. Usage: commands.py BINARY FOLDER small|large"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from rig import Peer, peak_mib, record

LEDGER, FOLDER = sys.argv[1], Path(sys.argv[2])


def run(*argv: str, env: dict[str, str] | None = None) -> tuple[float, float]:
    """The command's milliseconds, and its peak MiB as last seen while it ran for over 50 ms."""
    began, peak = time.perf_counter(), 0.0
    child = subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if env and env.get("WATCH_MEMORY"):
        while child.poll() is None:
            peak = max(peak, peak_mib(child.pid))
            time.sleep(0.05)
    complaint = child.communicate()[1]
    assert child.returncode == 0, complaint
    return (time.perf_counter() - began) * 1000, peak


def row(work: str, figure: str) -> None:
    print(f"| {work} | {figure} |", flush=True)


def time_exec(rpc: Peer) -> dict[str, str]:
    env = {**os.environ, "LEDGER_RUN_ID": rpc.ask("run.start", {"job": f"exec-{time.time()}"})["run_id"]}
    commands = [(LEDGER, "exec", "--", "true"), ("true",), (LEDGER, "--version")]
    rounds = [[run(*command, env=env)[0] for command in commands] for _ in range(300)]
    recorded, bare, version = map(statistics.median, zip(*rounds, strict=True))
    figure = f"{recorded - bare:.1f} ms; in all {recorded / version:.1f} times `ledger --version`"
    row("`ledger exec -- true`, over bare `true`", figure)
    return env


def time_plan() -> None:
    steps = [{"id": f"s{n}", "run": "sleep 0.05", "needs": [f"s{n - 1}"] if n else []} for n in range(200)]
    Path("plan.json").write_text(json.dumps({"step": steps}))
    bare = run("sh", "-c", "for n in $(seq 200); do sh -c 'sleep 0.05'; done")[0]
    planned = run(LEDGER, "run", "plan", "--plan", "plan.json")[0]
    row("Plan of 200 steps of 50 ms, over a shell loop of the same", f"{(planned / bare - 1) * 100:.1f}%")


def small() -> None:
    rpc = Peer([LEDGER, "rpc"], Path())
    run_id, calls = rpc.ask("run.start", {"job": "rpc"})["run_id"], 10_000
    began = time.perf_counter()
    for number in range(calls):
        record(rpc.ask, run_id, [number, os.urandom(95).hex()], os.urandom(512).hex())
    rate = calls / (time.perf_counter() - began)
    rpc.ask("job.packet", {"job": "rpc"})
    rpc.ask("run.end", {"run_id": run_id, "status": "succeeded"})
    row("`ledger rpc` from a plain Python loop", f"{rate:.0f} calls/s, peak {peak_mib(rpc.process.pid):.0f} MiB")
    env = time_exec(rpc)
    took, peak = run(LEDGER, "exec", "--", "head", "-c", "1000000000", "/dev/urandom", env={**env, "WATCH_MEMORY": "1"})
    row("`ledger exec` with 1 GB of output", f"{took / 1000:.1f} s, peak {peak:.0f} MiB")
    time_plan()


def large() -> None:
    row("Disk for a call with 1.2 kB of payload", f"{os.path.getsize('.ledger/runtime_state.db') / 1e9:.2f} kB")
    for words in [
        "status",
        "status filled-3",
        "query --status failed",
        "query --status in_doubt",
        "query --job filled-3 --tool tool_2 --limit 100",
        "query --tool absent",
        "query --since 2099-01-01",
        "query --effect once",
        "query --job filled-3 --text absent",
    ]:
        row(f"`ledger {words}`", f"{statistics.median(run(LEDGER, *words.split())[0] for _ in range(3)):.0f} ms")
    for words in ["verify filled-3", "export filled-3 -o -"]:
        took, peak = run(LEDGER, *words.split(), env={**os.environ, "WATCH_MEMORY": "1"})
        row(f"`ledger {words}` (100,000 calls)", f"{took / 1000:.1f} s, peak {peak:.0f} MiB")
    time_exec(Peer([LEDGER, "rpc"], Path()))


if __name__ == "__main__":
    os.chdir(FOLDER)
    Path(".ledger").mkdir(mode=0o700, exist_ok=True)
    {"small": small, "large": large}[sys.argv[3]]()
