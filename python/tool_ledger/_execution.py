"""Begins a call, runs its tool, and reports how that ended."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar

from . import _tracing
from ._exceptions import describe
from ._flow import Flow, run_flow, run_flow_async
from ._json import dumps, valid_text
from ._langgraph import Task, current_task
from ._observed import bounded_text, control_flow_of, mark_recorded, observe
from ._receipt import (
    CallResult,
    Receipt,
    add_note,
    control_flow_member,
    fallback_details,
    result_member,
    retry_details,
    shown_details,
)
from ._rpc import result_of, send_with_probes
from ._rules import Rule
from ._run_state import RunState
from ._sidecar import Request
from ._start import print_notice
from .errors import Held, LedgerError, NoEffect

T = TypeVar("T")

# How long a diverged call waits for parallel callers to ask for the older calls.
_DIVERGED_WAIT_MS = 2000
_MAX_ID_CHARS = 160
_LAZY = (CoroutineType, GeneratorType, AsyncGeneratorType)

executing: ContextVar[Execution | None] = ContextVar("tool_ledger.call", default=None)


class CallRequest:
    """The params of `call.begin`. Made inside another tool, it has that call as its parent, and its style."""

    def __init__(
        self,
        run: RunState,
        rule: Rule,
        args: str,
        *,
        needs_approval: bool,
        key: str | None = None,
        call_id: str | None = None,
        origin: str | None = None,
        style: str | None = None,
        reader: str | None = None,
        kept_origins: Iterable[str] = (),
    ) -> None:
        """`args` is JSON. `kept_origins` are those whose results the caller's framework still has."""
        parent = run.parent
        outer = executing.get()
        if outer is not None and outer.run.run_id == run.run_id:
            parent = outer.idempotency_key
            style = style or outer.request.style
            reader = reader or outer.request.reader
        self.task: Task | None = current_task()
        if self.task:
            own_origin = self.task.tool_origin(rule.tool, f"{parent} {key} {args}", may_write=rule.effect != "read")
            origin = origin or own_origin
        self.run: RunState = run
        self.rule = rule
        self.key = key
        self.style: str | None = style
        self.reader: str | None = reader
        self._call_id = call_id
        self._kept_origins = kept_origins
        # Written as text, since this is on the path of every call.
        members = rule.begin_members_with_approval() if needs_approval else rule.begin_members
        self._params = f'{{"run_id":"{run.run_id}",{members},"wait_ms":{_DIVERGED_WAIT_MS},"args":{args}'
        call_id = call_id and valid_text(call_id, _MAX_ID_CHARS)
        optional = (("key", key), ("call_id", call_id), ("origin", origin), ("parent", parent), ("style", style))
        for name, text in (*optional, ("reader", reader)):
            if text is not None:
                self._params += f',"{name}":{dumps(text)}'

    def send(self) -> Flow[dict[str, Any]]:
        """An `execute` or `replay` answer. A hold is raised."""
        run = self.run
        if run.abandoned or run.stopping:
            yield from run.before_begin()
        if self.task and self.task.invocation.kept_origins:
            yield from run.recall(self.task.invocation.kept_origins)
        if self._kept_origins:
            yield from run.recall(self._kept_origins)
        answer: dict[str, Any] = yield from send_with_probes(
            run.sidecar(), "call.begin", self._params, self.rule.has_probe, run.abandoned.append
        )
        _tracing.annotate_tool_span(self._call_id, run.job, answer)
        if answer["verdict"] == "hold":
            is_warning = answer["reason"] == "diverged" and answer["status"] != "awaiting_approval"
            hold = Held(answer["reason"], answer["message"], answer["idempotency_key"], is_warning)
            hold._ledger = run.client
            raise hold
        run.paused.discard(answer["idempotency_key"])
        return answer


def begin(request: CallRequest) -> Flow[Execution | Receipt]:
    answer = yield from request.send()
    return Execution(request, answer) if answer["verdict"] == "execute" else Receipt(answer)


def begin_dispatched(request: CallRequest) -> Flow[Execution | Receipt]:
    """For an adapter or `run.call`, which reach the tool through other code that may catch its errors or retry."""
    tries = 0
    call = yield from begin(request)
    # A replay skips that code, so its retries are asked for here.
    while isinstance(call, Receipt) and call.retried_try > tries:
        tries = call.retried_try
        call = yield from begin(request)
    if isinstance(call, Execution):
        call.dispatched_tool = request.rule.tool
        call.earlier_tries = tries
    return call


