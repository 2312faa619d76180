"""A durable ledger of an agent's tool calls: a killed job resumes and repeats no write.

@tool_ledger.tool(effect="once", key_fields=["to", "subject"])
def send_mail(to: str, subject: str, body: str) -> str: ...

with tool_ledger.run("report-2027-w01"):
    send_mail("ana@example.com", "Q3", "…")
"""

from ._call import Call, current_call
from ._ledger import Ledger, current_run, default_ledger, run
from ._probes import CutOffCall, Happened
from ._run import Run
from ._tool import tool
from .errors import Failed, Held, InDoubt, LedgerError, NoRun, Refused, ResultUnavailable, SidecarError, UnstableValue

__all__ = [
    "Call",
    "CutOffCall",
    "Failed",
    "Happened",
    "Held",
    "InDoubt",
    "Ledger",
    "LedgerError",
    "NoRun",
    "Refused",
    "ResultUnavailable",
    "Run",
    "SidecarError",
    "UnstableValue",
    "current_call",
    "current_run",
    "default_ledger",
    "run",
    "tool",
]
