"""Records the replies of a model of the OpenAI Agents SDK."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

from agents import ModelResponse, ModelSettings, Usage
from agents.usage import _response_usage_to_usage
from openai.types import responses

from ._flow import Flow, run_flow_async
from ._model_call import origin_of, unique_name
from ._openai_screens import Screens, screens, with_notes
from ._replies import REPLY_NAME, Cost, Exchange, run_to_record_in
from ._usage import member, read_usage

_PARAMETERS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")
#: Settings that never decide a reply. `extra_args` holds a cache key that is new in each run.
_TRANSPORT = ("extra_headers", "metadata", "retry", "timeout", "include_usage", "prompt_cache_key")
#: The types of the items that ask for a recorded tool.
_CALLS = ("function_call", "shell_call", "local_shell_call", "apply_patch_call", "custom_tool_call", "computer_call")


def reply_name_in(call: Any) -> str | None:
    """The SDK keeps `provider_data` in a stored `RunState`, and sends it to no provider."""
    name: str | None = member(member(call, "provider_data"), REPLY_NAME)
    return name


def _put_name(output: Iterable[Any], name: str) -> None:
    for item in output:
        if member(item, "type") in _CALLS:
            data = {**(member(item, "provider_data") or {}), REPLY_NAME: name}
            if isinstance(item, dict):
                item["provider_data"] = data
            else:
                item.provider_data = data


def _without_name(item: Any) -> Any:
    if not (isinstance(item, dict) and reply_name_in(item)):
        return item
    rest = {name: value for name, value in item["provider_data"].items() if name != REPLY_NAME}
    bare = {name: value for name, value in item.items() if name != "provider_data"}
    return {**bare, "provider_data": rest} if rest else bare


def kept_origins_in(items: Iterable[Any]) -> Iterator[str]:
    replies: dict[str, str | None] = {}
    for item in items:
        kind, call_id = member(item, "type"), member(item, "call_id")
        if kind in _CALLS:
            replies[call_id] = reply_name_in(item)
        elif str(kind).removesuffix("_output") in _CALLS and (reply := replies.get(call_id)):
            yield origin_of(reply, call_id)


def _deciding(settings: ModelSettings) -> dict[str, Any]:
    members = {**vars(settings), **(settings.extra_args or {}), "extra_args": None}
    return {name: value for name, value in members.items() if value is not None and name not in _TRANSPORT}


class RecordingModel:
    """Stands for the model, whose class and private methods the runner also looks at."""

    def __init__(self, model: Any, agent_name: str, record_model: bool, cost: Cost | None) -> None:
        self._model = model
        self._agent_name = agent_name
        self._records = record_model
        self._cost = cost

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._model)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_model"), name)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        exchange, response = await run_flow_async(self._begin(given))
        if response is None:
            given["input"] = await screens.get(Screens()).refreshed(given["input"])
            with exchange.asking() if exchange else contextlib.nullcontext():
                response = await self._model.get_response(**given)
            await run_flow_async(self._finish(exchange, response, response))
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        exchange, recorded = await run_flow_async(self._begin(given))
        if recorded:
            for event in _events_of(recorded, self._model_name() or ""):
                yield event
            return
        given["input"] = await screens.get(Screens()).refreshed(given["input"])
        positional = [given.pop(name) for name in _PARAMETERS]
        source = self._model.stream_response(*positional, **given)
        done_items = []
        try:
            while True:
                with exchange.asking() if exchange else contextlib.nullcontext():
                    event = await anext(source, None)
                if event is None:
                    return
                if isinstance(event, responses.ResponseOutputItemDoneEvent):
                    done_items.append(event.item)
                elif isinstance(event, responses.ResponseCompletedEvent):
                    whole = event.response
                    usage = _response_usage_to_usage(whole.usage) if whole.usage else Usage(requests=1)
                    response = ModelResponse([], usage, whole.id)
                    response.output = whole.output or done_items
                    await run_flow_async(self._finish(exchange, response, whole))
                yield event
        finally:
            if exchange:
                exchange.abandon()
            if hasattr(source, "aclose"):
                await source.aclose()

    def _model_name(self) -> str | None:
        name = getattr(self._model, "model", None)
        return name if isinstance(name, str) else None

    def _begin(self, given: dict[str, Any]) -> Flow[tuple[Exchange | None, ModelResponse | None]]:
        run = run_to_record_in()
        if isinstance(items := given["input"], list):
            if run:
                yield from run.recall(kept_origins_in(items))
                items = with_notes(items, run.notes) if run.notes else items
            given["input"] = [_without_name(item) for item in items]
        if run is None or not self._records:
            return None, None
        schema = given["output_schema"]
        request = {
            "model": self._model_name(),
            "instructions": given["system_instructions"],
            "input": given["input"],
            "settings": _deciding(given["model_settings"]),
            "tools": [
                [tool.name, member(tool, "description"), member(tool, "params_json_schema")] for tool in given["tools"]
            ],
            "handoffs": [handoff.tool_name for handoff in given["handoffs"]],
            "output": schema and not schema.is_plain_text() and schema.json_schema(),
            **{name: given.get(name) for name in ("previous_response_id", "conversation_id", "prompt")},
        }
        exchange = Exchange(run, self._model_name() or self._agent_name, request, self._cost)
        if not (found := (yield from exchange.begin())):
            return exchange, None
        _put_name(found[0].output, exchange.reply_key)
        return exchange, found[0]

    def _finish(self, exchange: Exchange | None, response: ModelResponse, source_of_usage: Any) -> Flow[None]:
        if exchange:
            usage, cost = read_usage(response, [source_of_usage])
            usage = usage._replace(model=usage.model or self._model_name())
            yield from exchange.record(exchange.stored_form(response), usage, cost)
        _put_name(response.output, exchange.reply_key if exchange else unique_name())


def _events_of(recorded: ModelResponse, model: str) -> Iterator[Any]:
    """A stream that gives the recorded reply, each text in one piece."""
    usage = recorded.usage
    tokens = ("input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details", "total_tokens")
    whole = responses.Response.model_construct(
        id=recorded.response_id or "",
        object="response",
        created_at=0,
        model=model,
        status="completed",
        output=recorded.output,
        usage=responses.ResponseUsage.model_construct(**{name: getattr(usage, name) for name in tokens}),
        parallel_tool_calls=True,
        tool_choice="auto",
        tools=[],
    )
    started = whole.model_copy(update={"output": [], "status": "in_progress", "usage": None})
    events: list[tuple[Any, str, dict[str, Any]]] = [(responses.ResponseCreatedEvent, "created", {"response": started})]
    for index, item in enumerate(recorded.output):
        place = {"output_index": index, "item_id": member(item, "id") or ""}
        events.append((responses.ResponseOutputItemAddedEvent, "output_item.added", {**place, "item": item}))
        for part_index, part in enumerate(item.content if isinstance(item, responses.ResponseOutputMessage) else ()):
            if isinstance(part, responses.ResponseOutputText):
                text: dict[str, Any] = {**place, "content_index": part_index, "logprobs": []}
                events.append((responses.ResponseTextDeltaEvent, "output_text.delta", {**text, "delta": part.text}))
                events.append((responses.ResponseTextDoneEvent, "output_text.done", {**text, "text": part.text}))
        events.append((responses.ResponseOutputItemDoneEvent, "output_item.done", {**place, "item": item}))
    events.append((responses.ResponseCompletedEvent, "completed", {"response": whole}))
    for number, (kind, name, members) in enumerate(events):
        yield kind.model_construct(type=f"response.{name}", sequence_number=number, **members)
