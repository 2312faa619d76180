"""Python values as JSON, and back. JSON's own types stay as they are; the others are tagged."""

from __future__ import annotations

import json
import math
from typing import Any

TAG = "$py"
# Python refuses to convert much longer integers to decimal and back.
_MAX_INT_BITS = 2000

dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


class NoForm(Exception):
    """The message says which value has none."""


def encode(value: object, *, identity: bool = False) -> Any:
    """With `identity`, for arguments: equal values get equal forms, which need not be decodable."""
    try:
        return to_json(value, identity)
    except NoForm:
        raise
    except RecursionError:
        raise NoForm("it contains itself, or is nested too deeply") from None
    except Exception as cause:
        raise NoForm(f"reading it raised {cause!r}") from cause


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

    return _tagged.to_json(value, identity)


def decode(data: Any) -> Any:
    try:
        return from_json(data, {})
    except NoForm:
        raise
    except Exception as cause:
        raise NoForm(f"rebuilding it raised {cause!r}") from cause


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

    return _tagged.from_json(data, classes)


def valid_text(text: str, max_chars: int) -> str:
    """For a message or a label, which must be valid Unicode and short."""
    return text[:max_chars].encode(errors="backslashreplace").decode()
