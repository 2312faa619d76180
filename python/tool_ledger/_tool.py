"""The decorator."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from ._arguments import Arguments, asks_approval
from ._current import current_run, pretended
from ._execution import CallRequest, Execution, begin, executing, invoke, perform, perform_async
from ._flow import Flow, run_flow, run_flow_async
from ._json import dumps
from ._owners import check_owner
from ._receipt import Receipt
from ._rules import RuleOptions, declare
from .errors import LedgerError

if TYPE_CHECKING:
    from typing_extensions import Unpack

F = TypeVar("F", bound=Callable[..., Any])


@overload
def tool(
    function: F, /, *, name: str | None = None, key: Callable[..., str] | None = None, **rule: Unpack[RuleOptions]
) -> F: ...
@overload
def tool(
    *, name: str | None = None, key: Callable[..., str] | None = None, **rule: Unpack[RuleOptions]
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    key: Callable[..., str] | None = None,
    **rule: Unpack[RuleOptions],
) -> F | Callable[[F], F]:
    """Records each call of a function or method, sync or async, in the current run.

    `name` defaults to the function's own, with its class. `key` takes the function's arguments and
    returns the call's identity, in place of the arguments. The other options are a policy rule's.
    """

    def decorate(function: F) -> F:
        if isinstance(function, staticmethod | classmethod):
            return cast(F, type(function)(decorate(cast(F, function.__func__))))
        return cast(F, _Tool(function, name, key, rule).wrapper())

    return decorate if function is None else decorate(function)


class _Tool:
    def __init__(
        self, function: Callable[..., Any], name: str | None, key: Callable[..., str] | None, options: RuleOptions
    ) -> None:
        if not callable(function):
            raise TypeError("tool() takes a function and keyword options, as in @tool(effect='once')")
        qualified = getattr(function, "__qualname__", "<unnamed>")
        name = name or qualified.rpartition("<locals>.")[2]
        if name.endswith(("<lambda>", "<unnamed>")):
            raise TypeError("this tool has no name that calls could be remembered by; give it `name=`")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{name} is a generator, whose work has no one end to record; return a list")
        self._function, self._key = function, key
        self._qualified_name = f"{getattr(function, '__module__', '')}.{qualified}"
        self._arguments = Arguments(name, function, options)
        self._rule = declare(name, options)
        self._rule.defaults = self._arguments.defaults
        if key:
            self._rule.key_for = functools.partial(self._arguments.key_for, key)
        approval = options.get("approval")
        self._approval = self._arguments.with_defaults(approval) if callable(approval) else None
        if self._approval:
            self._rule.needs_approval = functools.partial(self._arguments.needs_approval, self._approval)
        if key or self._approval:
            self._rule.converted = self._arguments.converted

    def wrapper(self) -> Callable[..., Any]:
        function = self._function
        name = self._rule.tool

        def recorded(*args: Any, **kwargs: Any) -> Any:
            if pretended.get():
                return function(*args, **kwargs)
            if (execution := self._begun_by_dispatcher()) is None:
                return perform(name, self._begin(args, kwargs), lambda: function(*args, **kwargs))
            if self._key and self._key(*args, **kwargs) != execution.request.key:
                with execution.delegating():
                    return perform(name, self._begin(args, kwargs), lambda: function(*args, **kwargs))
            if receipt := run_flow(execution.enter_body()):
                return receipt.outcome()
            try:
                return invoke(function, args, kwargs)
            except BaseException as error:
                execution.body_raised(name, error)
                raise

        async def recorded_async(*args: Any, **kwargs: Any) -> Any:
            if pretended.get():
                return await function(*args, **kwargs)
            if (execution := self._begun_by_dispatcher()) is None:
                return await perform_async(name, self._begin(args, kwargs), lambda: function(*args, **kwargs))
            if self._key and self._key(*args, **kwargs) != execution.request.key:
                with execution.delegating():
                    return await perform_async(name, self._begin(args, kwargs), lambda: function(*args, **kwargs))
            if receipt := await run_flow_async(execution.enter_body()):
                return receipt.outcome()
            try:
                return await invoke(function, args, kwargs)
            except BaseException as error:
                execution.body_raised(name, error)
                raise

        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        return functools.wraps(function)(recorded_async if is_async else recorded)

    def _begun_by_dispatcher(self) -> Execution | None:
        """The call that an adapter or `run.call` has begun for this tool. Only one with another key needs its own."""
        execution = executing.get()
        if execution and execution.dispatched_tool == self._rule.tool:
            return execution
        return None

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Flow[Execution | Receipt]:
        name = self._rule.tool
        run = current_run(name)._state
        if (other := run.functions.setdefault(name, self._qualified_name)) != self._qualified_name:
            message = f"{other} and {self._qualified_name} are both named {name}, so one could get the other's receipt"
            raise LedgerError("invalid_params", message, "give one of them another name: @tool(name=…)")
        encoded, receiver = self._arguments.of(args, kwargs)
        key = self._key(*args, **kwargs) if self._key else None
        needs_approval = self._approval is not None and asks_approval(self._approval, args, kwargs)
        beginning = begin(CallRequest(run, self._rule, dumps(encoded), needs_approval=needs_approval, key=key))
        if self._key:
            return beginning
        return check_owner(beginning, run, name, self._function if receiver is None else receiver)
