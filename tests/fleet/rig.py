"""Real processes in a project folder, and a receiver that checks each notice with the official library."""

import base64
import contextlib
import http.server
import json
import os
import signal
import subprocess
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

from standardwebhooks import Webhook

LEDGER = os.environ["LEDGER"]
SECRET = "whsec_" + base64.b64encode(os.urandom(32)).decode()
HELD = 75
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def until(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def kill_group(pid):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def children(process):
    """The pids of a watcher's jobs. Each leads a process group."""
    try:
        return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]
    except OSError:
        return []


class Project(contextlib.ExitStack):
    """What was started in it ends with it."""

    def __init__(self, folder, **env):
        super().__init__()
        self.folder = folder
        (folder / ".ledger").mkdir(parents=True)
        self.env = {"PATH": f"{Path(LEDGER).parent}:/usr/bin:/bin", "HOOK_SECRET": SECRET, **env}

    def neighbour(self, name, **env):
        """Another folder, with the same ledger unless `env` says otherwise."""
        shared = {"LEDGER_DB": str(self.folder / ".ledger/runtime_state.db"), **self.env}
        return self.enter_context(Project(self.folder.with_name(name), **{**shared, **env}))

    def write(self, name, text):
        (self.folder / f"{name}.new").write_text(text)
        (self.folder / f"{name}.new").replace(self.folder / name)

    def read(self, name):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""

    def ledger(self, *args, code=0):
        """Returns all that it printed."""
        options = {"cwd": self.folder, "env": self.env, "stdin": subprocess.DEVNULL, "timeout": 90, "text": True}
        done = subprocess.run([LEDGER, *args], capture_output=True, start_new_session=True, **options)
        assert done.returncode == code, done
        return done.stdout + done.stderr

    def json(self, *args):
        return json.loads(self.ledger(*args, "--format", "json"))

    def spawn(self, *args, log="log"):
        with open(self.folder / log, "a") as file:
            options = {"cwd": self.folder, "env": self.env, "stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            process = subprocess.Popen([LEDGER, *args], start_new_session=True, **options)
        self.callback(self.end, process)
        return process

    @staticmethod
    def end(process):
        if process.poll() is None:
            for pid in [*children(process), process.pid]:
                kill_group(pid)
            process.wait()

    def token(self, role):
        return self.ledger("token", "create", "--role", role).split()[0]

    def receiver(self, answer=lambda notice: 200):
        receiver = Receiver(answer)
        self.callback(receiver.server.server_close)
        self.callback(receiver.server.shutdown)
        return receiver

    def hold(self, job, *words, flags=()):
        """Runs a job whose one call needs approval, and returns that call's key."""
        self.ledger("run", job, *flags, "--", "ledger", "exec", "--", "echo", "pay", *words, code=HELD)
        return self.json("query", "--job", job)["calls"][0]["idempotency_key"]

    def crash(self, job, then="echo $LEDGER_JOB >> resumed", flags=()):
        """Runs a job that is killed with its runner, and that does `then` when it is resumed."""
        script = f'[ -n "$LEDGER_PACKET" ] || kill -9 0; {then}'
        self.ledger("run", job, *flags, "--", "sh", "-c", script, code=-signal.SIGKILL)


class Service:
    def __init__(self, project, name="service"):
        self.project, self.log, self.url = project, f"{name}.log", "http://127.0.0.1:0"
        self.operator = project.token("operator")
        self.start()

    def start(self):
        """Again, it listens where it did."""
        starts = self.project.read(self.log).count("Listening on")
        self.process = self.project.spawn("serve", "--listen", self.url.removeprefix("http://"), log=self.log)
        until(lambda: self.project.read(self.log).count("Listening on") > starts)
        self.url = self.project.read(self.log).split("Listening on ")[-1].split()[0]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def request(self, path, body=None, token=None):
        headers = {"Authorization": f"Bearer {token or self.operator}"}
        try:
            with OPENER.open(urllib.request.Request(self.url + path, body, headers), timeout=20) as answer:
                return answer.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.read().decode()

    def ask(self, method, token=None, **params):
        """The result, or the error."""
        return json.loads(self.request(f"/v1/{method}", json.dumps(params).encode(), token))

    def approve(self, notice):
        known = {name: notice["data"][name] for name in ("idempotency_key", "last_event")}
        return self.ask("call.resolve", action="approve", reason="by webhook", **known)

    def gauges(self):
        lines = (line.rsplit(" ", 1) for line in self.request("/metrics").splitlines() if not line.startswith("#"))
        return {series.replace("{}", ""): float(value) for series, value in lines}


class Receiver:
    """`answer` gives the status for a notice. `tried` has every attempt, and `taken` those answered with 200."""

    def __init__(self, answer):
        self.tried, self.taken = [], []
        receiver = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                notice = Webhook(SECRET).verify(body, dict(self.headers))
                notice |= {"id": self.headers["webhook-id"], "arrived": time.monotonic()}
                receiver.tried.append(notice)
                status = answer(notice)
                if status == 200:
                    receiver.taken.append(notice)
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    if status == 429:
                        self.send_header("Retry-After", "3")
                    self.end_headers()

            def log_message(self, *_):
                pass

        class Server(http.server.ThreadingHTTPServer):
            request_queue_size = 64

        self.server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}/hook-path"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def entry(self, more=""):
        return f"[[notify]]\nurl = '{self.url}'\nsecret_env = 'HOOK_SECRET'\n{more}\n"

    def seen(self):
        return sorted((notice["type"], notice["data"]["job"]) for notice in self.taken)
