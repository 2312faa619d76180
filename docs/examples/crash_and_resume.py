"""Run it twice. The first run is killed inside a write; the second sends only what is left."""

import os
import signal
from pathlib import Path

import tool_ledger

OUTBOX = Path("outbox.txt")


def was_sent(call: tool_ledger.CutOffCall) -> tool_ledger.Happened | bool:
    if OUTBOX.exists() and call.downstream_key in OUTBOX.read_text():
        return tool_ledger.Happened(f"sent to {call.args['to']}")
    return False


@tool_ledger.tool(effect="once", key_fields=["to", "report_id"], probe=was_sent)
def send_mail(to: str, report_id: str, body: str) -> str:
    with OUTBOX.open("a") as outbox:
        print(tool_ledger.current_call().downstream_key, to, report_id, body, file=outbox)
    if to == "sales@example.com":
        os.kill(os.getpid(), signal.SIGKILL)
    return f"sent to {to}"


with tool_ledger.run("report-2027-w01") as run:
    for decision in run.decisions:
        print(decision["tool"], decision["action"], decision["reason"], sep=": ")
    for address in ("board@example.com", "sales@example.com", "support@example.com"):
        print(send_mail(address, "2027-w01", "The figures are in."), flush=True)
