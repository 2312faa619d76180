"""Keeps `Account("b").close()` from getting the receipt of `Account("a").close()`.

A tool's owner is its object, or the closure that a factory made. It is no part of a call's identity,
because what it holds may change from run to run.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from typing import Any

from ._codec import encode, serializable_only
from ._execution import Execution
from ._flow import Flow
from ._receipt import Receipt
from ._run_state import RunState
from .errors import UnstableValue


def check_owner(
    beginning: Flow[Execution | Receipt], run: RunState, tool: str, owner: object
) -> Flow[Execution | Receipt]:
    call = yield from beginning
    if call.effect == "once":
        snapshot = _snapshot(owner)
        first, first_snapshot = run.owners.setdefault(call.idempotency_key, (owner, snapshot))
        if isinstance(call, Receipt) and first is not owner and first_snapshot != snapshot:
            message = f"{tool} was called with the same arguments on two objects that differ"
            hint = f"give {type(owner).__name__} a `__ledger_key__` method that returns what tells its objects apart"
            if inspect.isfunction(owner) or isinstance(owner, functools.partial):
                hint = "give each tool that a factory makes its own name: @tool(name=…)"
            raise UnstableValue("invalid_params", message, hint)
    return call


def _snapshot(owner: Any) -> tuple[str, Any]:
    held: dict[str, Any] = {}
    if isinstance(owner, functools.partial):
        held = {"args": owner.args, **owner.keywords}
    elif inspect.isfunction(owner):
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It is not assigned yet.
                held[name] = cell.cell_contents
    else:
        names = getattr(owner, "__dict__", None) or getattr(type(owner), "__slots__", ())
        held = {name: getattr(owner, name, None) for name in names}
    if not held:
        return type(owner).__qualname__, {}
    return type(owner).__qualname__, encode(serializable_only(held))
