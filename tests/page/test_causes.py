"""The page says what the ledger knows: why a call is in doubt or held, and what turns and models did."""

import re
import time

from playwright.sync_api import expect
from test_deciding import cut_off, decide, expect_recorded


def report(run, tool, **observed):
    key = run.leave_open(tool, {})
    run.ask("call.finish", run_id=run.id, idempotency_key=key, observed=observed, error="boom")
    return key


def test_an_unproven_failure_may_have_acted_and_can_be_adopted(page, service, start, visit):
    key = report(start("job"), "charge", classes=["KeyError"])
    visit("job", job="job")
    expect(page.locator(".outcome")).to_have_text("may have acted")
    visit("search", tool="charge")
    expect(page.locator("table.calls .badge")).to_have_text("failed, may have acted")
    visit("search", status="may_have_acted")
    page.locator("a.row").click()
    expect(page.locator(".call .notice")).to_contain_text("failed with an error that proves nothing")
    expect(page.locator(".history")).to_contain_text("Attempt 1 failed, may have acted")
    expect(page.locator(".choice code")).to_have_text(["adopt", "rerun", "fail", "skip", "invalidate"])
    decide(page, "adopt")
    expect_recorded(page, "adopt")
    assert service.call(key)["status"] == "succeeded"


def test_a_call_in_doubt_is_not_said_to_be_cut_off_if_it_was_not(page, start, visit):
    visit("call", key=report(start("job"), "charge", http_status=502))
    expect(page.locator(".notice")).to_contain_text("ended without a clear answer")
    expect(page.locator("main")).not_to_contain_text("cut off")


def test_an_approval_shows_its_reason_and_cannot_be_given_once_it_has_expired(page, service, start, visit):
    waits = {"refund": "1h", "credit": "1ms"}
    rule = "[[rule]]\ntool = '{}'\napproval_ttl = '{}'\napproval.cents.gt = 100\n"
    (service.folder / ".ledger").mkdir(exist_ok=True)
    (service.folder / "ledger.toml").write_text("".join(rule.format(*wait) for wait in waits.items()))
    run, own_rules = start("job"), [{"tool": "*", "secret_fields": ["card"]}]
    patient, hasty = (run.leave_open(tool, {"cents": 500, "card": "4242"}, rules=own_rules) for tool in waits)
    time.sleep(0.01)
    visit("call", key=patient)
    expect(page.locator(".facts")).to_contain_text('{"gt":100}')
    expect(page.locator(".facts")).to_contain_text("Counts as denied from")
    expect(page.locator(".history")).to_contain_text("kept for the approver")
    expect(page.locator(".choice code")).to_have_text(["approve", "deny"])
    visit("call", key=hasty)
    expect(page.locator("main")).to_contain_text("denied")
    expect(page.locator("input[value=approve]")).to_have_count(0)


def test_turns_labels_model_calls_and_other_jobs_receipts_are_told(page, start, visit):
    once = [{"tool": "refund", "effect": "once", "scope": "ledger", "key_fields": ["order"]}]
    owner = start("owner")
    key = owner.leave_open("refund", {"order": 1, "cents": 5}, rules=once)
    owner.finish(key, delivered=False)
    owner.begin("refund", {"order": 1, "cents": 6}, rules=once)
    start("chat", turn="m1", labels={"customer": "acme"}).crash()
    run = start("chat", turn="m2")
    assert run.begin("refund", {"order": 1, "cents": 5}, rules=once)["verdict"] == "replay"
    run.reply()
    run.end()
    start("chat", turn="m1")

    visit("job", job="chat", tab="runs")
    expect(page.locator(".job-head")).to_contain_text("customer=acme")
    expect(page.locator(".job-head")).to_contain_text("1 call, 1,200 tokens in, 7 out")
    expect(page.locator("section.card .title .dim")).to_have_text(["Resumes run 1", "New turn", "First run"])
    visit("job", job="chat", tab="events")
    expect(page.locator("table.events")).to_contain_text("m-large · 1,200 tokens in, 7 out · $0.25")
    expect(page.locator("table.events")).to_contain_text("refund did not run here: it got the receipt of job owner")
    visit("call", key=key)
    expect(page.locator(".history")).to_contain_text("Not applied: cents")


def test_a_once_command_that_exited_is_said_to_have_exited(page, service, visit):
    (service.folder / "ledger.toml").write_text("[[rule]]\ntool = 'sh'\neffect = 'once'")
    service.run("run", "job", "--", service.command[0], "exec", "--", "sh", "-c", "touch made; exit 3", status=3)
    visit("inbox")
    expect(page.locator(".call .notice")).to_contain_text("It exited with code 3")
    expect(page.locator("main")).not_to_contain_text("cut off")


def test_a_receipt_that_lacks_a_field_is_shown_and_cannot_be_adopted_as_it_is(page, start, visit):
    rules, run = [{"tool": "pay", "require": ["fee"]}], start("job")
    key = run.leave_open("pay", {}, rules=rules)
    run.finish(key, result={"id": "p-1"})
    run.crash()
    run = start("job")
    assert run.begin("pay", {}, rules=rules)["verdict"] == "hold"
    visit("inbox")
    expect(page.locator(".call .notice")).to_contain_text("It succeeded, but its receipt lacks")
    expect(page.locator("main")).not_to_contain_text("cut off")
    expect(page.locator(".part", has_text="The receipt that cannot be used")).to_contain_text("p-1")
    expect(page.locator(".choice", has_text="rerun")).to_contain_text("it happens twice")
    decide(page, "adopt", result='{"id": "p-1"}')
    expect(page.locator(".settle")).to_contain_text("Its rule requires: fee")
    expect(page.locator(".complaint")).to_contain_text("lacks fee")
    decide(page, "adopt", result='{"id": "p-1", "fee": 3}')
    expect_recorded(page, "adopt")
    assert run.begin("pay", {}, rules=rules)["result"]["fee"] == 3


def test_after_a_decision_it_says_what_will_resume_the_job(page, service, start, visit):
    service.run("run", "script", "--", service.command[0], "exec", "--", "sh", "-c", "touch x; exit 137", status=137)
    cut_off(start, "first", "second", job="program")
    report(start("live"), "charge", http_status=502)
    visit("inbox")
    for job, outlook in [
        ("script", "If not, run ledger .*resume script"),
        ("program", "still needs a decision on 1 call"),
        ("program", "Nothing will resume the job by itself"),
        ("live", "run is live"),
    ]:
        decide(page, "rerun")
        expect(page.locator(".view > .outlook")).to_have_text(re.compile(f"Recorded: rerun .* of {job}\\..*{outlook}"))
    visit("job", job="program")
    expect(page.locator(".outlook")).to_contain_text("start its program again")
