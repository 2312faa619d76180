//! What one conversation leaves in doubt guards every other conversation of the project.

use serde_json::json;

use crate::agent::*;
use crate::support::{Space, merged};

const LEFT: &str = "Other conversations in this project";

fn after_a_cut_off_payment(policy: &str) -> Agent {
    let mut agent = Agent::start("claude");
    agent.space.write("ledger.toml", policy);
    agent.begin(PAY);
    agent
}

#[test]
fn a_new_conversation_of_any_harness_is_told_once_and_held() {
    let mut agent = after_a_cut_off_payment("");
    for harness in HARNESSES {
        let told = agent.open(harness, None).unwrap();
        assert!(told.contains(LEFT) && told.contains(PAY) && told.contains(" adopt "), "{told}");
        assert_eq!(agent.prompt(), None);
        agent.denied(PAY, DOUBT);
        agent.denied(PAY, DOUBT);
        agent.run(MAIL);
        agent.denied("pay --to=ana", WARNING);
        agent.run("pay --to=ana");
        agent.run("pay --to=bo");
        assert_eq!(agent.stop(), None);
    }
}

#[test]
fn a_fork_is_told_and_a_live_conversations_call_is_its_own() {
    let mut agent = after_a_cut_off_payment("");
    let first = std::mem::replace(&mut agent.session, uuid::Uuid::new_v4().to_string());
    assert_eq!(agent.context("SessionStart.fork"), None);
    agent.run(PAY);
    assert!(agent.open("claude", Some(&format!("{first}-fork"))).unwrap().contains(PAY));
}

#[test]
fn a_payment_that_did_not_happen_is_made_once_in_all() {
    let mut agent = after_a_cut_off_payment("");
    let first = agent.session.clone();
    agent.open("claude", None);
    let reason = agent.denied(PAY, DOUBT);
    agent.space.sh(offered(&reason, "It did not:")).exits(0);
    agent.run(PAY);
    let told = agent.open("claude", Some(&first)).unwrap();
    assert!(told.contains("has made it instead") && !told.contains("still owed"), "{told}");
    assert_eq!((agent.statuses(), agent.stop()), (vec![json!("skipped")], None));
    agent.denied(PAY, "has made it instead");
}

#[test]
fn a_payment_that_happened_gives_its_receipt_and_then_guards_nothing() {
    for (policy, receipts) in [("", 1), ("[[rule]]\ncommand = 'pay *'\neffect = 'once'", 3)] {
        let mut agent = after_a_cut_off_payment(policy);
        let told = agent.open("codex", None).unwrap();
        agent.space.sh(offered(&told, "It happened:")).exits(0);
        (0..receipts).for_each(|_| _ = agent.denied(PAY, RECEIPT));
        agent.run(if receipts == 1 { PAY } else { MAIL });
        assert_eq!(agent.open("claude", None), None);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_that_outlives_its_conversation_is_waited_for() {
    const SLOW: &str = "sleep 600; pay ana";
    let mut agent = Agent::start_in("claude", Space::sqlite());
    agent.begin(SLOW);
    let key = agent.column("idempotency_key")[0].as_str().unwrap().to_owned();
    let mut command = agent.space.program("sh", &["-c", SLOW]);
    let mut survivor = agent.space.spawn(command.env("CLAUDE_CODE_SESSION_ID", &agent.session));
    assert!(agent.open("claude", None).unwrap().contains("is still running"));
    agent.denied(SLOW, "has been running since");
    assert!(
        agent.space.ledger(&["resolve", &key, "rerun", "--reason", "no sign yet"]).stderr.contains("still running")
    );
    survivor.kill();
    agent.denied(SLOW, DOUBT);
}

#[test]
fn a_secret_in_a_call_hides_no_repeat() {
    let mut agent = Agent::start("claude");
    agent.space.write("ledger.toml", "[[rule]]\ntool = 'mcp__s__pay'\nsecret_fields = ['card']");
    let call = agent.call("mcp__s__pay", json!({ "order": 1, "card": "4111 1111 1111 1111" }));
    agent.allow(call.clone());
    agent.begin("pay --password=hunter2hunter2 ana");
    assert!(!agent.open("claude", None).unwrap().contains("hunter2"));
    agent.denied("pay --password=rotated-since ana", DOUBT);
    assert!(agent.before(&call).unwrap().contains(DOUBT));
}

#[test]
fn a_once_call_in_doubt_holds_its_program_in_any_words() {
    let mut agent = after_a_cut_off_payment("[[rule]]\ncommand = 'pay *'\neffect = 'once'");
    agent.open("claude", None);
    (0..2).for_each(|_| _ = agent.denied("pay --to=ana", "must never run twice"));
}

#[test]
fn the_rule_of_a_call_settles_it_for_a_new_conversation_too() {
    let mut agent = after_a_cut_off_payment("[[rule]]\ncommand = 'pay *'\nprobe = 'echo yes'");
    agent.open("claude", None);
    agent.denied(PAY, RECEIPT);
    let mut agent = after_a_cut_off_payment("[[rule]]\ncommand = 'pay *'\non_interrupt = 'rerun'");
    agent.open("claude", None);
    agent.run(PAY);
}

#[test]
fn a_stopped_command_is_denied_once_in_a_cleared_conversation() {
    let mut agent = after_a_cut_off_payment("");
    agent.send("SessionEnd", json!({ "reason": "clear" }));
    agent.open("claude", None);
    agent.run("pay --to bo");
    agent.denied(PAY, STOPPED);
    agent.run(PAY);
    agent.exit();
    assert_eq!(agent.open("claude", None), None);
    agent.run(PAY);
}

#[test]
fn an_mcp_error_that_proves_nothing_holds_the_same_call_in_another_harness() {
    let mut agent = Agent::start("claude");
    let call = agent.call("mcp__s__pay", json!({ "order": 1 }));
    agent.allow(call.clone());
    agent.send("PostToolUseFailure.mcp", call);
    assert_eq!(agent.open("gemini", None), None);
    let [same, other] =
        [1, 2].map(|order| agent.call("mcp_s_pay", json!({ "order": order, "wait_for_previous": true })));
    assert!(agent.before(&same).unwrap().contains("may have taken effect"));
    agent.allow(other);
}

#[test]
fn edits_builds_and_other_projects_guard_nothing() {
    let mut agent = Agent::start_in("claude", Space::sqlite());
    let edit = agent.call("Edit", json!({ "file_path": "a" }));
    agent.allow(edit.clone());
    agent.begin("npm run dev");
    assert_eq!(agent.open("claude", None), None);
    agent.run("npm run dev");
    agent.allow(merged(edit, json!({ "tool_use_id": "another" })));
    agent.begin(PAY);

    let mut elsewhere = Space::sqlite();
    elsewhere.env.push(("LEDGER_DB".into(), agent.space.db().display().to_string()));
    agent.relaunch();
    Agent::start_in("claude", elsewhere).run(PAY);
}

#[test]
fn going_ahead_after_a_warning_is_the_models_recorded_decision() {
    let mut agent = after_a_cut_off_payment("");
    let key = agent.column("idempotency_key").remove(0);
    agent.open("codex", None);
    agent.denied("pay --to=ana", WARNING);
    agent.run("pay --to=ana");
    agent.run("pay --to=bo");
    let [decision] = &agent.job()["decisions"].as_array().unwrap().clone()[..] else { panic!("not one decision") };
    assert_eq!((&decision["action"], &decision["decider"]), (&json!("proceed"), &json!("model")));
    assert!(decision["reason"].as_str().unwrap().contains(&key.as_str().unwrap()[..8]), "{decision}");
}
