"""The inbox and the form that settles a call."""

import re

import pytest
from playwright.sync_api import expect

EXACT = '{"id":9007199254740993,"10":1.10,"2":[123456789012345678901234567890,1e400],"__proto__":-0}'


def cut_off(start, *tools, job="job"):
    run = start(job)
    keys = [run.leave_open(tool, {"order": 1}) for tool in tools]
    run.crash()
    return keys


def decide(page, action, reason="checked", result=None):
    page.check(f"input[value={action}]")
    if result is not None:
        page.fill("[name=result]", result)
    page.fill("[name=reason]", reason)
    page.get_by_role("button", name="Record the decision").click()


def expect_recorded(page, action):
    expect(page.locator("#toast")).to_contain_text(f"Recorded: {action}")


def test_the_inbox_is_cleared_by_keyboard_alone(page, service, start):
    first, second = cut_off(start, "charge", "notify")
    keyboard = page.keyboard
    keyboard.type("gi")
    expect(page.locator(".item .tool")).to_have_text(["charge", "notify"])
    keyboard.type("j")
    keyboard.press("Enter")
    expect(page.get_by_role("heading", name="notify")).to_be_focused()
    keyboard.type("d")
    keyboard.press("ArrowDown")
    keyboard.press("Tab")
    keyboard.type("no such message in the outbox / just looked")
    keyboard.press("Control+Enter")
    expect(page.get_by_role("heading", name="charge")).to_be_focused()
    keyboard.type("d ")
    keyboard.press("Tab")
    keyboard.press("Tab")
    keyboard.type("the bank has it")
    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("Nothing waits")
    decisions = [service.call(key)["decision"] for key in (first, second)]
    assert [(decision["action"], decision["reason"]) for decision in decisions] == [
        ("adopt", "the bank has it"),
        ("rerun", "no such message in the outbox / just looked"),
    ]
    assert "on-call" in decisions[0]["decided_by"]


def test_numbers_and_member_order_are_shown_and_adopted_exactly(page, service, start, visit):
    run = start("job")
    key = run.leave_open("pay", EXACT.replace("1e400", "1e40"))
    run.crash()
    visit("call", key=key)
    assert "".join(page.locator(".value").inner_text().split()) == EXACT.replace("1e400", "1e40")
    decide(page, "adopt", result=EXACT)
    expect_recorded(page, "adopt")
    assert f'"result":{EXACT}' in service.text("call.query", job="job")


def test_bad_input_is_explained_and_records_nothing(page, service, start, visit):
    [key] = cut_off(start, "charge")
    visit("call", key=key)
    decide(page, "adopt", result='1,"action":"rerun"')
    expect(page.locator(".complaint")).to_contain_text("not JSON")
    decide(page, "skip", reason="  ")
    expect(page.locator(".complaint")).to_contain_text("needs a reason")
    assert service.call(key)["status"] == "in_doubt"


def test_an_adopted_command_replays_the_typed_stdout(page, service, visit):
    # A command that exits 137 was killed, so it may have acted.
    job = ["run", "job", "--", service.command[0], "exec", "--", "sh", "-c", "touch made; exit 137"]
    service.run(*job, status=137)
    visit("inbox")
    expect(page.locator(".item .call-line")).to_have_text('sh -c "touch made; exit 137"')
    decide(page, "adopt", result='{"not": parsed}\n')
    expect_recorded(page, "adopt")
    assert service.run(*job) == '{"not": parsed}\n'


def test_approval_needs_the_whole_arguments_on_screen(page, service, start, visit):
    run = start("job")
    arguments = {"padding": "x" * 30_000, "then": "rm\u202e -rf\u200b\x1b\u00a0"}
    key = run.leave_open("shell", arguments, approval=True)
    visit("inbox")
    expect(page.locator("input[value=approve]")).to_be_disabled()
    page.fill("[name=reason]", "kept")
    page.get_by_role("button", name="Show the whole values").click()
    expect(page.locator(".value")).to_contain_text("rmU+202E -rfU+200B\\u001bU+00A0")
    expect(page.locator("[name=reason]")).to_have_value("kept")
    decide(page, "approve")
    expect_recorded(page, "approve")
    begun = run.begin("shell", arguments, approval=True)
    assert (begun["verdict"], begun["idempotency_key"]) == ("execute", key)


def test_secrets_are_masked_and_not_approved_unread_by_accident(page, service, start, visit):
    key = start("job").leave_open("deploy", {"password": "correct-horse"}, approval=True)
    visit("inbox")
    assert "correct-horse" not in page.content()
    decide(page, "approve")
    expect(page.locator("[name=consent]")).to_be_focused()
    assert service.call(key)["status"] == "awaiting_approval"
    page.get_by_role("button", name="Reveal secrets").click()
    expect(page.locator(".value")).to_contain_text("correct-horse")
    decide(page, "approve")
    expect_recorded(page, "approve")


