//! Several `ledger serve` nodes on one database.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::scope;

use serde_json::json;

use crate::rig::Service;
use crate::server::{Database, Server, send};
use crate::support::{Space, actions, merged, until};

/// `parameters` are added to the database's address.
pub fn node(database: &Database, parameters: &str) -> Service {
    let token = database.space().ledger(&["token", "create", "--role", "operator"]).exits(0).stdout;
    let mut node = Service::start(&["--db", &format!("{}{parameters}", database.url)]);
    node.space.env.push(("LEDGER_DB".to_owned(), database.url.clone()));
    node.operator = token.trim().to_owned();
    node
}

/// Two nodes, which know the same operator.
pub fn nodes(database: &Database) -> [Service; 2] {
    let [first, mut second] = [(); 2].map(|()| node(database, ""));
    second.operator.clone_from(&first.operator);
    [first, second]
}

#[test]
#[ignore = "needs PostgreSQL"]
fn of_two_nodes_that_resume_one_job_one_wins() {
    let database = Database::new();
    let nodes = nodes(&database);
    let begin = nodes[0].in_new_run(&nodes[0].operator, json!({ "job": "race", "lease_s": 0.2 }), send(1));
    nodes[0].ask("call.begin", begin.clone());
    until("the lease to lapse", || nodes[1].ask("job.get", json!({ "job": "race" }))["status"] == "crashed");

    // Both requests are inside the database before either can act.
    let held = database.hold("SELECT FROM job_headers FOR UPDATE");
    let resume = json!({ "job": "race", "lease_s": 600 });
    let pending = nodes.each_ref().map(|node| node.begin_post(&node.operator, "run.start", &resume));
    database.await_waiters(2);
    held.release();
    let mut answers = pending.map(|pending| pending.answer());
    answers.sort_by_key(|answer| answer.status);
    answers[1].refused(409, "run_live");
    let started = answers[0].ok();
    assert_eq!(actions(&started), ["send:hold"]);
    for node in &nodes {
        node.post(&node.operator, "call.begin", &begin).refused(409, "run_not_live");
        let again = merged(send(1), json!({ "run_id": started["run_id"] }));
        assert_eq!(node.ask("call.begin", again)["verdict"], "hold");
    }
    assert_eq!(database.sql("SELECT count(*) FROM runs"), "2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_never_answers_from_what_it_saw_before_another_wrote() {
    let database = Database::new();
    let [first, second] = nodes(&database);
    let run = first.in_new_run(&first.operator, json!({ "job": "shared" }), json!({}));
    let once = |number| merged(merged(send(number), run.clone()), json!({ "effect": "once" }));
    for number in 0..6 {
        let (one, other) = if number % 3 == 0 { (&second, &first) } else { (&first, &second) };
        let begin = merged(once(number), json!({ "request_id": number.to_string() }));
        let begun = one.ask("call.begin", begin.clone());
        assert_eq!((&begun["verdict"], &other.ask("call.begin", begin)), (&json!("execute"), &begun));
        assert_eq!(one.ask("call.begin", once(number))["reason"], "running");
        let finish = json!({ "idempotency_key": begun["idempotency_key"], "status": "succeeded", "result": number });
        other.ask("call.finish", merged(finish, run.clone()));
        assert_eq!(one.ask("call.begin", once(number))["result"], number);
    }
    second.ask("run.start", json!({ "job": "shared", "takeover": true }));
    first.post(&first.operator, "call.begin", once(9)).refused(409, "run_not_live");
}

/// Runs a job in each space, and lets `disturb` act between stretches of their progress.
/// Every call must execute once, and every answer must be found again afterwards.
pub fn under_load(database: &Database, clients: Vec<Space>, disturb: impl FnOnce(&dyn Fn())) {
    let (stop, progress) = (AtomicBool::new(false), clients.iter().map(|_| AtomicUsize::new(0)).collect::<Vec<_>>());
    let counts = || progress.iter().map(|count| count.load(SeqCst)).collect::<Vec<_>>();
    scope(|threads| {
        for (client, count) in clients.iter().zip(&progress) {
            let (mut harness, stop) = (client.start(json!({})), &stop);
            threads.spawn(move || {
                while !stop.load(SeqCst) {
                    let number = count.load(SeqCst);
                    assert_eq!(harness.succeed(&send(number), number)["attempt"], 1);
                    count.store(number + 1, SeqCst);
                }
                harness.end("succeeded").unwrap();
            });
        }
        let let_all_advance = || {
            let before = counts();
            until("every job to advance", || counts().iter().zip(&before).all(|(now, before)| *now > before + 5));
        };
        let disturbed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            disturb(&let_all_advance);
            let_all_advance();
        }));
        stop.store(true, SeqCst);
        disturbed.unwrap();
    });
    let direct = database.space();
    for (client, count) in clients.iter().zip(counts()) {
        let mut resumed = direct.start(json!({ "job": client.job, "mode": "resume-only" }));
        (0..count).for_each(|number| assert_eq!(resumed.receipt(&send(number)), number));
    }
    let begins = database.sql("SELECT count(*) FROM events WHERE type = 'call.begin'");
    assert_eq!(begins, counts().iter().sum::<usize>().to_string());
    direct.ledger(&["verify"]).exits(0);
}

pub fn clients(nodes: &[Service]) -> Vec<Space> {
    nodes.iter().cycle().take(6).map(|node| node.client(&node.operator)).collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_killed_under_load_lose_nothing_and_repeat_nothing() {
    let database = Database::new();
    let mut nodes = nodes(&database);
    under_load(&database, clients(&nodes), |let_all_advance| {
        for turn in 0..4 {
            let_all_advance();
            nodes[turn % 2].process.kill();
            nodes[turn % 2].relaunch();
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_restarted_under_load_loses_nothing_and_repeats_nothing() {
    // Left to itself, this server would lose its last commits in a crash.
    let server = Server::create(&["synchronous_commit=off", "wal_writer_delay=10s"]);
    let database = server.database();
    let nodes = nodes(&database);
    under_load(&database, clients(&nodes), |let_all_advance| {
        for mode in ["fast", "immediate"] {
            let_all_advance();
            server.stop(mode);
            server.start();
        }
    });
}
