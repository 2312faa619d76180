"""What the adapters share: a call that a model asked for, and what the model is told of it."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, NoReturn, TypeVar

from . import _tracing
from ._codec import is_serializable
from ._current import current_run
from ._execution import CallRequest, Execution, begin, begin_dispatched
from ._flow import Flow, Latch, open_latches, run_flow, run_flow_async
from ._json import digest
from ._ledger_tools import OnHold, definitions
from ._receipt import Receipt
from ._rules import Rule, rule_for
from .errors import Failed, Held, LedgerError, ResultUnavailable, SidecarError, UnrecordedToolWarning

#: What the framework's handler returns.
R = TypeVar("R")


def unique_name() -> str:
    """For a reply that is not recorded. By its start, the ledger knows that no other reply has that name."""
    return f"unique-{os.urandom(16).hex()}"


def origin_of(reply: str, call_id: str | None) -> str:
    # The digest keeps slashes out of the call's part, and bounds its length.
    return f"{reply}/{digest(call_id)[:16] if call_id else unique_name()}"


def warn_of_unrecorded(tools: Iterable[str], stacklevel: int = 3) -> None:
    if names := ", ".join(tools):
        message = f"the ledger cannot see calls of {names}, so a resume may repeat what they did"
        warnings.warn(message, UnrecordedToolWarning, stacklevel)


class ModelCall(Generic[R]):
    """An adapter says how its framework's results are stored and shown, and how it pauses."""

    #: In place of the rule that is declared for the tool's name.
    rule: Rule | None = None

    def __init__(self, tool: str, args: Mapping[str, Any], call_id: str | None, reply: str, on_hold: OnHold) -> None:
        """`reply` names the model's reply: the same for all its calls, and for no other reply in the job.

        The conversation alone is not enough for that. A job can send the same one twice, and some
        providers number their calls from 0 in each reply.
        """
        run = current_run(tool)
        self.args = args
        self._run = run._state
        self._tool = tool
        self._reply = reply
        self._origin = origin_of(reply, call_id)
        self._tells = on_hold == "tell"
        self._is_ledger_tool = self._tells and tool in definitions()
        self._under_way = Latch()
        rule = Rule(tool, {"effect": "read"}) if self._is_ledger_tool else self.rule or rule_for(tool)
        args = rule.converted(args)
        self._request = CallRequest(
            self._run,
            rule,
            rule.arguments(args),
            needs_approval=rule.needs_approval(args),
            key=rule.key_for(args),
            call_id=call_id,
            origin=self._origin,
            style=run._options.get("style", "continue"),
            reader="model_with_tools" if self._tells else "model",
            kept_origins=self.kept_origins(),
        )

    def kept_origins(self) -> Iterable[str]:
        """The origins of the earlier calls whose results are in the conversation. It is read only on a resume."""
        return ()

    def values_to_store(self, result: R) -> list[object]:
        """Candidates for the receipt's value. The first that can be encoded is stored."""
        return [result if is_serializable(result) else str(result)]

    def failure_in(self, result: R, execution: Execution) -> str | None:
        """The error that the result reports, if it is one."""
        return None

    def replayed(self, notice: str | None, value: Any) -> R:
        """Without a notice, the result is as the tool gave it."""
        raise NotImplementedError

    def replayed_failure(self, value: Any) -> R:
        """The result, exactly as it was, for which `value` was stored. Else the next request would be a new one."""
        return self.not_run(value)

    def not_run(self, text: str) -> R:
        raise NotImplementedError

    def pause(self, hold: Held) -> NoReturn:
        """Stops the agent, with no result for this call."""
        raise hold

    def perform(self, handler: Callable[[Execution], R]) -> R:
        with self._performing() as span:
            try:
                call = run_flow(self._begin())
                if not isinstance(call, Execution):
                    return call[0]
                return run_flow(self._finish(call, call.execute(lambda: handler(call)), span))
            except LedgerError as error:
                outcome = run_flow(self._tell_or_wait(error))
        return self.pause(outcome) if isinstance(outcome, Held) else outcome[0]

    async def perform_async(self, handler: Callable[[Execution], Awaitable[R]]) -> R:
        with self._performing() as span:
            try:
                call = await run_flow_async(self._begin())
                if not isinstance(call, Execution):
                    return call[0]
                return await run_flow_async(self._finish(call, await call.execute_async(lambda: handler(call)), span))
            except LedgerError as error:
                outcome = await run_flow_async(self._tell_or_wait(error))
        return self.pause(outcome) if isinstance(outcome, Held) else outcome[0]

    @contextlib.contextmanager
    def _performing(self) -> Iterator[Any]:
        self._run.calls_under_way[self._under_way] = self._reply
        try:
            with _tracing.tool_span(self._tool) as span:
                yield span
        finally:
            self._leave()

    def _leave(self) -> None:
        self._run.calls_under_way.pop(self._under_way, None)
        open_latches([(self._under_way, True)])

    def _begin(self) -> Flow[Execution | tuple[R]]:
        """The call to execute, or what the model gets in its place."""
        if self._is_ledger_tool:
            return ((yield from self._answer_ledger_tool()),)
        try:
            call = yield from begin_dispatched(self._request)
        except LedgerError as error:
            if error.code == "result_too_large":
                return (self.replayed(error.message, None),)
            raise
        self._run.known_origins.add(self._origin)
        return (self._result_for(call),) if isinstance(call, Receipt) else call

    def _answer_ledger_tool(self) -> Flow[R]:
        # A decision is recorded as a call, or the replay of its reply would decide a later doubt unseen.
        call = None if definitions()[self._tool]["read_only"] else (yield from begin(self._request))
        if isinstance(call, Receipt):
            text, is_error = call.outcome()
        else:
            try:
                text = (yield from self._run.send("tools.call", name=self._tool, args=dict(self.args)))["text"]
                is_error = False
            except SidecarError:
                raise
            except LedgerError as error:
                text, is_error = str(error), True
            if call:
                yield from call.record_result([text, is_error])
        return self.not_run(text) if is_error else self.replayed(None, text)

    def _tell_or_wait(self, error: LedgerError) -> Flow[Held | tuple[R]]:
        """What the model gets, or the hold to pause for. The error is of its own call, or of one inside that."""
        if error.code == "key_conflict":
            return (self.not_run(str(error)),)
        if not isinstance(error, Held):
            raise error
        # A twin that is running needs no decision either.
        if self._tells or error.is_warning or error.reason == "running":
            return (self.not_run(f"held by the ledger ({error.reason}): {error.message}"),)
        # A framework that stops cancels the reply's other calls, which would leave them in doubt.
        self._leave()
        while others := [latch for latch, reply in list(self._run.calls_under_way.items()) if reply == self._reply]:
            yield others[0]
        return error

    def _result_for(self, receipt: Receipt) -> R:
        if receipt.status == "skipped":
            return self.not_run(receipt.notice or "skipped: it was decided that this call is not needed")
        if receipt.notice is None and (shown := receipt.shown_failure()):
            return self.replayed_failure(shown[0])
        try:
            value = receipt.outcome()
        except ResultUnavailable as error:
            value = error.message
        except Exception as error:
            # The very same request gets the exception that its framework had, as does control flow.
            if receipt.status != "failed" or not (receipt.notice or isinstance(error, Failed)):
                raise
            message = error.message if isinstance(error, Failed) else str(error)
            return self.not_run(f"{receipt.notice}\n{message}" if receipt.notice else message)
        return self.replayed(receipt.notice, value)

    def _finish(self, execution: Execution, result: R, span: Any) -> Flow[R]:
        """Records the result, and gives what the model gets."""
        failure = self.failure_in(result, execution)
        values = self.values_to_store(result)
        value = next(filter(is_serializable, values), values[-1])
        if failure is None:
            yield from execution.record_result(value)
        else:
            yield from execution.record_error_result(failure, value)
        error = execution.tool_error
        # A framework's own wording of these would leave out the way out, or hide a pause.
        if isinstance(error, Held) or (isinstance(error, LedgerError) and error.code == "key_conflict"):
            raise error
        if error or failure is not None:
            _tracing.mark_failed(span, type(error).__name__ if error else "tool_error")
        return result


def with_notice(notice: str, value: object) -> str:
    return notice if value is None else f"{notice}\nIts result:\n{value}"
