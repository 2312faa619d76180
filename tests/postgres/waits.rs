//! Waiters, followers and sweeps beside other nodes' writes.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::nodes::{node, nodes};
use crate::server::{Database, send};
use crate::support::{merged, until};

const LISTENERS: &str = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'";

#[test]
#[ignore = "needs PostgreSQL"]
fn a_decision_on_one_node_wakes_a_waiter_on_another_even_after_its_connections_were_cut() {
    let database = Database::new();
    let [deciding, waiting] = nodes(&database);
    let rules = json!({ "rules": [{ "tool": "send", "approval": true }] });
    for (job, is_cut) in [("first", false), ("second", true)] {
        let begin = deciding.in_new_run(&deciding.operator, json!({ "job": job }), merged(send(1), rules.clone()));
        let key = json!({ "idempotency_key": deciding.ask("call.begin", begin)["idempotency_key"] });
        let wait =
            waiting.begin_post(&waiting.operator, "call.wait", merged(key.clone(), json!({ "wait_ms": 60_000 })));
        until("it to wait", || database.sql("SELECT count(*) FROM waits") == "1");
        if is_cut {
            database.cut_connections();
        }
        until("it to listen", || database.sql(&format!("SELECT count(*) {LISTENERS}")) == "1");
        std::thread::sleep(Duration::from_millis(200));
        let started = Instant::now();
        deciding.ask("call.resolve", merged(key, json!({ "action": "approve", "reason": "fine" })));
        assert!(wait.answer().ok()["decided"] == true && started.elapsed() < Duration::from_secs(4));
        database.sql("DELETE FROM waits");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nothing_is_notified_for_a_change_that_nobody_waits_for() {
    let database = Database::new();
    let space = database.space();
    space.start(json!({})).end("succeeded").unwrap();
    let heard = |job: &str| {
        let run = format!("\\! ledger run {job} -- ledger exec -- true");
        space.write("listen.sql", format!("LISTEN ledger_waits;\n{run}\nSELECT pg_sleep(0.2);"));
        space.sh("psql -X -f listen.sql \"$LEDGER_DB\"").exits(0).stdout.matches("Asynchronous notification").count()
    };
    assert_eq!(heard("unawaited"), 0);
    // A wait for any event is notified once, however many commits follow.
    database.sql("INSERT INTO waits VALUES (0)");
    assert_eq!(heard("awaited"), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_locked_job_holds_up_neither_followers_nor_a_sweep() {
    let database = Database::new();
    let node = node(&database, "");
    for job in ["locked", "free"] {
        node.ask("run.start", json!({ "job": job, "lease_s": 0.001, "input": 1 }));
    }
    let held = database.hold("SELECT FROM job_headers WHERE job = 'locked' FOR UPDATE");
    assert_eq!(node.ask("ledger.sweep", json!({}))["crashed"], 1);
    let jobs = |page: &Value| Value::from_iter(page["events"].as_array().unwrap().iter().map(|one| one["job"].clone()));
    let first = node.ask("events.follow", json!({}));
    assert_eq!(jobs(&first), json!(["locked", "free", "free"]));
    assert_eq!(jobs(&node.ask("events.follow", json!({ "cursor": first["next_cursor"] }))), json!([]));
    held.release();
    assert_eq!(node.ask("ledger.sweep", json!({}))["crashed"], 1);
    assert_eq!(jobs(&node.ask("events.follow", json!({ "cursor": first["next_cursor"] }))), json!(["locked"]));
}
