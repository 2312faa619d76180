//! `scope` and `ttl`.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Harness, Space, merged};
use crate::{call, none};

/// A `once` refund under those further lines of its rule. The order is the job's name, since a store may be shared.
fn refund(space: &Space, lines: &str) -> Value {
    space.write("ledger.toml", format!("[[rule]]\ntool = 'refund'\neffect = 'Once'\n{lines}"));
    call("refund", json!({ "order": space.job }))
}

fn other_job(space: &Space, name: &str) -> Harness {
    space.start(json!({ "job": format!("{}-{name}", space.job) }))
}

#[test]
fn sixteen_jobs_that_ask_at_once_give_one_execution_and_one_receipt() {
    let space = Space::new();
    let refund = refund(&space, "scope = 'LEDGER'");
    let mut runs: Vec<_> = (0..16).map(|n| other_job(&space, &n.to_string())).collect();
    let answers: Vec<Value> = std::thread::scope(|scope| {
        let asking: Vec<_> = runs.iter_mut().map(|run| scope.spawn(|| run.begin(&refund))).collect();
        asking.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let winners: Vec<usize> = (0..16).filter(|&n| answers[n]["verdict"] == "execute").collect();
    let [winner] = winners[..] else { panic!("{answers:?}") };
    assert_eq!(answers.iter().filter(|answer| answer["reason"] == "running").count(), 15);
    runs[winner].finish(&answers[winner], "succeeded", json!({ "result": "r-1" }));
    for run in &mut runs {
        assert_eq!(run.receipt(&refund), "r-1");
        run.end("succeeded").unwrap();
    }
}

#[test]
fn another_job_takes_over_a_rerun_under_the_same_downstream_key() {
    let space = Space::new();
    let refund = refund(&space, "scope = 'ledger'");
    let (mut one, mut two) = (space.start(none()), other_job(&space, "b"));
    let first = one.execute(&refund);
    one.crash();
    assert_eq!(two.held(&refund), "in_doubt");
    two.resolve(&first, "rerun", none()).unwrap();
    assert_eq!(two.succeed(&refund, "r-2")["downstream_key"], first["downstream_key"]);
    let mut one = space.start(none());
    assert_eq!(one.receipt(&refund), "r-2");
    one.end("succeeded").unwrap();
    space.ledger(&["verify", &space.job]).exits(0);
}

#[test]
fn a_job_keeps_its_own_decline_though_another_has_succeeded_since() {
    let space = Space::new();
    let refund = refund(&space, "scope = 'ledger'");
    let mut one = space.start(none());
    let declined = one.fail(&refund);
    one.crash();
    assert_ne!(other_job(&space, "b").succeed(&refund, "r-2")["downstream_key"], declined["downstream_key"]);
    let mut one = space.start(none());
    assert_eq!(one.begin(&refund)["status"], "failed");
    assert_eq!(one.receipt(&refund), "r-2");
}

#[test]
fn two_approvals_of_one_key_give_one_execution() {
    let space = Space::new();
    let refund = refund(&space, "scope = 'ledger'\napproval = true");
    let mut runs = [space.start(none()), other_job(&space, "b")];
    for run in &mut runs {
        let waiting = run.begin(&refund);
        run.resolve(&waiting, "approve", none()).unwrap();
    }
    runs[0].succeed(&refund, "r-1");
    assert_eq!(runs[1].receipt(&refund), "r-1");
    runs[1].end("succeeded").unwrap();
}

#[test]
fn a_shared_key_outlasts_a_clean_start_an_erasure_and_an_export_and_tells_other_values_apart() {
    let space = Space::sqlite();
    let refund = merged(refund(&space, "scope = 'ledger'"), json!({ "key": "order-7" }));
    let mut run = space.start(none());
    let done = run.succeed(&refund, "r-1");
    run.crash();
    assert_eq!(space.start(json!({ "mode": "clean" })).receipt(&refund), "r-1");
    let other_amount = merged(refund.clone(), json!({ "args": { "cents": 5 } }));
    assert_eq!(other_job(&space, "b").in_run("call.begin", other_amount).unwrap_err(), "key_conflict");
    let elsewhere = Space::sqlite();
    elsewhere.write("ledger.toml", space.read("ledger.toml"));
    space.ledger(&["export", &space.job, "--output", elsewhere.path("job.bundle").to_str().unwrap()]).exits(0);
    elsewhere.ledger(&["import", "job.bundle"]).exits(0);
    assert_eq!(elsewhere.start(none()).receipt(&refund), "r-1");
    space.ledger(&["redact", done["idempotency_key"].as_str().unwrap()]).exits(0);
    assert_eq!(other_job(&space, "c").begin(&refund)["error"]["message"], "its receipt was erased");
}

#[test]
fn another_job_replays_a_commands_long_output() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'sh'\nscope = 'ledger'");
    space.write("job.sh", format!("ledger exec --key {} -- sh -c 'echo ran >> log; seq 100000'", space.job));
    for job in ["a", "b"] {
        let done = space.ledger(&["run", &format!("{}-{job}", space.job), "--", "sh", "job.sh"]).exits(0);
        assert_eq!((done.stdout.lines().count(), &*space.read("log")), (100_000, "ran\n"));
    }
}

#[test]
fn an_expired_key_is_free_under_a_new_downstream_key_but_not_for_a_resume() {
    let space = Space::new();
    let refund = refund(&space, "scope = 'ledger'\nttl = '2s'");
    let (mut one, mut two) = (space.start(none()), other_job(&space, "b"));
    let first = one.succeed(&refund, "r-1");
    one.receipt(&refund);
    two.receipt(&refund);
    [one, two].into_iter().for_each(Harness::crash);
    sleep(Duration::from_millis(2100));
    for mut resumed in [space.start(none()), other_job(&space, "b")] {
        assert_eq!([resumed.receipt(&refund), resumed.receipt(&refund)], ["r-1", "r-1"]);
    }
    assert_ne!(other_job(&space, "c").execute(&refund)["downstream_key"], first["downstream_key"]);
}

#[test]
fn scope_turn_remembers_within_a_turn_and_guards_an_unfinished_one() {
    let space = Space::new();
    let refund = refund(&space, "scope = 'turn'");
    let mut first = space.start(json!({ "turn": "m1" }));
    first.succeed(&refund, 1);
    first.receipt(&refund);
    first.end("succeeded").unwrap();
    let mut second = space.start(json!({ "turn": "m2" }));
    second.succeed(&refund, 2);
    second.crash();
    let mut third = space.start(json!({ "turn": "m3" }));
    assert_eq!([third.receipt(&refund), third.receipt(&refund)], [2, 2]);
}

#[test]
fn a_callers_rule_cannot_shorten_what_the_policy_remembers() {
    let space = Space::new();
    let loosened = json!({ "rules": [{ "tool": "refund", "scope": "turn", "ttl": "1ms" }] });
    let refund = merged(refund(&space, ""), loosened);
    let mut first = space.start(json!({ "turn": "m1" }));
    first.succeed(&refund, 1);
    first.end("succeeded").unwrap();
    sleep(Duration::from_millis(5));
    space.start(json!({ "turn": "m2" })).receipt(&refund);
}

#[test]
fn a_bad_scope_or_duration_is_a_policy_error_that_names_its_line() {
    let space = Space::new();
    for line in ["scope = 'world'", "ttl = 'soon'", "ttl = 90", "approval_ttl = '0s'"] {
        refund(&space, line);
        space.ledger(&["run", &space.job, "--", "true"]).exits(2).says("line 4");
    }
    space.write("ledger.toml", "\n[[rule]]\ntool = ''\napproval = true");
    space.ledger(&["run", &space.job, "--", "true"]).exits(2).says("line 2");
}
