"""Two servers that lose replies: a provider that has acted, and a proxy whose service has committed.

Each notes its losses in the lane's file `losses`, before the caller can learn of them.
"""

import collections
import contextlib
import http.client
import json
import random
import socket
import struct
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any

from clients import lines_of, note

PROVIDER_LOSSES = ["timeout", "5xx", "reset", "exception"]
PROXY_LOSSES = ["answer reset", "answer 504"]
#: Of the provider's replies, and of the answers to the service's writes.
PROVIDER_SHARE, PROXY_SHARE = 0.1, 0.04
WRITES = {"run.start", "run.reconcile", "run.end", "call.begin", "call.finish", "call.resolve", "batch"}


class Server(HTTPServer):
    request_queue_size = 128

    def __init__(self, handler: type[BaseHTTPRequestHandler], seed: float) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.dice = random.Random(seed)

    def shutdown_request(self, request: Any) -> None:
        """A shutdown would end the stream in good order, before a reset and in place of a silence."""
        request.close()


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # Its caller may be killed at any moment.
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()

    def log_message(self, *_: Any) -> None:
        pass

    def reply(self, status: int, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def reset(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True


class Provider(Server):
    """`POST /JOB/STEP` makes a write and gives its nonce. `GET` gives that of an earlier one, or null.

    It takes requests in the order of their connections, so a lookup sees every write that was sent before it.
    """

    def __init__(self, seed: float) -> None:
        super().__init__(ProviderHandler, seed)
        self.unanswered: collections.deque[socket.socket] = collections.deque(maxlen=64)


class ProviderHandler(Handler):
    server: Provider

    def do_GET(self) -> None:
        _, job, step = self.path.split("/")
        self.reply(200, json.dumps(dict(lines_of(Path(f"{job}.effects"))).get(step)).encode())

    def do_POST(self) -> None:
        _, job, step = self.path.split("/")
        nonce, dice = uuid.uuid4().hex, self.server.dice
        note(f"{job}.effects", step, nonce)
        loss = dice.choice(PROVIDER_LOSSES) if dice.random() < PROVIDER_SHARE else None
        # A plain command that exits 1 with no sign of a lost reply is taken at its word, as docs/guarantees.md says.
        if loss is None or (loss == "exception" and step.startswith("write-")):
            return self.reply(200, json.dumps(nonce).encode())
        note("losses", loss)
        if loss == "timeout":
            self.server.unanswered.append(self.connection.dup())
        elif loss == "5xx":
            self.reply(dice.choice([500, 502, 503, 504]), b"")
        elif loss == "reset":
            self.reset()
        else:
            # Its caller trips over this, with an error that says nothing of the network.
            self.reply(200, b"<html>")


class Proxy(ThreadingMixIn, Server):
    daemon_threads = True

    def __init__(self, seed: float, service: str) -> None:
        super().__init__(ProxyHandler, seed)
        self.service = service


class ProxyHandler(Handler):
    server: Proxy
    protocol_version = "HTTP/1.1"

    def handle(self) -> None:
        """If the service is down or dies, the caller's connection ends too."""
        with contextlib.closing(http.client.HTTPConnection(self.server.service)) as self.service:
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        self.service.request("POST", self.path, body, dict(self.headers))
        response, dice = self.service.getresponse(), self.server.dice
        answer = response.read()
        is_committed = response.status == 200 and self.path.removeprefix("/v1/") in WRITES
        if not (is_committed and dice.random() < PROXY_SHARE):
            return self.reply(response.status, answer, response.headers["content-type"])
        loss = dice.choice(PROXY_LOSSES)
        note("losses", loss)
        if loss == "answer reset":
            self.reset()
        else:
            self.reply(504, b"<html>Gateway Timeout</html>", "text/html")
