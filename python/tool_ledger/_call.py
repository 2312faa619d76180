"""A call that is cleared to execute, the record of how it ended, and its receipt."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any

from ._codec import NoForm, decode, dumps, encode
from ._flow import Flow, drive, drive_async
from ._rpc import ask, result_of
from ._sidecar import MAX_REQUEST_BYTES, Request
from .errors import Failed, InDoubt, LedgerError, NoRun, ResultUnavailable

if TYPE_CHECKING:
    from ._run import Run

_RAISED = "$raised"
_LAZY = (CoroutineType, GeneratorType, AsyncGeneratorType)

executing: ContextVar[Call | None] = ContextVar("tool_ledger.call", default=None)


def current_call() -> Call:
    """The call that the surrounding tool is executing."""
    call = executing.get()
    if call is None:
        raise NoRun("no_call", "no tool is executing here", "use current_call() in the body of a recorded tool")
    return call


class Receipt:
    """A finished call's recorded outcome."""

    def __init__(self, begun: dict[str, Any]) -> None:
        self.idempotency_key: str = begun["idempotency_key"]
        self.status: str = begun["status"]
        self.notice: str = begun["notice"]
        self._effect: str | None = begun.get("effect")
        self._result, self._error = begun.get("result"), begun.get("error")

    def outcome(self) -> Any:
        """Returns what the tool returned, or raises what it raised."""
        if self.status == "failed":
            raise self._exception(self._error)
        if isinstance(self._result, dict) and _RAISED in self._result and len(self._result) == 1:
            raise self._exception(self._result[_RAISED])
        try:
            if self._error is not None and self._result is None:
                raise NoForm(_message_in(self._error))
            return decode(self._result)
        except NoForm as cause:
            message = f"call {self.idempotency_key[:12]} succeeded, but its result cannot be given back: {cause}"
            raise ResultUnavailable("result_unavailable", message, self.notice) from None

    def _exception(self, form: Any) -> BaseException:
        from ._exceptions import rebuild

        error = rebuild(form)
        if error is None:
            return Failed("failed", _message_in(form), self.notice)
        _add_note(error, self.notice)
        return error


def _message_in(form: Any) -> str:
    return str(form.get("message", form) if isinstance(form, dict) else form)


def _add_note(error: BaseException, note: str) -> None:
    with contextlib.suppress(AttributeError):  # Python 3.10 has no notes, and a frozen exception takes none.
        error.add_note(note)  # type: ignore[attr-defined,unused-ignore]


