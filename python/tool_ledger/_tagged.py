"""The JSON of values that JSON lacks: `{"$py": kind, …}`.

A record's fields stand beside the tag, so that `key_fields`, `secret_fields` and `require` reach them.
"""

from __future__ import annotations

import base64
import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import hashlib
import ipaddress
import json
import pathlib
import sys
import types
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any

from . import _classes, _responses
from ._json import TAG, NotSerializable

CLASS = "$class"

#: The codec passes its own functions in, for the values inside a tagged one.
Encoder = Callable[[Any, bool], Any]
Decoder = Callable[[Any, dict[str, type]], Any]


def _encode_time(value: datetime.datetime | datetime.time) -> Any:
    zone = value.tzinfo.key if isinstance(value.tzinfo, zoneinfo.ZoneInfo) else None
    kind: Any = datetime.datetime if isinstance(value, datetime.datetime) else datetime.time
    return [kind.isoformat(value), zone, value.fold] if zone or value.fold else kind.isoformat(value)


def _time_decoder(kind: Any) -> Callable[[Any], object]:
    def read(form: Any) -> object:
        text, zone, fold = (form, None, 0) if isinstance(form, str) else form
        moment = kind.fromisoformat(text).replace(fold=fold)
        return moment.replace(tzinfo=zoneinfo.ZoneInfo(zone)) if zone else moment

    return read


def _encode_bytes(value: Any) -> str | dict[str, str]:
    """As text where they are that, so that a search finds it and its secrets are masked."""
    try:
        return {"text": bytes(value).decode()}
    except UnicodeDecodeError:
        return base64.b64encode(bytes(value)).decode()


def _decode_bytes(form: str | dict[str, str]) -> bytes:
    return form["text"].encode() if isinstance(form, dict) else base64.b64decode(form)


def _encode_defaultdict(value: collections.defaultdict[Any, Any]) -> list[Any]:
    factory = value.default_factory
    return [next((name for name, kind in _FACTORIES.items() if kind is factory), None), dict(value)]


def _decode_defaultdict(parts: list[Any]) -> object:
    return collections.defaultdict(_FACTORIES.get(parts[0]), parts[1])


_FACTORIES: dict[str | None, Any] = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}

#: By tag: the type, its value in simpler types, and the way back. A subclass comes before its base.
_KINDS: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "frozenset": (frozenset, list, frozenset),
    "bytes": ((bytes, memoryview), _encode_bytes, _decode_bytes),
    "bytearray": (bytearray, _encode_bytes, lambda form: bytearray(_decode_bytes(form))),
    "datetime": (datetime.datetime, _encode_time, _time_decoder(datetime.datetime)),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, _encode_time, _time_decoder(datetime.time)),
    "timedelta": (datetime.timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda v: datetime.timedelta(*v)),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "fraction": (fractions.Fraction, lambda v: [v.numerator, v.denominator], lambda v: fractions.Fraction(*v)),
    "complex": (complex, lambda v: [v.real, v.imag], lambda v: complex(*v)),
    "range": (range, lambda v: [v.start, v.stop, v.step], lambda v: range(*v)),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "path": (pathlib.Path, str, pathlib.Path),
    "windows_path": (pathlib.PureWindowsPath, str, pathlib.PureWindowsPath),
    "pure_path": (pathlib.PurePath, str, pathlib.PurePath),
    "ip_interface": ((ipaddress.IPv4Interface, ipaddress.IPv6Interface), str, ipaddress.ip_interface),
    "ip_address": ((ipaddress.IPv4Address, ipaddress.IPv6Address), str, ipaddress.ip_address),
    "ip_network": ((ipaddress.IPv4Network, ipaddress.IPv6Network), str, ipaddress.ip_network),
    "deque": (collections.deque, lambda v: [list(v), v.maxlen], lambda v: collections.deque(*v)),
    "ordered": (collections.OrderedDict, lambda v: dict(v.items()), collections.OrderedDict),
    "counter": (collections.Counter, dict, collections.Counter),
    "defaultdict": (
        collections.defaultdict,
        _encode_defaultdict,
        _decode_defaultdict,
    ),
    "namespace": (types.SimpleNamespace, vars, lambda v: types.SimpleNamespace(**v)),
}
_READERS: dict[str, Callable[[Any], Any]] = {
    **{tag: read for tag, (_, _, read) in _KINDS.items()},
    "int": lambda text: int(text, 16),
    "float": float,
    "dict": lambda items: dict(item.popitem() if isinstance(item, dict) else item for item in items),
}
#: Any other subclass of these comes back as the base, to which it is equal.
_BASES: dict[Any, Callable[[Any], Any]] = {str: str.__str__, int: int, float: float, list: list, Mapping: dict}
#: Pydantic's classes that hold one value: the method that gives it. The constructor takes it.
_WRAPPERS = {"_BaseUrl": "__str__", "_BaseMultiHostUrl": "__str__", "_SecretBase": "get_secret_value"}


