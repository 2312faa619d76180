import json
import sqlite3
import threading
import time

from rig import HELD, SECRET, Service, until
from standardwebhooks import Webhook

APPROVAL = "[[rule]]\ncommand = 'echo pay *'\napproval = true\n"
HOLDS = "on = ['hold']"


def test_a_hold_arrives_once_masked_and_can_be_approved_from_its_notice(project):
    receiver = project.receiver()
    project.write("ledger.toml", APPROVAL + receiver.entry(HOLDS))
    service = Service(project)
    key = project.hold("refund", "<!channel> <https://a.example|ok>", "ghp_" + "a" * 30)
    [notice] = until(lambda: receiver.taken)
    data = notice["data"]
    assert (data["job"], data["idempotency_key"], data["reason"]) == ("refund", key, "approval")
    assert data["link"] == f"{service.url}/#/call?key={key}"
    assert notice["text"].count("<") == 1 and f"<{data['link']}|" in notice["text"]
    assert "ghp_a" not in json.dumps(notice)

    project.ledger("resume", "refund", code=HELD)
    assert service.approve(notice)["action"] == "approve"
    project.hold("later")
    until(lambda: len(receiver.taken) > 1)
    assert receiver.seen() == [("call.hold", "later"), ("call.hold", "refund")]


def test_a_call_in_doubt_or_diverged_is_announced_once_however_often_it_is_resumed(project):
    receiver = project.receiver()
    project.write("ledger.toml", receiver.entry(HOLDS))
    project.ledger("run", "doubt", "--", "ledger", "exec", "--", "sh", "-c", "kill -9 0", code=-9)
    project.write("job.sh", "ledger exec -- touch a b c; exit 1")
    project.ledger("run", "diverged", "--", "sh", "job.sh", code=1)
    project.write("job.sh", "ledger exec -- touch a b d")
    for _ in range(3):
        project.ledger("resume", "doubt", code=HELD)
        project.ledger("resume", "diverged", code=HELD)
        project.ledger("watch", "--once")
    assert sorted(notice["data"]["reason"] for notice in receiver.taken) == ["diverged", "in_doubt"]


def test_each_destination_gets_what_it_selects_whoever_queues_it(project):
    everything, failures, team = project.receiver(), project.receiver(), project.receiver()
    project.write("ledger.toml", everything.entry() + failures.entry("on = ['crash', 'failure']\njob = 'etl-*'"))
    other = project.neighbour("other")
    other.write("ledger.toml", team.entry("labels = { team = 'pay' }"))
    other.ledger("watch", "--once")
    project.ledger("run", "etl-good", "--label", "team=pay", "--", "true")
    project.ledger("run", "etl-bad", "--", "false", code=1)
    project.crash("etl-killed")
    project.crash("killed")
    project.ledger("watch", "--once", "--jobs", "0")
    other.ledger("watch", "--once", "--jobs", "0")
    assert failures.seen() == [("run.crash", "etl-killed"), ("run.end", "etl-bad")]
    assert everything.seen() == sorted([*failures.seen(), ("run.crash", "killed"), ("run.end", "etl-good")])
    assert team.seen() == [("run.end", "etl-good")]


def test_a_new_destination_gets_the_open_holds_and_no_history(project):
    project.write("ledger.toml", APPROVAL)
    project.hold("open")
    project.ledger("resolve", project.hold("denied"), "deny", "--reason", "no")
    project.ledger("watch", "--once", "--jobs", "0")
    receiver = project.receiver()
    project.write("ledger.toml", APPROVAL + receiver.entry())
    project.ledger("watch", "--once", "--jobs", "0")
    assert receiver.seen() == [("call.hold", "open")]


def test_the_first_deliverer_skips_what_is_old_but_for_open_holds(local):
    receiver = local.receiver()
    local.write("ledger.toml", APPROVAL + receiver.entry())
    local.hold("open")
    local.ledger("run", "old", "--", "true")
    with sqlite3.connect(local.folder / ".ledger/runtime_state.db") as db:
        db.executescript("UPDATE notices SET at = at - 86400000; UPDATE holds SET since = since - 86400000")
    local.ledger("watch", "--once")
    assert receiver.seen() == [("call.hold", "open")]


def test_an_imported_hold_is_announced(project):
    source, receiver = project.neighbour("source", LEDGER_DB="source.db"), project.receiver()
    source.write("ledger.toml", APPROVAL)
    source.hold("moved")
    source.ledger("export", "moved", "--output", str(project.folder / "bundle"))
    project.write("ledger.toml", receiver.entry())
    project.ledger("import", "bundle")
    project.ledger("watch", "--once")
    assert receiver.seen() == [("call.hold", "moved")]


def test_a_delivery_backs_off_and_outlives_a_kill_under_one_id(project):
    def answer(_):
        if len(receiver.tried) == 3:
            service.kill()
        return [500, 429, 500, 200][len(receiver.tried) - 1]

    receiver = project.receiver(answer)
    project.write("ledger.toml", APPROVAL + receiver.entry(HOLDS + "\ntimeout = '1s'"))
    service = Service(project)
    key = project.hold("refund", "4111-private")
    until(lambda: service.process.returncode is not None)
    project.ledger("redact", key)
    service.start()
    until(lambda: receiver.taken)
    first, second, third, last = receiver.tried
    assert first["id"] == second["id"] == third["id"] == last["id"]
    assert second["arrived"] - first["arrived"] >= 1 and third["arrived"] - second["arrived"] >= 3
    assert "4111-private" in first["text"] and "4111-private" not in json.dumps(last)
    until(lambda: service.gauges()["ledger_pending_notices"] == 0)
    assert "hook-path" not in project.read("service.log")


