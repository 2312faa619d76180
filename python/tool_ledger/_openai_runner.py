"""Wraps the OpenAI Agents SDK's runner where it has no hook: it chooses the model, pauses, and goes on from a state.

Agents that are not recording pass through untouched.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from agents import AgentsException, FunctionToolResult, ToolApprovalItem
from agents.run import AgentRunner
from agents.run_internal import run_loop, tool_execution

from ._ledger_tools import OnHold
from ._openai_model import RecordingModel, reply_name_in
from ._openai_screens import Screens, screens
from ._replies import Cost, run_to_record_in
from ._start import print_notice
from ._usage import member
from .errors import Held

#: The items of the `RunState` from which the agent goes on.
restored_items: ContextVar[Sequence[Any]] = ContextVar("tool_ledger.openai_state", default=())


class Options(NamedTuple):
    record_model: bool
    on_hold: OnHold
    cost: Cost | None


class HeldInAgent(AgentsException):
    """Carries a hold from the tool to the runner. Of that class, so that the SDK lets it pass as it is."""

    def __init__(self, hold: Held) -> None:
        super().__init__(hold.message)


def reply_name_of(call: Any) -> str | None:
    """The runner builds a paused call anew, without its reply's name, so that is sought in the state."""
    same = (item for item in reversed(restored_items.get()) if member(item, "call_id") == member(call, "call_id"))
    return reply_name_in(call) or next(filter(None, map(reply_name_in, same)), None)


def watch_runner(options_of: Callable[[Any], Options | None]) -> None:
    loop: Any = run_loop
    runner: Any = AgentRunner
    executor: Any = tool_execution._FunctionToolBatchExecutor
    get_model, run, run_streamed = loop.get_model, runner.run, runner.run_streamed
    execute_tool = executor._execute_single_tool_body

    def get_recording_model(agent: Any, config: Any) -> Any:
        model, options = get_model(agent, config), options_of(agent)
        return RecordingModel(model, agent.name, options.record_model, options.cost) if options else model

    @functools.wraps(run)
    async def watched_run(self: Any, starting_agent: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
        with _going_on_from(input):
            result = await run(self, starting_agent, input, *args, **kwargs)
        if options_of(result.last_agent):
            _watch_pause(result)
        return result

    @functools.wraps(run_streamed)
    def watched_run_streamed(self: Any, starting_agent: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
        with _going_on_from(input):
            result = run_streamed(self, starting_agent, input, *args, **kwargs)
        if options_of(starting_agent):
            result.run_loop_task.add_done_callback(lambda _: _watch_pause(result))
        return result

    @functools.wraps(execute_tool)
    async def execute_tool_or_pause(self: Any, **given: Any) -> Any:
        try:
            return await execute_tool(self, **given)
        except HeldInAgent as hold:
            # An interruption has no place for a reason.
            print_notice(str(hold))
            return _interruption(self, given["func_tool"], given["task_state"].tool_run.tool_call)

    loop.get_model = get_recording_model
    runner.run = watched_run
    runner.run_streamed = watched_run_streamed
    executor._execute_single_tool_body = execute_tool_or_pause


def _interruption(executor: Any, tool: Any, call: Any) -> FunctionToolResult:
    """What the SDK makes of a call that awaits its own approval."""
    sdk: Any = tool_execution
    context = executor.context_wrapper
    # The tool has not run, and the SDK refuses to go on from a call that it believes has.
    context._tool_invocations[call.call_id].executed = False
    item = ToolApprovalItem(
        agent=executor.public_agent,
        raw_item=call,
        tool_name=tool.name,
        tool_namespace=sdk.get_tool_call_namespace(call),
        tool_origin=sdk.get_function_tool_origin(tool),
        tool_lookup_key=sdk.get_function_tool_lookup_key_for_tool(tool),
    )
    return FunctionToolResult(tool=tool, output=None, run_item=sdk._issued_approval(context, item))


@contextlib.contextmanager
def _going_on_from(input: Any) -> Iterator[None]:
    items = []
    if hasattr(input, "get_interruptions") and (run := run_to_record_in()):
        items = [item.raw_item for item in input._generated_items]
        for paused in input.get_interruptions():
            run.end_pause(f"openai {paused.call_id}")
    token, screens_token = restored_items.set(items), screens.set(Screens())
    try:
        yield
    finally:
        restored_items.reset(token)
        screens.reset(screens_token)


def _watch_pause(result: Any) -> None:
    if result.interruptions and (run := run_to_record_in()):
        for paused in result.interruptions:
            run.watch_pause(f"openai {paused.call_id}", lambda: True)
