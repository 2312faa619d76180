"""A hand-written agent loop stops inside a batch. The repair gives each call its result."""

import contextlib
import json
from typing import Any

import tool_ledger


def send_mail(to: str) -> str:
    if to == "sales@example.com":
        raise TimeoutError("the mail server did not answer")
    return f"sent to {to}"


uses: list[dict[str, Any]] = [
    {"type": "tool_use", "id": f"toolu_{team}", "name": "send_mail", "input": {"to": f"{team}@example.com"}}
    for team in ("board", "sales", "support")
]
messages = [{"role": "user", "content": "Mail the report."}, {"role": "assistant", "content": uses}]

with contextlib.suppress(TimeoutError, tool_ledger.Held), tool_ledger.run("chat-17", style="continue") as run:
    for use in uses:
        run.call(use["name"], send_mail, use["input"], call_id=use["id"])

print(json.dumps(run.repair(messages, "anthropic")[-1], indent=2))
