"""`@model`, with the real `anthropic` and `openai` clients against the mock provider."""

import asyncio
import contextlib
import inspect
import itertools
import json

import anthropic
import openai
import pytest
import tool_ledger
from programs.support_agents import connection

pytestmark = pytest.mark.usefixtures("no_rules")

MESSAGES = [{"role": "user", "content": "Refund orders 1 and 2."}]
#: By API: the clients, the path to the resource, and a request.
APIS = {
    "messages": (anthropic.Anthropic, anthropic.AsyncAnthropic, {"messages": MESSAGES, "max_tokens": 9}),
    "chat.completions": (openai.OpenAI, openai.AsyncOpenAI, {"messages": MESSAGES}),
    "responses": (openai.OpenAI, openai.AsyncOpenAI, {"input": MESSAGES}),
}


async def ask(api, is_async, how, on_chunk=lambda: None):
    """The reply, or the chunks of its stream."""
    resource, request = APIS[api][is_async](**connection()), {"model": "mock", **APIS[api][2]}
    for name in api.split("."):
        resource = getattr(resource, name)
    if how == "helper":
        reply = tool_ledger.model(resource.stream)(**request)
    else:
        reply = tool_ledger.model(resource.create)(**request, stream=how == "stream", timeout=60)
    reply = await reply if inspect.isawaitable(reply) else reply
    if how == "whole":
        return [reply]
    if is_async:
        async with reply as stream:
            return [on_chunk() or chunk async for chunk in stream]
    with reply as stream:
        return [on_chunk() or chunk for chunk in stream]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("how", ["whole", "stream", "helper"])
def test_a_resume_gets_the_sdks_own_types_back(provider, ledger, api, is_async, how):
    # The provider ends a stream only once the caller has had a chunk.
    provider.may_end_stream.clear()
    replies = []
    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"):
            asking = ask(api, is_async, how, provider.may_end_stream.set)
            replies.append([(type(part), part.model_dump(warnings=False)) for part in asyncio.run(asking)])
    assert replies[0] == replies[1] and "because_" in str(replies[0]) and len(provider.requests) == 1
    assert ledger.job("job")["model"] == {"calls": 1, "input_tokens": 100, "output_tokens": 7}


def test_a_chunk_reaches_the_caller_before_the_next_is_made():
    order = []

    @tool_ledger.model
    def words():
        for word in "ab":
            order.append(f"made {word}")
            yield word

    @tool_ledger.model
    async def async_words():
        for word in words():
            yield word

    async def read():
        async for word in async_words():
            order.append(f"got {word}")

    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"):
            asyncio.run(read())
    assert order == ["made a", "got a", "made b", "got b", "got a", "got b"]


@pytest.mark.parametrize(("stops_at", "paid"), [("the first chunk", 2), ("the finish reason", 1)])
def test_a_stream_is_recorded_only_if_its_reply_was_whole(provider, ledger, stops_at, paid):
    create = tool_ledger.model(openai.OpenAI(**connection()).chat.completions.create)
    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"), create(model="mock", messages=MESSAGES, stream=True) as chunks:
            next(chunk for chunk in chunks if stops_at == "the first chunk" or chunk.choices[0].finish_reason)
    assert len(provider.requests) == ledger.job("job")["model"]["calls"] == paid


def test_a_parsed_reply_comes_back_in_another_process(provider, start):
    provider.script, provider.words = lambda _: [], lambda: json.dumps({"cents": len(provider.requests)})
    source = """
import openai, os, pydantic, tool_ledger
class Refund(pydantic.BaseModel):
    cents: int
parse = tool_ledger.model(openai.OpenAI(base_url=os.environ["PROVIDER_URL"], api_key="none").chat.completions.parse)
with tool_ledger.run("job", if_done="skip"):
    print(repr(parse(model="mock", messages=[{"role": "user"}], response_format=Refund).choices[0].message.parsed))
"""
    assert [start(source).communicate()[0] for _ in range(2)] == ["Refund(cents=1)\n"] * 2


def counting(**options):
    numbers = itertools.count()
    return tool_ledger.model(lambda *args, **kwargs: next(numbers), name="ask", **options)


def test_only_what_decides_the_reply_makes_a_request_new():
    ask, replies = counting(ignore_fields=["logger"]), []
    for key, text in [("a", "hi"), ("b", "hi"), ("b", "ho")]:
        with tool_ledger.run("job", if_done="skip"):
            client = openai.OpenAI(api_key=key)
            replies.append(ask(client, {(1, 2): b"\xff", 3: float("nan")}, text, api_key=key, logger=object()))
    assert replies == [0, 0, 1]


def test_a_request_that_has_no_stable_form_is_refused():
    with pytest.raises(tool_ledger.UnstableValue, match="ignore_fields"), tool_ledger.run("job"):
        counting()(object())
    with pytest.raises(tool_ledger.NoRun):
        counting()("hi")
    with pytest.raises(ValueError, match="messages"):
        tool_ledger.model(lambda messages: 1, ignore_fields=["mesages"])


def test_an_error_of_the_model_is_not_recorded():
    outcomes = [1, ConnectionError()]

    @tool_ledger.model
    def ask():
        if isinstance(outcome := outcomes.pop(), Exception):
            raise outcome
        return outcome

    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"), contextlib.suppress(ConnectionError):
            ask()
    with tool_ledger.run("job", if_done="skip"):
        assert ask() == 1


