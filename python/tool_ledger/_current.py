"""The call and the run that the calling code is inside."""

from __future__ import annotations

import os
import threading
from contextvars import ContextVar
from typing import cast

from . import _signals
from ._execution import Execution, executing
from ._ledger import default_ledger
from ._run import Run
from ._run_state import RunState, active
from .errors import NoRun


class Call:
    """What a tool knows about its call, and may add to the record."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        #: The call's name in the ledger, the same on every attempt.
        self.idempotency_key = execution.idempotency_key
        #: Pass it on as the `Idempotency-Key`. It changes only where the provider must treat a retry as new.
        self.downstream_key = execution.downstream_key
        self.attempt = execution.attempt
        self.run = _run_of(execution.run)

    @property
    def external_id(self) -> str | None:
        """Its id in the system that it acted on."""
        return self._execution.external_id

    @external_id.setter
    def external_id(self, value: str | None) -> None:
        self._execution.external_id = value

    @property
    def cost_usd(self) -> float | None:
        return self._execution.cost_usd

    @cost_usd.setter
    def cost_usd(self, value: float | None) -> None:
        self._execution.cost_usd = value

    @property
    def outputs(self) -> list[str | os.PathLike[str]]:
        """Paths of the files that it wrote, which a resume checks or restores."""
        return self._execution.outputs

    @outputs.setter
    def outputs(self, value: list[str | os.PathLike[str]]) -> None:
        self._execution.outputs = value


#: Set by `testing.unrecorded`.
pretended: ContextVar[Call | None] = ContextVar("tool_ledger.pretended", default=None)


def current_call() -> Call:
    """The call that the surrounding tool is executing."""
    if call := pretended.get():
        return call
    execution = executing.get()
    if execution is None:
        raise NoRun("no_call", "no tool is executing here", "use current_call() in the body of a recorded tool")
    return Call(execution)


def current_run(tool: str | None = None) -> Run:
    """The run in which a tool that is called here is recorded."""
    if found := active.get():
        return _run_of(found)
    if execution := executing.get():
        return _run_of(execution.run)
    runs = list(_signals.open_runs)
    # A new thread starts with no context. The run's own thread has one, so code there without it is unrelated.
    if len(runs) == 1 and threading.get_ident() not in (runs[0].thread, threading.main_thread().ident):
        return _run_of(runs[0])
    if not runs and (enclosing := default_ledger()._enclosing_run()):
        return enclosing
    what = f"{tool} was called" if tool else "this code is"
    if len(runs) > 1:
        raise NoRun(
            "no_run", f"{what} outside the block of any of {len(runs)} open runs", "hand a thread `run.bind(function)`"
        )
    raise NoRun("no_run", f"{what} outside any run", "put it inside `with tool_ledger.run(job):`")


def _run_of(state: RunState) -> Run:
    return cast(Run, state.handle)
