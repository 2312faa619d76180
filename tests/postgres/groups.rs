//! Calls of several jobs in one transaction.

use serde_json::{Value, json};

use crate::nodes::node;
use crate::server::{Database, send};
use crate::support::{Harness, merged};

/// Sends the requests in one write, so that they arrive together. Gives each result, or its error's code.
pub fn together(harness: &mut Harness, requests: &[(&str, Value)]) -> Vec<Value> {
    let line = |(method, params): &(&str, Value)| {
        format!("{}\n", json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }))
    };
    harness.write(requests.iter().map(line).collect::<String>().as_bytes());
    let answer = |_| {
        let answer: Value = serde_json::from_str(&harness.read_line()).unwrap();
        answer.get("result").unwrap_or(&answer["error"]["data"]["code"]).clone()
    };
    requests.iter().map(answer).collect()
}

pub fn start_runs(harness: &mut Harness, count: usize) -> Vec<Value> {
    let start = |number| json!({ "job": format!("job{number}"), "takeover": true, "lease_s": 86_400 });
    (0..count).map(|number| json!({ "run_id": harness.ask("run.start", start(number)).unwrap()["run_id"] })).collect()
}

pub fn begins(runs: &[Value], number: usize) -> Vec<(&'static str, Value)> {
    runs.iter().map(|run| ("call.begin", merged(send(number), run.clone()))).collect()
}

pub fn finishes(runs: &[Value], begun: &[Value], result: impl Fn(usize) -> Value) -> Vec<(&'static str, Value)> {
    let finish = |(index, (run, begun)): (usize, (&Value, &Value))| {
        let outcome =
            json!({ "idempotency_key": begun["idempotency_key"], "status": "succeeded", "result": result(index) });
        ("call.finish", merged(outcome, run.clone()))
    };
    runs.iter().zip(begun).enumerate().map(finish).collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn calls_that_share_a_commit_each_get_their_own_answer() {
    let database = Database::new();
    let space = database.space();
    let mut harness = space.rpc();
    let runs = start_runs(&mut harness, 6);
    let mut requests = begins(&runs, 1);
    requests.insert(2, ("call.begin", merged(send(1), json!({ "run_id": "unknown" }))));
    let mut begun = together(&mut harness, &requests);
    assert_eq!(begun.remove(2), "not_found");
    together(&mut harness, &finishes(&runs, &begun, Value::from));
    let commits = "SELECT count(DISTINCT xmin::text) FROM events WHERE type IN ('call.begin', 'call.finish')";
    assert_eq!(database.sql(commits), "3", "the begins before and after the unknown run, and the finishes");

    let resumed = start_runs(&mut harness, 6);
    let mut requests = begins(&resumed, 1);
    requests.extend(begins(&runs[..1], 2));
    let answers = together(&mut harness, &requests);
    assert_eq!(Value::from_iter(answers[..6].iter().map(|answer| answer["result"].clone())), json!([0, 1, 2, 3, 4, 5]));
    assert_eq!(answers[6], "run_not_live");
    space.ledger(&["verify"]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_write_that_the_server_rejects_fails_no_other_of_its_group() {
    let database = Database::new();
    let space = database.space();
    let mut harness = space.rpc();
    let runs = start_runs(&mut harness, 3);
    database.sql("ALTER TABLE events ADD CHECK (payload NOT LIKE '%poison%')");
    let begun = together(&mut harness, &begins(&runs, 1));
    let answers = together(&mut harness, &finishes(&runs, &begun, |index| ["fine", "poison", "fine"][index].into()));
    assert_eq!([&answers[0]["status"], &answers[1], &answers[2]["status"]], ["succeeded", "damaged", "succeeded"]);
    assert_eq!(database.sql("SELECT count(*) FROM events WHERE type = 'call.finish'"), "2");
    space.ledger(&["verify"]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn requests_that_wait_for_one_job_hold_up_no_write_of_another() {
    let database = Database::new();
    let node = node(&database, "?pool_size=2");
    let [locked, free] = ["locked", "free"].map(|job| node.in_new_run(&node.operator, json!({ "job": job }), send(1)));
    let held = database.hold("SELECT FROM job_headers WHERE job = 'locked' FOR UPDATE");
    let waiting = [(); 4].map(|()| node.begin_post(&node.operator, "call.begin", &locked));
    node.until_queued(4);
    database.await_waiters(1);
    node.ask("run.update", json!({ "run_id": free["run_id"] }));
    assert_eq!(node.ask("call.begin", free)["verdict"], "execute");
    held.release();
    waiting.into_iter().for_each(|one| assert_eq!(one.answer().ok()["verdict"], "execute"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn of_one_jobs_identical_calls_that_arrive_together_one_executes() {
    let database = Database::new();
    let node = node(&database, "");
    let once = node.in_new_run(&node.operator, json!({ "job": "one" }), merged(send(1), json!({ "effect": "once" })));
    // Stops both groups, so that the rest of the requests gather behind them.
    let held = database.hold("LOCK runs");
    let pending: Vec<_> = (0..20).map(|_| node.begin_post(&node.operator, "call.begin", &once)).collect();
    node.until_queued(20);
    held.release();
    let executed = pending.into_iter().map(|one| one.answer().ok()).filter(|begun| begun["verdict"] == "execute");
    assert_eq!(executed.count(), 1);
    node.space.ledger(&["verify"]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_refused_member_leaves_none_of_the_writes_that_it_had_sent() {
    let database = Database::new();
    let space = database.space();
    let mut harness = space.rpc();
    let runs = start_runs(&mut harness, 3);
    let pay = |cents: u32| json!({ "tool": "pay", "key": "order", "args": { "cents": cents } });
    harness.ask("call.begin", merged(pay(1), runs[1].clone())).unwrap();
    // Now its next begin adds the tool again, and then reads the first call, which conflicts.
    database.sql("DELETE FROM tools");
    let requests: Vec<_> = runs.iter().map(|run| ("call.begin", merged(pay(2), run.clone()))).collect();
    let answers = together(&mut harness, &requests);
    assert_eq!([&answers[0]["verdict"], &answers[1], &answers[2]["verdict"]], ["execute", "key_conflict", "execute"]);
    assert_eq!(database.sql("SELECT job FROM tools JOIN job_headers ON id = job_id ORDER BY job"), "job0\njob2");
}
