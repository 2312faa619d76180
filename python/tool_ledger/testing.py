"""For a user's own tests: tools with no run, and the crash drill."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import shlex
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from ._current import pretended
from ._replies import is_asking
from ._sidecar import find_binary
from .errors import LedgerError, NoRun

__all__ = ["assert_crash_safe", "unrecorded"]

_POLL_S = 0.05

# The path comes first, since unpickling the job imports its module.
_RUN_PICKLED_JOB = """
import inspect, pickle, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:] = pickle.load(file)
    result = pickle.load(file)()
if inspect.iscoroutine(result):
    import asyncio
    asyncio.run(result)
"""


class _PretendedCall(SimpleNamespace):
    @property
    def run(self) -> None:
        raise NoRun("no_run", "this call is unrecorded, so it has no run", "test it inside `tool_ledger.run(job)`")


@contextlib.contextmanager
def unrecorded() -> Iterator[Any]:
    """In this block, decorated tools and models are plain functions, and need no ledger.

    It gives the made-up call that `current_call()` returns there.
    """
    key = uuid.uuid4().hex * 2
    call = _PretendedCall(
        idempotency_key=key, downstream_key=key, attempt=1, external_id=None, cost_usd=None, outputs=[]
    )
    tool_token = pretended.set(cast(Any, call))
    model_token = is_asking.set(True)
    try:
        yield call
    finally:
        is_asking.reset(model_token)
        pretended.reset(tool_token)


def assert_crash_safe(
    job: Callable[[], object] | Sequence[str | os.PathLike[str]],
    *,
    reset: Callable[[], object] | str,
    effects: Callable[[], str | Iterable[object]] | str,
    sample: int | None = None,
    seed: int | None = None,
    timeout: int | None = None,
) -> str:
    """Runs `ledger drill`, and returns its report. The job's tools really run, many times over.

    `job` is a command, or a module-level function that opens its run; either way it gets a process of its own.
    `reset` and `effects` are shell lines, or functions that are called here. `effects` returns text, one
    effect a line, or one item for each effect.
    """
    __tracebackhide__ = True
    with tempfile.TemporaryDirectory(prefix="tool-ledger-") as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        callbacks = _Callbacks(folder, stack)
        options = {
            "reset": reset if isinstance(reset, str) else callbacks.shell_line(reset, lambda _: ""),
            "effects": effects if isinstance(effects, str) else callbacks.shell_line(effects, _as_lines),
            "sample": sample,
            "seed": seed,
            "timeout": timeout,
        }
        flags = [f"--{option}={value}" for option, value in options.items() if value is not None]
        command = [find_binary(), "drill", *flags, "--", *_command(job, folder)]
        with open(folder / "report", "wb") as stdout, open(folder / "log", "wb") as stderr:
            drill = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        try:
            while drill.poll() is None:
                callbacks.serve(_POLL_S)
        finally:
            # Asked to stop, the drill kills the job first.
            drill.terminate()
            drill.wait()
        report = (folder / "report").read_text("utf-8")
        if drill.returncode == 0:
            return report
        if report:
            raise AssertionError(f"the job is not crash-safe\n\n{report}")
        raise LedgerError("invalid_params", f"the job could not be drilled\n{(folder / 'log').read_text('utf-8')}")


def _command(job: Callable[[], object] | Sequence[str | os.PathLike[str]], folder: Path) -> list[str]:
    if isinstance(job, str):
        raise TypeError('give a command as a list, such as ["python", "agent.py"]')
    if not callable(job):
        return [os.fspath(word) for word in job]
    unfit = "another process must import the job: define it at the top of a module other than __main__"
    if getattr(getattr(job, "func", job), "__module__", None) == "__main__":
        raise TypeError(unfit)
    try:
        (folder / "job").write_bytes(pickle.dumps([*sys.path, os.getcwd()]) + pickle.dumps(job))
    except (pickle.PicklingError, AttributeError, TypeError) as cause:
        raise TypeError(f"{unfit}, and give it plain arguments with functools.partial") from cause
    return [sys.executable, "-c", _RUN_PICKLED_JOB, str(folder / "job")]


def _as_lines(effects: Any) -> str:
    if isinstance(effects, str):
        return effects
    if isinstance(effects, bytes) or not isinstance(effects, Iterable):
        raise TypeError(f"`effects` must return text, or one item for each effect, not {type(effects).__name__}")
    # A mapping's values count too: they are often how many times each thing happened.
    items = effects.items() if isinstance(effects, Mapping) else effects
    return "".join(str(item).replace("\n", "\\n") + "\n" for item in items)


class _Callbacks:
    """Lets the drill's shell lines call functions of this process, through two named pipes."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self._folder = folder
        self._functions: list[Callable[[], str]] = []
        self._asked = self._pipe("asked", stack)
        self._answered = self._pipe("answered", stack)

    def _pipe(self, name: str, stack: contextlib.ExitStack) -> int:
        os.mkfifo(self._folder / name)
        # Open at both ends, so that neither side ever blocks in `open`.
        descriptor = os.open(self._folder / name, os.O_RDWR)
        stack.callback(os.close, descriptor)
        return descriptor

    def shell_line(self, function: Callable[[], Any], as_text: Callable[[Any], str]) -> str:
        number = len(self._functions)
        self._functions.append(lambda: as_text(function()))
        return f"cd {shlex.quote(str(self._folder))} && printf {number} > asked && read -r _ < answered && cat answer"

    def serve(self, seconds: float) -> None:
        """Answers a call, if one comes in that time."""
        if select.select([self._asked], [], [], seconds)[0]:
            function = self._functions[int(os.read(self._asked, 1))]
            (self._folder / "answer").write_text(function(), "utf-8", "backslashreplace")
            os.write(self._answered, b"\n")
