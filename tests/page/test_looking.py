"""Jobs, the timeline, search, the packet, and what is shown when there is nothing or something is wrong."""

import re
from pathlib import Path

import pytest
import refunds
from playwright.sync_api import expect
from rig import FIREFOX


@pytest.fixture
def keys(service):
    run, keys = refunds.play(service)
    yield keys
    run.crash()


def lane(page, key):
    return page.locator(f"a.lane[href$='{key}']")


def bytes_read(process):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{process.pid}/io").read_text())[1])


def edges(locator):
    return locator.evaluate("element => element.getBoundingClientRect().toJSON()")


def test_first_link_signs_in_and_an_empty_ledger_says_so(page, service, visit):
    page.context.clear_cookies()
    page.goto(service.first_link)
    expect(page.locator("#who")).to_contain_text("operator")
    expect(page.locator("main")).to_contain_text("No jobs yet")
    assert "token" not in page.url
    visit("inbox")
    expect(page.locator("main")).to_contain_text("Nothing waits for a decision")
    for view, parameters in [("job", {"job": "absent"}), ("call", {"key": "0123456789ab"}), ("constructor", {})]:
        visit(view, **parameters)
        expect(page.locator("h1")).to_have_text("Not found")


def test_jobs_are_listed_by_status_and_a_killed_one_shows_as_crashed(page, start, visit):
    start("done").end()
    start("broken").end("failed", failure={"class": "execution", "message": "no"})
    live = start("live")
    live.leave_open("charge", {})
    visit("jobs")
    expect(page.locator("td a")).to_have_text(["live", "broken", "done"])
    page.get_by_role("link", name="Failed").click()
    expect(page.locator("td a")).to_have_text(["broken"])
    page.get_by_role("link", name="Crashed").click()
    expect(page.locator("main")).to_contain_text("No crashed jobs")
    live.crash()
    expect(page.locator("tbody tr")).to_have_text([re.compile("live.*crashed.*1 in doubt")])
    expect(page.locator("#waiting")).to_have_text("1")


def test_timeline_draws_the_crash_the_replays_and_the_decisions(page, freeze, keys, visit):
    visit("job", job=refunds.JOB)
    expect(page.locator(".run .state")).to_have_text(["crashed", "running"])
    expect(page.locator("a.lane")).to_have_count(14)
    expect(page.locator(".lane .replay")).to_have_count(7)
    crash, resumed = edges(page.locator(".band.crash")), edges(page.locator(".band").last)
    for name, decision in [("refund", "adopt"), ("ticket", "hold"), ("read", "rerun")]:
        row = lane(page, keys[name])
        expect(row.locator(".decision")).to_have_text([decision])
        assert edges(row.locator(".bar[data-tone=in_doubt]"))["right"] == pytest.approx(crash["right"], abs=1)
    adopted = edges(lane(page, keys["refund"]).locator(".decision"))
    assert crash["right"] < adopted["left"] < adopted["right"] < resumed["left"]
    assert edges(lane(page, keys["read"]).locator(".bar[data-tone=succeeded]"))["left"] > resumed["left"]
    expect(lane(page, keys["read"])).to_have_attribute("aria-description", "run 1: cut off; run 2: succeeded; rerun")
    expect(lane(page, keys["running"]).locator(".bar[data-tone=running]")).to_have_count(1)
    expect(lane(page, keys["large"]).locator(".bar")).to_have_count(0)


