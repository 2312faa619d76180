//! Recorded model replies.

use serde_json::{Value, json};

use crate::support::{Harness, Space, merged};
use crate::{call, none};

fn prompt(text: &str) -> Value {
    json!({ "name": "ask", "request": { "system": "Be brief.", "messages": [{ "role": "user", "content": text }] } })
}

/// The recorded reply, or else `fresh`, which is then recorded.
fn ask(run: &mut Harness, request: &Value, fresh: impl Into<Value>) -> Value {
    let mut begun = run.in_run("model.begin", request.clone()).unwrap();
    if !begun["recorded"].is_null() {
        return begun["recorded"]["reply"].take();
    }
    let (reply, usage) = (fresh.into(), json!({ "input_tokens": 100, "output_tokens": 7 }));
    run.in_run("model.finish", json!({ "ticket": begun["ticket"], "reply": reply, "usage": usage, "cost_usd": 0.25 }))
        .unwrap();
    reply
}

#[test]
fn a_resume_gets_the_same_replies_in_order_and_pays_nothing() {
    let space = Space::new();
    let mut run = space.start(none());
    assert_eq!([ask(&mut run, &prompt("idea?"), "a"), ask(&mut run, &prompt("idea?"), "b")], ["a", "b"]);
    run.crash();
    let mut run = space.start(none());
    assert_eq!(["x", "y", "z"].map(|fresh| ask(&mut run, &prompt("idea?"), fresh)), ["a", "b", "z"]);
    run.end("succeeded").unwrap();
    let status = space.json(&["status", &space.job]);
    assert_eq!(status["model"], json!({ "calls": 3, "input_tokens": 300, "output_tokens": 21 }));
    assert_eq!(status["cost_usd"], 0.75);
    space.ledger(&["status", &space.job]).says("3 calls, 300 tokens in and 21 out");
    assert!(space.report("job_completion", &run.run_id(), "md").contains("300 tokens in"));
    space.ledger(&["verify", &space.job]).exits(0);
}

#[test]
fn many_equal_requests_replay_in_order_from_a_checkpoint_too() {
    let space = Space::new();
    let mut run = space.start(none());
    for number in 0..150 {
        ask(&mut run, &prompt("next"), number);
        if number == 69 {
            run.in_run("run.checkpoint", json!({ "state": 70 })).unwrap();
        }
    }
    run.crash();
    let mut run = space.start(json!({ "from": "checkpoint" }));
    (70..150).for_each(|number| assert_eq!(ask(&mut run, &prompt("next"), -1), number));
}

#[test]
fn a_reply_is_kept_within_its_turn_only() {
    let space = Space::new();
    for (turn, fresh, expected) in [("m1", "a", "a"), ("m2", "b", "b"), ("m1", "c", "a"), ("m2", "d", "b")] {
        let mut run = space.start(json!({ "turn": turn }));
        assert_eq!(ask(&mut run, &merged(prompt("hi"), json!({ "origin": "task/0" })), fresh), expected);
        run.crash();
    }
}

#[test]
fn the_same_origin_replays_within_one_run() {
    let space = Space::new();
    let mut run = space.start(none());
    let from = |origin: &str| merged(prompt("hi"), json!({ "origin": origin }));
    assert_eq!(
        [("t/0", "a"), ("t/0", "b"), ("t/1", "c")].map(|(origin, fresh)| ask(&mut run, &from(origin), fresh)),
        ["a", "a", "c"]
    );
}

#[test]
fn of_requests_that_differ_only_in_a_date_each_gets_its_own_reply() {
    let space = Space::new();
    let on = |date: &str| json!({ "name": "ask", "request": { "system": format!("Sum up {date}.") } });
    let mut run = space.start(none());
    ["2027-01-01", "2027-01-02"].into_iter().for_each(|date| _ = ask(&mut run, &on(date), date));
    run.crash();
    let mut run = space.start(none());
    assert_eq!(ask(&mut run, &on("2027-01-02"), "new"), "2027-01-02");
    assert_eq!(ask(&mut run, &on("2027-01-09"), "new"), "2027-01-01");
}

