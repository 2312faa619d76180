"""Records the replies of the LangChain chat models that a graph's nodes call.

A node calls its model itself, where no middleware or `ToolNode` can see it, so this wraps the models' base class.
"""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from ._flow import Flow, run_flow, run_flow_async
from ._langgraph import Task, current_task
from ._model_call import unique_name
from ._replies import REPLY_NAME, Cost, Exchange, run_to_record_in
from ._usage import read_usage


class Recording:
    """An adapter's options."""

    def __init__(self, record_model: bool = True, cost: Cost | None = None) -> None:
        self.record_model = record_model
        self.cost = cost


#: Set by the middleware. A `ToolNode` has its options in `ledger_recording`, where they count for its whole graph.
recording: ContextVar[Recording | None] = ContextVar("tool_ledger.chat_models", default=None)


#: For a call that no adapter can claim, such as another middleware's summary. Any opt-out covers those.
_elsewhere = Recording()


def _options(task: Task) -> Recording:
    nodes = (getattr(node.bound, "ledger_recording", None) for node in task.invocation.nodes)
    return recording.get() or next(filter(None, nodes), None) or _elsewhere


class _ChatCall:
    def __init__(self, task: Task, model: BaseChatModel, messages: Any, stop: Any, kwargs: dict[str, Any]) -> None:
        options = _options(task)
        self.exchange: Exchange | None = None
        if options.record_model and (run := run_to_record_in()):
            settings = model._get_ls_params(stop=stop, **kwargs)
            # Whether it streams does not decide the reply.
            given = {name: value for name, value in kwargs.items() if not name.startswith(("stream", "ls_"))}
            request = {"model": settings, "messages": messages, "options": given}
            name = settings.get("ls_model_name") or type(model).__name__
            self.exchange = Exchange(run, name, request, options.cost)

    def begin(self) -> Flow[list[BaseMessage] | None]:
        if self.exchange and (found := (yield from self.exchange.begin())):
            return self._named(found[0])
        return None

    def asking(self) -> Any:
        return self.exchange.asking() if self.exchange else contextlib.nullcontext()

    def finish(self, replies: list[BaseMessage]) -> Flow[str]:
        if self.exchange:
            yield from self.exchange.record(self.exchange.stored_form(replies), *read_usage(replies[0], replies[:1]))
        return self._name()

    def _name(self) -> str:
        return self.exchange.reply_key if self.exchange else unique_name()

    def _named(self, replies: list[BaseMessage]) -> list[BaseMessage]:
        _put_name(replies, self._name())
        return replies


def _put_name(replies: list[BaseMessage], name: str) -> None:
    for reply in replies:
        reply.response_metadata = {**reply.response_metadata, REPLY_NAME: name}


class _Replaying(BaseChatModel):
    """Streams a recorded reply through LangChain's own code, so that callbacks and stream modes get it as usual."""

    reply: Any

    @property
    def _llm_type(self) -> str:
        return "tool-ledger-replay"

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.reply.model_copy())])

    def _stream(self, *_: Any, **__: Any) -> Iterator[ChatGenerationChunk]:
        reply: AIMessage = self.reply
        calls = [(call["name"], json.dumps(call["args"]), call["id"]) for call in reply.tool_calls]
        broken = [(call["name"], call["args"], call["id"]) for call in reply.invalid_tool_calls]
        chunks = [
            tool_call_chunk(name=name, args=args, id=id, index=index)
            for index, (name, args, id) in enumerate([*calls, *broken])
        ]
        names = ("content", "id", "name", "additional_kwargs", "response_metadata", "usage_metadata")
        fields = {name: getattr(reply, name) for name in names}
        yield ChatGenerationChunk(message=AIMessageChunk(**fields, tool_call_chunks=chunks, chunk_position="last"))


def _result(replies: list[BaseMessage]) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=reply) for reply in replies])


