"""One support agent in each framework, with default options and its real client, against the mock provider.

An agent takes `stream` and its adapter's options, and returns its last text. It raises `Held`, or returns None if its
framework paused. As a program, it reads commands and runs each in a forked child, which spares it the imports.
"""

import asyncio
import datetime
import itertools
import json
import os
import signal
import sys
import traceback
import urllib.request

import tool_ledger

PROMPT = "Refund orders 1 and 2, look up order 3, then mail me."


def post(path, **args):
    with urllib.request.urlopen(f"{os.environ['PROVIDER_URL']}/{path}", json.dumps(args).encode()) as reply:
        return json.load(reply)


def refund(order: int, why: str) -> dict:
    """Refunds an order."""
    return {"id": post("refund", order=order, why=why)}


def mail(text: str) -> str:
    """Mails the customer."""
    return post("mail", text=text)


def look_up(order: int) -> str:
    """Fails, so that a resume must show the model the same error."""
    raise LookupError(f"no order {order} at {datetime.datetime.now()}")


TOOLS = [refund, mail, look_up]
POLICY = "[[rule]]\ntool = 'look_up'\neffect = 'read'\n"


def system_prompt():
    return f"It is {datetime.datetime.now().isoformat()}. Be brief."


def connection():
    return {"base_url": os.environ["PROVIDER_URL"], "api_key": "none", "max_retries": 0}


def anthropic_loop(stream=False, **options):
    import anthropic

    client = anthropic.Anthropic(**connection())
    extra = tool_ledger.ledger_tools("anthropic") if options.get("on_hold") == "tell" else []
    toolbox, messages = tool_ledger.Toolbox(TOOLS, **options), [{"role": "user", "content": PROMPT}]
    while True:
        request = {"model": "mock", "max_tokens": 99, "system": system_prompt(), "messages": messages, "tools": extra}
        if stream:
            with tool_ledger.model(client.messages.stream)(**request) as events:
                reply = events.get_final_message()
        else:
            reply = tool_ledger.model(client.messages.create)(**request)
        results = []
        for use in reply.content[1:]:
            text, is_error = toolbox.call(use.name, use.input, use.id)
            results.append({"type": "tool_result", "tool_use_id": use.id, "content": text, "is_error": is_error})
        if not results:
            return reply.content[0].text
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def chat_model():
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="mock", stream_usage=True, **connection())


def run_graph(graph, stream, prompt, config=None, **options):
    """A streamed text is made of chunks alone."""
    if not stream:
        state = graph.invoke(prompt, config, **options)
        return None if "__interrupt__" in state else state["messages"][-1].text

    async def read():
        texts = {}
        async for message, _ in graph.astream(prompt, config, stream_mode="messages"):
            if message.type == "AIMessageChunk":
                texts[message.id] = texts.get(message.id, "") + message.text
        return list(texts.values())[-1]

    return asyncio.run(read())


def langchain(stream=False, **options):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware
    from tool_ledger.langchain import LedgerMiddleware

    # It turns any exception into a result.
    middleware = [ToolRetryMiddleware(max_retries=0), LedgerMiddleware(**options)]
    agent = create_agent(chat_model(), TOOLS, system_prompt=system_prompt(), middleware=middleware)
    return run_graph(agent, stream, {"messages": PROMPT})


def support_graph(stream=False, checkpointer=None, **options):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tools_condition
    from tool_ledger.langchain import ToolNode

    extra = tool_ledger.ledger_tools("openai") if options.get("on_hold") == "tell" else []
    model, graph = chat_model().bind_tools([*TOOLS, *extra]), StateGraph(MessagesState)

    def ask(state):
        messages = [("system", system_prompt()), *state["messages"]]
        if not stream:
            return {"messages": model.invoke(messages)}
        first, *rest = model.stream(messages)
        return {"messages": first + rest}

    graph.add_node("model", ask).add_node("tools", ToolNode(TOOLS, handle_tool_errors=True, **options))
    graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
    return graph.compile(checkpointer=checkpointer)


def langgraph(stream=False, **options):
    return run_graph(support_graph(stream, **options), stream, {"messages": PROMPT})


def checkpointed(stream=False, **options):
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string("graph.db") as saver:
        graph, config = support_graph(stream, saver, **options), {"configurable": {"thread_id": "1"}}
        return run_graph(graph, False, None if graph.get_state(config).values else {"messages": PROMPT}, config)


def openai_agent(**options):
    import openai
    from agents import Agent, OpenAIResponsesModel, function_tool
    from tool_ledger.openai_agents import with_ledger

    model = OpenAIResponsesModel("mock", openai.AsyncOpenAI(**connection()))
    tools = [function_tool(tool) for tool in TOOLS]
    return with_ledger(Agent(name="support", instructions=system_prompt(), model=model, tools=tools), **options)


def openai_agents(stream=False, **options):
    from agents import Runner

    async def main():
        if not stream:
            return (await Runner.run(openai_agent(**options), PROMPT)).final_output
        text, result = "", Runner.run_streamed(openai_agent(**options), PROMPT)
        async for event in result.stream_events():
            kind = getattr(getattr(event, "data", None), "type", None)
            text = "" if kind == "response.created" else text
            text += event.data.delta if kind == "response.output_text.delta" else ""
        return None if result.interruptions else text

    return asyncio.run(main())


def pydantic_agent(output_type=str, **options):
    import openai
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from tool_ledger.pydantic_ai import LedgerCapability

    def look_up(order: int) -> str:
        raise ModelRetry(f"no order {order} at {datetime.datetime.now()}")

    model = OpenAIChatModel("mock", provider=OpenAIProvider(openai_client=openai.AsyncOpenAI(**connection())))
    setup = {"tools": [refund, mail, look_up], "instructions": system_prompt(), "output_type": output_type}
    return Agent(model, capabilities=[LedgerCapability(**options)], **setup)


def pydantic(stream=False, **options):
    texts = []

    async def read(_, events):
        async for event in events:
            if event.event_kind == "part_start" and event.part.part_kind == "text":
                texts.append(event.part.content)
            elif event.event_kind == "part_delta" and event.delta.part_delta_kind == "text":
                texts[-1] += event.delta.content_delta

    result = asyncio.run(pydantic_agent(**options).run(PROMPT, event_stream_handler=read if stream else None))
    return texts[-1] if stream else result.output


def die_at(boundary):
    """Each answer of the ledger is a boundary, and so is the moment before a reply or a result is recorded."""
    from tool_ledger import _sidecar

    passed = itertools.count()
    send, answer = _sidecar.Sidecar.send, _sidecar.Request._answer

    def cross():
        if next(passed) == boundary:
            os.kill(os.getpid(), signal.SIGKILL)

    def sending(sidecar, request):
        if b'.finish","params"' in request.line:
            cross()
        send(sidecar, request)

    def answering(request):
        cross()
        return answer(request)

    _sidecar.Sidecar.send, _sidecar.Request._answer = sending, answering


def attempt(agent, folder, boundary):
    os.chdir(folder)
    die_at(boundary)
    try:
        with tool_ledger.run("job", if_done="skip"):
            return "done" if globals()[agent]() else "paused"
    except tool_ledger.Held:
        return "paused"
    except BaseException:
        return traceback.format_exc()


if __name__ == "__main__":
    agent = json.loads(sys.argv[1])
    for module in json.loads(sys.argv[2]):
        __import__(module)
    for line in sys.stdin:
        if not (child := os.fork()):
            print(json.dumps(attempt(agent, *json.loads(line))), flush=True)
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            print('"killed"', flush=True)