def test_the_cost_is_the_replys_own_or_a_functions_and_a_faulty_function_loses_no_reply(ledger):
    reply = {"usage": {"prompt_tokens": 8, "completion_tokens": 2, "cost": 0.5}}
    with tool_ledger.run("job"):
        tool_ledger.model(lambda: reply, name="stated")()
        tool_ledger.model(lambda: reply, name="priced", cost=lambda usage: usage.output_tokens / 8)()
        with pytest.raises(ValueError, match="no price"):
            counting(cost=lambda _: -1)()
    assert ledger.job("job")["cost_usd"] == 0.75
    with tool_ledger.run("job", if_done="skip"):
        assert tool_ledger.model(lambda: "asked again", name="ask")() == 0


def test_a_reply_that_names_a_secret_field_is_not_stored(project):
    tool_ledger.tool(lambda pin: None, name="login", secret_fields=["pin"])
    with tool_ledger.Ledger() as ledger, ledger.run("job"):
        tool_ledger.model(lambda: {"arguments": '{"pin": "MARKER"}'}, name="ask")()
        tool_ledger.model(lambda: {"arguments": '{"to": "PUBLIC"}'}, name="ask")()
    stored = b"".join(path.read_bytes() for path in (project / ".ledger").rglob("*") if path.is_file())
    assert b"MARKER" not in stored and b"PUBLIC" in stored


def test_a_toolbox_tells_the_model_of_its_mistakes_and_runs_async_tools(ledger):
    async def add(a, b):
        return {"sum": a + b}

    def negate(a):
        return -a

    toolbox = tool_ledger.Toolbox([add, negate])
    calls = [("add", '{"a": 1, "b": 2}'), ("negate", {"a": 1}), ("sub", {}), ("add", "{"), ("add", "[]")]
    with tool_ledger.run("job"):
        results = [asyncio.run(toolbox.acall(name, args, "id")) for name, args in [*calls, *[("add", {"a": 1})] * 2]]
        with pytest.raises(TypeError, match="acall"):
            toolbox.call("add", {}, "id")
    assert results[:2] == [('{"sum": 3}', False), ("-1", False)] and all(result.is_error for result in results[2:])
    assert "missing 1 required" in results[-1].text


def test_langchains_message_objects_are_repaired_as_objects():
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    calls = [{"name": "mail", "args": {"to": to}, "id": to} for to in "ab"]
    messages = [
        HumanMessage("go"),
        AIMessage("", tool_calls=calls),
        ToolMessage("sent", tool_call_id="a", artifact=object()),
    ]
    with tool_ledger.run("job") as run:
        repaired = run.repair(messages, "langchain")
    assert all(new is old for new, old in zip(repaired, messages, strict=False))
    assert (type(repaired[3]), repaired[3].tool_call_id) == (ToolMessage, "b") and "never started" in repaired[3].text


def test_spans_follow_the_genai_conventions_and_hold_no_values(start, ledger):
    program = start("""
import contextlib, json, tool_ledger
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(exporter := InMemorySpanExporter()))
ask = tool_ledger.model(lambda text: {"model": "m", "text": text, "usage": {"input_tokens": 3}}, name="ask")

@tool_ledger.tool
def mail(text):
    raise tool_ledger.NoEffect(text)

for _ in range(2):
    with tool_ledger.run("job", if_done="skip"), contextlib.suppress(tool_ledger.NoEffect):
        mail(ask("MARKER")["text"])
print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
""")
    output, errors = program.communicate()
    assert "MARKER" not in output and output, errors
    spans = json.loads(output)
    assert [span["name"] for span in spans] == ["chat ask", "execute_tool mail", "invoke_workflow job"] * 2
    chat, tool, run, replayed_chat, replayed_tool, resume = spans
    assert chat["parent_id"] == tool["parent_id"] == run["context"]["span_id"]
    assert chat["attributes"]["gen_ai.usage.input_tokens"] == 3 and tool["attributes"]["error.type"] == "NoEffect"
    assert {span["attributes"]["tool_ledger.verdict"] for span in (replayed_chat, replayed_tool)} == {"replay"}
    assert resume["context"]["trace_id"][2:] in json.dumps(ledger.job("job"))


def test_a_toolbox_finds_a_reply_that_another_task_awaited():
    sent = []

    @tool_ledger.model
    async def ask():
        return {"id": "call_1"}

    async def turn():
        async with tool_ledger.run("job", if_done="skip"):
            reply = await asyncio.create_task(ask())
            return await tool_ledger.Toolbox({"mail": lambda: sent.append(1) or "sent"}).acall("mail", {}, reply["id"])

    assert [asyncio.run(turn()).text for _ in range(2)] == ["sent", "sent"] and sent == [1]


def test_listing_the_ledgers_tools_opens_no_ledger(project, start):
    (project / ".ledger").rmdir()
    program = start("import tool_ledger; print(*(tool['name'] for tool in tool_ledger.ledger_tools('anthropic')))")
    assert program.communicate() == ("ledger_packet ledger_lookup ledger_resolve\n", "") and not any(project.iterdir())
