"""The ledger's own tools for a model. The core defines and answers them."""

from __future__ import annotations

import functools
from typing import Any, Literal

from ._client import Client

ToolFormat = Literal["anthropic", "openai", "openai-responses"]
OnHold = Literal["pause", "tell"]


def checked_on_hold(on_hold: OnHold) -> OnHold:
    if on_hold not in ("pause", "tell"):
        raise ValueError(f'on_hold must be "pause" or "tell", not {on_hold!r}')
    return on_hold


@functools.cache
def definitions() -> dict[str, dict[str, Any]]:
    """By name. An agent is built before any run, so this opens none of the program's ledgers."""
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        client = Client()
        client._folder = folder
        client._environment = {"LEDGER_HOME": folder}
        try:
            return {tool["name"]: tool for tool in client.request("tools.list")["tools"]}
        finally:
            client.close()


def ledger_tools(format: ToolFormat) -> list[Any]:
    """`ledger_packet`, `ledger_lookup` and `ledger_resolve`, as that API takes tools. LangChain takes `openai`."""
    import copy

    if format not in ("anthropic", "openai", "openai-responses"):
        raise ValueError(f'the format must be "anthropic", "openai" or "openai-responses", not {format!r}')
    schema = "input_schema" if format == "anthropic" else "parameters"
    tools = [
        {"name": name, "description": tool["description"], schema: copy.deepcopy(tool["input_schema"])}
        for name, tool in definitions().items()
    ]
    if format == "openai":
        return [{"type": "function", "function": tool} for tool in tools]
    return tools if format == "anthropic" else [{"type": "function", "strict": False, **tool} for tool in tools]
