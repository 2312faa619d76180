//! Keys of scope `ledger`, across groups and nodes.

use std::sync::Barrier;

use serde_json::{Value, json};

use crate::groups::{finishes, start_runs, together};
use crate::nodes::nodes;
use crate::server::{Database, send};
use crate::support::{Harness, merged};

fn refund(order: usize) -> Value {
    merged(send(order), json!({ "rules": [{ "tool": "send", "effect": "once", "scope": "ledger" }] }))
}

/// Asks until it has the order's receipt, and returns that with whether it executed the call itself.
fn settle(run: &mut Harness, order: usize, receipt: usize) -> (bool, Value) {
    loop {
        let mut begun = run.begin(&refund(order));
        match begun["verdict"].as_str().unwrap() {
            "execute" => {
                run.finish(&begun, "succeeded", json!({ "result": receipt }));
                return (true, receipt.into());
            }
            "replay" => return (false, begun["result"].take()),
            _ => assert_eq!(begun["reason"], "running", "{begun}"),
        }
        let wait = json!({ "idempotency_key": begun["idempotency_key"], "wait_ms": 60_000 });
        assert_eq!(run.ask("call.wait", wait).unwrap()["decided"], true);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn sixteen_processes_on_two_nodes_give_each_key_one_effect() {
    const ORDERS: usize = 41;
    let database = Database::new();
    let nodes = nodes(&database);
    let spaces: Vec<_> = (0..16).map(|worker| nodes[worker % 2].client(&nodes[0].operator)).collect();
    let runs: Vec<_> = spaces.iter().map(|space| space.start(json!({}))).collect();
    let barrier = &Barrier::new(runs.len());
    let work = |(worker, mut run): (usize, Harness)| {
        barrier.wait();
        // First all ask for one key. Then each takes the others in an order of its own, as 41 is prime.
        let orders = (0..ORDERS).map(|step| step * (worker * 5 % 40 + 1) % ORDERS);
        let mut seen: Vec<_> = orders.map(|order| (order, settle(&mut run, order, worker))).collect();
        run.end("succeeded").unwrap();
        seen.sort_by_key(|&(order, _)| order);
        seen
    };
    let seen: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = runs.into_iter().enumerate().map(|one| scope.spawn(move || work(one))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    for order in 0..ORDERS {
        let answers = || seen.iter().map(|of_worker| &of_worker[order].1);
        assert_eq!(answers().filter(|(executed, _)| *executed).count(), 1, "order {order}");
        assert!(answers().all(|(_, receipt)| *receipt == seen[0][order].1.1), "order {order}");
    }
    assert_eq!(database.sql("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"), "0");
    database.space().ledger(&["verify"]).exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_member_sees_the_owner_that_an_earlier_member_of_its_group_made() {
    let database = Database::new();
    let space = database.space();
    let mut harness = space.rpc();
    let runs = start_runs(&mut harness, 4);
    // The first round finds no scope in the cache, and fetches its rows in another way.
    for round in [0, 10] {
        let ask = |(run, order): (&Value, usize)| ("call.begin", merged(refund(round + order), run.clone()));
        let requests: Vec<_> = runs.iter().zip([1, 2, 1, 2]).map(ask).collect();
        let begun = together(&mut harness, &requests);
        assert_eq!(Vec::from_iter(begun.iter().map(|one| &one["verdict"])), ["execute", "execute", "hold", "hold"]);
        together(&mut harness, &finishes(&runs[..2], &begun[..2], Value::from));
        let again = together(&mut harness, &requests[2..]);
        assert_eq!([&again[0]["result"], &again[1]["result"]], [0, 1]);
    }
    assert_eq!(database.sql("SELECT count(DISTINCT xmin::text) FROM events WHERE type = 'call.begin'"), "2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_locked_key_holds_up_only_those_who_ask_for_it() {
    let database = Database::new();
    let [node, _] = nodes(&database);
    let ask = |job: &str, order| node.in_new_run(&node.operator, json!({ "job": job }), refund(order));
    node.ask("call.begin", ask("owner", 1));
    let (second, other) = (ask("second", 1), ask("other", 2));
    // As an owner looks to others until its commit: the key is locked, and has no row.
    database.sql("CREATE TABLE unseen AS SELECT * FROM shared_keys; DELETE FROM shared_keys");
    let held =
        database.hold("SELECT pg_advisory_xact_lock(('x' || encode(digest, 'hex'))::bit(64)::bigint) FROM unseen");
    let waiting = node.begin_post(&node.operator, "call.begin", &second);
    database.await_waiters(1);
    assert_eq!(node.ask("call.begin", other)["verdict"], "execute");
    held.commit_after("INSERT INTO shared_keys SELECT * FROM unseen");
    assert_eq!(waiting.answer().ok()["reason"], "running");
}
