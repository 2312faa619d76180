"""A ledger, in which runs are started."""

from __future__ import annotations

import inspect
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from ._client import Client, Location
from ._flow import Flow, run_flow, run_flow_async
from ._recovery import Recovered, claim, due_runs
from ._run import Run
from ._sidecar import spawn_lock
from ._start import RunOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

_VARIABLES = (
    "LEDGER_DB",
    "LEDGER_HOME",
    "LEDGER_POLICY",
    "LEDGER_TOKEN",
    "LEDGER_KEY_FILE",
    "LEDGER_BIN",
    "LEDGER_RUN_ID",
)


class Ledger(Client):
    """A file, a PostgreSQL database or a service. What is left out is found as the command line finds it."""

    def __init__(self, db: Location | None = None, *, policy: Location | None = None, token: str | None = None) -> None:
        super().__init__(db, policy=policy, token=token)
        #: The run that `ledger run` started around this program.
        self._enclosing_run_id = None if db else os.environ.get("LEDGER_RUN_ID")
        self._joined: Run | None = None

    def __enter__(self) -> Ledger:
        return self

    async def __aenter__(self) -> Ledger:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def run(self, job: str, **options: Unpack[RunOptions]) -> Run:
        """A run of the job: its first, or a resume. Under `ledger run` of the same job, that run."""
        joins = self._enclosing_run_id if job == self._environment.get("LEDGER_JOB") else None
        return Run(self, job, options, joins)

    def join(self, job: str, run_id: str) -> Run:
        """Another process's run, for a worker. Its block records tools in it, and does not end it."""
        return Run(self, job, {}, run_id)

    def recover(
        self, handler: Callable[[Run], object], *, limit: int | None = None, **options: Unpack[RunOptions]
    ) -> list[Recovered]:
        """Resumes, one after another, the turns with an `input` that crashed or whose holds are settled.

        `handler(run)` is the body of each run's block. `labels` picks the jobs; the other options are those of `run`.
        """
        if inspect.iscoroutinefunction(handler):
            raise TypeError("this handler is async; use `await ledger.arecover(handler)`")
        recovered: list[Recovered] = []
        for run_id in run_flow(due_runs(self._sidecar(), options.get("labels"))):
            if len(recovered) == limit:
                break
            if run := run_flow(self._claimed_run(run_id, options)):
                try:
                    with run:
                        value = handler(run)
                    recovered.append(Recovered(run.job, run.turn, value))
                except Exception as error:
                    recovered.append(Recovered(run.job, run.turn, error=error))
        return recovered

    async def arecover(
        self, handler: Callable[[Run], Awaitable[object]], *, limit: int | None = None, **options: Unpack[RunOptions]
    ) -> list[Recovered]:
        recovered: list[Recovered] = []
        for run_id in await run_flow_async(due_runs(self._sidecar(), options.get("labels"))):
            if len(recovered) == limit:
                break
            if run := await run_flow_async(self._claimed_run(run_id, options)):
                try:
                    async with run:
                        value = await handler(run)
                    recovered.append(Recovered(run.job, run.turn, value))
                except Exception as error:
                    recovered.append(Recovered(run.job, run.turn, error=error))
        return recovered

    def _claimed_run(self, run_id: str, options: RunOptions) -> Flow[Run | None]:
        if claimed := (yield from claim(self._sidecar(), run_id)):
            job, stored = claimed
            return Run(self, job, {**stored, **options})
        return None

    def _enclosing_run(self) -> Run | None:
        if self._joined is None and self._enclosing_run_id:
            self._joined = self.join(self._environment.get("LEDGER_JOB", ""), self._enclosing_run_id)
        return self._joined


#: With the working directory and the variables that it was found by.
_default: tuple[object, Ledger] | None = None


def default_ledger() -> Ledger:
    """The ledger that the command line would use here and now."""
    global _default
    settings = (os.getcwd(), *map(os.environ.get, _VARIABLES))
    with spawn_lock:
        # The name keeps a replaced ledger alive until the lock is released, since closing it can wait.
        replaced = _default
        if replaced is None or replaced[0] != settings:
            _default = (settings, Ledger())
        assert _default
        return _default[1]


def run(job: str, **options: Unpack[RunOptions]) -> Run:
    """`with tool_ledger.run("report-2027-w01"):` starts the job in the default ledger, or resumes it."""
    return default_ledger().run(job, **options)
