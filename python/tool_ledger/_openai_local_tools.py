"""Records the OpenAI Agents SDK's shell, patch, custom and computer tools, which it does not run as function tools."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from agents import ApplyPatchResult, ShellCallOutcome, ShellCommandOutput, ShellResult
from agents.run_internal import tool_actions
from agents.run_internal.tool_execution import normalize_apply_patch_result, normalize_shell_output

from ._execution import Execution, executing
from ._ledger_tools import OnHold
from ._model_call import ModelCall, unique_name, with_notice
from ._observed import bounded_text
from ._openai_model import kept_origins_in
from ._openai_runner import Options, reply_name_of, restored_items
from ._openai_screens import Screens, screens
from ._rules import Rule
from ._start import print_notice
from ._usage import member
from .errors import LedgerError

#: The computer's actions that only change what is in view.
_LOOKING = ("screenshot", "wait", "move", "scroll")


class _Stop(BaseException):
    """Carries a hold or a fault of the ledger past the SDK, which would make any `Exception` the tool's result."""

    def __init__(self, error: LedgerError) -> None:
        self.error = error


class _Asked(NamedTuple):
    tool: str
    #: The model's item.
    item: Any
    on_hold: OnHold


class _Call(ModelCall[Any]):
    """Its result is a text."""

    def __init__(self, asked: _Asked, args: Mapping[str, Any]) -> None:
        reply = reply_name_of(asked.item) or unique_name()
        super().__init__(asked.tool, args, member(asked.item, "call_id"), reply, asked.on_hold)

    async def run(self, function: Callable[..., Any], *args: Any) -> Any:
        async def body(execution: Execution) -> Any:
            execution.facts = self.facts()
            result = function(*args)
            return await result if inspect.isawaitable(result) else result

        return await self.perform_async(body)

    def facts(self) -> dict[str, Any]:
        return {}

    def kept_origins(self) -> Iterable[str]:
        return kept_origins_in(restored_items.get())

    def replayed(self, notice: str | None, value: Any) -> Any:
        return value if notice is None else with_notice(notice, value)

    def replayed_failure(self, value: Any) -> Any:
        return value

    def not_run(self, text: str) -> Any:
        return text


class _ShellCall(_Call):
    def failure_in(self, result: Any, execution: Execution) -> str | None:
        outputs = map(normalize_shell_output, result.output if isinstance(result, ShellResult) else ())
        failed = [output for output in outputs if output.status == "timeout" or output.exit_code]
        if not failed:
            return None
        text = "\n".join(output.stderr or output.stdout for output in failed)
        timed_out = any(output.status == "timeout" for output in failed)
        execution.facts = {"cancelled": timed_out, "exit_code": failed[-1].exit_code, "text": bounded_text(text)}
        return text

    def replayed(self, notice: str | None, value: Any) -> Any:
        if notice is None or not isinstance(value, ShellResult):
            return super().replayed(notice, value)
        first, *rest = [*map(normalize_shell_output, value.output)] or [ShellCommandOutput()]
        first = dataclasses.replace(first, stdout=with_notice(notice, first.stdout))
        return dataclasses.replace(value, output=[first, *rest])

    def not_run(self, text: str) -> Any:
        """A plain text would be shown with exit code 0."""
        return ShellResult([ShellCommandOutput(stderr=text, outcome=ShellCallOutcome("exit", 1))])


class _PatchCall(_Call):
    def facts(self) -> dict[str, Any]:
        return {"local": True}

    def failure_in(self, result: Any, execution: Execution) -> str | None:
        result = normalize_apply_patch_result(result)
        return (result.output or "") if result and result.status == "failed" else None

    def replayed(self, notice: str | None, value: Any) -> Any:
        return super().replayed(notice, member(value, "output") if notice and not isinstance(value, str) else value)

    def not_run(self, text: str) -> Any:
        return ApplyPatchResult("failed", text)


class _ComputerCall(_Call):
    """The actions of a computer call. Its output has no room for a text, which therefore goes beside it."""

    def __init__(self, asked: _Asked, args: Mapping[str, Any]) -> None:
        super().__init__(asked, args)
        self._call_id = asked.item.call_id

    def replayed(self, notice: str | None, value: Any) -> Any:
        if notice or value:
            self.not_run(with_notice(notice or "It ran.", value))

    def not_run(self, text: str) -> Any:
        self._run.notes[self._call_id] = text
        print_notice(text)


class _Look(_ComputerCall):
    #: Any look makes up for one that was cut off.
    rule = Rule("computer_screenshot", {"effect": "read", "ignore_fields": ["actions"]})

    def replayed(self, notice: str | None, value: Any) -> Any:
        return value


