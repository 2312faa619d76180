"""A scripted model on loopback that speaks the Anthropic, OpenAI and Gemini streaming protocols."""

import itertools
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Call:
    tool: str
    # A string is the input of a free-form tool.
    args: dict | str


# The calls of one reply, or a function from the text that the model was sent to them. No call ends the turn.
Step = list[Call] | Callable[[str], list[Call]]


def texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts(inner)


def anthropic(calls, ids, tokens):
    message = {"id": f"msg_{next(ids)}", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield {"type": "message_start", "message": {**message, "usage": {"input_tokens": tokens, "output_tokens": 1}}}
    blocks = [
        (
            {"type": "tool_use", "id": f"toolu_{next(ids)}", "name": call.tool, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(call.args)},
        )
        for call in calls
    ]
    for index, (block, delta) in enumerate(
        blocks or [({"type": "text", "text": ""}, {"type": "text_delta", "text": "done"})]
    ):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if calls else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 1}}
    yield {"type": "message_stop"}


def openai(calls, ids, tokens):
    response = {"id": f"resp_{next(ids)}"}
    yield {"type": "response.created", "response": response}
    items = [
        {"type": "custom_tool_call", "call_id": f"call_{next(ids)}", "name": call.tool, "input": call.args}
        if isinstance(call.args, str)
        else {
            "type": "function_call",
            "call_id": f"call_{next(ids)}",
            "name": call.tool,
            "arguments": json.dumps(call.args),
        }
        for call in calls
    ]
    for item in items or [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
    ]:
        yield {"type": "response.output_item.done", "item": item}
    usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
    yield {"type": "response.completed", "response": {**response, "usage": usage}}


def gemini(calls, _ids, tokens):
    parts = [{"functionCall": {"name": call.tool, "args": call.args}} for call in calls] or [{"text": "done"}]
    yield {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": tokens, "totalTokenCount": tokens},
    }


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ids = itertools.count(1)
        self.steps: list[Step] = []
        # The conversation as each request of the agent's loop held it.
        self.sent: list[str] = []
        self.tools: list = []
        # How full it says that its context is.
        self.tokens = 10
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply(self, request):
        if not request.get("tools") and "additional_tools" not in json.dumps(request.get("input")):
            return []
        self.tools = request.get("tools")
        self.sent.append("\n".join(texts([request.get(name) for name in ("messages", "input", "contents")])))
        step = self.steps.pop(0) if self.steps else []
        return step(self.sent[-1]) if callable(step) else step

    def handle_error(self, request, client_address):
        """A killed harness leaves its request half done."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.split("?")[0]
        if path.endswith(":generateContent"):
            kind, body = "application/json", json.dumps(next(gemini([], None, 10)))
        elif protocol := {"messages": anthropic, "responses": openai, "streamGenerateContent": gemini}.get(
            path.replace(":", "/").rsplit("/", 1)[-1]
        ):
            events = protocol(self.server.reply(request), self.server.ids, self.server.tokens)
            name = lambda event: f"event: {event['type']}\n" if "type" in event else ""  # noqa: E731
            kind, body = "text/event-stream", "".join(f"{name(e)}data: {json.dumps(e)}\n\n" for e in events)
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
