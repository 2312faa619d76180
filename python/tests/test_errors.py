"""An error is not proof that nothing happened: what a tool's exception lets its caller do next."""

import asyncio
import contextlib
import multiprocessing

import httpx
import pytest
import tool_ledger
from tool_ledger import Held, NoEffect, tool


def post(server, path):
    headers = {"idempotency-key": tool_ledger.current_call().downstream_key}
    return httpx.post(f"{server.url}/{path}", headers=headers).raise_for_status().text


def executions_in_two_tries(body, **rule):
    executions = []

    @tool(name="outer", **rule)
    def counted():
        executions.append(1)
        body()

    with contextlib.suppress(tool_ledger.Refused), tool_ledger.run("job"):
        for _ in range(2):
            with contextlib.suppress(Exception):
                counted()
    return len(executions)


@tool
def decline():
    raise NoEffect("no funds")


def test_an_unproven_failure_stops_nothing_but_its_own_repeat(ledger, statuses):
    parse = tool(name="parse")(lambda: {}["id"])
    with tool_ledger.run("job"), pytest.raises(KeyError):
        parse()
    assert (ledger.job("job")["status"], statuses()) == ("succeeded", ["failed"])
    with pytest.raises(Held), tool_ledger.run("job", if_done="skip"):
        with pytest.raises(KeyError):
            parse()
        parse()


@pytest.mark.parametrize(("globs", "executions"), [("Lookup*", 2), (["X", "*'id'*"], 2), ("*", 2), ("ValueError", 1)])
def test_no_effect_names_the_errors_that_are_safe_to_retry(globs, executions):
    assert executions_in_two_tries(lambda: {}["id"], effect="once", no_effect=globs) == executions


def test_no_effect_is_the_word_of_the_tool_that_raised_it():
    assert executions_in_two_tries(decline.__wrapped__, effect="once") == 2


def test_no_effect_says_nothing_of_a_tool_that_it_passes_through():
    assert executions_in_two_tries(decline) == 1


def decline_in_a_worker():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(decline)


def test_no_effect_says_nothing_of_a_tool_in_another_process(statuses):
    assert executions_in_two_tries(decline_in_a_worker) == 1 and len(statuses()) == 2


def test_a_replayed_no_effect_says_nothing_of_the_tool_around_it(statuses):
    with tool_ledger.run("job"), pytest.raises(NoEffect):
        decline()
    with pytest.raises(Held), tool_ledger.run("job", if_done="skip") as run:
        with pytest.raises(NoEffect):
            run.call("around", decline, {})
        run.call("around", decline, {})


def test_a_refusal_that_the_tool_handled_does_not_excuse_a_later_error(server):
    def create_if_missing():
        try:
            post(server, "404")
        except httpx.HTTPStatusError:
            post(server, "create")
            raise KeyError("id")  # noqa: B904

    assert executions_in_two_tries(create_if_missing) == 1


@pytest.mark.parametrize("first", ["500", "408", "drop"])
def test_a_refusal_of_the_tools_own_retry_does_not_undo_its_first_try(server, first):
    def retry():
        try:
            post(server, first)
        except httpx.HTTPError:
            post(server, "409")

    assert executions_in_two_tries(retry) == 1


def test_a_refusal_counts_through_an_error_that_was_raised_from_it(server):
    def pay():
        try:
            post(server, "402")
        except httpx.HTTPStatusError as refusal:
            raise RuntimeError("declined") from refusal

    assert executions_in_two_tries(pay) == 2


def test_the_downstream_key_changes_after_a_refusal_and_not_after_doubt(server):
    paths, probed = iter(["402", "500", "paid"]), []

    @tool(key=lambda: "order-1", probe=lambda call: probed.append(call.downstream_key) or False, settle_s=0)
    def pay():
        return post(server, next(paths))

    for _ in range(2):
        with pytest.raises(httpx.HTTPStatusError), tool_ledger.run("job") as run:
            run.call("charge", lambda: post(server, next(paths)), {})
    with tool_ledger.run("job") as run:
        run.resolve(run.query()[0]["idempotency_key"], "rerun", "the bank has no record")
        run.call("charge", lambda: post(server, next(paths)), {})
    declined, doubtful, paid = server.keys
    assert declined != doubtful == paid

    paths = iter(["500", "paid"])
    with pytest.raises(httpx.HTTPStatusError), tool_ledger.run("other"):
        pay()
    with tool_ledger.run("other"):
        pay()
    assert set(probed) == set(server.keys[3:]) and len(set(probed)) == 1


def retrying(function):
    def with_retries():
        for _ in range(3):
            with contextlib.suppress(httpx.HTTPError, Held):
                return function()
        return "gave up"

    return with_retries


@pytest.mark.parametrize(
    ("paths", "expected"), [(["429", "429", "paid"], "sent paid"), (["429", "429", "429"], "gave up")]
)
def test_retries_between_a_dispatcher_and_its_tool_replay_as_they_ended(server, paths, expected):
    left = iter(paths)
    pay = retrying(tool(name="pay")(lambda: post(server, next(left))))
    for _ in range(2):
        with tool_ledger.run("job", if_done="skip") as run:
            assert run.call("pay", pay, {}) == expected
    assert server.counts.total() == 3


@pytest.mark.parametrize("is_async", [False, True])
def test_arguments_that_python_rejects_draw_no_hold(statuses, is_async):
    async def send_async(to):
        return to + 1

    def send(to):
        return to + 1

    def dispatch(args):
        return asyncio.run(run.acall("add", send_async, args)) if is_async else run.call("add", send, args)

    with pytest.raises(Held), tool_ledger.run("job", style="continue") as run:
        for args in ({"too": 1}, {"too": 1}, {"to": "in the body"}):
            with pytest.raises(TypeError):
                dispatch(args)
        dispatch({"to": "in the body"})
    assert statuses()[-1] == "in_doubt" and set(statuses()[:-1]) == {"failed"}
