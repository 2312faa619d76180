"""Runs, rules, probes and concurrency, in one process."""

import asyncio
import contextlib
import inspect
import itertools
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tool_ledger
from tool_ledger import Happened, Held, Refused, tool


class Crash(BaseException):
    """Interrupts a run, and leaves a tool that raises it in doubt."""


def crash():
    raise Crash


def cut_off(function, *args):
    with pytest.raises(Crash), tool_ledger.run("job"):
        function(*args)


def test_a_tool_outside_a_run_is_an_error():
    ran = []
    write = tool(name="write")(lambda: ran.append(1))

    async def stranger(opened):
        await opened.wait()
        write()

    async def main():
        opened = asyncio.Event()
        task = asyncio.create_task(stranger(opened))
        async with tool_ledger.run("job"):
            opened.set()
            await task

    for attempt in (write, lambda: asyncio.run(main()), write):
        with pytest.raises(tool_ledger.NoRun, match="write was called outside any run"):
            attempt()
    assert not ran


def test_a_hold_and_a_refusal_say_the_way_out(ledger):
    pay = tool(name="pay")(lambda cents: crash())
    cut_off(pay, 5)
    with pytest.raises(Held, match=r"ledger resolve \w+ adopt") as held, tool_ledger.run("job") as run:
        assert [decision["action"] for decision in run.decisions] == ["hold"] and "pay" in run.packet()
        pay(5)
    assert pickle.loads(pickle.dumps(held.value)).reason == "in_doubt"
    assert ledger.job("job")["status"] == "interrupted"

    with tool_ledger.run("job") as run:
        run.resolve(held.value.idempotency_key, "adopt", "the bank has it", result=(1, 2))
        assert pay(5) == (1, 2)
    with pytest.raises(Refused) as refused, tool_ledger.run("job"):
        pass
    assert refused.value.code == "already_succeeded" and "if_done" in refused.value.hint


def test_a_failed_run_retries_its_last_failure_under_the_same_key(ledger):
    calls = []

    @tool
    def flaky():
        calls.append(call := tool_ledger.current_call())
        call.external_id, call.cost_usd = 42, 0.25
        if call.attempt == 1:
            raise tool_ledger.NoEffect

    with pytest.raises(tool_ledger.NoEffect), tool_ledger.run("job"):
        flaky()
    with tool_ledger.run("job"):
        flaky()
    (call,) = ledger.query()
    assert {each.idempotency_key for each in calls} == {call["idempotency_key"]}
    assert (call["attempt"], call["external_id"], call["cost_usd"]) == (2, "42", 0.5)


async def found_later(call):
    return Happened({"to": call.args["to"], "at": b"\1"})


@pytest.mark.parametrize(
    ("probe", "expected"),
    [(found_later, {"to": "ana", "at": b"\1"}), (lambda _: False, "ran again"), (lambda _: 1 / 0, Held), (repr, Held)],
)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_probe_settles_a_cut_off_call(probe, expected, is_async):
    @tool(name="mail[1]*", probe=probe, settle_s=0.3)
    def mail(to):
        return crash() if tool_ledger.current_call().attempt == 1 else "ran again"

    def resume():
        with tool_ledger.run("job"):
            return mail("ana")

    async def resume_async():
        async with tool_ledger.run("job"):
            return mail("ana")

    cut_off(mail, "ana")
    try:
        outcome = asyncio.run(resume_async()) if is_async else resume()
    except Held:
        outcome = Held
    assert outcome == expected


def test_key_fields_and_a_key_function_name_a_call(statuses):
    count = itertools.count()
    mail = tool(name="mail", effect="once", key_fields=["to"])(lambda to, body: next(count))
    pay = tool(name="pay", key=lambda order, cents: f"order-{order}")(lambda order, cents: next(count))
    with tool_ledger.run("job"):
        assert [mail("ana", "hi"), mail("ana", "hi"), mail("bo", "hi"), pay(1, 5), pay(1, 5)] == [0, 0, 1, 2, 2]
        with pytest.raises(tool_ledger.LedgerError, match="cents"):
            pay(1, 6)
        with pytest.raises(tool_ledger.LedgerError, match="body") as conflict:
            mail("ana", "hello")
        assert conflict.value.code == "key_conflict"