def test_a_stuck_receiver_delays_no_call_and_no_other_receiver(project):
    release = threading.Event()
    stuck, prompt = project.receiver(lambda _: release.wait(100) and 200), project.receiver()
    project.callback(release.set)
    project.write("ledger.toml", stuck.entry("timeout = '90s'") + prompt.entry())
    services = [Service(project, name) for name in "ab"]
    for number in range(40):
        service = services[number % 2]
        service.ask("run.end", run_id=service.ask("run.start", job=f"job-{number}")["run_id"], status="succeeded")
    until(lambda: len(prompt.taken) >= 40)
    until(lambda: services[0].gauges()["ledger_pending_notices"] == 40)
    assert stuck.tried and not stuck.taken
    release.set()
    until(lambda: services[0].gauges()["ledger_pending_notices"] == 0)
    assert stuck.seen() == prompt.seen() == sorted(("run.end", f"job-{number}") for number in range(40))


def test_a_command_gets_the_signed_notice_and_the_ledger_keeps_no_secret(local):
    line = "cat > body; echo $WEBHOOK_ID $WEBHOOK_TIMESTAMP $WEBHOOK_SIGNATURE > headers # hook-path"
    local.write("ledger.toml", f"[[notify]]\ncommand = '{line}'\nsecret = '{SECRET}'\npage = 'https://l.example/'")
    local.ledger("run", "a&b", "--", "true")
    local.ledger("watch", "--once")
    names = ["webhook-id", "webhook-timestamp", "webhook-signature"]
    notice = Webhook(SECRET).verify(local.read("body"), dict(zip(names, local.read("headers").split(), strict=True)))
    assert notice["data"]["link"] == "https://l.example/#/job?job=a%26b"
    stored = b"".join(path.read_bytes() for path in (local.folder / ".ledger").rglob("*") if path.is_file())
    assert b"hook-path" not in stored and SECRET[6:].encode() not in stored


def test_only_the_operator_says_where_notices_go(local):
    receiver = local.receiver()
    service, agent = Service(local), local.token("agent")
    assert service.ask("notice.lease", agent)["code"] == "forbidden"
    assert service.ask("run.start", agent, job="a", rules=[{"notify": receiver.url}])["code"] == "invalid_params"
    worker = local.neighbour("worker", LEDGER_DB=service.url, LEDGER_TOKEN=agent)
    worker.write("ledger.toml", receiver.entry())
    worker.ledger("run", "b", "--", "true")
    assert "the service delivers" in worker.ledger("watch", "--once")
    time.sleep(0.6)
    assert not receiver.tried

    local.write("ledger.toml", receiver.entry("job = 'c'"))
    time.sleep(0.6)
    worker.ledger("run", "c", "--", "true")
    assert until(receiver.seen) == [("run.end", "c")]


def test_a_missing_variable_stops_a_deliverer_but_no_job(local):
    local.write("ledger.toml", "\n[[notify]]\nurl_env = 'SLACK'")
    local.ledger("run", "a", "--", "true")
    for command in (["watch"], ["serve", "--listen", "127.0.0.1:0"]):
        assert "line 2: the environment variable SLACK is not set" in local.ledger(*command, code=2)


def test_the_gauges_follow_holds_and_crashes(project):
    project.write("ledger.toml", APPROVAL)
    service = Service(project)
    approvals, crashes = '{status="awaiting_approval"}', '{recovered_by="command"}'
    key = project.hold("refund")
    project.crash("killed")
    time.sleep(1)
    project.ledger("watch", "--once", "--jobs", "0")
    gauges = service.gauges()
    assert (gauges[f"ledger_holds{approvals}"], gauges[f"ledger_crashed_jobs{crashes}"]) == (1, 1)
    assert 1 <= gauges[f"ledger_holds_oldest_seconds{approvals}"] < 60
    assert 1 <= gauges[f"ledger_crashed_jobs_oldest_seconds{crashes}"] < 60
    project.ledger("resolve", key, "approve", "--reason", "fine")
    project.ledger("watch", "--once")
    assert not any(value for series, value in service.gauges().items() if series.startswith(("ledger_h", "ledger_cr")))


def test_a_crash_that_nothing_can_resume_stops_counting(local):
    service, series = Service(local), 'ledger_crashed_jobs{recovered_by="none"}'
    service.ask("run.start", job="chat", lease_s=0.01)
    time.sleep(0.05)
    service.ask("run.start", job="chat", turn="next")
    assert service.gauges()[series] == 1
    with sqlite3.connect(local.folder / ".ledger/runtime_state.db") as db:
        db.execute("UPDATE recoveries SET stopped_at = stopped_at - 3600000")
    assert service.gauges()[series] == 0
