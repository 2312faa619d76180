"""A uvicorn service whose request waits, between a refund and its mail, for the server to begin shutting down.

It prints its port, and then its sidecar's process id once the refund is made.
"""

import asyncio
import socket

import tool_ledger
import uvicorn
from agents_under_test import send

post = tool_ledger.tool(send)


async def app(scope, receive, respond):
    async with tool_ledger.run("job") as run:
        refund = await asyncio.to_thread(post, "refund")
        print(run._state.sidecar()._process.pid, flush=True)
        while not server.should_exit:
            await asyncio.sleep(0.01)
        mail = await asyncio.to_thread(post, "mail")
    await respond({"type": "http.response.start", "status": 200})
    await respond({"type": "http.response.body", "body": f"{refund}, {mail}".encode()})


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning"))
server.run([listener])
