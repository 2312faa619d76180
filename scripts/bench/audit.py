"""Times an auditor's commands. Usage: audit.py LEDGER FOLDER [OPTION…]

It fills FOLDER/many and FOLDER/one unless they exist. A tenth of the calls end in doubt, and half of those are adopted.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

from rig import ENVIRONMENT, Peer, milliseconds

CALLS = 100_000
BATCH = 100
ROUNDS = 3
#: As `ledger run JOB -- true` stores it.
LAUNCHED = {"launch": {"command": ["true"]}, "config": {"command": ["true"], "plan": None, "files": {}}}
COMMANDS = [
    "query --newest-first --limit 50",
    "query --newest-first --format jsonl",
    "query --format jsonl",
    "query --newest-first --limit 50 --tool nothing",
    "query --actor nobody --since yesterday",
    "query --label team=t0 --limit 50",
    "query --group-by tool",
    "query --group-by day,actor",
    "query --group-by job --format csv",
    "decisions --newest-first --limit 50",
    "decisions --action adopt --format csv",
    "decisions --label team=t0 --format csv",
    "status --label team=t0",
    "status --all --by-update",
    "resolve skip --status in_doubt --reason outage --dry-run",
    "resume job-0 --dry-run",
]


def fill(ledger: list[str], folder: Path, one_job: bool) -> None:
    peer = Peer([*ledger, "rpc"], folder)

    def start(numbers: range) -> list[str]:
        starts = [{"job": f"job-{n}", "labels": {"team": f"t{n // 10 % 10}"}, **LAUNCHED} for n in numbers]
        return [started["run_id"] for started in peer.ask_all("run.start", starts)]

    only_run = start(range(1)) if one_job else []
    for first in range(0, CALLS, BATCH):
        numbers = range(first, first + BATCH)
        runs = only_run * BATCH or start(numbers)
        begins = [
            {"run_id": run, "tool": f"tool{n % 7}", "args": {"n": n}} for run, n in zip(runs, numbers, strict=True)
        ]
        keys = [{"idempotency_key": begun["idempotency_key"]} for begun in peer.ask_all("call.begin", begins)]
        finishes = [
            {"run_id": run, **key, "status": "succeeded" if n % 10 else "in_doubt", "cost_usd": 0.01}
            for run, key, n in zip(runs, keys, numbers, strict=True)
        ]
        peer.ask_all("call.finish", finishes)
        peer.ask_all("call.resolve", [{**key, "action": "adopt", "reason": "found"} for key in keys[::20]])
        if not one_job:
            peer.ask_all("run.end", [{"run_id": run, "status": "failed"} for run in runs])
    peer.process.communicate()


def run(ledger: list[str], folder: Path, command: str) -> None:
    words = [*ledger, *command.split()]
    done = subprocess.run(words, cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert done.returncode == 0 or (done.returncode, done.stderr) == (75, b""), done


def main() -> None:
    ledger, folders = [sys.argv[1], *sys.argv[3:]], [Path(sys.argv[2], name) for name in ("many", "one")]
    for folder in folders:
        if not folder.exists():
            fill(ledger, folder, one_job=folder.name == "one")
    print("| Command | 100,000 jobs | One job |\n|---|---|---|")
    for command in COMMANDS:
        times = [min(milliseconds(partial(run, ledger, folder, command)) for _ in range(ROUNDS)) for folder in folders]
        print(f"| `{command}` | {times[0]:,.0f} ms | {times[1]:,.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
