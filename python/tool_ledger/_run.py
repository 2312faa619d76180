"""One attempt at a job."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from . import _signals
from ._begin import begin
from ._call import Call, Receipt, perform, perform_async, release, skip
from ._codec import NoForm, decode, valid_text
from ._flow import Flow, Latch, drive, drive_async
from ._rpc import ask, members, stored
from ._rules import rule_for
from ._sidecar import Request, Sidecar
from ._start import RunOptions, settled, start
from .errors import Held, LedgerError, NoRun, Refused

if TYPE_CHECKING:
    from ._ledger import Action, Ledger

T = TypeVar("T")
P = ParamSpec("P")

_MAX_REASON_CHARS = 2000

active: ContextVar[Run | None] = ContextVar("tool_ledger.run", default=None)


class Run:
    """Starts when its `with` or `async with` block is entered, and ends as the block does."""

    def __init__(self, ledger: Ledger, job: str, options: RunOptions, joins: str | None = None) -> None:
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"run() has no option `{min(unknown)}`")
        if joins is not None and not (joins.isascii() and joins.replace("-", "").isalnum()):
            raise ValueError(f"{joins!r} is not a run's id")
        self.ledger, self.job = ledger, job
        self.run_id = joins or ""
        self.previous_run_id: str | None = None
        self.provider_session_id: str | None = None
        self.retry_count = 0
        #: One for each call that the start found cut off.
        self.decisions: list[dict[str, Any]] = []
        #: The state of the checkpoint that it started from.
        self.state: Any = None
        self._options = options
        self._connection: Sidecar | None = None
        #: The process that started it. None for a joined run, and once it has ended.
        self._owner: int | None = None
        self._thread = threading.get_ident()
        self._outer: Run | None = None
        self._signal: str | None = None
        #: Begins whose callers were cancelled, and the calls that those left owed.
        self._abandoned: collections.deque[Request] = collections.deque()
        self._unwanted: set[str] = set()
        #: Calls that a framework paused, and will come back to.
        self._paused: set[str] = set()
        self._style = "replay"
        #: Whether earlier runs may have left calls, and those of them that other tools made.
        self._may_inherit = joins is not None
        self._inner_calls: dict[str | None, list[dict[str, Any]]] | None = None
        self._origins: dict[str, str] = {}
        self._owners: dict[str, tuple[object, object]] = {}
        #: For the adapters: the answers that the calls of one model reply share, and each call entered.
        self._turns: dict[object, Latch] = {}
        self._entered: dict[object, Call | dict[str, Any]] = {}

    def __enter__(self) -> Run:
        return drive(self._enter())

    async def __aenter__(self) -> Run:
        return await drive_async(self._enter())

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        drive(self._exit(error))

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        await drive_async(self._exit(error))

    def call(
        self,
        tool: str,
        function: Callable[..., T],
        args: Mapping[str, Any],
        *,
        call_id: str | None = None,
        key: str | None = None,
    ) -> T:
        """Records `function(**args)`, for a loop that dispatches a model's calls by name."""
        result: T = perform(self._dispatch(tool, args, call_id, key), lambda: function(**args))
        return result

    async def acall(
        self,
        tool: str,
        function: Callable[..., Awaitable[T]],
        args: Mapping[str, Any],
        *,
        call_id: str | None = None,
        key: str | None = None,
    ) -> T:
        result: T = await perform_async(self._dispatch(tool, args, call_id, key), lambda: function(**args))
        return result

    def bind(self, function: Callable[P, T]) -> Callable[P, T]:
        """`function`, with its tools in this run whichever thread calls it."""
        context = copy_context()
        context.run(active.set, self)
        return lambda *args, **kwargs: context.copy().run(function, *args, **kwargs)

    def checkpoint(
        self, state: object, *, label: str | None = None, outputs: Iterable[str | os.PathLike[str]] = ()
    ) -> str:
        """Stores `state`, which must reflect every call made so far. Returns the checkpoint's id."""
        return drive(self._checkpoint(state, label, outputs))

    async def acheckpoint(
        self, state: object, *, label: str | None = None, outputs: Iterable[str | os.PathLike[str]] = ()
    ) -> str:
        return await drive_async(self._checkpoint(state, label, outputs))

    def update(self, *, provider_session_id: str | None = None, trace_id: str | None = None) -> None:
        """Stores ids as soon as they are known."""
        view = drive(self._ask("run.update", provider_session_id=provider_session_id, trace_id=trace_id))
        self.provider_session_id = view["provider_session_id"]

    def packet(self, *, max_chars: int | None = None) -> str:
        return self.ledger.packet(self.job, max_chars=max_chars)

    def query(self, **filters: Any) -> list[dict[str, Any]]:
        return self.ledger.query(job=self.job, **filters)

    def resolve(self, idempotency_key: str, action: Action, reason: str, *, result: object = None) -> dict[str, Any]:
        return self.ledger.resolve(idempotency_key, action, reason, result=result)

    def repair(self, messages: Sequence[Any], format: Literal["anthropic", "openai"]) -> list[Any]:
        return self.ledger.repair(self.job, messages, format)

    def succeed(self, summary: str | None = None, *, skip_owed: bool = False) -> None:
        """Ends the run now. It is refused, with the run still live, while a call is unfinished."""
        drive(self._succeed(summary=summary, skip_owed=skip_owed))

    def fail(self, message: str, *, retryable: bool | None = None) -> None:
        drive(self._fail(message, retryable))

    def interrupt(self, reason: str | None = None, *, state: object = None) -> None:
        """Pauses the run. With `state`, that is its last checkpoint."""
        drive(self._end("run.interrupt", reason=reason, state=stored("the state", state)))

    def _is_mine(self) -> bool:
        return self._owner == os.getpid()

    def _sidecar(self) -> Sidecar:
        """Its own, even once that is dead: the run died with it. A forked child needs another."""
        if not self.run_id:
            raise NoRun("no_run", f"the run of {self.job} has not started", "use it in a `with` block")
        if self._connection is None or self._connection.inherited:
            self._abandoned.clear()
            self._connection = self.ledger._sidecar()
        return self._connection

    def _ask(self, method: str, **params: object) -> Flow[Any]:
        return ask(self._sidecar(), method, members(run_id=self.run_id, **params))

    def _dispatch(
        self, tool: str, args: Mapping[str, Any], call_id: str | None, key: str | None
    ) -> Flow[Call | Receipt]:
        rule = rule_for(tool)
        call = yield from begin(self, rule, rule.arguments(args), key, call_id)
        if isinstance(call, Call):
            call._stands_for = tool
        return call

    def _checkpoint(self, state: object, label: str | None, outputs: Iterable[str | os.PathLike[str]]) -> Flow[str]:
        paths = [os.path.abspath(path) for path in outputs]
        params = {"run_id": self.run_id, "state": stored("the state", state), "label": label, "outputs": paths}
        return str((yield from ask(self._sidecar(), "run.checkpoint", params))["checkpoint_id"])

    def _enter(self) -> Flow[Run]:
        if self._connection is not None:
            raise LedgerError("invalid_params", "this run has been entered before", "call run() again for a new one")
        if self.run_id:
            started = yield from self._ask("run.update")
            self.job = started["job"]
        else:
            sidecar = self.ledger._sidecar()
            started = yield from start(sidecar, self.job, self._options)
            self._connection, self._owner, self.run_id = sidecar, os.getpid(), started["run_id"]
        self.previous_run_id, self.retry_count = started["previous_run_id"], started["retry_count"]
        self.provider_session_id = started["provider_session_id"]
        self._style, self._may_inherit = started["style"], self.previous_run_id is not None
        self._thread, self._outer = threading.get_ident(), active.get()
        active.set(self)
        _signals.watch(self)
        try:
            if checkpoint := started.get("checkpoint"):
                self.state = _state_in(checkpoint)
            self.decisions = yield from settled(self._sidecar(), self.run_id, started.get("decisions", []))
        except BaseException as error:
            yield from self._exit(error)
            raise
        return self

    def _catch_up(self) -> Flow[None]:
        """Before a begin: gives back what was cleared to execute for callers that had left."""
        yield from self._release_abandoned()
        if self._signal:
            raise Refused(
                "run_not_live", f"the run was interrupted by {self._signal}", f"run job {self.job} again to go on"
            )

    def _release_abandoned(self) -> Flow[None]:
        while True:
            try:
                request = self._abandoned.popleft()
            except IndexError:
                return
            try:
                begun = (yield request).get("result", {})
            except BaseException:
                self._abandoned.append(request)
                raise
            if begun.get("verdict") == "execute":
                self._unwanted.add(begun["idempotency_key"])
                yield from release(self, begun["idempotency_key"], "not started: its caller was cancelled first")

    def _exit(self, error: BaseException | None) -> Flow[None]:
        try:
            if self._is_mine():
                yield from self._conclude(error)
        except LedgerError:
            # What went wrong in the block matters more than that the ledger could not be told.
            if error is None or isinstance(error, SystemExit):
                raise
        finally:
            active.set(self._outer)
            _signals.forget(self)

    def _conclude(self, error: BaseException | None) -> Flow[None]:
        finished = error is None or (isinstance(error, SystemExit) and not error.code)
        if self._signal or (finished and self._paused):
            yield from self._end("run.interrupt", reason=self._signal or "paused by the agent's framework")
        elif error is None or finished:
            try:
                yield from self._succeed()
            except Refused as refusal:
                if refusal.code == "unreconciled":
                    yield from self._end("run.interrupt", reason=refusal.message[:_MAX_REASON_CHARS])
                raise
        elif _is_pause(error):
            reason = f"held: {error.reason}" if isinstance(error, Held) else type(error).__name__
            yield from self._end("run.interrupt", reason=reason)
        else:
            from ._endings import message_of

            yield from self._fail(f"{type(error).__name__}: {message_of(error)}", None)

    def _succeed(self, **params: object) -> Flow[None]:
        yield from self._release_abandoned()
        while self._unwanted:
            with contextlib.suppress(LedgerError):  # Whoever decided it first has the say.
                yield from skip(self, self._unwanted.pop(), "never started, and the run went on without it")
        yield from self._end("run.end", status="succeeded", **params)

    def _fail(self, message: str, retryable: bool | None) -> Flow[None]:
        failure = members(message=valid_text(message, _MAX_REASON_CHARS), retryable=retryable)
        return self._end("run.end", status="failed", failure={"class": "execution", **failure})

    def _end(self, method: str, **params: object) -> Flow[None]:
        try:
            yield from self._release_abandoned()
        finally:
            # Also when cancelled again, as a cancel scope does on every wait: else the job would stay locked.
            yield from self._ask(method, **params)
        self._owner = None


def _is_pause(error: BaseException) -> bool:
    """A hold, a cancellation or a signal, as opposed to a failure."""
    if type(error).__name__.endswith("ExceptionGroup"):
        return all(map(_is_pause, getattr(error, "exceptions", ())))
    return isinstance(error, Held) or not isinstance(error, Exception | SystemExit)


def _state_in(checkpoint: dict[str, Any]) -> Any:
    try:
        return decode(checkpoint["state"])
    except NoForm as cause:
        message = f"the state of checkpoint {checkpoint['checkpoint_id']} cannot be given back: {cause}"
        raise LedgerError("inconsistent", message, 'restore its classes, or use resume_from="start"') from None
