"""An MCP server whose tool acts and then raises, which the SDK reports as a result with `isError`."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("mailer")


@server.tool()
def send(name: str) -> str:
    with open("outbox", "a") as outbox:
        print(name, file=outbox)
    if name == "breaks":
        raise RuntimeError("after the mail went out")
    return "sent"


server.run()
