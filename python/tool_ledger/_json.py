"""What every module that writes JSON shares."""

from __future__ import annotations

import json
from typing import Any

#: The member that names the Python type of a value that JSON lacks.
TAG = "$py"

dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


class NotSerializable(Exception):
    """A value cannot be written as JSON, or rebuilt from it. The message says which."""


def digest(*parts: object) -> str:
    """A short name for plain data. Any other object counts only by its class, since its text may hold an address."""
    import hashlib  # Late, because loading OpenSSL would slow the package's start-up.

    text = json.dumps(parts, default=lambda value: type(value).__name__, skipkeys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def without_none(**members: object) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}


def valid_text(text: str, max_chars: int) -> str:
    """For a message or a label, which must be valid Unicode and short."""
    return text[:max_chars].encode(errors="backslashreplace").decode()
