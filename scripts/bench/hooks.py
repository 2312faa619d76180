"""Times `ledger hook` by itself, and under the real Claude Code beside a hook that does nothing.

Usage: hooks.py LEDGER FOLDER NODE_MODULES [events|claude]
"""

import functools
import json
import os
import queue
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

LEDGER = sys.argv[1]
PAYLOADS = Path(__file__).resolve().parents[2] / "tests/hooks/payloads"
STORED, ROUNDS, WARM_UP = 100_000, 200, 5
SITTINGS, CALLS = 15, 40
#: For the agent before to finish what it does after a request.
SETTLE_S = 0.01
EVENTS = {
    "claude": ["PreToolUse", "PostToolUse", "PostToolBatch"],
    "codex": ["PreToolUse", "PostToolUse"],
    "gemini": ["BeforeTool", "AfterTool", "PreCompress"],
}
RECORDED = {harness: json.loads((PAYLOADS / f"{harness}.json").read_text()) for harness in EVENTS}


def timed(argv, project, event=b""):
    began = time.perf_counter()
    done = subprocess.run(argv, input=event, cwd=project, env={}, capture_output=True, check=True)
    took = time.perf_counter() - began
    assert b"deny" not in done.stdout and not done.stderr, done
    return took * 1000


def send(project, harness, name, number):
    call = {"tool_input": {"command": f"git commit -am 'step {number}'"}, "tool_use_id": f"call_{number}"}
    if harness == "gemini":
        del call["tool_use_id"]
    place = {"session_id": "bench", "cwd": str(project), "transcript_path": str(project / harness)}
    if (harness, name) == ("codex", "PostToolUse"):
        record = RECORDED["codex"]["transcript.item_completed"]
        record["payload"]["item"] |= {"id": call["tool_use_id"], "exit_code": 0, "status": "completed"}
        with open(project / harness, "a") as transcript:
            print(json.dumps(record), file=transcript)
    event = RECORDED[harness][name] | place | call | {"tool_calls": [call]}
    return timed([LEDGER, "hook", harness], project, json.dumps(event).encode())


def job(project, harness):
    argv = [LEDGER, "status", f"{harness}-bench", "--format", "json"]
    return json.loads(subprocess.run(argv, cwd=project, env={}, capture_output=True, check=True).stdout)


def fill(project, harness):
    """Gives the conversation an earlier run with all the stored calls."""

    def line(method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}) + "\n"

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([LEDGER, "rpc"], cwd=project, env={}, **pipes) as rpc:
        print(line("run.start", job=f"{harness}-bench", style="continue"), end="", file=rpc.stdin, flush=True)
        run_id, lines = json.loads(rpc.stdout.readline())["result"]["run_id"], []
        for number in range(STORED):
            call = {"run_id": run_id, "call_id": f"old_{number}"}
            lines.append(line("call.begin", **call, tool="send", args={"text": f"message {number}"}))
            lines.append(line("call.finish", **call, status="succeeded", result="x" * 200))
        rpc.communicate("".join([*lines, line("run.checkpoint", run_id=run_id, state={})]))


def each_event(root):
    projects = {(harness, stored): root / f"{harness}-{stored}" for harness in EVENTS for stored in (0, STORED)}
    for (harness, stored), project in projects.items():
        (project / ".ledger").mkdir(parents=True)
        (project / harness).touch()
        if stored:
            fill(project, harness)
    times, floor, true = defaultdict(list), [], shutil.which("true")
    for number in range(WARM_UP + ROUNDS):
        floor.append(timed([true], root))
        for (harness, stored), project in projects.items():
            for name in EVENTS[harness]:
                times[harness, name, stored].append(send(project, harness, name, number))
    for (harness, stored), project in projects.items():
        assert job(project, harness)["counts"]["succeeded"] == stored + WARM_UP + ROUNDS

    print(f"| Hook | New, median ms | {STORED:,} calls, median ms | Ratio | {STORED:,} calls, p99 ms | Over `true` |")
    print("|---|--:|--:|--:|--:|--:|")
    bare = statistics.median(floor)
    for harness, names in EVENTS.items():
        for name in names:
            new, full = (times[harness, name, stored][WARM_UP:] for stored in (0, STORED))
            small, large, tail = statistics.median(new), statistics.median(full), statistics.quantiles(full, n=100)[98]
            figures = f"{small:.2f} | {large:.2f} | {large / small:.2f}× | {tail:.1f} | {large / bare:.1f}×"
            print(f"| {harness} {name} | {figures} |")
    print(f"\n{ROUNDS} events each. Starting `true` the same way takes {bare:.2f} ms, which every figure includes.")


