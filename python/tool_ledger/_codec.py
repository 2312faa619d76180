"""Python values as JSON, and back. JSON's own types stay as they are; the others are tagged."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ._json import TAG, NotSerializable
from .errors import UnstableValue

# Python refuses to convert much longer integers to decimal and back.
_MAX_INT_BITS = 2000


def encode(value: object, *, identity: bool = False) -> Any:
    """With `identity`, for arguments: equal values get equal JSON, which need not be decodable."""
    try:
        return to_json(value, identity)
    except NotSerializable:
        raise
    except RecursionError:
        raise NotSerializable("it contains itself, or is nested too deeply") from None
    except Exception as cause:
        raise NotSerializable(f"reading it raised {cause!r}") from cause


def to_json(value: Any, identity: bool) -> Any:
    kind = type(value)
    if kind is str or value is None or kind is bool:
        return value
    if kind is int:
        return value if value.bit_length() <= _MAX_INT_BITS else {TAG: "int", "value": hex(value)}
    if kind is float:
        return value if math.isfinite(value) else {TAG: "float", "value": repr(value)}
    if kind is list:
        return [to_json(item, identity) for item in value]
    if kind is dict and TAG not in value and all(type(name) is str for name in value):
        return {name: to_json(item, identity) for name, item in value.items()}
    from . import _tagged  # Late, because its imports would double the package's start-up.

    return _tagged.to_json(value, identity, to_json)


def decode(data: Any) -> Any:
    try:
        return from_json(data, {})
    except NotSerializable:
        raise
    except Exception as cause:
        raise NotSerializable(f"rebuilding it raised {cause!r}") from cause


def from_json(data: Any, classes: dict[str, type]) -> Any:
    """`classes` keeps the classes that were looked up for this value."""
    kind = type(data)
    if kind is list:
        return [from_json(item, classes) for item in data]
    if kind is not dict:
        return data
    if TAG not in data:
        return {name: from_json(item, classes) for name, item in data.items()}
    from . import _tagged

    return _tagged.from_json(data, classes, from_json)


def encode_or_raise(what: str, value: object, *, identity: bool = False) -> Any:
    """Like `encode`, with an error for the user that names the value as `what`."""
    try:
        return encode(value, identity=identity)
    except NotSerializable as cause:
        hint = "use plain data, a dataclass or a Pydantic model"
        hint += ", give its class a `__ledger_key__` method or, in a tool, list it in ignore_fields" if identity else ""
        raise UnstableValue("invalid_params", f"{what} cannot be recorded: {cause}", hint) from None


def is_serializable(value: object) -> bool:
    try:
        encode(value)
    except NotSerializable:
        return False
    return True


def serializable_only(attributes: Mapping[str, Any]) -> dict[str, Any]:
    from . import _tagged

    return _tagged.serializable_only(attributes, to_json)
