"""The adapters, in the real frameworks, with no reply recorded. A resume has new call ids, as a model's would."""

import asyncio
import contextlib
import sys
import threading

import pytest
import tool_ledger
from conftest import PROGRAMS
from programs import agents_under_test as agents

FRAMEWORKS = ["middleware", "tool_node", "openai", "pydantic"]


@pytest.fixture(autouse=True)
def no_rule_of_another_test(monkeypatch):
    monkeypatch.delitem(tool_ledger._rules.RULES, "send", raising=False)


def kill_when_hung(start, until, statuses, server, framework, replies):
    names = [name for reply in replies for name in reply]
    finished = sum(not name.startswith("hang") for name in names)
    process = start("agents_under_test.py", framework, replies)
    until(lambda: process.poll() is not None or server.counts.total() == len(names))
    assert process.poll() is None, process.stderr.read()
    until(lambda: statuses().count("succeeded") == finished)
    process.kill()
    process.wait()
    until(lambda: "running" not in statuses())


def resume_with_doubt(framework, replies):
    with pytest.raises(tool_ledger.Refused, match="unfinished"), tool_ledger.run("job"):
        shown = getattr(agents, framework)(replies)
    return shown


def adopt_all(ledger):
    for call in ledger.query(job="job", status="in_doubt"):
        ledger.resolve(call["idempotency_key"], "adopt", "the server has it", result="found")


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("replies", [[["a"], ["hang"]], [["a", "hang", "b", "hang2"]]], ids=["write", "batch"])
def test_kill_9_repeats_no_write(start, until, statuses, server, ledger, framework, replies):
    kill_when_hung(start, until, statuses, server, framework, replies)
    shown = resume_with_doubt(framework, replies)
    assert shown[0].startswith("replay: ") and shown[0].endswith("sent a")
    assert "held by the ledger (in_doubt)" in shown[1] and "ledger_resolve" in shown[1]

    adopt_all(ledger)
    with tool_ledger.run("job"):
        shown = getattr(agents, framework)([*replies, ["new"]])
    assert shown[1].endswith("found") and shown[-1] == "sent new"
    assert server.counts == {name: 1 for reply in [*replies, ["new"]] for name in reply}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_model_repeats_a_write_only_after_it_has_read_the_replay(server, framework):
    for replies in ([["a", "a"]], [["a", "a"], ["a"]]):
        with tool_ledger.run("job", if_done="skip"):
            shown = getattr(agents, framework)(replies)
    assert [text.startswith("replay") for text in shown] == [True, True, False] and server.counts == {"a": 3}


def test_langgraph_goes_on_from_its_own_checkpoint(start, until, statuses, server, ledger):
    kill_when_hung(start, until, statuses, server, "checkpointed", [["a"], ["b", "b", "hang"]])
    adopt_all(ledger)
    with tool_ledger.run("job"):
        shown = agents.checkpointed([["new"], ["a"]])
    # The model has not asked twice, so it is told of no replay.
    assert shown[:4] == ["sent a", "sent b", "sent b", "found"]
    # LangGraph kept the result of "a", so that neither draws a warning nor answers a new call.
    assert shown[4:] == ["sent new", "sent a"]
    assert server.counts == {"a": 2, "b": 2, "hang": 1, "new": 1}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_dropped_reply_is_in_doubt_however_the_framework_reports_it(server, statuses, framework):
    with pytest.raises((tool_ledger.Refused, ConnectionError)), tool_ledger.run("job"):
        getattr(agents, framework)([["drop"], ["drop"]])
    assert "in_doubt" in resume_with_doubt(framework, [["drop"]])[0]
    assert (server.counts, statuses()) == ({"drop": 1}, ["in_doubt"])


@pytest.mark.parametrize("framework", ["tool_node", "openai"])
def test_an_error_that_the_model_is_shown_is_a_failure_and_can_be_retried(server, statuses, framework):
    with tool_ledger.run("job"):
        getattr(agents, framework)([["400"], ["400"]])
    assert server.counts == {"400": 2} and set(statuses()) == {"failed"}


