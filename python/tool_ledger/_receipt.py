"""A finished call's recorded outcome, and how it is stored and given back."""

from __future__ import annotations

import contextlib
from typing import Any, Generic, TypeVar

from ._codec import decode, encode
from ._exceptions import describe, rebuild
from ._json import TAG, NotSerializable, dumps
from ._observed import mark_recorded
from ._sidecar import MAX_REQUEST_BYTES
from .errors import Failed, ResultUnavailable

T = TypeVar("T")

#: In a result: the control-flow exception with which the tool ended.
_RAISED = "$raised"
#: In an error: what the code around the tool returned after it caught the error.
_FALLBACK = "fallback"
#: In an error: the result that a model was shown for it.
_SHOWN = "shown"
#: In an error: which try it ended, if the code around the tool then tried again.
_RETRIED = "retried"


class CallResult(Generic[T]):
    """What `run.call(…, detailed=True)` returns."""

    def __init__(self, value: T, idempotency_key: str, receipt: Receipt | None = None) -> None:
        self.value = value
        self.idempotency_key = idempotency_key
        #: The function did not run: `value` is from the record.
        self.replayed = receipt is not None
        #: What to tell the model beside the value, if anything.
        self.notice = receipt.notice if receipt else None
        #: The arguments whose new values were not applied, because `key_fields` matched an earlier call.
        self.differs = receipt.differs if receipt else []
        #: `value` is what a wrapper returned in place of a failure, and that failure may have acted.
        self.unproven = receipt.unproven if receipt else False

    def __repr__(self) -> str:
        return f"CallResult(value={self.value!r}, replayed={self.replayed}, notice={self.notice!r})"


class Receipt:
    """A begin's `replay` answer."""

    def __init__(self, answer: dict[str, Any]) -> None:
        self.idempotency_key: str = answer["idempotency_key"]
        self.status: str = answer["status"]
        #: None when the very same request is made again.
        self.notice: str | None = answer.get("notice")
        self.differs: list[str] = answer.get("differs") or []
        self.unproven: bool = answer.get("unproven", False)
        self.effect: str | None = answer.get("effect")
        self._result = answer.get("result")
        self._error = answer.get("error")

    @property
    def retried_try(self) -> int:
        """Which try of a dispatched call this failure ended, if another followed. Otherwise 0."""
        number = self._error.get(_RETRIED) if self.status == "failed" and isinstance(self._error, dict) else None
        return number if isinstance(number, int) else 0

    def shown_failure(self) -> tuple[Any] | None:
        """What a model was shown for this failure, if it was given as a result."""
        if self.status == "failed" and isinstance(self._error, dict) and _SHOWN in self._error:
            with contextlib.suppress(NotSerializable):
                return (decode(self._error[_SHOWN]),)
        return None

    def outcome(self) -> Any:
        """Returns what the tool returned, or raises what it raised."""
        if self.status == "failed":
            if isinstance(self._error, dict) and _FALLBACK in self._error:
                with contextlib.suppress(NotSerializable):
                    return decode(self._error[_FALLBACK])
            raise self._exception(self._error)
        if isinstance(self._result, dict) and _RAISED in self._result and len(self._result) == 1:
            raise self._exception(self._result[_RAISED])
        try:
            if self._error is not None and self._result is None:
                raise NotSerializable(_message_in(self._error))
            return decode(self._result)
        except NotSerializable as cause:
            message = f"call {self.idempotency_key[:12]} succeeded, but its result cannot be given back: {cause}"
            raise ResultUnavailable("result_unavailable", message, self.notice) from None

    def _exception(self, stored: Any) -> BaseException:
        error = rebuild(stored)
        if error is None:
            return Failed("failed", _message_in(stored), self.notice)
        mark_recorded(error)
        add_note(error, self.notice)
        return error


def result_member(value: object) -> tuple[str, str]:
    """The member of `call.finish` for a returned value: its name and its JSON."""
    try:
        encoded = encode(value)
        if isinstance(encoded, dict) and _RAISED in encoded:
            encoded = {TAG: "dict", "value": list(encoded.items())}
        text = dumps(encoded)
        if len(text) > MAX_REQUEST_BYTES // 2:
            raise NotSerializable(f"it takes {len(text)} bytes")
    except (NotSerializable, RecursionError) as cause:
        return '"error":', dumps({"message": f"the result was not stored: {cause}"})
    return '"result":', text


def control_flow_member(error: BaseException) -> str:
    return '"result":' + dumps({_RAISED: describe(error)})


def fallback_details(value: object) -> dict[str, Any]:
    try:
        return {_FALLBACK: encode(value)}
    except NotSerializable:
        return {}


def shown_details(value: object) -> dict[str, Any]:
    stored = fallback_details(value)
    return {_SHOWN: stored[_FALLBACK]} if stored else {}


def retry_details(number: int) -> dict[str, Any]:
    return {_RETRIED: number}


def add_note(error: BaseException, note: str | None) -> None:
    if note:
        with contextlib.suppress(AttributeError):  # Python 3.10 has no notes, and a frozen exception takes none.
            error.add_note(note)  # type: ignore[attr-defined,unused-ignore]


def _message_in(stored: Any) -> str:
    return str(stored.get("message", stored) if isinstance(stored, dict) else stored)
