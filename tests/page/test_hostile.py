"""Recorded text stays text, and another site can do nothing with an operator's browser."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)</script> ``` [a](javascript:alert(3)) &amp; ?a=b#%zz \u202e"
RAW_CONTROLS = "\u202e\x1b\x00"


def hostile(field, controls=False):
    return f"{field}:{MARKUP}{'W' * 300}" + ("\n\n# Heading\n\x1b[2J\x00" if controls else "")


def test_hostile_text_in_every_field_stays_text(page, service, start, visit):
    job = hostile("job").replace("\u202e", "")
    ids = {"provider_session_id": hostile("session"), "trace_id": hostile("trace")}
    run = start(job, goal=hostile("goal", True), labels={"a": hostile("tag").replace("\u202e", "")}, **ids)
    run.reply(hostile("model"))
    labels = {"key": hostile("key"), "call_id": hostile("call id")}
    done = run.leave_open(hostile("tool"), {hostile("member", True): hostile("argument", True)}, **labels)
    run.finish(done, result={"result": hostile("result", True), "half": "\ud83d"}, external_id=hostile("external"))
    failed = run.call("fails", {"args": {"detail": 1}}, status="failed", error={"message": hostile("error", True)})
    command = run.leave_open("sh", {"argv": ["sh", hostile("word", True)]}, exec=True)
    run.finish(command, result={"exit_code": 0, "stdout": hostile("stdout", True), "stderr": ""})
    doubted = run.leave_open(hostile("doubted"), {"a": hostile("argument", True)})
    run.ask("run.checkpoint", run_id=run.id, state={}, label=hostile("label"))
    run.end("failed", failure={"class": "execution", "message": hostile("failure", True)}, summary=hostile("summary"))
    start(job).leave_open(hostile("held"), {"a": hostile("argument", True)}, approval=True)
    service.run("resolve", failed, "invalidate", "--reason", hostile("reason"))

    views = [
        ("jobs", {}, ["job", "tag"]),
        ("jobs", {"text": job}, ["job"]),
        ("job", {"job": job}, ["job", "goal", "tool", "held", "model", "tag"]),
        ("job", {"job": job, "tab": "runs"}, ["session", "trace", "failure", "summary"]),
        ("job", {"job": job, "tab": "decisions"}, ["reason", "doubted"]),
        ("job", {"job": job, "tab": "events"}, ["tool"]),
        ("job", {"job": job, "tab": "packet"}, ["job", "goal", "doubted"]),
        ("job", {"job": hostile("absent")}, ["absent"]),
        ("inbox", {"job": job}, ["job", "doubted", "held"]),
        ("settle", {"job": job}, ["job", "doubted", "held"]),
        ("search", {"text": "<script>"}, ["job", "tool"]),
        ("search", {"text": hostile("query"), "since": hostile("since")}, ["since"]),
        ("call", {"key": done}, ["tool", "key", "call id", "external"]),
        ("call", {"key": failed}, ["reason"]),
        ("call", {"key": command}, ["stdout"]),
        ("call", {"key": doubted}, ["doubted"]),
    ]
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 900})
        for view, parameters, fields in views:
            visit(view, **parameters)
            text = page.locator("main").text_content()
            assert [field for field in fields if f"{field}:{MARKUP[:30]}" not in text] == [], (view, parameters)
            assert not set(text + page.title()) & set(RAW_CONTROLS), (view, parameters)
            assert page.locator("main :is(img, script, a[href]:not([href^='#/']))").count() == 0
            assert page.get_by_role("heading", name="Heading", exact=True).count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width, (view, parameters)
    visit("jobs")
    page.locator("td a.row").click()
    expect(page.locator(".timeline")).to_be_visible()


def test_odd_values_do_not_break_a_view(page, start, visit):
    run = start("odd")
    deep = "[" * 200 + "]" * 200
    shapes = ["null", "0", '""', "{}", deep, '"\\\\"', '{"args":"}\\""}', json.dumps("\u200b" * 3000)]
    keys = [run.leave_open("tool", shape, effect="read") for shape in shapes]
    for key, shape in zip(keys, shapes, strict=True):
        run.finish(key, result=json.loads(shape))
    visit("search")
    expect(page.locator(".calls a.row")).to_have_count(len(shapes))
    visit("job", job="odd")
    expect(page.locator("a.lane")).to_have_count(len(shapes))
    for key, shape in zip(keys, shapes, strict=True):
        visit("call", key=key)
        assert "".join(page.locator(".value").first.inner_text().split()) == shape.replace("\\u200b", "⟨U+200B⟩")


class OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>Another site</title><body>")

    def log_message(self, *_):
        pass


@pytest.fixture
def other_port():
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


# Cookies ignore ports, so from 127.0.0.1 the browser does send the operator's cookie along.
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_another_site_can_neither_decide_nor_read_nor_frame(page, service, start, other_port, host):
    key = start("job").leave_open("pay", {"cents": 1}, approval=True)
    body = json.dumps({"idempotency_key": key, "action": "approve", "reason": "forged="})
    other = page.context.new_page()
    other.goto(f"http://{host}:{other_port}/")
    read = other.evaluate(
        """async ([url, body]) => {
            const post = { method: "POST", credentials: "include", body };
            const headers = { "Content-Type": "application/json", "X-Ledger-Page": "1" };
            const tries = await Promise.allSettled([
                fetch(`${url}/v1/call.resolve`, { ...post, mode: "no-cors" }),
                fetch(`${url}/v1/call.resolve`, { ...post, headers }),
                fetch(`${url}/logout`, { ...post, mode: "no-cors" }),
                fetch(`${url}/session`, { credentials: "include" }),
            ]);
            const frame = Object.assign(document.createElement("iframe"), { src: url });
            await new Promise((loaded) => { frame.onload = loaded; document.body.append(frame); });
            return tries.filter(({ value }) => value?.ok).length;
        }""",
        [service.url, body],
    )
    assert read == 0
    assert not other.frames[1].url.startswith(service.url)
    with other.expect_response("**/v1/call.resolve") as posted:
        other.evaluate(
            """([action, body]) => {
                const form = document.createElement("form");
                Object.assign(form, { action, method: "POST", enctype: "text/plain" });
                const [name, value] = body.split("=");
                form.append(Object.assign(document.createElement("input"), { name, value }));
                document.body.appendChild(form).submit();
            }""",
            [f"{service.url}/v1/call.resolve", body],
        )
    assert posted.value.status in (401, 403)
    assert service.call(key)["status"] == "awaiting_approval"
    # The same request from the page itself succeeds: it was refused for where it came from.
    page.evaluate("body => import('/page/api.js').then(api => api.call('call.resolve', JSON.parse(body)))", body)
    assert service.call(key)["status"] == "pending"


def test_a_link_from_another_site_opens_its_call_and_outlives_signing_in(page, service, start, other_port):
    key = start("job").leave_open("pay", {"cents": 1}, approval=True)
    other = page.context.new_page()
    other.goto(f"http://localhost:{other_port}/")
    other.set_content(f"<a href='{service.address('call', key=key)}'>the call</a>")
    other.get_by_role("link").click()
    expect(other.locator("h1")).to_have_text("pay")
    other.context.clear_cookies()
    other.get_by_role("link", name="Sign in").click()
    other.wait_for_function("() => document.querySelector('form[method=post]')?.action.includes('#')")
    other.get_by_label("Token").fill(service.token)
    other.keyboard.press("Enter")
    expect(other.locator("h1")).to_have_text("pay")