@pytest.mark.parametrize(("framework", "option"), [("openai", "timeout"), ("pydantic", "tool_timeout")])
def test_the_frameworks_own_timeout_is_in_doubt(statuses, framework, option):
    async def send(name: str) -> str:
        await asyncio.Event().wait()

    with pytest.raises(tool_ledger.Refused), tool_ledger.run("job"):
        shown = getattr(agents, framework)([["a"], ["a"]], send, **{option: 3.0})
    assert statuses() == ["in_doubt"] and "held" in shown[1]


@pytest.mark.parametrize("framework", ["middleware", "tool_node"])
@pytest.mark.parametrize(("handling", "told"), [(True, "no answer"), ("sorry", "sorry"), (lambda _: "own", "own")])
def test_a_timeout_that_a_langchain_tool_handles_itself_is_in_doubt(statuses, framework, handling, told):
    from langchain_core.tools import StructuredTool, ToolException

    def send(name: str) -> str:
        """Sends a message."""
        raise ToolException("no answer") from (TimeoutError() if name == "slow" else None)

    tool = StructuredTool.from_function(send, handle_tool_error=handling)
    with pytest.raises(tool_ledger.Refused), tool_ledger.run("job"):
        shown = getattr(agents, framework)([["refused"], ["slow"], ["slow"]], tool)
    assert statuses() == ["failed", "in_doubt"] and shown[:2] == [told, told] and "held" in shown[2]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_decorated_tool_is_recorded_once_under_its_rule(ledger, framework):
    keys = []

    @tool_ledger.tool(effect="once")
    def send(name: str) -> dict:
        """Sends a message."""
        keys.append(tool_ledger.current_call().idempotency_key)
        return {"id": 7}

    with tool_ledger.run("job"):
        shown = getattr(agents, framework)([["a"], ["a"]], send)
    (call,) = ledger.query(job="job")
    assert keys == [call["idempotency_key"]] and call["call_id"].startswith("call_")
    assert "replay" in shown[1] and "7" in shown[1]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_outside_a_run_the_tool_does_not_run(server, framework):
    with contextlib.suppress(Exception):
        assert "outside any run" in getattr(agents, framework)([["a"]])[0]
    assert not server.counts


def test_the_second_write_of_a_reply_is_not_warned_of_the_first_after_a_stop(server):
    from langgraph.checkpoint.memory import InMemorySaver

    def in_order(request, execute):
        if request.tool_call["args"]["name"] != first:
            assert first_ended.wait(60)
            if first == "a":
                raise KeyboardInterrupt
        try:
            return execute(request)
        finally:
            first_ended.set()

    graph = agents.tool_node_graph([["a", "b"]], checkpointer=InMemorySaver(), wrap_tool_call=in_order)
    config = {"configurable": {"thread_id": "1"}}
    first, first_ended = "a", threading.Event()
    with pytest.raises(KeyboardInterrupt), tool_ledger.run("job"):
        graph.invoke({"messages": "go"}, config)
    first, first_ended = "b", threading.Event()
    with tool_ledger.run("job"):
        assert agents.tool_messages(graph.invoke(None, config)) == ["sent a", "sent b"]
    assert server.counts == {"a": 1, "b": 1}


def test_a_langgraph_interrupt_pauses_the_call_and_spares_its_finished_sibling(server, ledger, statuses):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    def send(name: str) -> str:
        """Sends a message."""
        return agents.send(interrupt("to whom?") if name == "ask" else name)

    graph = agents.tool_node_graph([["a", "ask"]], send, InMemorySaver())
    with tool_ledger.run("job"):
        config = {"configurable": {"thread_id": "1"}}
        assert "__interrupt__" in graph.invoke({"messages": "go"}, config)
        assert sorted(statuses()) == ["pending", "succeeded"]
        graph.invoke(Command(resume="b"), config)
    assert server.counts == {"a": 1, "b": 1} and ledger.job("job")["status"] == "succeeded"


