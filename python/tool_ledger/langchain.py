"""LangChain and LangGraph.

create_agent(model, tools, middleware=[LedgerMiddleware()])
ToolNode(tools)  # this module's, in place of LangGraph's
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn
from uuid import UUID

from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tracers.context import register_configure_hook
from langgraph import prebuilt
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from ._chat_models import Recording, recording, watch_chat_models
from ._execution import Execution
from ._json import digest
from ._langgraph import current_task, watch_graphs
from ._ledger_tools import OnHold, checked_on_hold, definitions
from ._model_call import ModelCall, origin_of, unique_name, warn_of_unrecorded, with_notice
from ._observed import functions_in_traceback
from ._replies import REPLY_NAME, Cost
from .errors import Held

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


def _reply_name(request: ToolCallRequest, messages: list[BaseMessage]) -> str:
    if messages and (name := messages[-1].response_metadata.get(REPLY_NAME)):
        return str(name)
    # No chat model made this reply.
    step = request.runtime.execution_info
    if step is None:
        return unique_name()
    if not (step.thread_id and messages and messages[-1].id):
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


class _HeldInGraph(Held, GraphBubbleUp):
    """Of that class, so that no handler of tool errors turns it into a result, and other tasks may finish."""


class _Call(ModelCall[Result]):
    def __init__(self, request: ToolCallRequest, on_hold: OnHold) -> None:
        self._tool_call = call = request.tool_call
        self._is_unknown = request.tool is None
        self._messages = _conversation(request.state, call["id"])
        super().__init__(call["name"], call["args"], call["id"], _reply_name(request, self._messages), on_hold)

    def kept_origins(self) -> Iterable[str]:
        reply = None
        for message in self._messages:
            if isinstance(message, AIMessage):
                reply = message.response_metadata.get(REPLY_NAME)
            elif reply and isinstance(message, ToolMessage):
                yield origin_of(reply, message.tool_call_id)

    def pause(self, hold: Held) -> NoReturn:
        task = current_task()
        while task and task.invocation.has_checkpointer:
            # A resume value decides nothing: the decision is the ledger's.
            interrupt({"held": hold.reason, "idempotency_key": hold.idempotency_key, "message": hold.message})
        bubbling = _HeldInGraph(*hold.args)
        bubbling._ledger = hold._ledger
        raise bubbling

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

    def replayed_failure(self, value: Any) -> Result:
        return self.replayed(None, value) if isinstance(value, ToolMessage) else self._message(value, status="error")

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


def _record(request: ToolCallRequest, handler: Handler, on_hold: OnHold) -> Result:
    def body(execution: Execution) -> Result:
        with _watching(request.tool, execution):
            return handler(request)

    return _Call(request, on_hold).perform(body)


async def _record_async(request: ToolCallRequest, handler: AsyncHandler, on_hold: OnHold) -> Result:
    async def body(execution: Execution) -> Result:
        with _watching(request.tool, execution):
            return await handler(request)

    return await _Call(request, on_hold).perform_async(body)


def _answered_by_the_ledger(**_: Any) -> NoReturn:
    raise RuntimeError("only the adapter that added this tool can answer it")


def _prepare(options: Recording, on_hold: OnHold) -> list[BaseTool]:
    """Starts watching LangChain, and gives the tools that the ledger adds."""
    watch_graphs()
    watch_chat_models(options)
    return [
        StructuredTool(
            name=name, description=tool["description"], args_schema=tool["input_schema"], func=_answered_by_the_ledger
        )
        for name, tool in (definitions() if checked_on_hold(on_hold) == "tell" else {}).items()
    ]


class LedgerMiddleware(AgentMiddleware[Any, Any, Any]):
    """Records the agent's model and tool calls in the current run. Put it last, so that it sees each retry."""

    def __init__(self, *, record_model: bool = True, on_hold: OnHold = "pause", cost: Cost | None = None) -> None:
        self._recording = Recording(record_model, cost)
        self.tools = _prepare(self._recording, on_hold)
        self._on_hold = on_hold

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        with self._asking(request):
            return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        with self._asking(request):
            return await handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Result:
        return _record(request, handler, self._on_hold)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: AsyncHandler) -> Result:
        return await _record_async(request, handler, self._on_hold)

    @contextmanager
    def _asking(self, request: Any) -> Iterator[None]:
        # A middleware is shown the agent's tools no sooner. A dict is a tool that the provider runs.
        hosted = (tool for tool in request.tools if isinstance(tool, dict))
        warn_of_unrecorded(str(tool.get("name") or tool.get("type") or next(iter(tool), "")) for tool in hosted)
        token = recording.set(self._recording)
        try:
            yield
        finally:
            recording.reset(token)


class ToolNode(prebuilt.ToolNode):
    """LangGraph's `ToolNode`, with its calls and those of its graph's chat models recorded in the current run.

    Your own wrappers go around the ledger.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        record_model: bool = True,
        on_hold: OnHold = "pause",
        cost: Cost | None = None,
        wrap_tool_call: Callable[[ToolCallRequest, Handler], Result] | None = None,
        awrap_tool_call: Callable[[ToolCallRequest, AsyncHandler], Awaitable[Result]] | None = None,
        **options: Any,
    ) -> None:
        def wrap(request: ToolCallRequest, handler: Handler) -> Result:
            recorded = functools.partial(_record, handler=handler, on_hold=on_hold)
            return wrap_tool_call(request, recorded) if wrap_tool_call else recorded(request)

        async def awrap(request: ToolCallRequest, handler: AsyncHandler) -> Result:
            recorded = functools.partial(_record_async, handler=handler, on_hold=on_hold)
            return await (awrap_tool_call(request, recorded) if awrap_tool_call else recorded(request))

        # Given only a sync wrapper, LangGraph uses that one in async runs too.
        only_sync = wrap_tool_call is not None and awrap_tool_call is None
        self.ledger_recording = Recording(record_model, cost)
        tools = [*tools, *_prepare(self.ledger_recording, on_hold)]
        super().__init__(tools, wrap_tool_call=wrap, awrap_tool_call=None if only_sync else awrap, **options)
