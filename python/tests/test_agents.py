"""Agents with default options, against the mock provider: recorded replies, pauses and the ledger's tools."""

import asyncio
import contextlib
import json
import re

import pytest
import tool_ledger
from programs import support_agents as agents

pytestmark = pytest.mark.usefixtures("no_rules")

AGENTS = ["anthropic_loop", "langchain", "langgraph", "checkpointed", "openai_agents", "pydantic"]
ALL_DONE = ["mail", "refund 1", "refund 2"]


@pytest.fixture(autouse=True)
def policy(project):
    def add(rule=""):
        (project / "ledger.toml").write_text(agents.POLICY + rule)

    add()
    return add


def needing_approval(tool):
    return f"[[rule]]\ntool = '{tool}'\napproval = true\n"


def decide_all(ledger, action, status="awaiting_approval"):
    calls = ledger.query(job="job", status=status)
    for call in calls:
        ledger.resolve(call["idempotency_key"], action, "decided")
    return calls


def attempt(agent, **options):
    with contextlib.suppress(tool_ledger.Held), tool_ledger.run("job", if_done="skip"):
        return getattr(agents, agent)(**options)


@pytest.mark.parametrize("agent", sorted({*AGENTS} - {"checkpointed"}))
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_a_resume_gets_the_same_text_and_pays_nothing(provider, ledger, agent, stream):
    texts = [attempt(agent, stream=stream) for _ in range(2)]
    assert re.fullmatch("words_[0-9a-f]{32}", texts[0]) and texts[0] == texts[1]
    assert (len(provider.requests), provider.done()) == (3, ALL_DONE)
    assert ledger.job("job")["model"] == {"calls": 3, "input_tokens": 300, "output_tokens": 21}
    assert "ledger_reply" not in json.dumps(provider.requests)


@pytest.mark.parametrize("agent", ["langchain", "langgraph", "openai_agents", "pydantic"])
def test_recording_can_be_turned_off_and_a_cost_function_adds_up(provider, ledger, agent):
    with tool_ledger.run("job"):
        getattr(agents, agent)(record_model=False)
    assert not ledger.job("job").get("model", {}).get("calls") and provider.done() == ALL_DONE
    with tool_ledger.run("priced"):
        getattr(agents, agent)(cost=lambda usage: usage.input_tokens / 400)
    assert ledger.job("priced")["cost_usd"] == 0.75


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_an_approval_pauses_and_the_same_program_goes_on_with_the_approved_arguments(
    provider, ledger, policy, agent, stream
):
    policy(needing_approval("refund"))
    approved = []
    for _ in range(2):  # It stays paused until the decision.
        assert attempt(agent, stream=stream) is None
    assert (ledger.job("job")["status"], provider.effects, len(provider.requests)) == ("interrupted", [], 1)
    # A loop that makes one call at a time meets the second hold after the first decision.
    while calls := decide_all(ledger, "approve"):
        approved += [("refund", call["args"]) for call in calls]
        text = attempt(agent, stream=stream)
    assert text and ledger.job("job")["status"] == "succeeded"
    assert sorted(map(str, provider.effects[:2])) == sorted(map(str, approved)) and provider.done() == ALL_DONE
    assert len(provider.requests) == 3 and not any("held" in text for text in provider.results())


@pytest.mark.parametrize("agent", AGENTS)
def test_a_denial_reaches_the_model(provider, ledger, policy, agent):
    policy(needing_approval("mail"))
    assert attempt(agent) is None
    decide_all(ledger, "deny")
    assert attempt(agent) and provider.done() == ["refund 1", "refund 2"] and "denied" in provider.results()[-1]


