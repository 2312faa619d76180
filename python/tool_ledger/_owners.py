"""Keeps `Account("b").close()` from getting the receipt of `Account("a").close()`.

A tool's owner is its object, or the closure that a factory made. It is no part of a call's identity,
because what it holds may change from run to run.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from typing import TYPE_CHECKING, Any

from ._call import Call, Receipt
from ._codec import encode
from ._flow import Flow
from .errors import UnstableValue

if TYPE_CHECKING:
    from ._run import Run


def for_one_owner(beginning: Flow[Call | Receipt], run: Run, tool: str, owner: object) -> Flow[Call | Receipt]:
    call = yield from beginning
    if call._effect == "once":
        looks = _looks(owner)
        first, first_looks = run._owners.setdefault(call.idempotency_key, (owner, looks))
        if isinstance(call, Receipt) and first is not owner and first_looks != looks:
            message = f"{tool} was called with the same arguments on two objects that differ"
            hint = f"give {type(owner).__name__} a `__ledger_key__` method that returns what tells its objects apart"
            if inspect.isfunction(owner) or isinstance(owner, functools.partial):
                hint = "give each tool that a factory makes its own name: @tool(name=…)"
            raise UnstableValue("invalid_params", message, hint)
    return call


def _looks(owner: Any) -> tuple[str, Any]:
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
    from ._tagged import storable

    return type(owner).__qualname__, encode(storable(held, {}))
