"""One `ledger rpc` process, shared by all threads and event loops.

A lone caller reads its own answer, which saves a thread switch on every request. Otherwise a reader
thread reads for all. A signal handler can raise, or send a request of its own, between any two
steps here, so each step is atomic or safe to repeat.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from queue import SimpleQueue
from typing import Any

from ._flow import Latch, open_latches
from .errors import LedgerError, SidecarError

# Under the sidecar's own limit, past which it could not say which request it refuses.
MAX_REQUEST_BYTES = 500 * 2**20
_READ_SIZE = (2**16,)
_ID_START = len(b'{"jsonrpc":"2.0","id":')
_EXIT_WAIT_S = 10
# Stands for the answer of a sidecar that has ended.
_EOF = b""

_parse = json.JSONDecoder().raw_decode

_running: set[Sidecar] = set()
#: Held while a sidecar starts, so that no fork copies pipes that are not yet in `_running`.
spawn_lock = threading.RLock()


def find_binary() -> str:
    """The copy that was installed with this package. `PATH` may hold another program named `ledger`."""
    site = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    # As `pip install --target`, a prefix and an editable install lay it out.
    folders = (f"{site}/bin", f"{site}/../../../bin", os.path.dirname(sys.executable))
    found = (path for folder in folders if os.path.isfile(path := os.path.normpath(f"{folder}/ledger")))
    binary = os.environ.get("LEDGER_BIN") or next(found, None)
    if binary is None:
        hint = "reinstall tool-ledger, or set LEDGER_BIN to the path of `ledger`"
        raise SidecarError("unavailable", "the `ledger` binary was not installed with this package", hint)
    return binary


class Request(Latch):
    """Waiting for it sends it. It gives the JSON-RPC answer."""

    __slots__ = ("_sidecar", "line", "number", "written")

    def __init__(self, sidecar: Sidecar, method: str, *params: str) -> None:
        """`params` are the pieces of its JSON, so that a large value is not copied for each."""
        self.value, self.waiters = None, []
        self._sidecar = sidecar
        number = str(next(sidecar.numbers))
        self.number = number.encode()
        # The first line break ends whatever an interrupted write has left.
        self.line = "".join(
            (f'\n{{"jsonrpc":"2.0","id":{number},"method":"{method}","params":', *params, "}\n")
        ).encode()
        if len(self.line) > MAX_REQUEST_BYTES:
            message = f"the request is {len(self.line)} bytes long; the limit is {MAX_REQUEST_BYTES}"
            raise LedgerError("too_large", message, "keep large data in a file and pass its path")
        self.written: list[int] = []

    @property
    def sent(self) -> bool:
        return sum(self.written) == len(self.line)

    def wait(self) -> dict[str, Any]:
        self._sidecar.send(self)
        if not self._sidecar.read_for(self):
            super().wait()
        return self._answer()

    async def wait_async(self) -> dict[str, Any]:
        self._sidecar.send(self)
        self._sidecar.wake_reader()
        await super().wait_async()
        return self._answer()

    def _answer(self) -> dict[str, Any]:
        if not self.value:
            raise self._sidecar.exit_error()
        answer: dict[str, Any] = _parse(self.value.decode())[0]
        return answer


class Sidecar:
    def __init__(self, folder: str, environment: dict[str, str]) -> None:
        self.numbers = itertools.count(1)
        self.ended = False
        #: This is a forked child's copy, which has let go of the pipes.
        self.inherited = False
        self._waiting: dict[bytes, Request] = {}
        self._chunks: list[bytes] = []
        self._writing, self._reading = threading.RLock(), threading.RLock()
        self._readers = 0
        self._wakes: SimpleQueue[bool] = SimpleQueue()
        self._reader_starts = itertools.count()
        command = [find_binary(), "rpc"]
        with spawn_lock:
            # systemd sends SIGTERM to every process of a service. The sidecar inherits this mask, so it
            # outlives that and serves the program while it drains. It exits when its input closes.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
            try:
                # In its own session, Ctrl-C and a signal to the group leave it alive to record them.
                self._process = subprocess.Popen(
                    command,
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    cwd=folder,
                    env=environment,
                    start_new_session=True,
                )
            except OSError as cause:
                raise SidecarError("unavailable", f"{command[0]} could not be started: {cause}") from cause
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            assert self._process.stdin and self._process.stdout
            self._input, self._output = self._process.stdin, self._process.stdout
            _running.add(self)

    def is_alive(self) -> bool:
        return not self.ended and self._process.poll() is None

    def send(self, request: Request) -> None:
        if request.written:
            return
        self._waiting[request.number] = request
        try:
            if self.ended:
                raise BrokenPipeError
            with self._writing:
                rest: bytes | memoryview = request.line
                while rest:
                    # No handler runs inside `extend`, so what was written is always known.
                    request.written.extend(map(self._input.write, (rest,)))
                    rest = memoryview(rest)[request.written[-1] :]
        except BaseException as error:
            if request.sent:
                self.wake_reader()
                raise
            self._waiting.pop(request.number, None)
            if not (isinstance(error, BrokenPipeError) or self._input.closed):
                raise
            request.value = _EOF

    def read_for(self, request: Request) -> bool:
        """Reads until it is answered; or says False, if the reader thread will."""
        if not self._reading.acquire(blocking=False):
            self.wake_reader()
            return False
        interrupted_readers = self._readers
        try:
            self._readers += 1
            while request.value is None:
                self._receive()
            if interrupted_readers:
                # This signal handler may have taken the answer that the read below it waits for.
                self.send(Request(self, "job.list", '{"limit":1}'))
        finally:
            self._readers = interrupted_readers
            self._reading.release()
            if request.value is None:
                self.wake_reader()
        return True

    def wake_reader(self) -> None:
        if next(self._reader_starts) == 0:
            threading.Thread(target=self._keep_reading, name="tool-ledger", daemon=True).start()
        if self._wakes.empty():
            self._wakes.put(True)

    def _keep_reading(self) -> None:
        while not self.ended or self._waiting:
            self._wakes.get()
            with self._reading:
                while self._waiting:
                    self._receive()

    def _receive(self) -> None:
        """Reads more, unless an interrupted reader has left whole lines, and hands them out."""
        chunks, waiting = self._chunks, self._waiting
        last = chunks[-1:]
        if last == [_EOF] or self._output.closed:
            self.ended = True
            self._deliver([(request, _EOF) for request in list(waiting.values())])
            return
        if not (last and last[0].endswith(b"\n")):
            chunks.extend(map(self._output.read, _READ_SIZE))
            last = chunks[-1:]
        if last and last[0].endswith(b"\n"):
            answers = []
            for line in b"".join(chunks).splitlines():
                if request := waiting.get(line[_ID_START : line.find(b",", _ID_START)]):
                    answers.append((request, line))
            self._deliver(answers)
            chunks.clear()

    def _deliver(self, answers: list[tuple[Request, bytes]]) -> None:
        open_latches(answers)
        for request, _ in answers:
            self._waiting.pop(request.number, None)

    def exit_error(self) -> SidecarError:
        how = "was closed" if self._input.closed else "has died"
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = self._process.wait(1)
            how += f" (signal {-status})" if status < 0 else f" (exit status {status})"
        message = f"the ledger's sidecar, process {self._process.pid}, {how}; no tool runs without it"
        return SidecarError("unavailable", message, "start the run again: it resumes from what was recorded")

    def close(self) -> None:
        """Lets it record what it has been sent, and end."""
        if self.inherited or self._input.closed:
            return
        self.ended = True
        self._input.close()
        # Its end closes the pipe; `wait` alone would poll.
        if self._reading.acquire(timeout=_EXIT_WAIT_S):
            try:
                while self._chunks[-1:] != [_EOF]:
                    self._receive()
                self._output.close()
                self._receive()
            finally:
                self._reading.release()
            self._process.wait()
        self._wakes.put(True)
        _running.discard(self)

    def detach_after_fork(self) -> None:
        """In a forked child: the sidecar must see the end of its input when the parent dies."""
        self.ended = self.inherited = True
        self._input.close()
        self._output.close()
        self._writing, self._reading = threading.RLock(), threading.RLock()
        self._process.returncode = 0


def _after_fork_in_child() -> None:
    spawn_lock._at_fork_reinit()  # type: ignore[attr-defined]
    while _running:
        _running.pop().detach_after_fork()


os.register_at_fork(before=spawn_lock.acquire, after_in_parent=spawn_lock.release, after_in_child=_after_fork_in_child)
