"""What an exception says about the call that raised it.

Classes are known by name, so that no library has to be imported or even installed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, Literal

from .errors import InDoubt, LedgerError

#: `paused`: it runs again from its start. `signalled`: it has done its work, and hands on control.
Ending = Literal["failed", "in_doubt", "paused", "signalled"]

_CONTROL_FLOW: dict[tuple[str, str], Ending] = {
    ("langgraph", "ParentCommand"): "signalled",
    ("langgraph", "GraphBubbleUp"): "paused",
    ("pydantic_ai", "ApprovalRequired"): "paused",
    ("pydantic_ai", "CallDeferred"): "signalled",
    ("pydantic_ai", "SkipToolExecution"): "signalled",
}
_CUT_OFF = re.compile(
    "Time[dD]?[oO]ut|Deadline|Cancel|Disconnect|ConnectionReset|ConnectionAborted|ConnectionClosed|ConnectionLost"
    "|BrokenPipe|BrokenResource|BrokenProcessPool|IncompleteRead|BadStatusLine|ChunkedEncoding|RemoteProtocolError"
    "|ClientPayloadError|SSLEOFError|SSLZeroReturn|EndOfStream|^EOFError$|^DecodingError$|ContentDecodingError"
)
#: Cut off too, unless a cause shows that there never was a connection.
_CONNECTION = re.compile("Connection(Error|Failure)$|^(NetworkError|ProtocolError|ClientOSError|SSLError)$")
_NEVER_CONNECTED = re.compile("ConnectionRefused|^gaierror$|^ConnectError$|NewConnectionError|SSLCertVerification")
#: Database drivers and RPC libraries have one class for many causes.
_GENERAL = re.compile("^(OperationalError|InterfaceError|RpcError|OSError|MCPError|McpError)$")
_CUT_OFF_WORDS = re.compile(
    "timed? ?out|deadline.exceeded|lost connection|connection (was |is )?(closed|lost|reset)|closed the connection"
    "|gone away|socket closed|no route to host|network is (down|unreachable)",
    re.IGNORECASE,
)
#: A gateway that lost its server knows no more than we do.
_GATEWAY_STATUSES = (502, 504)
#: How `timeout` and shells report a command that was stopped.
_STOPPED_CODES = (124, 129, 130, 131, 137, 143)
_GROUP = re.compile("^BaseExceptionGroup$")


def ending_of(error: BaseException, handled: BaseException | None) -> Ending:
    """`handled` is what the caller was handling when it called the tool, which is no cause."""
    for kind in type(error).__mro__:
        if ending := _CONTROL_FLOW.get((kind.__module__.partition(".")[0], kind.__name__)):
            return ending
    if getattr(error, "__dict__", {}).get("_langgraph_invalid_resume"):
        return "paused"
    causes = list(_causes(error, handled))
    if any(map(_is_cut_off, causes)):
        return "in_doubt"
    lost = any(_named(cause, _CONNECTION) and not _never_connected(cause, handled) for cause in causes)
    return "in_doubt" if lost else "failed"


def _never_connected(error: BaseException, handled: BaseException | None) -> bool:
    return any(_named(cause, _NEVER_CONNECTED) for cause in _causes(error, handled))


def _causes(error: BaseException, handled: BaseException | None) -> Iterator[BaseException]:
    seen, left = {id(handled)} - {id(error)}, [error]
    while left:
        cause = left.pop()
        if id(cause) in seen:
            continue
        seen.add(id(cause))
        yield cause
        grouped = cause.exceptions if _named(cause, _GROUP) else ()  # type: ignore[attr-defined]
        linked = (cause.__cause__, cause.__context__, *cause.args, *grouped)
        left += (other for other in linked if isinstance(other, BaseException))


def _named(error: BaseException, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(kind.__name__) for kind in type(error).__mro__)


def _is_cut_off(error: BaseException) -> bool:
    if isinstance(error, LedgerError):
        # A call inside this one was stopped, so this one is half done.
        return error.code in ("held", "unavailable", "run_not_live")
    if _named(error, _NEVER_CONNECTED):
        return False  # urllib3 derives it from its timeout.
    if isinstance(error, InDoubt) or not isinstance(error, Exception) or _named(error, _CUT_OFF):
        return True
    returncode = vars(error).get("returncode")
    return (
        any(isinstance(status, int) and status in _GATEWAY_STATUSES for status in _http_statuses(vars(error)))
        or (isinstance(returncode, int) and (returncode < 0 or returncode in _STOPPED_CODES))
        or (_named(error, _GENERAL) and _CUT_OFF_WORDS.search(message_of(error)) is not None)
    )


def _http_statuses(facts: dict[str, Any]) -> Iterator[object]:
    """Wherever the usual clients keep one."""
    response = facts.get("response", facts.get("resp"))
    yield from map(facts.get, ("status", "status_code", "http_status", "code"))
    yield from (getattr(response, name, None) for name in ("status_code", "status"))
    if isinstance(response, dict) and isinstance(metadata := response.get("ResponseMetadata"), dict):
        yield metadata.get("HTTPStatusCode")


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
