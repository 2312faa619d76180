//! A ledger and a bundle in format 1. Every later release must open and resume them: never write them again.

use std::path::PathBuf;

use ledger_client::{Home, Settings, Use};
use serde_json::json;
use tool_ledger::ops::{Context, LedgerVerify};
use tool_ledger::{Action, CallError, Effect, Ledger, RunStart};

pub fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/format-1", name].iter().collect()
}

const MAIL_KEY: &str = "1c7a291cb01024fbda5e015653454aaf6cc827572ae32e5bdf0a15be98652adc";
const CHARGE_KEY: &str = "f9fdf038827a9d8e459793b6947d7b98150ccdf2164f37f444afb52db77a69f5";
const NEXT_KEY: &str = "420a94ddeee8dc615c5c70d444d0ada97a81aec21590bd6cb307ecb7832e13eb";

fn resume(ledger: &Ledger, workspace: &tempfile::TempDir) {
    assert!(ledger.request(LedgerVerify::default()).unwrap().faults.is_empty());
    let start = RunStart {
        from: Some("checkpoint".into()),
        workspace: workspace.path().to_str().map(Into::into),
        config: Some(json!({ "model": "a" }).into()),
        ..RunStart::new("pinned")
    };
    let run = ledger.start(start).unwrap();
    assert_eq!(run.state().unwrap(), Some(json!({ "ticks": 1 })));
    assert_eq!(std::fs::read_to_string(workspace.path().join("report.txt")).unwrap(), "figures\n");
    assert_eq!(run.call::<u32>("tick", &json!({}), |_| unreachable!()).unwrap(), 2);
    let mail = run
        .tool("send")
        .effect(Effect::Once)
        .receipt::<String>(&json!({ "to": "zoë", "n": 1.0 }), |_| unreachable!())
        .unwrap();
    assert_eq!((mail.key.to_string(), mail.value.len()), (MAIL_KEY.to_owned(), 20_000));
    let charge = || {
        run.tool("charge").key("order-7").call(&json!({ "cents": 500 }), |call| Ok(call.idempotency_key.to_string()))
    };
    let Err(CallError::Held { key, .. }) = charge() else { panic!("the cut-off charge is held") };
    ledger.resolve(key, Action::Rerun, "not on the statement", None).unwrap();
    assert_eq!(charge().unwrap(), CHARGE_KEY);
    assert_eq!(run.call("tick", &json!({}), |call| Ok(call.idempotency_key.to_string())).unwrap(), NEXT_KEY);
    run.succeed().unwrap();
    assert!(ledger.request(LedgerVerify::default()).unwrap().faults.is_empty());
}

#[test]
fn a_ledger_of_format_1_opens_and_resumes() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(fixture("ledger.db"), folder.path().join("ledger.db")).unwrap();
    resume(&Ledger::open_with_db(folder.path().join(".ledger"), folder.path().join("ledger.db")).unwrap(), &folder);
}

#[test]
fn a_bundle_of_format_1_imports_and_resumes() {
    let folder = tempfile::tempdir().unwrap();
    let client = Settings::new(Home::at(folder.path().join(".ledger")).unwrap()).open(Use::Recording).unwrap();
    let bundle = std::fs::read(fixture("job.bundle.jsonl")).unwrap();
    client.backend().import(&Context::default(), folder.path().to_str().unwrap(), &mut &bundle[..]).unwrap();
    resume(&client.into(), &folder);
}
