"""Repairs the fixtures with the real binary, and gives the results to each SDK's own types."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import anthropic.types
import botocore.exceptions
import botocore.session
import botocore.validate
import openai.types.chat
import openai.types.responses
import pydantic
import pytest
from google.genai.types import Content
from langchain_core.load import load
from langchain_core.messages import ToolMessage, convert_to_messages, messages_from_dict

FIXTURES = {path.stem: json.loads(path.read_text()) for path in Path(__file__).parents[1].glob("fixtures/*.json")}


@pytest.fixture(scope="module")
def repair(tmp_path_factory):
    """Repairs from a job in which `a` succeeded, `b` failed, `c` was cut off and `e` was denied."""
    folder = tmp_path_factory.mktemp("ledger")
    with subprocess.Popen(["ledger", "rpc"], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ledger:

        def ask(method, **params):
            ledger.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode())
            ledger.stdin.write(b"\n")
            ledger.stdin.flush()
            answer = json.loads(ledger.stdout.readline())
            assert "result" in answer, answer
            return answer["result"]

        def begin(call_id, to, **more):
            begun = ask("call.begin", run_id=run, tool="send", args={"to": to}, call_id=call_id, **more)
            return begun["idempotency_key"]

        run = ask("run.start", job="mail")["run_id"]
        ask("call.finish", run_id=run, idempotency_key=begin("a", "ana"), status="succeeded", result={"sent": 7})
        ask("call.finish", run_id=run, idempotency_key=begin("b", "bo"), status="failed", error="no")
        held = begin("e", "eve", rules=[{"tool": "send", "approval": True}])
        ask("call.resolve", idempotency_key=held, action="deny", reason="not her")
        begin("c", "cy")
        ask("run.end", run_id=run, status="crashed")
        yield lambda **transcript: ask("transcript.repair", job="mail", **transcript)["messages"]


def drained(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {name: drained(item) for name, item in value.items()}
    return [drained(item) for item in value] if isinstance(value, list | Iterator) else value


def check_typed_dicts(kind, messages):
    adapter = pydantic.TypeAdapter(list[kind])
    known = drained(adapter.validate_python(messages))
    for message, kept in zip(messages, known, strict=True):
        # The API pairs this item by `call_id`, which the SDK declares only on the item that it returns.
        if message.get("type") == "local_shell_call_output" and "call_id" in message:
            kept["call_id"] = message["call_id"]
        assert kept == message, "it has a member that the SDK does not know"


def check_anthropic(messages):
    check_typed_dicts(anthropic.types.MessageParam, messages)


def check_openai(messages):
    is_responses = any("type" in message for message in messages)
    kind = (
        openai.types.responses.ResponseInputItemParam if is_responses else openai.types.chat.ChatCompletionMessageParam
    )
    check_typed_dicts(kind, messages)


def check_gemini(messages):
    _, calls, results, _ = (Content.model_validate_json(json.dumps(message)).parts for message in messages)
    asked = [(part.function_call.id, part.function_call.name) for part in calls]
    assert [(part.function_response.id, part.function_response.name) for part in results] == asked


def check_bedrock(messages):
    converse = botocore.session.Session().get_service_model("bedrock-runtime").operation_model("Converse")
    botocore.validate.validate_parameters({"modelId": "any", "messages": messages}, converse.input_shape)


def check_langchain(messages):
    if "lc" in messages[0]:
        loaded = load(messages, allowed_objects="messages")
    else:
        loaded = (messages_from_dict if "data" in messages[0] else convert_to_messages)(messages)
    results = [(message.tool_call_id, message.status) for message in loaded if isinstance(message, ToolMessage)]
    assert results == [(call["id"], "success" if call["id"] in "ka" else "error") for call in loaded[1].tool_calls]


def check_ai_sdk(messages):
    """Returns how often the SDK ran the tool."""
    done = subprocess.run(
        ["node", os.environ["AI_SDK_CHECK"]], input=json.dumps(messages), text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


CHECKS = {
    "anthropic": check_anthropic,
    "openai": check_openai,
    "gemini": check_gemini,
    "bedrock": check_bedrock,
    "langchain": check_langchain,
    "ai-sdk": check_ai_sdk,
}


def test_every_format_has_a_fixture():
    assert {fixture["format"] for fixture in FIXTURES.values()} == set(CHECKS)


@pytest.mark.filterwarnings("ignore:The function `load` is in beta")
@pytest.mark.parametrize("name", sorted(FIXTURES))
def test_the_sdk_accepts_the_repair(repair, name):
    repaired = repair(**FIXTURES[name])
    text = json.dumps(repaired)
    assert "denied:" in text
    check = CHECKS[FIXTURES[name]["format"]]
    check(repaired)

    # The check must be able to fail: misspell what ties each result to its call.
    for member in ("tool_use_id", "tool_call_id", "call_id", "toolUseId", "toolCallId", "response"):
        text = text.replace(f'"{member}"', '"misspelt"')
    with pytest.raises((AssertionError, KeyError, ValueError, botocore.exceptions.ParamValidationError)):
        check(json.loads(text))


@pytest.mark.parametrize(("call_id", "to", "runs"), [("a", "ana", 0), ("c", "cy", 0), ("d", "di", 1)])
def test_the_ai_sdk_runs_an_approved_call_only_if_it_never_started(repair, call_id, to, runs):
    call = {"type": "tool-call", "toolCallId": call_id, "toolName": "send", "input": {"to": to}}
    request = {"type": "tool-approval-request", "approvalId": "p", "toolCallId": call_id}
    messages = [
        {"role": "user", "content": "go"},
        {"role": "assistant", "content": [call, request]},
        {"role": "tool", "content": [{"type": "tool-approval-response", "approvalId": "p", "approved": True}]},
    ]
    assert check_ai_sdk(repair(format="ai-sdk", messages=messages)) == runs