class Call:
    """What a tool knows about its call, and may add to the record."""

    #: Its id in the system that it acted on.
    external_id: str | None = None
    cost_usd: float | None = None
    #: A dispatcher began this call for the tool of that name, whose decorator must not begin another.
    _stands_for: str | None = None
    #: An exception that a framework turned into a result.
    _swallowed: BaseException | None = None
    #: One that leaves the call in doubt, whatever it returns.
    _doubt: BaseException | None = None
    #: When it succeeded, and the members of its receipt as JSON.
    _success: tuple[float, str] | None = None

    def __init__(self, run: Run, begun: dict[str, Any], style: str | None) -> None:
        #: The same on every attempt. Pass it on as the `Idempotency-Key`.
        self.idempotency_key: str = begun["idempotency_key"]
        self.attempt: int = begun["attempt"]
        #: Paths of the files that it wrote, which a resume checks or restores.
        self.outputs: list[str | os.PathLike[str]] = []
        self.run = run
        self._effect: str | None = begun["effect"]
        self._handled: BaseException | None = None
        self._style = style

    def _may_run_body(self, tool: str) -> bool:
        """Whether a dispatcher began this call for that decorated tool, which then needs no record of its own."""
        if self._stands_for != tool:
            return False
        if self._doubt is not None:
            raise InDoubt(f"{tool} was not run again: it may have taken effect") from self._doubt
        self._stands_for = None
        return True

    def _body_raised(self, tool: str, error: BaseException) -> None:
        """What stands between the dispatcher and the decorator may swallow the error, or try again."""
        from ._endings import ending_of

        self._stands_for, self._swallowed = tool, error
        if ending_of(error, self._handled) == "in_doubt":
            self._doubt = error

    def _execute(self, body: Callable[[], Any]) -> Any:
        self._handled = sys.exc_info()[1]
        token = executing.set(self)
        try:
            return _eager(body())
        except BaseException as error:
            drive(self._raised(error))
            raise
        finally:
            executing.reset(token)

    async def _execute_async(self, body: Callable[[], Awaitable[Any]]) -> Any:
        self._handled = sys.exc_info()[1]
        token = executing.set(self)
        try:
            return _eager(await body())
        except GeneratorExit:
            raise  # It can wait for nothing more. The call stays unfinished, and so in doubt.
        except BaseException as error:
            await drive_async(self._raised(error))
            raise
        finally:
            with contextlib.suppress(ValueError):  # A coroutine is collected in another context.
                executing.reset(token)

    def _returned(self, value: object) -> Flow[None]:
        if self._doubt is not None:
            return self._raised(self._doubt)
        try:
            form = encode(value)
            if isinstance(form, dict) and _RAISED in form:
                form = {"$py": "dict", "value": list(form.items())}
            outcome = '"result":' + dumps(form)
            if len(outcome) > MAX_REQUEST_BYTES // 2:
                raise NoForm(f"it takes {len(outcome)} bytes")
        except (NoForm, RecursionError) as cause:
            outcome = '"error":' + dumps({"message": f"the result was not stored: {cause}"})
        return self._finish("succeeded", outcome)

    def _raised(self, error: BaseException) -> Flow[None]:
        from ._endings import ending_of
        from ._exceptions import describe

        ending = "in_doubt" if self._doubt is not None else ending_of(error, self._handled)
        if ending == "paused":
            self.run._paused.add(self.idempotency_key)
            yield from release(self.run, self.idempotency_key, f"paused by {type(error).__name__}")
        elif ending == "signalled":
            yield from self._finish("succeeded", '"result":' + dumps({_RAISED: describe(error)}))
        else:
            if ending == "in_doubt":
                _add_note(error, f"ledger: call {self.idempotency_key[:12]} is in doubt: it may have taken effect")
            yield from self._finish(ending, '"error":' + dumps(describe(error)))

    def _finish(self, status: str, outcome: str) -> Flow[None]:
        if status == "succeeded":
            self._success = (time.time(), outcome)
        params = (
            f'{{"run_id":"{self.run.run_id}","idempotency_key":"{self.idempotency_key}",'
            f'"attempt":{self.attempt},"status":"{status}",{outcome}'
        )
        extras = self.external_id is not None or self.cost_usd is not None or self.outputs
        if extras:
            try:
                result_of((yield Request(self.run._sidecar(), "call.finish", f"{params},{self._extras()[1:]}")))
                return
            except (LedgerError, TypeError, ValueError):
                # A bad cost or path must not cost the outcome its record.
                result_of((yield Request(self.run._sidecar(), "call.finish", params + "}")))
                raise
        result_of((yield Request(self.run._sidecar(), "call.finish", params + "}")))

    def _extras(self) -> str:
        return dumps(
            {
                "external_id": None if self.external_id is None else str(self.external_id),
                "cost_usd": None if self.cost_usd is None else float(self.cost_usd),
                "outputs": [os.path.abspath(path) for path in self.outputs],
            }
        )


def _eager(value: Any) -> Any:
    if isinstance(value, _LAZY):
        getattr(value, "close", lambda: None)()
        kind = type(value).__name__
        raise TypeError(f"the tool returned a {kind}, whose work would go unrecorded; do the work before returning")
    return value


def release(run: Run, key: str, reason: str) -> Flow[None]:
    yield from ask(run._sidecar(), "call.release", {"run_id": run.run_id, "idempotency_key": key, "reason": reason})


def skip(run: Run, key: str, reason: str) -> Flow[None]:
    yield from ask(run._sidecar(), "call.resolve", {"idempotency_key": key, "action": "skip", "reason": reason})


def perform(beginning: Flow[Call | Receipt], body: Callable[[], Any]) -> Any:
    call = drive(beginning)
    if isinstance(call, Receipt):
        return call.outcome()
    value = call._execute(body)
    drive(call._returned(value))
    return value


async def perform_async(beginning: Flow[Call | Receipt], body: Callable[[], Awaitable[Any]]) -> Any:
    call = await drive_async(beginning)
    if isinstance(call, Receipt):
        return call.outcome()
    value = await call._execute_async(body)
    await drive_async(call._returned(value))
    return value
