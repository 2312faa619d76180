"""What recording adds to a model call, and what a long conversation takes to store. Usage: FOLDER [CALLS]

The models answer at once, so the time added is the difference between a call with recording and one without.
"""

import asyncio
import json
import os
import random
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import tool_ledger
from anthropic.types import Message

CONVERSATION_BYTES = 200_000
MESSAGES = 200
STEPS = 500

RANDOM = random.Random(1)
#: Random letters compress less than real words do.
WORDS = ["".join(RANDOM.choices("etaoinshrdlucmfw", k=RANDOM.randint(2, 9))) for _ in range(5000)]

Ask = Callable[[], Awaitable[object]]


def prose(size: int) -> str:
    return " ".join(RANDOM.choices(WORDS, k=size // 4))[:size]


TEXTS = [prose(CONVERSATION_BYTES // MESSAGES) for _ in range(MESSAGES + 1)]
HISTORY: Any = [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(TEXTS)]


def anthropic_reply(text: str, *more: dict[str, Any]) -> Message:
    usage = {"input_tokens": 50_000, "output_tokens": 250}
    head = {"id": f"msg_{uuid.uuid4().hex[:24]}", "type": "message", "role": "assistant", "model": "a-model"}
    return Message.model_validate({**head, "content": [{"type": "text", "text": text}, *more], "usage": usage})


def hand_written(record: bool) -> Ask:
    reply = anthropic_reply(TEXTS[0])
    # As a loop keeps them: the replies' blocks are the SDK's objects.
    history = [
        {**each, "content": anthropic_reply(each["content"]).content} if each["role"] == "assistant" else each
        for each in HISTORY
    ]

    async def ask(messages: object) -> Message:
        return reply

    recorded = tool_ledger.model(ask) if record else ask
    return lambda: recorded(history)


def langchain(record: bool) -> Ask:
    from langchain.agents import create_agent
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.messages import convert_to_messages
    from tool_ledger.langchain import LedgerMiddleware

    agent = create_agent(FakeListChatModel(responses=TEXTS[:1]), middleware=[LedgerMiddleware(record_model=record)])
    prompt: Any = {"messages": convert_to_messages(HISTORY)}
    return lambda: agent.ainvoke(prompt)


def openai_agents(record: bool) -> Ask:
    from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage
    from agents.testing import assistant_message
    from tool_ledger.openai_agents import with_ledger

    class Instant(Model):
        async def get_response(self, *_: Any, **__: Any) -> ModelResponse:
            return ModelResponse([assistant_message(TEXTS[0])], Usage(), None)

        def stream_response(self, *_: Any, **__: Any) -> Any:
            raise NotImplementedError

    agent = with_ledger(Agent(name="bench", model=Instant()), record_model=record)
    return lambda: Runner.run(agent, HISTORY, run_config=RunConfig(tracing_disabled=True))


def pydantic_ai(record: bool) -> Ask:
    from pydantic_ai import Agent, ModelRequest, ModelResponse, RequestUsage, TextPart, UserPromptPart
    from pydantic_ai.models.function import FunctionModel
    from tool_ledger.pydantic_ai import LedgerCapability

    async def reply(*_: object) -> ModelResponse:
        return ModelResponse([TextPart(TEXTS[0])], usage=RequestUsage(input_tokens=50_000, output_tokens=250))

    history = [
        ModelResponse([TextPart(text)]) if at % 2 else ModelRequest([UserPromptPart(text)])
        for at, text in enumerate(TEXTS[:-1])
    ]
    agent = Agent(FunctionModel(reply), capabilities=[LedgerCapability(record_model=record)])
    return lambda: agent.run(TEXTS[-1], message_history=history)


async def added_ms(ledger: tool_ledger.Ledger, make: Callable[[bool], Ask], calls: int) -> list[float]:
    """The medians of the added time and of this process's added CPU time."""
    asks, added = (make(False), make(True)), []
    # In a resumed run, where each request is also sought among the earlier replies.
    async with ledger.run(make.__name__) as run:
        await run.ainterrupt()
    async with ledger.run(make.__name__):
        for _ in range(calls):
            times = []
            for ask in asks:
                began, cpu_began = time.perf_counter(), time.process_time()
                await ask()
                times.append((time.perf_counter() - began, time.process_time() - cpu_began))
            added.append([(recorded - bare) * 1000 for bare, recorded in zip(*times, strict=True)])
    assert (await ledger.ajob(make.__name__))["model"]["calls"] == calls
    return [statistics.median(column) for column in zip(*added, strict=True)]


def stored_bytes(folder: Path, step_bytes: int) -> tuple[int, int]:
    """The size of the conversation's JSON, and what the ledger grew by. Each step is a reply and a tool's result."""

    @tool_ledger.model
    def ask(messages: object) -> Message:
        args = {"query": prose(step_bytes // 10)}
        use = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:24]}", "name": "search", "input": args}
        return anthropic_reply(prose(step_bytes * 3 // 10), use)

    def size() -> int:
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    toolbox = tool_ledger.Toolbox({"search": lambda query: prose(step_bytes * 6 // 10)})
    messages: list[Any] = [{"role": "user", "content": "Find it."}]
    with tool_ledger.Ledger(folder / "ledger.db") as ledger, ledger.run("empty"):
        pass
    empty = size()
    with tool_ledger.Ledger(folder / "ledger.db") as ledger, ledger.run("conversation"):
        for _ in range(STEPS):
            reply: Any = ask(messages)
            use = reply.content[1]
            result = {
                "type": "tool_result",
                "tool_use_id": use.id,
                "content": toolbox.call(use.name, use.input, use.id).text,
            }
            messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
            messages.append({"role": "user", "content": [result]})
    return len(json.dumps(messages, separators=(",", ":"))), size() - empty


def main(folder: Path, calls: int) -> None:
    print("| A model call with a 200 KB conversation | Added, ms | Of that, Python's CPU | Of a 1 s call |")
    print("|---|---|---|---|")
    with tool_ledger.Ledger(folder / "ledger.db") as ledger:
        for make in (hand_written, langchain, openai_agents, pydantic_ai):
            wall, cpu = asyncio.run(added_ms(ledger, make, calls))
            print(f"| {make.__name__} | {wall:.1f} | {cpu:.1f} | {wall / 10:.2f}% |", flush=True)
    print(f"\n| Text in each of {STEPS} steps | Conversation, KB | Stored, KB | Ratio |\n|---|---|---|---|")
    for step_bytes in (200, 1000, 4000):
        (place := folder / str(step_bytes)).mkdir()
        own, stored = stored_bytes(place, step_bytes)
        print(f"| {step_bytes} bytes | {own / 1000:.0f} | {stored / 1000:.0f} | {stored / own:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as temporary:
        os.chdir(temporary)
        main(Path.cwd(), int(sys.argv[2]) if sys.argv[2:] else 200)
