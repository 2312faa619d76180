"""The adapters, in the real frameworks. A resume has new call ids, as a model's would."""

import asyncio
import contextlib

import pytest
import tool_ledger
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
    assert "held by the ledger (in_doubt)" in shown[1] and "ledger resolve" in shown[1]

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
        shown = agents.checkpointed([["new"]])
    assert [text.startswith("replay") for text in shown] == [False, True, True, True, False]
    assert server.counts == {"a": 1, "b": 2, "hang": 1, "new": 1}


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
