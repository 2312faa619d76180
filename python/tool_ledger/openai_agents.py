"""The OpenAI Agents SDK: `agent = with_ledger(Agent(…))`."""

from __future__ import annotations

import copy
import functools
import json
from typing import Any, TypeVar

from agents import Agent, FunctionTool, ItemHelpers, RunContextWrapper, Tool, ToolOutputText
from agents.tool import (
    _DEFAULT_FAILURE_HANDLED_ATTR,
    _FailureHandlingFunctionToolInvoker,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from ._call import Call, current_call
from ._model_call import ModelCall, with_notice
from .errors import LedgerError

__all__ = ["with_ledger"]

A = TypeVar("A", bound=Agent[Any])


def with_ledger(agent: A) -> A:
    """Has the agent record its function and MCP tools in the current run, and returns it.

    So do its clones, the agents that it hands off to and those that it uses as tools.
    """
    if not isinstance(agent, _Recording):
        kind: Any = type(agent)
        agent.__class__ = _recording(kind)
    return agent


class _Recording(Agent[Any]):
    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools = await super().get_all_tools(run_context)
        targets = [getattr(handoff, "_agent_ref", None) for handoff in self.handoffs]
        others = [*self.handoffs, *(target() for target in targets if target)]
        for other in others + [getattr(tool, "_agent_instance", None) for tool in tools]:
            if isinstance(other, Agent):
                with_ledger(other)
        # An agent used as a tool can pause and go on. Its own tools are what acts.
        return [
            _recorded(tool) if isinstance(tool, FunctionTool) and not tool._is_agent_tool else tool for tool in tools
        ]


@functools.cache
def _recording(kind: type) -> type:
    return type(kind.__name__, (_Recording, kind), {})


def _recorded(tool: FunctionTool) -> FunctionTool:
    outer = copy.copy(tool)
    outer.on_invoke_tool = _Invoker(tool)
    return outer


class _Invoker(_FailureHandlingFunctionToolInvoker):
    """Of that class, because the SDK asks only such an invoker whether validation changes what was approved."""

    def __init__(self, tool: FunctionTool) -> None:
        self._tool = tool
        self._inner = set_function_tool_failure_error_function(copy.copy(tool), self._on_error)
        self._invoke_tool_impl = getattr(self._inner.on_invoke_tool, "_invoke_tool_impl", self._inner.on_invoke_tool)

    def __agents_bind_function_tool__(self, function_tool: FunctionTool) -> _Invoker:
        return self

    async def _on_error(self, context: RunContextWrapper[Any], error: Exception) -> Any:
        """The SDK would hand us the exception as an ordinary string."""
        if isinstance(error, LedgerError) and error.code == "unavailable":
            return None
        current_call()._swallowed = error
        return await maybe_invoke_function_tool_failure_error_function(
            function_tool=self._tool, context=context, error=error
        )

    async def __call__(self, ctx: ToolContext[Any], input: str) -> Any:
        return await _Call(self._tool, ctx, input).perform_async(lambda: self._inner.on_invoke_tool(ctx, input))


class _Same:
    """Equal for one object, which it keeps alive so that no other gets its id."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._value is self._value


class _Call(ModelCall[Any]):
    def __init__(self, tool: FunctionTool, context: ToolContext[Any], arguments: str) -> None:
        self._context = context
        try:
            args = json.loads(arguments or "{}")
        except ValueError:
            args = None
        args = args if isinstance(args, dict) else {"input": arguments}
        step = (_Same(context.usage), context.usage.requests, len(context.turn_input))
        super().__init__(tool.qualified_name, args, context.tool_call_id, step)

    def failure_in(self, result: Any, call: Call) -> str | None:
        return None if call._swallowed is None else str(result)

    def replayed(self, notice: str, value: Any) -> Any:
        self._exempt_from_schema()
        if ItemHelpers._convert_tool_output_as_structured(value):
            return [ToolOutputText(text=notice), *(value if isinstance(value, list | tuple) else [value])]
        return with_notice(notice, value)

    def not_run(self, text: str) -> Any:
        self._exempt_from_schema()
        return text

    def _exempt_from_schema(self) -> None:
        """As the SDK's own messages are: a tool's `output_json_schema` has no room for a notice."""
        setattr(self._context, _DEFAULT_FAILURE_HANDLED_ATTR, True)