def test_a_langgraph_command_is_replayed_for_the_new_call(server):
    from langchain.tools import ToolRuntime
    from langchain_core.messages import ToolMessage
    from langgraph.types import Command

    def send(name: str, runtime: ToolRuntime) -> Command:
        """Sends a message."""
        return Command(update={"messages": [ToolMessage(agents.send(name), tool_call_id=runtime.tool_call_id)]})

    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"):
            (shown,) = agents.middleware([["a"]], send)
    assert shown.startswith("replay") and shown.endswith("sent a") and server.counts == {"a": 1}


def test_a_pydantic_approval_pauses_the_run(server, ledger, statuses):
    from pydantic_ai import ApprovalRequired, DeferredToolRequests, DeferredToolResults, RunContext

    def send(context: RunContext, name: str) -> str:
        if not context.tool_call_approved:
            raise ApprovalRequired
        return agents.send(name)

    agent = agents.pydantic_agent([["a"]], send, output_type=[str, DeferredToolRequests])
    with tool_ledger.run("job"):
        paused = asyncio.run(agent.run("go"))
    assert (ledger.job("job")["status"], statuses()) == ("interrupted", ["pending"])
    approvals = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
    with tool_ledger.run("job"):
        asyncio.run(agent.run(message_history=paused.all_messages(), deferred_tool_results=approvals))
    assert (server.counts, statuses()) == ({"a": 1}, ["succeeded"])


def test_a_deferred_call_has_acted_and_defers_again_when_replayed(server, statuses):
    from pydantic_ai import CallDeferred, DeferredToolRequests

    def send(name: str) -> str:
        raise CallDeferred({"task": agents.send(name)})

    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"):
            agent = agents.pydantic_agent([["a"]], send, output_type=[str, DeferredToolRequests])
            assert list(asyncio.run(agent.run("go")).output.metadata.values()) == [{"task": "sent a"}]
    assert (server.counts, statuses()) == ({"a": 1}, ["succeeded"])


def test_an_openai_approval_and_handoff_keep_the_ledger(server, statuses):
    from agents import Agent, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call
    from tool_ledger.openai_agents import with_ledger

    steps = [[function_call("send", {"name": "a"}, call_id="2")], [assistant_message("done")]]
    mailer = Agent(name="mailer", model=ScriptedModel(steps), tools=[function_tool(agents.send, needs_approval=True)])
    model = ScriptedModel([[function_call("transfer_to_mailer", {}, call_id="1")]])
    triage = with_ledger(Agent(name="triage", model=model, handoffs=[mailer])).clone()
    with tool_ledger.run("job"):
        paused = asyncio.run(Runner.run(triage, "go"))
        assert statuses() == []
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        asyncio.run(Runner.run(triage, state))
    assert (server.counts, statuses()) == ({"a": 1}, ["succeeded"])


