"""The facts in an exception, as `call.finish` takes them. The core decides what they prove.

Other libraries' classes are known by name and shape, so that none has to be imported or even installed.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from ._json import valid_text, without_none
from .errors import InDoubt, LedgerError, NoEffect

#: `paused`: the tool runs again from its start. `signalled`: it has done its work, and hands on control.
ControlFlow = Literal["paused", "signalled"]

_CONTROL_FLOW: dict[tuple[str, str], ControlFlow] = {
    ("langgraph", "ParentCommand"): "signalled",
    ("langgraph", "GraphBubbleUp"): "paused",
    ("pydantic_ai", "ApprovalRequired"): "paused",
    ("pydantic_ai", "CallDeferred"): "signalled",
    ("pydantic_ai", "SkipToolExecution"): "signalled",
}
_MAX_TEXT_CHARS = 4000
#: On an exception: when it was last recorded or replayed as a call's outcome. Worker processes share the clock.
RECORDED_AT = "__ledger_recorded_at__"


def control_flow_of(error: BaseException) -> ControlFlow | None:
    """What a framework means by this exception, if it is not a failure."""
    for kind in type(error).__mro__:
        if meaning := _CONTROL_FLOW.get((kind.__module__.partition(".")[0], kind.__name__)):
            return meaning
    return "paused" if vars(error).get("_langgraph_invalid_resume") else None


def mark_recorded(error: BaseException) -> None:
    """So that a tool through which it passes does not take it for its own."""
    vars(error)[RECORDED_AT] = time.monotonic_ns()


def observe(error: BaseException, raised: BaseException, handled: BaseException | None, started: int) -> dict[str, Any]:
    """The `observed` of a call whose tool raised `error`, which the code around it turned into `raised`.

    `handled` is what the caller was handling when it called the tool, which is no cause.
    `started` is `time.monotonic_ns()` at the call's start.
    """
    chain = list(_chain([raised, error], handled))
    is_own = vars(error).get(RECORDED_AT, 0) < started
    classes = _class_names(_causes(error), _causes(raised))
    returncodes = [code for code in map(_returncode, chain) if code is not None]
    exit_code = _agreed(_returncode, error, chain)
    return without_none(
        no_effect=(is_own and isinstance(error, NoEffect)) or None,
        cancelled=not (isinstance(error, Exception) and isinstance(raised, Exception)) or None,
        unanswered=any(map(_left_unanswered, chain)) or None,
        signal=next((-code for code in returncodes if code < 0), None),
        exit_code=exit_code if exit_code and exit_code > 0 else None,
        classes=classes,
        context_classes=[name for name in _class_names(chain) if name not in classes] or None,
        context_text=bounded_text("\n".join(_text(other) for other in chain if other is not error)) or None,
        http_status=_chain_status(error, chain),
        text=bounded_text(_text(error)),
    )


def bounded_text(text: str) -> str:
    """Keeps both ends: globs match from the start, and a command says last what went wrong."""
    if len(text) > _MAX_TEXT_CHARS:
        text = f"{text[: _MAX_TEXT_CHARS // 2]}\n{text[-_MAX_TEXT_CHARS // 2 :]}"
    return valid_text(text, len(text))


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def functions_in_traceback(error: BaseException) -> list[str]:
    """Their names, from the one that caught it to the one that raised it."""
    names = []
    trace = error.__traceback__
    while trace:
        names.append(trace.tb_frame.f_code.co_name)
        trace = trace.tb_next
    return names


def group_members(error: BaseException) -> tuple[BaseException, ...]:
    """By name, since Python 3.10 has exception groups only from a backport."""
    is_group = any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)
    return tuple(getattr(error, "exceptions", ())) if is_group else ()


def _chain(errors: list[BaseException], handled: BaseException | None) -> Iterator[BaseException]:
    """The errors from last to first, with their causes, contexts, wrapped exceptions and group members."""
    seen = {id(handled)} - set(map(id, errors))
    while errors:
        error = errors.pop()
        if id(error) in seen:
            continue
        seen.add(id(error))
        yield error
        linked = (*group_members(error), *error.args, error.__context__, error.__cause__)
        errors += (other for other in linked if isinstance(other, BaseException))


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error and those that it restates: by `raise … from`, as its argument, or as a group's only member.

    One that is merely its context belongs to an earlier step, which the tool handled before it went on.
    """
    seen = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        yield cause
        members = group_members(cause)
        wrapped = (other for other in cause.args if isinstance(other, BaseException))
        cause = next((other for other in (cause.__cause__, *wrapped) if other is not None), None)
        if members:
            cause = members[0] if len(members) == 1 else None


def _class_names(*chains: Iterable[BaseException]) -> list[str]:
    kinds = (kind for chain in chains for error in chain for kind in type(error).__mro__[:-1])
    return list(dict.fromkeys(kind.__name__ for kind in kinds))


def _left_unanswered(error: BaseException) -> bool:
    if isinstance(error, LedgerError):
        # A call inside this one was stopped, so this one is half done.
        return error.code in ("held", "unavailable", "run_not_live")
    return isinstance(error, InDoubt) or not isinstance(error, Exception)


def _agreed(
    read: Callable[[BaseException], int | None], error: BaseException, chain: list[BaseException]
) -> int | None:
    """The code of the error itself or of a cause, unless the chain has another too."""
    if len(set(map(read, chain)) - {None}) != 1:
        return None
    return next((code for code in map(read, _causes(error)) if code is not None), None)


def _chain_status(error: BaseException, chain: list[BaseException]) -> int | None:
    """A server's error counts wherever it is in the chain: a retry's later refusal does not undo it."""
    highest = max(_http_status(cause) or 0 for cause in chain)
    return highest if highest >= 500 else _agreed(_http_status, error, chain)


def _http_status(error: BaseException) -> int | None:
    """Wherever the usual clients keep one."""
    facts = vars(error)
    response = facts.get("response", facts.get("resp"))
    found = [facts.get(name) for name in ("status_code", "http_status", "status")]
    # Other libraries' `code` is a number of their own.
    if any(kind.__name__ == "HTTPError" for kind in type(error).__mro__):
        found.append(facts.get("code"))
    with contextlib.suppress(Exception):
        found += [getattr(response, name, None) for name in ("status_code", "status")]
    if isinstance(response, dict) and isinstance(metadata := response.get("ResponseMetadata"), dict):
        found.append(metadata.get("HTTPStatusCode"))
    return next((int(status) for status in found if isinstance(status, int) and 100 <= status <= 599), None)


def _returncode(error: BaseException) -> int | None:
    code = vars(error).get("returncode")
    return int(code) if isinstance(code, int) and abs(code) < 2**31 else None


def _text(error: BaseException) -> str:
    """The message, and then a subprocess's stderr."""
    stderr = vars(error).get("stderr")
    if isinstance(stderr, bytes):
        stderr = stderr.decode(errors="replace")
    return f"{message_of(error)}\n{stderr}" if isinstance(stderr, str) and stderr else message_of(error)
