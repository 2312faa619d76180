"""What this process keeps about a run, which its calls and the signal handlers share."""

from __future__ import annotations

import collections
import os
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from ._client import Client
from ._flow import Flow, Latch
from ._json import without_none
from ._rpc import send
from ._sidecar import Request, Sidecar
from .errors import NoRun, Refused

active: ContextVar[RunState | None] = ContextVar("tool_ledger.run", default=None)


class RunState:
    def __init__(self, handle: object, client: Client, job: str, joins: str | None) -> None:
        #: The public `Run`.
        self.handle = handle
        self.client = client
        self.job = job
        self.run_id = joins or ""
        environment = client._environment
        is_enclosing = joins is not None and joins == environment.get("LEDGER_RUN_ID")
        #: Under `ledger exec`, the key of the call that this program is.
        self.parent = (environment.get("LEDGER_IDEMPOTENCY_KEY") or None) if is_enclosing else None
        self.connection: Sidecar | None = None
        #: The process that started it. None for a joined run, and once it has ended.
        self.owner_pid: int | None = None
        self.thread = threading.get_ident()
        #: The signal that the program has received while the run was open.
        self.signal: str | None = None
        #: That signal is ending the program, so no further tool starts.
        self.stopping = False
        #: Begins that were sent, but whose callers were cancelled before the answer.
        self.abandoned: collections.deque[Request] = collections.deque()
        #: Keys of the calls that a framework paused, and will come back to.
        self.paused: set[str] = set()
        #: By a name of the framework's own: True while it is paused, False once it has finished, otherwise None.
        self._pauses: dict[str, Callable[[], bool | None]] = {}
        #: A run of this job came before, so a framework may have kept results that this one has not seen.
        self.follows_another = True
        #: The origins that the ledger need not be told of again.
        self.known_origins: set[str] = set()
        #: For each of a model's calls that is under way: a latch that opens at its end, and its reply's name.
        self.calls_under_way: dict[Latch, str] = {}
        #: By call id, what a model is to be told of the calls whose outputs can hold no text.
        self.notes: dict[str, str] = {}
        #: The key and the JSON of the latest replies that `@model` gave, in any thread or task.
        self.recent_replies: collections.deque[tuple[str, str]] = collections.deque(maxlen=64)
        #: By tool, the qualified name of the function that was called under that name.
        self.functions: dict[str, str] = {}
        #: By key, the object or closure that made a `once` call, and a snapshot of it.
        self.owners: dict[str, tuple[object, object]] = {}

    def is_owned(self) -> bool:
        """Whether it is for this process to end the run."""
        return self.owner_pid == os.getpid()

    def sidecar(self) -> Sidecar:
        """Its own, even once that is dead: the run died with it. A forked child needs another."""
        if not self.run_id:
            raise NoRun("no_run", f"the run of {self.job} has not started", "use it in a `with` block")
        if self.connection is None or self.connection.inherited:
            self.abandoned.clear()
            self.connection = self.client._sidecar()
        return self.connection

    def send(self, method: str, **params: object) -> Flow[Any]:
        return send(self.sidecar(), method, without_none(run_id=self.run_id, **params))

    def watch_pause(self, name: str, is_paused: Callable[[], bool | None]) -> None:
        for other, check in list(self._pauses.items()):
            if check() is False:
                self._pauses.pop(other, None)
        self._pauses[name] = is_paused

    def end_pause(self, name: str) -> None:
        self._pauses.pop(name, None)

    def is_framework_paused(self) -> bool:
        return any(is_paused() for is_paused in list(self._pauses.values()))

    def recall(self, origins: Iterable[str]) -> Flow[None]:
        """Tells the ledger whose results the framework has kept, so that they count as seen."""
        if self.follows_another and (new := set(origins) - self.known_origins):
            yield from self.send("call.recall", origins=sorted(new))
            self.known_origins |= new

    def before_begin(self) -> Flow[None]:
        yield from self._release_abandoned()
        if self.stopping:
            message = f"the run was interrupted by {self.signal}"
            raise Refused("run_not_live", message, f"run job {self.job} again to go on")

    def end(self, method: str, **params: object) -> Flow[Any]:
        try:
            yield from self._release_abandoned()
        finally:
            # Also when cancelled again, as a cancel scope does on every wait: else the job would stay locked.
            answer = yield from self.send(method, **params)
        self.owner_pid = None
        return answer

    def _release_abandoned(self) -> Flow[None]:
        """Gives back the calls that were cleared to execute after their callers had left."""
        while True:
            try:
                request = self.abandoned.popleft()
            except IndexError:
                return
            try:
                answer = (yield request).get("result", {})
            except BaseException:
                self.abandoned.append(request)
                raise
            if answer.get("verdict") == "execute":
                key = answer["idempotency_key"]
                reason = "not started: its caller was cancelled first"
                yield from self.send("call.release", idempotency_key=key, reason=reason, abandoned=True)
