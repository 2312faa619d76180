"""Each kind of agent, killed with SIGKILL at every boundary, finishes its job."""

import itertools
import json

import pytest
import tool_ledger
from programs.support_agents import POLICY

OPENAI = ["openai.resources", "openai.types.chat"]
LANGCHAIN = [*OPENAI, "langchain_openai", "langchain.agents", "langgraph.checkpoint.sqlite", "tool_ledger.langchain"]
#: With the modules that each imports.
AGENTS = {
    "anthropic_loop": ["anthropic.resources"],
    "langchain": LANGCHAIN,
    "langgraph": LANGCHAIN,
    "checkpointed": LANGCHAIN,
    "openai_agents": [*OPENAI, "tool_ledger.openai_agents"],
    "pydantic": [*OPENAI, "pydantic_ai.models.openai", "tool_ledger.pydantic_ai"],
}


def settle(ledger, provider):
    """As a person would, who looks in the shop's records."""
    calls = ledger.query(job="job", status="in_doubt")
    assert calls, "it paused with nothing to decide"
    for call in calls:
        happened = (call["tool"], call["args"]) in provider.effects
        result = "found" if happened else None
        ledger.resolve(call["idempotency_key"], "adopt" if happened else "rerun", "looked", result=result)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_kill_at_any_boundary_repeats_no_write_and_no_finished_model_call(
    project, provider, start, monkeypatch, agent
):
    program = start("support_agents.py", agent, AGENTS[agent])

    def attempt(folder, boundary):
        print(json.dumps([str(folder), boundary]), file=program.stdin, flush=True)
        return json.loads(program.stdout.readline() or pytest.fail(program.stderr.read()))

    pauses = paid_twice = 0
    for boundary in itertools.count():
        folder = project / str(boundary)
        (folder / ".ledger").mkdir(parents=True)
        (folder / "ledger.toml").write_text(POLICY)
        provider.requests.clear()
        provider.effects.clear()
        if (outcome := attempt(folder, boundary)) != "killed":
            assert outcome == "done"
            break
        monkeypatch.chdir(folder)
        with tool_ledger.Ledger() as ledger:
            asked = len(provider.requests)
            while (outcome := attempt(folder, None)) == "paused":
                assert ledger.job("job")["status"] == "interrupted"
                settle(ledger, provider)
                pauses += 1
            job = ledger.job("job")
        assert (outcome, job["status"]) == ("done", "succeeded"), boundary
        assert provider.done() == ["mail", "refund 1", "refund 2"], boundary
        assert not any("held" in text or "replay" in text for text in provider.results()), boundary
        assert job["model"] == {"calls": 3, "input_tokens": 300, "output_tokens": 21}, boundary
        assert asked <= 3 and len(provider.requests) <= 4, boundary
        paid_twice += len(provider.requests) - 3
    # Only a kill between a reply and its record pays again, and there are three replies.
    assert boundary >= 22 and pauses >= 3 and paid_twice == 3
