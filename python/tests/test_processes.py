"""Signals, forks and dead sidecars, with real processes."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import tool_ledger
from tool_ledger._sidecar import find_binary

PRELUDE = """
import asyncio, multiprocessing, os, signal, sys, time, tool_ledger
from concurrent.futures import ThreadPoolExecutor

@tool_ledger.tool
def write(name, seconds=0):
    os.write(1, f"{name}\\n".encode())
    for _ in range(int(seconds * 20)):
        time.sleep(0.05)
    return name

@tool_ledger.tool
async def write_async(name):
    os.write(1, f"{name}\\n".encode())
    await asyncio.sleep(600)
"""
BLOCKED = {
    "sync": "with tool_ledger.run('job'): write('a', 600)",
    "async": """
async def main():
    async with tool_ledger.run('job'):
        await asyncio.gather(write_async('a'))
asyncio.run(main())""",
    "own handler": """
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
with tool_ledger.run('job'): write('a', 600)""",
}


@pytest.mark.parametrize("program", BLOCKED)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_group_interrupts_the_run_once(start, ledger, statuses, program, number):
    process = start("import signal; signal.signal(2, signal.default_int_handler)" + PRELUDE + BLOCKED[program])
    assert process.stdout.readline() == "a\n"
    os.killpg(process.pid, number)
    assert process.wait(120) == (0 if (program, number) == ("own handler", signal.SIGTERM) else -number)
    events = [event["type"] for event in ledger.request("job.events", job="job")["events"]]
    assert sum("interrupt" in kind for kind in events) == 1
    assert (ledger.job("job")["status"], statuses()) == ("interrupted", ["in_doubt"])


def test_after_ctrl_c_a_pool_starts_no_more_tools(start, ledger, statuses):
    body = """
signal.signal(2, signal.default_int_handler)
@tool_ledger.tool
def interrupt(index):
    os.kill(os.getpid(), 2)
    while not run._state.stopping: time.sleep(0.01)
with tool_ledger.run('job') as run:
    pool = ThreadPoolExecutor(1)
    try:
        for future in [pool.submit(time.sleep, 0.2)] + [pool.submit(interrupt, index) for index in range(5)]:
            while not future.done(): time.sleep(0.01)
    except KeyboardInterrupt:
        pool.shutdown()
        run.checkpoint('last words')
"""
    process = start(PRELUDE + body)
    assert process.wait(120) == 0, process.stderr.read()
    assert (ledger.job("job")["status"], statuses()) == ("interrupted", ["succeeded"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_uvicorn_drains_a_request_when_every_process_gets_the_signal(start, server, ledger, statuses, until, number):
    process = start("refund_service.py")
    port = int(process.stdout.readline())
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(httpx.post, f"http://127.0.0.1:{port}", timeout=120)
        sidecar = int(process.stdout.readline())
        if number == signal.SIGTERM:  # As systemd does.
            os.kill(sidecar, number)
        os.killpg(process.pid, number)
        assert reply.result().text == "sent refund, sent mail"
    process.wait(120)
    assert server.counts == {"refund": 1, "mail": 1}
    assert (ledger.job("job")["status"], statuses()) == ("succeeded", ["succeeded"] * 2)


def test_an_exit_after_a_handled_signal_is_no_success(start, ledger, statuses):
    body = """
signal.signal(signal.SIGTERM, lambda *_: None)
with tool_ledger.run('job'):
    os.kill(os.getpid(), signal.SIGTERM)
    write('a')
    sys.exit(0)
"""
    process = start(PRELUDE + body)
    assert process.wait(120) == 0, process.stderr.read()
    assert (ledger.job("job")["status"], statuses()) == ("interrupted", ["succeeded"])


def test_a_signal_handler_may_use_the_ledger_at_any_moment(start, statuses):
    body = """
def handle(*_):
    run.checkpoint(1)
    signal.setitimer(signal.ITIMER_REAL, 0.0007)
with tool_ledger.run('job') as run:
    signal.signal(signal.SIGALRM, handle)
    handle()
    assert [write(index) for index in range(100)] == list(range(100))
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
"""
    process = start(PRELUDE + body)
    assert process.wait(120) == 0, process.stderr.read()
    assert statuses() == ["succeeded"] * 100


def test_forked_children_record_in_the_run_and_do_not_end_it(start, ledger, statuses):
    body = """
with tool_ledger.run('job'):
    write('parent')
    with multiprocessing.get_context('fork').Pool(2) as pool:
        assert pool.map(write, 'abcd') == list('abcd')
    if (child := os.fork()) == 0:
        sys.exit()
    os.waitpid(child, 0)
    write('parent again')
"""
    process = start(PRELUDE + body)
    assert process.wait(120) == 0, process.stderr.read()
    assert (ledger.job("job")["status"], statuses()) == ("succeeded", ["succeeded"] * 6)


def test_a_forked_child_does_not_keep_a_killed_parents_run_alive(start, ledger, until):
    body = """
