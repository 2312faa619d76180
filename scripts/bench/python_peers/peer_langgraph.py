"""A `StateGraph` with a step for each call, on its SQLite saver, with `durability="sync"`."""

import sqlite3
from typing import TypedDict

import workload
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph


class State(TypedDict):
    left: int
    last: bool
    result: str


def route(state):
    return "tool" if state["left"] else "write" if state["last"] else END


def open_store():
    global graph
    builder = StateGraph(State)
    builder.add_node("tool", lambda state: {"left": state["left"] - 1, "result": workload.tool(0, workload.PADDING)})
    builder.add_node("write", lambda state: workload.write())
    builder.add_edge(START, "tool").add_conditional_edges("tool", route)
    graph = builder.compile(checkpointer=SqliteSaver(sqlite3.connect("graph.db", check_same_thread=False)))


def invoke(name, state):
    graph.invoke(state, {"configurable": {"thread_id": name}, "recursion_limit": 10**6}, durability="sync")


def job(name, calls, last):
    invoke(name, {"left": calls, "last": last})


def resume(name, calls):
    invoke(name, None)
