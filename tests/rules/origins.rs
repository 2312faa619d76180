//! `origin` and `parent`.

use serde_json::{Value, json};

use crate::support::{Space, merged};
use crate::{call, none};

fn deploy(origin: &str) -> Value {
    json!({ "tool": "deploy", "args": {}, "origin": origin })
}

#[test]
fn the_same_origin_replays_without_a_notice_in_any_run_and_turn() {
    let space = Space::new();
    let mut run = space.start(json!({ "style": "continue" }));
    run.succeed(&deploy("r1/a"), "first");
    run.succeed(&deploy("r2/a"), "second");
    run.end("succeeded").unwrap();
    let mut run = space.start(none());
    for (origin, result) in [("r2/a", "second"), ("r1/a", "first"), ("r1/a", "first")] {
        let replay = run.begin(&deploy(origin));
        assert_eq!((&replay["result"], replay.get("notice")), (&json!(result), None));
    }
    run.execute(&merged(deploy("r1/a"), json!({ "args": { "other": true } })));
}

#[test]
fn each_origin_gets_back_the_outcome_that_it_had() {
    let space = Space::new();
    let once = |origin| merged(deploy(origin), json!({ "effect": "once" }));
    let mut run = space.start(json!({ "style": "continue" }));
    run.fail(&once("r1/a"));
    run.succeed(&once("r2/a"), "done");
    run.crash();
    let mut run = space.start(none());
    assert_eq!(run.begin(&once("r1/a"))["status"], "failed");
    assert_eq!(run.receipt(&once("r2/a")), "done");
}

#[test]
fn a_write_inside_a_finished_write_answers_no_other_call() {
    let space = Space::new();
    let mail = call("mail", none());
    let mut run = space.start(json!({ "style": "continue" }));
    let outer = run.execute(&call("onboard", json!("ana")));
    run.succeed(&merged(mail.clone(), json!({ "parent": outer["idempotency_key"] })), 1);
    run.finish(&outer, "succeeded", none());
    run.crash();
    let mut run = space.start(none());
    run.held(&call("onboard", json!("bo")));
    let outer = run.execute(&call("onboard", json!("bo")));
    run.execute(&merged(mail, json!({ "parent": outer["idempotency_key"] })));
}

#[test]
fn a_replayed_exec_accounts_for_those_inside_it() {
    let space = Space::new();
    space.write("mail.sh", "echo mail >> log");
    space.write("outer.sh", "ledger exec -- sh mail.sh");
    space.write("job.sh", "set -e\nledger exec --tool outer -- sh outer.sh\ntest -e go\nledger exec -- sh mail.sh");
    space.ledger(&["run", &space.job, "--", "sh", "job.sh"]).exits(1);
    space.write("go", "");
    space.ledger(&["resume", &space.job]).exits(0);
    assert_eq!(space.read("log"), "mail\nmail\n");
}

#[test]
fn origins_and_parents_travel_in_a_bundle() {
    let (space, other) = (Space::new(), Space::sqlite());
    let mut run = space.start(json!({ "style": "continue", "turn": "m1" }));
    let outer = run.execute(&deploy("r1/a"));
    run.succeed(&json!({ "tool": "mail", "args": {}, "parent": outer["idempotency_key"] }), 1);
    run.finish(&outer, "succeeded", none());
    run.crash();
    let bundle = other.path("job.bundle");
    space.ledger(&["export", &space.job, "--output", bundle.to_str().unwrap()]).exits(0);
    other.ledger(&["import", "job.bundle"]).exits(0);
    let mut run = other.start(json!({ "job": space.job, "turn": "m1" }));
    assert_eq!(run.begin(&deploy("r1/a")).get("notice"), None);
    run.execute(&call("mail", none()));
}

#[test]
fn a_recalled_outcome_draws_no_warning_and_answers_no_new_request() {
    let space = Space::new();
    let mail = |to: &str, origin: &str| json!({ "tool": "mail", "args": { "to": to }, "origin": origin });
    let mut run = space.start(json!({ "style": "continue" }));
    run.succeed(&mail("a", "r1/a"), 1);
    run.succeed(&mail("b", "step:1:task"), 2);
    run.succeed(&deploy("step:10:task"), 3);
    let cut_off = run.execute(&json!({ "tool": "pay", "args": {}, "origin": "r1/c" }));
    run.crash();
    let mut run = space.start(none());
    let adopt = json!({ "idempotency_key": cut_off["idempotency_key"], "action": "adopt", "reason": "seen" });
    run.ask("call.resolve", adopt).unwrap();
    let recalled = run.in_run("call.recall", json!({ "origins": ["r1/a", "step:1", "r1/c"] })).unwrap();
    assert_eq!(recalled["calls"], 2);
    run.succeed(&mail("c", "r2/a"), 4);
    run.succeed(&mail("a", "r2/b"), 5);
    // Neither a longer step's name nor an outcome that reached nobody is recalled.
    assert_eq!(run.begin(&deploy("r3/a"))["verdict"], "replay");
    assert_eq!(run.begin(&json!({ "tool": "pay", "args": {}, "origin": "r3/b" }))["verdict"], "replay");
}

#[test]
fn declines_inside_a_replayed_call_are_not_given_to_a_later_caller() {
    let (space, pay) = (Space::new(), crate::with_effect("pay", "once"));
    let mut run = space.start(none());
    let outer = run.execute(&call("checkout", none()));
    run.fail(&merged(pay.clone(), json!({ "parent": outer["idempotency_key"] })));
    run.finish(&outer, "succeeded", none());
    run.succeed(&pay, "paid");
    run.crash();
    let mut run = space.start(none());
    run.receipt(&call("checkout", none()));
    assert_eq!(run.receipt(&pay), "paid");
}
