"""Times `ledger query` with and without masking. Usage: masking.py LEDGER FOLDER"""

import resource
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from rig import ENVIRONMENT, Peer

BATCH = 20
RUNS = 5
PROSE = (Path(__file__).parents[2] / "docs/concepts.md").read_text()


def small(n: int) -> tuple[object, object]:
    return {"order": f"o-{n}", "cents": n, "note": "refund of a damaged item"}, {"id": f"re_{n}", "status": "done"}


def with_secrets(n: int) -> tuple[object, object]:
    line = f"curl -u ana:pw{n}x -H 'Authorization: Bearer a1b2c3{n}' https://api.example/orders/{n}?token=t{n}"
    return {"command": line, "api_key": f"k{n}"}, {"stdout": f"DB_PASS=x{n}\nconnected to postgres://a:b{n}@db/shop\n"}


def large(n: int) -> tuple[object, object]:
    return {"path": f"notes/{n}.md"}, {"text": f"{n}\n{PROSE[:10_000]}"}


SHAPES = [("small values", 20_000, small), ("five secrets each", 20_000, with_secrets), ("10 kB of text", 2_000, large)]


def fill(ledger: str, folder: Path, calls: int, shape: Callable[[int], tuple[object, object]]) -> None:
    peer = Peer([ledger, "rpc"], folder)
    run = {"run_id": peer.ask("run.start", {"job": "j"})["run_id"]}
    for start in range(0, calls, BATCH):
        values = [shape(n) for n in range(start, start + BATCH)]
        begun = peer.ask_all("call.begin", [{**run, "tool": "tool", "args": args} for args, _ in values])
        keys = [{**run, "idempotency_key": one["idempotency_key"], "status": "succeeded"} for one in begun]
        peer.ask_all("call.finish", [{**key, "result": result} for key, (_, result) in zip(keys, values, strict=True)])
    peer.process.communicate()


def cpu_ms(command: list[str], folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def main(ledger: str, root: Path) -> None:
    print("| `ledger query --format jsonl` | Masked | `--reveal` | Ratio |\n|---|---:|---:|---:|")
    for title, calls, shape in SHAPES:
        folder = root / shape.__name__
        fill(ledger, folder, calls, shape)
        query = [ledger, "query", "--format", "jsonl"]
        runs = [(cpu_ms(query, folder), cpu_ms([*query, "--reveal"], folder)) for _ in range(RUNS)]
        masked, exact = map(min, zip(*runs, strict=True))
        print(f"| {calls:,} calls, {title} | {masked:.0f} ms | {exact:.0f} ms | {masked / exact:.2f} |")


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()), Path(sys.argv[2]))