def test_a_replay_that_drops_new_values_says_so(capfd):
    mail = tool(name="mail", effect="once", key_fields=["to"])(lambda to, body: body)
    cut_off(lambda: (mail("ana", "hi"), mail("bo", "hi"), crash()))
    capfd.readouterr()
    with tool_ledger.run("job") as run:
        assert mail("ana", "hello") == "hi" and "body" in capfd.readouterr().err
        result = run.call("mail", mail, {"to": "bo", "body": "hello"}, detailed=True)
    assert (result.value, result.differs) == ("hi", ["body"])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hand_written_loop_learns_of_a_replay(is_async):
    count = itertools.count()

    async def send_async(to):
        return next(count)

    def dispatch(origin, **options):
        if is_async:
            return asyncio.run(run.acall("deliver", send_async, {"to": "ana"}, origin=origin, **options))
        return run.call("deliver", lambda to: next(count), {"to": "ana"}, origin=origin, **options)

    with pytest.raises(Crash), tool_ledger.run("job", style="continue") as run:
        results = [dispatch("reply-1/0", detailed=True), dispatch("reply-1/0", detailed=True)]
        assert dispatch("reply-1/0") == 0
        crash()
    with tool_ledger.run("job") as run:
        results += [dispatch("reply-2/0", detailed=True), dispatch("reply-3/0", detailed=True)]
    told = [(result.value, result.replayed, result.notice is not None) for result in results]
    assert told == [(0, False, False), (0, True, False), (0, True, True), (1, False, False)]


def test_a_turn_is_done_once_and_does_not_replay_into_the_next():
    count = itertools.count()
    ping = tool(name="ping")(lambda: next(count))
    for turn in "ab":
        with tool_ledger.run("job", turn=turn) as run:
            assert (run.previous_run_id, run.retry_count) == (None, 0)
            ping()
    with pytest.raises(Refused) as refused, tool_ledger.run("job", turn="a"):
        ping()
    assert (refused.value.code, next(count)) == ("already_succeeded", 2)


@pytest.mark.parametrize("kind", [tool_ledger.Run, tool_ledger.Ledger])
def test_every_method_that_waits_has_an_async_form_with_the_same_parameters(kind):
    methods = dict(inspect.getmembers(kind, inspect.isfunction))
    for name, method in methods.items():
        if not (name.startswith("_") or name in ("bind", "run", "join") or inspect.iscoroutinefunction(method)):
            twin = methods["wait_async" if name == "wait" else f"a{name}"]  # `await` is a keyword.
            assert inspect.iscoroutinefunction(twin)
            assert list(inspect.signature(twin).parameters) == list(inspect.signature(method).parameters)


def test_async_methods_leave_the_event_loop_free():
    async def while_stopped(waiting):
        """Only the event loop lets the sidecar go on."""
        os.kill(ledger._sidecar()._process.pid, signal.SIGSTOP)
        asyncio.get_running_loop().call_later(0.02, os.kill, ledger._sidecar()._process.pid, signal.SIGCONT)
        return await waiting

    async def main():
        async with ledger:
            async with ledger.run("job") as run:
                with pytest.raises(Crash):
                    run.call("cut", crash, {})
                (call,) = await while_stopped(run.aquery())
                assert "cut" in await while_stopped(run.apacket())
                await while_stopped(run.aresolve(call["idempotency_key"], "adopt", "seen", by="model"))
                await while_stopped(run.aupdate(provider_session_id="s-1"))
                assert await while_stopped(run.arepair([], "openai")) == []
                await while_stopped(run.ainterrupt("later", state=(1,)))
            async with ledger.run("job", resume_from="checkpoint") as run:
                assert (run.state, run.provider_session_id) == ((1,), "s-1")
                await while_stopped(run.afail("no"))
            async with ledger.run("job") as run:
                await while_stopped(run.asucceed("done"))
            return await while_stopped(ledger.ajob("job"))

    ledger = tool_ledger.Ledger()
    job = asyncio.run(main())
    assert sorted(run["status"] for run in job["runs"]) == ["failed", "interrupted", "succeeded"]


