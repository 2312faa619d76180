"""Names a class in a receipt, and finds it again."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys

from ._json import NotSerializable


def name_of(kind: type) -> str:
    module = "__main__" if kind.__module__ == "__mp_main__" else kind.__module__
    return f"{module}:{kind.__qualname__}"


def find(name: str) -> type:
    module, _, path = name.partition(":")
    if module not in sys.modules and "__main__" not in module:
        # A tool may import the module in its body, which a replay skips.
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    with contextlib.suppress(KeyError, AttributeError):
        found: object = functools.reduce(getattr, path.split("."), sys.modules[module])
        if isinstance(found, type):
            return found
    # No path leads to a class that was defined in a function. Of several, the newest comes last.
    seen: set[int] = set()
    left: list[type] = [object]
    while left:
        kind = left.pop()
        if id(kind) not in seen:
            seen.add(id(kind))
            if kind.__qualname__ == path and name_of(kind) == name:
                return kind
            left += type.__subclasses__(kind)
    if path.endswith("]"):
        # Pydantic makes a generic model's class for each parameter only when it is first used.
        return find(name.partition("[")[0])
    raise NotSerializable(f"this program has no class {name}")
