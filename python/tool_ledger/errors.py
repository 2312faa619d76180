"""What the package raises. Each error has a stable `code`, the cause and the way out."""

from __future__ import annotations

from typing import Any, Protocol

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


class Waits(Protocol):
    def wait(self, idempotency_key: str, timeout: float | None = None) -> bool: ...

    async def wait_async(self, idempotency_key: str, timeout: float | None = None) -> bool: ...


class Held(LedgerError):
    """The tool did not run: the call `idempotency_key` must be decided first. The message has the commands."""

    #: The ledger that holds the call. A copy in another process has none.
    _ledger: Waits | None = None

    def __init__(self, reason: str, message: str, idempotency_key: str, is_warning: bool = False) -> None:
        super().__init__("held", message)
        self.args = (reason, message, idempotency_key, is_warning)
        #: `in_doubt`, `running`, `approval` or `diverged`.
        self.reason = reason
        self.idempotency_key = idempotency_key
        #: Nothing need be decided: the call may repeat that one, and runs if it is asked for again.
        self.is_warning = is_warning

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, {**self.__dict__, "_ledger": None}

    def wait(self, timeout: float | None = None) -> bool:
        """Blocks until the call is worth asking for again. False if `timeout` seconds pass first."""
        return self.is_warning or self._own_ledger().wait(self.idempotency_key, timeout)

    async def wait_async(self, timeout: float | None = None) -> bool:
        return self.is_warning or await self._own_ledger().wait_async(self.idempotency_key, timeout)

    def _own_ledger(self) -> Waits:
        if self._ledger is None:
            raise LedgerError("no_run", "this is a copy of the hold", "use `ledger.wait(hold.idempotency_key)`")
        return self._ledger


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
