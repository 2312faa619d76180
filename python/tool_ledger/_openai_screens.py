"""What a model must know beside a computer call's output, which can only be a screenshot."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any

from ._usage import member

_RESUMED = "The job has been resumed since. No action was repeated, and this screenshot shows the screen as it is now."


def with_notes(items: list[Any], notes: Mapping[str, str]) -> list[Any]:
    """Each note, by its call's id, becomes a message after the outputs of that call's reply."""
    told: list[Any] = []
    due: list[Any] = []
    for item in items:
        if not str(member(item, "type")).endswith("_output"):
            told += due
            due = []
        elif note := notes.get(call_id := member(item, "call_id")):
            due.append({"role": "user", "content": f"The ledger says of computer call {call_id}:\n{note}"})
        told.append(item)
    return told + due


class Screens:
    """Keeps a model that is really asked from taking a replayed screenshot for the present screen."""

    def __init__(self) -> None:
        #: If the latest screenshot was replayed: its call's id, and how to take a new one.
        self.stale: tuple[str, Callable[[], Awaitable[str]]] | None = None
        self._retaken: dict[str, str] = {}

    async def refreshed(self, items: Any) -> Any:
        if self.stale:
            call_id, take = self.stale
            self._retaken[call_id], self.stale = await take(), None
        if not self._retaken or not isinstance(items, list):
            return items
        return with_notes([*map(self._with_retaken, items)], dict.fromkeys(self._retaken, _RESUMED))

    def _with_retaken(self, item: Any) -> Any:
        if member(item, "type") == "computer_call_output" and (image := self._retaken.get(item["call_id"])):
            return {**item, "output": {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{image}"}}
        return item


#: One for each run of the SDK, since a computer may last no longer than that.
screens: ContextVar[Screens] = ContextVar("tool_ledger.openai_screens")
