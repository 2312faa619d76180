"""A support chat on FastAPI and LangGraph that can be killed at any moment. docs/agents.md walks through it.

python chat_service_stand_ins.py 8001 &
SHOP_URL=http://127.0.0.1:8001 OPENAI_BASE_URL=http://127.0.0.1:8001 OPENAI_API_KEY=none uvicorn chat_service:app
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal

import httpx
import tool_ledger
from fastapi import FastAPI, HTTPException
from langchain_core.messages import BaseMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from pydantic import BaseModel
from tool_ledger.langchain import ToolNode

ledger = tool_ledger.Ledger()
shop = httpx.AsyncClient(base_url=os.environ["SHOP_URL"], timeout=60)


async def post(path: str, **body: object) -> str:
    return (await shop.post(path, json=body)).raise_for_status().text


@tool_ledger.tool(effect="write", approval=bool(os.environ.get("APPROVE_REFUNDS")))
async def refund(customer: str, cents: int, reason: str) -> str:
    """Pays money back to the customer."""
    return await post("/refunds", customer=customer, cents=cents, reason=reason)


async def send_mail(customer: str, text: str) -> str:
    """Mails the customer."""
    return await post("/mails", customer=customer, text=text)


TOOLS: list[Any] = [refund, send_mail]
model = ChatOpenAI(model=os.environ.get("MODEL", "stand-in"), max_retries=0).bind_tools(TOOLS)


async def ask(state: MessagesState) -> dict[str, BaseMessage]:
    return {"messages": await model.ainvoke([("system", "You are a shop's support agent."), *state["messages"]])}


builder = StateGraph(MessagesState)
builder.add_node("model", ask)
builder.add_node("tools", ToolNode(TOOLS))  # The ledger's ToolNode, in place of LangGraph's.
builder.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
graph = builder.compile()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with ledger, shop:
        yield


app = FastAPI(lifespan=lifespan)


class Turn(BaseModel):
    #: The client makes it up, and sends the same turn again until it has an answer.
    id: str
    #: The conversation so far, as role and text.
    messages: list[tuple[Literal["user", "assistant"], str]]


@app.post("/chats/{chat}")
async def answer(chat: str, turn: Turn) -> dict[str, str]:
    prompt: Any = {"messages": turn.messages}
    try:
        # A turn that has succeeded is replayed, since its client may have missed the answer.
        async with ledger.run(f"chat-{chat}", turn=turn.id, if_done="skip"):
            state = await graph.ainvoke(prompt)
    except tool_ledger.Held as hold:
        return {"status": "paused", "waits_for": hold.idempotency_key}
    except tool_ledger.Refused as refusal:
        raise HTTPException(409, refusal.code) from refusal
    return {"status": "answered", "text": state["messages"][-1].text}


# These two are for staff. A real service puts them behind its login.
@app.get("/holds")
async def holds() -> list[dict[str, Any]]:
    return [*await ledger.aquery(status="in_doubt"), *await ledger.aquery(status="awaiting_approval")]


class Decision(BaseModel):
    action: Literal["adopt", "rerun", "skip", "approve", "deny"]
    reason: str
    result: str | None = None


@app.post("/holds/{key}")
async def decide(key: str, decision: Decision) -> None:
    try:
        await ledger.aresolve(key, decision.action, decision.reason, result=decision.result)
    except tool_ledger.LedgerError as error:
        raise HTTPException(404 if error.code == "not_found" else 409, error.message) from error
