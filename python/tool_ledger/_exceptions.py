"""Stores an exception as JSON, and rebuilds one that the same `except` clause catches."""

from __future__ import annotations

import contextlib
import io
from typing import Any

from . import _classes
from ._codec import decode, encode, serializable_only
from ._json import NotSerializable, valid_text
from ._observed import RECORDED_AT, message_of

_MAX_MESSAGE_CHARS = 1_000_000
#: What built-in exceptions keep outside `__dict__`.
_SLOTS = ("errno", "strerror", "filename", "filename2", "name", "path", "code", "value")


def describe(error: BaseException) -> dict[str, Any]:
    kinds = [kind for kind in type(error).__mro__ if issubclass(kind, BaseException)]
    slots = {name: getattr(error, name) for name in _SLOTS if any(name in vars(kind) for kind in _builtin(kinds))}
    attributes = {**{name: item for name, item in slots.items() if item is not None}, **vars(error)}
    attributes.pop(RECORDED_AT, None)
    form = {
        "message": valid_text(message_of(error), _MAX_MESSAGE_CHARS),
        "type": type(error).__name__,
        "classes": [_classes.name_of(kind) for kind in kinds],
        "attributes": encode(serializable_only(attributes)),
    }
    with contextlib.suppress(NotSerializable):
        form["args"] = encode(list(error.args))
    if any(kind.__name__ == "BaseExceptionGroup" for kind in kinds):
        group: Any = error
        form["args"], form["exceptions"] = [group.message], [describe(member) for member in group.exceptions]
    elif _is_validation_error(type(error)):
        invalid: Any = error
        lines = [serializable_only(line) for line in invalid.errors(include_url=False, include_context=False)]
        form["args"] = encode([invalid.title, lines])
    return form


def _builtin(kinds: list[type[BaseException]]) -> list[type[BaseException]]:
    return [kind for kind in kinds if kind.__module__ == "builtins"]


def _is_validation_error(kind: type) -> bool:
    return kind.__name__ == "ValidationError" and kind.__module__.startswith("pydantic_core")


def rebuild(form: Any) -> BaseException | None:
    """Of its own class or, if that is gone, of the nearest base. None if Python did not record it."""
    for name in form.get("classes", ()) if isinstance(form, dict) else ():
        with contextlib.suppress(Exception):
            kind = _classes.find(name)
            if issubclass(kind, BaseException):
                return _instance(kind, form)
    return None


def _decoded(form: Any, otherwise: Any) -> Any:
    try:
        return decode(form)
    except NotSerializable:
        return otherwise


def _instance(kind: Any, form: dict[str, Any]) -> BaseException:
    message = form["message"]
    args = _decoded(form.get("args", [message]), [message])
    if _is_validation_error(kind):
        return _validation_error(kind, *args)
    if "exceptions" in form:
        args.append([rebuild(member) for member in form["exceptions"]])
    attributes = {name: _decoded(item, None) for name, item in form["attributes"].items()}
    error = _construct(kind, args, attributes)
    if valid_text(message_of(error), _MAX_MESSAGE_CHARS) == message:
        return error
    # Its `__str__` needs something that was not stored.
    body = {"__str__": lambda _: message, "__module__": kind.__module__, "__qualname__": f"{kind.__qualname__} "}
    return _construct(type(kind.__name__, (kind,), body), args, attributes)


def _construct(kind: Any, args: list[Any], attributes: dict[str, Any]) -> BaseException:
    """Without the class's own `__init__`, whose parameters are unknown."""
    base: Any = _builtin([base for base in kind.__mro__ if issubclass(base, BaseException)])[0]
    error: BaseException = base.__new__(kind, *args)
    with contextlib.suppress(TypeError):
        base.__init__(error, *args)
    error.args = tuple(args)
    if any(_classes.name_of(base) == "urllib.error:HTTPError" for base in kind.__mro__):
        # It forwards unknown attributes to its body, and breaks without one.
        kind.__init__(error, attributes.get("url"), attributes.get("code"), attributes.get("msg"), {}, io.BytesIO())
    for name, item in attributes.items():
        with contextlib.suppress(AttributeError, TypeError):
            object.__setattr__(error, name, item)
    with contextlib.suppress(AttributeError, KeyError):
        object.__setattr__(error, "request", attributes["response"].request)
    return error


def _validation_error(kind: Any, title: str, lines: list[dict[str, Any]]) -> BaseException:
    from pydantic_core import PydanticCustomError

    details = [
        {"type": PydanticCustomError(line["type"], line["msg"]), "loc": line["loc"], "input": line.get("input")}
        for line in lines
    ]
    error: BaseException = kind.from_exception_data(title, details)
    return error