def test_a_diverged_call_stands_beside_the_earlier_one(page, start, visit):
    run = start("job")
    run.call("post", {"text": "done", "at": "09:00"}, result="posted")
    run.crash()
    run = start("job")
    key = run.leave_open("post", {"text": "done", "at": "09:05"})
    visit("call", key=key)
    expect(page.locator(".side-by-side .value")).to_contain_text(["09:05", "09:00"])
    expect(page.locator(".differs code")).to_have_text(["at"])
    expect(page.locator(".choice", has_text="It is the earlier call")).to_contain_text("any value of at matches")
    expect(page.get_by_label("It is a new call")).to_have_value("approve")
    decide(page, "same", reason="only the clock differs")
    expect(page.locator(".title .badge")).to_have_text("succeeded")
    expect(page.locator(".history li").last).to_contain_text(re.compile("same by on-call.*only the clock differs"))
    assert run.begin("post", {"text": "done", "at": "09:05"})["verdict"] == "replay"


def test_a_form_left_open_cannot_clear_a_later_attempt(page, freeze, service, start, visit):
    [key] = cut_off(start, "charge")
    visit("call", key=key)
    page.fill("[name=reason]", "attempt 1 left no trace")
    service.run("resolve", key, "rerun", "--reason", "decided elsewhere")
    cut_off(start, "charge")
    decide(page, "rerun")
    expect(page.locator(".refusal")).to_contain_text("decided elsewhere")
    expect(page.locator(".history")).to_contain_text("Attempt 2 began")
    expect(page.locator("[name=action]:checked")).to_have_count(0)
    assert service.call(key)["status"] == "in_doubt"


def test_a_decision_whose_answer_was_lost_is_sent_again_safely(page, freeze, service, start, visit):
    [key] = cut_off(start, "charge")
    visit("call", key=key)
    page.evaluate("""() => {
        const send = fetch;
        window.fetch = (path, options) => path !== "/v1/call.resolve" ? send(path, options) :
            send(path, options).then(() => { window.fetch = send; throw new TypeError("lost"); });
    }""")
    decide(page, "skip")
    expect(page.locator(".complaint")).to_contain_text("may have been recorded")
    page.get_by_role("button", name="Record the decision").click()
    expect_recorded(page, "skip")
    assert [decision["action"] for decision in service.ask("job.get", job="job")["decisions"]] == ["skip"]


def payments(start, *cents):
    run = start("payouts")
    keys = [run.leave_open("pay", {"to": "acme", "cents": amount}) for amount in cents]
    run.crash()
    return keys


def diverged(start, earlier, later):
    run = start("job")
    run.call("post", earlier)
    run.crash()
    run = start("job")
    return run, run.leave_open("post", later)


def test_the_loser_of_two_decisions_reads_who_won_and_stays_with_that_call(page, freeze, service, start, visit):
    first, _ = payments(start, 100, 200)
    visit("inbox")
    service.decide_as("maria", first, "adopt", "the bank has it")
    page.set_viewport_size({"width": 1280, "height": 500})
    decide(page, "rerun")
    expect(page.locator(".refusal")).to_contain_text(re.compile("not recorded.*adopt by maria.*the bank has it"))
    expect(page.locator(".refusal")).to_be_in_viewport(ratio=1)
    expect(page.locator(".call .value").first).to_contain_text("100")
    expect(page.locator(".item")).to_have_count(1)
    expect(page.get_by_role("button", name="Record the decision")).to_be_hidden()


@pytest.mark.parametrize("winner", ["same", "gone"])
def test_the_loser_reads_who_won_when_the_call_is_removed(page, freeze, service, start, visit, winner):
    _, key = diverged(start, {"at": 1}, {"at": 2})
    visit("inbox")
    service.decide_as("maria", key, winner, "a clock")
    decide(page, "approve")
    expect(page.locator(".refusal")).to_contain_text(re.compile(f"maria decided {winner}.*a clock"))
    visit("call", key=key)
    expect(page.locator("main")).to_contain_text(re.compile(f"maria decided {winner}.*a clock"))


def test_a_decision_by_another_shows_while_the_form_is_open(page, service, start, visit):
    first, _ = payments(start, 100, 200)
    visit("inbox")
    page.check("input[value=rerun]")
    page.fill("[name=reason]", "the bank ")
    service.decide_as("maria", first, "adopt", "the bank has it")
    expect(page.locator(".news")).to_contain_text(re.compile("adopt by maria.*the bank has it"))
    # The rest of a sentence is not taken for shortcuts.
    page.keyboard.type("just denied it")
    expect(page.locator(".news")).to_be_focused()
    expect(page.locator(".call .value").first).to_contain_text("100")
    expect(page.locator("input[value=rerun]")).to_have_count(0)


def test_one_digit_in_a_long_body_is_marked(page, start, visit):
    def body(total):
        return {"body": "\n".join(f"Total: {total} EUR" if n == 41 else f"Line {n}" for n in range(60)), "to": "bo"}

    visit("call", key=diverged(start, body(1250), body(1950))[1])
    expect(page.locator(".side-by-side .difference")).to_have_text(["9", "2"])
    expect(page.locator(".differences tbody td")).to_have_text(["Total: 1950 EUR", "Total: 1250 EUR"])
    expect(page.locator(".differences")).to_be_in_viewport(ratio=1)