@pytest.mark.parametrize("agent", ["langchain", "langgraph", "openai_agents", "pydantic"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_a_pause_lets_the_other_calls_of_its_reply_finish(provider, ledger, policy, monkeypatch, agent, stream):
    import time

    policy(needing_approval("mail"))
    provider.script = lambda _: [("mail", {"text": "hi"}), ("refund", {"order": 1, "why": "late"})]
    post = agents.post
    monkeypatch.setattr(agents, "post", lambda *args, **more: time.sleep(0.3) or post(*args, **more))
    assert attempt(agent, stream=stream) is None
    assert {call["tool"]: call["status"] for call in ledger.query(job="job")} == {
        "mail": "awaiting_approval",
        "refund": "succeeded",
    }


def lose_first_refund(provider, monkeypatch):
    post = agents.post

    def post_and_lose(path, **args):
        done = post(path, **args)
        if len(provider.effects) == 1:
            raise TimeoutError
        return done

    monkeypatch.setattr(agents, "post", post_and_lose)


@pytest.mark.parametrize("agent", sorted({*AGENTS} - {"checkpointed"}))
def test_a_model_that_is_told_of_a_hold_settles_it_with_the_ledgers_tools(provider, ledger, monkeypatch, agent):
    refund = ("refund", {"order": 1, "why": "late"})

    def script(results):
        if len(results) < 4:
            return [[refund, ("ledger_packet", {}), ("ledger_lookup", {}), ("ledger_resolve", {})][len(results)]]
        key = re.search(r"call (\w{12})", str(results[0]))[1]
        decision = {"idempotency_key": key, "action": "adopt", "reason": "the shop has it", "result": "found"}
        return [("ledger_resolve", decision)] if len(results) == 4 else []

    lose_first_refund(provider, monkeypatch)
    with pytest.raises(TimeoutError), tool_ledger.run("job") as run:
        run.call("refund", agents.refund, refund[1])
    provider.script = script
    assert attempt(agent, on_hold="tell")
    hold, packet, listing, mistake, _ = provider.results()[-5:]
    assert "held by the ledger" in hold and "ledger_resolve" in hold and "ledger resolve" not in hold + packet
    assert "late" in packet and "late" in listing and "missing field" in mistake
    assert "ledger_lookup" in json.dumps(provider.requests[0]["tools"])
    (call,) = ledger.query(job="job", tool="refund")
    assert (call["decision"]["decider"], provider.done()) == ("model", ["refund 1"])
    assert ledger.job("job")["status"] == "succeeded"


def test_the_replay_of_a_models_decision_does_not_decide_a_later_doubt(ledger):
    @tool_ledger.model
    def ask():
        return {"id": "call_1"}

    def pay():
        raise TimeoutError

    toolbox = tool_ledger.Toolbox([], on_hold="tell")
    with pytest.raises(TimeoutError), tool_ledger.run("job") as run:
        run.call("pay", pay, {})
    decision = {"idempotency_key": ledger.query(job="job")[0]["idempotency_key"], "action": "rerun", "reason": "no"}
    for expected in (TimeoutError, tool_ledger.Held):
        with pytest.raises(expected), tool_ledger.run("job") as run:
            assert not toolbox.call("ledger_resolve", decision, ask()["id"]).is_error
            run.call("pay", pay, {})


@pytest.mark.parametrize("agent", sorted({*AGENTS} - {"checkpointed"}))
def test_a_warning_goes_to_the_model_and_names_no_command(provider, ledger, agent):
    with tool_ledger.run("job") as run:
        run.call("mail", agents.mail, {"text": "first words"})
        run.interrupt()
    provider.script = lambda results: [] if results else [("mail", {"text": "other words"})]
    assert attempt(agent)
    (warning,) = provider.results()
    assert "may repeat" in warning and "ledger query" not in warning and provider.done() == ["mail"]


def test_a_hold_is_pydantic_ais_own_pause_if_the_agent_allows_one(provider, ledger, policy):
    from pydantic_ai import DeferredToolRequests, DeferredToolResults

    policy(needing_approval("mail"))
    first_script = provider.script
    provider.script = lambda results: (
        [("refund", {"order": 3, "why": "x"})] if len(results) == 4 else first_script(results)
    )

    def run(*args, **options):
        with tool_ledger.run("job"):
            return asyncio.run(agents.pydantic_agent([str, DeferredToolRequests]).run(*args, **options))

    paused = run(agents.PROMPT)
    ((call_id, hold),) = paused.output.metadata.items()
    assert (hold["held"], ledger.job("job")["status"]) == ("approval", "interrupted")
    resume = {
        "message_history": paused.all_messages(),
        "deferred_tool_results": DeferredToolResults(approvals={call_id: True}),
    }
    assert isinstance(run(**resume).output, DeferredToolRequests)
    ledger.resolve(hold["idempotency_key"], "approve", "fine")
    # The history has the first two refunds, so the third draws no warning.
    assert isinstance(run(**resume).output, str) and provider.done() == [*ALL_DONE, "refund 3"]
    assert ledger.job("job")["status"] == "succeeded"


@pytest.mark.parametrize("kind", ["tool", "text"])
def test_a_pydantic_output_function_is_recorded(provider, ledger, kind):
    from pydantic_ai import TextOutput

    provider.script = lambda _: [("final_result", {"text": "hi"})] if kind == "tool" else []
    outputs = []
    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"):
            agent = agents.pydantic_agent(agents.mail if kind == "tool" else TextOutput(agents.mail))
            outputs.append(asyncio.run(agent.run("go")).output)
    assert outputs[0] == outputs[1] and outputs[0].startswith("done") and provider.done() == ["mail"]
    assert [call["tool"] for call in ledger.query(job="job")] == ["mail"]


@pytest.mark.parametrize("record_model", [True, False])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_an_openai_state_that_is_restored_three_times_makes_its_approved_call_once(
    provider, ledger, record_model, stream
):
    from agents import Runner, RunState

    def agent():
        made = agents.openai_agent(record_model=record_model)
        made.tools[1].needs_approval = True
        return made

    async def run(agent, given):
        if not stream:
            return await Runner.run(agent, given)
        result = Runner.run_streamed(agent, given)
        async for _ in result.stream_events():
            pass
        return result

    async def approve(stored):
        restored = agent()
        state = await RunState.from_string(restored, stored)
        state.approve(state.get_interruptions()[0])
        return await run(restored, state)

    with tool_ledger.run("job"):
        stored = asyncio.run(run(agent(), "go")).to_state().to_string()
    assert ledger.job("job")["status"] == "interrupted"
    for repeats in (2, 1):
        with tool_ledger.run("job", turn=f"{repeats} approvals"):
            assert all(asyncio.run(approve(stored)).final_output for _ in range(repeats))
    assert provider.done() == ALL_DONE and ledger.job("job")["status"] == "succeeded"


def test_a_hold_is_the_openai_sdks_own_pause(provider, ledger, policy):
    from agents import Runner, RunState

    policy(needing_approval("refund"))
    provider.script = lambda results: [("refund", {"order": len(results), "why": "x"})] if len(results) < 2 else []

    async def go_on(stored):
        agent = agents.openai_agent()
        state = await RunState.from_string(agent, stored) if stored else "go"
        if stored:
            state.approve(state.get_interruptions()[0])
        async with tool_ledger.run("job"):
            return await Runner.run(agent, state)

    result = asyncio.run(go_on(None))
    for refunds in range(2):
        result = asyncio.run(go_on(result.to_state().to_string()))
        assert [item.name for item in result.interruptions] == ["refund"] and len(provider.effects) == refunds
        assert ledger.job("job")["status"] == "interrupted"
        decide_all(ledger, "approve")
        result = asyncio.run(go_on(result.to_state().to_string()))
    assert result.final_output and provider.done() == ["refund 0", "refund 1"] and len(provider.requests) == 3
    assert ledger.job("job")["status"] == "succeeded"


def test_a_tool_that_the_adapter_cannot_see_draws_a_warning(provider):
    from agents import Agent, ShellTool
    from langchain.agents import create_agent
    from pydantic_ai import Agent as PydanticAgent
    from pydantic_ai import CodeExecutionTool
    from pydantic_ai.capabilities import NativeTool
    from tool_ledger.langchain import LedgerMiddleware
    from tool_ledger.openai_agents import with_ledger
    from tool_ledger.pydantic_ai import LedgerCapability

    hosted = ShellTool(environment={"type": "container_auto"})
    with pytest.warns(tool_ledger.UnrecordedToolWarning, match="helper's shell"):
        with_ledger(Agent(name="triage", handoffs=[Agent(name="helper", tools=[hosted])]))
    with pytest.warns(tool_ledger.UnrecordedToolWarning, match="code_execution"):
        PydanticAgent("test", capabilities=[NativeTool(CodeExecutionTool()), LedgerCapability()])
    provider.script = lambda _: []
    with pytest.warns(tool_ledger.UnrecordedToolWarning, match="web_search"), tool_ledger.run("job"):
        create_agent(agents.chat_model(), [{"type": "web_search"}], middleware=[LedgerMiddleware()]).invoke(
            {"messages": "go"}
        )


@pytest.mark.parametrize("agent", ["anthropic_loop", "langgraph", "openai_agents", "run.call"])
def test_a_keyed_tool_is_recorded_once_and_needs_one_decision(provider, ledger, monkeypatch, agent):
    lose_first_refund(provider, monkeypatch)
    refund = tool_ledger.tool(agents.refund, key=lambda order, why: f"order {order}", ignore_fields=["why"])
    monkeypatch.setattr(agents, "TOOLS", [refund])
    provider.script = lambda results: [("refund", {"order": 1, "why": str(len(results))})] if len(results) < 2 else []

    def direct():
        with contextlib.suppress(TimeoutError):
            tool_ledger.current_run().call("refund", refund, {"order": 1, "why": "0"})
        return tool_ledger.current_run().call("refund", refund, {"order": 1, "why": "1"}) or "adopted"

    monkeypatch.setattr(agents, "run.call", direct, raising=False)
    assert attempt(agent) is None
    assert len(decide_all(ledger, "adopt", "in_doubt")) == 1
    assert attempt(agent) and len(ledger.query(job="job")) == 1 and provider.done() == ["refund 1"]


def test_a_key_is_made_of_the_arguments_as_the_framework_converts_them(provider, ledger, monkeypatch):
    from pydantic import BaseModel

    class Order(BaseModel):
        id: int

    @tool_ledger.tool(name="refund", key=lambda order: str(order.id))
    def refund(order: Order) -> str:
        """Refunds an order."""
        return agents.post("refund", order=order.id)

    monkeypatch.setattr(agents, "TOOLS", [refund])
    provider.script = lambda results: [] if results else [("refund", {"order": {"id": "1"}})]
    with tool_ledger.run("job"):
        agents.langgraph()
        refund(Order(id=1))
    assert len(ledger.query(job="job")) == 1 and provider.done() == ["refund 1"]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_a_pydantic_reply_that_a_validator_sent_back_replays_too(provider, stream):
    from pydantic_ai import ModelRetry

    provider.script = lambda _: []

    async def run():
        agent, seen = agents.pydantic_agent(), []

        @agent.output_validator
        def refuse_the_first(text: str) -> str:
            seen.append(text)
            if len(seen) == 1 and not stream:
                raise ModelRetry("again")
            return text

        async with tool_ledger.run("job", if_done="skip"):
            if not stream:
                return (await agent.run("go")).output
            async with agent.run_stream("go") as result:
                return "".join([text async for text in result.stream_text(delta=True)])

    assert asyncio.run(run()) == asyncio.run(run()) != "" and len(provider.requests) == (1 if stream else 2)


@pytest.mark.parametrize("api", ["responses", "chat_completions"])
def test_openai_models_that_the_runner_chooses_are_recorded_across_a_handoff(provider, api):
    import openai
    from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool
    from tool_ledger.openai_agents import with_ledger

    steps = [[("transfer_to_mailer", {})], [("mail", {"text": "hi"})], []]
    provider.script = lambda results: steps[len(results)]
    texts = set()
    for _ in range(2):
        mailer = Agent(name="mailer", model="mock", tools=[function_tool(agents.mail)])
        client = openai.AsyncOpenAI(**agents.connection())
        config = RunConfig(model_provider=OpenAIProvider(openai_client=client, use_responses=api == "responses"))
        with tool_ledger.run("job", if_done="skip"):
            triage = with_ledger(Agent(name="triage", handoffs=[mailer]))
            texts.add(asyncio.run(Runner.run(triage, "go", run_config=config)).final_output)
    assert (len(texts), len(provider.requests), provider.done()) == (1, 3, ["mail"])
    assert "ledger_reply" not in json.dumps(provider.requests)


def test_a_langchain_agents_structured_reply_replays(provider):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ToolStrategy
    from pydantic import BaseModel
    from tool_ledger.langchain import LedgerMiddleware

    class Verdict(BaseModel):
        number: int

    provider.script = lambda _: [("Verdict", {"number": len(provider.requests)})]
    agent = create_agent(agents.chat_model(), response_format=ToolStrategy(Verdict), middleware=[LedgerMiddleware()])
    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"):
            assert agent.invoke({"messages": "go"})["structured_response"] == Verdict(number=1)


def test_an_agent_that_is_a_tool_pauses_its_caller(provider, ledger, policy):
    from langchain.agents import create_agent
    from tool_ledger.langchain import LedgerMiddleware

    def delegate() -> str:
        """Has another agent send the mail."""
        inner = create_agent(agents.chat_model(), [agents.mail], middleware=[LedgerMiddleware()])
        return inner.invoke({"messages": "mail"})["messages"][-1].text

    def script(results):
        is_inner = provider.requests[-1]["messages"][0]["content"] == "mail"
        return [] if results else [("mail", {"text": "hi"}) if is_inner else ("delegate", {})]

    policy(needing_approval("mail"))
    provider.script = script
    outer = create_agent(agents.chat_model(), [delegate], middleware=[LedgerMiddleware()])
    with pytest.raises(tool_ledger.Held), tool_ledger.run("job"):
        outer.invoke({"messages": "go"})
    decide_all(ledger, "approve")
    with tool_ledger.run("job"):
        outer.invoke({"messages": "go"})
    assert (provider.done(), len(provider.requests)) == (["mail"], 4)
