"""Each real framework, with a scripted model and one tool that posts to the effects server.

An agent takes the model's replies, each a list of names to send, and returns the tool results
that the model was shown. As a program: FRAMEWORK REPLIES.
"""

import asyncio
import json
import os
import sys
import urllib.request
import uuid

import tool_ledger

#: These agents' models follow a script whatever they are told, and the tests read what that was.
OPTIONS = {"record_model": False, "on_hold": "tell"}


def send(name: str) -> str:
    """Sends a message."""
    with urllib.request.urlopen(f"{os.environ['EFFECTS_URL']}/{name}", b"") as reply:
        return reply.read().decode()


def new_id(index):
    """`index` is the call's place in its reply, which is all that some providers give."""
    return f"call_{uuid.uuid4().hex}"


def calls_in(reply):
    """The arguments and id of each. A dict stands for the whole arguments."""
    return [(name if isinstance(name, dict) else {"name": name}, new_id(index)) for index, name in enumerate(reply)]


def chat_model(replies):
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    calls = [[{"name": "send", "args": args, "id": id} for args, id in calls_in(reply)] for reply in replies]
    return Model(messages=iter([*(AIMessage("", tool_calls=each) for each in calls), AIMessage("done")]))


def tool_messages(state):
    return [message.text for message in state["messages"] if message.type == "tool"]


def langchain_agent(replies, tool=send, **options):
    from langchain.agents import create_agent
    from tool_ledger.langchain import LedgerMiddleware

    return create_agent(chat_model(replies), [tool], middleware=[LedgerMiddleware(**OPTIONS)], **options)


def tool_node_graph(replies, tool=send, checkpointer=None, **options):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tools_condition
    from tool_ledger.langchain import ToolNode

    model, graph = chat_model(replies), StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", ToolNode([tool], **OPTIONS, **options))
    graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
    return graph.compile(checkpointer=checkpointer)


def middleware(replies, tool=send):
    return tool_messages(asyncio.run(langchain_agent(replies, tool).ainvoke({"messages": "go"})))


def tool_node(replies, tool=send):
    return tool_messages(tool_node_graph(replies, tool, handle_tool_errors=True).invoke({"messages": "go"}))


def checkpointed(replies):
    """Goes on from LangGraph's own checkpoint, if there is one."""
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string("graph.db") as saver:
        graph, config = tool_node_graph(replies, checkpointer=saver), {"configurable": {"thread_id": "1"}}
        prompt = None if graph.get_state(config).next else {"messages": "go"}
        return tool_messages(graph.invoke(prompt, config, durability="sync"))


def openai_agent(replies, tool=send, **options):
    from agents import Agent, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call
    from tool_ledger.openai_agents import with_ledger

    steps = [[function_call("send", args, call_id=id) for args, id in calls_in(reply)] for reply in replies]
    model = ScriptedModel([*steps, [assistant_message("done")]])
    return with_ledger(Agent(name="mailer", model=model, tools=[function_tool(tool, **options)]), **OPTIONS)


def tool_outputs(result):
    return [item["output"] for item in result.to_input_list() if item.get("type") == "function_call_output"]


def openai(replies, tool=send, **options):
    from agents import Runner

    return tool_outputs(asyncio.run(Runner.run(openai_agent(replies, tool, **options), "go")))


def pydantic_agent(replies, tool=send, **options):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from tool_ledger.pydantic_ai import LedgerCapability

    steps = [[ToolCallPart("send", args, id) for args, id in calls_in(reply)] for reply in replies]
    script = iter([*steps, [TextPart("done")]])
    model = FunctionModel(lambda *_: ModelResponse(next(script)))
    return Agent(model, tools=[tool], capabilities=[LedgerCapability(**OPTIONS)], **options)


def tool_returns(result):
    parts = [part for message in result.all_messages() if message.kind == "request" for part in message.parts]
    return [str(part.content) for part in parts if getattr(part, "tool_name", None)]


def pydantic(replies, tool=send, **options):
    return tool_returns(asyncio.run(pydantic_agent(replies, tool, **options).run("go")))


if __name__ == "__main__":
    framework, replies = map(json.loads, sys.argv[1:])
    with tool_ledger.run("job"):
        print(json.dumps(globals()[framework](replies)), flush=True)
