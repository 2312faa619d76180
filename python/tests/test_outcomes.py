"""The table of outcomes that every client shares, and the errors of real libraries after a provider has acted."""

import asyncio
import contextlib
import json
import socket
import subprocess
import urllib.request
from pathlib import Path

import httpx
import pytest
import requests
import tool_ledger

ROWS = json.loads((Path(__file__).parents[2] / "tests/outcomes.json").read_text())
#: What only an MCP server or a harness can report.
NOT_IN_AN_EXCEPTION = {"rpc_code", "local"}


def outcome_of(body, args=None, **rule):
    name = f"pay_{rule['effect']}"
    recorded = tool_ledger.tool(name=name, **rule)(body)
    with contextlib.suppress(tool_ledger.Refused), tool_ledger.run(name) as run:
        with pytest.raises((Exception, asyncio.CancelledError)) as raised:
            run.call(name, recorded, args) if args else recorded()
        assert not isinstance(raised.value, tool_ledger.LedgerError)
    (call,) = run.query()
    return "unproven" if call.get("unproven") else call["status"]


def exception_for(seen):
    text = seen.get("text", "")
    if "no_effect" in seen:
        return tool_ledger.NoEffect(text)
    if "cancelled" in seen:
        return asyncio.CancelledError()
    if "signal" in seen or "exit_code" in seen:
        return subprocess.CalledProcessError(seen.get("exit_code") or -seen["signal"], "pay", stderr=text)
    if "http_status" in seen:
        request = httpx.Request("POST", "http://127.0.0.1")
        return httpx.HTTPStatusError(text, request=request, response=httpx.Response(seen["http_status"]))
    return type(seen.get("classes", ["Error"])[0], (Exception,), {})(text)


@pytest.mark.parametrize("effect", ["write", "once"])
@pytest.mark.parametrize(
    "row", [row for row in ROWS if not row["observed"].keys() & NOT_IN_AN_EXCEPTION], ids=lambda row: row["name"]
)
def test_the_shared_table(row, effect):
    def pay():
        raise exception_for(row["observed"])

    expected = row[effect]
    if (row["name"], effect) == ("a plain exit", "write"):
        expected = "unproven"  # A function is more than its subprocess: it may have acted before it ran that.
    args = {"unknown": 1} if "never_started" in row["observed"] else None
    assert outcome_of(pay, args, effect=effect, no_effect=row.get("no_effect")) == expected


CLIENTS = {
    "urllib": lambda url, timeout: urllib.request.urlopen(url, b"", timeout).read(),
    "httpx": lambda url, timeout: httpx.post(url, timeout=timeout).raise_for_status(),
    "requests": lambda url, timeout: requests.post(url, timeout=timeout).raise_for_status(),
}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("path", ["500", "524", "408", "drop", "cut", "hang"])
def test_no_glob_excuses_an_error_after_the_provider_has_acted(server, client, path):
    def pay():
        CLIENTS[client](f"{server.url}/{path}", 0.3 if path == "hang" else 120)

    assert outcome_of(pay, effect="write", no_effect="*") == "in_doubt"


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(("effect", "expected"), [("write", "failed"), ("once", "in_doubt")])
def test_a_refusal(server, client, effect, expected):
    assert outcome_of(lambda: CLIENTS[client](f"{server.url}/402", 120), effect=effect) == expected


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("globs", "expected"), [(None, "unproven"), (["ConnectionRefused*", "ConnectError"], "failed")]
)
def test_a_refused_connection_proves_nothing_unless_the_rule_says_so(project, client, globs, expected):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        assert outcome_of(lambda: CLIENTS[client](url, 120), effect="write", no_effect=globs) == expected


class Declined(Exception):
    pass


@pytest.mark.parametrize(
    ("link", "other", "expected"),
    [
        ("__cause__", Declined(), "failed"),
        ("__context__", Declined(), "unproven"),
        ("__context__", TimeoutError(), "in_doubt"),
        ("__context__", KeyboardInterrupt(), "in_doubt"),
        ("__cause__", Declined("server closed the connection unexpectedly"), "in_doubt"),
    ],
)
def test_an_error_that_the_tool_had_caught_can_only_add_doubt(link, other, expected):
    def pay():
        error = KeyError("id")
        setattr(error, link, other)
        raise error

    assert outcome_of(pay, effect="write", no_effect="Declined") == expected


def test_a_tool_that_gave_up_waiting_can_say_that_it_did_nothing():
    async def take_lock():
        try:
            await asyncio.wait_for(asyncio.Event().wait(), 0.001)
        except asyncio.TimeoutError as timeout:
            raise tool_ledger.NoEffect("the account is locked") from timeout

    assert outcome_of(lambda: asyncio.run(take_lock()), effect="once") == "failed"
