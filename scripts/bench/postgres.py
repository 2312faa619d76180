"""Concurrent jobs on one PostgreSQL server with its default durability. Usage: BINARY ADDRESS [ROUNDS]

A call is a no-op tool with 200 bytes of arguments and a random result of 1 KiB.
"""

import json
import os
import selectors
import socket
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psycopg
from dbos import DBOS
from rig import from_python, serving

JOBS = 32
SECONDS = 3.0

Conversation = Generator[tuple[str, dict[str, Any]], Any, None]


def arguments(number: int) -> dict[str, Any]:
    return {"number": number, "text": "a" * 175}


def tool(_: dict[str, Any]) -> str:
    return os.urandom(512).hex()


def ledger_job(until: float, latencies: list[float]) -> Conversation:
    run_id = (yield "run.start", {"job": uuid.uuid4().hex})["run_id"]
    while (began := time.perf_counter()) < until:
        args = arguments(int(began * 1e6))
        begun = yield "call.begin", {"run_id": run_id, "tool": "work", "args": args}
        assert begun["verdict"] == "execute", begun
        outcome = {"idempotency_key": begun["idempotency_key"], "status": "succeeded", "result": tool(args)}
        yield "call.finish", {"run_id": run_id, **outcome}
        latencies.append(time.perf_counter() - began)
    yield "run.end", {"run_id": run_id, "status": "succeeded"}


def read_answer(connection: socket.socket) -> Any:
    head, _, body = connection.recv(65536).partition(b"\r\n\r\n")
    length = int(head.lower().split(b"content-length:")[1].split(b"\r\n")[0])
    while len(body) < length:
        body += connection.recv(65536)
    assert head.startswith(b"HTTP/1.1 200"), body
    return json.loads(body)


def run_ledger(port: int, token: str, request_ids: bool) -> list[float]:
    """One thread serves all the connections, so that the load leaves the cores to the servers."""
    latencies: list[float] = []
    selector, until = selectors.DefaultSelector(), time.perf_counter() + SECONDS
    headers = f"host: 127.0.0.1:{port}\r\nauthorization: Bearer {token}\r\ncontent-type: application/json"

    def advance(connection: socket.socket, job: Conversation, answer: Any) -> None:
        try:
            method, params = job.send(answer)
        except StopIteration:
            selector.unregister(connection)
            return connection.close()
        body = json.dumps({**params, "request_id": os.urandom(16).hex()} if request_ids else params)
        request = f"POST /v1/{method} HTTP/1.1\r\n{headers}\r\ncontent-length: {len(body)}\r\n\r\n{body}"
        connection.sendall(request.encode())

    for _ in range(JOBS):
        connection, job = socket.create_connection(("127.0.0.1", port)), ledger_job(until, latencies)
        selector.register(connection, selectors.EVENT_READ, (connection, job))
        advance(connection, job, None)
    while selector.get_map():
        for key, _ in selector.select():
            connection, job = key.data
            advance(connection, job, read_answer(connection))
    return latencies


dbos_step = DBOS.step()(tool)


@DBOS.workflow()
def dbos_job(until: float) -> list[float]:
    latencies = []
    while (began := time.perf_counter()) < until:
        dbos_step(arguments(int(began * 1e6)))
        latencies.append(time.perf_counter() - began)
    return latencies


def run_dbos() -> list[float]:
    with ThreadPoolExecutor(JOBS) as threads:
        jobs = threads.map(dbos_job, [time.perf_counter() + SECONDS] * JOBS)
        return [latency for job in jobs for latency in job]


def main(binary: str, address: str, rounds: str = "5") -> None:
    with psycopg.connect(address, autocommit=True) as admin:
        admin.execute("CREATE DATABASE dbos")
        version = admin.info.parameter_status("server_version")
    dbos_address = address.rsplit("/", 1)[0] + "/dbos"
    DBOS(config={"name": "bench", "system_database_url": dbos_address, "sys_db_pool_size": JOBS, "log_level": "ERROR"})
    DBOS.launch()
    with tempfile.TemporaryDirectory() as folder, serving([binary, "--db", address], Path(folder)) as service:
        port, token = int(service.address.split(":")[1]), service.token
        systems = {
            "DBOS 3.9, in process": run_dbos,
            "`ledger serve`, from plain sockets in Python": lambda: run_ledger(port, token, False),
            "The same, with a `request_id` on each request": lambda: run_ledger(port, token, True),
        }
        packages = {
            "The Python package, straight to the server": (address, ""),
            "The Python package, through `ledger serve`": (f"http://{service.address}", token),
        }
        figures: dict[str, list[tuple[float, str]]] = {name: [] for name in (*systems, *packages)}
        for _ in range(int(rounds)):
            for name, run in systems.items():
                began = time.perf_counter()
                latencies = run()
                rate = len(latencies) / (time.perf_counter() - began)
                figures[name].append((rate, f"{statistics.quantiles(latencies, n=100)[98] * 1000:.0f}"))
            for name, ledger in packages.items():
                figures[name].append((from_python(binary, Path(folder), *ledger), ""))
    DBOS.destroy()
    medians = {name: statistics.median_low(runs) for name, runs in figures.items()}
    dbos_rate = next(iter(medians.values()))[0]
    print(f"| {JOBS} jobs on PostgreSQL {version}, median of {rounds} | Calls/s | p99 of a call, ms | Against DBOS |")
    print("|---|---|---|---|")
    for name, (rate, p99) in medians.items():
        print(f"| {name} | {rate:,.0f} | {p99} | {rate / dbos_rate:.1f}x |")


if __name__ == "__main__":
    main(*sys.argv[1:])
