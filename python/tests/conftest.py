"""Each test has its own project folder, and can have an HTTP server that counts effects."""

import collections
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tool_ledger
from programs.provider import Provider

PROGRAMS = Path(__file__).parent / "programs"
PATIENCE_S = 120


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / ".ledger").mkdir()
    monkeypatch.chdir(tmp_path)
    for name in ("LEDGER_DB", "LEDGER_HOME", "LEDGER_POLICY", "LEDGER_TOKEN", "LEDGER_RUN_ID"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1", "no_proxy": "*"}.items():
        monkeypatch.setenv(name, value)
    return tmp_path


@pytest.fixture
def ledger(project):
    return tool_ledger.default_ledger()


@pytest.fixture
def statuses(ledger):
    return lambda: [call["status"] for call in ledger.query(job="job")]


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.02)

    return wait


class Effects(BaseHTTPRequestHandler):
    """`POST /NAME` commits an effect. The first reply to `hang…` never comes, and that to `drop…` is dropped.

    A NAME that is a number is the status of the reply. The reply to `cut` ends before its body does.
    """

    def do_POST(self):
        name = self.path[1:]
        self.server.keys.append(self.headers.get("idempotency-key"))
        self.rfile.read(int(self.headers.get("content-length", 0)))
        with self.server.lock:
            self.server.counts[name] += 1
            first = self.server.counts[name] == 1
        if first and name.startswith("hang"):
            self.server.closing.wait()
        elif name == "cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\nsent")
        elif not (first and name.startswith("drop")):
            self.reply(int(name) if name.isdigit() else 200, f"sent {name}")

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Effects) as effects:
        effects.counts, effects.lock, effects.closing = collections.Counter(), threading.Lock(), threading.Event()
        effects.keys = []
        effects.url = f"http://127.0.0.1:{effects.server_port}"
        monkeypatch.setenv("EFFECTS_URL", effects.url)
        threading.Thread(target=effects.serve_forever, args=(0.01,)).start()
        yield effects
        effects.closing.set()
        effects.shutdown()


@pytest.fixture
def provider(monkeypatch):
    with Provider() as mock:
        monkeypatch.setenv("PROVIDER_URL", mock.url)
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        yield mock
        mock.may_end_stream.set()
        mock.shutdown()


@pytest.fixture
def no_rules():
    """Rules are the process's, so a test must not meet those of another test's tools."""
    kept = dict(tool_ledger._rules.RULES)
    tool_ledger._rules.RULES.clear()
    yield
    tool_ledger._rules.RULES.clear()
    tool_ledger._rules.RULES.update(kept)


@pytest.fixture
def start():
    """Starts a file of `programs`, or source code, in a process group of its own."""
    processes = []

    def start_program(program, *args):
        source = [PROGRAMS / program] if program.endswith(".py") else ["-c", program]
        command = [sys.executable, *source, *map(json.dumps, args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, start_new_session=True, **pipes))
        return processes[-1]

    yield start_program
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, 9)
        process.communicate()
