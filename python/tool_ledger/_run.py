"""One attempt at a job."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import copy_context
from types import TracebackType
from typing import Any, Literal, ParamSpec, TypeVar, overload

from . import _signals, _tracing
from ._client import Action, Client, Decider, Reader, TranscriptFormat
from ._codec import decode, encode_or_raise
from ._execution import CallRequest, Execution, begin_dispatched, invoke, perform, perform_async
from ._flow import Flow, run_flow, run_flow_async
from ._json import NotSerializable, valid_text, without_none
from ._langgraph import watch_graphs
from ._observed import group_members, message_of
from ._receipt import CallResult, Receipt
from ._rpc import send
from ._rules import rule_for
from ._run_state import RunState, active
from ._start import RunOptions, start, wait_for_probes
from .errors import Held, LedgerError, Refused

T = TypeVar("T")
P = ParamSpec("P")

_MAX_REASON_CHARS = 2000


class Run:
    """Starts when its `with` or `async with` block is entered, and ends as the block does.

    Each method that waits for the ledger has an async form, with `a` before its name.
    """

    def __init__(self, ledger: Client, job: str, options: RunOptions, joins: str | None = None) -> None:
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"run() has no option `{min(unknown)}`")
        if joins is not None and not (joins.isascii() and joins.replace("-", "").isalnum()):
            raise ValueError(f"{joins!r} is not a run's id")
        self.ledger = ledger
        self.previous_run_id: str | None = None
        self.provider_session_id: str | None = None
        self.retry_count = 0
        #: One for each call that the start found cut off.
        self.decisions: list[dict[str, Any]] = []
        #: The state of the checkpoint that it started from.
        self.state: Any = None
        self.turn = options.get("turn")
        #: What this run was started with, or else the previous run of its turn.
        self.input: Any = options.get("input")
        self._options = options
        self._state = RunState(self, ledger, job, joins)
        self._outer: RunState | None = None
        self._span: Any = None
        self._span_scope = contextlib.ExitStack()

    @property
    def job(self) -> str:
        return self._state.job

    @property
    def run_id(self) -> str:
        """Empty until it has started."""
        return self._state.run_id

    def __enter__(self) -> Run:
        return run_flow(self._enter())

    async def __aenter__(self) -> Run:
        return await run_flow_async(self._enter())

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        run_flow(self._exit(error))

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        await run_flow_async(self._exit(error))

    @overload
    def call(
        self,
        tool: str,
        function: Callable[..., T],
        args: Mapping[str, Any],
        *,
        call_id: str | None = None,
        key: str | None = None,
        origin: str | None = None,
        detailed: Literal[False] = False,
    ) -> T: ...
    @overload
    def call(
        self,
        tool: str,
        function: Callable[..., T],
        args: Mapping[str, Any],
        *,
        call_id: str | None = None,
        key: str | None = None,
        origin: str | None = None,
        detailed: Literal[True],
    ) -> CallResult[T]: ...
    def call(
        self,
        tool: str,
        function: Callable[..., T],
        args: Mapping[str, Any],
        *,
        call_id: str | None = None,
        key: str | None = None,
        origin: str | None = None,
        detailed: bool = False,
    ) -> Any:
        """Records `function(**args)`, for a loop that dispatches a model's calls by name.

        `origin` is `REPLY/CALL`: a name for the model's reply that no other reply has, and the call's id.
        With `detailed`, it returns a `CallResult`, which says whether the value is a replay.
        """
        beginning = self._begin(tool, args, call_id, key, origin)
        return perform(tool, beginning, lambda: invoke(function, (), args), detailed)

    @overload
    async def acall(
        self,
        tool: str,
        function: Callable[..., Awaitable[T]],
        args: Mapping[str, Any],
        *,
        call_id: str | None = None,
        key: str | None = None,
        origin: str | None = None,
        detailed: Literal[False] = False,
    ) -> T: ...
    @overload
    async def acall(
        self,
        tool: str,
        function: Callable[..., Awaitable[T]],
        args: Mapping[str, Any],
        *,
        call_id: str | None = None,
        key: str | None = None,
        origin: str | None = None,
        detailed: Literal[True],
    ) -> CallResult[T]: ...
    async def acall(
        self,
        tool: str,
        function: Callable[..., Awaitable[T]],
        args: Mapping[str, Any],
        *,
        call_id: str | None = None,
        key: str | None = None,
        origin: str | None = None,
        detailed: bool = False,
    ) -> Any:
        beginning = self._begin(tool, args, call_id, key, origin)
        return await perform_async(tool, beginning, lambda: invoke(function, (), args), detailed)

    def bind(self, function: Callable[P, T]) -> Callable[P, T]:
        """`function`, with its tools in this run whichever thread calls it."""
        context = copy_context()
        context.run(active.set, self._state)
        return lambda *args, **kwargs: context.copy().run(function, *args, **kwargs)

    def checkpoint(
        self, state: object, *, label: str | None = None, outputs: Iterable[str | os.PathLike[str]] = ()
    ) -> str:
        """Stores `state`, which must reflect every call made so far. Returns the checkpoint's id."""
        return run_flow(self._checkpoint(state, label, outputs))

    async def acheckpoint(
        self, state: object, *, label: str | None = None, outputs: Iterable[str | os.PathLike[str]] = ()
    ) -> str:
        return await run_flow_async(self._checkpoint(state, label, outputs))

    def update(self, *, provider_session_id: str | None = None, trace_id: str | None = None) -> None:
        """Stores ids as soon as they are known."""
        run_flow(self._update(provider_session_id, trace_id))

    async def aupdate(self, *, provider_session_id: str | None = None, trace_id: str | None = None) -> None:
        await run_flow_async(self._update(provider_session_id, trace_id))

    def packet(self, *, max_chars: int | None = None, reader: Reader | None = None) -> str:
        return self.ledger.packet(self.job, max_chars=max_chars, reader=reader)

    async def apacket(self, *, max_chars: int | None = None, reader: Reader | None = None) -> str:
        return await self.ledger.apacket(self.job, max_chars=max_chars, reader=reader)

    def query(self, **filters: Any) -> list[dict[str, Any]]:
        return self.ledger.query(job=self.job, **filters)

    async def aquery(self, **filters: Any) -> list[dict[str, Any]]:
        return await self.ledger.aquery(job=self.job, **filters)

    def resolve(
        self, idempotency_key: str, action: Action, reason: str, *, result: object = None, by: Decider | None = None
    ) -> dict[str, Any]:
        return self.ledger.resolve(idempotency_key, action, reason, result=result, by=by)

    async def aresolve(
        self, idempotency_key: str, action: Action, reason: str, *, result: object = None, by: Decider | None = None
    ) -> dict[str, Any]:
        return await self.ledger.aresolve(idempotency_key, action, reason, result=result, by=by)

    def repair(self, messages: Sequence[Any], format: TranscriptFormat) -> list[Any]:
        return self.ledger.repair(self.job, messages, format)

    async def arepair(self, messages: Sequence[Any], format: TranscriptFormat) -> list[Any]:
        return await self.ledger.arepair(self.job, messages, format)

    def succeed(self, summary: str | None = None, *, skip_owed: bool = False) -> None:
        """Ends the run now. It is refused, with the run still live, while a call is unfinished."""
        run_flow(self._succeed(summary=summary, skip_owed=skip_owed))

    async def asucceed(self, summary: str | None = None, *, skip_owed: bool = False) -> None:
        await run_flow_async(self._succeed(summary=summary, skip_owed=skip_owed))

    def fail(self, message: str, *, retryable: bool | None = None) -> None:
        run_flow(self._fail(message, retryable))

    async def afail(self, message: str, *, retryable: bool | None = None) -> None:
        await run_flow_async(self._fail(message, retryable))

    def interrupt(self, reason: str | None = None, *, state: object = None) -> None:
        """Pauses the run. With `state`, that is its last checkpoint."""
        run_flow(self._interrupt(reason, state))

    async def ainterrupt(self, reason: str | None = None, *, state: object = None) -> None:
        await run_flow_async(self._interrupt(reason, state))

    def _begin(
        self, tool: str, args: Mapping[str, Any], call_id: str | None, key: str | None, origin: str | None
    ) -> Flow[Execution | Receipt]:
        rule = rule_for(tool)
        key = rule.key_for(args) if key is None else key
        request = CallRequest(
            self._state,
            rule,
            rule.arguments(args),
            needs_approval=rule.needs_approval(args),
            key=key,
            call_id=call_id,
            origin=origin,
        )
        return begin_dispatched(request)

    def _checkpoint(self, state: object, label: str | None, outputs: Iterable[str | os.PathLike[str]]) -> Flow[str]:
        paths = [os.path.abspath(path) for path in outputs]
        params = {"run_id": self.run_id, "state": encode_or_raise("the state", state), "label": label, "outputs": paths}
        return str((yield from send(self._state.sidecar(), "run.checkpoint", params))["checkpoint_id"])

    def _update(self, provider_session_id: str | None, trace_id: str | None) -> Flow[None]:
        view = yield from self._state.send("run.update", provider_session_id=provider_session_id, trace_id=trace_id)
        self.provider_session_id = view["provider_session_id"]

    def _enter(self) -> Flow[Run]:
        state = self._state
        if state.connection is not None:
            raise LedgerError("invalid_params", "this run has been entered before", "call run() again for a new one")
        self._span = _tracing.start("invoke_workflow", self.job, {"tool_ledger.job": self.job})
        self._span_scope.enter_context(_tracing.as_current(self._span))
        try:
            started = yield from self._start()
        except BaseException as error:
            self._end_span(error)
            raise
        _tracing.annotate(self._span, {"tool_ledger.run_id": self.run_id})
        self.previous_run_id = started["previous_run_id"]
        self.retry_count = started["retry_count"]
        self.provider_session_id = started["provider_session_id"]
        self._outer = active.get()
        state.thread = threading.get_ident()
        state.follows_another = self.previous_run_id is not None
        active.set(state)
        watch_graphs()
        _signals.watch(state)
        try:
            if self.input is None:
                self.input = _given_back(started.get("input"), f"the input of job {self.job}", "pass the input again")
            if checkpoint := started.get("checkpoint"):
                what = f"the state of checkpoint {checkpoint['checkpoint_id']}"
                self.state = _given_back(checkpoint["state"], what, 'use resume_from="start"')
            self.decisions = yield from wait_for_probes(state.sidecar(), self.run_id, started.get("decisions", []))
        except BaseException as error:
            yield from self._exit(error)
            raise
        return self

    def _start(self) -> Flow[dict[str, Any]]:
        state = self._state
        if state.run_id:
            joined: dict[str, Any] = yield from state.send("run.update")
            state.job = joined["job"]
            return joined
        sidecar = self.ledger._sidecar()
        started = yield from start(sidecar, self.job, self._options)
        state.connection = sidecar
        state.owner_pid = os.getpid()
        state.run_id = started["run_id"]
        return started

    def _end_span(self, error: BaseException | None) -> None:
        self._span_scope.close()
        _tracing.end(self._span, error)

    def _exit(self, error: BaseException | None) -> Flow[None]:
        try:
            if self._state.is_owned():
                yield from self._end_block(error)
        except LedgerError:
            # What went wrong in the block matters more than that the ledger could not be told.
            if error is None or isinstance(error, SystemExit):
                raise
        finally:
            active.set(self._outer)
            _signals.forget(self._state)
            self._end_span(error)

    def _end_block(self, error: BaseException | None) -> Flow[None]:
        state = self._state
        # After a signal, even `sys.exit(0)` leaves work undone.
        if state.stopping or (state.signal and error is not None and not isinstance(error, Exception)):
            yield from self._interrupt(state.signal)
        elif _is_normal_end(error) and state.is_framework_paused():
            yield from self._interrupt("paused by its framework")
        elif _is_normal_end(error):
            ended = yield from self._succeed(if_unfinished="interrupt")
            # A framework's pause is no error: the program has been told, and will come back.
            if ended["status"] != "succeeded" and not state.paused:
                raise Refused("unreconciled", ended["summary"])
        elif error and _is_pause(error):
            yield from self._interrupt(f"held: {error.reason}" if isinstance(error, Held) else type(error).__name__)
        elif error:
            yield from self._fail(f"{type(error).__name__}: {message_of(error)}", None)

    def _succeed(self, **params: object) -> Flow[Any]:
        return self._state.end("run.end", status="succeeded", **params)

    def _fail(self, message: str, retryable: bool | None) -> Flow[Any]:
        failure = without_none(message=valid_text(message, _MAX_REASON_CHARS), retryable=retryable)
        return self._state.end("run.end", status="failed", failure={"class": "execution", **failure})

    def _interrupt(self, reason: str | None, state: object = None) -> Flow[Any]:
        return self._state.end("run.interrupt", reason=reason, state=encode_or_raise("the state", state))


def _is_normal_end(error: BaseException | None) -> bool:
    return error is None or (isinstance(error, SystemExit) and not error.code)


def _is_pause(error: BaseException) -> bool:
    """A hold, a cancellation or a signal, as opposed to a failure."""
    if members := group_members(error):
        return all(map(_is_pause, members))
    return isinstance(error, Held) or not isinstance(error, Exception | SystemExit)


def _given_back(stored: object, what: str, way_out: str) -> Any:
    try:
        return decode(stored)
    except NotSerializable as cause:
        message = f"{what} cannot be given back: {cause}"
        raise LedgerError("inconsistent", message, f"restore its classes, or {way_out}") from None
