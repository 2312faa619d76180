//! What would be too large to load or to read back is refused at once.

use serde_json::json;

use crate::support::Space;

#[test]
fn a_config_that_fits_only_without_its_goal_is_refused_and_leaves_nothing() {
    let space = Space::sqlite();
    let (mut harness, config) = (space.rpc(), "x".repeat((64 << 20) - 2));
    let params = format!(r#"{{"job": "{}", "goal": "{}", "config": "{config}"}}"#, space.job, "g".repeat(100));
    let answer = harness.ask_raw("run.start", &params);
    assert!(answer.contains("too_large") && answer.contains("together"), "{answer:.300}");
    assert_eq!(harness.ask("job.list", json!({})).unwrap()["jobs"], json!([]));
}

#[test]
fn rules_and_plans_past_their_limits_are_refused_unparsed() {
    let space = Space::sqlite();
    // None of these is valid, so only a refusal before parsing names the size.
    space.write("plan.toml", "[".repeat((4 << 20) + 1));
    space.ledger(&["run", "job", "--plan", "plan.toml"]).says("larger than 4194304 bytes");
    let rules = json!({ "job": "job", "rules": [{ "unknown": "x".repeat(4 << 20) }] });
    assert_eq!(space.refusal(rules), "too_large");
    space.write("ledger.toml", "[".repeat((1 << 20) + 1));
    space.ledger(&["run", "job", "--", "touch", "ran"]).says("larger than 1048576 bytes");
    assert!(!space.path("ran").exists());

    let rule = |number| {
        format!("[[rule]]\ntool = \"customer_{number}_send_*\"\neffect = \"once\"\nkey_fields = [\"invoice\"]\n")
    };
    space.write("ledger.toml", (0..10_000).map(rule).collect::<String>());
    space.ledger(&["run", "job", "--", "true"]).exits(0);
}
