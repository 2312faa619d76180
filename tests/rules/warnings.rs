//! What a model that has lost track is told, and what going ahead records.

use serde_json::{Value, json};

use crate::support::{Harness, Space, merged};
use crate::{call, none};

fn mail(text: &str) -> Value {
    call("mail", json!({ "text": text }))
}

fn from(origin: &str, call: Value) -> Value {
    merged(call, json!({ "origin": origin }))
}

/// A model's second run, after a first that made those calls and crashed.
fn after_crash(space: &Space, calls: &[Value]) -> Harness {
    let mut first = space.start(json!({ "style": "continue" }));
    calls.iter().for_each(|call| _ = first.succeed(call, 1));
    first.crash();
    space.start(none())
}

fn decisions(space: &Space) -> Vec<String> {
    let decisions = space.json(&["status", &space.job])["decisions"].take();
    let text = |decision: &Value| format!("{} by {}", decision["action"], decision["decider"]).replace('"', "");
    decisions.as_array().unwrap().iter().map(text).collect()
}

#[test]
fn a_warning_names_a_few_counts_the_rest_and_is_given_once() {
    let space = Space::new();
    let mut run = after_crash(&space, &Vec::from_iter((0..9).map(|n| mail(&n.to_string()))));
    let message = run.begin(&mail("new"))["message"].to_string();
    assert!(message.matches("succeeded at").count() == 5 && message.contains("and 4 more"), "{message}");
    run.succeed(&mail("new"), 1);
    run.succeed(&mail("newer"), 1);
    assert_eq!(decisions(&space), ["proceed by model"]);
}

#[test]
fn any_wording_counts_as_asking_again_once_the_model_has_answered() {
    let space = Space::new();
    let mut run = after_crash(&space, &[mail("old")]);
    for same_reply in [from("r1/a", mail("new")), from("r1/b", mail("other")), from("r1/a", mail("new"))] {
        assert_eq!(run.held(&same_reply), "diverged");
    }
    run.succeed(&from("r2/a", mail("reworded")), 1);
}

#[test]
fn a_replay_covers_equal_writes_and_is_not_read_by_its_own_reply() {
    let space = Space::new();
    let mut run = after_crash(&space, &[mail("a"), mail("a"), mail("b")]);
    run.receipt(&from("r1/a", mail("a")));
    run.receipt(&from("r1/b", mail("a")));
    run.succeed(&from("r2/a", mail("a")), 2);

    assert_eq!(decisions(&space), ["proceed by model"]);
}

#[test]
fn an_owed_write_that_was_reworded_leaves_the_packet_and_still_runs_in_its_own_words() {
    let space = Space::new();
    let mut first = space.start(json!({ "style": "continue" }));
    let owed = first.execute(&mail("owed"));
    first.crash();
    let mut run = space.start(none());
    run.resolve(&owed, "rerun", none()).unwrap();
    assert_eq!(run.held(&mail("reworded")), "diverged");
    run.succeed(&mail("reworded"), 1);
    assert_eq!(run.ask("job.packet", json!({ "job": space.job })).unwrap()["packet"]["unfinished"], json!([]));
    run.end("succeeded").unwrap();
    assert_eq!(space.start(none()).execute(&mail("owed"))["idempotency_key"], owed["idempotency_key"]);
}

#[test]
fn other_values_under_the_same_key_fields_are_never_passed_off_as_applied() {
    let space = Space::new();
    space.write(
        "ledger.toml",
        "[[rule]]\ntool = 'refund'\neffect = 'once'\nkey_fields = ['order']\nignore_fields = ['why']",
    );
    let refund = |cents, why| call("refund", json!({ "order": 1, "cents": cents, "why": why }));
    let mut run = after_crash(&space, &[refund(900, "a")]);
    let replay = run.begin(&refund(2500, "b"));
    assert_eq!(replay["differs"], json!(["cents"]));
    assert!(replay["notice"].as_str().unwrap().contains("not applied"));
    space.ledger(&["events", &space.job]).says("call.differs");
    assert_eq!(run.in_run("call.begin", refund(2500, "b")).unwrap_err(), "key_conflict");
    assert_eq!(run.begin(&refund(900, "c")).get("differs"), None);
}

#[test]
fn an_outcome_that_was_not_delivered_replays() {
    let space = Space::new();
    let mut run = space.start(json!({ "style": "continue" }));
    let begun = run.succeed(&mail("a"), 1);
    run.finish(&begun, "succeeded", json!({ "delivered": false }));
    assert_eq!(run.receipt(&mail("a")), 1);
}
