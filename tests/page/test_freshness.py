"""A view keeps up with the ledger while it is in use, and says so when it cannot."""

import re
import signal
import time

from playwright.sync_api import expect
from test_deciding import cut_off


def test_the_job_list_keeps_up_while_its_filter_is_typed_in(page, start, visit):
    start("other").end()
    visit("jobs")
    page.locator("#name").press_sequentially("night")
    expect(page.locator("main")).to_contain_text("No such jobs")
    start("nightly")
    expect(page.locator("td a")).to_have_text(["nightly"])
    page.keyboard.type("ly")
    expect(page.locator("#name")).to_have_value("nightly")
    # What the field's own clear button does.
    page.fill("#name", "")
    expect(page.locator("td a")).to_have_text(["nightly", "other"])


def test_the_inbox_keeps_up_around_a_half_written_decision(page, start, visit):
    cut_off(start, "charge")
    visit("inbox")
    page.check("input[value=skip]")
    page.fill("[name=reason]", "half a thou")
    cut_off(start, "other", job="another")
    expect(page.locator(".item .tool")).to_have_text(["charge", "other"])
    page.keyboard.type("ght")
    expect(page.locator("[name=reason]")).to_have_value("half a thought")
    expect(page.locator("input[value=skip]")).to_be_checked()


def test_the_packet_follows_the_feed_and_a_live_run_says_when_it_was_heard_from(page, start, visit):
    run = start("job")
    visit("job", job="job", tab="packet")
    expect(page.locator(".job-head")).to_contain_text(re.compile("last heard from (just now|\\d+ s ago)"))
    # The service now keeps a request for 24 s, so only an event can bring the refresh in time.
    page.evaluate("""() => {
        const send = fetch;
        window.fetch = (path, options) => {
            const body = options.body?.replace(/"wait_ms":[1-9]\\d*/, '"wait_ms":600000');
            if (body !== options.body) document.body.dataset.waiting = "";
            return send(path, { ...options, body });
        };
    }""")
    page.wait_for_selector("body[data-waiting]")
    run.call("send_invoice", {})
    expect(page.locator(".packet")).to_contain_text("send_invoice", timeout=20_000)
    expect(page.locator("#fresh")).to_contain_text("Updated")
    visit("search")
    expect(page.locator("#fresh")).to_have_text(re.compile("As of \\d\\d:"))


def test_a_service_that_hangs_is_reported_soon_on_screen_with_the_time_of_the_last_update(page, service, start, visit):
    start("job").call_many(50)
    visit("job", job="job")
    page.locator("a.lane").last.scroll_into_view_if_needed()
    clock = "new Date().toTimeString().slice(0, 8)"
    service.process.send_signal(signal.SIGSTOP)
    hung_at, began = page.evaluate(clock), time.monotonic()
    expect(page.locator("#stale")).to_be_in_viewport(ratio=1)
    assert time.monotonic() - began < 20
    assert re.search("since ([\\d:]{8})", page.locator("#stale").inner_text())[1] <= hung_at
    assert page.evaluate("scrollY") > 0
    service.process.send_signal(signal.SIGCONT)
    expect(page.locator("#stale")).to_be_hidden()
