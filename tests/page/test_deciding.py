"""The inbox and the form that settles a call."""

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
    expect(page.locator(".complaint")).to_contain_text("needs a `reason`")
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
    decide(page, "same")
    expect(page.locator(".title .badge")).to_have_text("succeeded")
    assert run.begin("post", {"text": "done", "at": "09:05"})["verdict"] == "replay"


def test_a_form_left_open_cannot_clear_a_later_attempt(page, service, start, visit):
    [key] = cut_off(start, "charge")
    visit("call", key=key)
    page.fill("[name=reason]", "attempt 1 left no trace")
    service.run("resolve", key, "rerun", "--reason", "decided elsewhere")
    cut_off(start, "charge")
    decide(page, "rerun")
    page.get_by_role("button", name="Show the call as it is now").click()
    expect(page.locator(".history")).to_contain_text("Attempt 2 began")
    assert service.call(key)["status"] == "in_doubt"


def test_a_decision_whose_answer_was_lost_is_sent_again_safely(page, service, start, visit):
    [key] = cut_off(start, "charge")
    visit("call", key=key)
    page.route("**/v1/call.resolve", lambda route: (route.fetch(), route.abort()), times=1)
    decide(page, "skip")
    expect(page.locator(".complaint")).to_contain_text("may have been recorded")
    page.get_by_role("button", name="Record the decision").click()
    expect_recorded(page, "skip")
    assert [decision["action"] for decision in service.ask("job.get", job="job")["decisions"]] == ["skip"]


def test_a_refresh_leaves_a_half_written_decision_alone(page, start, visit):
    cut_off(start, "charge")
    visit("inbox")
    page.fill("[name=reason]", "half a thou")
    cut_off(start, "other", job="another")
    expect(page.locator("#waiting")).to_have_text("2")
    # The refresh that counted has ended by the time the next one begins.
    cut_off(start, "third", job="a third")
    expect(page.locator("#waiting")).to_have_text("3")
    expect(page.locator("[name=reason]")).to_have_value("half a thou")


def test_an_auditor_can_neither_decide_nor_reveal(page, service, start, visit):
    start("job").leave_open("deploy", {"password": "correct-horse"}, approval=True)
    page.goto(f"{service.url}/login?token={service.new_token('auditor', 'audit')}")
    expect(page.locator("#who")).to_contain_text("auditor")
    visit("inbox")
    expect(page.locator(".call")).to_contain_text("you cannot decide")
    expect(page.locator(".call form")).to_have_count(0)
    expect(page.get_by_role("button", name="Reveal secrets")).to_have_count(0)
