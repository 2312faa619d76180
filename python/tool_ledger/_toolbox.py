"""Makes a model's tool calls for a hand-written loop, as an adapter does for a framework."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ._execution import Execution, invoke
from ._ledger_tools import OnHold, checked_on_hold, definitions
from ._model import key_of_reply_with
from ._model_call import ModelCall, unique_name, with_notice
from ._observed import message_of
from .errors import LedgerError, NoEffect


class ToolResult(NamedTuple):
    """What to send the model as its call's result."""

    text: str
    is_error: bool = False


class Toolbox:
    """A model's tools, by their functions' names or by the keys of a mapping.

    A hold raises `Held`. With `on_hold="tell"` it is the call's result, and the toolbox answers `ledger_tools()` too.
    """

    def __init__(
        self, tools: Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]], *, on_hold: OnHold = "pause"
    ) -> None:
        self._tools = dict(tools) if isinstance(tools, Mapping) else {tool.__name__: tool for tool in tools}
        self._on_hold = checked_on_hold(on_hold)

    def call(self, name: str, args: Mapping[str, Any] | str, call_id: str) -> ToolResult:
        """Makes one call of a reply that `@tool_ledger.model` gave. `args` may be JSON text."""
        call = self._prepare(name, args, call_id)
        if isinstance(call, ToolResult):
            return call

        def body(execution: Execution) -> ToolResult:
            try:
                return _shown(invoke(self._tools[name], (), call.args))
            except Exception as error:
                return _shown_error(error, execution)

        if inspect.iscoroutinefunction(self._tools.get(name)):
            raise TypeError(f"{name} is async; use `await toolbox.acall(…)`")
        return call.perform(body)

    async def acall(self, name: str, args: Mapping[str, Any] | str, call_id: str) -> ToolResult:
        """A tool that is not async runs in a thread."""
        import asyncio

        call = self._prepare(name, args, call_id)
        if isinstance(call, ToolResult):
            return call

        async def body(execution: Execution) -> ToolResult:
            tool = self._tools[name]
            try:
                if inspect.iscoroutinefunction(tool):
                    return _shown(await invoke(tool, (), call.args))
                value = await asyncio.to_thread(invoke, tool, (), call.args)
                return _shown(await value if inspect.isawaitable(value) else value)
            except Exception as error:
                return _shown_error(error, execution)

        return await call.perform_async(body)

    def _prepare(self, name: str, args: Mapping[str, Any] | str, call_id: str) -> _Call | ToolResult:
        if name not in self._tools and not (self._on_hold == "tell" and name in definitions()):
            return ToolResult(f"there is no tool {name}; the tools are: {', '.join(self._tools)}", True)
        try:
            parsed = json.loads(args or "{}") if isinstance(args, str) else args
        except ValueError as error:
            return ToolResult(f"the arguments are not valid JSON: {error}", True)
        if not isinstance(parsed, Mapping):
            return ToolResult("the arguments must be a JSON object", True)
        return _Call(name, parsed, call_id, key_of_reply_with(call_id) or unique_name(), self._on_hold)


def _shown(value: object) -> ToolResult:
    if inspect.iscoroutine(value) or inspect.isgenerator(value):
        value.close()
        raise NoEffect(f"the tool returned a {type(value).__name__}, and so has not done its work")
    try:
        return ToolResult(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))
    except (TypeError, ValueError):
        return ToolResult(str(value))


def _shown_error(error: Exception, execution: Execution) -> ToolResult:
    if isinstance(error, LedgerError):
        raise error
    execution.saw_error(error)
    return ToolResult(f"{type(error).__name__}: {message_of(error)}", True)


class _Call(ModelCall[ToolResult]):
    def values_to_store(self, result: ToolResult) -> list[object]:
        return [result.text]

    def failure_in(self, result: ToolResult, execution: Execution) -> str | None:
        return result.text if result.is_error else None

    def replayed(self, notice: str | None, value: Any) -> ToolResult:
        text = None if value is None else _shown(value).text
        return ToolResult(with_notice(notice, text) if notice else text or "")

    def not_run(self, text: str) -> ToolResult:
        return ToolResult(text, True)
