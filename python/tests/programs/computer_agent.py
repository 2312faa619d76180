"""An agent at a computer that outlives it: the file `effects`. No screenshot and no call id comes twice.

Its arguments are the replies that the model gives when it is really asked, and options. A reply is a list of calls,
each a text of actions such as "click type". It dies in the step `kill`. It prints what each real request ended with.
"""

import asyncio
import json
import os
import sys
import uuid
from pathlib import Path

import agents
import tool_ledger
from agents.testing import ScriptedModel, assistant_message
from openai.types.responses import Response, ResponseCompletedEvent, ResponseComputerToolCall
from tool_ledger.openai_agents import with_ledger

replies, options = map(json.loads, sys.argv[1:])
kill, fail, streams = (options.pop(name, None) for name in ("kill", "fail", "stream"))
FIELDS = {"click": {"x": 1, "y": 2, "button": "left"}, "type": {"text": "hi"}, "keypress": {"keys": ["ENTER"]}}


def reach(step):
    if step == kill:
        os.kill(os.getpid(), 9)
    if step == fail:
        raise tool_ledger.NoEffect("no such key")


def action(name):
    def act(*_):
        with Path("effects").open("a") as effects:
            print(name, file=effects)
        reach(name)

    return act


class Computer(agents.Computer):
    click, type, keypress, wait = map(action, ("click", "type", "keypress", "wait"))
    double_click = drag = move = scroll = None

    def screenshot(self):
        reach("screenshot")
        return f"{os.getpid()}-{uuid.uuid4().hex}"


def call_of(text):
    actions = [{"type": name, **FIELDS.get(name, {})} for name in text.split()]
    given = {"actions": actions} if actions[1:] else {"action": actions[0]}
    ids = {"id": uuid.uuid4().hex, "call_id": uuid.uuid4().hex}
    return ResponseComputerToolCall(**ids, **given, type="computer_call", status="completed", pending_safety_checks=[])


def asked(items):
    assert not any("provider_data" in item for item in items)
    outputs = [place for place, item in enumerate(items) if item.get("type") == "computer_call_output"]
    print(json.dumps(items[outputs[-1] :] if outputs else []).replace(f",{os.getpid()}-", ",now-"), flush=True)
    if len(model.calls) == len(replies):
        reach("model")


class Model(ScriptedModel):
    def get_response(self, **given):
        asked(given["input"])
        return super().get_response(**given)

    async def stream_response(self, *args, **given):
        asked(args[1])
        reply = await super().get_response(*args, **given)
        whole = Response.model_construct(id=uuid.uuid4().hex, output=reply.output, usage=None, status="completed")
        yield ResponseCompletedEvent.model_construct(type="response.completed", response=whole, sequence_number=0)


async def main():
    tool = agents.ComputerTool(lambda run_context: Computer())
    agent = with_ledger(agents.Agent(name="worker", model=model, tools=[tool]), **options)
    if streams:
        async for _ in agents.Runner.run_streamed(agent, "go").stream_events():
            pass
    else:
        await agents.Runner.run(agent, "go")


model = Model([*([*map(call_of, reply)] for reply in replies), [assistant_message("done")]])
try:
    with tool_ledger.run("job"):
        asyncio.run(main())
except tool_ledger.Held:
    sys.exit(75)
