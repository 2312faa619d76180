"""DBOS on SQLite, with its file set to WAL first: its fastest setting that waits for the sync."""

import contextlib
import sqlite3

import workload
from dbos import DBOS, SetWorkflowID

tool = DBOS.step()(workload.tool)
write = DBOS.step()(workload.write)


@DBOS.workflow()
def workflow(calls, last):
    for index in range(calls):
        tool(index, workload.PADDING)
    if last:
        write()


def open_store():
    with contextlib.closing(sqlite3.connect("dbos.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
    config = {"system_database_url": "sqlite:///dbos.db", "run_admin_server": False, "enable_otlp": False}
    DBOS(config={"name": "bench", "log_level": "ERROR", **config})
    DBOS.launch()


def job(name, calls, last):
    with SetWorkflowID(name):
        workflow(calls, last)


def resume(name, calls):
    """The launch has recovered it."""
    DBOS.retrieve_workflow(name).get_result()
