"""Restate as a peer: its server and one Python service, on loopback and with telemetry off.

    with Restate(install(tools), folder) as peer:
        peer.job(calls=1000)  # or POST the same JSON to f"{peer.ingress}/Bench/job"

Needs npm, and the packages in `REQUIREMENTS`. Run as a program, this file is the service.
"""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from datetime import timedelta
from pathlib import Path

VERSION = "1.8.1"
REQUIREMENTS = ["restate-sdk==1.5.5", "hypercorn==0.18.0"]
SETTLE_S = 5


def install(tools: Path) -> Path:
    """The server's binary, installed under `tools` if it is not there yet."""
    prefix = tools / f"restate-{VERSION}"
    pattern = "node_modules/@restatedev/restate-server-*/bin/restate-server"
    if not any(prefix.glob(pattern)):
        options = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", str(prefix)]
        subprocess.run(["npm", "install", *options, f"@restatedev/restate-server@{VERSION}"], check=True)
    return next(prefix.glob(pattern))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def post(url: str, body: object) -> object:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as reply:
        return json.load(reply)


class Restate:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.ports = {name: free_port() for name in ("node", "admin", "ingress", "service")}
        self.ingress = f"http://127.0.0.1:{self.ports['ingress']}"
        self.server = self.service = None

    def __enter__(self) -> "Restate":
        self.folder.mkdir(parents=True, exist_ok=True)
        config = self.folder / "restate.toml"
        config.write_text(f"""
base-dir = {json.dumps(str(self.folder / "data"))}
disable-telemetry = true
listen-mode = "tcp"
bind-ip = "127.0.0.1"
bind-port = {self.ports["node"]}
advertised-host = "127.0.0.1"
log-filter = "error"
[admin]
bind-address = "127.0.0.1:{self.ports["admin"]}"
[ingress]
bind-address = "127.0.0.1:{self.ports["ingress"]}"
""")
        try:
            with open(self.folder / "log", "w") as log:
                self.server = subprocess.Popen([self.binary, "--config-file", config], stdout=log, stderr=log)
            self.start_service()
            self._register()
            time.sleep(SETTLE_S)
            self.job(calls=20)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in filter(None, (self.service, self.server)):
            process.kill()
            process.wait()

    def start_service(self) -> None:
        with open(self.folder / "service-log", "a") as log:
            self.service = subprocess.Popen([sys.executable, __file__, str(self.ports["service"])], stderr=log)

    def _register(self) -> None:
        deadline = time.monotonic() + 90
        admin, service = (f"http://127.0.0.1:{self.ports[name]}" for name in ("admin", "service"))
        while True:
            try:
                post(f"{admin}/deployments", {"uri": service})
                return
            except OSError as cause:
                if time.monotonic() > deadline or self.server.poll() is not None:
                    raise RuntimeError(f"Restate did not start: {(self.folder / 'log').read_text()}") from cause
                time.sleep(0.2)

    def job(self, **request: object) -> dict:
        """One invocation of `calls` durable steps, each with 200 B of arguments and a 1 KiB result.

        With `resume`, it then fails once, and `resume_s` is the time until it has replayed them all.
        With `effects`, a last step appends to that file and, the first time, kills the service.
        """
        return post(f"{self.ingress}/Bench/job", request)


def serve(port: str) -> None:
    import hypercorn.asyncio
    import restate

    # So that a resume is timed without a back-off.
    at_once = restate.InvocationRetryPolicy(initial_interval=timedelta(milliseconds=1), max_attempts=100)
    bench = restate.Service("Bench", invocation_retry_policy=at_once)
    failed_at = {}

    async def tool(index: int, padding: str) -> str:
        return os.urandom(512).hex()

    async def write(path: str) -> None:
        with open(path, "a") as effects:
            first = effects.tell() == 0
            effects.write("effect\n")
        if first:
            os.kill(os.getpid(), signal.SIGKILL)

    @bench.handler()
    async def job(context: restate.Context, request: dict) -> dict:
        for index in range(request["calls"]):
            await context.run_typed("tool", tool, index=index, padding="x" * 180)
        if "effects" in request:
            await context.run_typed("write", write, path=request["effects"])
        if not request.get("resume"):
            return {}
        invocation = context.request().id
        if invocation not in failed_at:
            failed_at[invocation] = time.perf_counter()
            raise RuntimeError("cut off")
        return {"resume_s": time.perf_counter() - failed_at[invocation]}

    config = hypercorn.Config()
    config.bind, config.loglevel = [f"127.0.0.1:{port}"], "ERROR"
    config.keep_alive_max_requests, config.h2_max_concurrent_streams = 2**30, 1000
    asyncio.run(hypercorn.asyncio.serve(restate.app([bench]), config))


if __name__ == "__main__":
    serve(sys.argv[1])
