//! The job in the fixtures of format 1. Every later release must open and resume them: never write them again.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::path::{Path, PathBuf};

use serde_json::json;
use tool_ledger::ops::LedgerVerify;
use tool_ledger::{Action, CallError, Effect, Ledger, RunStart};

pub fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/format-1", name].iter().collect()
}

/// What the release that wrote a fixture reported for it.
pub struct Pins {
    pub head: &'static str,
    mail_key: &'static str,
    charge_key: &'static str,
    /// The key that it gave to the next new call.
    next_key: &'static str,
}

/// Of `ledger.db`, and of `job.bundle.jsonl`, which was exported from it.
pub const SQLITE: Pins = Pins {
    head: "3664606e4528d398af548799a2b2d4bf531eb98e137bfc2b17b4a82e841f96be",
    mail_key: "1c7a291cb01024fbda5e015653454aaf6cc827572ae32e5bdf0a15be98652adc",
    charge_key: "f9fdf038827a9d8e459793b6947d7b98150ccdf2164f37f444afb52db77a69f5",
    next_key: "420a94ddeee8dc615c5c70d444d0ada97a81aec21590bd6cb307ecb7832e13eb",
};

/// Of `postgres.sql`.
pub const POSTGRES: Pins = Pins {
    head: "699bca0a5da88c1309d63d193bdeaf8cdbf264a20fa5dff38650783eadd52b45",
    mail_key: "70333044721920200f67f18ad84a73ef0400f301800751c26002fc5c644443b6",
    charge_key: "cdd709c80f8733082780e82cde4ca888baa9baa9ad5a58c0907875caacac1f03",
    next_key: "9cf0fc819a06569d6e1f44c5556e80f5f93302007b6e13ac39175112e0e3a2ab",
};

fn verify(ledger: &Ledger, head: &str) {
    let heads = vec![head.parse().unwrap()];
    let verified = ledger.request(LedgerVerify { heads: heads.clone(), ..LedgerVerify::default() }).unwrap();
    assert!(verified.faults.is_empty(), "{verified:?}");
    assert_eq!(verified.found, heads, "the old head is in the chain");
}

pub fn verify_and_resume(ledger: &Ledger, workspace: &Path, pins: &Pins) {
    verify(ledger, pins.head);
    let start = RunStart {
        from: Some("checkpoint".into()),
        workspace: workspace.to_str().map(Into::into),
        config: Some(json!({ "model": "a" }).into()),
        ..RunStart::new("pinned")
    };
    let run = ledger.start(start).unwrap();
    assert_eq!(run.state().unwrap(), Some(json!({ "ticks": 1 })));
    assert_eq!(std::fs::read_to_string(workspace.join("report.txt")).unwrap(), "figures\n");
    assert_eq!(run.call::<u32>("tick", &json!({}), |_| unreachable!()).unwrap(), 2);
    let mail = run
        .tool("send")
        .effect(Effect::Once)
        .receipt::<String>(&json!({ "to": "zoë", "n": 1.0 }), |_| unreachable!())
        .unwrap();
    assert_eq!((mail.key.to_string(), mail.value.len()), (pins.mail_key.to_owned(), 20_000));
    let charge = || {
        run.tool("charge").key("order-7").call(&json!({ "cents": 500 }), |call| Ok(call.idempotency_key.to_string()))
    };
    let Err(CallError::Held { key, .. }) = charge() else { panic!("the cut-off charge is held") };
    ledger.resolve(key, Action::Rerun, "not on the statement", None).unwrap();
    assert_eq!(charge().unwrap(), pins.charge_key);
    assert_eq!(run.call("tick", &json!({}), |call| Ok(call.idempotency_key.to_string())).unwrap(), pins.next_key);
    run.succeed().unwrap();
    verify(ledger, pins.head);
}

/// The head of `nested.db` and of `nested.bundle.jsonl`.
pub const NESTED_IN_SQLITE: &str = "20073a3cad56960bd6b67f5322f3e1e4c6e671e30c309eda15ad732ecc6527ae";
/// The head of `nested.sql`.
pub const NESTED_IN_POSTGRES: &str = "1f09d67fb253e630b3ec217af374905906736c28fad137f6c10d8c49f9ebf99c";

/// The released Python client wrote this job: `order` called `mail` and `reserve`, which called `log`.
pub fn verify_and_resume_nested(ledger: &Ledger, workspace: &Path, head: &str) {
    verify(ledger, head);
    let run =
        ledger.start(RunStart { workspace: workspace.to_str().map(Into::into), ..RunStart::new("nested") }).unwrap();
    let order = run.call::<Vec<String>>("order", &json!({ "item": "lamp" }), |_| unreachable!());
    assert_eq!(order.unwrap(), ["reserved", "mailed inside"]);
    // The replay has accounted for the inner calls. So an equal call gets no receipt of theirs, and another no hold.
    for (tool, args) in [("mail", json!({ "to": "ana" })), ("log", json!({ "line": "done" }))] {
        assert_eq!(run.call(tool, &args, |_| Ok("executed".to_owned())).unwrap(), "executed");
    }
    run.succeed().unwrap();
    verify(ledger, head);
}

/// The statements with which the first release starts an operation.
pub const FIRST_STATEMENTS: [&str; 3] = [
    "SELECT id, job, status, updated_at, state FROM jobs WHERE job = 'pinned'",
    "SELECT id, job, status, updated_at, state FROM jobs WHERE id = (SELECT id >> 32 FROM runs WHERE run_id = 'none')",
    "INSERT INTO jobs (job, status, updated_at, state) SELECT CAST('new' AS TEXT), 'running', 0, '{}'
     WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE job = 'new') ON CONFLICT (job) DO NOTHING",
];
