"""Reads tokens and cost from a model's reply, wherever the usual SDKs and frameworks keep them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

_INPUT = ("input_tokens", "prompt_tokens", "prompt_token_count", "inputTokens")
_OUTPUT = ("output_tokens", "completion_tokens", "candidates_token_count", "outputTokens")
#: Anthropic counts these beside `input_tokens`. The others count them within.
_CACHED_INPUT = ("cache_read_input_tokens", "cache_creation_input_tokens")
_COST = ("cost_usd", "cost", "total_cost")


class Usage(NamedTuple):
    """What a `cost=` function is given."""

    model: str | None
    input_tokens: int
    output_tokens: int
    #: The whole reply or, for a stream, the list of its chunks.
    reply: Any


def member(value: Any, *names: str) -> Any:
    """The first of those that an object or a dict has."""
    for name in names:
        found = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
        if found is not None:
            return found
    return None


def _number(value: Any, *names: str) -> float | None:
    found = member(value, *names)
    is_number = hasattr(type(found), "__float__") and math.isfinite(found) and found >= 0
    return float(found) if is_number else None


def read_usage(reply: Any, parts: Iterable[Any]) -> tuple[Usage, float | None]:
    """With the cost that the reply states. `parts` are the reply alone, or a stream's chunks."""
    model, cost, input_tokens, output_tokens = None, None, 0, 0
    for part in parts:
        # A stream's events carry the message or the response.
        body = member(part, "message", "response") if member(part, "usage") is None else None
        body = part if body is None else body
        metadata = member(body, "response_metadata")
        name = member(body, "model", "model_name", "model_version") or member(metadata, "model_name", "model")
        model = name if isinstance(name, str) and name else model
        usage = member(body, "usage", "usage_metadata")
        if usage is None:
            continue
        read = int((_number(usage, *_INPUT) or 0) + sum(_number(usage, name) or 0 for name in _CACHED_INPUT))
        written = int(_number(usage, *_OUTPUT) or 0)
        # LangChain's chunks each count their own. A provider's give running totals.
        if metadata is not None:
            input_tokens, output_tokens = input_tokens + read, output_tokens + written
        else:
            input_tokens, output_tokens = max(input_tokens, read), max(output_tokens, written)
        stated = (_number(place, *_COST) for place in (usage, member(metadata, "token_usage"), body))
        cost = next((amount for amount in stated if amount is not None), cost)
    return Usage(model, input_tokens, output_tokens, reply), cost
