"""The decorator."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from ._arguments import Arguments
from ._begin import begin
from ._call import Call, Receipt, executing, perform, perform_async
from ._codec import dumps
from ._flow import Flow
from ._ledger import current_run
from ._owners import for_one_owner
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
        self._origin = f"{getattr(function, '__module__', '')}.{qualified}"
        self._arguments = Arguments(name, function, options)
        self._rule = declare(name, options)
        self._rule.defaults = self._arguments.defaults

    def wrapper(self) -> Callable[..., Any]:
        function = self._function

        def recorded(*args: Any, **kwargs: Any) -> Any:
            if (call := self._begun_by_dispatcher()) is None:
                return perform(self._begin(args, kwargs), lambda: function(*args, **kwargs))
            try:
                return function(*args, **kwargs)
            except BaseException as error:
                call._body_raised(self._rule.tool, error)
                raise

        async def recorded_async(*args: Any, **kwargs: Any) -> Any:
            if (call := self._begun_by_dispatcher()) is None:
                return await perform_async(self._begin(args, kwargs), lambda: function(*args, **kwargs))
            try:
                return await function(*args, **kwargs)
            except BaseException as error:
                call._body_raised(self._rule.tool, error)
                raise

        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        return functools.wraps(function)(recorded_async if is_async else recorded)

    def _begun_by_dispatcher(self) -> Call | None:
        call = executing.get()
        return call if call and not self._key and call._may_run_body(self._rule.tool) else None

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Flow[Call | Receipt]:
        name = self._rule.tool
        run = current_run(name)
        if (other := run._origins.setdefault(name, self._origin)) != self._origin:
            message = f"{other} and {self._origin} are both named {name}, so one could get the other's receipt"
            raise LedgerError("invalid_params", message, "give one of them another name: @tool(name=…)")
        forms, receiver = self._arguments.of(args, kwargs)
        key = self._key(*args, **kwargs) if self._key else None
        beginning = begin(run, self._rule, dumps(forms), key)
        return (
            beginning
            if self._key
            else for_one_owner(beginning, run, name, self._function if receiver is None else receiver)
        )
