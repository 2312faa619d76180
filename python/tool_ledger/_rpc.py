"""Sends operations to the sidecar, and runs the probes that they need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._flow import Flow
from ._json import dumps, without_none
from ._probes import ProbeStep
from ._sidecar import Request, Sidecar
from .errors import from_wire


def result_of(answer: dict[str, Any]) -> Any:
    if "error" in answer:
        raise from_wire(answer["error"]["data"])
    return answer["result"]


def send(sidecar: Sidecar, method: str, params: dict[str, Any]) -> Flow[Any]:
    return result_of((yield Request(sidecar, method, dumps(params))))


def send_with_probes(
    sidecar: Sidecar, method: str, params: str, probes: bool, abandon: Callable[[Request], None]
) -> Flow[Any]:
    """`params` lacks its closing brace. `abandon` gets a request that was sent, but whose caller has left."""
    reports: list[dict[str, Any]] = []
    while True:
        request = Request(
            sidecar, method, f'{params},"evidence":{{"probes":{dumps(reports)}}}}}' if probes else params + "}"
        )
        try:
            answer = yield request
        except BaseException:
            if request.sent and not sidecar.ended:
                abandon(request)
            raise
        if "result" in answer or not (needs := answer["error"]["data"].get("needs")):
            return result_of(answer)
        for need in needs:
            reports.append((yield ProbeStep(need["probe"])))


def rows(
    sidecar: Sidecar, method: str, params: dict[str, Any], name: str | None, limit: int | None = None
) -> Flow[list[dict[str, Any]]]:
    """The list of that name from all pages, up to `limit`. With no name, the pages are only asked for."""
    found: list[dict[str, Any]] = []
    cursor = None
    while limit is None or len(found) < limit:
        wanted = None if limit is None else min(limit - len(found), 2**31)
        page = yield from send(sidecar, method, {**params, **without_none(limit=wanted, cursor=cursor)})
        found += page[name] if name else ()
        if not (cursor := page["next_cursor"]):
            break
    return found