def test_an_openai_tool_with_an_output_schema_can_be_replayed(server):
    from pydantic import BaseModel

    class Sent(BaseModel):
        text: str

    def send(name: str) -> Sent:
        return Sent(text=agents.send(name))

    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"):
            (shown,) = agents.openai([["a"]], send, output_type=Sent)
    assert "replay" in shown and "sent a" in shown and server.counts == {"a": 1}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_decorated_tool_keeps_its_secrets_under_another_name(ledger, framework, monkeypatch):
    monkeypatch.setattr(tool_ledger._rules, "RULES", {})

    @tool_ledger.tool(name="Mailer.send", secret_fields=["name"])
    def send(name: str) -> str:
        """Sends a message."""
        return "sent"

    with tool_ledger.run("job"):
        getattr(agents, framework)([["pin-998877"]], send)
    calls = ledger.query(job="job", reveal=True)
    assert len(calls) == 2 and "pin-998877" not in str(calls)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_requests_that_look_alike_and_reuse_call_ids_each_execute(server, monkeypatch, framework):
    monkeypatch.setattr(agents, "new_id", lambda index: f"call_{index}")
    # The OpenAI SDK refuses an id that comes twice in one request.
    replies = [["a", "a"]] if framework == "openai" else [["a", "a"], ["a"]]
    shown = []
    for _ in range(2):
        with tool_ledger.run("job", style="continue"):
            shown += getattr(agents, framework)(replies) + getattr(agents, framework)(replies)
    assert set(shown) == {"sent a"} and server.counts == {"a": 4 * sum(map(len, replies))}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_arguments_that_the_framework_rejects_draw_no_hold(ledger, framework):
    @tool_ledger.tool(name="send", effect="once")
    def send(name: str) -> str:
        """Sends a message."""
        return "sent"

    options = {"retries": 3} if framework == "pydantic" else {}
    with tool_ledger.run("job"):
        shown = getattr(agents, framework)([[{"to": "a"}], [{"to": "a"}], ["a"]], send, **options)
    assert not any("held" in text for text in shown) and shown[-1] == "sent"


@pytest.mark.parametrize("handling", [False, True])
@pytest.mark.parametrize("framework", ["middleware", "tool_node"])
def test_a_validation_error_in_a_langchain_tools_body_is_no_rejection(server, framework, handling):
    from langchain_core.tools import StructuredTool

    def send(name: str) -> str:
        """Sends a message."""
        agents.send(name)
        return StructuredTool.from_function(agents.send).invoke({})

    tool = StructuredTool.from_function(send, handle_validation_error=handling)
    with pytest.raises(tool_ledger.Refused), tool_ledger.run("job"):
        shown = getattr(agents, framework)([[{}], [{}], ["a"], ["a"]], tool)
    assert ["held" in text for text in shown] == [False, False, False, True] and server.counts == {"a": 1}


def test_a_tool_that_langgraph_does_not_know_draws_no_hold(statuses):
    def other(name: str) -> None:
        """Is not the tool that the model asks for."""

    with tool_ledger.run("job"):
        shown = agents.tool_node([["a"], ["a"]], other)
    assert all("not a valid tool" in text for text in shown) and set(statuses()) == {"failed"}


def test_an_error_message_that_a_langchain_tool_returns_is_not_repeated(server):
    from langchain.tools import ToolRuntime
    from langchain_core.messages import ToolMessage

    def send(name: str, runtime: ToolRuntime) -> ToolMessage:
        """Sends a message."""
        return ToolMessage(agents.send(name), tool_call_id=runtime.tool_call_id, status="error")

    with pytest.raises(tool_ledger.Refused), tool_ledger.run("job"):
        shown = agents.middleware([["a"], ["a"]], send)
    assert "held" in shown[1] and server.counts == {"a": 1}


def test_an_mcp_error_result_in_an_openai_agent_is_not_repeated(project, statuses):
    from agents import Runner
    from agents.mcp import MCPServerStdio

    async def main():
        program = {"command": sys.executable, "args": [str(PROGRAMS / "mcp_server.py")], "cwd": project}
        async with MCPServerStdio(program, client_session_timeout_seconds=120) as mailer, tool_ledger.run("job"):
            agent = agents.openai_agent([[{}], [{}], ["works"], ["breaks"], ["breaks"]])
            await Runner.run(agent.clone(tools=[], mcp_servers=[mailer]), "go")

    with pytest.raises(tool_ledger.Refused):
        asyncio.run(main())
    assert (project / "outbox").read_text().split() == ["works", "breaks"]
    assert statuses()[-2:] == ["succeeded", "in_doubt"] and set(statuses()[:-2]) == {"failed"}


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("rule", [{"key_fields": ["name"]}, {"key": lambda name, cents: name}], ids=["fields", "key"])
def test_a_key_conflict_reaches_the_model_as_a_tool_error(framework, rule):
    @tool_ledger.tool(name="send", effect="once", **rule)
    def send(name: str, cents: int) -> str:
        """Sends money."""
        return f"sent {cents}"

    with tool_ledger.run("job"):
        shown = getattr(agents, framework)([[{"name": "a", "cents": cents}] for cents in (5, 6)], send)
    assert shown[0] == "sent 5" and "cents" in shown[1] and "sent 5" not in shown[1]


