"""A server on the official Python SDK, which offers the stateless revision."""

import asyncio
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import InputRequiredResult
from pydantic import BaseModel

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


server.run()
