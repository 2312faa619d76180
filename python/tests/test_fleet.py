"""Keys across jobs, approvals, waiting for a decision, and workers that recover each other's jobs."""

import asyncio
import json
import os
import pickle
import re
import signal
import subprocess
import threading
import time
from decimal import Decimal

import pytest
import tool_ledger
from tool_ledger import Held, LedgerError, Refused, tool
from tool_ledger._sidecar import find_binary

pytestmark = pytest.mark.usefixtures("no_rules")


@pytest.fixture(params=["file", "service"])
def anywhere(request, monkeypatch):
    """An operator's view of the default ledger. Through a service, programs have only an agent's token."""
    if request.param == "file":
        yield tool_ledger.default_ledger()
        return
    tokens = {}
    for role in ("agent", "operator"):
        create = [find_binary(), "token", "create", "--role", role]
        tokens[role] = subprocess.run(create, capture_output=True, text=True, check=True).stdout.strip()
    serve = [find_binary(), "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as service:
        url = next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+", line) for line in service.stdout)))[0]
        monkeypatch.setenv("LEDGER_DB", url)
        monkeypatch.setenv("LEDGER_TOKEN", tokens["agent"])
        yield tool_ledger.Ledger(token=tokens["operator"])
        service.kill()


def hold_of(job, function, *args, **options):
    with pytest.raises(Held) as raised, tool_ledger.run(job, **options):
        function(*args)
    return raised.value


def test_one_order_raised_in_two_jobs_is_refunded_once_until_its_ttl(anywhere):
    paid = []
    refund = tool(lambda order: paid.append(order) or len(paid), name="refund", effect="once", scope="ledger")
    alert = tool(lambda: paid.append("alert"), name="alert", effect="once", scope="ledger", ttl="1s")
    for job in ("chat-1", "chat-2"):
        with tool_ledger.run(job):
            assert refund(7) == 1
            alert()
            time.sleep(1.1)
    assert paid == [7, "alert", "alert"]


@pytest.mark.parametrize("approval", [{"cents": {"gt": 100}}, lambda order, cents: cents > 100])
def test_only_the_calls_that_fit_need_approval(approval, ledger):
    paid = []

    @tool(approval=approval)
    def refund(order, cents=100):
        paid.append(cents)

    with tool_ledger.run("small") as run:
        refund(1)
        run.call("refund", refund, {"order": 2})
    for job, ask in {
        "direct": lambda: refund(3, 101),
        "by-name": lambda: tool_ledger.current_run().call("refund", refund, {"order": 3, "cents": 101}),
    }.items():
        hold = hold_of(job, ask)
        assert hold.reason == "approval" and paid == [100, 100] + [101] * (job == "by-name")
        ledger.resolve(hold.idempotency_key, "approve", "checked")
        with tool_ledger.run(job):
            ask()
    assert paid == [100, 100, 101, 101]


def test_a_function_that_cannot_judge_asks_a_person():
    silent = tool(lambda cents: pytest.fail("it ran"), name="silent", approval=lambda cents: None)
    picky = tool(lambda cents: pytest.fail("it ran"), name="picky", approval=lambda cents: cents > 100)
    assert hold_of("none", silent, 5).reason == "approval"
    assert (
        hold_of("text", lambda: tool_ledger.current_run().call("picky", picky, {"cents": "all"})).reason == "approval"
    )


def test_a_call_that_awaits_approval_is_not_freed_by_a_function_that_changes_its_mind():
    answers = [True, False]
    refund = tool(lambda: pytest.fail("it ran"), name="refund", approval=lambda: answers.pop(0))
    assert hold_of("job", refund).idempotency_key == hold_of("job", refund).idempotency_key


def test_bad_options_name_their_cause():
    async def later(): ...

    for options, cause in [
        ({"scope": "fleet"}, "turn, job, ledger"),
        ({"ttl": 5}, "10m"),
        ({"approval": later}, "async"),
    ]:
        with pytest.raises(ValueError, match=cause):
            tool(print, name="refund", **options)
    tool(print, name="refund", effect="once", ttl="soon")
    with pytest.raises(LedgerError, match="soon"), tool_ledger.run("job"):
        pass


def test_a_waiter_goes_on_in_the_same_run_once_the_call_is_approved(anywhere):
    refund = tool(lambda: "paid", name="refund", approval=True)
    with tool_ledger.run("job"):
        with pytest.raises(Held) as raised:
            refund()
        hold = raised.value
        assert hold.wait(0) is False and hold.wait(0.05) is False
        threading.Timer(0.2, anywhere.resolve, (hold.idempotency_key, "approve", "checked")).start()
        assert hold.wait() is True
        assert refund() == "paid"


def test_an_async_waiter_leaves_the_loop_free_and_sees_an_approval_expire(ledger):
    hold = hold_of("job", tool(lambda: pytest.fail("it ran"), name="refund", approval=True, approval_ttl="2s"))

    async def main():
        waiting = asyncio.ensure_future(hold.wait_async(60))
        assert (await ledger.ajob("job"))["job"] == "job" and not waiting.done()
        return await waiting

    assert asyncio.run(main()) is True
    with pytest.raises(tool_ledger.Failed, match="approval_ttl"), tool_ledger.run("job") as run:
        run.call("refund", pytest.fail, {})


def test_a_wait_is_over_if_the_decision_has_removed_the_call(ledger):
    mail = tool(lambda text: text, name="mail")
    with tool_ledger.run("job") as run:
        mail("at 9:00")
        run.interrupt()
    hold = hold_of("job", mail, "at 9:01")
    ledger.resolve(hold.idempotency_key, "same", "only the time differs")
    assert hold.wait(0) is True
    with pytest.raises(LedgerError, match="ffffffff"):
        ledger.wait("ffffffff", 0)


def test_a_hold_crosses_to_another_process():
    hold = hold_of("job", tool(print, name="refund", approval=True))
    copy = pickle.loads(pickle.dumps(hold))
    assert (copy.reason, copy.idempotency_key) == ("approval", hold.idempotency_key)
    with pytest.raises(LedgerError, match="ledger.wait"):
        copy.wait()


def test_a_second_delivery_waits_for_the_live_run_and_is_skipped(ledger):
    paid, values = [], []
    refund = tool(lambda: paid.append(1) or "paid", name="refund")

    def deliver_again():
        with ledger.run("job", if_live="wait", if_done="skip"):
            values.append(refund())

    with ledger.run("job"):
        second = threading.Thread(target=deliver_again)
        second.start()
        time.sleep(1)
        refund()
    second.join()
    assert (paid, values) == ([1], ["paid"])


def test_recovery_hands_over_the_input_once_the_hold_is_settled(anywhere):
    refund = tool(lambda amount: amount, name="refund", approval=True)
    order = {"amount": Decimal("9.50")}
    start = {"turn": "t1", "input": order, "config": {"rates": {1, 2}}, "labels": {"queue": "refunds"}}
    hold = hold_of("job", refund, order["amount"], **start)

    async def handle(run):
        return refund(run.input["amount"])

    assert asyncio.run(anywhere.arecover(handle)) == []
    anywhere.resolve(hold.idempotency_key, "approve", "checked")
    time.sleep(1.1)
    assert asyncio.run(anywhere.arecover(handle, labels={"queue": "mail"})) == []
    assert asyncio.run(anywhere.arecover(handle, labels={"queue": "refunds"})) == [("job", "t1", order["amount"], None)]
    assert anywhere.job("job")["status"] == "succeeded" and anywhere.recover(pytest.fail) == []
    with pytest.raises(TypeError, match="arecover"):
        anywhere.recover(handle)


WORKER = """
import json, os, signal, sys, time, urllib.request, tool_ledger
role, count = map(json.loads, sys.argv[1:])

@tool_ledger.tool
def post(name):
    urllib.request.urlopen(f"{os.environ['EFFECTS_URL']}/{name}", b"").close()

def handle(run):
    post(f"refund-{run.input}")
    if role == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    if role == "busy":
        print("busy", flush=True)
        sum(range(3 * 10**8))  # It holds the GIL throughout.
    if role != "crash":
        post(f"mail-{run.input}")

if role == "recover":
    sys.stdin.readline()
    print(json.dumps([each.job for each in tool_ledger.Ledger().recover(handle) if not each.error]))
else:
    for number in range(count):
        run = tool_ledger.run(f"order-{number}", input=number, lease_s=None if role == "crash" else 1).__enter__()
        handle(run)
    if role == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    run.succeed()
"""


def recovered_by(worker, go=None):
    output, errors = worker.communicate(go)
    assert worker.returncode == 0, errors
    return json.loads(output)


def crashed(ledger):
    ledger.request("ledger.sweep")
    return len(ledger.request("job.recoverable", by="input")["runs"])


def test_three_workers_share_out_the_crashed_jobs(anywhere, server, start, until):
    assert start(WORKER, "crash", 20).wait() == -signal.SIGKILL
    until(lambda: crashed(anywhere) == 20)
    workers = [start(WORKER, "recover", 0) for _ in range(3)]
    for worker in workers:
        print(file=worker.stdin, flush=True)
    taken = [job for worker in workers for job in recovered_by(worker)]
    assert sorted(taken) == sorted(f"order-{number}" for number in range(20))
    assert server.counts == {f"{effect}-{number}": 1 for effect in ("refund", "mail") for number in range(20)}


def test_a_frozen_worker_loses_its_job_and_writes_nothing_more(anywhere, server, start, until):
    frozen = start(WORKER, "freeze", 1)
    until(lambda: crashed(anywhere) == 1)
    assert recovered_by(start(WORKER, "recover", 0), "\n") == ["order-0"]
    os.kill(frozen.pid, signal.SIGCONT)
    assert "frozen" in frozen.communicate()[1] and frozen.returncode == 1
    assert server.counts == {"refund-0": 1, "mail-0": 1}


def test_a_busy_worker_keeps_its_job(server, start, ledger):
    busy = start(WORKER, "busy", 1)
    busy.stdout.readline()
    time.sleep(1.5)
    with pytest.raises(Refused), ledger.run("order-0"):
        pass
    assert busy.wait() == 0 and server.counts == {"refund-0": 1, "mail-0": 1}
