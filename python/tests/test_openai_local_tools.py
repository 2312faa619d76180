"""The OpenAI Agents SDK's shell, patch, custom and computer tools, with a model whose call ids never come twice."""

import asyncio
import contextlib
import json
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
import tool_ledger

KINDS = ["shell", "local_shell", "apply_patch", "custom"]


def call_of(kind, name):
    from openai.types import responses

    ids = {"id": uuid.uuid4().hex, "call_id": uuid.uuid4().hex, "status": "completed"}
    if kind == "shell":
        return responses.ResponseFunctionShellToolCall(**ids, type="shell_call", action={"commands": [f"mail {name}"]})
    if kind == "local_shell":
        action = {"type": "exec", "command": ["mail", name], "env": {}}
        return responses.response_output_item.LocalShellCall(**ids, type="local_shell_call", action=action)
    if kind == "apply_patch":
        operation = {"type": "update_file", "path": name, "diff": "+a"}
        return responses.ResponseApplyPatchToolCall(**ids, type="apply_patch_call", operation=operation)
    return responses.ResponseCustomToolCall(**ids, type="custom_tool_call", name="custom", input=name)


def run_agent(kind, names, act, needs_approval=False, **options):
    """Returns what the model was shown of each call."""
    import agents
    from agents.testing import ScriptedModel, assistant_message
    from tool_ledger.openai_agents import with_ledger

    def shell(request):
        result = act(request.data.action.commands[0].split()[1])
        return agents.ShellResult([agents.ShellCommandOutput(result) if isinstance(result, str) else result])

    tool = {
        "shell": agents.ShellTool(shell, needs_approval=needs_approval),
        "local_shell": agents.LocalShellTool(lambda request: act(request.data.action.command[1])),
        "apply_patch": agents.ApplyPatchTool(SimpleNamespace(update_file=lambda operation: act(operation.path))),
        "custom": agents.CustomTool("custom", "Sends.", lambda _, name: act(name)),
    }[kind]
    model = ScriptedModel([*([call_of(kind, name)] for name in names), [assistant_message("done")]])
    agent = with_ledger(agents.Agent(name="worker", model=model, tools=[tool]), **options)
    result = asyncio.run(agents.Runner.run(agent, "go"))
    if result.interruptions:
        state = result.to_state()
        state.approve(result.interruptions[0])
        result = asyncio.run(agents.Runner.run(agent, state))
    return [json.dumps(item) for item in result.to_input_list() if item.get("type", "").endswith("_call_output")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_resume_repeats_no_call_and_pauses_for_one_in_doubt(ledger, statuses, kind):
    done = []

    def act(name):
        done.append(name)
        if name == "bo":
            raise asyncio.CancelledError
        return f"sent {name}"

    with pytest.raises(asyncio.CancelledError), tool_ledger.run("job"):
        run_agent(kind, ["ana", "bo"], act)
    with pytest.raises(tool_ledger.Held) as held, tool_ledger.run("job"):
        run_agent(kind, [], act)
    assert (statuses(), ledger.job("job")["status"]) == (["succeeded", "in_doubt"], "interrupted")
    ledger.resolve(held.value.idempotency_key, "adopt", "it arrived", result="found")
    with tool_ledger.run("job"):
        first, second = run_agent(kind, ["cy"], act)[:2]
    assert "sent ana" in first and "replay" not in first and "found" in second
    assert done == ["ana", "bo", "cy"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_asks_anew_is_told_of_the_replay(kind):
    done = []
    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"):
            (shown,) = run_agent(kind, ["ana"], lambda name: done.append(name) or "sent", record_model=False)
    assert "replay: " in shown and "sent" in shown and done == ["ana"]


def test_a_command_is_judged_by_how_it_ended(ledger):
    from agents import ShellCallOutcome, ShellCommandOutput

    ends = {"bad": ("exit", 3), "lost": ("exit", 52), "slow": ("timeout", None)}

    def act(name):
        return ShellCommandOutput(stderr="no", outcome=ShellCallOutcome(*ends[name]))

    for name, status in [("bad", "failed"), ("lost", "in_doubt"), ("slow", "in_doubt")]:
        with contextlib.suppress(tool_ledger.Refused), tool_ledger.run(name):
            run_agent("shell", [name], act)
        assert [(call["status"], call.get("unproven")) for call in ledger.query(job=name)] == [(status, None)]


def test_the_sdks_own_approval_still_works(statuses):
    with tool_ledger.run("job"):
        (shown,) = run_agent("shell", ["ana"], "sent {}".format, needs_approval=True)
    assert "sent ana" in shown and statuses() == ["succeeded"]


@pytest.fixture
def computer(start):
    """Runs the agent to that exit status, and returns the end of each request that reached the model."""

    def attempt(status, *replies, **options):
        process = start("computer_agent.py", [reply.split(", ") for reply in replies], options)
        stdout, stderr = process.communicate()
        assert process.returncode == status and "UnrecordedToolWarning" not in stderr, stderr
        return stdout.splitlines()

    return attempt


def effects():
    return " ".join(Path("effects").read_text().split())


def decide(ledger, status, action, **more):
    (call,) = ledger.query(job="job", status=status)
    ledger.resolve(call["idempotency_key"], action, "looked at the screen", **more)


@pytest.mark.parametrize("stream", [False, True])
def test_a_resume_repeats_no_click_and_goes_on_from_the_present_screen(computer, stream):
    computer(-9, "screenshot", "click type", "click", "click", kill="model", stream=stream)
    first, second = computer(-9, "click", kill="model", stream=stream)
    assert ",now-" in first and "resumed" in first and ",now-" in second and "ledger" not in second
    assert len(computer(0, "keypress", stream=stream)) == 2
    assert effects() == "click type click click click keypress"


def test_a_computer_call_that_was_cut_off_is_held_with_those_after_it(computer, ledger):
    computer(-9, "click type, keypress", kill="type")
    assert computer(75) == [] and effects() == "click type"
    decide(ledger, "in_doubt", "adopt")
    computer(-9, "click", kill="model")
    (shown,) = computer(0)
    assert ",now-" in shown and effects() == "click type keypress click"


@pytest.mark.parametrize(
    ("reply", "kill", "done"), [("click", "screenshot", "click"), ("wait screenshot", "wait", "wait wait")]
)
def test_a_kill_while_the_computer_looks_holds_nothing(computer, statuses, reply, kill, done):
    computer(-9, reply, kill=kill)
    (shown,) = computer(0)
    assert ",now-" in shown and effects() == done and set(statuses()) == {"succeeded"}


def test_an_error_does_not_excuse_the_actions_before_it(computer):
    computer(1, "click keypress", fail="keypress")
    computer(75)
    assert effects() == "click keypress"


def test_a_model_that_asks_anew_is_told_of_each_action_that_is_not_made(computer):
    computer(-9, "click", "type", "wait", kill="wait", record_model=False)
    _, replayed, warned, made = computer(0, "click", "keypress", "keypress", record_model=False)
    assert "replay: " in replayed and "held by the ledger" in warned and "ledger" not in made
    assert ",now-" in replayed and ",now-" in warned and effects() == "click type wait keypress"


def test_a_model_is_told_of_a_hold_or_a_denial_beside_the_screenshot(computer, ledger):
    Path("ledger.toml").write_text('[[rule]]\ntool = "computer"\napproval = true')
    _, looked, held = computer(-9, "wait", "click", kill="model", on_hold="tell")
    assert "ledger" not in looked and "held by the ledger" in held
    decide(ledger, "awaiting_approval", "deny")
    (denied,) = computer(0, on_hold="tell")
    assert "denied" in denied and effects() == "wait"