with tool_ledger.run('job'):
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    write('a', 600)
"""
    process = start(PRELUDE + body)
    assert process.stdout.readline() == "a\n"
    with pytest.raises(tool_ledger.Refused, match="already running"), tool_ledger.run("job"):
        pass
    process.kill()
    process.wait()
    until(lambda: ledger.job("job")["status"] == "crashed")


def test_when_the_sidecar_dies_tools_stop_and_a_new_run_resumes(ledger):
    ran = []

    @tool_ledger.tool
    def write(name):
        ran.append(name)
        if name == "kills":
            os.kill(run._state.sidecar()._process.pid, signal.SIGKILL)
            run._state.sidecar()._process.wait()

    with pytest.raises(tool_ledger.SidecarError, match=r"has died \(signal 9\)"), tool_ledger.run("job") as run:
        write("first")
        with pytest.raises(tool_ledger.SidecarError):
            write("kills")
        write("never")
    with pytest.raises(tool_ledger.Held), tool_ledger.run("job"):
        write("first"), write("kills")
    assert ran == ["first", "kills"]


def test_a_ledger_that_cannot_be_opened_says_why(project):
    (project / "notes.txt").write_text("not a ledger" * 100)
    with (
        tool_ledger.Ledger("notes.txt") as ledger,
        pytest.raises(tool_ledger.LedgerError, match="notes.txt"),
        ledger.run("job"),
    ):
        pytest.fail("the block must not run")


def test_under_ledger_run_tools_join_that_run(ledger, statuses):
    body = "write('a')\nwith tool_ledger.run('job'): write('b')\nwrite('c')"
    subprocess.run([find_binary(), "run", "job", "--", sys.executable, "-c", PRELUDE + body], check=True)
    assert (len(ledger.job("job")["runs"]), statuses()) == (1, ["succeeded"] * 3)


def test_under_ledger_exec_a_replay_of_the_command_accounts_for_its_tools(project, statuses):
    (project / "inner.py").write_text(PRELUDE + "write('inner')")
    (project / "outer.py").write_text(PRELUDE + "write('outer')")
    script = '"$0" exec -- "$1" inner.py && test -e go && "$1" outer.py'
    command = [find_binary(), "run", "job", "--", "sh", "-c", script, find_binary(), sys.executable]
    assert subprocess.run(command, capture_output=True).returncode == 1
    (project / "go").touch()
    resumed = subprocess.run(command, capture_output=True, text=True)
    assert (resumed.returncode, statuses()) == (0, ["succeeded"] * 3), resumed.stderr


EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def example(name):
    return subprocess.run([sys.executable, EXAMPLES / name], capture_output=True, text=True)


def test_the_crash_example_sends_each_mail_once(project, ledger, until):
    assert example("crash_and_resume.py").returncode == -signal.SIGKILL
    until(lambda: ledger.job("report-2027-w01")["status"] == "crashed")
    resumed = example("crash_and_resume.py")
    assert resumed.returncode == 0 and "adopt" in resumed.stdout, resumed.stderr
    assert len((project / "outbox.txt").read_text().splitlines()) == 3


def test_the_loop_example_pays_for_no_reply_twice(project, ledger, until):
    assert example("hand_written_loop.py").returncode == -signal.SIGKILL
    until(lambda: ledger.job("chat-18")["status"] == "crashed")
    resumed = example("hand_written_loop.py")
    assert resumed.returncode == 0 and resumed.stdout.count("asking") == 2 and "Done" in resumed.stdout, resumed.stderr
    assert (project / "outbox.txt").read_text().split() == ["board@example.com", "sales@example.com"]


def test_the_repair_example_answers_every_call():
    done = example("repair_transcript.py")
    assert all(words in done.stdout for words in ("replay", "in doubt", "never started")), done.stderr


@pytest.mark.parametrize("name", ["with_langchain.py", "with_openai_agents.py", "with_pydantic_ai.py"])
def test_a_framework_example_replays_its_mail(name):
    done = example(name)
    assert done.stdout.count("sending") == 1 and "replay" in done.stdout, done.stderr


def test_an_agents_token_is_enough_to_resume_through_a_service():
    create = [find_binary(), "token", "create", "--role", "agent"]
    token = subprocess.run(create, capture_output=True, text=True, check=True).stdout.strip()
    lines = []
    log = tool_ledger.tool(name="log")(lambda line: lines.append(line))
    step = tool_ledger.tool(name="step")(lambda: log("inner"))
    serve = [find_binary(), "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as service:
        try:
            url = next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+", line) for line in service.stdout)))[0]
            with tool_ledger.Ledger(url, token=token) as ledger:
                with ledger.run("job"):
                    step()
                with ledger.run("job", if_done="skip"):
                    step(), log("outer")
        finally:
            service.kill()
    assert lines == ["inner", "outer"]
