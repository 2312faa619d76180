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

from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tracers.context import register_configure_hook
from langgraph import prebuilt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from ._call import Call, current_call, executing
from ._model_call import ModelCall, with_notice

__all__ = ["LedgerMiddleware", "ToolNode"]

Result = ToolMessage | Command[Any]
Handler = Callable[[ToolCallRequest], Result]
AsyncHandler = Callable[[ToolCallRequest], Awaitable[Result]]


class _ErrorWatch(BaseCallbackHandler):
    """With `handle_tool_errors`, a timeout comes back as a message like any other failure's."""

    run_inline = True

    def __init__(self) -> None:
        self._call = current_call()

    def on_tool_error(self, error: BaseException, **_: Any) -> None:
        self._call._swallowed = error


_watch: ContextVar[BaseCallbackHandler | None] = ContextVar("tool_ledger.langchain", default=None)
register_configure_hook(_watch, inheritable=False)


class _ErrorHandler:
    """Stands in for a tool's `handle_tool_error`, which swallows a `ToolException` before any callback sees it."""

    def __init__(self, handling: bool | str | Callable[[ToolException], Any]) -> None:
        self._handling = handling

    def __call__(self, error: ToolException) -> Any:
        if call := executing.get():
            call._swallowed = error
        if callable(self._handling):
            return self._handling(error)
        if isinstance(self._handling, str):
            return self._handling
        return error.args[0] if error.args else "Tool execution error"


@contextmanager
def _watching(tool: BaseTool | None) -> Iterator[None]:
    # On the tool itself: a copy would lose what the tool keeps in its fields.
    if tool and tool.handle_tool_error and not isinstance(tool.handle_tool_error, _ErrorHandler):
        tool.handle_tool_error = _ErrorHandler(tool.handle_tool_error)
    token = _watch.set(_ErrorWatch())
    try:
        yield
    finally:
        _watch.reset(token)


class _Call(ModelCall[Result]):
    def __init__(self, request: ToolCallRequest) -> None:
        self._asked = asked = request.tool_call
        metadata = request.runtime.config.get("metadata", {})
        checkpoint = getattr(request.runtime.execution_info, "checkpoint_id", None)
        self.reenters = checkpoint is not None
        step = (checkpoint, metadata.get("langgraph_step")) if self.reenters else object()
        super().__init__(asked["name"], asked["args"], asked["id"], step)

    def stored_forms(self, result: Result) -> list[object]:
        if not isinstance(result, ToolMessage):
            return [result]
        return [result.content] if result.artifact is None else [result, result.content]

    def failure_in(self, result: Result, call: Call) -> str | None:
        return result.text if isinstance(result, ToolMessage) and result.status == "error" else None

    def replayed(self, notice: str, value: Any) -> Result:
        parts = value if isinstance(value, list) else [value]
        if not any(isinstance(part, ToolMessage | Command) for part in parts):
            value = self._message(value if isinstance(value, str | list) else "" if value is None else str(value))
        result: Result = self._readdressed(notice, value)
        return result

    def not_run(self, text: str) -> Result:
        return self._message(text, status="error")

    def _message(self, content: Any, **more: Any) -> ToolMessage:
        return ToolMessage(content, name=self._asked["name"], tool_call_id=self._asked["id"], **more)

    def _readdressed(self, notice: str, value: Any) -> Any:
        """The stored result, with its tool messages answering this call."""
        if isinstance(value, ToolMessage):
            content: Any = value.content
            content = (
                [{"type": "text", "text": notice}, *content]
                if isinstance(content, list)
                else with_notice(notice, content or None)
            )
            return value.model_copy(update={"content": content, "tool_call_id": self._asked["id"], "id": None})
        if isinstance(value, Command) and value.graph is None:
            return dataclasses.replace(value, update=self._readdressed(notice, value.update))
        if isinstance(value, dict):
            return {name: self._readdressed(notice, item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._readdressed(notice, item) for item in value]
        return value


def _record(request: ToolCallRequest, handler: Handler) -> Result:
    def body() -> Result:
        with _watching(request.tool):
            return handler(request)

    return _Call(request).perform(body)


async def _record_async(request: ToolCallRequest, handler: AsyncHandler) -> Result:
    async def body() -> Result:
        with _watching(request.tool):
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
