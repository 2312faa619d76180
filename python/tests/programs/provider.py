"""A model provider and a shop on loopback. It speaks Anthropic's Messages and OpenAI's Chat Completions and Responses.

Like a real model, it gives new words, new ids and a new order of parallel calls each time that it is asked.
"""

import json
import random
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def fresh(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def support_script(results):
    """The calls to make, given the tool results so far."""
    if not results:
        refunds = [("refund", {"order": order, "why": fresh("because")}) for order in (1, 2)]
        return random.sample([*refunds, ("look_up", {"order": 3})], 3)
    return [("mail", {"text": fresh("sorry")})] if len(results) == 3 else []


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def anthropic_reply(text, calls):
    content = [{"type": "text", "text": text}]
    content += [{"type": "tool_use", "id": fresh("toolu"), "name": name, "input": args} for name, args in calls]
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 7}
    whole = {"id": fresh("msg"), "type": "message", "role": "assistant", "model": "mock", "content": content}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    events = [{"type": "message_start", "message": {**whole, "content": [], "usage": {**usage, "output_tokens": 1}}}]
    for index, block in enumerate(content):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": part} for part in halves(text)]
        else:
            parts = halves(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 7}}, {"type": "message_stop"}]
    return {**whole, **stop, "usage": usage}, events


def chat_reply(text, calls):
    made = [
        {"id": fresh("call"), "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for name, args in calls
    ]
    head = {"id": fresh("chatcmpl"), "created": 1, "model": "mock"}
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
    finish = "tool_calls" if calls else "stop"
    message = {"role": "assistant", "content": text, **({"tool_calls": made} if made else {})}
    deltas = [{"role": "assistant", "content": halves(text)[0]}, {"content": halves(text)[1]}]
    deltas += [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(made)]
    choices = [[{"index": 0, "delta": delta}] for delta in deltas] + [
        [{"index": 0, "delta": {}, "finish_reason": finish}]
    ]
    chunks = [{**head, "object": "chat.completion.chunk", "choices": each} for each in choices]
    chunks.append({**head, "object": "chat.completion.chunk", "choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, chunks


def responses_reply(text, calls):
    part = {"type": "output_text", "text": text, "annotations": []}
    output = [{"type": "message", "id": fresh("msg"), "role": "assistant", "status": "completed", "content": [part]}]
    output += [
        {
            "type": "function_call",
            "id": fresh("fc"),
            "call_id": fresh("call"),
            "name": name,
            "arguments": json.dumps(args),
        }
        for name, args in calls
    ]
    usage = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole = {"id": fresh("resp"), "object": "response", "created_at": 1, "model": "mock", "status": "completed"}
    whole |= {"output": output, "usage": usage, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    place = {"item_id": output[0]["id"], "output_index": 0, "content_index": 0}
    events = [{"type": "response.created", "response": {**whole, "output": [], "usage": None, "status": "in_progress"}}]
    for index, item in enumerate(output):
        added = item if index else {**item, "content": []}
        events.append({"type": "response.output_item.added", "output_index": index, "item": added})
        if not index:
            events.append({"type": "response.content_part.added", **place, "part": {**part, "text": ""}})
            events += [
                {"type": "response.output_text.delta", **place, "delta": half, "logprobs": []} for half in halves(text)
            ]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def results_in(request):
    results = []
    for item in request.get("messages") or request["input"]:
        if item.get("role") == "tool" or item.get("type") == "function_call_output":
            results.append(item.get("content", item.get("output")))
        elif isinstance(item.get("content"), list):
            results += [block["content"] for block in item["content"] if block["type"] == "tool_result"]
    return results


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = {"messages": anthropic_reply, "completions": chat_reply, "responses": responses_reply}.get(
            self.path.partition("?")[0].rpartition("/")[2]
        )
        if reply is None:
            self.server.effects.append((self.path[1:], request))
            return self.send("application/json", [json.dumps(fresh("done"))])
        self.server.requests.append(request)
        whole, events = reply(self.server.words(), self.server.script(results_in(request)))
        if not request.get("stream"):
            return self.send("application/json", [json.dumps(whole)])
        lines = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
        self.send(
            "text/event-stream",
            [f"{line}data: {json.dumps(event)}\n\n" for line, event in zip(lines, events, strict=True)],
        )

    def send(self, kind, parts):
        self.send_response(200)
        self.send_header("content-type", kind)
        self.end_headers()
        for index, part in enumerate(parts):
            if index and index == len(parts) - 2:
                self.server.may_end_stream.wait(60)
            self.wfile.write(part.encode())

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = support_script
        self.words = lambda: fresh("words")
        self.requests = []
        self.effects = []
        self.may_end_stream = threading.Event()
        self.may_end_stream.set()

    def handle_error(self, *_):
        """Its clients are killed in the middle of their requests."""

    def done(self):
        """What the shop did, without the model's words."""
        return sorted(f"{name} {args.get('order', '')}".strip() for name, args in self.effects)

    def results(self):
        """Every tool result that the model was ever shown."""
        return [str(result) for request in self.requests for result in results_in(request)]
