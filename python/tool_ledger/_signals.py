"""Ctrl-C and SIGTERM interrupt the open runs, and then do what they would have done."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import threading
from types import FrameType
from typing import TYPE_CHECKING, Any

from .errors import LedgerError

if TYPE_CHECKING:
    from ._run import Run

#: The runs that are open, with those of a parent that forked.
open_runs: list[Run] = []


class _Handler:
    def __init__(self, replaced: Any) -> None:
        self.replaced = replaced

    def __call__(self, number: int, frame: FrameType | None) -> None:
        for run in open_runs:
            # Only marked: a run that unwinds can still record its outcomes and a last checkpoint.
            run._signal = run._signal or signal.Signals(number).name
        if callable(self.replaced):
            atexit.register(_interrupt_marked)
            self.replaced(number, frame)
            return
        signal.signal(number, signal.SIG_DFL)
        _interrupt_marked()
        signal.raise_signal(number)
        os._exit(128 + number)  # Process 1 of a container outlives that.


def _interrupt_marked() -> None:
    for run in list(open_runs):
        if run._signal and run._is_mine():
            with contextlib.suppress(LedgerError):
                run.interrupt(run._signal)


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def watch(run: Run) -> None:
    open_runs.append(run)
    if _in_main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if handler not in (None, signal.SIG_IGN) and not isinstance(handler, _Handler):
                signal.signal(number, _Handler(handler))


def forget(run: Run) -> None:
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
