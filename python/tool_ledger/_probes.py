"""Asks Python functions whether cut-off calls happened."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from ._codec import decode, encode
from ._json import NotSerializable, dumps


class Happened:
    """A probe's yes, with the result that the call's replay returns."""

    def __init__(self, result: object = None) -> None:
        self.result = result


class CutOffCall:
    """What a probe is asked about. Records among `args` are dicts, and secret fields are digests."""

    def __init__(self, view: dict[str, Any]) -> None:
        self.idempotency_key: str = view["idempotency_key"]
        #: The key that the attempt was given to pass on.
        self.downstream_key: str = view["downstream_key"]
        self.job: str = view["job"]
        self.tool: str = view["tool"]
        self.attempt: int = view["attempt"]
        self.started_at: str = view["started_at"]
        self.args: dict[str, Any] = decode(view["args"])


#: `Happened` or True, False if it did not happen, None if the probe cannot tell.
Finding = Happened | bool | None
Probe = Callable[[CutOffCall], Finding | Awaitable[Finding]]

#: By the name that a tool's rule gives.
PROBES: dict[str, Probe] = {}


class ProbeStep:
    """Waiting for it runs one probe, and gives the report for the ledger."""

    def __init__(self, need: dict[str, Any]) -> None:
        self._need = need

    def wait(self) -> dict[str, Any]:
        try:
            finding = self._ask()
            return self._report(_await_in_thread(finding) if inspect.isawaitable(finding) else finding)
        except Exception as error:
            return self._cannot_tell(error)

    async def wait_async(self) -> dict[str, Any]:
        import asyncio

        try:
            finding = await asyncio.to_thread(self._ask)
            return self._report(await finding if inspect.isawaitable(finding) else finding)
        except Exception as error:
            return self._cannot_tell(error)

    def _ask(self) -> object:
        probe = PROBES.get(self._need["probe"])
        return None if probe is None else probe(CutOffCall(self._need["call"]))

    def _report(self, finding: object) -> dict[str, Any]:
        output = ""
        if isinstance(finding, Happened):
            with contextlib.suppress(NotSerializable):  # It happened all the same.
                output = dumps(encode(finding.result))
        elif not (finding is None or isinstance(finding, bool)):
            raise TypeError(f"a probe returns Happened(result), True, False or None, not a {type(finding).__name__}")
        call = self._need["call"]
        return {
            "idempotency_key": call["idempotency_key"],
            "attempt": call["attempt"],
            "asked_at": self._need["asked_at"],
            "answer": "cannot_tell" if finding is None else "yes" if finding else "no",
            "output": output,
        }

    def _cannot_tell(self, error: Exception) -> dict[str, Any]:
        import logging

        # Only the class and place: a message can quote a secret, and only the ledger knows how to mask one.
        trace = error.__traceback__
        while trace and trace.tb_next:
            trace = trace.tb_next
        place = f" at {trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else ""
        words = "the probe of %s cannot tell: %s%s. A probe returns Happened(result), True, False or None."
        logging.getLogger("tool_ledger").warning(words, self._need["call"]["tool"], type(error).__name__, place)
        return self._report(None)


def _await_in_thread(awaitable: Awaitable[object]) -> object:
    """In a thread of its own, since this one may be running an event loop."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def awaited() -> object:
        return await awaitable

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, awaited()).result()
