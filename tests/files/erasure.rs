use serde_json::{Value, json};

use crate::home_holds;
use crate::support::Space;

fn call(tool: &str, args: impl Into<Value>) -> Value {
    json!({ "tool": tool, "args": args.into() })
}

#[test]
fn a_redacted_value_is_in_no_file_even_while_the_ledger_is_open() {
    let space = Space::sqlite();
    let login = json!({ "tool": "login", "args": { "word": "leaked-one" }, "request_id": "r" });
    let mut first = space.start(json!({}));
    let begun = first.execute(&login);
    space.write("saved", "leaked-two");
    first.finish(
        &begun,
        "succeeded",
        json!({ "result": format!("leaked-three{}leaked-four", "x".repeat(40_000)), "outputs": ["saved"] }),
    );
    (0..50).for_each(|number| _ = first.succeed(&call("other", number), "kept"));
    first.crash();
    let mut second = space.start(json!({}));
    let reworded = second.begin(&call("login", json!({ "word": "leaked-one", "at": 2 })));
    second.resolve(&reworded, "same", json!({})).unwrap();
    second.receipt(&crate::support::merged(login.clone(), json!({ "request_id": "s" })));
    assert!(home_holds(&space, "leaked-"));
    space.ledger(&["redact", begun["idempotency_key"].as_str().unwrap()]).exits(0);
    assert!(!home_holds(&space, "leaked-") && home_holds(&space, "kept"));
    space.ledger(&["verify"]).exits(0);
    space.ledger(&["events", &space.job]).says("call.redact");
    second.crash();
    space.write("ledger.toml", "[[rule]]\ntool = 'login'\non_interrupt = 'rerun'");
    assert_eq!(space.start(json!({})).held(&call("login", json!({ "word": "leaked-one" }))), "in_doubt");
}

#[test]
fn pruning_frees_space_and_leaves_every_write_finished_and_every_doubt_whole() {
    let space = Space::sqlite();
    let mut old = space.start(json!({}));
    (0..40).for_each(|number| {
        _ = old.succeed(
            &call("put", number),
            format!("{number}{}", "x".repeat(if number % 2 == 0 { 100_000 } else { 9000 })),
        )
    });
    old.in_run("run.checkpoint", json!({ "state": 1 })).unwrap();
    old.end("succeeded").unwrap();
    let mut doubtful = space.start(json!({ "job": "doubtful" }));
    doubtful.succeed(&call("put", 1), "needed");
    doubtful.execute(&call("pay", "the arguments"));
    [old, doubtful].into_iter().for_each(|harness| harness.crash());
    assert_eq!(space.json(&["prune", "--older-than", "30d"])["payloads"], 0);
    let size = || space.db().metadata().unwrap().len();
    let (before, head) = (size(), space.json(&["verify"])["jobs"].take());
    let planned = space.json(&["prune", "--older-than", "0s", "--dry-run"]);
    assert_eq!(space.json(&["verify"])["jobs"], head);
    let pruned = space.json(&["prune", "--older-than", "0s"]);
    assert_eq!((&pruned["jobs"], &pruned["bytes"]), (&json!([space.job]), &planned["bytes"]));
    assert!(size() < before / 8, "{before} became {}", size());
    space.ledger(&["verify"]).exits(0);
    assert_eq!(space.refusal(json!({})), "already_succeeded");
    space.write("ledger.toml", "[[rule]]\ntool = 'put'\non_interrupt = 'rerun'\nignore_fields = ['x']");
    assert_eq!(space.start(json!({ "mode": "resume-only" })).held(&call("put", 0)), "in_doubt");
    assert_eq!(space.start(json!({ "job": "doubtful" })).receipt(&call("put", 1)), "needed");
}

#[test]
fn a_large_value_is_stored_once_however_often_it_recurs() {
    let space = Space::sqlite();
    let mut run = space.start(json!({}));
    (0..20).for_each(|number| _ = run.succeed(&call("fetch", number), "x".repeat(1 << 20)));
    drop(run.process.0.stdin.take());
    run.process.wait();
    assert!(space.db().metadata().unwrap().len() < 3 << 19);
}

#[test]
fn retention_prunes_when_a_later_job_ends() {
    let space = Space::sqlite();
    let run = |job| space.ledger(&["run", job, "--", "sh", "-c", "ledger exec -- sh -c 'echo old-$((6 * 7))'"]);
    run("old").exits(0);
    space.write("ledger.toml", "[retention]\nolder_than = '30d'");
    space.start(json!({ "job": "soon" })).end("succeeded").unwrap();
    assert!(home_holds(&space, "old-42"));
    space.write("ledger.toml", "[retention]\nolder_than = '1ms'");
    space.start(json!({ "job": "later" })).end("succeeded").unwrap();
    assert_eq!(space.json(&["query", "--job", "old"])["calls"][0]["result"], "[erased]");
    assert_eq!(space.sh("grep -rl old-42 .ledger --exclude 'runtime_state.db*'").stdout, "");
    run("old").says("already succeeded");
    space.write("ledger.toml", "[retention]\nolder_than = 'a while'");
    assert_eq!(space.refusal(json!({})), "invalid_policy");
}

#[test]
fn a_remark_of_format_1_is_named_and_one_removed_by_hand_is_a_fault() {
    let space = Space::sqlite();
    let fixture = format!("{}/tests/fixtures/format-1/ledger.db", env!("CARGO_MANIFEST_DIR"));
    std::fs::copy(fixture, space.db()).unwrap();
    space.ledger(&["forget", "--job", "pinned"]).exits(0).says("which format 1 hashed with its text");
    space.ledger(&["verify"]).exits(0);

    space.start(json!({})).in_run("run.interrupt", json!({ "reason": "why" })).unwrap();
    let stand_in = &tool_ledger::model::Digest::of("\"why\"").to_string()[..32];
    crate::sql(&space, &format!("UPDATE events SET detail = replace(detail, 'why', '[erased {stand_in}]')"));
    space.ledger(&["verify", &space.job]).exits(1).says("a remark in event 2 (run.interrupt) was removed");
}
