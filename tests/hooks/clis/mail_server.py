"""An MCP server with one tool, `send`, which adds a line to the file named on the command line.

A mail to `nobody` is sent too, but answered with an error.
"""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    match request.get("method"):
        case _ if "id" not in request:
            continue
        case "initialize":
            version, info = request["params"]["protocolVersion"], {"name": "mail", "version": "1"}
            answer = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}}
        case "tools/list":
            schema = {"type": "object", "properties": {"to": {"type": "string"}}}
            answer = {"result": {"tools": [{"name": "send", "description": "Sends mail", "inputSchema": schema}]}}
        case "tools/call":
            with open(sys.argv[1], "a") as mails:
                print("mail", file=mails)
            fails = request["params"]["arguments"]["to"] == "nobody"
            text = "Error executing tool send" if fails else "sent"
            answer = {"result": {"content": [{"type": "text", "text": text}], "isError": fails}}
        case _:
            answer = {"error": {"code": -32601, "message": "no such method"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
