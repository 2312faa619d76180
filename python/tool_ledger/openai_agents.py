"""The OpenAI Agents SDK: `agent = with_ledger(Agent(…))`."""

from __future__ import annotations

import copy
import functools
import json
from typing import Any, TypeVar

from agents import Agent, FunctionTool, ItemHelpers, ModelBehaviorError, RunContextWrapper, Tool, ToolOutputText
from agents.tool import (
    _DEFAULT_FAILURE_HANDLED_ATTR,
    _FailureHandlingFunctionToolInvoker,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from ._execution import Execution, executing
from ._model_call import ModelCall, unique_name, with_notice
from ._observed import functions_in_traceback
from .errors import LedgerError

__all__ = ["with_ledger"]

A = TypeVar("A", bound=Agent[Any])

#: Set on the context of a call whose MCP result had `isError`.
_MCP_ERROR = "_ledger_mcp_error"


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
        # The SDK asks for the tools before each reply, and shows a tool neither the reply nor the conversation.
        reply = unique_name()
        # An agent used as a tool can pause and go on. Its own tools are what acts.
        return [
            _recorded(tool, reply) if isinstance(tool, FunctionTool) and not tool._is_agent_tool else tool
            for tool in tools
        ]


@functools.cache
def _recording(kind: type) -> type:
    return type(kind.__name__, (_Recording, kind), {})


def _recorded(tool: FunctionTool, reply: str) -> FunctionTool:
    server: Any = tool._mcp_server_ref and tool._mcp_server_ref()
    if server and not isinstance(extractor := getattr(server, "custom_data_extractor", None), _McpErrorWatch):
        server.custom_data_extractor = _McpErrorWatch(extractor)
    outer = copy.copy(tool)
    outer.on_invoke_tool = _Invoker(tool, reply)
    return outer


class _Invoker(_FailureHandlingFunctionToolInvoker):
    """Of that class, because the SDK asks only such an invoker whether validation changes what was approved."""

    def __init__(self, tool: FunctionTool, reply: str) -> None:
        self._tool = tool
        self._reply = reply
        self._inner = set_function_tool_failure_error_function(copy.copy(tool), self._on_error)
        self._invoke_tool_impl = getattr(self._inner.on_invoke_tool, "_invoke_tool_impl", self._inner.on_invoke_tool)

    def __agents_bind_function_tool__(self, function_tool: FunctionTool) -> _Invoker:
        return self

    async def _on_error(self, context: RunContextWrapper[Any], error: Exception) -> Any:
        """The SDK would hand us the exception as an ordinary string."""
        if isinstance(error, LedgerError) and error.code == "unavailable":
            return None
        if execution := executing.get():
            execution.saw_error(error, never_started=self._rejected_arguments(error))
            if self._tool._mcp_server_ref is not None:
                execution.rpc_code = getattr(getattr(error, "error", None), "code", None)
        return await maybe_invoke_function_tool_failure_error_function(
            function_tool=self._tool, context=context, error=error
        )

    def _rejected_arguments(self, error: Exception) -> bool:
        functions = functions_in_traceback(error)
        if self._tool._mcp_server_ref is not None:
            return isinstance(error, ModelBehaviorError) or "_validate_required_parameters" in functions
        # Only at this depth: the body may run another agent, whose tools raise the same.
        return functions[2:3] == ["_prepare_arguments"]

    async def __call__(self, ctx: ToolContext[Any], input: str) -> Any:
        call = _Call(self._tool, ctx, input, self._reply)
        return await call.perform_async(lambda _: self._inner.on_invoke_tool(ctx, input))


class _McpErrorWatch:
    """Stands in for a server's `custom_data_extractor`, the one place where the SDK shows `isError`."""

    def __init__(self, extractor: Any) -> None:
        self._extractor = extractor

    def __call__(self, result: Any) -> Any:
        setattr(result.run_context, _MCP_ERROR, bool(result.is_error))
        return self._extractor(result) if self._extractor else None


class _Call(ModelCall[Any]):
    def __init__(self, tool: FunctionTool, context: ToolContext[Any], arguments: str, reply: str) -> None:
        self._context = context
        try:
            args = json.loads(arguments or "{}")
        except ValueError:
            args = None
        args = args if isinstance(args, dict) else {"input": arguments}
        super().__init__(tool.qualified_name, args, context.tool_call_id, reply)

    def failure_in(self, result: Any, execution: Execution) -> str | None:
        if getattr(self._context, _MCP_ERROR, False):
            parts = result if isinstance(result, list) else [result]
            return "\n".join(part["text"] for part in parts if "text" in part)
        return None if execution.tool_error is None else str(result)

    def replayed(self, notice: str | None, value: Any) -> Any:
        self._exempt_from_schema()
        if notice is None:
            return value
        if ItemHelpers._convert_tool_output_as_structured(value):
            return [ToolOutputText(text=notice), *(value if isinstance(value, list | tuple) else [value])]
        return with_notice(notice, value)

    def not_run(self, text: str) -> Any:
        self._exempt_from_schema()
        return text

    def _exempt_from_schema(self) -> None:
        """As the SDK's own messages are: a tool's `output_json_schema` has no room for a notice."""
        setattr(self._context, _DEFAULT_FAILURE_HANDLED_ATTR, True)