def _whole(chunks: list[AIMessageChunk]) -> list[BaseMessage]:
    return [message_chunk_to_message(chunks[0] + chunks[1:])]


def _naming_chunk(last: AIMessageChunk, name: str) -> AIMessageChunk:
    return AIMessageChunk(content=last.content[:0], id=last.id, response_metadata={REPLY_NAME: name})


@functools.cache
def _wrap(base: Any) -> None:
    generate, agenerate = base._generate_with_cache, base._agenerate_with_cache
    stream, astream = base.stream, base.astream

    @functools.wraps(generate)
    def _generate(model: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        if (task := current_task()) is None:
            return generate(model, messages, stop, run_manager, **kwargs)
        call = _ChatCall(task, model, messages, stop, kwargs)
        if replies := run_flow(call.begin()):
            generate(_Replaying(reply=replies[0], cache=False), messages, stop, run_manager)
            return _result(replies)
        with call.asking():
            result = generate(model, messages, stop, run_manager, **kwargs)
        replies = [generation.message for generation in result.generations]
        _put_name(replies, run_flow(call.finish(replies)))
        return result

    @functools.wraps(agenerate)
    async def _agenerate(model: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        if (task := current_task()) is None:
            return await agenerate(model, messages, stop, run_manager, **kwargs)
        call = _ChatCall(task, model, messages, stop, kwargs)
        if replies := await run_flow_async(call.begin()):
            await agenerate(_Replaying(reply=replies[0], cache=False), messages, stop, run_manager)
            return _result(replies)
        with call.asking():
            result = await agenerate(model, messages, stop, run_manager, **kwargs)
        replies = [generation.message for generation in result.generations]
        _put_name(replies, await run_flow_async(call.finish(replies)))
        return result

    def streamed_call(model: Any, input: Any, stop: Any, kwargs: dict[str, Any], is_async: bool) -> _ChatCall | None:
        # A model that cannot stream is invoked instead, and recorded there.
        if (task := current_task()) and model._should_stream(async_api=is_async, **{**kwargs, "stream": True}):
            return _ChatCall(task, model, model._convert_input(input).to_messages(), stop, kwargs)
        return None

    @functools.wraps(stream)
    def _stream(model: Any, input: Any, config: Any = None, *, stop: Any = None, **kwargs: Any) -> Iterator[Any]:
        source = stream(model, input, config, stop=stop, **kwargs)
        if (call := streamed_call(model, input, stop, kwargs, is_async=False)) is None:
            yield from source
            return
        if replies := run_flow(call.begin()):
            yield from stream(_Replaying(reply=replies[0]), input, config)
            return
        chunks = []
        try:
            while True:
                with call.asking():
                    chunk = next(source, None)
                if chunk is None:
                    break
                chunks.append(chunk)
                yield chunk
        finally:
            source.close()
        yield _naming_chunk(chunks[-1], run_flow(call.finish(_whole(chunks))))

    @functools.wraps(astream)
    async def _astream(
        model: Any, input: Any, config: Any = None, *, stop: Any = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        call = streamed_call(model, input, stop, kwargs, is_async=True)
        if call and (replies := await run_flow_async(call.begin())):
            source = astream(_Replaying(reply=replies[0]), input, config)
            call = None
        else:
            source = astream(model, input, config, stop=stop, **kwargs)
        chunks = []
        try:
            while True:
                with call.asking() if call else contextlib.nullcontext():
                    chunk = await anext(source, None)
                if chunk is None:
                    break
                chunks.append(chunk)
                yield chunk
        finally:
            await source.aclose()
        if call:
            yield _naming_chunk(chunks[-1], await run_flow_async(call.finish(_whole(chunks))))

    base._generate_with_cache = _generate
    base._agenerate_with_cache = _agenerate
    base.stream = _stream
    base.astream = _astream


def watch_chat_models(options: Recording) -> None:
    _elsewhere.record_model &= options.record_model
    _wrap(BaseChatModel)
