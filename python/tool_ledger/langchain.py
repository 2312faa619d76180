"""LangChain and LangGraph.

create_agent(model, tools, middleware=[LedgerMiddleware()])
ToolNode(tools)  # this module's, in place of LangGraph's
"""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook
from langgraph import prebuilt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from ._execution import Execution
from ._model_call import ModelCall, digest, unique_name, with_notice
from ._observed import functions_in_traceback

__all__ = ["LedgerMiddleware", "ToolNode"]

Result = ToolMessage | Command[Any]
Handler = Callable[[ToolCallRequest], Result]
AsyncHandler = Callable[[ToolCallRequest], Awaitable[Result]]


class _ErrorWatch(BaseCallbackHandler):
    """Sees the tool's exception, which LangGraph may turn into a message."""

    run_inline = True

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        #: LangChain's runs of the tool and of the tools that it is invoking, outermost first.
        self._running: list[UUID] = []

    def on_tool_start(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._running.append(run_id)

    def on_tool_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._running = [other for other in self._running if other != run_id]

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if self._running[:1] == [run_id]:
            self._report(error)
        self.on_tool_end(run_id=run_id)

    def on_handled_error(self, error: BaseException) -> None:
        if len(self._running) == 1:
            self._report(error)

    def _report(self, error: BaseException) -> None:
        # The body can raise a ValidationError too, so only the place shows that the arguments were rejected.
        rejected = functions_in_traceback(error)[1:2] == ["_to_args_and_kwargs"]
        self._execution.saw_error(error, never_started=rejected)


_watch: ContextVar[Any] = ContextVar("tool_ledger.langchain", default=None)
register_configure_hook(_watch, inheritable=False)


class _ErrorHandler:
    """Stands in for a tool's own error handling, which swallows the exception before any callback sees it."""

    def __init__(self, handling: bool | str | Callable[[Any], Any], default: Callable[[Exception], Any]) -> None:
        self._handling = handling
        self._default = default

    def __call__(self, error: Exception) -> Any:
        if watch := _watch.get():
            watch.on_handled_error(error)
        if callable(self._handling):
            return self._handling(error)
        return self._handling if isinstance(self._handling, str) else self._default(error)


#: A tool's options for handling errors, and what LangChain answers when they are `True`.
_HANDLING_OPTIONS: dict[str, Callable[[Exception], Any]] = {
    "handle_tool_error": lambda error: error.args[0] if error.args else "Tool execution error",
    "handle_validation_error": lambda _: "Tool input validation error",
}


@contextmanager
def _watching(tool: BaseTool | None, execution: Execution) -> Iterator[None]:
    for option, default in _HANDLING_OPTIONS.items():
        handling = getattr(tool, option, None)
        if handling and not isinstance(handling, _ErrorHandler):
            # On the tool itself: a copy would lose what the tool keeps in its fields.
            setattr(tool, option, _ErrorHandler(handling, default))
    token = _watch.set(_ErrorWatch(execution))
    try:
        yield
    finally:
        _watch.reset(token)


def _reply_name(request: ToolCallRequest) -> str:
    step = request.runtime.execution_info
    if step is None:
        return unique_name()
    messages = _conversation(request.state, request.tool_call["id"]) if step.thread_id else []
    if not messages or not messages[-1].id:
        # The step is the same when a node is retried, and new whenever the graph is invoked.
        return digest(step.checkpoint_id)
    # A thread can come back to a reply from another checkpoint, as it does after `update_state`.
    subgraph = step.checkpoint_ns.rpartition("|")[0]
    return digest(step.thread_id, subgraph, messages[-1].id, [(message.type, message.text) for message in messages])


def _conversation(state: Any, call_id: str | None) -> list[BaseMessage]:
    """The messages up to the latest reply, if that made this call. A graph may keep them under any key."""
    values = state.values() if isinstance(state, dict) else getattr(state, "__dict__", {"": state}).values()
    for value in values:
        messages = [item for item in value if isinstance(item, BaseMessage)] if isinstance(value, list) else []
        while messages and not isinstance(messages[-1], AIMessage):
            messages.pop()
        if messages and any(call["id"] == call_id for call in getattr(messages[-1], "tool_calls", ())):
            return messages
    return []


class _Call(ModelCall[Result]):
    def __init__(self, request: ToolCallRequest) -> None:
        self._tool_call = call = request.tool_call
        self._is_unknown = request.tool is None
        super().__init__(call["name"], call["args"], call["id"], _reply_name(request))

    def values_to_store(self, result: Result) -> list[object]:
        if not isinstance(result, ToolMessage):
            return [result]
        return [result.content] if result.artifact is None else [result, result.content]

    def failure_in(self, result: Result, execution: Execution) -> str | None:
        if not (isinstance(result, ToolMessage) and result.status == "error"):
            return None
        # A wrapper further in may have supplied the tool that the node does not know.
        if self._is_unknown and execution.tool_error is None and "is not a valid tool" in result.text:
            execution.never_started = True
        return result.text

    def replayed(self, notice: str | None, value: Any) -> Result:
        parts = value if isinstance(value, list) else [value]
        if not any(isinstance(part, ToolMessage | Command) for part in parts):
            value = self._message(value if isinstance(value, str | list) else "" if value is None else str(value))
        result: Result = self._readdressed(notice, value)
        return result

    def not_run(self, text: str) -> Result:
        return self._message(text, status="error")

    def _message(self, content: Any, **more: Any) -> ToolMessage:
        return ToolMessage(content, name=self._tool_call["name"], tool_call_id=self._tool_call["id"], **more)

    def _readdressed(self, notice: str | None, value: Any) -> Any:
        """The stored result, with its tool messages answering this call."""
        if isinstance(value, ToolMessage):
            content: Any = value.content
            if notice and isinstance(content, list):
                content = [{"type": "text", "text": notice}, *content]
            elif notice:
                content = with_notice(notice, content or None)
            return value.model_copy(update={"content": content, "tool_call_id": self._tool_call["id"], "id": None})
        if isinstance(value, Command) and value.graph is None:
            return dataclasses.replace(value, update=self._readdressed(notice, value.update))
        if isinstance(value, dict):
            return {name: self._readdressed(notice, item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._readdressed(notice, item) for item in value]
        return value


def _record(request: ToolCallRequest, handler: Handler) -> Result:
    def body(execution: Execution) -> Result:
        with _watching(request.tool, execution):
            return handler(request)

    return _Call(request).perform(body)


async def _record_async(request: ToolCallRequest, handler: AsyncHandler) -> Result:
    async def body(execution: Execution) -> Result:
        with _watching(request.tool, execution):
            return await handler(request)

    return await _Call(request).perform_async(body)


class LedgerMiddleware(AgentMiddleware[Any, Any, Any]):
    """Records the agent's tool calls in the current run. Put it last, so that it sees each retry."""

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Result:
        return _record(request, handler)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: AsyncHandler) -> Result:
        return await _record_async(request, handler)


class ToolNode(prebuilt.ToolNode):
    """LangGraph's `ToolNode`, with its calls recorded in the current run. Your own wrappers go around the ledger."""

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        wrap_tool_call: Callable[[ToolCallRequest, Handler], Result] | None = None,
        awrap_tool_call: Callable[[ToolCallRequest, AsyncHandler], Awaitable[Result]] | None = None,
        **options: Any,
    ) -> None:
        def wrap(request: ToolCallRequest, handler: Handler) -> Result:
            if wrap_tool_call is None:
                return _record(request, handler)
            return wrap_tool_call(request, lambda changed: _record(changed, handler))

        async def awrap(request: ToolCallRequest, handler: AsyncHandler) -> Result:
            if awrap_tool_call is None:
                return await _record_async(request, handler)
            return await awrap_tool_call(request, lambda changed: _record_async(changed, handler))

        # Given only a sync wrapper, LangGraph uses that one in async runs too.
        only_sync = wrap_tool_call is not None and awrap_tool_call is None
        super().__init__(tools, wrap_tool_call=wrap, awrap_tool_call=None if only_sync else awrap, **options)
