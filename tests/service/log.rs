//! The service's log, which a thread of its own folds into the ledger's file.

use serde_json::{Value, json};

use crate::rig::Service;
use crate::support::{merged, until};

#[test]
fn the_log_starts_over_before_it_is_full_and_a_kill_loses_nothing_of_it() {
    let mut service = Service::start(&[]);
    let run = service.in_new_run(&service.operator, json!({ "job": "long" }), json!({}));
    let call = |number: usize| {
        let id = merged(run.clone(), json!({ "call_id": number.to_string() }));
        let finish = json!({ "status": "succeeded", "result": format!("{number}{}", "x".repeat(150_000)) });
        [("call.begin", json!({ "tool": "put", "args": number })), ("call.finish", finish)]
            .map(|(method, params)| json!({ "method": method, "params": merged(params, id.clone()) }))
    };
    let log = service.space.path(".ledger/runtime_state.db-wal");
    // Bytes 12 to 15 of the log count how often it has started over.
    let laps =
        || std::io::Read::bytes(std::io::BufReader::new(std::fs::File::open(&log).unwrap())).nth(15).unwrap().unwrap();
    let (laps_at_start, mut calls) = (laps(), 0);
    until("the log to start over", || {
        let requests: Value = (calls..calls + 5).flat_map(call).collect();
        service.ask("batch", json!({ "requests": requests }));
        calls += 5;
        laps() != laps_at_start
    });
    // SQLite's own limit, for when the thread fails, lies at 134 MB.
    assert!((33_000_000..130_000_000).contains(&log.metadata().unwrap().len()));
    service.process.kill();
    assert_eq!(service.space.json(&["status", "long"])["counts"]["succeeded"], calls);
    service.space.ledger(&["verify"]).exits(0);
}
