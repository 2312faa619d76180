"""A job that is killed with three calls under way, and resumed. Run this file to retake docs/page.png."""

import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from rig import Run, Service, launch_browser

JOB = "refunds-2027-w01"
GOAL = "Refund last week's damaged orders, tell each customer, and post the total to finance."


def refund(order, cents):
    return "create_refund", {"order": order, "amount_cents": cents}


def email(order):
    return "send_email", {"template": "refunded", "order": order}


def first_steps(run, pace):
    run.call("search_tickets", {"tag": "damaged", "week": "2027-W01"}, "read", 0.9 * pace, result={"found": 4})
    run.call("get_order", {"order": "A-4817"}, "read", 0.4 * pace, result={"total_cents": 4900})
    run.call(*refund("A-4817", 4900), "once", 1.3 * pace, result={"id": "re_81"}, external_id="re_81")
    run.call(*email("A-4817"), "write", 0.7 * pace, result={"queued": True})
    run.call("get_label", {"order": "A-4822"}, "read", 0.6 * pace, status="failed", error={"message": "HTTP 404"})
    run.call("get_order", {"order": "A-4822"}, "read", 0.4 * pace, result={"total_cents": 12950})


def play(service, pace=0):
    """Returns the resumed run, still live, and the keys of the calls that were cut off or held."""
    run, keys = Run(service, JOB, goal=GOAL, labels={"team": "support"}), {}
    time.sleep(0.6 * pace)
    run.reply("planner", (1840, 212), 0.02)
    first_steps(run, pace)
    keys["refund"] = run.leave_open(*refund("A-4822", 12950), effect="once")
    time.sleep(0.5 * pace)
    keys["ticket"] = run.leave_open("close_ticket", {"ticket": 90412, "as": "refunded"})
    time.sleep(0.4 * pace)
    keys["read"] = run.leave_open("get_order", {"order": "A-4830"}, effect="read")
    run.crash()
    time.sleep(0.01 + 3 * pace)
    reason = "The payment dashboard shows refund re_82 for this order."
    service.run("resolve", keys["refund"], "adopt", "--reason", reason, "--result", '{"id":"re_82"}')
    time.sleep(0.01 + pace)

    run = Run(service, JOB, goal=GOAL)
    first_steps(run, pace)
    run.call(*refund("A-4822", 12950), "once")
    run.call("get_order", {"order": "A-4830"}, "read", 0.5 * pace, result={"total_cents": 2400})
    time.sleep(0.5 * pace)
    run.reply("planner", (3105, 148), 0.03)
    run.call(*email("A-4822"), "write", 0.8 * pace, result={"queued": True})
    run.call(*refund("A-4830", 2400), "once", 1.2 * pace, result={"id": "re_83"}, cost_usd=0.3)
    run.call(*email("A-4830"), "write", 0.6 * pace, result={"queued": True})
    keys["large"] = run.leave_open(*refund("A-4851", 184000), effect="once", approval=True)
    keys["running"] = run.leave_open("append_rows", {"sheet": "Refunds", "rows": 3}, effect="idempotent")
    return run, keys


def take_picture():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        service = Service(Path(folder))
        try:
            page = launch_browser(playwright).new_page(viewport={"width": 1280, "height": 820}, device_scale_factor=1.5)
            page.goto(f"{service.url}/login?token={service.token}")
            run, _ = play(service, pace=1)
            time.sleep(0.5)
            page.goto(service.address("job", job=JOB))
            page.wait_for_selector(".timeline")
            page.wait_for_selector("#waiting")
            page.screenshot(path=Path(__file__).parents[2] / "docs/page.png", full_page=True)
            run.crash()
        finally:
            service.stop()


if __name__ == "__main__":
    take_picture()
