"""A replay gives back what the first call gave, and arguments are known by their value."""

import collections
import dataclasses
import datetime
import enum
import ipaddress
import json
import math
import pathlib
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request
import uuid
import zoneinfo
from decimal import Decimal
from fractions import Fraction
from typing import Generic, TypeVar

import httpx
import pydantic
import pytest
import requests
import tool_ledger

T = TypeVar("T")


class Colour(enum.Enum):
    RED = (1, 2)


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: float
    tags: frozenset = frozenset()


@dataclasses.dataclass
class Doubled:
    size: int

    def __post_init__(self):
        self.size *= 2


class Invoice(pydantic.BaseModel, Generic[T], extra="allow"):
    total: T = pydantic.Field(alias="sum")
    link: pydantic.HttpUrl | None = None
    token: pydantic.SecretStr | None = None
    _note: str = "none"


class Declined(Exception):
    def __init__(self, *, card, lock):
        super().__init__()
        self.card, self.lock = card, lock

    def __str__(self):
        return f"{self.card} declined, {self.lock.locked()}"


def local_record():
    @dataclasses.dataclass
    class Local:
        at: datetime.date

    return Local(datetime.date(2027, 1, 2))


Pair = collections.namedtuple("Pair", "left right")
BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
VALUES = [
    *(None, 0, "", False, 1.0, -0.0, 10**30, "\ud83d\0é", math.inf, b"\xff\0", bytearray(b"a"), 1j, range(1, 9, 2)),
    *(
        (1, (2, [3])),
        {1, "a"},
        frozenset({(1,)}),
        {1: "a", (2,): None},
        {"$py": "set"},
        {"$raised": 1},
        {"b": 1, "a": 2},
    ),
    *(Decimal("1.10"), Fraction(1, 3), uuid.UUID(int=7), pathlib.Path("a/b"), ipaddress.ip_address("::1")),
    *(datetime.datetime(2027, 10, 31, 2, 30, tzinfo=BERLIN, fold=1), datetime.datetime(2027, 1, 1, 1, 1, 1, 5)),
    *(datetime.time(1, tzinfo=datetime.timezone.utc), datetime.timedelta(-1, 2, 3), collections.deque([1], 3)),
    *(collections.OrderedDict(b=1, a=2), collections.Counter("aab"), collections.defaultdict(list, a=[1])),
    *(
        Colour.RED,
        Point(1.5, frozenset("a")),
        Doubled(2),
        Pair(1, (2,)),
        local_record(),
        pydantic.RootModel[list[int]]([1]),
    ),
    Invoice[Decimal](sum="1.50", link="https://example.com/a", token="hunter2", more={1}),
]


def twice(function, *args):
    """What the call gives, and what its replay gives."""
    executions, outcomes = [], []

    @tool_ledger.tool(name="tool")
    def counted(*args):
        executions.append(1)
        return function(*args)

    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"):
            try:
                outcomes.append(counted(*args))
            except Exception as error:
                outcomes.append(error)
    assert executions == [1]
    return outcomes


def test_a_replay_equals_the_first_result():
    first, replayed = twice(lambda _: VALUES, VALUES)
    for value, copy in zip(first, replayed, strict=True):
        assert (copy, type(copy)) == (value, type(value))
        assert isinstance(value, set) or repr(copy) == repr(value)


def test_nan_and_a_huge_integer_come_back():
    _, (nan, decimal_nan, huge) = twice(lambda: (math.nan, Decimal("NaN"), 7**9000))
    assert math.isnan(nan) and decimal_nan.is_nan() and huge == 7**9000


def test_a_result_that_cannot_be_stored_is_still_a_success(statuses):
    first, replayed = twice(threading.Lock)
    assert not first.locked() and statuses() == ["succeeded"]
    assert isinstance(replayed, tool_ledger.ResultUnavailable) and "lock has no stable form" in str(replayed)


def test_a_receipt_cannot_have_an_arbitrary_class_called(ledger):
    with pytest.raises(TimeoutError), tool_ledger.run("job") as run:
        run.call("forged", lambda: throw(TimeoutError()), {})
    key, forged = ledger.query()[0]["idempotency_key"], {"$py": "enum", "$class": "builtins:str", "value": "made"}
    ledger.request("call.resolve", idempotency_key=key, action="adopt", reason="forged", result=forged)
    with tool_ledger.run("job") as run, pytest.raises(tool_ledger.ResultUnavailable, match="no longer a"):
        run.call("forged", print, {})


def throw(error):
    raise error


def invalid_invoice():
    Invoice[int](sum="many")


