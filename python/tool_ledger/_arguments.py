"""A function's arguments as one JSON object, however the caller spelt them."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._codec import encode
from ._json import NotSerializable
from ._rules import RuleOptions, encode_arguments


class _NotGiven:
    """Stands for an argument that a framework injects later. A key that uses it cannot be made yet."""

    def _refuse(self, *_: object) -> Any:
        raise LookupError

    __getattribute__ = __repr__ = __format__ = __bool__ = __eq__ = __hash__ = _refuse


def asks_approval(approval: Callable[..., object], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    """A function that forgets to return must not wave a call through."""
    answer = approval(*args, **kwargs)
    return answer is None or bool(answer)


class Arguments:
    def __init__(self, tool: str, function: Callable[..., Any], options: RuleOptions) -> None:
        self._tool = tool
        self._function = function
        self._signature = inspect.signature(function)
        parameters = list(self._signature.parameters.values())
        self._names = [parameter.name for parameter in parameters]
        self._simple = all(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
        self._keywords = next((each.name for each in parameters if each.kind is each.VAR_KEYWORD), None)
        self._ignored = set(options.get("ignore_fields") or ())
        #: The parameter that takes a method's object.
        self.receiver = self._names[0] if self._names[:1] in (["self"], ["cls"]) else None
        self._bound_to = function.__self__ if inspect.ismethod(function) else None
        #: Each default, encoded. A sentinel cannot be, and counts as left out.
        self.defaults: dict[str, Any] = {}
        for parameter in parameters:
            with contextlib.suppress(NotSerializable):
                if parameter.default is not parameter.empty:
                    self.defaults[parameter.name] = encode(parameter.default, identity=True)
        self._check_fields("key_fields", options.get("key_fields") or ())
        self._check_fields("ignore_fields", self._ignored)

    def _check_fields(self, option: str, fields: Iterable[str]) -> None:
        for field in fields:
            if not self._keywords and field.partition(".")[0] not in self._names:
                names = ", ".join(self._names)
                raise ValueError(f"{option} names `{field}`, but the parameters of {self._tool} are: {names}")

    def of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], object]:
        """The encoded arguments, and the method's object if it is not among them."""
        if self._simple and not kwargs and len(args) == len(self._names):
            given = dict(zip(self._names, args, strict=False))
        else:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given = dict(bound.arguments)
        if self._keywords and not given[self._keywords].keys() & given.keys():
            given.update(given.pop(self._keywords))
        # A plain function may well have a parameter named `cls`.
        is_method = self.receiver == "self" or (self.receiver and isinstance(given[self.receiver], type))
        receiver = given.pop(self._names[0]) if is_method else self._bound_to
        if isinstance(receiver, type):
            given["cls"], receiver = receiver.__qualname__, None
        elif hasattr(type(receiver), "__ledger_key__"):
            given["self"], receiver = receiver, None
        return encode_arguments(self._tool, given, lambda name: self._may_be_left_out(name, given[name])), receiver

    def key_for(self, key: Callable[..., str], given: Mapping[str, Any]) -> str | None:
        """The key of a call that a dispatcher is about to make, if its arguments are enough to tell."""
        with contextlib.suppress(Exception):
            bound = self._bind(given)
            found = key(*bound.args, **bound.kwargs)
            return found if type(found) is str and found else None
        return None

    def needs_approval(self, approval: Callable[..., object], given: Mapping[str, Any]) -> bool:
        """Likewise. Where the function cannot judge a model's arguments, a person must."""
        with contextlib.suppress(Exception):
            bound = self._bind(given)
            return asks_approval(approval, bound.args, bound.kwargs)
        return True

    def _bind(self, given: Mapping[str, Any]) -> inspect.BoundArguments:
        """By position where it can, since a function of the arguments need not use the tool's names for them."""
        parameters = self._signature.parameters.values()
        required = (each for each in parameters if each.default is each.empty and each.kind is not each.VAR_KEYWORD)
        return self._signature.bind(**{**{each.name: _NotGiven() for each in required}, **given})

    def with_defaults(self, function: Callable[..., object]) -> Callable[..., object]:
        """`function`, given the tool's defaults for the arguments that a call leaves out."""

        def call(*args: Any, **kwargs: Any) -> object:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return function(*bound.args, **bound.kwargs)

        return call

    def converted(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        import typing

        converted = dict(given)
        with contextlib.suppress(Exception):
            from pydantic import TypeAdapter

            for name, hint in typing.get_type_hints(self._function).items():
                if name in given and type(given[name]) is not hint:
                    converted[name] = TypeAdapter(hint).validate_python(given[name])
        return converted

    def _may_be_left_out(self, name: str, value: object) -> bool:
        parameter = self._signature.parameters.get(name)
        return name in self._ignored or (parameter is not None and value is parameter.default)
