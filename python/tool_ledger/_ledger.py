"""A ledger, and the run that a tool belongs to."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _signals
from ._call import executing
from ._flow import drive
from ._rpc import ask, members, query, stored
from ._run import Run, active
from ._sidecar import Sidecar, starting
from ._start import RunOptions
from .errors import NoRun

if TYPE_CHECKING:
    from typing_extensions import Unpack

Action = Literal["adopt", "rerun", "fail", "skip", "approve", "deny", "same", "invalidate"]
Location = str | os.PathLike[str]

_VARIABLES = ("LEDGER_DB", "LEDGER_HOME", "LEDGER_POLICY", "LEDGER_TOKEN", "LEDGER_BIN", "LEDGER_RUN_ID")


class Ledger:
    """A file, a PostgreSQL database or a service. What is left out is found as the command line finds it."""

    def __init__(self, db: Location | None = None, *, policy: Location | None = None, token: str | None = None) -> None:
        # In the environment, a password in a URL stays out of the process list.
        given = members(LEDGER_DB=db, LEDGER_POLICY=policy, LEDGER_TOKEN=token)
        self._environment = {**os.environ, **{name: os.fspath(value) for name, value in given.items()}}
        self._folder = os.getcwd()
        self._current: Sidecar | None = None
        #: The run that `ledger run` started around this program.
        self._around = None if db else os.environ.get("LEDGER_RUN_ID")
        self._joined: Run | None = None

    def __enter__(self) -> Ledger:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends its sidecar, as the program's exit does. A run that is still open counts as crashed."""
        if self._current:
            self._current.close()

    def run(self, job: str, **options: Unpack[RunOptions]) -> Run:
        """A run of the job: its first, or a resume. Under `ledger run` of the same job, that run."""
        return Run(self, job, options, self._around if job == self._environment.get("LEDGER_JOB") else None)

    def join(self, job: str, run_id: str) -> Run:
        """Another process's run, for a worker. Its block records tools in it, and does not end it."""
        return Run(self, job, {}, run_id)

    def request(self, method: str, **params: Any) -> Any:
        """Any operation, with plain JSON values."""
        return drive(ask(self._sidecar(), method, params))

    def job(self, job: str) -> dict[str, Any]:
        """Its status, runs, counts and decisions."""
        return dict(self.request("job.get", job=job))

    def packet(self, job: str, *, max_chars: int | None = None) -> str:
        """Markdown that tells a model where the job stands and what to do first."""
        return str(self.request("job.packet", job=job, max_chars=max_chars)["markdown"])

    def query(self, *, limit: int | None = None, **filters: Any) -> list[dict[str, Any]]:
        """The calls that pass the filters of `call.query`, from all its pages. Masked unless `reveal=True`."""
        return drive(query(self._sidecar(), filters, limit))

    def resolve(self, idempotency_key: str, action: Action, reason: str, *, result: object = None) -> dict[str, Any]:
        """Records a decision about a call. With `adopt`, `result` is what its replay returns."""
        decision = members(
            idempotency_key=idempotency_key, action=action, reason=reason, result=stored("the result", result)
        )
        return dict(self.request("call.resolve", **decision))

    def repair(self, job: str, messages: Sequence[Any], format: Literal["anthropic", "openai"]) -> list[Any]:
        """The messages as plain data, with one result for each tool call that a crash left without."""
        plain = _plain(messages)
        return list(self.request("transcript.repair", job=job, format=format, messages=plain)["messages"])

    def _sidecar(self) -> Sidecar:
        with starting:
            if self._current is None or not self._current.is_alive():
                self._current = Sidecar(self._folder, self._environment)
                weakref.finalize(self, self._current.close)
            return self._current


def _plain(value: Any) -> Any:
    """The providers' SDKs keep messages and blocks as Pydantic models."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


_default: tuple[object, Ledger] | None = None


def default_ledger() -> Ledger:
    """The ledger that the command line would use here and now."""
    global _default
    place = (os.getcwd(), *map(os.environ.get, _VARIABLES))
    with starting:
        replaced = _default
        if replaced is None or replaced[0] != place:
            _default = (place, Ledger())
        assert _default
        return _default[1]


def run(job: str, **options: Unpack[RunOptions]) -> Run:
    """`with tool_ledger.run("report-2027-w01"):` starts the job in the default ledger, or resumes it."""
    return default_ledger().run(job, **options)


def current_run(tool: str | None = None) -> Run:
    """The run in which a tool that is called here is recorded."""
    call = executing.get()
    if found := active.get() or (call and call.run):
        return found
    runs = list(_signals.open_runs)
    # A new thread starts with no context. The run's own thread has one, so there this is a stranger.
    if len(runs) == 1 and threading.get_ident() not in (runs[0]._thread, threading.main_thread().ident):
        return runs[0]
    if not runs and (ledger := default_ledger())._around:
        ledger._joined = ledger._joined or ledger.join(os.environ.get("LEDGER_JOB", ""), ledger._around)
        return ledger._joined
    what = f"{tool} was called" if tool else "this code is"
    if len(runs) > 1:
        raise NoRun(
            "no_run", f"{what} outside the block of any of {len(runs)} open runs", "hand a thread `run.bind(function)`"
        )
    raise NoRun("no_run", f"{what} outside any run", "put it inside `with tool_ledger.run(job):`")