@pytest.mark.parametrize(
    "options",
    [
        {"no_effect": [KeyError]},
        {"effect": "onec"},
        {"key_fields": "to"},
        {"key_fields": ["too"]},
        {"probe": "./x"},
        {"efect": "once"},
    ],
)
def test_a_mistake_in_a_rule_is_an_error_where_it_is_written(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        tool(name="mail", **options)(lambda to: None)


def test_work_that_would_go_unrecorded_is_refused(statuses):
    def generator():
        yield

    with pytest.raises(TypeError, match="generator"):
        tool(generator)
    with tool_ledger.run("job"), pytest.raises(TypeError, match="coroutine"):
        tool(name="lazy")(lambda: asyncio.sleep(0))()
    assert statuses() == ["failed"]


def test_methods_are_tools_and_two_objects_never_share_a_receipt(ledger):
    class Account:
        def __init__(self, name):
            self.name, self.closed = name, 0

        @tool(effect="once")
        def close(self):
            self.closed += 1
            return self.name

    class Keyed(Account):
        def __ledger_key__(self):
            return self.name

    with tool_ledger.run("job"):
        first = Account("a")
        assert [first.close(), first.close(), Account("a").close(), first.closed] == ["a", "a", "a", 1]
        with pytest.raises(tool_ledger.UnstableValue, match="__ledger_key__"):
            Account("b").close()
        assert [Keyed("c").close(), Keyed("d").close()] == ["c", "d"]
    assert {call["tool"] for call in ledger.query()} == {"Account.close"}


def test_a_write_inside_a_replayed_tool_is_not_mistaken_for_a_later_one():
    lines = []
    log = tool(name="log")(lambda line: lines.append(line))
    step = tool(name="step")(lambda: log("same"))
    cut_off(lambda: (step(), crash()))
    with tool_ledger.run("job"):
        step(), log("other"), log("same")
    assert lines == ["same", "other", "same"]


@pytest.mark.parametrize("way", ["task", "to_thread", "bind"])
def test_a_replayed_tool_accounts_for_the_writes_of_its_tasks_and_threads(way):
    lines = []
    log = tool(name="log")(lambda line: lines.append(line))

    async def in_a_task():
        log("same")

    @tool
    def step():
        if way == "bind":
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(tool_ledger.current_call().run.bind(log), "same").result()
        return asyncio.run(in_a_task() if way == "task" else asyncio.to_thread(log, "same"))

    cut_off(lambda: (step(), crash()))
    with tool_ledger.run("job"):
        step(), log("other"), log("same")
    assert lines == ["same", "other", "same"]


def test_a_retry_loop_repeats_no_write_that_is_in_doubt(statuses):
    attempts = []

    @tool
    def pay():
        attempts.append(1)
        raise TimeoutError

    def persist():
        for _ in range(3):
            with contextlib.suppress(TimeoutError, Held, tool_ledger.InDoubt):
                return pay()

    for job, name in (("job", "outer"), ("other", "pay")):
        with pytest.raises(Refused, match="in_doubt"), tool_ledger.run(job) as run:
            run.call(name, persist, {})
    assert attempts == [1, 1] and statuses() == ["succeeded", "in_doubt"]


def test_a_checkpoint_gives_its_state_back():
    with pytest.raises(Crash), tool_ledger.run("job") as run:
        run.checkpoint({"done": {1, 2}})
        crash()
    with tool_ledger.run("job", resume_from="checkpoint") as run:
        assert (run.state, run.retry_count) == ({"done": {1, 2}}, 1)


def test_threads_and_tasks_share_one_sidecar_and_get_their_own_answers(ledger):
    executed = []

    @tool
    def echo(index):
        executed.append(index)
        return str(index) * (50_000 if index % 50 == 0 else 1)

    @tool
    async def echo_async(index, padding):
        return echo.__wrapped__(index)

    async def fan_out(first):
        return await asyncio.gather(*(echo_async(index, "x" * 5000) for index in range(first, first + 100)))

    for _ in range(2):
        with tool_ledger.run("job", if_done="skip"), ThreadPoolExecutor(16) as pool:
            loops = [pool.submit(asyncio.run, fan_out(first)) for first in (100, 200)]
            results = [*pool.map(echo, range(100)), *loops[0].result(), *loops[1].result()]
        assert results == [str(index) * (50_000 if index % 50 == 0 else 1) for index in range(300)]
    assert sorted(executed) == list(range(300)) and len(ledger.query(limit=7)) == 7


def test_with_several_runs_open_a_thread_must_be_bound(ledger):
    write = tool(name="write")(lambda: 1)
    with tool_ledger.run("job") as run, tool_ledger.run("other"), ThreadPoolExecutor(1) as pool:
        assert isinstance(pool.submit(write).exception(), tool_ledger.NoRun)
        pool.submit(run.bind(write)).result()
    assert [call["job"] for call in ledger.query()] == ["job"]


def test_a_cancelled_call_is_in_doubt_only_if_it_had_started(statuses):
    @tool
    async def wait(name):
        started.set()
        await asyncio.Event().wait()

    async def cancel(name, when):
        task = asyncio.create_task(wait(name))
        await when()
        task.cancel()
        await asyncio.wait([task])

    async def main():
        async with tool_ledger.run("job"):
            await cancel("early", lambda: asyncio.sleep(0))
        assert statuses() == ["skipped"] and not started.is_set()
        async with tool_ledger.run("job", if_done="again"):
            await cancel("late", lambda: asyncio.wait_for(started.wait(), 120))

    started = asyncio.Event()
    with pytest.raises(Refused, match="unfinished"):
        asyncio.run(main())
    assert statuses() == ["skipped", "in_doubt"]


def test_a_diverged_call_waits_for_a_parallel_caller(statuses):
    write, asking = tool(name="write")(lambda name: name), threading.Event()
    cut_off(lambda: (write("old"), crash()))

    def old():
        while "awaiting_approval" not in statuses() and not asking.is_set():
            time.sleep(0.005)
        return write("old")

    with tool_ledger.run("job"), ThreadPoolExecutor(1) as pool:
        older = pool.submit(old)
        try:
            assert write("new") == "new"
        finally:
            asking.set()
        assert older.result() == "old"


def test_repair_answers_what_a_dispatch_loop_left_open(ledger):
    send = tool(name="post")(lambda to, cc=None: "sent" if to == "ana" else crash())
    uses = [{"type": "tool_use", "id": to, "name": "post", "input": {"to": to}} for to in ("ana", "bo", "cy")]
    with pytest.raises(Crash), tool_ledger.run("job", style="continue") as run:
        for use in uses:
            run.call(use["name"], send, use["input"], call_id=use["id"])
    with pytest.raises(Crash), tool_ledger.run("job") as run:
        repaired = run.repair([{"role": "assistant", "content": uses}], "anthropic")
        crash()
    texts = [block["content"] for block in repaired[1]["content"]]
    assert [text.split(":")[0] for text in texts] == ["replay", "in doubt, check before repeating", "never started"]
    assert ledger.repair("job", repaired, "anthropic") == repaired and len(ledger.query()) == 2