class _Blind:
    """A computer without the screenshot that the SDK takes after any action."""

    def __init__(self, computer: Any) -> None:
        self._computer = computer

    def __getattr__(self, name: str) -> Any:
        return (lambda: "") if name == "screenshot" else getattr(self._computer, name)


async def _record(kind: type[_Call], asked: _Asked, args: Mapping[str, Any], *call: Any) -> Any:
    try:
        return await kind(asked, args).run(*call)
    except LedgerError as error:
        raise _Stop(error) from None


def _shell(asked: _Asked, executor: Any) -> Any:
    def run(request: Any) -> Any:
        return _record(_ShellCall, asked, {"command": "\n".join(request.data.action.commands)}, executor, request)

    return executor and run


def _local_shell(asked: _Asked, executor: Any) -> Any:
    def run(request: Any) -> Any:
        args = {name: member(member(request.data, "action"), name) for name in ("command", "env", "working_directory")}
        return _record(_Call, asked, args, executor, request)

    return run


def _custom(asked: _Asked, invoke: Any) -> Any:
    return lambda context, text: _record(_Call, asked, {"input": text}, invoke, context, text)


def _editor(asked: _Asked, editor: Any) -> Any:
    def edit(operation: Any) -> Any:
        args = {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}
        return _record(_PatchCall, asked, args, getattr(editor, operation.type), operation)

    return SimpleNamespace(create_file=edit, update_file=edit, delete_file=edit)


async def _use_computer(computer: Any, item: Any, on_hold: OnHold) -> str:
    """Records the actions as a write and the screenshot as a read, so that a kill while it looks leaves no doubt."""
    sdk = tool_actions.ComputerAction
    actions = [sdk._serialize_action_payload(action) for action in sdk._iter_actions(item)]
    screenshot = [{"type": "screenshot"}]
    shown = screens.get(Screens())

    async def make(driver: Any, steps: list[Any]) -> str:
        return await sdk._execute_action_and_capture(driver, item.model_copy(update={"actions": steps, "action": None}))

    async def act() -> None:
        for action in actions:
            await make(_Blind(computer), [action])
            if action["type"] not in _LOOKING and (execution := executing.get()):
                # A later action's error says nothing of this one.
                execution.facts = {"cancelled": True}

    async def look(steps: list[Any]) -> dict[str, str]:
        shown.stale = None
        return {"screenshot": await make(computer, steps)}

    if acts := any(action["type"] not in _LOOKING for action in actions):
        await _record(_ComputerCall, _Asked("computer", item, on_hold), {"actions": actions}, act)
    looks = screenshot if acts else actions
    shown.stale = item.call_id, lambda: make(computer, screenshot)
    seen = await _record(_Look, _Asked(_Look.rule.tool, item, on_hold), {"actions": looks}, look, looks)
    image: str | None = member(seen, "screenshot")
    return (await look(screenshot))["screenshot"] if image is None else image


def _watch_computer(options_of: Callable[[Any], Options | None]) -> None:
    action: Any = tool_actions.ComputerAction
    execute = action.execute.__func__

    @functools.cache
    def recording(on_hold: OnHold) -> type:
        use = functools.partial(_use_computer, on_hold=on_hold)
        return type(action.__name__, (action,), {"_execute_action_and_capture": staticmethod(use)})

    @functools.wraps(execute)
    async def execute_recorded(cls: type, /, *, agent: Any, **given: Any) -> Any:
        options = options_of(agent)
        try:
            return await execute(recording(options.on_hold) if options else cls, agent=agent, **given)
        except _Stop as stop:
            raise stop.error from None

    action.execute = classmethod(execute_recorded)


def watch_local_tools(options_of: Callable[[Any], Options | None]) -> None:
    def watch(action: Any, tool_field: str, handler_field: str, record: Callable[[_Asked, Any], Any]) -> None:
        execute = action.execute

        @functools.wraps(execute)
        async def execute_recorded(*, agent: Any, call: Any, **given: Any) -> Any:
            if options := options_of(agent):
                # The SDK checks that what was approved is still bound to the agent's own tool, so that is left alone.
                call, tool = copy.copy(call), copy.copy(getattr(call, tool_field))
                asked = _Asked(tool.name, call.tool_call, options.on_hold)
                setattr(tool, handler_field, record(asked, getattr(tool, handler_field)))
                setattr(call, tool_field, tool)
            try:
                return await execute(agent=agent, call=call, **given)
            except _Stop as stop:
                raise stop.error from None

        action.execute = staticmethod(execute_recorded)

    watch(tool_actions.ShellAction, "shell_tool", "executor", _shell)
    watch(tool_actions.LocalShellAction, "local_shell_tool", "executor", _local_shell)
    watch(tool_actions.CustomToolAction, "custom_tool", "on_invoke_tool", _custom)
    watch(tool_actions.ApplyPatchAction, "apply_patch_tool", "editor", _editor)
    _watch_computer(options_of)
