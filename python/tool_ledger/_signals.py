"""Ctrl-C and SIGTERM do what they would have done, and interrupt the open runs if that ends the program."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import threading
from types import FrameType
from typing import Any

from ._flow import run_flow
from ._run_state import RunState
from .errors import LedgerError

#: The runs that are open, with those of a parent that forked.
open_runs: list[RunState] = []


class _Handler:
    def __init__(self, replaced: Any) -> None:
        self.replaced = replaced

    def __call__(self, number: int, frame: FrameType | None) -> None:
        runs = list(open_runs)
        for run in runs:
            run.signal = run.signal or signal.Signals(number).name
        if not callable(self.replaced):
            _stop(runs)
            signal.signal(number, signal.SIG_DFL)
            _interrupt_signalled()
            signal.raise_signal(number)
            os._exit(128 + number)  # Process 1 of a container outlives that.
        atexit.register(_interrupt_signalled)
        try:
            # A handler that returns, as a server's does, lets the work under way finish.
            self.replaced(number, frame)
        except BaseException:
            _stop(runs)
            raise


def _stop(runs: list[RunState]) -> None:
    # Only marked: a run that unwinds can still record its outcomes and a last checkpoint.
    for run in runs:
        run.stopping = True


def _interrupt_signalled() -> None:
    for run in list(open_runs):
        if run.signal and run.is_owned():
            with contextlib.suppress(LedgerError):
                run_flow(run.end("run.interrupt", reason=run.signal))


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def watch(run: RunState) -> None:
    open_runs.append(run)
    if _in_main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if handler not in (None, signal.SIG_IGN) and not isinstance(handler, _Handler):
                signal.signal(number, _Handler(handler))


def forget(run: RunState) -> None:
    with contextlib.suppress(ValueError):
        open_runs.remove(run)
    if not open_runs and _in_main_thread():
        _restore_handlers()


def _restore_handlers() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        if isinstance(handler := signal.getsignal(number), _Handler):
            signal.signal(number, handler.replaced)


# The runs are the parent's to interrupt.
os.register_at_fork(after_in_child=_restore_handlers)
