"""A model, a bank and a mail server for chat_service.py, so that it runs with no account. Usage: python FILE PORT

The model has new words and new ids each time that it is asked. The others act first and answer later, as real ones do.
`GET /records` shows all that they did.
"""

import asyncio
import json
import random
import sys
import uuid
from typing import Any

import uvicorn
from fastapi import FastAPI

app = FastAPI()
records: dict[str, list[dict[str, Any]]] = {"replies": [], "refunds": [], "mails": []}


async def record(kind: str, entry: dict[str, Any]) -> str:
    records[kind].append(entry)
    await asyncio.sleep(random.uniform(0.05, 0.4))
    return uuid.uuid4().hex


@app.post("/chat/completions")
async def complete(request: dict[str, Any]) -> dict[str, Any]:
    """Refunds the customer whose name ends the last question, then mails them, then answers."""
    roles = [message["role"] for message in request["messages"]]
    asked = len(roles) - 1 - roles[::-1].index("user")
    customer, step = request["messages"][asked]["content"].split()[-1], roles[asked:].count("tool")
    words = await record("replies", {"customer": customer, "step": step})
    message: dict[str, Any] = {"role": "assistant", "content": f"You are refunded ({words})."}
    if step < 2:
        name = ("refund", "send_mail")[step]
        args = {"text": words} if step else {"cents": 1200, "reason": words}
        function = {"name": name, "arguments": json.dumps({"customer": customer, **args})}
        message |= {"content": None, "tool_calls": [{"id": f"call_{words}", "type": "function", "function": function}]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if step < 2 else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    return {"id": f"chatcmpl-{words}", "model": "stand-in", "choices": [choice], "usage": usage}


@app.post("/refunds")
async def refund(body: dict[str, Any]) -> str:
    return await record("refunds", body)


@app.post("/mails")
async def mail(body: dict[str, Any]) -> str:
    return await record("mails", body)


@app.get("/records")
async def show_records() -> dict[str, list[dict[str, Any]]]:
    return records


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
