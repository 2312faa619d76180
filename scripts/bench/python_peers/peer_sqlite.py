"""The floor: one table, WAL, and a synced commit each for the intent and the outcome."""

import hashlib
import json
import sqlite3
import threading

import workload

lock = threading.Lock()


def open_store():
    global database
    database = sqlite3.connect("floor.db", isolation_level=None, check_same_thread=False)
    database.executescript("""
        PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
        CREATE TABLE IF NOT EXISTS calls (key BLOB UNIQUE, args TEXT, result TEXT)""")


def call(job, function, *args):
    text = json.dumps(args)
    key = hashlib.sha256(f"{job} {text}".encode()).digest()
    with lock:
        if found := database.execute("SELECT result FROM calls WHERE key = ?", (key,)).fetchone():
            return found[0] and json.loads(found[0])
        database.execute("INSERT INTO calls VALUES (?, ?, NULL)", (key, text))
    result = function(*args)
    with lock:
        database.execute("UPDATE calls SET result = ? WHERE key = ?", (json.dumps(result), key))
    return result


def job(name, calls, last):
    for index in range(calls):
        call(name, workload.tool, index, workload.PADDING)
    if last:
        call(name, workload.write)


def resume(name, calls):
    job(name, calls, True)
    workload.report()