class Execution:
    """A call that is cleared to execute."""

    external_id: str | None = None
    cost_usd: float | None = None
    #: A dispatcher began this call for the tool of that name, whose decorator must not begin another.
    dispatched_tool: str | None = None
    earlier_tries = 0
    #: What the tool itself raised, which a framework or a wrapper may turn into a result or another exception.
    tool_error: BaseException | None = None
    #: The call was rejected before the tool's body ran.
    never_started = False
    #: Members of `observed` that only an adapter knows, such as the exit code in a result.
    facts: Mapping[str, Any] = {}
    #: The exception that the caller was handling when it called the tool.
    _handled: BaseException | None = None

    def __init__(self, request: CallRequest, answer: dict[str, Any]) -> None:
        self.request = request
        self.run: RunState = request.run
        self._start_attempt(answer)

    def _start_attempt(self, answer: dict[str, Any]) -> None:
        self.idempotency_key: str = answer["idempotency_key"]
        self.downstream_key: str = answer["downstream_key"]
        self.attempt: int = answer["attempt"]
        self.effect: str | None = answer["effect"]
        self.outputs: list[str | os.PathLike[str]] = []
        self._started = time.monotonic_ns()
        self._is_recorded = False

    def execute(self, body: Callable[[], T]) -> T:
        """Runs the tool, and records an exception. The caller records a result."""
        self._handled = sys.exc_info()[1]
        token = executing.set(self)
        try:
            return _reject_lazy(body())
        except BaseException as error:
            run_flow(self.record_exception(error))
            raise
        finally:
            executing.reset(token)

    async def execute_async(self, body: Callable[[], Awaitable[T]]) -> T:
        self._handled = sys.exc_info()[1]
        token = executing.set(self)
        try:
            return _reject_lazy(await body())
        except GeneratorExit:
            raise  # It can wait for nothing more. The call stays unfinished, and so in doubt.
        except BaseException as error:
            await run_flow_async(self.record_exception(error))
            raise
        finally:
            with contextlib.suppress(ValueError):  # A coroutine is collected in another context.
                executing.reset(token)

    def enter_body(self) -> Flow[Receipt | None]:
        """For the decorator under a dispatcher. A retry asks the ledger again, and may get a receipt or a hold."""
        if self.tool_error is not None:
            self.earlier_tries += 1
            yield from self.record_exception(self.tool_error, retry_details(self.earlier_tries))
            answer = yield from self.request.send()
            if answer["verdict"] == "replay":
                return Receipt(answer)
            self._start_attempt(answer)
            self.tool_error = None
            self.never_started = False
            self.external_id = None
            self.cost_usd = None
        self.dispatched_tool = None
        return None

    @contextlib.contextmanager
    def delegating(self) -> Iterator[None]:
        """Around a tool whose key its dispatcher could not make. It has its own record, and is all that this does."""
        self.tool_error = None
        self.never_started = False
        try:
            yield
        except BaseException as error:
            is_conflict = isinstance(error, LedgerError) and error.code == "key_conflict"
            self.saw_error(error, never_started=is_conflict or isinstance(error, NoEffect))
            raise

    def body_raised(self, tool: str, error: BaseException) -> None:
        self.dispatched_tool = tool
        self.tool_error = error

    def saw_error(self, error: BaseException, *, never_started: bool = False) -> None:
        """For an adapter. The decorator is nearer to the tool, so what that saw is kept."""
        if self.tool_error is None:
            self.tool_error = error
            self.never_started = never_started

    def record_result(self, value: object) -> Flow[None]:
        if self.tool_error is not None:
            yield from self.record_exception(self.tool_error, fallback_details(value))
        else:
            yield from self._finish('"status":"succeeded",', *result_member(value))

    def record_error_result(self, text: str, value: object) -> Flow[None]:
        """The framework's result, `value`, says that the tool failed."""
        shown = shown_details(value)
        if self.tool_error is not None:
            yield from self.record_exception(self.tool_error, shown)
        else:
            error = {"message": valid_text(text, len(text)), **shown}
            yield from self._record_error({"text": bounded_text(text)}, error)

    def record_exception(self, error: BaseException, details: Mapping[str, Any] | None = None) -> Flow[None]:
        """`details` are stored with it."""
        if self._is_recorded:
            return  # A retry has ended the attempt, and was not cleared to start another.
        control_flow = control_flow_of(error)
        if control_flow == "paused":
            self._is_recorded = True
            self.run.paused.add(self.idempotency_key)
            reason = f"paused by {type(error).__name__}"
            yield from self.run.send("call.release", idempotency_key=self.idempotency_key, reason=reason)
        elif control_flow == "signalled":
            yield from self._finish(f'"status":"succeeded",{control_flow_member(error)}')
        else:
            tool_error = error if self.tool_error is None else self.tool_error
            observed = observe(tool_error, error, self._handled, self._started)
            mark_recorded(tool_error)
            mark_recorded(error)
            answer = yield from self._record_error(observed, {**describe(error), **(details or {})})
            add_note(error, answer.get("notice"))

    def _record_error(self, observed: dict[str, Any], error: dict[str, Any]) -> Flow[dict[str, Any]]:
        observed = {"never_started": True} if self.never_started else {**observed, **self.facts}
        return self._finish(f'"observed":{dumps(observed)},"error":{dumps(error)}')

    def _finish(self, *outcome: str) -> Flow[dict[str, Any]]:
        """`outcome` is JSON members, in pieces."""
        self._is_recorded = True
        sidecar = self.run.sidecar()
        call = f'{{"run_id":"{self.run.run_id}","idempotency_key":"{self.idempotency_key}","attempt":{self.attempt},'
        if self.external_id is None and self.cost_usd is None and not self.outputs:
            return dict(result_of((yield Request(sidecar, "call.finish", call, *outcome, "}"))))
        try:
            return dict(result_of((yield Request(sidecar, "call.finish", call, *outcome, ",", self._extras()[1:]))))
        except (LedgerError, TypeError, ValueError):
            # A bad cost or path must not keep the outcome from being recorded.
            result_of((yield Request(sidecar, "call.finish", call, *outcome, "}")))
            raise

    def _extras(self) -> str:
        return dumps(
            {
                "external_id": None if self.external_id is None else str(self.external_id),
                "cost_usd": None if self.cost_usd is None else float(self.cost_usd),
                "outputs": [os.path.abspath(path) for path in self.outputs],
            }
        )


