"""200 jobs look after themselves while their workers, the watchers and the service are killed at random."""

import collections
import contextlib
import os
import random
import signal
import time

from rig import Service, children

JOBS = [f"job-{number}" for number in range(200)]
STEPS = ["reserve", "pay", "ship"]
SUBMITTED_AT_ONCE = 4
# Kills go on until the last job has been submitted, but no longer than this.
KILLING_S = 45

RULES = """
[[rule]]
command = "sh effect.sh pay *"
effect = "write"
approval = true
probe = "sh probe.sh"
settle_s = 0.2

[[rule]]
command = "sh effect.sh *"
effect = "write"
probe = "sh probe.sh"
settle_s = 0.2
"""
JOB = f'set -e; for step in {" ".join(STEPS)}; do ledger exec -- sh effect.sh $step "$LEDGER_JOB"; done'
# A kill can come before the effect, or between it and its record.
EFFECT = 'sleep 0.02; echo "$1:$2" >> effects; sleep 0.02'
PROBE = r"""effect=$(sed 's/.*"effect.sh","\([a-z]*\)","\([a-z0-9-]*\)".*/\1:\2/')
if grep -qx "$effect" effects; then echo yes; else echo no; fi"""


def test_every_job_is_done_once_with_no_command_typed(project):
    def decide(notice):
        if notice["type"] != "call.hold" or notice["data"]["reason"] != "approval":
            return 200
        try:
            answer = services[-1].approve(notice)
        except Exception:
            return 503
        return 200 if answer.get("code") in (None, "wrong_status") else 503

    seed = int(os.environ.get("SEED") or random.randrange(2**32))
    print("SEED", seed)
    dice, receiver = random.Random(seed), project.receiver(decide)
    project.write("ledger.toml", RULES + receiver.entry("timeout = '3s'"))
    nodes = 2 if project.env["LEDGER_DB"].startswith("postgres") else 1
    services = [Service(project, f"node-{number}") for number in range(nodes)]
    worker = project.neighbour("worker", LEDGER_DB=services[0].url, LEDGER_TOKEN=project.token("agent"))
    files = {"ledger.toml": RULES, "job.sh": JOB, "effect.sh": EFFECT, "probe.sh": PROBE, "effects": ""}
    for name, text in files.items():
        worker.write(name, text)
    watchers = [worker.spawn("watch", "--jobs", "3") for _ in range(2)]
    waiting, submitted, kills = collections.deque(JOBS), {}, collections.Counter()

    def submit():
        """As a queue would: a job is handed over again only if the ledger never heard of it."""
        for job, process in list(submitted.items()):
            if process.poll() is not None:
                del submitted[job]
                if services[0].ask("job.get", job=job).get("code") == "not_found":
                    waiting.append(job)
        while waiting and len(submitted) < SUBMITTED_AT_ONCE:
            job = waiting.popleft()
            submitted[job] = worker.spawn("run", job, "--", "sh", "job.sh")

    def kill_something():
        kind = dice.choices(["service", "watcher", "runner alone", "whole job"], [1, 1, 3, 7])[0]
        if kind == "service":
            service = dice.choice(services)
            service.kill()
            service.start()
        elif kind == "watcher":
            watcher = watchers.pop(dice.randrange(len(watchers)))
            watcher.kill()
            watcher.wait()
            watchers.append(worker.spawn("watch", "--jobs", "3"))
        else:
            runners = [process.pid for process in submitted.values() if process.poll() is None]
            runners += [pid for watcher in watchers for pid in children(watcher)]
            if not runners:
                return
            with contextlib.suppress(ProcessLookupError):
                (os.killpg if kind == "whole job" else os.kill)(dice.choice(runners), signal.SIGKILL)
        kills[kind] += 1

    def reported_done():
        ends = (notice["data"] for notice in receiver.taken if notice["type"] == "run.end")
        return {end["job"] for end in ends if end["status"] == "succeeded"}

    began = next_kill = time.monotonic()
    while (left := set(JOBS) - reported_done()) and (now := time.monotonic()) < began + 300:
        submit()
        if now >= next_kill and (waiting and now < began + KILLING_S or len(kills) < 4):
            kill_something()
            next_kill = time.monotonic() + dice.uniform(0.05, 0.4)
        time.sleep(0.02)

    assert not left, [worker.ledger("status", job) for job in sorted(left)[:3]]
    assert sorted(worker.read("effects").split()) == sorted(f"{step}:{job}" for job in JOBS for step in STEPS)
    assert {line["status"] for line in worker.json("status")["jobs"]} == {"succeeded"}
    project.ledger("verify")
    kinds = collections.Counter(kind for kind, _ in {(notice["type"], notice["id"]) for notice in receiver.taken})
    assert kinds["call.hold"] >= len(JOBS) and kinds["run.crash"] > 0
    print(f"{time.monotonic() - began:.0f} s; kills: {dict(kills)}; notices: {dict(kinds)}")
