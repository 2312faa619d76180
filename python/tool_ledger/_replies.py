"""One request to a model: it gets the recorded reply, or its reply is recorded."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from . import _tracing
from ._codec import decode, encode
from ._current import current_run
from ._flow import Flow
from ._json import TAG, NotSerializable, dumps, valid_text, without_none
from ._langgraph import current_task
from ._request_json import request_json
from ._rpc import result_of
from ._rules import RULES
from ._run_state import RunState
from ._sidecar import MAX_REQUEST_BYTES, Request
from ._start import print_notice
from ._usage import Usage, member, read_usage
from .errors import NoRun

Cost = Callable[[Usage], float | None]

#: Under this name an adapter keeps a reply's name in the framework's own message, which a checkpoint then stores.
REPLY_NAME = "ledger_reply"

_MAX_NAME_CHARS = 160

#: A recorded model call is under way here, so one inside it is the same call.
is_asking: ContextVar[bool] = ContextVar("tool_ledger.asking", default=False)


def run_to_record_in() -> RunState | None:
    """For an adapter. Outside a run its model works as it would without the ledger, and only its tools refuse."""
    try:
        return None if is_asking.get() else current_run()._state
    except NoRun:
        return None


def _without_unset(form: Any) -> Any:
    """Most fields of an SDK's objects are empty, and would take more room than the reply does."""
    if type(form) is list:
        return [_without_unset(item) for item in form]
    if type(form) is not dict:
        return form
    if form.get(TAG) == "model":
        given = set(form["$set"])
        form = {name: item for name, item in form.items() if item is not None or name in given}
        if given == {name for name in form if name[:1] != "$"}:
            del form["$set"]
    return {name: _without_unset(item) for name, item in form.items()}


class Exchange:
    """A request and its reply."""

    def __init__(self, run: RunState, name: str, request: object, cost: Cost | None, is_strict: bool = False) -> None:
        """`is_strict` is for a request that the user has put together, and so can mend."""
        self.run = run
        self._name = valid_text(name, _MAX_NAME_CHARS)
        self._request = request_json(name, request, is_strict)
        named = member(request, "model")
        # An adapter names its exchange after the model.
        self._model = named if isinstance(named, str) else None if is_strict else name
        self._cost = cost
        self._ticket: object = None
        self._origin: str | None = None
        self._span: Any = None
        #: The first part of the origin of each tool call in the reply. Empty until the reply is known.
        self.reply_key = ""

    def begin(self) -> Flow[tuple[Any] | None]:
        """The recorded reply, if there is one. Otherwise ask the model, then `finish`."""
        task = current_task()
        self._origin = task.model_origin(self._name) if task else None
        kept = task.invocation.kept_origins if task else None
        members = without_none(run_id=self.run.run_id, name=self._name, origin=self._origin, kept_origins=kept or None)
        params = f'{dumps(members)[:-1]},"request":{self._request}}}'
        answer = result_of((yield Request(self.run.sidecar(), "model.begin", params)))
        self._ticket = answer["ticket"]
        self._span = _tracing.start(
            "chat", self._model or self._name, {"gen_ai.request.model": self._model, "tool_ledger.job": self.run.job}
        )
        if not (recorded := answer["recorded"]):
            return None
        try:
            reply = decode(recorded["reply"])
        except NotSerializable as cause:
            print_notice(f"{self._name} is asked again, since its recorded reply cannot be given back: {cause}")
            return None
        self.reply_key = recorded["reply_key"]
        self._end_span({"tool_ledger.verdict": "replay"})
        return (reply,)

    @contextlib.contextmanager
    def asking(self) -> Iterator[None]:
        """Around the code that talks to the model. It must not be left by a `yield`."""
        token = is_asking.set(True)
        try:
            with _tracing.as_current(self._span):
                yield
        except (StopIteration, StopAsyncIteration):
            raise
        except BaseException as error:
            self.abandon(error)
            raise
        finally:
            with contextlib.suppress(ValueError):  # A coroutine is collected in another context.
                is_asking.reset(token)

    def abandon(self, error: BaseException | None = None) -> None:
        """No whole reply will come."""
        _tracing.end(self._span, error)
        self._span = None

    def stored_form(self, reply: object) -> str | None:
        """Its JSON, if it has one."""
        try:
            return dumps(_without_unset(encode(reply)))
        except NotSerializable as cause:
            print_notice(f"the reply of {self._name} cannot be stored, so a resume asks again: {cause}")
            return None

    def finish(self, reply: object) -> Flow[None]:
        return self.record(self.stored_form(reply), *read_usage(reply, [reply]))

    def record(self, stored: str | None, usage: Usage, cost_usd: float | None) -> Flow[None]:
        """With no `stored` form, only the usage counts."""
        try:
            if self._cost and (priced := self._cost(usage)) is not None:
                if not 0 <= float(priced) < float("inf"):
                    raise ValueError(f"the cost function of {self._name} returned {priced!r}, which is no price")
                cost_usd = float(priced)
        finally:
            # A faulty cost function must not lose a reply that has been paid for.
            yield from self._send_finish(stored, usage, cost_usd)

    def _send_finish(self, stored: str | None, usage: Usage, cost_usd: float | None) -> Flow[None]:
        tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        model = usage.model and valid_text(usage.model, _MAX_NAME_CHARS)
        attributes = {f"gen_ai.usage.{name}": count for name, count in tokens.items()}
        self._end_span({**attributes, "gen_ai.response.model": model, "tool_ledger.verdict": "execute"})
        rules = [rule.members for rule in list(RULES.values()) if rule.members.get("secret_fields")]
        members = without_none(
            run_id=self.run.run_id, ticket=self._ticket, origin=self._origin, model=model, cost_usd=cost_usd
        )
        params = dumps({**members, "usage": tokens, "rules": rules})
        if stored is not None and len(stored) < MAX_REQUEST_BYTES // 2:
            params = f'{params[:-1]},"reply":{stored}}}'
        self.reply_key = result_of((yield Request(self.run.sidecar(), "model.finish", params)))["reply_key"]

    def _end_span(self, attributes: dict[str, object]) -> None:
        _tracing.annotate(self._span, attributes)
        self.abandon()
