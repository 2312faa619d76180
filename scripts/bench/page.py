"""Times the page's views in Chromium, on a ledger that `bench-core fill` has made. Usage: page.py LEDGER FOLDER"""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright
from rig import ENVIRONMENT, serving

ROUNDS = 9
#: Gives the milliseconds from a change of address until the view is built and laid out.
VISIT = """address => new Promise((done) => {
    const [main, began] = [document.querySelector("main"), performance.now()];
    const watch = new MutationObserver(() => {
        if (main.ariaBusy !== "false") return;
        watch.disconnect();
        main.getBoundingClientRect();
        done(performance.now() - began);
    });
    watch.observe(main, { attributeFilter: ["aria-busy"] });
    location.hash = address;
})"""


def main(ledger: str, folder: Path) -> None:
    query = [ledger, "query", "--job", "filled-3", "--limit", "1", "--format", "jsonl"]
    key = json.loads(subprocess.check_output(query, cwd=folder, env=ENVIRONMENT))["idempotency_key"]
    views = {
        "jobs": "/jobs",
        "inbox": "/inbox",
        "a job's timeline": "/job?job=filled-3",
        "a search by status": "/search?status=failed",
        "a call": f"/call?key={key}",
    }
    with serving([ledger], folder, "auditor") as service, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))
        page = browser.new_page()
        page.goto(f"http://{service.address}/login?token={service.token}")
        page.wait_for_selector("main[aria-busy=false]")
        times: dict[str, list[float]] = {name: [] for name in views}
        for _ in range(ROUNDS):
            for name, address in views.items():
                times[name].append(page.evaluate(VISIT, address))
                assert not page.locator("main [role=alert]").count(), page.inner_text("main")
                page.wait_for_timeout(200)
    for name, each in times.items():
        print(f"| The page: {name} | {statistics.median(each):.0f} ms |")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
