//! Approvals by a condition, their expiry, and what the approver sees.

use std::time::Duration;

use serde_json::json;

use crate::support::{Space, merged};
use crate::{call, none};

#[test]
fn only_a_call_that_meets_the_condition_waits_and_the_rest_of_the_rule_always_applies() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'refund'\neffect = 'once'\napproval = { cents = { gt = 10000 } }");
    let mut run = space.start(none());
    run.succeed(&call("refund", json!({ "cents": 900 })), 1);
    run.receipt(&call("refund", json!({ "cents": 900 })));
    for (cents, why) in [(json!(10001), r#"{"gt":10000}"#), (json!("lots"), "cannot be compared")] {
        let message = run.begin(&call("refund", json!({ "cents": cents })))["message"].take();
        assert!(message.as_str().unwrap().contains(why), "{message}");
    }
}

#[test]
fn an_unanswered_approval_becomes_a_denial() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'refund'\napproval = true\napproval_ttl = '300ms'");
    let mut run = space.start(none());
    let [asked_again, swept] = [1, 2].map(|order| call("refund", json!(order)));
    let waiting = run.begin(&asked_again);
    run.begin(&swept);
    std::thread::sleep(Duration::from_millis(310));
    assert_eq!(run.resolve(&waiting, "approve", none()).unwrap_err(), "wrong_status");
    assert_eq!(
        run.ask("call.wait", json!({ "idempotency_key": waiting["idempotency_key"] })).unwrap()["decided"],
        true
    );
    assert_eq!(run.begin(&asked_again)["status"], "failed");
    crate::recovery::sweep(&mut run);
    let rules: Vec<_> = space.calls(Some("failed")).iter().map(|call| call["decision"]["rule"].clone()).collect();
    assert_eq!(rules, ["approval_ttl", "approval_ttl"]);
    assert_eq!(run.begin(&swept)["status"], "failed");
}

#[test]
fn the_callers_own_secret_fields_hide_nothing_from_the_approver() {
    let space = Space::new();
    space.write("ledger.toml", "[[rule]]\ntool = 'pay'\napproval = true\nsecret_fields = ['pin']");
    let own_rule = json!({ "rules": [{ "tool": "pay", "secret_fields": ["cents"] }] });
    let pay = merged(call("pay", json!({ "cents": 987_654_321, "pin": "PIN-MARKER" })), own_rule);
    let mut run = space.start(none());
    let waiting = run.begin(&pay);
    let key = waiting["idempotency_key"].as_str().unwrap();
    let revealed = space.ledger(&["query", key, "--reveal"]).says("987654321");
    let masked = [space.ledger(&["query", key]), space.ledger(&["packet", &space.job])];
    assert!(!revealed.stdout.contains("PIN-MARKER") && masked.iter().all(|shown| !shown.stdout.contains("987654321")));
    run.resolve(&waiting, "approve", none()).unwrap();
    run.execute(&pay);
    space.ledger(&["verify", &space.job]).exits(0);
}
