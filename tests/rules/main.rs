//! The rules, through `ledger rpc` and the command line. They hold on every store.

#[path = "../support/mod.rs"]
mod support;

#[test]
fn a_resumed_run_replays() {
    let space = support::Space::new();
    let call = serde_json::json!({"tool": "send", "args": {}});
    let mut first = space.start(serde_json::json!({}));
    first.succeed(&call, 1);
    first.crash();
    assert_eq!(space.start(serde_json::json!({})).receipt(&call), 1);
}
