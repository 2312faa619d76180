//! Which turns are offered to workers, and when.

use serde_json::{Value, json};

use crate::support::{Harness, Space, merged};
use crate::{call, none};

pub fn sweep(worker: &mut Harness) {
    let mut page = worker.ask("ledger.sweep", none()).unwrap();
    while !page["next_cursor"].is_null() {
        page = worker.ask("ledger.sweep", json!({ "cursor": page["next_cursor"] })).unwrap();
    }
}

fn start(space: &Space, more: Value) -> Harness {
    space.start(merged(json!({ "input": { "text": "hi" }, "labels": { "test": space.job } }), more))
}

fn due(space: &Space) -> Vec<Value> {
    let mut worker = space.rpc();
    sweep(&mut worker);
    let page = worker.ask("job.recoverable", json!({ "by": "input", "labels": { "test": space.job } })).unwrap();
    page["runs"].as_array().unwrap().clone()
}

#[test]
fn one_of_several_workers_gets_a_crashed_turn_with_its_input() {
    let space = Space::new();
    start(&space, json!({ "turn": "m1" })).crash();
    start(&space, json!({ "turn": "m2", "input": 2 })).end("succeeded").unwrap();
    let [crashed] = &due(&space)[..] else { panic!() };
    assert_eq!((&crashed["turn"], &crashed["cause"]), (&json!("m1"), &json!("crashed")));
    let claim = || space.rpc().ask("job.claim", json!({ "run_id": crashed["run_id"] }));
    assert_eq!(claim().unwrap()["charter"]["input"], json!({ "text": "hi" }));
    assert_eq!(claim().unwrap_err(), "wrong_status");
    assert_eq!(due(&space), [] as [Value; 0]);
    assert_eq!(space.start(json!({ "turn": "m1" })).started["input"], json!({ "text": "hi" }));
}

#[test]
fn a_held_turn_falls_due_with_its_last_decision_even_one_that_came_before_its_end() {
    for decided_early in [false, true] {
        let space = Space::new();
        space.write("ledger.toml", "[[rule]]\ntool = 'refund'\napproval = true");
        let mut run = start(&space, none());
        let waiting = [1, 2].map(|order| run.begin(&call("refund", json!(order))));
        if !decided_early {
            run.in_run("run.interrupt", none()).unwrap();
        }
        for hold in &waiting {
            assert_eq!(due(&space).len(), 0);
            run.resolve(hold, "approve", none()).unwrap();
        }
        run.in_run("run.interrupt", none()).unwrap();
        assert_eq!(due(&space)[0]["cause"], "held");
    }
}

#[test]
fn a_run_that_failed_or_was_stopped_by_hand_is_not_recovered() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'refund'\napproval = true");
    start(&space, json!({ "turn": "m1" })).end("failed").unwrap();
    let mut run = start(&space, json!({ "turn": "m2" }));
    let waiting = run.begin(&call("refund", none()));
    run.resolve(&waiting, "approve", none()).unwrap();
    run.succeed(&call("refund", none()), 1);
    run.in_run("run.interrupt", json!({ "reason": "SIGINT" })).unwrap();
    assert_eq!(due(&space).len(), 0);
}

#[test]
fn a_job_that_another_jobs_call_holds_falls_due_when_that_is_settled() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'refund'\neffect = 'once'\nscope = 'ledger'");
    let refund = call("refund", json!(space.job));
    let mut first = space.start(json!({ "job": format!("{}-first", space.job) }));
    let begun = first.execute(&refund);
    let mut second = start(&space, none());
    second.held(&refund);
    second.in_run("run.interrupt", none()).unwrap();
    assert_eq!(due(&space).len(), 0);
    first.finish(&begun, "succeeded", none());
    assert_eq!(due(&space).len(), 1);
}

#[test]
fn a_job_that_keeps_crashing_backs_off_and_a_clean_start_forgets_it() {
    let space = Space::new();
    (0..5).for_each(|_| start(&space, none()).crash());
    assert_eq!(due(&space).len(), 0);
    assert!(space.rpc().ask("job.recoverable", json!({ "by": "input" })).unwrap()["next_due_at"].is_string());
    start(&space, json!({ "turn": "other" })).crash();
    assert_eq!(due(&space).len(), 1);
    start(&space, json!({ "mode": "clean" })).end("succeeded").unwrap();
    assert_eq!(due(&space).len(), 0);
}
