//! One job, many requests.

use serde_json::{Value, json};

use crate::support::{Space, merged};
use crate::{call, none, with_effect};

fn turn(name: &str, style: &str) -> Value {
    json!({ "turn": name, "style": style })
}

#[test]
fn nothing_of_a_succeeded_turn_replays_or_warns_but_once_holds() {
    for style in ["replay", "continue"] {
        let space = Space::new();
        for (name, plan) in [("m1", "pro"), ("m2", "basic"), ("m3", "pro")] {
            let mut run = space.start(merged(turn(name, style), json!({ "config": name })));
            assert_eq!((&run.started["previous_run_id"], &run.started["retry_count"]), (&Value::Null, &json!(0)));
            run.succeed(&with_effect("balance", "read"), name);
            run.succeed(&call("set_plan", json!(plan)), 1);
            let welcome = with_effect("welcome", "once");
            _ = if name == "m1" { run.succeed(&welcome, 1) } else { run.receipt(&welcome) };
            run.end("succeeded").unwrap();
        }
        assert_eq!(space.refusal(merged(turn("m1", style), json!({ "config": "m1" }))), "already_succeeded");
        let mut again = space.start(merged(turn("m1", style), json!({ "config": "m1", "if_done": "skip" })));
        again.receipt(&call("set_plan", json!("pro")));
        space.ledger(&["verify", &space.job]).exits(0);
    }
}

#[test]
fn what_an_unfinished_turn_left_is_guarded_and_stops_no_other() {
    for style in ["replay", "continue"] {
        let space = Space::new();
        let mut first = space.start(turn("m1", style));
        first.succeed(&call("mail", json!(1)), "sent");
        let refund = first.execute(&call("refund", json!(1)));
        first.crash();
        let mut second = space.start(turn("m2", style));
        assert_eq!(second.receipt(&call("mail", json!(1))), "sent");
        assert_eq!(second.held(&call("refund", json!(1))), "in_doubt");
        assert_eq!(second.held(&call("refund", json!(2))), "diverged");
        second.succeed(&call("refund", json!(2)), 1);
        second.succeed(&call("refund", json!(3)), 1);
        second.end("succeeded").unwrap();
        let mut resumed = space.start(turn("m1", style));
        assert_eq!(resumed.end("succeeded").unwrap_err(), "unreconciled");
        resumed.resolve(&refund, "adopt", none()).unwrap();
        resumed.end("succeeded").unwrap();
    }
}

#[test]
fn code_that_was_warned_of_another_turn_goes_ahead_when_it_is_resumed() {
    let space = Space::new();
    let mut first = space.start(turn("m1", "replay"));
    first.succeed(&call("mail", json!(1)), 1);
    first.crash();
    let mut second = space.start(turn("m2", "replay"));
    second.held(&call("mail", json!(2)));
    second.crash();
    space.start(turn("m2", "replay")).execute(&call("mail", json!(2)));
}

#[test]
fn a_denial_lasts_for_its_turn() {
    let (space, refund) = (Space::new(), call("refund", none()));
    space.write("ledger.toml", "[[rule]]\ntool = 'refund'\napproval = true");
    let mut run = space.start(json!({ "style": "continue" }));
    let waiting = run.begin(&refund);
    space.ledger(&["resolve", waiting["idempotency_key"].as_str().unwrap(), "deny", "--reason", "no"]).exits(0);
    (0..3).for_each(|_| assert_eq!(run.begin(&refund)["status"], "failed"));
    run.end("succeeded").unwrap();
    assert_eq!(space.start(none()).held(&refund), "approval");
}

#[test]
fn max_retries_counts_within_a_turn() {
    let space = Space::new();
    let start = |name| space.try_start(merged(turn(name, "replay"), json!({ "max_retries": 1 })));
    for name in ["m1", "m1", "m2", "m2"] {
        start(name).unwrap().end("failed").unwrap();
    }
    assert_eq!(start("m1").err().unwrap(), "retries_exhausted");
}

#[test]
fn a_run_that_cannot_succeed_can_end_as_interrupted_in_one_request() {
    let space = Space::new();
    let mut run = space.start(none());
    let begun = run.execute(&call("mail", none()));
    run.finish(&begun, "in_doubt", none());
    for _ in 0..2 {
        let ended = run.in_run("run.end", json!({ "status": "succeeded", "if_unfinished": "interrupt" })).unwrap();
        assert_eq!(ended["status"], "interrupted");
    }
}

#[test]
fn again_is_refused_for_an_unfinished_job_with_both_ways_out() {
    let space = Space::new();
    let nightly = || space.ledger(&["run", &space.job, "--if-done", "again", "--", "false"]);
    nightly().exits(1);
    nightly().exits(75).says("ledger resume").says("--mode clean");
}