def test_gone_lets_the_new_call_run_and_is_told_of_the_earlier_one(page, start, visit):
    run, key = diverged(start, {"to": "ana"}, {"to": "bo"})
    visit("call", key=key)
    decide(page, "gone", reason="ana has left")
    expect(page.locator(".history li").last).to_contain_text(re.compile("gone by on-call.*ana has left"))
    assert run.begin("post", {"to": "bo"})["verdict"] == "execute"


def test_d_opens_the_focused_row_and_no_letter_wipes_the_form(page, service, start, visit):
    keys = payments(start, 100, 200, 300)
    visit("inbox")
    page.keyboard.type("jjd")
    expect(page.locator("input[value=adopt]")).to_be_focused()
    expect(page.locator(".call .value")).to_contain_text("300")
    page.fill("[name=reason]", "kept")
    page.check("input[value=skip]")
    page.keyboard.type("rgj")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#toast")).to_have_text('Recorded: skip for pay to: "acme", cents: 300 of payouts')
    assert service.call(keys[2])["decision"]["reason"] == "kept"


def test_a_decision_is_never_recorded_under_another_name_than_the_form_shows(page, freeze, service, start, visit):
    [key] = cut_off(start, "charge")
    visit("call", key=key)
    page.context.new_page().goto(f"{service.url}/login?token={service.new_token('operator', 'maria')}")
    page.bring_to_front()
    expect(page.locator(".signature")).to_contain_text("on-call")
    decide(page, "skip", reason="typed once")
    expect(page.locator(".refusal")).to_contain_text("now signed in as maria")
    expect(page.locator(".signature")).to_contain_text("maria")
    assert service.call(key)["status"] == "in_doubt"
    page.get_by_role("button", name="Record the decision").click()
    expect_recorded(page, "skip")
    decision = service.call(key)["decision"]
    assert (decision["decided_by"], decision["reason"]) == ("maria", "typed once")


def test_many_calls_are_settled_with_one_reason_and_only_as_they_were_listed(page, service, start, visit):
    keys = payments(start, 100, 200, 300, 400)
    held = start("other").leave_open("deploy", {}, approval=True)
    visit("inbox")
    page.get_by_role("link", name="Settle many at once").click()
    page.get_by_label("Tick all 5 calls").check()
    page.get_by_label(f"Call {keys[1][:12]}").uncheck()
    page.check("input[value=rerun]")
    page.fill("[name=reason]", "the relay was down")
    planned = "To be recorded: rerun"
    expect(page.locator(".fate")).to_have_text([planned, "", planned, planned, "Left alone: rerun does not apply."])
    service.decide_as("maria", keys[2], "adopt", "this one went out")
    [late] = cut_off(start, "pay", job="late")
    page.get_by_role("button", name="Record rerun for 3 calls").click()
    expect(page.locator(".summary")).to_contain_text(re.compile("for 2 of 3 calls.*payouts: .*decision on 1 call"))
    expect(page.locator(".fate").nth(2)).to_contain_text(re.compile("maria decided adopt.*this one went out"))
    statuses = [service.call(key)["status"] for key in [*keys, held, late]]
    assert statuses == ["pending", "in_doubt", "succeeded", "pending", "awaiting_approval", "in_doubt"]
    assert service.call(keys[3])["decision"]["reason"] == "the relay was down"


def test_among_many_only_what_is_shown_whole_is_approved(page, service, start, visit):
    run = start("job")
    arguments = [{"cents": 1}, {"password": "correct-horse"}, {"padding": "x" * 30_000}]
    keys = [run.leave_open("deploy", args, approval=True) for args in arguments]
    run.leave_open("other", {}, approval=True)
    visit("search", tool="deploy")
    page.get_by_role("link", name="Settle many of these").click()
    page.get_by_label("Tick all 3 calls").check()
    page.check("input[value=approve]")
    page.fill("[name=reason]", "planned")
    page.get_by_role("button", name="Record approve for 1 call").click()
    expect(page.locator(".summary")).to_contain_text("for 1 of 1 call")
    assert [service.call(key)["status"] for key in keys] == ["pending", "awaiting_approval", "awaiting_approval"]


def test_an_auditor_can_neither_decide_nor_reveal(page, service, start, visit):
    start("job").leave_open("deploy", {"password": "correct-horse"}, approval=True)
    page.goto(f"{service.url}/login?token={service.new_token('auditor', 'audit')}")
    expect(page.locator("#who")).to_contain_text("auditor")
    visit("inbox")
    expect(page.locator(".call")).to_contain_text("you cannot decide")
    expect(page.locator(".call form")).to_have_count(0)
    expect(page.get_by_role("button", name="Reveal secrets")).to_have_count(0)
