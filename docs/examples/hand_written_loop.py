"""Run it twice. The first run is killed after one mail. The second tells the model that this one was sent."""

import os
import signal
import uuid
from collections.abc import Iterator
from typing import Any

import tool_ledger


def send_mail(to: str) -> str:
    with open("outbox.txt", "a") as outbox:
        print(to, file=outbox)
    return f"sent to {to}"


TOOLS = {"send_mail": send_mail}


def scripted_replies() -> Iterator[dict[str, Any]]:
    for to in ("board@example.com", "sales@example.com"):
        yield {"id": f"msg_{uuid.uuid4().hex}", "uses": [{"id": "0", "name": "send_mail", "input": {"to": to}}]}


def tool_result(run: tool_ledger.Run, reply_id: str, use: dict[str, Any]) -> str:
    """What the model is told of its call."""
    name, origin = use["name"], f"{reply_id}/{use['id']}"
    try:
        result = run.call(name, TOOLS[name], use["input"], call_id=use["id"], origin=origin, detailed=True)
    except tool_ledger.SidecarError:
        raise
    except Exception as error:  # A hold, or the tool's own failure. A note says if that is a replay.
        return "\n".join([f"error: {error}", *getattr(error, "__notes__", ())])
    return f"{result.notice}\n{result.value}" if result.notice else result.value


with tool_ledger.run("chat-18", style="continue") as run:
    for reply in scripted_replies():
        for use in reply["uses"]:
            print(tool_result(run, reply["id"], use), flush=True)
        if run.previous_run_id is None:
            os.kill(os.getpid(), signal.SIGKILL)