FAILURES = {
    "key": lambda: {}["missing"],
    "file": lambda: open("missing"),  # noqa: SIM115
    "unicode": lambda: b"\xff".decode(),
    "json": lambda: json.loads("{"),
    "exit": lambda: subprocess.run(["false"], check=True),
    "custom": lambda: throw(Declined(card="visa", lock=threading.Lock())),
    "pydantic": invalid_invoice,
    "group": lambda: throw(ExceptionGroup("some", [KeyError(1), OSError(2, "no")])),  # noqa: F821
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_replayed_failure_is_caught_by_the_same_clause(name):
    if name == "group" and sys.version_info < (3, 11):
        pytest.skip("no exception groups")
    first, replayed = twice(FAILURES[name])
    assert isinstance(replayed, type(first)) and replayed is not first
    assert name == "pydantic" or str(replayed) == str(first)
    for attribute in ("errno", "filename", "returncode", "card", "pos", "start"):
        assert getattr(replayed, attribute, None) == getattr(first, attribute, None)
    assert name != "pydantic" or replayed.errors()[0]["loc"] == ("sum",)


CLIENTS = {
    "httpx": lambda url, **options: httpx.post(url, **options).raise_for_status(),
    "requests": lambda url, **options: requests.post(url, **options).raise_for_status(),
    "urllib": lambda url, **options: urllib.request.urlopen(url, b"", **options),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_replayed_http_error_keeps_its_status(server, client):
    first, replayed = twice(CLIENTS[client], f"{server.url}/409")
    assert isinstance(replayed, type(first))
    assert (replayed.code if client == "urllib" else replayed.response.status_code) == 409


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("path", ["drop", "hang", "504"])
def test_a_lost_reply_is_in_doubt(server, statuses, until, client, path):
    post = tool_ledger.tool(name="post")(lambda: CLIENTS[client](f"{server.url}/{path}", timeout=0.5))
    with pytest.raises(tool_ledger.Held) as held, tool_ledger.run("job"):
        with pytest.raises((OSError, httpx.HTTPError)):
            post()
        post()
    until(lambda: server.counts)
    assert (held.value.reason, statuses(), server.counts) == ("in_doubt", ["in_doubt"], {path: 1})


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refused_connection_replays_as_a_failure(statuses, client):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        twice(CLIENTS[client], f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert statuses() == ["failed"]


def test_only_the_tools_own_causes_count(statuses):
    @tool_ledger.tool
    def fail(wraps):
        try:
            raise TimeoutError if wraps else KeyError
        except Exception:
            raise ValueError from None

    with pytest.raises(ValueError), tool_ledger.run("job"):
        try:
            raise TimeoutError
        except TimeoutError:
            with pytest.raises(ValueError):
                fail(wraps=False)
        fail(wraps=True)
    assert statuses() == ["failed", "in_doubt"]


def test_spellings_of_the_same_arguments_are_one_call(statuses):
    @tool_ledger.tool(effect="once")
    def f(x, y=Decimal("2.50"), *, sentinel=object(), **more):  # noqa: B008
        return uuid.uuid4()

    with tool_ledger.run("job"):
        assert len({f(1), f(x=1), f(1.0, Decimal("2.5")), f(y=Decimal("2.50"), x=1)}) == 1
        assert f({"a", "b", "c"}, p={1: 0, 2: 0}, q=0) == f({"c", "b", "a"}, q=0, p={2: 0, 1: 0})
        assert len({f(1), f(True), f("1"), f((1,)), f([1]), f(1, z=1), f(2**64), f(2**64 + 1)}) == 8


def test_an_unstable_argument_is_an_error_before_the_tool_runs(statuses):
    @tool_ledger.tool(ignore_fields=["client"])
    def f(x, client=None):
        return 1

    loop = []
    loop.append(loop)
    with tool_ledger.run("job"):
        for argument in (object(), [{"deep": print}], loop, iter([1])):
            with pytest.raises(tool_ledger.UnstableValue, match="argument `x` of f"):
                f(argument)
        assert statuses() == [] and f(1, object()) == 1


def test_secrets_in_arguments_are_not_stored(ledger):
    with tool_ledger.run("job"):
        tool_ledger.tool(name="login", secret_fields=["pin"])(lambda pin, key: 1)("4711", pydantic.SecretStr("hunter2"))
        tool_ledger.tool(name="set", secret_fields=["pin"])(lambda values: 1)({1: 2, "pin": "4711"})
    stored = str([call["args"] for call in ledger.query(reveal=True)])
    assert "'4711'" not in stored and "hunter2" not in stored


class Account:
    def __init__(self, number):
        self.id = uuid.UUID(int=number)

    @tool_ledger.tool(effect="once")
    def close(self):
        return self.id.int


class Savings(Account):
    pass


def closer(number):
    return tool_ledger.tool(lambda: number, name="close", effect="once")


@pytest.mark.parametrize(
    "tools",
    [[Account(1).close, Account(1).close, other.close] for other in (Account(2), Savings(1))]
    + [[closer(1), closer(1), closer(2)]],
)
def test_a_once_receipt_goes_to_an_equal_object_or_closure_and_to_no_other(tools):
    first, equal, other = tools
    with tool_ledger.run("job"):
        assert (first(), equal()) == (1, 1)
        with pytest.raises(tool_ledger.UnstableValue):
            other()


def test_a_plain_functions_parameter_named_cls_counts():
    @tool_ledger.tool(effect="once")
    def enrol(cls, student):
        return cls

    with tool_ledger.run("job"):
        assert (enrol("math", "ana"), enrol("art", "ana")) == ("math", "art")


def test_a_dispatched_call_leaves_out_an_ignored_argument_that_has_no_form():
    @tool_ledger.tool(name="upload", ignore_fields=["client"])
    def upload(size, client):
        return size

    with tool_ledger.run("job") as run:
        assert run.call("upload", upload, {"size": 2, "client": object()}) == 2


def test_a_secret_in_bytes_is_masked_and_comes_back_exactly(ledger):
    token = b"ghp_" + b"a1B2c3" * 6
    mint = tool_ledger.tool(lambda: [token, b"\xff"], name="mint", effect="once")
    with tool_ledger.run("job"):
        assert mint() == mint() == [token, b"\xff"]
    assert ledger.query(job="job")[0]["result"][0]["value"] == {"text": "[masked]"}


@pytest.mark.parametrize(
    "facts",
    [
        {"status_code": 504},
        {"http_status": 502},
        {"response": {"ResponseMetadata": {"HTTPStatusCode": 504}}},
        {"returncode": 137},
    ],
)
def test_a_gateways_error_or_a_stopped_shell_is_in_doubt_wherever_it_says_so(statuses, facts):
    def send():
        error = RuntimeError()
        vars(error).update(facts)
        raise error

    with pytest.raises(RuntimeError), tool_ledger.run("job") as run:
        run.call("send_raising", send, {})
    assert statuses() == ["in_doubt"]
