"""A real service, real jobs to show in it, and a browser."""

import json
import os
import re
import shutil
import subprocess
import time
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

LEDGER = os.environ.get("LEDGER_BIN", str(Path(__file__).parents[2] / "target/debug/ledger"))
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LEDGER_")}
PATIENCE_S = 60


def launch_browser(playwright):
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or name it in $CHROMIUM"
    return playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


class Service:
    """`ledger serve` on a new ledger in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self.command = [LEDGER, "--db", str(folder / "ledger.db")]
        self.log = folder / "serve.log"
        with self.log.open("w") as log:
            self.process = self.spawn("serve", "--listen", "127.0.0.1:0", stdout=log, stderr=log)
        deadline = time.monotonic() + PATIENCE_S
        while not (link := re.search(r"(http://[\d.:]+)/login\?token=\S+(?=\s)", self.log.read_text())):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.02)
        self.first_link, self.url = link[0], link[1]
        self.token = self.new_token("operator", "on-call")

    def spawn(self, *words, **options):
        return subprocess.Popen([*self.command, *words], cwd=self.folder, env=ENVIRONMENT, text=True, **options)

    def run(self, *words, status=0):
        process = self.spawn(*words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, errors = process.communicate(timeout=PATIENCE_S)
        assert process.returncode == status, errors
        return out

    def new_token(self, role, name):
        return self.run("token", "create", "--role", role, "--name", name).strip()

    def text(self, method, **params):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/v1/{method}", json.dumps(params).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE_S) as reply:
            return reply.read().decode()

    def ask(self, method, **params):
        return json.loads(self.text(method, **params))

    def call(self, key):
        return self.ask("call.get", idempotency_key=key)["call"]

    def address(self, view, **parameters):
        return f"{self.url}/#/{view}?{urlencode(parameters)}"

    def stop(self):
        self.process.kill()
        self.process.wait()


class Run:
    """A run that belongs to a `ledger rpc` process of its own, so that killing it is a real crash."""

    def __init__(self, service, job, **start):
        self.process = service.spawn("rpc", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.id = self.ask("run.start", job=job, **start)["run_id"]

    def send(self, method, params):
        self.process.stdin.write(f'{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}\n')
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        assert "result" in reply, reply
        return reply["result"]

    def ask(self, method, **params):
        return self.send(method, json.dumps(params))

    def begin(self, tool, args, approval=False, **more):
        """`args` as a string is JSON text, sent as it is."""
        rules = [{"tool": "*", "approval": True}] if approval else []
        members = json.dumps({"run_id": self.id, "tool": tool, "rules": rules, **more})
        text = args if isinstance(args, str) else json.dumps(args)
        return self.send("call.begin", f'{{"args":{text},{members[1:]}')

    def leave_open(self, tool, args, **more):
        return self.begin(tool, args, **more)["idempotency_key"]

    def finish(self, key, status="succeeded", **more):
        self.ask("call.finish", run_id=self.id, idempotency_key=key, status=status, **more)

    def call(self, tool, args, effect="write", seconds=0, **outcome):
        begun = self.begin(tool, args, effect=effect)
        if begun["verdict"] == "execute":
            time.sleep(seconds)
            self.finish(begun["idempotency_key"], **outcome)
        return begun["idempotency_key"]

    def call_many(self, count):
        """Makes that many calls to `step`, pipelined."""
        for n in range(count):
            ids = f'"run_id":"{self.id}","call_id":"c{n}"'
            self.process.stdin.write(
                f'{{"jsonrpc":"2.0","method":"call.begin","params":{{{ids},"tool":"step","args":{{"n":{n}}}}}}}\n'
                f'{{"jsonrpc":"2.0","method":"call.finish","params":{{{ids},"status":"succeeded"}}}}\n'
            )
        self.ask("run.update", run_id=self.id)

    def end(self, status="succeeded", **more):
        self.ask("run.end", run_id=self.id, status=status, **more)
        self.crash()

    def crash(self):
        self.process.kill()
        self.process.communicate()
