"""The official Python client, through the proxy."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import CallToolResult, Implementation, TextContent

MODULES = Path(os.environ["NODE_MODULES"]) / "@modelcontextprotocol"
FILESYSTEM = ["node", str(MODULES / "server-filesystem/dist/index.js"), "."]
EVERYTHING = ["node", str(MODULES / "server-everything/dist/index.js"), "stdio"]
MAIL = [sys.executable, str(Path(__file__).with_name("mail_server.py"))]
PROXY = ["ledger", "mcp", "--job", "work", "--"]


@pytest.fixture(autouse=True)
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / ".ledger").mkdir()
    monkeypatch.chdir(tmp_path)


def connect(command: list[str], **options: Any) -> Client:
    return Client(StdioServerParameters(command=command[0], args=command[1:]), **options)


def calls() -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = json.loads(subprocess.check_output(["ledger", "query", "--format", "json"]))["calls"]
    return found


def text(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))


async def until(condition: Callable[[], bool]) -> None:
    for _ in range(3000):
        if condition():
            return
        await asyncio.sleep(0.02)
    pytest.fail("the condition never held")


def test_the_everything_server_looks_the_same_but_for_two_tools() -> None:
    async def tour(command: list[str]) -> list[Any]:
        async with connect(command) as client:
            return [
                [tool for tool in (await client.list_tools()).tools if not tool.name.startswith("ledger_")],
                await client.list_prompts(),
                await client.list_resources(),
                await client.get_prompt("simple-prompt"),
                await client.call_tool("echo", {"message": "é\n\u2028"}),
                await client.call_tool("get-tiny-image"),
            ]

    assert asyncio.run(tour(PROXY + EVERYTHING)) == asyncio.run(tour(EVERYTHING))
    assert [(call["tool"], call["effect"]) for call in calls()] == [("echo", "read"), ("get-tiny-image", "read")]


@pytest.mark.parametrize(("name", "is_error"), [("any-client", False), ("claude-code", True)])
def test_an_edit_is_replayed_in_a_form_that_the_client_accepts(name: str, is_error: bool) -> None:
    async def edit() -> CallToolResult:
        async with connect(PROXY + FILESYSTEM, client_info=Implementation(name=name, version="1")) as client:
            return await client.call_tool("edit_file", {"path": "note", "edits": [{"oldText": "a", "newText": "aa"}]})

    Path("note").write_text("a")
    first, replay = asyncio.run(edit()), asyncio.run(edit())
    assert Path("note").read_text() == "aa"
    assert text(replay).startswith("replay:") and text(first) in text(replay)
    assert bool(replay.is_error) == is_error


def test_after_a_clean_exit_the_next_session_writes_anew() -> None:
    async def send() -> Any:
        async with connect(["ledger", "mcp", "--", *MAIL]) as client:
            return (await client.call_tool("send", {"to": "ana"})).structured_content

    assert [asyncio.run(send()), asyncio.run(send())] == [{"number": 1}, {"number": 2}]


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_a_write_that_times_out_and_is_retried_runs_once(mode: str, revision: str) -> None:
    async def send_twice() -> CallToolResult:
        async with connect(PROXY + MAIL, mode=mode) as client:
            assert client.protocol_version == revision
            await client.list_tools()
            with pytest.raises(MCPError, match="(?i)timed out"):
                await client.call_tool("send", {"to": "ana"}, read_timeout_seconds=0.5)
            retry = asyncio.create_task(client.call_tool("send", {"to": "ana"}))
            await until(lambda: Path("outbox").exists())
            await client.call_tool("ledger_packet")
            assert not retry.done()
            Path("gate").unlink()
            return await retry

    Path("gate").touch()
    result = asyncio.run(send_twice())
    assert result.structured_content["number"] == 1
    assert result.structured_content["ledger_replay"].startswith("replay:")
    assert Path("outbox").read_text() == "ana\n"
    assert [call["status"] for call in calls()] == ["succeeded"]


def test_input_required_rounds_are_one_call() -> None:
    async def send() -> CallToolResult:
        async with connect(PROXY + MAIL) as client:
            return await client.call_tool("send_in_rounds", {"to": "ana"})

    assert asyncio.run(send()).structured_content == {"number": 1}
    assert [(call["status"], call["attempt"]) for call in calls()] == [("succeeded", 1)]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_write_that_acts_and_then_raises_is_not_repeated(mode: str) -> None:
    async def send_twice() -> list[CallToolResult]:
        async with connect(PROXY + MAIL, mode=mode) as client:
            return [await client.call_tool("send_and_fail", {"to": "ana"}) for _ in range(2)]

    first, second = asyncio.run(send_twice())
    assert first.is_error and "may have taken effect" in text(first)
    assert second.is_error and "ledger_resolve" in text(second)
    assert Path("outbox").read_text() == "ana\n"
    assert Path("key").read_text() == calls()[0]["downstream_key"]
