//! A ledger and a bundle in format 1. Every later release must open and resume them: never write them again.

use std::path::PathBuf;

use serde_json::json;
use tool_ledger::client::{Home, Settings, Use};
use tool_ledger::ops::{Context, LedgerVerify};
use tool_ledger::{Action, CallError, Effect, Ledger, RunStart};

pub fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/format-1", name].iter().collect()
}

const MAIL_KEY: &str = "3478995f7e11891295d760d7f50e2d2a394db5058de461a182b0b6ee52d829e0";
const CHARGE_KEY: &str = "72a773003c84d39babf19ea63ff97eed0b3aca6c8152aa267a418a0d30cf348d";
const NEXT_KEY: &str = "3439dc5806a3843f7f1566aa6ca979db5c16ad232b72594c1fd27ecd1f930377";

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
