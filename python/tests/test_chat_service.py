"""The example service: 30 conversations, killed under load, with its holds settled."""

import collections
import contextlib
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
CUSTOMERS = [f"customer{number}" for number in range(30)]


@pytest.fixture
def serve():
    """Starts an example's app on a socket that outlives it, so that a restart has the same address."""
    with contextlib.ExitStack() as stack:
        sockets = collections.defaultdict(lambda: stack.enter_context(socket.create_server(("127.0.0.1", 0))))

        def start(module, **variables):
            listener = sockets[module]
            options = ["--app-dir", EXAMPLES, "--fd", str(listener.fileno()), "--log-level", "warning"]
            kept = {name: os.environ[name] for name in ("PYTHONPATH", "LEDGER_BIN") if name in os.environ}
            command = [sys.executable, "-B", "-m", "uvicorn", f"{module}:app", *options]
            process = subprocess.Popen(command, pass_fds=[listener.fileno()], env={**kept, **variables})
            stack.callback(process.wait)
            stack.callback(process.kill)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            client = stack.enter_context(
                httpx.Client(base_url=url, timeout=120, limits=httpx.Limits(max_keepalive_connections=0))
            )
            client.get("/openapi.json").raise_for_status()
            return process, client

        yield start


@pytest.mark.parametrize("approval", ["", "yes"], ids=["plain", "approvals"])
def test_every_customer_is_refunded_once_and_mailed_once(serve, until, ledger, approval):
    _, shop = serve("chat_service_stand_ins")
    url = str(shop.base_url)
    settings = {"SHOP_URL": url, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "APPROVE_REFUNDS": approval}
    answers, decided = {}, collections.Counter()

    def records():
        return shop.get("/records").json()

    def chat(customer, turn="1"):
        body = {"id": turn, "messages": [["user", f"My parcel is lost. I am {customer}"]]}
        with contextlib.suppress(httpx.TransportError):
            answer = service.post(f"/chats/{customer}", json=body).raise_for_status().json()
            if answer["status"] == "answered":
                assert answers.setdefault((customer, turn), answer["text"]) == answer["text"]

    def settle():
        for call in service.get("/holds").json():
            happened = call["args"] in records()["refunds"] + records()["mails"]
            action = "approve" if call["status"] == "awaiting_approval" else "adopt" if happened else "rerun"
            decision = {"action": action, "reason": "looked", "result": "found" if action == "adopt" else None}
            service.post(f"/holds/{call['idempotency_key']}", json=decision).raise_for_status()
            decided[action, call["tool"]] += 1

    def recorded_replies():
        return sum(ledger.job(f"chat-{customer}")["model"]["calls"] for customer in CUSTOMERS)

    with ThreadPoolExecutor(len(CUSTOMERS)) as pool:
        process, service = serve("chat_service", **settings)
        if approval:
            list(pool.map(chat, CUSTOMERS))
            assert not answers and not records()["refunds"]
            settle()
        for kind in ("refunds", "mails"):
            load = [pool.submit(chat, customer) for customer in CUSTOMERS]
            enough = len(records()[kind]) + 8
            until(lambda kind=kind, enough=enough: len(records()[kind]) >= enough)
            process.kill()
            process.wait()
            process, service = serve("chat_service", **settings)
            for request in load:
                request.result()
            settle()
        for _ in range(3):
            list(pool.map(chat, CUSTOMERS))
            settle()

    done = records()
    assert len(answers) == 30 and decided["adopt", "refund"] + decided["adopt", "send_mail"] > 0
    # Each execution needs its own approval.
    assert decided["approve", "refund"] == (30 + decided["rerun", "refund"] if approval else 0)
    for kind in ("refunds", "mails"):
        assert sorted(entry["customer"] for entry in done[kind]) == sorted(CUSTOMERS)
    assert {ledger.job(f"chat-{customer}")["status"] for customer in CUSTOMERS} == {"succeeded"}
    # No reply that was recorded was asked for again, and each kill cut off at most one for each customer.
    paid = collections.Counter(entry["customer"] for entry in done["replies"])
    assert recorded_replies() == 90 and max(paid.values()) <= 3 + 2
    print(f"{dict(decided)}; {paid.total() - 90} model calls were cut off")

    # A new turn is a new request, however like the last it looks.
    for _ in range(2):
        chat(CUSTOMERS[0], turn="2")
        settle()
    assert len(records()["refunds"]) == len(records()["mails"]) == 31
