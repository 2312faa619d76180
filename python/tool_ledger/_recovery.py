"""Finds and claims the turns that a worker should resume."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ._flow import Flow
from ._rpc import rows, send
from ._sidecar import Sidecar
from ._start import RunOptions, StoredConfig
from .errors import LedgerError


class Recovered(NamedTuple):
    """How one recovered turn ended: with its handler's `value`, or with an `error` such as `Held`."""

    job: str
    turn: str | None
    value: Any = None
    error: Exception | None = None


def due_runs(sidecar: Sidecar, labels: Mapping[str, str] | None) -> Flow[list[str]]:
    """The last run of each turn that has an input, and has crashed or had its holds settled. Longest due first."""
    yield from rows(sidecar, "ledger.sweep", {}, None)
    runs = yield from rows(sidecar, "job.recoverable", {"by": "input", "labels": dict(labels or {})}, "runs")
    return [run["run_id"] for run in runs]


def claim(sidecar: Sidecar, run_id: str) -> Flow[tuple[str, RunOptions] | None]:
    """The job, and the options that resume that run's turn. None if another worker was first."""
    try:
        claimed = yield from send(sidecar, "job.claim", {"run_id": run_id})
    except LedgerError as error:
        if error.code in ("wrong_status", "not_found"):
            return None
        raise
    run = claimed["run"]
    options: RunOptions = {"turn": run.get("turn"), "config": StoredConfig(claimed["charter"].get("config"))}
    if claimed["workspace"]:
        options["workspace"] = claimed["workspace"]
    return run["job"], options
