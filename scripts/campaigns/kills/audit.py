"""Holds a finished job's record against its files."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tool_ledger
from clients import lines_of


def audit(ledger: tool_ledger.Ledger, job: str, steps: list[str], tally: Counter[str]) -> Iterator[str]:
    """Yields the faults."""
    effects, acks = lines_of(Path(f"{job}.effects")), lines_of(Path(f"{job}.acks"))
    tally.update({"jobs": 1, "writes": len(effects)})
    executions = Counter(step for step, _ in effects)
    yield from (f"{step} was executed {executions[step]} times" for step in steps if executions[step] != 1)

    calls, events = ledger.query(job=job, reveal=True), events_of(ledger, job)
    receipts = dict(map(receipt_of, calls))
    for step, nonce in effects:
        if receipts.get(step) not in (nonce, f"adopted-{nonce}"):
            yield f"{step} wrote {nonce}, but its receipt is {receipts.get(step)}"

    # An adopted result differs from the tool's own, so a lost outcome cannot be mended unseen.
    recorded = [["result", step, receipt] for step, receipt in receipts.items()]
    recorded += [["run", event["run_id"]] for event in events]
    recorded += [["decision", event["detail"]["reason"]] for event in events if event["type"] == "call.decision"]
    yield from (f"acknowledged, then lost: {' '.join(ack)}" for ack in acks if ack not in recorded)
    yield from undecided(events, tally)


def receipt_of(call: dict[str, Any]) -> tuple[str, str]:
    step = call["args"]["argv"][-1] if call.get("exec") else call["args"]["step"]
    if call["status"] != "succeeded":
        return step, call["status"]
    return step, call["result"]["stdout"].strip() if call.get("exec") else call["result"]


def events_of(ledger: tool_ledger.Ledger, job: str) -> list[dict[str, Any]]:
    page = ledger.request("job.events", job=job)
    events = page["events"]
    while page["next_cursor"]:
        page = ledger.request("job.events", job=job, cursor=page["next_cursor"])
        events += page["events"]
    return list(events)


def undecided(events: list[dict[str, Any]], tally: Counter[str]) -> Iterator[str]:
    """A resume must decide each call that is still open, before anything else happens."""
    begun: set[str] = set()
    owed: set[str] = set()
    doubted: set[str] = set()
    for event in events:
        kind, key = event["type"], event["idempotency_key"]
        if kind == "call.decision":
            action = event["detail"]["action"]
            tally.update({"cut off": key in begun, "adopted": action == "adopt", "re-run": action == "rerun"})
            for keys in (begun, owed, doubted):
                keys.discard(key)
            continue
        yield from (f"call {key} was cut off, and event {event['seq']} came before a decision" for key in owed)
        owed = set(begun) if kind == "run.resume" else set()
        if kind == "call.begin":
            if key in begun | doubted:
                yield f"call {key} began again at event {event['seq']} with no decision"
            begun.add(key)
        elif kind == "call.finish":
            begun.discard(key)
            if event["detail"]["status"] == "in_doubt":
                doubted.add(key)
    yield from (f"call {key} may have acted, and was never decided" for key in begun | doubted)
