"""The OpenAI Agents SDK: `agent = with_ledger(Agent(…))`."""

from __future__ import annotations

import copy
import functools
import json
from collections.abc import Iterable
from typing import Any, ClassVar, NoReturn, TypeVar

from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    ItemHelpers,
    LocalShellTool,
    ModelBehaviorError,
    RunContextWrapper,
    ShellTool,
    Tool,
    ToolOutputText,
)
from agents.tool import (
    _DEFAULT_FAILURE_HANDLED_ATTR,
    ProgrammaticToolCallingTool,
    ToolSearchTool,
    _FailureHandlingFunctionToolInvoker,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from ._execution import Execution, executing
from ._ledger_tools import OnHold, checked_on_hold, definitions
from ._model_call import ModelCall, unique_name, warn_of_unrecorded, with_notice
from ._observed import functions_in_traceback
from ._openai_local_tools import watch_local_tools
from ._openai_model import kept_origins_in
from ._openai_runner import HeldInAgent, Options, reply_name_of, restored_items, watch_runner
from ._replies import Cost
from .errors import Held, LedgerError

__all__ = ["with_ledger"]

A = TypeVar("A", bound=Agent[Any])

#: Set on the context of a call whose MCP result had `isError`.
_MCP_ERROR = "_ledger_mcp_error"
#: The last two only find and call function tools.
_SEEN_TOOLS = (
    FunctionTool,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    LocalShellTool,
    ToolSearchTool,
    ProgrammaticToolCallingTool,
)


def with_ledger(agent: A, *, record_model: bool = True, on_hold: OnHold = "pause", cost: Cost | None = None) -> A:
    """Has the agent record its model calls and the tools that run here in the current run, and returns it.

    So do its clones, the agents that it hands off to and those that it uses as tools.
    """
    _watch_agents()
    options = Options(record_model, checked_on_hold(on_hold), cost)
    if isinstance(agent, _Recording):
        agent.__class__ = _recording(type(agent).__bases__[1], options)
    _wrap(agent, options)
    return agent


def _wrap(agent: Agent[Any], options: Options) -> None:
    if not isinstance(agent, _Recording):
        kind: Any = type(agent)
        agent.__class__ = _recording(kind, options)
        unseen = (tool for tool in agent.tools if not _is_seen(tool))
        warn_of_unrecorded((f"{agent.name}'s {tool.name}" for tool in unseen), stacklevel=4)
        _wrap_related(agent, agent.tools, options)


def _is_seen(tool: Tool) -> bool:
    """A shell with no executor is hosted."""
    return isinstance(tool, _SEEN_TOOLS) or (isinstance(tool, ShellTool) and tool.executor is not None)


def _wrap_related(agent: Agent[Any], tools: list[Tool], options: Options) -> None:
    targets = [getattr(handoff, "_agent_ref", None) for handoff in agent.handoffs]
    others = [*agent.handoffs, *(target() for target in targets if target)]
    for other in others + [getattr(tool, "_agent_instance", None) for tool in tools]:
        if isinstance(other, Agent):
            _wrap(other, options)


class _Recording(Agent[Any]):
    ledger_options: ClassVar[Options]

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        options = self.ledger_options
        tools = await super().get_all_tools(run_context)
        _wrap_related(self, tools, options)
        if options.on_hold == "tell":
            tools = [*tools, *map(_ledger_tool, definitions().values())]
        # An agent used as a tool can pause and go on. Its own tools are what acts.
        return [
            _recorded(tool, options.on_hold) if isinstance(tool, FunctionTool) and not tool._is_agent_tool else tool
            for tool in tools
        ]


@functools.cache
def _recording(kind: type, options: Options) -> type:
    """The options are the class's, since that is all that a clone keeps."""
    return type(kind.__name__, (_Recording, kind), {"ledger_options": options})


@functools.cache
def _watch_agents() -> None:
    def options_of(agent: object) -> Options | None:
        return agent.ledger_options if isinstance(agent, _Recording) else None

    watch_runner(options_of)
    watch_local_tools(options_of)


def _ledger_tool(definition: dict[str, Any]) -> FunctionTool:
    async def answered_by_the_ledger(*_: Any) -> NoReturn:
        raise RuntimeError("only the adapter that added this tool can answer it")

    name, description, schema = definition["name"], definition["description"], definition["input_schema"]
    return FunctionTool(name, description, schema, answered_by_the_ledger, strict_json_schema=False)


def _recorded(tool: FunctionTool, on_hold: OnHold) -> FunctionTool:
    server: Any = tool._mcp_server_ref and tool._mcp_server_ref()
    if server and not isinstance(extractor := getattr(server, "custom_data_extractor", None), _McpErrorWatch):
        server.custom_data_extractor = _McpErrorWatch(extractor)
    outer = copy.copy(tool)
    outer.on_invoke_tool = _Invoker(tool, on_hold)
    return outer


class _Invoker(_FailureHandlingFunctionToolInvoker):
    """Of that class, because the SDK asks only such an invoker whether validation changes what was approved."""

    def __init__(self, tool: FunctionTool, on_hold: OnHold) -> None:
        self._tool = tool
        self._on_hold = on_hold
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
            # Only an MCP tool is that one request. A function may have acted before it sent one.
            if self._tool._mcp_server_ref is not None:
                execution.facts = {"rpc_code": getattr(getattr(error, "error", None), "code", None)}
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
        call = _Call(self._tool, ctx, input, self._on_hold)
        return await call.perform_async(lambda _: self._inner.on_invoke_tool(ctx, input))


class _McpErrorWatch:
    """Stands in for a server's `custom_data_extractor`, the one place where the SDK shows `isError`."""

    def __init__(self, extractor: Any) -> None:
        self._extractor = extractor

    def __call__(self, result: Any) -> Any:
        setattr(result.run_context, _MCP_ERROR, bool(result.is_error))
        return self._extractor(result) if self._extractor else None


class _Call(ModelCall[Any]):
    def __init__(self, tool: FunctionTool, context: ToolContext[Any], arguments: str, on_hold: OnHold) -> None:
        self._context = context
        try:
            args = json.loads(arguments or "{}")
        except ValueError:
            args = None
        args = args if isinstance(args, dict) else {"input": arguments}
        reply = reply_name_of(context.tool_call) or unique_name()
        super().__init__(tool.qualified_name, args, context.tool_call_id, reply, on_hold)

    def kept_origins(self) -> Iterable[str]:
        return kept_origins_in(restored_items.get())

    def pause(self, hold: Held) -> NoReturn:
        raise HeldInAgent(hold)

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