def with_hook(hook):
    """An agent whose hooks run that command, the ledger for `None`, or nothing for "none"."""
    from harnesses import Claude

    agent = Claude()
    path = agent.project / ".claude/settings.json"
    settings = json.loads(path.read_text())
    for groups in settings["hooks"].values():
        groups[0]["hooks"][0]["command"] = hook or groups[0]["hooks"][0]["command"]
    path.write_text(json.dumps({} if hook == "none" else settings))
    return agent


def sitting(hooks, command):
    """For each hook, the ms from a scripted model's reply to its next request, which span one call and its hooks.

    The agents take turns call by call, so that a busy moment slows all alike.
    """
    agents = {hook: with_hook(hook) for hook in hooks}
    asked, replies = queue.SimpleQueue(), {hook: queue.SimpleQueue() for hook in hooks}
    times, rounds = defaultdict(list), WARM_UP + CALLS

    def step(hook, _):
        asked.put(time.perf_counter())
        return [agents[hook].shell(replies[hook].get(timeout=60))]

    try:
        for hook, agent in agents.items():
            agent.start(*[functools.partial(step, hook)] * (rounds + 1), anew=True)
            asked.get(timeout=60)
        for number in range(rounds):
            for hook in random.sample(hooks, len(hooks)):
                time.sleep(SETTLE_S)
                began = time.perf_counter()
                replies[hook].put(command.format(number))
                times[hook].append((asked.get(timeout=60) - began) * 1000)
        for hook, agent in agents.items():
            replies[hook].put(command.format(rounds))
            assert agent.process.wait(600) == 0 and not agent.model.steps
        assert agents[None].job()["counts"]["succeeded"] == rounds + 1
    finally:
        for agent in agents.values():
            agent.close()
    return {hook: taken[WARM_UP:] for hook, taken in times.items()}


def under_claude(root):
    os.environ.update(TEST_LEDGER=str(Path(LEDGER).resolve()), TEST_NODE_MODULES=sys.argv[3])
    sys.path.insert(0, str(PAYLOADS.with_name("clis")))
    # The ledger must lie on the disk under test.
    tempfile.tempdir = str(root)
    print(
        "| A call under Claude Code | No hooks, ms | `true` adds | The ledger adds | Added, ratio | Whole call, ratio |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for kind, command in [("A read", "echo {}"), ("A write", "touch file{}")]:
        times = {"none": [], shutil.which("true"): [], None: []}
        for _ in range(SITTINGS):
            for hook, taken in sitting(list(times), command).items():
                times[hook] += taken
        bare, idle, full = map(statistics.median, times.values())
        added = f"{idle - bare:.1f} | {full - bare:.1f} | {(full - bare) / (idle - bare):.2f}×"
        print(f"| {kind} | {bare:.1f} | {added} | {full / idle:.2f}× |")
    print(f"\nMedians of {SITTINGS * CALLS} calls each. The ratios are to `true` as the hook of the same events.\n")


with tempfile.TemporaryDirectory(dir=sys.argv[2], prefix="bench-hooks-") as folder:
    for name, part in {"claude": under_claude, "events": each_event}.items():
        if name in (sys.argv[4:] or [name]):
            part(Path(folder).resolve())
