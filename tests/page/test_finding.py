"""Filters take what people type, and a view opens where they meant."""

import re

from playwright.sync_api import expect
from test_deciding import cut_off, decide, diverged


def search(page, **fields):
    for name, value in fields.items():
        page.fill(f"#{name}", value)
    page.evaluate("document.querySelector('main').ariaBusy = 'true'")
    page.get_by_role("button", name="Search").click()
    page.wait_for_selector("main[aria-busy=false]")
    return page.locator(".calls .tool")


def test_search_takes_text_keys_and_times_as_they_are_pasted(page, start, visit):
    key = start("job").call("mail", {"to": "ana@example.com"})
    visit("search")
    shown = page.locator("td time").inner_text()
    day = page.locator("td time").evaluate("time => new Date(time.dateTime).toLocaleDateString('sv')")
    for fields in [
        {"text": " ana@example.com\u00a0"},
        {"text": f"{key[:12].upper()} "},
        {"text": "", "since": day, "until": day},
        {"since": shown, "until": shown},
        {"since": shown.split(",")[0], "until": shown[:-3]},
        {"since": "1h", "until": "now"},
    ]:
        expect(search(page, **fields)).to_have_text(["mail"])
    expect(search(page, since="2001-02-04", until="2001-02-03")).to_have_count(0)
    expect(page.locator(".range")).to_contain_text("ends before it begins")
    search(page, since="2001-02-31")
    expect(page.locator("main [role=alert]")).to_contain_text("is not a time")


def test_jobs_are_ordered_by_change_and_filtered_by_need_and_by_label(page, start, visit):
    long = "nightly-" + "reconciliation-" * 8
    old = start(f"{long}eu", labels={"team": "pay"})
    start(f"{long}us", labels={"team": "mail"}).leave_open("deploy", {}, approval=True)
    old.call("step", {})
    visit("jobs")
    names = page.locator("td a.row")
    expect(names).to_have_text([f"{long}eu", f"{long}us"])
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 900})
        assert names.first.evaluate("link => link.parentElement.scrollWidth <= link.parentElement.clientWidth")
    page.get_by_role("link", name="Needs a person").click()
    expect(names).to_have_text([f"{long}us"])
    page.get_by_role("link", name="All", exact=True).click()
    page.get_by_role("link", name="team=pay").click()
    expect(names).to_have_text([f"{long}eu"])
    page.get_by_label("Drop the filter team=pay").click()
    expect(names).to_have_count(2)
    visit("search")
    expect(search(page, label="team=mail")).to_have_text(["deploy"])
    visit("inbox", **{"label.team": "pay"})
    expect(page.locator("main")).to_contain_text("Nothing waits")


def test_a_timeline_of_many_runs_opens_at_the_crash_or_the_failure(page, start, visit):
    for number in range(8):
        run = start("job")
        run.call("first", {})
        if number == 1:
            run.call("fails", {}, status="failed")
        if number == 2:
            run.leave_open("cut", {})
        run.crash() if number < 3 else run.end("interrupted")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 900})
        for parameters, tone in [({}, "in_doubt"), ({"status": "failed"}, "failed")]:
            visit("job", job="job", **parameters)
            bar = page.locator(f"a.lane .bar[data-tone={tone}]")
            bar.evaluate("bar => scrollBy(0, bar.getBoundingClientRect().top - 400)")
            # Neither scrolled away, nor under the names that stay put.
            assert bar.evaluate("""bar => {
                const { left, top } = bar.getBoundingClientRect();
                return document.elementFromPoint(left + 2, top + 4) === bar;
            }""")


def test_events_can_be_read_from_either_end(page, start, visit):
    run = start("job")
    run.call_many(60)
    run.end()
    visit("job", job="job", tab="events")
    expect(page.locator("tbody tr").first).to_contain_text("run.end")
    page.get_by_role("link", name="From the start").click()
    expect(page.locator("tbody tr").first).to_contain_text("run.start")
    page.get_by_role("navigation", name="Kind").get_by_role("link", name="Runs").click()
    expect(page.locator("tbody code")).to_have_text(["run.start", "run.end"])


