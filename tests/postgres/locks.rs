//! What waits for what.

use std::thread::scope;

use serde_json::json;
use tool_ledger::model::Time;

use crate::server::{Database, send};

fn lock(job: &str) -> String {
    format!("SELECT FROM job_headers WHERE job = '{job}' FOR UPDATE")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_locked_job_holds_up_neither_other_jobs_nor_readers() {
    let database = Database::new();
    let (locked, other) = (database.space(), database.space());
    let mut waiting = locked.start(json!({}));
    let held = database.hold(&lock(&locked.job));
    let released_at = scope(|threads| {
        threads.spawn(|| waiting.execute(&send(1)));
        database.await_waiters(1);
        other.start(json!({})).succeed(&send(1), 1);
        assert_eq!(locked.calls(None).len(), 0);
        other.ledger(&["verify"]).exits(0);
        let now = database.sql("SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)");
        held.release();
        Time(now.parse().unwrap())
    });
    // The clock is read once the lock is held, or a lease could be judged by a time long past.
    let started_at: Time = locked.calls(None)[0]["started_at"].as_str().unwrap().parse().unwrap();
    assert!(started_at >= released_at);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn times_come_from_the_databases_clock() {
    let database = Database::new();
    database.sql(&format!(
        "CREATE FUNCTION clock_timestamp() RETURNS timestamptz AS $$ SELECT timestamptz '2001-02-03 04:05:06Z' $$ LANGUAGE sql;
         ALTER DATABASE {} SET search_path = public, pg_catalog",
        database.name
    ));
    let space = database.space();
    space.start(json!({})).succeed(&send(1), 1);
    let recent = space.json(&["query", "--job", &space.job]);
    assert_eq!(recent["calls"][0]["finished_at"], "2001-02-03T04:05:06.000Z");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn of_processes_that_start_a_new_job_at_once_one_wins() {
    let database = Database::new();
    let space = database.space();
    space.start(json!({ "job": "first" }));
    let mut harnesses: Vec<_> = (0..6).map(|_| space.rpc()).collect();
    let (held, start) = (database.hold("LOCK job_headers"), json!({ "job": space.job }));
    let mut refusals: Vec<_> = scope(|threads| {
        let asking = harnesses.iter_mut().map(|harness| threads.spawn(|| harness.ask("run.start", start.clone())));
        let asking: Vec<_> = asking.collect();
        database.await_waiters(6);
        held.release();
        asking.into_iter().map(|thread| thread.join().unwrap().err()).collect()
    });
    refusals.sort();
    assert_eq!(refusals[0], None);
    assert_eq!(refusals[1..], vec![Some("run_live".to_owned()); 5]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_blob_that_another_job_is_storing_survives_a_redaction() {
    let database = Database::new();
    let (redacted, storing) = (database.space(), database.space());
    let large = "x".repeat(100_000);
    let first = redacted.start(json!({})).succeed(&send(1), &*large);
    let mut second = storing.start(json!({}));
    let begun = second.execute(&send(1));
    // Stops the second job's finish after it has stored the blob, and before its commit.
    let held = database.hold(&format!("SELECT FROM tool_calls WHERE run_id = '{}' FOR UPDATE", second.run_id()));
    scope(|threads| {
        threads.spawn(|| second.finish(&begun, "succeeded", json!({ "result": large })));
        database.await_waiters(1);
        let mut redaction = redacted.rpc();
        threads.spawn(move || {
            redaction.ask("call.redact", json!({ "idempotency_key": first["idempotency_key"] })).unwrap()
        });
        database.await_waiters(2);
        held.release();
    });
    second.crash();
    assert_eq!(storing.start(json!({})).receipt(&send(1)), large);
    storing.ledger(&["verify"]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_victim_of_a_deadlock_is_run_again() {
    let database = Database::new();
    let space = database.space();
    let mut harness = space.start(json!({}));
    let begun = harness.execute(&send(1));
    // Lets this test close the circle first, however slow it is, and leaves finding it to the ledger's side.
    let gate = database.hold("LOCK events");
    let held = database.hold("SET deadlock_timeout = '1h'; SELECT FROM tool_calls FOR UPDATE");
    scope(|threads| {
        threads.spawn(|| assert_eq!(harness.finish(&begun, "succeeded", json!({}))["status"], "succeeded"));
        database.await_waiters(1);
        threads.spawn(|| held.commit_after(&lock(&space.job)));
        let waiting =
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        crate::support::until("the circle to close", || database.sql(waiting) == "2");
        gate.release();
    });
    assert_eq!(database.sql("SELECT count(*) FROM events WHERE type = 'call.finish'"), "1");
}
