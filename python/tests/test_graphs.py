"""Decorated tools and models in a LangGraph node, with no adapter."""

import contextlib
import itertools
import operator
from typing import Annotated, TypedDict

import pytest
import tool_ledger
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

pytestmark = pytest.mark.usefixtures("no_rules")

THREAD = {"configurable": {"thread_id": "1"}}


class State(TypedDict):
    notes: Annotated[list, operator.add]


@pytest.fixture
def sent():
    return []


@pytest.fixture
def mail(no_rules, sent):
    @tool_ledger.tool
    def mail(text):
        sent.append(text)

    return mail


@pytest.fixture
def ask():
    numbers = itertools.count()
    return tool_ledger.model(lambda prompt: f"words {next(numbers)}", name="ask")


def chain(*nodes, retry=None, **options):
    graph, last = StateGraph(State), START
    for number, node in enumerate(nodes):
        action = node if hasattr(node, "invoke") else lambda _, node=node: node() and None
        graph.add_node(f"node{number}", action, retry_policy=retry).add_edge(last, f"node{number}")
        last = f"node{number}"
    return graph.compile(**options)


@pytest.mark.parametrize("same_run", [True, False])
@pytest.mark.parametrize("nested", [False, True])
def test_writes_before_an_interrupt_run_once_and_those_after_it_draw_no_hold(ledger, mail, ask, sent, same_run, nested):
    def approve():
        mail(ask("draft"))
        mail("twice")
        mail("twice")
        interrupt("ok?")
        mail("after")

    nodes = (lambda: mail("first"), approve, lambda: mail("first"))
    graph = chain(*([chain(*nodes)] if nested else nodes), checkpointer=InMemorySaver())
    with tool_ledger.run("job"):
        graph.invoke({"notes": []}, THREAD)
        if same_run:
            graph.invoke(Command(resume=True), THREAD)
    if not same_run:
        assert ledger.job("job")["status"] == "interrupted"
        with tool_ledger.run("job"):
            graph.invoke(Command(resume=True), THREAD)
    assert sent == ["first", "words 0", "twice", "twice", "after", "first"]
    assert ledger.job("job")["status"] == "succeeded"


@pytest.mark.parametrize("same_run", [True, False])
def test_an_approval_that_is_sent_three_times_runs_once(mail, sent, same_run):
    graph = chain(lambda: interrupt("ok?") and mail("refunded"), checkpointer=InMemorySaver())
    with tool_ledger.run("job", turn="ask"):
        graph.invoke({"notes": []}, THREAD)
    paused = graph.get_state(THREAD).config
    for turn, repeats in enumerate([3] if same_run else [1, 1, 1]):
        with tool_ledger.run("job", turn=f"approval {turn}"):
            for _ in range(repeats):
                graph.invoke(Command(resume=True), paused)
    assert sent == ["refunded"]


def test_a_finished_sibling_of_a_paused_task_draws_no_hold(mail, sent):
    graph = StateGraph(State)
    graph.add_node("quick", lambda _: mail("quick")).add_node("slow", lambda _: mail(interrupt("to whom?")))
    graph = graph.add_edge(START, "quick").add_edge(START, "slow").compile(checkpointer=InMemorySaver())
    for given in ({"notes": []}, Command(resume="slow")):
        with tool_ledger.run("job"):
            graph.invoke(given, THREAD)
    assert sent == ["quick", "slow"]


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver])
def test_a_loop_and_a_second_invocation_write_again(mail, sent, checkpointer):
    graph = StateGraph(State).add_node("mail", lambda _: mail("again") or {"notes": [1]}).add_edge(START, "mail")
    graph.add_conditional_edges("mail", lambda state: "mail" if len(state["notes"]) % 2 else "__end__")
    graph = graph.compile(checkpointer=checkpointer and checkpointer())
    with tool_ledger.run("job"):
        for _ in range(2):
            graph.invoke({"notes": []}, THREAD)
    assert sent == ["again"] * 4


def test_a_later_step_gets_a_new_reply_to_the_same_request(ask):
    graph = (
        StateGraph(State).add_node("draft", lambda _: {"notes": [ask("an idea")]}).add_node("review", lambda _: None)
    )
    graph.add_edge(START, "draft").add_edge("draft", "review").add_edge("review", "draft")
    graph = graph.compile(checkpointer=InMemorySaver(), interrupt_before=["review"])
    for given in ({"notes": []}, None, None):
        with tool_ledger.run("job"):
            state = graph.invoke(given, THREAD)
    assert state["notes"] == ["words 0", "words 1", "words 2"]


def test_a_node_that_is_retried_asks_afresh_until_a_write_depends_on_the_reply(mail, ask, sent):
    def node():
        if (words := ask("draft")) == "words 0":
            raise ConnectionError("a bad reply")
        mail(words)
        if errors:
            raise errors.pop()

    errors = [ConnectionError("later")]
    with tool_ledger.run("job"):
        chain(node, retry=RetryPolicy(initial_interval=0, jitter=False)).invoke({"notes": []})
    assert sent == ["words 1"]


@pytest.mark.parametrize("how", ["breakpoint", "left stream", "caught error"])
def test_only_a_paused_graph_leaves_the_run_interrupted(ledger, how):
    node = {"breakpoint": lambda: None, "left stream": lambda: interrupt("ok?"), "caught error": lambda: 1 / 0}[how]
    graph = chain(node, checkpointer=InMemorySaver(), interrupt_before=["node0"] if how == "breakpoint" else [])
    with tool_ledger.run("job"), contextlib.suppress(ZeroDivisionError):
        next(updates := graph.stream({"notes": []}, THREAD))
    updates.close()
    assert ledger.job("job")["status"] == ("succeeded" if how == "caught error" else "interrupted")


def test_no_adapter_need_be_imported(start):
    program = start("""
import sys, tool_ledger
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.types import Command, interrupt

@entrypoint(checkpointer=InMemorySaver())
def flow(_):
    tool_ledger.tool(lambda: print("mailed"), name="mail")()
    return interrupt("ok?")

with tool_ledger.run("job"):
    for given in (1, Command(resume=True)):
        flow.invoke(given, {"configurable": {"thread_id": "1"}})
print("tool_ledger.langchain" in sys.modules)
""")
    assert program.communicate() == ("mailed\nFalse\n", "")
