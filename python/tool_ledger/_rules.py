"""What a tool declares about itself, as the policy rule that the ledger applies."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args

from ._codec import encode, encode_or_raise
from ._json import NotSerializable, dumps
from ._probes import PROBES, Probe

Effect = Literal["read", "idempotent", "write", "once"]
OnInterrupt = Literal["rerun", "fail", "skip", "hold"]
Scope = Literal["turn", "job", "ledger"]


class RuleOptions(TypedDict, total=False):
    """As in `ledger.toml`, except that `probe` is a function, as `approval` may be."""

    effect: Effect
    key_fields: Sequence[str]
    ignore_fields: Sequence[str]
    secret_fields: Sequence[str]
    require: Sequence[str]
    no_effect: str | Sequence[str]
    on_interrupt: OnInterrupt
    scope: Scope
    ttl: str
    approval: bool | Mapping[str, Mapping[str, Any]] | Callable[..., bool]
    approval_ttl: str
    probe: Probe
    settle_s: float


class Rule:
    def __init__(self, tool: str, options: RuleOptions) -> None:
        self.tool = tool
        self.effect = options.get("effect")
        self.has_probe = options.get("probe") is not None
        #: Each default, encoded, for calls whose arguments come from a model.
        self.defaults: dict[str, Any] = {}
        #: The tool's `key=`, as a function of arguments that come by name. It gives None if they do not suffice.
        self.key_for: Callable[[Mapping[str, Any]], str | None] = lambda _: None
        #: Converts a model's arguments to the types that a keyed tool declares, as its framework will.
        self.converted: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda args: args
        #: The tool's `approval=` function, likewise.
        self.needs_approval: Callable[[Mapping[str, Any]], bool] = lambda _: False
        glob = "".join(f"[{letter}]" if letter in "*?[]" else letter for letter in tool)
        self.members: dict[str, Any] = {"tool": glob}
        for name, value in options.items():
            if name not in RuleOptions.__optional_keys__:
                raise TypeError(f"tool {tool} has no option `{name}`")
            if value is not None and not (name == "approval" and is_plain_function(value)):
                self.members[name] = _checked(tool, name, value)
        if self.has_probe:
            PROBES[self.members["probe"]] = options["probe"]
        # An effect alone needs no rule, which the sidecar would have to parse on every call.
        extra = {"rules": [self.members]} if self.members.keys() - {"tool", "effect"} else {"effect": self.effect}
        #: The members that each begin of this tool has, as JSON.
        self.begin_members = dumps({"tool": tool, **extra})[1:-1]

    def begin_members_with_approval(self) -> str:
        return dumps({"tool": self.tool, "rules": [{**self.members, "approval": True}]})[1:-1]

    def arguments(self, given: Mapping[str, Any]) -> str:
        """The JSON of arguments that come by name, as a model's do."""
        defaults = {name: form for name, form in self.defaults.items() if name not in given}
        return dumps(encode_arguments(self.tool, given, self.members.get("ignore_fields", ()).__contains__) | defaults)


def encode_arguments(tool: str, given: Mapping[str, Any], may_be_left_out: Callable[[str], bool]) -> dict[str, Any]:
    """An argument that cannot be encoded is an error, unless it may be left out."""
    forms = {}
    for name, value in given.items():
        try:
            forms[name] = encode(value, identity=True)
        except NotSerializable:
            if not may_be_left_out(name):
                encode_or_raise(f"the argument `{name}` of {tool}", value, identity=True)
    return forms


def is_plain_function(value: object) -> bool:
    return callable(value) and not inspect.iscoroutinefunction(value)


def _is_list_of_str(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset) and all(isinstance(item, str) for item in value)


def _checked(tool: str, name: str, value: Any) -> Any:
    """Finds a mistake where it is written. Left to the sidecar, it would refuse the start of every run."""
    expected = "a list of names"
    if choices := get_args({"effect": Effect, "on_interrupt": OnInterrupt, "scope": Scope}.get(name)):
        fits, expected = value in choices, f"one of {', '.join(choices)}"
    elif name == "probe":
        fits, expected, value = callable(value), "a function", f"python:{tool}"
    elif name == "approval":
        fits, expected = (
            isinstance(value, bool | dict),
            "True, False, a dict of conditions or a function that is not async",
        )
    elif name in ("ttl", "approval_ttl"):
        fits, expected = isinstance(value, str), 'a duration such as "10m" or "90d"'
    elif name == "no_effect":
        value = [value] if isinstance(value, str) else value
        fits, expected = _is_list_of_str(value), "a glob or a list of globs"
        value = sorted(value) if fits else value
    elif name == "settle_s":
        fits, expected = isinstance(value, int | float) and value >= 0, "a number of seconds"
    else:
        fits = _is_list_of_str(value)
        value = sorted(value) if fits else value
    if not fits:
        raise ValueError(f"`{name}` of tool {tool} must be {expected}")
    return value


#: By tool. A start sends them all, since it decides cut-off calls before any tool is called.
RULES: dict[str, Rule] = {}


def declare(tool: str, options: RuleOptions) -> Rule:
    RULES[tool] = rule = Rule(tool, options)
    return rule


def rule_for(tool: str) -> Rule:
    """A tool with none may be a decorated one under another name, so it keeps the secrets of them all."""
    if rule := RULES.get(tool):
        return rule
    secrets = {field for rule in list(RULES.values()) for field in rule.members.get("secret_fields", ())}
    return Rule(tool, {"secret_fields": sorted(secrets)} if secrets else {})
