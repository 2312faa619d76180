import pytest
from playwright.sync_api import expect, sync_playwright
from rig import PATIENCE_S, TLS_PROXY, Run, Service, launch_browser

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield launch_browser(playwright)


@pytest.fixture
def service(tmp_path):
    service = Service(tmp_path)
    yield service
    service.stop()


@pytest.fixture
def start(service):
    """Starts runs, and kills those that are left at the end."""
    runs = []

    def start(job, **options):
        runs.append(Run(service, job, **options))
        return runs[-1]

    yield start
    for run in runs:
        run.process.kill()
        run.process.wait()


@pytest.fixture
def page(browser, service):
    """Signed in as an operator. Any script error, dialog, CSP violation or request elsewhere fails the test."""
    # In a zone other than UTC, a time that is read or shown in the wrong one is noticed.
    options = {"viewport": {"width": 1280, "height": 900}, "timezone_id": "Asia/Kolkata"}
    context = browser.new_context(**options, ignore_https_errors=bool(TLS_PROXY))
    context.set_default_timeout(PATIENCE_S * 1000)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith(service.url + "/") or faults.append(request.url))
    page.goto(f"{service.url}/login?token={service.token}")
    page.wait_for_selector("main[aria-busy=false]")
    yield page
    context.close()
    assert faults == []


@pytest.fixture
def visit(page, service):
    """Opens a view and waits until it is drawn."""

    def visit(view, **parameters):
        page.evaluate(
            """address => {
                document.querySelector("main").ariaBusy = "true";
                history.pushState(null, "", address);
                dispatchEvent(new HashChangeEvent("hashchange"));
            }""",
            service.address(view, **parameters),
        )
        page.wait_for_selector("main[aria-busy=false]")

    return visit


@pytest.fixture
def freeze(page):
    """Stops the refreshes, as in a tab that is hidden, so that what is on screen falls behind the ledger."""
    page.evaluate("void Object.defineProperty(document, 'hidden', { value: true })")
