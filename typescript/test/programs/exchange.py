"""The Python half of a job that TypeScript begins or resumes."""

import datetime
import math
import os
import sys

import tool_ledger

VALUES = [
    None,
    2**80,
    math.inf,
    datetime.datetime(2027, 1, 4, 12, 0, 0, 5000, datetime.timezone.utc),
    {"a", "b"},
    {1: "one"},
    b"\xff\x00",
    {"text": [1.5, "é"]},
]


class Declined(Exception):
    pass


@tool_ledger.tool(effect="once")
def echo(value):
    print("executed")
    return value


@tool_ledger.tool(effect="read")
def check():
    print("executed")
    raise Declined("no funds")


@tool_ledger.tool(effect="once", probe=lambda call: tool_ledger.Happened(call.args["to"]))
def send(to):
    sys.stdout.flush()
    os.kill(os.getpid(), 9)


with tool_ledger.run("job"):
    assert [echo(value) for value in VALUES] == VALUES
    try:
        check()
    except (Declined, tool_ledger.Failed) as error:
        print(str(error).splitlines()[0])
    print(send("ana"))
