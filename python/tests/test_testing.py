"""The helpers for a user's own tests. The jobs here run in other processes, which import this file."""

import asyncio
import functools
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
import tool_ledger
from programs import support_agents
from tool_ledger.testing import assert_crash_safe, unrecorded


def post(name):
    with urllib.request.urlopen(f"{os.environ['EFFECTS_URL']}/{name}", b"") as reply:
        return reply.read().decode()


@tool_ledger.tool
def charge_order(order, at=None):
    return post(f"charge-{order}")


@tool_ledger.tool
def try_card():
    raise ValueError("declined")


@tool_ledger.tool
async def send_letter(to):
    await asyncio.sleep(int.from_bytes(os.urandom(1), "big") / 5000)
    return await asyncio.to_thread(post, f"mail-{to}")


@tool_ledger.tool(probe=lambda call: Path("note").exists())
def take_note():
    with open("note", "a") as file:
        file.write("noted\n")


def sound_job(order):
    with tool_ledger.Ledger("own.db").run("job"):
        try:
            try_card()
        except ValueError:
            charge_order(order)


def job_with_a_timestamp():
    with tool_ledger.run("job"):
        charge_order(7, at=time.time())


async def parallel_job():
    async with tool_ledger.run("job"):
        await asyncio.gather(send_letter("ana"), send_letter("bo"))


def probed_job():
    with tool_ledger.run("job"):
        take_note()


def agent_job(agent):
    with tool_ledger.run("job"):
        getattr(support_agents, agent)()


@pytest.fixture
def drill(server):
    return functools.partial(assert_crash_safe, reset=server.counts.clear, effects=lambda: server.counts)


def test_a_sound_job_passes_and_its_own_ledger_is_not_touched(drill, project):
    report = drill(functools.partial(sound_job, 7))
    assert "Safe at 9 kill points" in report and "charge_order (1 call): no probe" in report
    assert [path.name for path in project.rglob("*")] == [".ledger"]


def test_a_fault_fails_the_test_with_its_mend(drill):
    with pytest.raises(AssertionError, match=r"an argument of charge_order changes between runs \(at\)"):
        drill(job_with_a_timestamp, sample=2, seed=1)


def test_parallel_calls_through_one_sidecar_give_no_false_report(drill):
    report = drill(parallel_job)
    assert "Safe at" in report, report


@pytest.mark.parametrize("agent", ["anthropic_loop", "checkpointed"])
def test_an_agent_whose_model_rewords_and_reorders_its_calls_passes(project, provider, agent):
    (project / "ledger.toml").write_text(support_agents.POLICY)

    def reset():
        provider.effects.clear()
        for file in project.glob("graph.db*"):
            file.unlink()

    job = functools.partial(agent_job, agent)
    assert "Safe at" in assert_crash_safe(job, reset=reset, effects=provider.done, sample=5, seed=1)


def test_a_probe_in_the_program_is_asked_and_shell_lines_work():
    report = assert_crash_safe(probed_job, reset="rm -f note", effects="cat note")
    assert report == "Safe at 5 kill points (1 call, 1 effect).\n"


def test_a_drill_that_cannot_be_made_says_why(drill):
    with pytest.raises(tool_ledger.LedgerError, match="recorded no call"):
        drill([sys.executable, "-c", "pass"])
    with pytest.raises(TypeError, match="at the top of a module"):
        drill(lambda: None)
    with pytest.raises(TypeError, match="as a list"):
        drill("python agent.py")
    with pytest.raises(ZeroDivisionError):
        drill(probed_job, reset=lambda: 1 / 0)
    with pytest.raises(TypeError, match="not int"):
        drill(probed_job, effects=lambda: 1)


def test_unrecorded_tools_and_models_are_plain_functions(server, project):
    @tool_ledger.model
    def ask(question):
        return question.upper()

    @tool_ledger.tool(effect="once", approval=True)
    def order():
        call = tool_ledger.current_call()
        call.external_id = call.downstream_key
        return charge_order(ask("a"))

    with unrecorded() as call:
        assert order() == order() == "sent charge-A"
        assert asyncio.run(send_letter("ana")) == "sent mail-ana"
    assert server.counts == {"charge-A": 2, "mail-ana": 1}
    assert call.external_id == call.downstream_key
    assert not list((project / ".ledger").iterdir())
    with pytest.raises(tool_ledger.NoRun):
        order()


USERS_TESTS = """
import pytest, tool_ledger

@pytest.mark.parametrize("again", [1, 2])
def test_each_has_an_empty_ledger_under_the_policy(ledger, again):
    assert ledger.query() == []
    with tool_ledger.run("job") as run:
        run.call("send", lambda: "sent", {})
    assert [call["effect"] for call in ledger.query()] == ["once"]
"""


def test_the_fixture_keeps_tests_apart_and_out_of_the_users_ledger(project):
    (project / "ledger.toml").write_text("[[rule]]\ntool = 'send'\neffect = 'once'\n")
    (project / "test_mine.py").write_text(USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tool_ledger.pytest_plugin", "test_mine.py"]
    environment = {**os.environ, "LEDGER_DB": "mine.db", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr
    assert not (project / "mine.db").exists() and not list((project / ".ledger").iterdir())


def test_a_ledger_in_memory_makes_no_file(project):
    (project / ".ledger").rmdir()
    with tool_ledger.Ledger(":memory:") as ledger:
        with ledger.run("job") as run:
            run.call("send", lambda: "sent", {})
        assert [call["status"] for call in ledger.query()] == ["succeeded"]
    assert not list(project.iterdir())
