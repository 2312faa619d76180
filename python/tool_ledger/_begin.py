"""Asks whether a call may run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._call import Call, Receipt, executing, release
from ._codec import dumps, valid_text
from ._flow import Flow
from ._rpc import ask_with_probes, query
from ._rules import Rule, rule_for
from .errors import Held, LedgerError

if TYPE_CHECKING:
    from ._run import Run

# How long a diverged call waits for parallel callers to ask for the older calls.
_LAPSE_WAIT_MS = 2000
_MAX_ID_CHARS = 160
#: With the outer call's key, the `call_id` of a call that another tool made.
_INSIDE = "inside call "
_MASK = "[masked]"


def begin(run: Run, rule: Rule, args: str, key: str | None, call_id: str | None = None) -> Flow[Call | Receipt]:
    """For a call that code makes. Inside another tool, it has that call's style."""
    outer, style = executing.get(), None
    if outer is not None and outer.run is run:
        call_id, style = call_id or _INSIDE + outer.idempotency_key, outer._style
    begun = yield from ask_to_begin(run, rule, args, key=key, call_id=call_id, style=style)
    if begun["verdict"] == "replay":
        yield from claim_inner_calls(run, begun, style)
    return verdict_of(run, begun, style)


def ask_to_begin(run: Run, rule: Rule, args: str, **more: str | None) -> Flow[dict[str, Any]]:
    """`args` is JSON, and `more` has the begin's `key`, `call_id` and `style`."""
    if run._abandoned or run._signal:
        yield from run._catch_up()
    params = f'{{"run_id":"{run.run_id}",{rule.in_begin},"wait_ms":{_LAPSE_WAIT_MS},"args":{args}'
    for name, text in more.items():
        if text is not None:
            params += f',"{name}":{dumps(valid_text(text, _MAX_ID_CHARS) if name == "call_id" else text)}'
    begun: dict[str, Any] = yield from ask_with_probes(
        run._sidecar(), "call.begin", params, rule.has_probe, run._abandoned.append
    )
    return begun


def verdict_of(run: Run, begun: dict[str, Any], style: str | None) -> Call | Receipt:
    key = begun["idempotency_key"]
    if begun["verdict"] == "hold":
        raise Held(begun["reason"], begun["message"], key)
    run._paused.discard(key)
    run._unwanted.discard(key)
    return Call(run, begun, style) if begun["verdict"] == "execute" else Receipt(begun)


def claim_inner_calls(run: Run, replayed: dict[str, Any], style: str | None) -> Flow[None]:
    """Asks for the writes that a replayed tool made, since its body will not.

    Left unasked for, each would pass for the next identical write, or have the next new one held as diverged.
    """
    if (style or run._style) != "replay":
        return
    if run._inner_calls is None:
        by_outer: dict[str | None, list[dict[str, Any]]] = {}
        for call in (yield from _inner_writes(run)) if run._may_inherit else ():
            if call["status"] in ("succeeded", "skipped", "failed") and not (call.get("retry_due") or call["key"]):
                by_outer.setdefault(call["call_id"], []).append(call)
        if run._inner_calls is None:  # A parallel caller may have been first.
            run._inner_calls = by_outer
    for call in run._inner_calls.pop(_INSIDE + replayed["idempotency_key"], ()):
        begun = yield from ask_to_begin(run, rule_for(call["tool"]), dumps(call["args"]), style=style)
        if begun["verdict"] == "replay":
            yield from claim_inner_calls(run, begun, style)
        elif begun["verdict"] == "execute":
            run._unwanted.add(begun["idempotency_key"])
            yield from release(run, begun["idempotency_key"], "not started: an identical call took its receipt")


def _inner_writes(run: Run) -> Flow[list[dict[str, Any]]]:
    filters = {"job": run.job, "call_id_prefix": _INSIDE, "writes": True, "current_lineage": True}
    try:
        return (yield from query(run._sidecar(), {**filters, "reveal": True}, None))
    except LedgerError as error:
        if error.code != "forbidden":
            raise
    # A service shows an agent no secrets, and a call cannot be asked for by masked arguments.
    calls = yield from query(run._sidecar(), filters, None)
    return [call for call in calls if _MASK not in dumps(call["args"])]
