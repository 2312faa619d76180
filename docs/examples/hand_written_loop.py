"""Run it twice. The first run is killed after one mail. The second asks nothing twice, and sends only the other."""

import os
import signal
import uuid
from typing import Any

import tool_ledger


def send_mail(to: str, text: str) -> str:
    with open("outbox.txt", "a") as outbox:
        print(to, file=outbox)
    return f"sent to {to}"


@tool_ledger.model
def ask(messages: list[dict[str, Any]]) -> dict[str, Any]:
    """Stands in for `client.messages.create`. Like a real model, it never says the same thing twice."""
    print("asking the model", flush=True)
    left = ["board@example.com", "sales@example.com"][len(messages) // 2 :]
    args = [{"to": to, "text": f"Report {uuid.uuid4()}"} for to in left[:1]]
    uses = [{"type": "tool_use", "id": uuid.uuid4().hex, "name": "send_mail", "input": each} for each in args]
    return {"role": "assistant", "content": uses or [{"type": "text", "text": "Done."}]}


toolbox = tool_ledger.Toolbox([send_mail])
messages: list[dict[str, Any]] = [{"role": "user", "content": "Mail the report."}]

with tool_ledger.run("chat-18") as run:
    while True:
        reply = ask(messages)
        results = []
        for use in (block for block in reply["content"] if block["type"] == "tool_use"):
            text, is_error = toolbox.call(use["name"], use["input"], use["id"])
            results.append({"type": "tool_result", "tool_use_id": use["id"], "content": text, "is_error": is_error})
        if not results:
            break
        messages += [reply, {"role": "user", "content": results}]
        if run.previous_run_id is None:
            os.kill(os.getpid(), signal.SIGKILL)
print(reply["content"][0]["text"])
