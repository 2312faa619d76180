//! No tool runs on a commit that the synchronous standby lacks.

use std::thread::scope;

use serde_json::json;

use crate::nodes::node;
use crate::server::{Server, send, space_at};
use crate::support::{merged, until};

const WAITING: &str = "FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND application_name = 'tool-ledger'";

fn await_a_waiting_commit(primary: &Server) {
    until("a commit to wait for the standby", || primary.sql(&format!("SELECT count(*) {WAITING}")) == "1");
}

fn cancel_the_wait(primary: &Server) {
    await_a_waiting_commit(primary);
    primary.sql(&format!("SELECT pg_cancel_backend(pid) {WAITING}"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_write_runs_once_across_a_failover_though_the_server_prefers_local_commits_and_a_wait_is_cancelled() {
    let primary = Server::create(&["synchronous_commit=local", "client_min_messages=error"]);
    let database = primary.database();
    let standby = primary.synchronous_standby();
    let both = format!("host=127.0.0.1,127.0.0.1&port={},{}", standby.read("port"), primary.read("port"));
    let space = space_at(&format!("{}?{both}&target_session_attrs=primary", database.tcp_url));
    space.write(
        "job.sh",
        "set -e; ledger exec -- sh -c 'echo first >> effects'
         until [ -e go ]; do touch ready; sleep 0.02; done
         ledger exec -- sh -c 'echo second >> effects' 2> second.err || { touch refused; sleep 60; }",
    );
    let mut run = space.background(&["run", &space.job, "--", "sh", "job.sh"]);
    until("the first write", || space.path("ready").exists());
    standby.stop("immediate");
    space.write("go", "");
    until("the second to be refused", || {
        primary.sql(&format!("SELECT pg_cancel_backend(pid) {WAITING}"));
        assert_eq!(space.read("effects"), "first\n");
        space.path("refused").exists()
    });
    assert!(space.read("second.err").contains("synchronous standby"), "{}", space.read("second.err"));

    run.kill();
    primary.stop("immediate");
    standby.start();
    standby.sql("SELECT pg_promote()");
    space.ledger(&["run", &space.job, "--", "sh", "job.sh"]).exits(0);
    assert_eq!(space.read("effects"), "first\nsecond\n");
    space.ledger(&["verify"]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_begin_waits_for_the_standby_after_a_reload_and_each_time_it_is_sent_again() {
    let primary = Server::create(&[]);
    let database = primary.database();
    let standby = primary.synchronous_standby();
    let space = database.space();
    let mut harness = space.start(json!({ "lease_s": 86_400 }));
    primary.reload_with("synchronous_commit = off");
    standby.stop("immediate");

    // From the second time on the primary shows the call, and its stored answer is `execute`.
    let call = merged(send(1), json!({ "request_id": "first" }));
    for _ in 0..2 {
        scope(|threads| {
            threads.spawn(|| assert_eq!(harness.in_run("call.begin", call.clone()).unwrap_err(), "unavailable"));
            cancel_the_wait(&primary);
        });
        assert_eq!(space.calls(None).len(), 1);
    }
    scope(|threads| {
        threads.spawn(|| assert_eq!(harness.execute(&call)["attempt"], 1));
        await_a_waiting_commit(&primary);
        standby.start();
    });
    primary.stop("immediate");
    standby.sql("SELECT pg_promote()");
    assert_eq!(standby.way_to(&database).sql("SELECT status FROM tool_calls"), "running");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_is_healthy_only_where_its_commits_go_through() {
    let primary = Server::create(&[]);
    let database = primary.database();
    let standby = primary.synchronous_standby();
    let node = node(
        &database,
        &format!("?host={},{}&port={},{}", primary.0, standby.0, primary.read("port"), standby.read("port")),
    );
    assert_eq!(node.health(), 200);

    standby.stop("immediate");
    let waiting = node.begin_post(&node.operator, "run.start", json!({ "job": "nightly" }));
    until("the wait to show", || node.health() == 503);
    standby.start();
    waiting.answer().ok();
    until("the recovery", || node.health() == 200);

    // The node now finds the standby, which it can read. No caller's write tells it more.
    primary.stop("immediate");
    until("a read", || node.post(&node.operator, "job.list", json!({})).status == 200);
    until("the standby to show", || node.send("GET /healthz", &[], "").body.contains("read_only"));
    assert_eq!(node.health(), 503);
    standby.sql("SELECT pg_promote()");
    until("the promotion to show", || node.health() == 200);
}
