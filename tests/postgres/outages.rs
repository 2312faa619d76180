//! Lost connections and restarts.

use std::thread::scope;

use serde_json::json;

use crate::server::{Database, Server, send};
use crate::support::until;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_connection_that_was_cut_while_idle_or_waiting_is_replaced() {
    let database = Database::new();
    let space = database.space();
    let mut harness = space.start(json!({}));
    database.cut_connections();
    let begun = harness.execute(&send(1));
    database.cut_connections();
    assert_eq!(harness.ask("job.get", json!({ "job": space.job })).unwrap()["status"], "running");

    let held = database.hold("SELECT FROM job_headers FOR UPDATE");
    scope(|threads| {
        threads.spawn(|| harness.finish(&begun, "succeeded", json!({})));
        database.await_waiters(1);
        database.cut_connections();
        held.release();
    });
    assert_eq!(space.calls(Some("succeeded")).len(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_gets_no_answer_is_unavailable_and_is_not_sent_again() {
    let server = Server::create(&[]);
    let database = server.database();
    let space = database.space();
    let mut harness = space.start(json!({ "lease_s": 86_400 }));
    let mut call = send(1);
    call["request_id"] = "first".into();

    // Commits then wait for a standby that never comes, though they are already on this disk.
    server.stop("fast");
    std::fs::write(server.path("data/postgresql.auto.conf"), "synchronous_standby_names = 'absent'").unwrap();
    server.start();
    scope(|threads| {
        threads.spawn(|| assert_eq!(harness.in_run("call.begin", call.clone()).unwrap_err(), "unavailable"));
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        until("the commit to wait", || database.sql(waiting) == "1");
        database.cut_connections();
    });
    server.reload_with("synchronous_standby_names = ''");
    assert_eq!(space.calls(None).len(), 1);
    assert_eq!(harness.execute(&call)["attempt"], 1);
    assert_eq!(space.calls(None).len(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_write_that_fails_beside_the_commit_is_no_success() {
    let database = Database::new();
    let space = database.space();
    let mut harness = space.start(json!({}));
    harness.succeed(&send(1), 1);
    database.sql("ALTER TABLE tool_calls ADD CONSTRAINT no_more CHECK (status <> 'running')");
    assert_eq!(harness.in_run("call.begin", send(2)).unwrap_err(), "damaged");
    database.sql("ALTER TABLE tool_calls DROP CONSTRAINT no_more");
    assert_eq!(harness.execute(&send(2))["attempt"], 1);
    space.ledger(&["verify"]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_lost_its_tables_does_not_pass_for_an_empty_ledger() {
    let database = Database::new();
    let space = database.space();
    let mut harness = space.start(json!({}));
    database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    database.cut_connections();
    assert_eq!(harness.ask("run.start", json!({ "job": space.job })).unwrap_err(), "damaged");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_command_that_ends_while_the_server_is_down_is_recorded() {
    let server = Server::create(&[]);
    let space = server.database().space();
    space.write("first.sh", "echo first >> effects; until [ -e go ]; do sleep 0.02; done; touch ended");
    space.write("job.sh", "set -e; ledger exec -- sh first.sh; ledger exec -- sh -c 'echo second >> effects'");
    let mut run = space.background(&["run", &space.job, "--", "sh", "job.sh"]);
    until("the first command", || space.read("effects") == "first\n");
    server.stop("immediate");
    space.write("go", "");
    until("its end", || space.path("ended").exists());
    server.start();
    assert_eq!(run.wait(), 0);
    assert_eq!(space.read("effects"), "first\nsecond\n");
    assert_eq!(space.calls(Some("succeeded")).len(), 2);
    space.ledger(&["verify"]).exits(0);

    server.stop("fast");
    space.ledger(&["run", "other", "--", "touch", "ran"]).exits(1).says("unavailable");
    assert!(!space.path("ran").exists());
}
