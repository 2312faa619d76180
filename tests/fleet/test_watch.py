import shutil
import signal
import time

from rig import HELD, Service, until

APPROVAL = "[[rule]]\ncommand = 'echo pay *'\napproval = true\n"


def status(project, job):
    return next(line["status"] for line in project.json("status")["jobs"] if line["job"] == job)


def test_a_held_job_resumes_once_it_is_approved_under_the_policy_that_it_started_with(project):
    project.write("ledger.toml", APPROVAL)
    project.write("job.sh", "set -e; ledger exec -- echo pay 1; ledger exec -- echo pay 2")
    project.ledger("run", "refund", "--", "sh", "job.sh", code=HELD)
    elsewhere = project.neighbour("elsewhere")
    elsewhere.write("lenient.toml", "")
    elsewhere.spawn("watch", "--policy", "lenient.toml")
    for _ in range(2):
        [call] = until(lambda: project.json("query", "--status", "awaiting_approval")["calls"])
        project.ledger("resolve", call["idempotency_key"], "approve", "--reason", "fine")
    until(lambda: status(project, "refund") == "succeeded")
    assert elsewhere.read("log").count("is no longer held") == 2


def test_watchers_share_the_jobs_and_keep_to_their_limit(project):
    jobs = [f"job-{number}" for number in range(9)]
    for job in jobs:
        project.crash(job, "echo + >> load; sleep 0.5; echo $LEDGER_JOB >> resumed; echo - >> load")
    watchers = [project.spawn("watch", "--once", "--jobs", "2") for _ in range(2)]
    assert [watcher.wait(60) for watcher in watchers] == [0, 0]
    assert sorted(project.read("resumed").split()) == jobs
    load = project.read("load").split()
    assert 2 <= max(load[:end].count("+") - load[:end].count("-") for end in range(len(load))) <= 4


def test_a_turn_resumes_with_its_own_command_after_later_turns(project):
    project.crash("chat", "echo first >> resumed", flags=["--turn", "1"])
    project.ledger("run", "chat", "--turn", "2", "--", "sh", "-c", "echo second >> resumed")
    project.ledger("watch", "--once")
    assert project.read("resumed").split() == ["second", "first"]


def test_a_command_that_another_stored_runs_only_when_asked_for(local):
    service, agent = Service(local), local.token("agent")
    worker = local.neighbour("worker", LEDGER_DB=service.url, LEDGER_TOKEN=agent)
    worker.crash("mine")
    worker.crash("replaced")
    for job, queue in [("replaced", "a"), ("theirs", "a"), ("elsewhere", "b")]:
        command = ["sh", "-c", "echo their-$LEDGER_JOB >> resumed"]
        stored = {"launch": {"command": command}, "config": {"command": command, "plan": None, "files": {}}}
        place = {"workspace": str(worker.folder), "labels": {"queue": queue}, "lease_s": 0.01}
        assert "run_id" in service.ask("run.start", agent, job=job, mode="clean", takeover=True, **stored, **place)
    time.sleep(0.05)
    assert worker.ledger("watch", "--once").count("this user did not start its command here") == 3
    assert worker.read("resumed") == "mine\n"
    worker.ledger("watch", "--once", "--any-starter", code=2)
    worker.ledger("watch", "--once", "--any-starter", "--label", "queue=a")
    assert sorted(worker.read("resumed").split()) == ["mine", "their-replaced", "their-theirs"]


def test_a_copied_witness_shows_nothing(local):
    local.crash("job")
    started = local.folder / ".ledger/started"
    shutil.copytree(started.rename(local.folder / "original"), started)
    assert "did not start its command here" in local.ledger("watch", "--once")


def test_an_imported_job_is_never_run_unasked(local):
    local.crash("job", flags=["--label", "queue=a"])
    local.ledger("export", "job", "--output", "bundle")
    local.ledger("--db", "second.db", "import", "bundle")
    local.ledger("--db", "second.db", "watch", "--once", "--any-starter", "--label", "queue=a")
    assert local.read("resumed") == ""
    local.ledger("--db", "second.db", "resume", "job")
    assert local.read("resumed") == "job\n"


def test_a_refused_start_is_reported_and_backs_off(project):
    project.write("settings", "1")
    project.crash("job", flags=["--config", "settings"])
    project.write("settings", "2")
    said = project.ledger("watch", "--once", code=HELD)
    assert "[config_mismatch]" in said and "job job did not start (try 1 of 5" in said
    assert project.ledger("watch", "--once") == ""


def test_a_job_sees_no_secret_of_a_destination(local):
    local.write("ledger.toml", local.receiver().entry())
    local.crash("job", "env > seen")
    local.ledger("watch", "--once")
    assert "LEDGER_JOB=job" in local.read("seen") and "whsec" not in local.read("seen")


def test_one_signal_lets_the_jobs_finish_and_a_second_interrupts_them(local):
    for job in ("first", "second", "third"):
        local.crash(job, "echo $LEDGER_JOB >> resumed; until [ -e $LEDGER_JOB ]; do sleep 0.05; done")
    watcher = local.spawn("watch", "--jobs", "2")
    until(lambda: len(local.read("resumed").split()) == 2)
    watcher.send_signal(signal.SIGTERM)
    until(lambda: "stopping once" in local.read("log"))
    local.write("first", "")
    until(lambda: status(local, "first") == "succeeded")
    assert watcher.poll() is None
    watcher.send_signal(signal.SIGTERM)
    assert watcher.wait(30) == 0
    assert [status(local, job) for job in ("second", "third")] == ["interrupted", "crashed"]
