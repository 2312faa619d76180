"""What the adapters share: a call that a model asked for, and what the model is told of it."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

from ._begin import ask_to_begin, claim_inner_calls, verdict_of
from ._call import Call, Receipt
from ._codec import NoForm, dumps, encode
from ._flow import Flow, Latch, drive, drive_async, open_latches
from ._ledger import current_run
from ._rules import rule_for
from .errors import Failed, Held, LedgerError, ResultUnavailable

#: What the framework's handler returns.
R = TypeVar("R")


class ModelCall(Generic[R]):
    """An adapter says how its framework's results are stored and shown."""

    #: Whether the framework can enter a finished call again, because another of its batch paused or raised.
    reenters = False

    def __init__(self, tool: str, args: Mapping[str, Any], call_id: str | None, step: Hashable) -> None:
        """`step` is the same for the calls of one model reply."""
        self._run, self._rule, self._call_id = current_run(tool), rule_for(tool), call_id
        self._style = self._run._options.get("style", "continue")
        self._args = self._rule.arguments(args)
        self._turn = (step, tool, hashlib.sha256(self._args.encode()).digest())

    def stored_forms(self, result: R) -> list[object]:
        """The value for the receipt. If it has no form, the next is tried."""
        return [result if _has_form(result) else str(result)]

    def failure_in(self, result: R, call: Call) -> str | None:
        """The error that the result reports, if it is one."""
        return None

    def replayed(self, notice: str, value: Any) -> R:
        raise NotImplementedError

    def not_run(self, text: str) -> R:
        raise NotImplementedError

    def perform(self, handler: Callable[[], R]) -> R:
        call = drive(self._begin())
        if not isinstance(call, Call):
            return call[0]
        result: R = call._execute(handler)
        drive(self._finish(call, result))
        return result

    async def perform_async(self, handler: Callable[[], Awaitable[R]]) -> R:
        call = await drive_async(self._begin())
        if not isinstance(call, Call):
            return call[0]
        result: R = await call._execute_async(handler)
        await drive_async(self._finish(call, result))
        return result

    def _begin(self) -> Flow[Call | tuple[R]]:
        """The call to execute, or what the model gets in its place."""
        try:
            begun = self._earlier_entry() or (yield from self._ask_once_a_turn())
            call = verdict_of(self._run, begun, self._style)
        except Held as held:
            return (self.not_run(f"held by the ledger ({held.reason}): {held.message}"),)
        except LedgerError as error:
            if error.code != "result_too_large":
                raise
            return (self.replayed(f"replay: {error.message}", None),)
        if self.reenters:
            self._run._entered[self._turn, self._call_id] = call if isinstance(call, Call) else begun
        if isinstance(call, Receipt):
            yield from claim_inner_calls(self._run, begun, self._style)
            return (self._shown(call),)
        call._stands_for = self._rule.tool
        return call

    def _earlier_entry(self) -> dict[str, Any] | None:
        """The receipt of this very call, if this run has finished it: the model has not asked twice."""
        earlier = self._run._entered.get((self._turn, self._call_id))
        if not isinstance(earlier, Call):
            return earlier
        if earlier._success is None:
            return None
        when, outcome = earlier._success
        notice = time.strftime(
            "replay: this call succeeded at %Y-%m-%dT%H:%M:%SZ and was not run again", time.gmtime(when)
        )
        receipt = {"verdict": "replay", "status": "succeeded", "idempotency_key": earlier.idempotency_key}
        return {**receipt, "notice": notice, **json.loads(f"{{{outcome}}}")}

    def _ask_once_a_turn(self) -> Flow[dict[str, Any]]:
        """Asking again after a replay means a repeat, but only once the model has read that replay.

        So identical calls in one reply share the first one's replay, or its warning.
        """
        turns, mine = self._run._turns, Latch()
        first = turns.setdefault(self._turn, mine)
        begun: dict[str, Any] = {} if first is mine else (yield first)
        try:
            begun = begun or (
                yield from ask_to_begin(self._run, self._rule, self._args, call_id=self._call_id, style=self._style)
            )
        finally:
            if first is mine:
                told = begun.get("verdict") == "replay" or begun.get("reason") == "diverged"
                shared = begun if told and self._style == "continue" else {}
                if not shared:
                    del turns[self._turn]
                open_latches([(mine, shared)])
        return begun

    def _shown(self, receipt: Receipt) -> R:
        if receipt.status == "skipped":
            return self.not_run(receipt.notice)
        try:
            value = receipt.outcome()
        except ResultUnavailable as error:
            value = error.message
        except Exception as error:
            if receipt.status != "failed":
                raise  # The control-flow exception with which it ended.
            return self.not_run(f"{receipt.notice}\n{error.message if isinstance(error, Failed) else error}")
        return self.replayed(receipt.notice, value)

    def _finish(self, call: Call, result: R) -> Flow[None]:
        failure = self.failure_in(result, call)
        if failure is None:
            forms = self.stored_forms(result)
            return call._returned(next(filter(_has_form, forms), forms[-1]))
        if call._swallowed is not None:
            return call._raised(call._swallowed)
        return call._finish("failed", '"error":' + dumps({"message": failure}))


def _has_form(value: object) -> bool:
    try:
        encode(value)
    except NoForm:
        return False
    return True


def with_notice(notice: str, value: object) -> str:
    return notice if value is None else f"{notice}\nIts result:\n{value}"
