"""Runs the peers in turn, round by round, and prints each one's best figures. `TOOLS FOLDER ROUNDS`."""

import collections
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import workload
from restate_peer import Restate, install

CALLS = 1000
CALLS_PER_JOB = 60
NAMES = {
    "ledger": "**tool-ledger**",
    "dbos": "DBOS, SQLite in WAL mode",
    "langgraph": "LangGraph, SQLite saver, sync",
    "restate": "Restate",
    "sqlite": "Floor: bare SQLite, two synced commits",
}


def scenario(peer, name, calls, folder, wrapper=()):
    """Its seconds. A sequential run ends in its own `kill -9`."""
    (folder / ".ledger").mkdir(parents=True, exist_ok=True, mode=0o700)
    environment = {key: value for key, value in os.environ.items() if key == "LEDGER_BIN" or "LEDGER_" not in key}
    command = [*wrapper, sys.executable, workload.__file__, peer, name, str(calls)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=150)
    if done.returncode != (-9 if name == "sequential" else 0):
        sys.exit(f"{peer} failed in the scenario {name}:\n{done.stderr}")
    return float(done.stdout.split()[0])


def tracing_syncs(log):
    return ["strace", "--quiet=all", "-f", "-e", "trace=fsync,fdatasync", "-e", "signal=none", "-o", str(log)]


def syncs_in(log):
    return log.read_text().count("sync(")


def syncs_per_call(peer, folder):
    """Less those of a start, in a run of its own: tracing slows it."""
    for name in ("start", "sequential"):
        scenario(peer, name, CALLS, folder / name, tracing_syncs(folder / f"{name}.log"))
    return (syncs_in(folder / "sequential.log") - syncs_in(folder / "start.log")) / CALLS


def syncs_per_call_of_restate(restate, folder):
    log = folder / "restate.log"
    with subprocess.Popen([*tracing_syncs(log), "-p", str(restate.server.pid)]) as tracer:
        time.sleep(1)
        restate.job(calls=CALLS)
        tracer.terminate()
    return syncs_in(log) / CALLS


def effects_in(folder):
    return len((folder / "effects").read_text().split())


def measure(peer, folder):
    ways = ("threads", "tasks") if peer == "ledger" else ("threads",)
    return {
        "start": scenario(peer, "start", 1, folder / "start"),
        "sequential": scenario(peer, "sequential", CALLS, folder),
        "resume": scenario(peer, "resume", CALLS, folder),
        "effects": effects_in(folder),
        **{way: scenario(peer, way, CALLS_PER_JOB, folder / way) for way in ways},
    }


def measure_restate(restate, folder):
    def timed(work):
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    folder.mkdir(parents=True)
    with ThreadPoolExecutor(workload.JOBS) as pool:
        figures = {
            "sequential": timed(lambda: restate.job(calls=CALLS)),
            "tasks": timed(lambda: list(pool.map(lambda _: restate.job(calls=CALLS_PER_JOB), range(workload.JOBS)))),
            "resume": restate.job(calls=CALLS, resume=True)["resume_s"],
        }
        killed = pool.submit(restate.job, calls=1, effects=str(folder / "effects"))
        restate.service.wait(60)
        restate.start_service()
        killed.result()
    restate.job(calls=20)
    return {**figures, "effects": effects_in(folder)}


def print_tables(best):
    def rate(peer, way):
        return (CALLS if way == "sequential" else CALLS_PER_JOB * workload.JOBS) / best[peer][way]

    def concurrent(peer):
        return max(rate(peer, way) for way in ("threads", "tasks") if way in best[peer])

    print("| System | 1 job, calls/s | 32 jobs, calls/s | Resume after 1,000 calls, s ", end="")
    print("| Import and first call, ms | Syncs a call | Effects of a write killed by `kill -9` |\n|---|" + "--:|" * 6)
    for peer, name in NAMES.items():
        start = f"{best[peer]['start'] * 1000:,.0f}" if "start" in best[peer] else "a server"
        speeds = f"{rate(peer, 'sequential'):,.0f} | {concurrent(peer):,.0f} | {best[peer]['resume']:.3f}"
        print(f"| {name} | {speeds} | {start} | {best[peer]['syncs']:.1f} | {best[peer]['effects']} |")
    fastest = max(("dbos", "langgraph", "restate"), key=lambda peer: rate(peer, "sequential"))
    print("\n| tool-ledger's | Against | Ratio |\n|---|---|--:|")
    for what, peer, ratio in [
        ("1 job, calls/s", fastest, rate("ledger", "sequential") / rate(fastest, "sequential")),
        ("1 job, calls/s", "sqlite", rate("ledger", "sequential") / rate("sqlite", "sequential")),
        ("32 jobs as asyncio tasks, calls/s", "restate", rate("ledger", "tasks") / concurrent("restate")),
        ("32 jobs as threads, calls/s", "restate", rate("ledger", "threads") / concurrent("restate")),
        ("Time to resume", "restate", best["ledger"]["resume"] / best["restate"]["resume"]),
    ]:
        print(f"| {what} | {NAMES[peer]} | {ratio:.2f} |")
    print("\nA resume is timed in a new process, from after its imports until it reaches the write that was cut off.")
    print("Restate's is a retry in a warm process. LangGraph's loads one checkpoint, with only the last result in it.")


def main(tools, folder, rounds):
    shutil.rmtree(folder, ignore_errors=True)
    best = collections.defaultdict(dict)
    with Restate(install(tools), folder / "restate") as restate:
        for round_number in range(rounds):
            for peer in NAMES:
                place = folder / f"{peer}-{round_number}"
                figures = measure_restate(restate, place) if peer == "restate" else measure(peer, place)
                for name, figure in figures.items():
                    best[peer][name] = (max if name == "effects" else min)(figure, best[peer].get(name, figure))
        best["restate"]["syncs"] = syncs_per_call_of_restate(restate, folder)
    for peer in NAMES.keys() - {"restate"}:
        best[peer]["syncs"] = syncs_per_call(peer, folder / f"{peer}-syncs")
    shutil.rmtree(folder)
    print_tables(best)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