#[test]
fn after_a_failed_run_only_the_replies_that_led_to_a_write_are_kept() {
    let space = Space::new();
    let mut run = space.start(none());
    ask(&mut run, &prompt("1"), "refund");
    run.succeed(&call("refund", none()), 1);
    ask(&mut run, &prompt("2"), "mail");
    run.fail(&call("mail", none()));
    ask(&mut run, &prompt("3"), "nonsense");
    run.end("failed").unwrap();
    let mut run = space.start(none());
    assert_eq!(["1", "2", "3"].map(|text| ask(&mut run, &prompt(text), "new")), ["refund", "new", "new"]);
}

#[test]
fn no_reply_keeps_a_secret_field_or_what_was_redacted() {
    let space = Space::sqlite();
    space.write("ledger.toml", "[[rule]]\ntool = 'login'\nsecret_fields = ['pin']");
    let mut run = space.start(none());
    ask(&mut run, &prompt("1"), json!({ "arguments": "{\"pin\": \"MARKER-1\"}" }));
    ask(&mut run, &prompt("2"), json!({ "to": "MARKER-2" }));
    let mail = run.succeed(&call("mail", json!({ "to": "MARKER-2" })), 1);
    run.crash();
    space.ledger(&["redact", mail["idempotency_key"].as_str().unwrap()]).exits(0);
    space.sh("grep -r MARKER .ledger").exits(1);
    space.ledger(&["verify"]).exits(0);
    let mut run = space.start(none());
    assert_eq!(["1", "2"].map(|text| ask(&mut run, &prompt(text), "new")), ["new", "new"]);
}

#[test]
fn replies_travel_in_a_bundle() {
    let (space, other) = (Space::new(), Space::sqlite());
    let mut run = space.start(none());
    ask(&mut run, &prompt("hi"), "a");
    run.crash();
    space.ledger(&["export", &space.job, "--output", other.path("job.bundle").to_str().unwrap()]).exits(0);
    other.ledger(&["import", "job.bundle"]).exits(0);
    assert_eq!(ask(&mut other.start(json!({ "job": space.job })), &prompt("hi"), "b"), "a");
}

#[test]
fn the_calls_of_one_recorded_reply_never_warn_of_each_other() {
    let refund = |order: u32, origin: String| json!({ "tool": "refund", "args": { "order": order }, "origin": origin });
    for first in ["succeeded", "in doubt", "owed", "approved"] {
        let space = Space::new();
        let mut run = space.start(json!({ "style": "continue" }));
        let ticket = run.in_run("model.begin", prompt("refund 1 and 2")).unwrap()["ticket"].take();
        let finished = run.in_run("model.finish", json!({ "ticket": ticket, "reply": "both" })).unwrap();
        let reply = finished["reply_key"].as_str().unwrap();
        let rules = json!({ "rules": [{ "tool": "refund", "approval": first == "approved" }] });
        let begun = run.begin(&merged(refund(1, format!("{reply}/a")), rules));
        if first == "succeeded" {
            run.finish(&begun, "succeeded", none());
        }
        run.crash();
        let mut run = space.start(none());
        let key = begun["idempotency_key"].as_str().unwrap();
        match first {
            "owed" => _ = space.ledger(&["resolve", key, "rerun", "--reason", "checked"]).exits(0),
            "approved" => _ = space.ledger(&["resolve", key, "approve", "--reason", "checked"]).exits(0),
            _ => {}
        }
        run.execute(&refund(2, format!("{reply}/b")));
        // The same call of that reply with other arguments may well be the first one again.
        assert_eq!(run.begin(&refund(3, format!("{reply}/a")))["reason"], "diverged", "{first}");
    }
}

#[test]
fn a_reply_that_is_named_after_its_conversation_may_be_a_rewording() {
    let mail = |text: &str, origin: &str| json!({ "tool": "mail", "args": { "text": text }, "origin": origin });
    let space = Space::new();
    let mut run = space.start(json!({ "style": "continue" }));
    ask(&mut run, &prompt("another agent's"), "reply");
    run.succeed(&mail("Sorry", "conversation/a"), 1);
    run.crash();
    assert_eq!(space.start(none()).begin(&mail("Our apologies", "conversation/b"))["reason"], "diverged");
}
