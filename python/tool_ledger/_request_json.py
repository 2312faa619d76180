"""A request to a model as plain JSON, in the shape of its messages. The core decides which requests are the same."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from ._codec import encode
from ._json import NotSerializable
from .errors import UnstableValue

#: Their objects that hold no data are clients, timeouts and marks for an omitted option.
_SDKS = ("anthropic", "openai", "httpx", "httpx2", "google", "botocore", "litellm", "mistralai", "cohere", "groq")
#: What LangChain sends of a message. The rest is notes on how it was made.
_LANGCHAIN_MEMBERS = ("type", "role", "name", "tool_calls", "tool_call_id", "status", "additional_kwargs")


def request_json(name: str, request: object, is_strict: bool) -> str:
    """An object that has no stable form is an error if `is_strict`, and otherwise counts by its class."""
    plain = _plain if is_strict else _plain_or_class
    dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False, default=plain).encode
    try:
        try:
            return dumps(request)
        except (TypeError, ValueError):
            # A dict has keys, or a float a value, that JSON lacks.
            return dumps(_with_plain_keys(request, plain))
    except (NotSerializable, RecursionError) as cause:
        hint = "pass plain data, give its class a `__ledger_key__` method, or name the argument in `ignore_fields`"
        raise UnstableValue("invalid_params", f"the request of {name} cannot be recorded: {cause}", hint) from None


def _plain(value: Any) -> Any:
    """One level only, so that the encoder, which is written in C, does the walking."""
    kind = type(value)
    if hasattr(kind, "__ledger_key__"):
        return value.__ledger_key__()
    if hasattr(kind, "__pydantic_fields__") and not hasattr(kind, "__dataclass_fields__"):
        fields = vars(value)
        if "additional_kwargs" in fields and "content" in fields:
            return _langchain_message(fields)
        if "args_schema" in fields:  # A LangChain tool.
            return [value.name, value.description]
        if hasattr(kind, "_llm_type"):  # A LangChain model, whose fields hold clients and keys.
            return value._get_ls_params()
        fields = {**fields, **value.__pydantic_extra__} if value.__pydantic_extra__ else fields
        return {name: item for name, item in fields.items() if item is not None}
    if names := getattr(kind, "__dataclass_fields__", None):
        return {name: item for name in names if name[0] != "_" and (item := getattr(value, name, None)) is not None}
    if isinstance(value, bytes | bytearray):
        import hashlib

        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Mapping):
        return dict(value)
    if callable(value) and hasattr(value, "__qualname__"):  # A tool, or the class of a structured reply.
        return value.__qualname__
    try:
        return encode(value, identity=True)
    except NotSerializable:
        if any(base.__module__.partition(".")[0] in _SDKS for base in kind.__mro__):
            return kind.__name__
        raise


def _plain_or_class(value: Any) -> Any:
    try:
        return _plain(value)
    except NotSerializable:
        return type(value).__name__


def _langchain_message(fields: dict[str, Any]) -> dict[str, Any]:
    message = {name: item for name in _LANGCHAIN_MEMBERS if (item := fields.get(name))}
    content = fields["content"]
    message["content"] = content if isinstance(content, str) else [_without_generated_id(block) for block in content]
    return message


def _without_generated_id(block: Any) -> Any:
    is_generated = isinstance(block, dict) and str(block.get("id")).startswith("lc_")
    return {**block, "id": None} if is_generated else block


def _with_plain_keys(value: Any, plain: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        names = (name if type(name) is str else json.dumps(name, default=plain) for name in value)
        return {name: _with_plain_keys(item, plain) for name, item in zip(names, value.values(), strict=True)}
    if isinstance(value, list | tuple):
        return [_with_plain_keys(item, plain) for item in value]
    if value is None or isinstance(value, str | int | float):
        return encode(value)
    return _with_plain_keys(plain(value), plain)
