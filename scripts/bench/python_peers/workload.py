"""What every peer does. As a program, `PEER SCENARIO COUNT` runs one scenario in the current folder.

A peer is a module with `job(name, calls, last)`: so many durable calls of `tool` and, with `last`, one of `write`.
It imports nothing before the clock starts, so that each peer pays for its own imports.
"""

import os
import sys
import time

JOBS = 32
PADDING = "x" * 180


def tool(index, padding):
    """200 B in, 1 KiB out."""
    return os.urandom(512).hex()


def report():
    print(time.perf_counter() - float(os.environ["CLOCK_STARTED"]), flush=True)


def write():
    """Stops the clock. The first time, it is killed after its effect."""
    report()
    with open("effects", "a") as effects:
        first = effects.tell() == 0
        effects.write("effect\n")
    if first:
        os.kill(os.getpid(), 9)


def start_clock():
    os.environ["CLOCK_STARTED"] = str(time.perf_counter())


def in_threads(peer, calls):
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(JOBS) as pool:
        list(pool.map(lambda job: peer.job(f"job-{job}", calls, False), range(JOBS)))


def main(name, scenario, calls):
    start_clock()
    peer = __import__(f"peer_{name}")
    if scenario == "resume":
        start_clock()
        peer.open_store()
        return peer.resume("job", calls)
    peer.open_store()
    peer.job(f"first-{os.getpid()}", 1, False)
    if scenario != "start":
        start_clock()
    if scenario == "sequential":
        peer.job("job", calls, True)
    elif scenario == "threads":
        in_threads(peer, calls)
    elif scenario == "tasks":
        peer.in_tasks(calls)
    report()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
