"""What the package raises. Each error has a stable `code`, the cause and the way out."""

from __future__ import annotations

from typing import Any

_REFUSALS = {
    *("run_live", "nothing_to_resume", "unreconciled", "config_mismatch", "already_succeeded"),
    *("inconsistent", "not_resumable", "retries_exhausted", "run_not_live"),
}


class LedgerError(Exception):
    """The base of all of them. `hint` is the way out, unless `message` holds it."""

    def __init__(self, code: str, message: str, hint: str | None = None) -> None:
        super().__init__(code, message, hint)
        self.code, self.message, self.hint = code, message, hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class Refused(LedgerError):
    """The ledger's rules keep a run from starting, going on or succeeding."""


class Held(LedgerError):
    """The tool did not run: the call `idempotency_key` must be decided first. The message has the commands."""

    def __init__(self, reason: str, message: str, idempotency_key: str, is_warning: bool = False) -> None:
        super().__init__("held", message)
        self.args = (reason, message, idempotency_key, is_warning)
        #: `in_doubt`, `running`, `approval` or `diverged`.
        self.reason = reason
        self.idempotency_key = idempotency_key
        #: Nothing need be decided: the call may repeat that one, and runs if it is asked for again.
        self.is_warning = is_warning


class Failed(LedgerError):
    """The replay of a failure that no Python exception stands for, such as a denial."""


class ResultUnavailable(LedgerError):
    """The call succeeded and does not run again, but its result cannot be given back."""


class UnstableValue(LedgerError, TypeError):
    """An argument, a config or a state cannot be encoded in a way that another process would repeat."""


class NoRun(LedgerError):
    """A tool was called outside any run."""


class SidecarError(LedgerError):
    """The `ledger rpc` process could not start, or has ended."""


class InDoubt(Exception):
    """Raise this from a tool that cannot tell whether it took effect."""


class NoEffect(Exception):
    """Raise this from a tool that knows that it changed nothing, so that the call may be made again.

    It speaks only for that tool. For a recorded tool around it, it is an exception like any other.
    """


class UnrecordedToolWarning(UserWarning):
    """An agent has a tool that its framework or provider runs out of the ledger's sight, so a resume may repeat it."""


def from_wire(fault: dict[str, Any]) -> LedgerError:
    kind = Refused if fault["code"] in _REFUSALS else LedgerError
    return kind(fault["code"], fault["message"], fault.get("hint"))
