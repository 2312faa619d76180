"""The processes that a lane starts, and the only ones that it kills."""

import contextlib
import multiprocessing
import os
import select
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from http.server import HTTPServer
from pathlib import Path

from clients import TICK

#: Nothing takes this long unless it is stuck.
LIMIT_S = 120


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            children += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    return [found for child in children for found in [child, *descendants(child)]]


def program_of(pid: int) -> str | None:
    """None once the process has ended."""
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/exe")
    return None


def kill(pid: int) -> bool:
    """Says whether it was still alive."""
    with contextlib.suppress(ProcessLookupError):
        if program_of(pid):
            os.kill(pid, signal.SIGKILL)
            return True
    return False


@contextlib.contextmanager
def serving(server: HTTPServer) -> Iterator[str]:
    """Gives its URL. It gets a process of its own, since a lane forks and so must have no threads."""
    with server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
    try:
        yield "http://{}:{}".format(*server.server_address)
    finally:
        process.kill()
        process.join()


class Attempt:
    """A client with all that it starts. They share one pipe, which closes when the last has ended."""

    def __init__(self, client: Callable[[], None]) -> None:
        self.output, self.ended = b"", False
        self._pipe, theirs = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setsid()
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(theirs, 1)
                os.dup2(theirs, 2)
                client()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                sys.stderr.flush()
            finally:
                os._exit(1)
        os.close(theirs)

    def _read(self, seconds: float) -> bool:
        if self.ended or not select.select([self._pipe], [], [], max(seconds, 0))[0]:
            return False
        piece = os.read(self._pipe, 65536)
        self.output, self.ended = self.output + piece, not piece
        return True

    def await_executions(self, more: float) -> None:
        """Or the end, if that comes first."""
        wanted = self.output.count(TICK) + more
        while not self.ended and self.output.count(TICK) < wanted:
            if not self._read(LIMIT_S):
                raise TimeoutError(f"a client is stuck: {self.output!r}")

    def let_run(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while self._read(until - time.monotonic()):
            pass

    def kill_sidecar(self) -> bool:
        """Any `ledger` below the client: `ledger rpc`, or `ledger exec`."""
        binary = os.path.realpath(os.environ["LEDGER_BIN"])
        return any(kill(pid) for pid in descendants(self.pid) if program_of(pid) == binary)

    def kill_all(self) -> bool:
        hit = [kill(pid) for pid in [self.pid, *descendants(self.pid)]]
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        return any(hit)

    def finish(self) -> int:
        """Waits for the survivors too, and returns the client's exit status."""
        self.await_executions(float("inf"))
        os.close(self._pipe)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class Service:
    def __init__(self, db: str) -> None:
        # Bound but never listening: it keeps the port while the service is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.address = "{}:{}".format(*self._reservation.getsockname())
        self._db = db
        self.start()

    def start(self) -> None:
        command = [os.environ["LEDGER_BIN"], "--db", self._db, "serve", "--listen", self.address]
        with open("service.log", "ab") as log:
            self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        assert self._process.stdout and self._process.stdout.readline().startswith(b"Listening"), "see service.log"

    def kill(self) -> bool:
        hit = kill(self._process.pid)
        self._process.communicate()
        return hit