def test_history_decisions_and_packet(page, service, keys, visit):
    visit("call", key=keys["read"][:12])
    story = ["Attempt 1 began", "rerun by", "Attempt 2 began", "Attempt 2 succeeded"]
    expect(page.locator(".history .headline")).to_contain_text(story)
    page.get_by_text("Outcome", exact=True).click()
    expect(page.locator(".history pre")).to_contain_text("2400")
    visit("job", job=refunds.JOB, tab="decisions")
    expect(page.locator("tr", has_text="adopt")).to_contain_text("shows refund re_82")
    page.get_by_role("link", name="Packet").click()
    expect(page.locator(".packet h4").first).to_have_text("1. Find out whether close_ticket took effect")
    if FIREFOX:
        pytest.skip("its driver cannot open the clipboard")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy as Markdown").click()
    expect(page.locator("#toast")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == service.ask("job.packet", job=refunds.JOB)["markdown"]


def test_search_finds_text_keys_and_jobs_and_explains_a_bad_filter(page, keys, visit):
    page.keyboard.press("/")
    expect(page.locator("#text")).to_be_focused()
    for text, tools in [
        ("a-4817", ["send_email", "create_refund", "get_order"]),
        (keys["ticket"][:12], ["close_ticket"]),
    ]:
        page.fill("#text", text)
        page.keyboard.press("Enter")
        expect(page.locator(".calls .tool")).to_have_text(tools)
    visit("search", text="DS-2027")
    expect(page.locator(".jobs td a.row")).to_have_text([refunds.JOB])
    expect(page.locator("main")).to_contain_text("No calls match")
    visit("search", tool="get_*", status="failed")
    expect(page.locator(".calls .tool")).to_have_text(["get_label"])
    visit("search", since="last tuesday")
    expect(page.locator("main [role=alert]")).to_contain_text("is not a time")
    expect(page.locator("#since")).to_have_value("last tuesday")


def test_no_view_is_wider_than_a_phone_and_dark_is_dark(page, keys, visit):
    page.set_viewport_size({"width": 360, "height": 740})
    views = [("jobs", {}), ("inbox", {}), ("inbox", {"key": keys["ticket"]}), ("settle", {}), ("search", {})]
    views += [
        ("job", {"job": refunds.JOB, "tab": tab}) for tab in ["timeline", "runs", "decisions", "events", "packet"]
    ]
    for view, parameters in views:
        visit(view, **parameters)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, (view, parameters)
    brightness = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    assert page.evaluate(brightness) > 200
    if FIREFOX:
        pytest.skip("its driver cannot change the theme")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(brightness) < 50


def test_a_large_job_is_read_a_page_at_a_time(page, service, start, visit):
    run = start("large")
    run.call("step", {"needle": True}, status="failed")
    run.call_many(50_100)
    run.crash()
    replies = []
    page.on("response", lambda reply: replies.append(reply))
    visit("job", job="large")
    arguments = page.locator("a.lane .args")
    expect(arguments).to_have_text([f"n: {n}" for n in range(50_050, 50_100)])
    assert sum(len(reply.body()) for reply in list(replies)) < 200_000
    expect(page.locator(".band.crash")).to_have_count(1)
    page.get_by_role("link", name="Older").first.click()
    expect(arguments.last).to_have_text("n: 50049")
    expect(page.locator(".band.crash")).to_have_count(0)
    page.get_by_role("link", name="Newer").last.click()
    expect(arguments.last).to_have_text("n: 50099")
    page.get_by_role("link", name="From the start").click()
    expect(arguments.first).to_have_text("needle: true")
    # The only match lies beyond the 50,000 calls that one request searches.
    visit("search", text="needle")
    expect(page.locator(".calls .call-line")).to_have_text(["step needle: true"])
    # A search by status goes by its index, and does not read the other calls.
    before = bytes_read(service.process)
    visit("search", status="failed")
    expect(page.locator(".calls .call-line")).to_have_text(["step needle: true"])
    assert bytes_read(service.process) - before < 3_000_000


def test_a_service_that_stops_answering_is_reported(page, service, visit):
    service.stop()
    expect(page.locator("#stale")).to_contain_text("Not updated since")
    visit("inbox")
    expect(page.get_by_role("button", name="Try again")).to_be_visible()


def test_signing_out_or_losing_the_cookie_shows_no_more_data(page, service, start, visit):
    start("private")
    visit("jobs")
    page.context.clear_cookies()
    expect(page.locator("h1")).to_have_text("Signed out")
    expect(page.locator("body")).not_to_contain_text("private")
    page.goto(f"{service.url}/login?token={service.token}")
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/login")
    assert page.context.cookies() == []
