use serde_json::{Value, json};

use crate::support::{Harness, Space};
use crate::{call, none};

fn save(run: &mut Harness, state: Value) -> Value {
    run.in_run("run.checkpoint", json!({ "state": state })).unwrap()["checkpoint_id"].take()
}

#[test]
fn a_checkpoint_remembers_what_its_run_had_seen_and_no_more() {
    let space = Space::new();
    let tick = call("tick", none());
    let mut first = space.start(none());
    first.succeed(&tick, 1);
    let after_one = save(&mut first, json!(1));
    (2..=4).for_each(|number| _ = first.succeed(&tick, number));
    first.crash();
    let mut second = space.start(json!({ "from": "checkpoint" }));
    assert_eq!(second.receipt(&tick), 2);
    save(&mut second, json!(2));
    assert_eq!(second.receipt(&tick), 3);
    let stateless = save(&mut second, Value::Null);
    second.crash();
    for (from, state, next) in
        [(json!("checkpoint"), json!(2), 3), (after_one, json!(1), 2), (stateless, Value::Null, 1)]
    {
        let mut run = space.start(json!({ "from": from }));
        assert_eq!((run.started["checkpoint"]["state"].clone(), run.receipt(&tick)), (state, json!(next)));
        run.crash();
    }
}

#[test]
fn a_checkpoint_of_a_closed_lineage_is_refused_even_by_force() {
    let space = Space::new();
    let mut first = space.start(none());
    let old = save(&mut first, json!("old"));
    first.crash();
    space.start(json!({ "mode": "clean" })).crash();
    assert_eq!(space.refusal(json!({ "from": old, "force": true })), "inconsistent");
    assert_eq!(space.refusal(json!({ "from": "cp-unknown" })), "inconsistent");
    assert_eq!(space.start(json!({ "from": "checkpoint" })).started["checkpoint"], Value::Null);
}

#[test]
fn an_interrupt_its_checkpoint_and_the_resume_are_linked() {
    let space = Space::new();
    let mut first = space.start(none());
    let begun = first.execute(&call("ask", none()));
    first.finish(&begun, "succeeded", json!({ "cost_usd": 0.25 }));
    let paused = [1, 2].map(|turn| first.in_run("run.interrupt", json!({ "state": { "turn": turn } })).unwrap());
    assert_eq!(paused[0], paused[1]);
    assert_eq!(space.start(json!({ "from": "checkpoint" })).started["checkpoint"]["state"], json!({ "turn": 1 }));
    let events = space.json(&["events", &space.job])["events"].take();
    let links: Vec<_> =
        events.as_array().unwrap()[3..6].iter().map(|event| json!([event["type"], event["caused_by"]])).collect();
    assert_eq!(links, [json!(["run.interrupt", null]), json!(["run.checkpoint", 4]), json!(["run.resume", 5])]);
    assert_eq!(
        space.json(&["checkpoint", "show", paused[0]["checkpoint_id"].as_str().unwrap()])["checkpoint"]["cost_usd"],
        0.25
    );
}

#[test]
fn pruning_checkpoints_keeps_the_one_that_a_resume_needs() {
    let space = Space::new();
    let mut run = space.start(none());
    [json!(1), json!("x".repeat(50_000)), json!(3), Value::Null]
        .into_iter()
        .for_each(|state| _ = save(&mut run, state));
    run.crash();
    space.ledger(&["checkpoint", "prune", &space.job, "--keep", "0"]).exits(0).says("Removed 2 checkpoints, kept 2");
    assert_eq!(space.json(&["checkpoint", "list", &space.job])["checkpoints"].as_array().unwrap().len(), 2);
    assert_eq!(space.start(json!({ "from": "checkpoint" })).started["checkpoint"]["state"], 3);
    space.ledger(&["verify", &space.job]).exits(0);
}

#[test]
fn a_script_saves_state_and_finds_it_again() {
    let space = Space::new();
    let script = "n=$(cat ${LEDGER_STATE:-/dev/null}); echo \"from ${n:=0}\"; ledger checkpoint save $((n + 1)) >/dev/null; exit 1";
    space.ledger(&["run", &space.job, "--from", "checkpoint", "--", "sh", "-c", script]).exits(1).says("from 0");
    space.ledger(&["resume", &space.job]).exits(1).says("from 1");
}