def _is_model(kind: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(kind, pydantic.BaseModel)


def _is_record(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_named_tuple or dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__")


def _unwrapper(kind: type) -> str | None:
    bases = (base.__name__ for base in kind.__mro__ if base.__module__.startswith("pydantic."))
    return next((_WRAPPERS[name] for name in bases if name in _WRAPPERS), None)


def _without_trailing_zeros(value: decimal.Decimal) -> decimal.Decimal:
    exact = decimal.Context(prec=len(value.as_tuple().digits) + 1, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
    return value.normalize(exact) if value.is_finite() else value


def to_json(value: Any, identity: bool, encode: Encoder) -> Any:
    kind = type(value)
    if hasattr(kind, "__ledger_key__") and identity:
        return encode(value.__ledger_key__(), identity)
    if (parts := _parts(value, identity, encode)) is not None:
        tag, members = parts
        # A module's name depends on how the program was started, so it is no part of an identity.
        name = kind.__qualname__ if identity else _classes.name_of(kind)
        return {TAG: tag, CLASS: name, **{field: encode(item, identity) for field, item in members.items()}}
    if identity and isinstance(value, decimal.Decimal):
        value = _without_trailing_zeros(value)
    for tag, (base, simplify, _) in _KINDS.items():
        if isinstance(value, base) and not (identity and isinstance(value, dict)):
            form = encode(simplify(value), identity)
            return {TAG: tag, "value": sorted(form, key=_sort_key) if tag in ("set", "frozenset") else form}
    if kind is dict:
        # A name stays a member's name, by which a secret is known.
        items = [{name: item} if type(name) is str and name != TAG else [name, item] for name, item in value.items()]
        pairs = encode(items, identity)
        return {TAG: "dict", "value": sorted(pairs, key=_sort_key) if identity else pairs}
    for base, convert in _BASES.items():
        if isinstance(value, base):
            return encode(convert(value), identity)
    raise NotSerializable(f"a {kind.__module__}.{kind.__qualname__} has no stable form")


def _sort_key(form: Any) -> str:
    return json.dumps(form, sort_keys=True)


def _parts(value: Any, identity: bool, encode: Encoder) -> tuple[str, dict[str, Any]] | None:
    """The tag and members of a value that needs its own class to be rebuilt."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return "enum", {"value": value.value}
    if _is_model(kind):
        fields = {name: item for name, item in vars(value).items() if name in kind.model_fields}
        fields.update(value.__pydantic_extra__ or {})
        if not identity:
            fields["$set"] = sorted(value.model_fields_set)
            fields.update({"$private": private} if (private := value.__pydantic_private__) else {})
        return "model", fields
    if _is_record(kind):
        declared = dataclasses.fields(value) if dataclasses.is_dataclass(kind) else getattr(kind, "__attrs_attrs__", ())
        names = kind._fields if isinstance(value, tuple) else [field.name for field in declared]
        fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
        if identity:
            return "record", fields
        undeclared = {name: item for name, item in getattr(value, "__dict__", {}).items() if name not in fields}
        return "record", {**serializable_only(undeclared, encode), **fields}
    if method := _unwrapper(kind):
        inner = getattr(value, method)()
        if method == "__str__":
            return "wrapper", {"value": inner}
        # The name `secret` gets a result masked wherever it is shown. An argument need not be kept at all.
        return "wrapper", {"value": hashlib.sha256(repr(inner).encode()).hexdigest()} if identity else {"secret": inner}
    if not identity and (parts := _responses.parts_of(value)):
        return "response", parts
    return None


def serializable_only(attributes: Mapping[str, Any], encode: Encoder) -> dict[str, Any]:
    """Leaves out dunder names, and values that cannot be encoded."""
    kept = {}
    for name, item in attributes.items():
        with contextlib.suppress(Exception):
            if not name.startswith("__"):
                encode(item, False)
                kept[name] = item
    return kept


def from_json(data: dict[str, Any], classes: dict[str, type], decode: Decoder) -> Any:
    tag = data[TAG]
    members = {name: decode(item, classes) for name, item in data.items() if name not in (TAG, CLASS)}
    if CLASS not in data:
        return _READERS[tag](members["value"])
    name = data[CLASS]
    if ":" not in name:
        # An argument, on its way to a probe.
        return members if tag in ("model", "record") else members["value"]
    kind: Any = classes.get(name) or classes.setdefault(name, _classes.find(name))
    # The class must be of the kind that the tag says, so that a receipt cannot have any other called.
    if tag == "enum" and issubclass(kind, enum.Enum):
        return kind(members["value"])
    if tag == "model" and _is_model(kind):
        return _model(kind, members)
    if tag == "record" and _is_record(kind):
        return _record(kind, members)
    if tag == "wrapper" and _unwrapper(kind):
        return kind(*members.values())
    if tag == "response":
        return _responses.rebuild(kind, members)
    raise NotSerializable(f"{name} is no longer a {tag}")


def _model(kind: Any, members: dict[str, Any]) -> object:
    """Without validation, which would transform the values a second time."""
    private = members.pop("$private", None)
    given = members.pop("$set") if "$set" in members else list(members)
    fields = {name: members.pop(name) for name in kind.model_fields if name in members}
    model = kind.model_construct(**fields)
    # `model_construct` prefers aliases to names.
    vars(model).update(fields)
    object.__setattr__(model, "__pydantic_fields_set__", set(given))
    if model.__pydantic_extra__ is not None:
        object.__setattr__(model, "__pydantic_extra__", members)
    if private:
        object.__setattr__(model, "__pydantic_private__", private)
    return model


def _record(kind: Any, members: dict[str, Any]) -> object:
    """Without `__init__`, for the same reason."""
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [members[name] for name in kind._fields])
    record = kind.__new__(kind)
    for name, item in members.items():
        object.__setattr__(record, name, item)
    return record
