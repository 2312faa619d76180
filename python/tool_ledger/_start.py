"""Starts a run."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from . import _tracing
from ._codec import encode_or_raise
from ._flow import Flow, Sleep, run_flow
from ._json import dumps, without_none
from ._rpc import send, send_with_probes
from ._rules import RULES
from ._sidecar import Request, Sidecar
from .errors import LedgerError, Refused

# A killed program's sidecar needs a moment to notice, and until then the run is live.
_LIVE_RUN_GRACE_S = 0.5
_MAX_SETTLE_WAIT_S = 60


class RunOptions(TypedDict, total=False):
    """The params of `run.start`. `resume_from` is its `from`."""

    mode: Literal["incremental", "resume-only", "clean"]
    style: Literal["replay", "continue"]
    resume_from: str
    turn: str
    goal: str
    config: object
    workspace: str | os.PathLike[str]
    provider_session_id: str
    trace_id: str
    max_retries: int
    retry_failed: bool
    if_done: Literal["skip", "again"]
    if_live: Literal["refuse", "wait"]
    wait_ms: int
    input: object
    labels: Mapping[str, str]
    lease_s: float
    takeover: bool
    force: bool


class StoredConfig(NamedTuple):
    """An earlier run's config, which is encoded already."""

    form: object


def start(sidecar: Sidecar, job: str, options: RunOptions) -> Flow[dict[str, Any]]:
    params = without_none(**options, job=job, rules=_all_rules())
    params["trace_id"] = params.get("trace_id") or _tracing.trace_id()
    params["from"] = params.pop("resume_from", None)
    config = params.get("config")
    params["config"] = (
        config.form if isinstance(config, StoredConfig) else encode_or_raise("the config", config, identity=True)
    )
    params["input"] = encode_or_raise("the input", params.get("input"))
    params["labels"] = dict(params.get("labels", {}))
    params["workspace"] = os.path.abspath(params["workspace"]) if "workspace" in params else None
    deadline = time.monotonic() + _LIVE_RUN_GRACE_S

    def abandon(request: Request) -> None:
        threading.Thread(target=_interrupt_abandoned_start, args=(sidecar, request), daemon=True).start()

    while True:
        try:
            started = yield from send_with_probes(sidecar, "run.start", dumps(params)[:-1], True, abandon)
            break
        except Refused as refusal:
            if refusal.code != "run_live" or time.monotonic() > deadline:
                raise
        yield Sleep(_LIVE_RUN_GRACE_S / 25)
    for notice in started["notices"]:
        print_notice(notice)
    return dict(started)


def wait_for_probes(sidecar: Sidecar, run_id: str, decisions: list[dict[str, Any]]) -> Flow[list[dict[str, Any]]]:
    """A probe's "no" counts only after a while. Waiting for that spares the user a hold and a second resume."""
    settles_at = max((decision["evidence"].get("settles_at") or "" for decision in decisions), default="")
    if not settles_at or (seconds := _seconds_until(settles_at)) > _MAX_SETTLE_WAIT_S:
        return decisions
    print_notice(f"waiting {seconds:.0f} s to ask the probe again")
    yield Sleep(seconds + 0.01)
    params = dumps({"run_id": run_id, "rules": _all_rules()})
    found = yield from send_with_probes(sidecar, "run.reconcile", params[:-1], True, lambda _: None)
    return list({decision["idempotency_key"]: decision for decision in decisions + found["decisions"]}.values())


def _all_rules() -> list[dict[str, Any]]:
    return [rule.members for rule in list(RULES.values())]


def _interrupt_abandoned_start(sidecar: Sidecar, start: Request) -> None:
    with contextlib.suppress(LedgerError):
        if started := start.wait().get("result"):
            run_flow(send(sidecar, "run.interrupt", {"run_id": started["run_id"], "reason": "cancelled as it started"}))


def _seconds_until(moment: str) -> float:
    from datetime import datetime

    return max(0.0, datetime.fromisoformat(moment.replace("Z", "+00:00")).timestamp() - time.time())


def print_notice(notice: str) -> None:
    print(f"ledger: {notice}", file=sys.stderr)
