"""A real service, real jobs to show in it, and a browser.

TEST_LEDGER_DB names a PostgreSQL server, on which each service gets a database. With TEST_TLS_PROXY, the browser
comes through nginx. With FIREFOX, that program is the browser.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
import uuid
from pathlib import Path
from urllib.parse import urlencode

LEDGER = os.environ.get("LEDGER_BIN", str(Path(__file__).parents[2] / "target/debug/ledger"))
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LEDGER_")}
PATIENCE_S = 60
POSTGRES, TLS_PROXY, FIREFOX = (os.environ.get(name) for name in ("TEST_LEDGER_DB", "TEST_TLS_PROXY", "FIREFOX"))
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path cgi; uwsgi_temp_path cgi; scgi_temp_path cgi;
    server {{
        listen 127.0.0.1:{port} ssl http2;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location / {{ proxy_pass {service}; proxy_set_header Host $http_host; proxy_http_version 1.1; }}
    }}
}}
"""


def launch_browser(playwright):
    if FIREFOX:
        return playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX)
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or name it in $CHROMIUM"
    return playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


def new_database(folder):
    if not POSTGRES:
        return str(folder / "ledger.db")
    name = f"page_{uuid.uuid4().hex}"
    subprocess.run(["psql", "--quiet", POSTGRES, "--command", f"CREATE DATABASE {name}"], check=True)
    return f"{POSTGRES.rsplit('/', 1)[0]}/{name}"


def start_proxy(folder, service):
    """Returns nginx, and its address."""
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ledger -keyout key.pem"
    subprocess.run(["openssl", *certificate.split(), "-out", "cert.pem"], cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX.format(port=port, service=service))
    nginx = shutil.which("nginx") or "/usr/sbin/nginx"
    process = subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"])
    # It writes this once it listens.
    while not (folder / "nginx.pid").exists():
        assert process.poll() is None, (folder / "nginx.log").read_text()
        time.sleep(0.01)
    return process, f"https://127.0.0.1:{port}"


class Service:
    """`ledger serve` on a new ledger in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self.command = [LEDGER, "--db", new_database(folder)]
        self.log = folder / "serve.log"
        with self.log.open("w") as log:
            proxied = ["--behind-tls-proxy"] if TLS_PROXY else []
            self.process = self.spawn("serve", "--listen", "127.0.0.1:0", *proxied, stdout=log, stderr=log)
        deadline = time.monotonic() + PATIENCE_S
        while not (link := re.search(r"(http://[\d.:]+)/login\?token=\S+(?=\s)", self.log.read_text())):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.02)
        self.direct_url = link[1]
        self.proxy, self.url = start_proxy(folder, self.direct_url) if TLS_PROXY else (None, self.direct_url)
        self.first_link = link[0].replace(self.direct_url, self.url)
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
        request = urllib.request.Request(f"{self.direct_url}/v1/{method}", json.dumps(params).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE_S) as reply:
            return reply.read().decode()

    def ask(self, method, **params):
        return json.loads(self.text(method, **params))

    def decide_as(self, operator, key, action, reason):
        own, self.token = self.token, self.new_token("operator", operator)
        self.ask("call.resolve", idempotency_key=key, action=action, reason=reason)
        self.token = own

    def call(self, key):
        return self.ask("call.get", idempotency_key=key)["call"]

    def address(self, view, **parameters):
        return f"{self.url}/#/{view}?{urlencode(parameters)}"

    def stop(self):
        for process in filter(None, [self.process, self.proxy]):
            process.kill()
            process.wait()


class Run:
    """A run that belongs to a `ledger rpc` process of its own, so that killing it is a real crash."""

    def __init__(self, service, job, **start):
        self.service = service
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

    def reply(self, model="m-large", tokens=(1200, 7), cost_usd=0.25):
        """Records a call of a model."""
        ticket = self.ask("model.begin", run_id=self.id, name="ask", request={})["ticket"]
        usage = dict(zip(("input_tokens", "output_tokens"), tokens, strict=True))
        self.ask("model.finish", run_id=self.id, ticket=ticket, model=model, usage=usage, cost_usd=cost_usd)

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
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def crash(self):
        self.kill()
        if POSTGRES:
            # There the service waits for the run's lease to lapse. A client on the run's machine sees it at once.
            sweeper = self.service.spawn("rpc", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert "result" in sweeper.communicate('{"jsonrpc":"2.0","id":1,"method":"ledger.sweep","params":{}}\n')[0]