def test_back_returns_to_the_scroll_position_and_to_a_draft(page, start, visit):
    run = start("job")
    run.call_many(48)
    run.leave_open("charge", {})
    run.crash()
    visit("job", job="job")
    page.locator("a.lane").last.scroll_into_view_if_needed()
    position = page.evaluate("scrollY")
    page.locator("a.lane").last.click()
    page.check("input[value=skip]")
    page.fill("[name=reason]", "half a thought")
    page.locator(".trail").get_by_role("link", name="Jobs").click()
    expect(page.locator("h1")).to_have_text("Jobs")
    page.evaluate("history.back()")
    expect(page.locator("[name=reason]")).to_have_value("half a thought")
    expect(page.locator("input[value=skip]")).to_be_checked()
    page.evaluate("history.back()")
    expect(page.locator("a.lane").last).to_be_focused()
    assert page.evaluate("scrollY") == position > 0


def test_after_a_clean_start_the_figures_and_the_timeline_agree(page, start, visit):
    cut_off(start, "one", "two")
    start("job", mode="clean", force=True).call("three", {})
    visit("job", job="job")
    expect(page.locator(".job-head")).to_contain_text(re.compile("Runs1Calls1.*since the clean start"))
    expect(page.locator("a.lane .tool")).to_have_text(["three"])
    expect(page.locator(".run strong")).to_have_text(["Run 2"])
    expect(page.locator(".clean-start")).to_contain_text("leaves out 1 run with 2 calls")
    page.get_by_role("link", name="Show them too").click()
    expect(page.locator("a.lane")).to_have_count(3)
    page.get_by_role("link", name="2 skipped").click()
    expect(page.locator("a.lane .tool")).to_have_text(["one", "two"])


def test_the_timeline_has_turns_model_calls_and_calls_under_their_parent(page, start, visit):
    run = start("chat", turn="m1")
    run.reply("m-large", (1200, 7), 0.25)
    outer = run.leave_open("book_trip", {})
    run.call("weather", {}, "read")
    inner = run.leave_open("book_hotel", {}, parent=outer)
    run.finish(run.leave_open("pay", {}, parent=inner))
    run.finish(inner)
    run.finish(outer)
    run.reply("m-large", (1500, 30), 0.5)
    run.end()
    start("chat", turn="m2").reply("m-small", (90, 4), 0.01)
    visit("job", job="chat")
    expect(page.locator(".turn, .lane:not(.head) .label")).to_have_text(
        [
            "Turn m1 2 model calls · 2,700 tokens in, 37 out · $0.75",
            "m-large 1,200 tokens in, 7 out",
            *["book_trip", "↳book_hotel", "↳pay", "weather"],
            "m-large 1,500 tokens in, 30 out",
            "Turn m2 1 model call · 90 tokens in, 4 out · $0.01",
            "m-small 90 tokens in, 4 out",
        ]
    )
    expect(page.locator(".model .outcome")).to_have_text(["$0.25", "$0.50", "$0.01"])
    trip, hotel, pay, _ = (tool.bounding_box()["x"] for tool in page.locator("a.lane .tool").all())
    assert trip < hotel < pay


def test_every_model_call_is_on_one_page_of_the_timeline(page, start, visit):
    run = start("agent")
    for step in range(53):
        run.reply(f"m{step}")
        run.call("step", {"n": step}, "read", seconds=0.002)
    run.reply("m53")
    models = page.locator(".model .tool")
    for order, on, pages in [("", "Older", (range(3, 54), range(3))), ("first", "Later", (range(51), range(51, 54)))]:
        visit("job", job="agent", order=order)
        expect(models).to_have_text([f"m{step}" for step in pages[0]])
        page.get_by_role("link", name=on).first.click()
        expect(models).to_have_text([f"m{step}" for step in pages[1]])


def test_a_token_for_some_jobs_gets_a_live_page_of_only_those(page, service, start, visit):
    _, foreign = diverged(start, {"at": 1}, {"at": 2})
    service.decide_as("maria", foreign, "same", "a private reason")
    token = service.run("token", "create", "--role", "operator", "--name", "eu", "--jobs", "eu-*").strip()
    page.goto(f"{service.url}/login?token={token}")
    expect(page.locator("main")).to_contain_text("No jobs yet")
    cut_off(start, "charge", job="eu-1")
    expect(page.locator("td a")).to_have_text(["eu-1"])
    visit("call", key=foreign)
    expect(page.locator("main")).to_contain_text("has no call")
    visit("inbox")
    decide(page, "skip")
    expect(page.locator(".outlook")).to_contain_text("Nothing will resume")