def invoke(function: Callable[..., T], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> T:
    """Calls a tool with a model's arguments. If Python rejects them, the tool has never started."""
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        has_no_frame = error.__traceback__ is not None and error.__traceback__.tb_next is None
        # A built-in has no frame even when it has run.
        is_python = inspect.isfunction(getattr(function, "__func__", function))
        if has_no_frame and is_python and (execution := executing.get()):
            execution.saw_error(error, never_started=True)
        raise


def _reject_lazy(value: T) -> T:
    if isinstance(value, _LAZY):
        getattr(value, "close", lambda: None)()
        kind = type(value).__name__
        raise TypeError(f"the tool returned a {kind}, whose work would go unrecorded; do the work before returning")
    return value


def perform(tool: str, beginning: Flow[Execution | Receipt], body: Callable[[], Any], detailed: bool = False) -> Any:
    """The tool's value or, if `detailed`, a `CallResult`."""
    with _tracing.tool_span(tool):
        call = run_flow(beginning)
        if isinstance(call, Receipt):
            return _replay(call, detailed)
        value = call.execute(body)
        run_flow(call.record_result(value))
    return CallResult(value, call.idempotency_key) if detailed else value


async def perform_async(
    tool: str, beginning: Flow[Execution | Receipt], body: Callable[[], Awaitable[Any]], detailed: bool = False
) -> Any:
    with _tracing.tool_span(tool):
        call = await run_flow_async(beginning)
        if isinstance(call, Receipt):
            return _replay(call, detailed)
        value = await call.execute_async(body)
        await run_flow_async(call.record_result(value))
    return CallResult(value, call.idempotency_key) if detailed else value


def _replay(receipt: Receipt, detailed: bool) -> Any:
    if detailed:
        return CallResult(receipt.outcome(), receipt.idempotency_key, receipt)
    if receipt.differs and receipt.notice:
        # The plain value cannot show that the new arguments were not applied.
        print_notice(receipt.notice)
    return receipt.outcome()
