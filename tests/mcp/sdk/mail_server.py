"""A server on the official Python SDK, which offers the stateless revision. With `PORT` set, it speaks HTTP."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventCallback, EventMessage, EventStore
from mcp.types import InputRequiredResult, JSONRPCMessage
from pydantic import BaseModel, Field

server = MCPServer("mail")


class Sent(BaseModel):
    number: int


def deliver(to: str) -> Sent:
    with Path("outbox").open("a") as outbox:
        outbox.write(f"{to}\n")
    return Sent(number=len(Path("outbox").read_text().splitlines()))


@server.tool()
async def send(to: str) -> Sent:
    """Sends at once, and answers when there is no file named `gate`."""
    sent = deliver(to)
    while Path("gate").exists():
        await asyncio.sleep(0.01)
    return sent


@server.tool()
async def send_in_rounds(to: str, ctx: Context) -> Sent | InputRequiredResult:
    """Asks twice to be called again before it sends."""
    rounds = int(ctx.request_state or 0)
    return InputRequiredResult(request_state=str(rounds + 1)) if rounds < 2 else deliver(to)


@server.tool()
async def send_and_fail(to: str, ctx: Context) -> Sent:
    """Sends, stores the key that it was given, and then raises."""
    deliver(to)
    Path("key").write_text(str(dict(ctx.request_context.meta or {}).get("tool-ledger/idempotency-key")))
    raise KeyError("id")


@server.tool()
async def send_to_all(team: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Team"})], ctx: Context) -> None:
    """Sends 40 mails, unless it is cancelled. The SDK checks that `team` comes as a header too."""
    Path("key").write_text(ctx.request_context.request.headers["idempotency-key"])
    try:
        for number in range(40):
            deliver(f"{team} {number}")
            await asyncio.sleep(0.25)
    finally:
        Path("stopped").touch()


@server.tool()
async def send_and_hang_up(to: str, ctx: Context) -> Sent:
    """Closes its stream before it answers."""
    sent = deliver(to)
    await ctx.close_sse_stream()
    await asyncio.sleep(0.3)
    return sent


class Events(EventStore):
    def __init__(self) -> None:
        self.all: list[tuple[str, JSONRPCMessage | None]] = []

    async def store_event(self, stream_id: str, message: JSONRPCMessage | None) -> str:
        self.all.append((stream_id, message))
        return str(len(self.all) - 1)

    async def replay_events_after(self, last_event_id: str, send_callback: EventCallback) -> str | None:
        last = int(last_event_id)
        for number, (stream, message) in enumerate(self.all[last + 1 :], last + 1):
            if message and stream == self.all[last][0]:
                await send_callback(EventMessage(message, str(number)))
        return self.all[last][0]


if port := os.environ.get("PORT"):
    server.run("streamable-http", host="127.0.0.1", port=int(port), event_store=Events(), retry_interval=50)
else:
    server.run()