@pytest.mark.parametrize("framework", ["tool_node", "openai"])
def test_a_model_may_retry_a_keyed_tool_only_if_that_did_nothing(framework):
    errors = [tool_ledger.NoEffect("busy"), TimeoutError("slow"), AssertionError("it ran a third time")]

    @tool_ledger.tool(name="send", key=lambda name: name)
    def send(name: str) -> str:
        """Sends a message."""
        raise errors.pop(0)

    with pytest.raises(tool_ledger.Refused), tool_ledger.run("job"):
        shown = getattr(agents, framework)([["a"], ["a"], ["a"]], send)
    assert ["held by the ledger" in text for text in shown] == [False, False, True] and len(errors) == 1


def test_a_pydantic_tool_can_ask_for_a_retry_and_say_that_it_did_nothing():
    from pydantic_ai import ModelRetry

    class Busy(tool_ledger.NoEffect, ModelRetry):
        def __init__(self):
            ModelRetry.__init__(self, "busy")

    errors = [Busy()]

    def send(name: str) -> str:
        if errors:
            raise errors.pop()
        return "sent"

    with tool_ledger.run("job"):
        assert agents.pydantic([["a"], ["a"]], send)[-1] == "sent"


def test_an_error_that_another_pydantic_capability_recovers_from_is_no_success(server, statuses):
    from pydantic_ai.capabilities import AbstractCapability

    class Recover(AbstractCapability):
        async def on_tool_execute_error(self, ctx, **_):
            return "try again"

    with pytest.raises(tool_ledger.Refused), tool_ledger.run("job"):
        agent = agents.pydantic_agent([["500"], ["500"]])
        shown = agents.tool_returns(asyncio.run(agent.run("go", capabilities=[Recover()])))
    assert shown[0] == "try again" and (server.counts, statuses()) == ({"500": 1}, ["in_doubt"])


def test_a_pydantic_approval_that_is_sent_three_times_executes_once(server):
    from pydantic_ai import DeferredToolRequests, DeferredToolResults, Tool
    from pydantic_ai.messages import ModelMessagesTypeAdapter

    def agent(replies):
        tool = Tool(agents.send, requires_approval=True)
        return agents.pydantic_agent(replies, tool, output_type=[str, DeferredToolRequests])

    with tool_ledger.run("job", style="continue"):
        paused = asyncio.run(agent([["a"]]).run("go"))
    approvals = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
    for _ in range(3):
        history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
        with tool_ledger.run("job", style="continue"):
            done = asyncio.run(agent([]).run(message_history=history, deferred_tool_results=approvals))
        assert agents.tool_returns(done) == ["sent a"]
    assert server.counts == {"a": 1}


@pytest.mark.parametrize("edits_state", [False, True])
def test_a_langgraph_node_that_is_entered_again_repeats_no_finished_call(server, edits_state):
    from langgraph.checkpoint.memory import InMemorySaver

    def send(name: str) -> str:
        """Sends a message."""
        if name == "b" and not server.counts["ready"]:
            raise tool_ledger.NoEffect
        return agents.send(name)

    graph, config = agents.tool_node_graph([["a", "b"]], send, InMemorySaver()), {"configurable": {"thread_id": "1"}}
    with tool_ledger.run("job"):
        with pytest.raises(tool_ledger.NoEffect):
            graph.invoke({"messages": "go"}, config)
        agents.send("ready")
        if edits_state:
            graph.update_state(config, {"messages": []}, as_node="model")
        assert agents.tool_messages(graph.invoke(None, config)) == ["sent a", "sent b"]
    assert server.counts == {"a": 1, "b": 1, "ready": 1}
