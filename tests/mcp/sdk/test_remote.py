"""The official SDKs' servers over Streamable HTTP, behind `ledger mcp --url`."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from mcp import Client, MCPError
from test_python_client import MAIL, MODULES, calls, connect, project, text, until  # noqa: F401

LOOPBACK = str(Path(__file__).with_name("loopback.cjs"))
EVERYTHING = ["node", "--require", LOOPBACK, str(MODULES / "server-everything/dist/index.js"), "streamableHttp"]


class Server:
    def __init__(self, command: list[str]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.command, self.url = command, f"http://127.0.0.1:{self.port}/mcp"
        self.proxy = ["ledger", "mcp", "--url", self.url]
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self.command, env={**os.environ, "PORT": str(self.port)}, stdout=sys.stderr)
        for _ in range(1200):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.05)
        pytest.fail("the server never listened")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@pytest.fixture
def serve() -> Iterator[Callable[[list[str]], Server]]:
    started: list[Server] = []

    def start(command: list[str]) -> Server:
        started.append(Server(command))
        return started[-1]

    yield start
    for server in started:
        server.kill()


def outbox() -> list[str]:
    return Path("outbox").read_text().splitlines() if Path("outbox").exists() else []


def test_the_everything_server_looks_the_same(serve: Callable[[list[str]], Server]) -> None:
    async def tour(client: Client) -> list[Any]:
        progress: list[float] = []

        async def note(done: float, total: float | None, message: str | None) -> None:
            progress.append(done)

        async with client:
            slow = {"duration": 0.3, "steps": 3}
            return [
                await client.list_prompts(),
                await client.list_resources(),
                await client.call_tool("echo", {"message": "é\n\u2028" * 20_000}),
                await client.call_tool("trigger-long-running-operation", slow, progress_callback=note),
                progress[:2],
            ]

    server = serve(EVERYTHING)
    assert asyncio.run(tour(connect(server.proxy))) == asyncio.run(tour(Client(server.url)))
    assert [call["status"] for call in calls()] == ["succeeded"] * 2


def test_the_everything_server_can_restart(serve: Callable[[list[str]], Server]) -> None:
    async def echo_twice() -> list[str]:
        server = serve(EVERYTHING)
        async with connect(server.proxy) as client:
            before = await client.call_tool("echo", {"message": "1"})
            server.kill()
            server.start()
            return [text(before), text(await client.call_tool("echo", {"message": "2"}))]

    assert asyncio.run(echo_twice()) == ["Echo: 1", "Echo: 2"]


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_a_timeout_is_waited_out_and_escape_stops_the_server(
    serve: Callable[[list[str]], Server], mode: str, revision: str
) -> None:
    async def work() -> None:
        async with connect(serve(MAIL).proxy, mode=mode) as client:
            assert client.protocol_version == revision
            await client.list_tools()
            with pytest.raises(MCPError, match="(?i)timed out"):
                await client.call_tool("send", {"to": "ana"}, read_timeout_seconds=0.5)
            await until(lambda: outbox() == ["ana"])
            Path("gate").unlink()
            assert text(await client.call_tool("send", {"to": "ana"})).startswith("replay:")

            bulk = asyncio.create_task(client.call_tool("send_to_all", {"team": "é ops"}))
            await until(lambda: len(outbox()) > 2)
            bulk.cancel()
            await until(Path("stopped").exists)

    Path("gate").touch()
    asyncio.run(work())
    assert outbox().count("ana") == 1 and len(outbox()) < 40
    assert [call["status"] for call in calls()] == ["succeeded", "in_doubt"]
    assert Path("key").read_text() == calls()[1]["downstream_key"]


def test_a_stream_that_the_server_closes_is_resumed(serve: Callable[[list[str]], Server]) -> None:
    async def send() -> Any:
        async with connect(serve(MAIL).proxy, mode="legacy") as client:
            return (await client.call_tool("send_and_hang_up", {"to": "ana"})).structured_content

    assert (asyncio.run(send()), outbox()) == ({"number": 1}, ["ana"])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_server_that_is_killed_in_mid_write_gets_it_only_once(
    serve: Callable[[list[str]], Server], mode: str
) -> None:
    async def work() -> None:
        server = serve(MAIL)
        async with connect(server.proxy, mode=mode) as client:
            first = asyncio.create_task(client.call_tool("send", {"to": "ana"}))
            await until(lambda: outbox() == ["ana"])
            server.kill()
            Path("gate").unlink()
            server.start()
            with pytest.raises(MCPError, match="may have taken effect"):
                await first
            assert "ledger_resolve" in text(await client.call_tool("send", {"to": "ana"}))
            await client.list_prompts()
            assert (await client.call_tool("send_and_hang_up", {"to": "bo"})).structured_content == {"number": 2}

    Path("gate").touch()
    asyncio.run(work())
    assert outbox() == ["ana", "bo"]
