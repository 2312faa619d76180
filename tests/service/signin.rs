use rustix::process::Signal;

use crate::rig::{Answer, Service};

fn cookie_of(answer: &Answer) -> String {
    assert_eq!((answer.status, answer.header("location")), (303, "/"), "{answer:#?}");
    format!("Cookie: other=é; {}", answer.header("set-cookie").split(';').next().unwrap())
}

#[test]
fn only_the_first_start_prints_a_link_and_it_signs_an_operator_in() {
    let mut service = Service::start(&[]);
    let printed = service.space.read("out");
    let link = printed.split_whitespace().find_map(|word| word.split_once("/login")).unwrap().1;
    let signed_in = service.send(&format!("GET /login{link}"), &[], "");
    assert!(signed_in.header("set-cookie").ends_with("; HttpOnly; SameSite=Strict"));
    let cookie = cookie_of(&signed_in);
    assert_eq!(service.send("GET /session", &[&cookie], "").ok()["role"], "operator");
    let page = service.send("GET /", &[&cookie], "");
    assert_eq!(page.status, 200);
    let policy = page.header("content-security-policy");
    assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"), "{policy}");
    assert!(service.send("POST /logout", &[&cookie], "").header("set-cookie").ends_with("Max-Age=0"));

    service.process.signal(Signal::TERM);
    service.process.wait();
    service.relaunch();
    assert!(!service.space.read("out").contains("token"));
}

#[test]
fn without_a_token_there_is_only_the_form() {
    let service = Service::start(&[]);
    let hostile = "token=%3Cscript%3Ealert(1)";
    for (line, body) in [("GET /", ""), (&format!("GET /login?{hostile}"), ""), ("POST /login", hostile)] {
        let form = service.send(line, &[], body);
        assert_eq!((form.status, form.header("set-cookie")), (401, ""), "{line}");
        assert!(form.body.contains("<form") && !form.body.contains("alert(1)"));
    }
    let cookie = cookie_of(&service.send("POST /login", &[], &format!("token=+{}%0A", service.operator)));
    assert_eq!(service.send("GET /session", &[&cookie], "").ok()["name"], "ana");
}

#[test]
fn the_cookie_counts_only_from_the_page_itself() {
    let service = Service::start(&[]);
    let form = format!("token={}", service.operator);
    let cookie = cookie_of(&service.send("POST /login", &[], &form));
    let (page, own) = ("X-Ledger-Page: 1", format!("Origin: http://{}", service.address));
    let start =
        |headers: &[&str]| service.send("POST /v1/run.start", &[&[&*cookie], headers].concat(), r#"{"job":"j"}"#);
    start(&[&own]).refused(403, "forbidden");
    for foreign in ["Origin: http://127.0.0.1:1", "Origin: null", "Sec-Fetch-Site: same-site"] {
        start(&[page, foreign]).refused(403, "forbidden");
        service.send("POST /login", &[foreign], &form).refused(403, "forbidden");
        service.send("POST /logout", &[&cookie, foreign], "").refused(403, "forbidden");
    }
    let preflight = service.send("OPTIONS /v1/run.start", &["Origin: http://127.0.0.1:1"], "");
    assert_eq!((preflight.status, preflight.header("access-control-allow-origin")), (405, ""));
    assert_eq!(start(&[page, &own]).ok()["retry_count"], 0);
}

#[test]
fn beyond_loopback_needs_a_proxy_and_then_the_cookie_is_secure() {
    let service = Service::start(&["--behind-tls-proxy"]);
    let signed_in = service.send(&format!("GET /login?token={}", service.operator), &[], "");
    let cookie = signed_in.header("set-cookie");
    assert!(cookie.starts_with("__Host-") && cookie.ends_with("; Secure"), "{cookie}");
    // Reserved for documentation, so no machine could listen on it.
    service.space.ledger(&["serve", "--listen", "192.0.2.1:7431"]).exits(2).says("--behind-tls-proxy");
    service.space.ledger(&["serve", "--listen", "7431"]).exits(2).says("a host and a port");
    service.space.ledger(&["serve", "--listen", &service.address]).exits(1).says("in use");
}
