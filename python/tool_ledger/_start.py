"""Starts a run."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from typing import Any, Literal, TypedDict

from ._codec import dumps
from ._flow import Flow, Pause, drive
from ._rpc import ask, ask_with_probes, members, stored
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
    goal: str
    config: object
    workspace: str | os.PathLike[str]
    provider_session_id: str
    trace_id: str
    max_retries: int
    retry_failed: bool
    if_done: Literal["skip", "again"]
    takeover: bool
    force: bool


def start(sidecar: Sidecar, job: str, options: RunOptions) -> Flow[dict[str, Any]]:
    params = members(**options, job=job, rules=_all_rules())
    params["from"] = params.pop("resume_from", None)
    params["config"] = stored("the config", params.get("config"), identity=True)
    params["workspace"] = os.path.abspath(params["workspace"]) if "workspace" in params else None
    patience = time.monotonic() + _LIVE_RUN_GRACE_S

    def abandon(request: Request) -> None:
        threading.Thread(target=_interrupt_unentered, args=(sidecar, request), daemon=True).start()

    while True:
        try:
            started = yield from ask_with_probes(sidecar, "run.start", dumps(params)[:-1], True, abandon)
            break
        except Refused as refusal:
            if refusal.code != "run_live" or time.monotonic() > patience:
                raise
        yield Pause(_LIVE_RUN_GRACE_S / 25)
    for notice in started["notices"]:
        _say(notice)
    return dict(started)


def settled(sidecar: Sidecar, run_id: str, decisions: list[dict[str, Any]]) -> Flow[list[dict[str, Any]]]:
    """A probe's "no" counts only after a while. Waiting for that spares the user a hold and a second resume."""
    settles_at = max((decision["evidence"].get("settles_at") or "" for decision in decisions), default="")
    if not settles_at or (seconds := _seconds_until(settles_at)) > _MAX_SETTLE_WAIT_S:
        return decisions
    _say(f"waiting {seconds:.0f} s to ask the probe again")
    yield Pause(seconds + 0.01)
    params = dumps({"run_id": run_id, "rules": _all_rules()})
    found = yield from ask_with_probes(sidecar, "run.reconcile", params[:-1], True, lambda _: None)
    return list({decision["idempotency_key"]: decision for decision in decisions + found["decisions"]}.values())


def _all_rules() -> list[dict[str, Any]]:
    return [rule.members for rule in list(RULES.values())]


def _interrupt_unentered(sidecar: Sidecar, start: Request) -> None:
    with contextlib.suppress(LedgerError):
        if started := start.wait().get("result"):
            drive(ask(sidecar, "run.interrupt", {"run_id": started["run_id"], "reason": "cancelled as it started"}))


def _seconds_until(moment: str) -> float:
    from datetime import datetime

    return max(0.0, datetime.fromisoformat(moment.replace("Z", "+00:00")).timestamp() - time.time())


def _say(notice: str) -> None:
    print(f"ledger: {notice}", file=sys.stderr)
