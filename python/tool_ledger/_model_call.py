"""What the adapters share: a call that a model asked for, and what the model is told of it."""

from __future__ import annotations

import hashlib
import json
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Generic, TypeVar

from ._codec import is_serializable
from ._current import current_run
from ._execution import CallRequest, Execution, begin_dispatched
from ._flow import Flow, run_flow, run_flow_async
from ._receipt import Receipt
from ._rules import rule_for
from .errors import Failed, Held, LedgerError, ResultUnavailable

#: What the framework's handler returns.
R = TypeVar("R")


def digest(*parts: object) -> str:
    """A short name for plain data. Any other object counts only by its class, since its text may hold an address."""
    text = json.dumps(parts, default=lambda value: type(value).__name__, skipkeys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def unique_name() -> str:
    """For a reply that cannot be recognised again. Its calls are then matched by their arguments alone."""
    return uuid.uuid4().hex


class ModelCall(Generic[R]):
    """An adapter says how its framework's results are stored and shown."""

    def __init__(self, tool: str, args: Mapping[str, Any], call_id: str | None, reply: str) -> None:
        """`reply` names the model's reply: the same for all its calls, and for no other reply in the job.

        The conversation alone is not enough for that. A job can send the same one twice, and some
        providers number their calls from 0 in each reply.
        """
        run = current_run(tool)
        rule = rule_for(tool)
        # The digest keeps slashes out of the call's part, and bounds its length.
        origin = f"{reply}/{digest(call_id) if call_id else unique_name()}"
        style = run._options.get("style", "continue")
        self._request = CallRequest(run._state, rule, rule.arguments(args), call_id=call_id, origin=origin, style=style)

    def values_to_store(self, result: R) -> list[object]:
        """Candidates for the receipt's value. The first that can be encoded is stored."""
        return [result if is_serializable(result) else str(result)]

    def failure_in(self, result: R, execution: Execution) -> str | None:
        """The error that the result reports, if it is one."""
        return None

    def replayed(self, notice: str | None, value: Any) -> R:
        """Without a notice, the result is as the tool gave it."""
        raise NotImplementedError

    def not_run(self, text: str) -> R:
        raise NotImplementedError

    def perform(self, handler: Callable[[Execution], R]) -> R:
        call = run_flow(self._begin())
        if not isinstance(call, Execution):
            return call[0]
        try:
            result = call.execute(lambda: handler(call))
        except LedgerError as error:
            return self._tell_or_raise(error)
        return run_flow(self._finish(call, result))

    async def perform_async(self, handler: Callable[[Execution], Awaitable[R]]) -> R:
        call = await run_flow_async(self._begin())
        if not isinstance(call, Execution):
            return call[0]
        try:
            result = await call.execute_async(lambda: handler(call))
        except LedgerError as error:
            return self._tell_or_raise(error)
        return await run_flow_async(self._finish(call, result))

    def _begin(self) -> Flow[Execution | tuple[R]]:
        """The call to execute, or what the model gets in its place."""
        try:
            call = yield from begin_dispatched(self._request)
        except LedgerError as error:
            if error.code == "result_too_large":
                return (self.replayed(error.message, None),)
            return (self._tell_or_raise(error),)
        return (self._result_for(call),) if isinstance(call, Receipt) else call

    def _tell_or_raise(self, error: LedgerError) -> R:
        if (text := _text_for_model(error)) is None:
            raise error
        return self.not_run(text)

    def _result_for(self, receipt: Receipt) -> R:
        if receipt.status == "skipped":
            return self.not_run(receipt.notice or receipt.status)
        try:
            value = receipt.outcome()
        except ResultUnavailable as error:
            value = error.message
        except Exception as error:
            if receipt.status != "failed":
                raise  # The control-flow exception with which it ended.
            message = error.message if isinstance(error, Failed) else str(error)
            return self.not_run(f"{receipt.notice}\n{message}" if receipt.notice else message)
        return self.replayed(receipt.notice, value)

    def _finish(self, execution: Execution, result: R) -> Flow[R]:
        """Records the result, and gives what the model gets."""
        failure = self.failure_in(result, execution)
        if failure is None:
            values = self.values_to_store(result)
            yield from execution.record_result(next(filter(is_serializable, values), values[-1]))
            return result
        yield from execution.record_error_result(failure)
        # A framework's own wording of an error may leave out the way out.
        text = _text_for_model(execution.tool_error)
        return result if text is None else self.not_run(text)


def _text_for_model(error: BaseException | None) -> str | None:
    """A model can act on a hold or a conflict, be it of its own call or of one inside that."""
    if isinstance(error, Held):
        return f"held by the ledger ({error.reason}): {error.message}"
    return str(error) if isinstance(error, LedgerError) and error.code == "key_conflict" else None


def with_notice(notice: str, value: object) -> str:
    return notice if value is None else f"{notice}\nIts result:\n{value}"
