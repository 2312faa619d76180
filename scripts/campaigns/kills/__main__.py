"""Kills jobs at random moments and loses replies, then compares the ledger with what they did outside it.

Arguments: COUNT SEED BINARY POSTGRES-ADDRESS FOLDER. The seed fixes each lane's choices of victim
and moment; the scheduler still decides which instruction a kill lands on.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from lane import Lane, Route
from losses import PROVIDER_LOSSES, PROXY_LOSSES

ROUTES = [
    Route("command line", through_service=False),
    Route("command line", through_service=True),
    Route("Python", through_service=False),
    Route("Python", through_service=True),
    Route("HTTP", through_service=True),
]
COLUMNS = ["kills", "client", "sidecar", "service", "all", "jobs", "writes", "cut off", "adopted", "re-run"]
LOSSES = PROVIDER_LOSSES + PROXY_LOSSES


def print_table(title: str, columns: list[str], rows: list[tuple[str, Counter[str]]]) -> None:
    print(f"| {title} | {' | '.join(column.capitalize() for column in columns)} |\n|---|{'---|' * len(columns)}")
    for name, tally in rows:
        print(f"| {name} | {' | '.join(f'{tally[column]:,}' for column in columns)} |")
    print()


def main(count: str, seed: str, binary: str, postgres: str, parent: str) -> int:
    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="kills-", dir=parent))
    for name in [name for name in os.environ if name.startswith("LEDGER_")]:
        del os.environ[name]
    os.environ["LEDGER_BIN"] = binary
    stores = {"SQLite": str(folder / "ledger.db"), "PostgreSQL": postgres}

    def ledger(store: str, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([binary, "--db", stores[store], *words], cwd=folder, capture_output=True, text=True)

    (folder / ".ledger").mkdir()
    tokens = {store: ledger(store, "token", "create", "--role", "operator").stdout.strip() for store in stores}
    places = [(store, route) for store in stores for route in ROUTES]
    lanes = [
        Lane(route, stores[store], tokens[store], folder / f"lane{number}", random.Random(f"{seed} {number}"))
        for number, (store, route) in enumerate(places)
    ]
    shares = [len(range(number, int(count), len(lanes))) for number in range(len(lanes))]
    with ProcessPoolExecutor(len(lanes)) as pool:
        results = list(pool.map(Lane.carry_out, lanes, shares))

    faults = [fault for _, found in results for fault in found]
    for store in stores:
        if (verified := ledger(store, "verify")).returncode:
            faults.append(f"`ledger verify` on {store}: {verified.stdout}{verified.stderr}")
    total = sum((tally for tally, _ in results), Counter[str]())
    faults += [f"too short to show anything: no `{name}`" for name in ["adopted", "re-run", *LOSSES] if not total[name]]

    rows = [(f"{store}, {route}", tally) for (store, route), (tally, _) in zip(places, results, strict=True)]
    print_table(f"Seed {seed}", COLUMNS, [*rows, ("Total", total)])
    print_table("Lost replies", LOSSES, [*rows, ("Total", total)])
    replies, answers = (sum(total[loss] for loss in losses) for losses in (PROVIDER_LOSSES, PROXY_LOSSES))
    print(f"{total['kills']:,} kills, {replies:,} replies lost by the provider, {answers:,} answers by the proxy")
    print(f"{len(faults)} faults in {time.monotonic() - began:.0f} s", *faults[:40], sep="\n")
    if faults:
        print(f"The jobs' files are kept in {folder}")
    else:
        shutil.rmtree(folder)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
