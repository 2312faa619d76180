"""A durable ledger of an agent's tool calls: a killed job resumes and repeats no write.

@tool_ledger.tool(effect="once", key_fields=["to", "report_id"])
def send_report(to: str, report_id: str, body: str) -> str: ...

with tool_ledger.run("report-2027-w01"):
    send_report("ana@example.com", "2027-w01", "…")
"""

from ._current import Call, current_call, current_run
from ._ledger import Ledger, default_ledger, run
from ._ledger_tools import ledger_tools
from ._model import model
from ._probes import CutOffCall, Happened
from ._receipt import CallResult
from ._recovery import Recovered
from ._run import Run
from ._tool import tool
from ._toolbox import Toolbox, ToolResult
from ._usage import Usage
from .errors import (
    Failed,
    Held,
    InDoubt,
    LedgerError,
    NoEffect,
    NoRun,
    Refused,
    ResultUnavailable,
    SidecarError,
    UnrecordedToolWarning,
    UnstableValue,
)

__all__ = [
    "Call",
    "CallResult",
    "CutOffCall",
    "Failed",
    "Happened",
    "Held",
    "InDoubt",
    "Ledger",
    "LedgerError",
    "NoEffect",
    "NoRun",
    "Recovered",
    "Refused",
    "ResultUnavailable",
    "Run",
    "SidecarError",
    "ToolResult",
    "Toolbox",
    "UnrecordedToolWarning",
    "UnstableValue",
    "Usage",
    "current_call",
    "current_run",
    "default_ledger",
    "ledger_tools",
    "model",
    "run",
    "tool",
]
