"""Runs the peers in turn, round by round, and prints each one's best figures. `TOOLS PROJECT POSTGRES ROUNDS`."""

import collections
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from restate_peer import Restate, install

JOBS = 32
CALLS = {"start": 1, "sequential": 1000, "concurrent": 60}
NAMES = {"ledger": "**tool-ledger**", "dbos": "DBOS, PostgreSQL", "restate": "Restate"}


class RestateWithNode(Restate):
    def start_service(self):
        command = ["node", self.folder.parent / "restate.js", str(self.ports["service"])]
        self.service = subprocess.Popen(command, env={"PATH": os.environ["PATH"]})

    def seconds(self, scenario):
        jobs = JOBS if scenario == "concurrent" else 1
        began = time.perf_counter()
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(lambda _: self.job(calls=CALLS[scenario]), range(jobs)))
        return time.perf_counter() - began


def seconds(peer, scenario, project, postgres):
    """In a new process, and for the ledger with a new file."""
    folder = Path(tempfile.mkdtemp(dir=project))
    (folder / ".ledger").mkdir(mode=0o700)
    command = ["node", project / "workload.js", peer, scenario, str(CALLS[scenario])]
    environment = {"PATH": os.environ["PATH"], "POSTGRES": postgres}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=150)
    if done.returncode:
        sys.exit(f"{peer} failed in the scenario {scenario}:\n{done.stdout}{done.stderr}")
    return float(done.stdout.split()[-1])


def print_tables(times):
    def rate(peer, scenario):
        return CALLS[scenario] * (JOBS if scenario == "concurrent" else 1) / min(times[peer, scenario])

    print("| System | 1 job, calls/s | 32 jobs, calls/s | Import and first call, ms |\n|---|--:|--:|--:|")
    for peer, name in NAMES.items():
        start = f"{min(times[peer, 'start']) * 1000:,.0f}" if times[peer, "start"] else "a server"
        print(f"| {name} | {rate(peer, 'sequential'):,.0f} | {rate(peer, 'concurrent'):,.0f} | {start} |")
    print("\n| tool-ledger's | Against the faster | Ratio |\n|---|---|--:|")
    for what, scenario in (("1 job", "sequential"), ("32 jobs", "concurrent")):
        best, peer = max((rate(peer, scenario), peer) for peer in ("dbos", "restate"))
        print(f"| {what}, calls/s | {NAMES[peer]} | {rate('ledger', scenario) / best:.2f} |")


def main(tools, project, postgres, rounds):
    times = collections.defaultdict(list)
    with RestateWithNode(install(tools), project / "restate") as restate:
        for _ in range(rounds):
            for scenario in CALLS:
                for peer in ("ledger", "dbos"):
                    times[peer, scenario].append(seconds(peer, scenario, project, postgres))
                if scenario != "start":
                    times["restate", scenario].append(restate.seconds(scenario))
    print_tables(times)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
