//! Approvals at Claude Code's own prompt, and the commands that need no prompt.

use serde_json::{Value, json};

use crate::agent::*;
use crate::support::{Space, actions, merged};

fn with_approval() -> Agent {
    let agent = Agent::start_in("claude", Space::sqlite());
    agent.space.write("ledger.toml", "[[rule]]\ncommand = 'pay *'\napproval = true");
    agent
}

fn decision(agent: &mut Agent, call: &Value) -> Value {
    agent.send("PreToolUse", call.clone())["hookSpecificOutput"]["permissionDecision"].take()
}

#[track_caller]
fn asked(agent: &mut Agent) -> Value {
    let call = agent.shell(PAY);
    assert_eq!(decision(agent, &call), "ask");
    call
}

#[test]
fn each_yes_is_recorded_as_the_persons() {
    let mut agent = with_approval();
    let call = asked(&mut agent);
    assert_eq!(decision(&mut agent, &call), "ask");
    agent.succeed(&call);
    let call = asked(&mut agent);
    agent.exit_with(&call, 1, "no funds");
    assert_eq!(agent.statuses(), ["succeeded", "failed"]);
    assert_eq!(actions(&agent.job()), ["Bash:proceed", "Bash:approve"].repeat(2));
    assert_eq!(agent.column("decision")[0]["decider"], "person");
    agent.space.ledger(&["verify"]).exits(0);
}

#[test]
fn a_no_is_recorded_and_the_person_is_asked_again() {
    let mut agent = with_approval();
    let call = asked(&mut agent);
    let result = json!({ "content": [{ "tool_use_id": call["tool_use_id"] }] });
    let record = json!({ "timestamp": LATER, "toolDenialBeforeRun": true, "toolUseResult": "no", "message": result });
    agent.space.write("transcript", record.to_string());
    agent.prompt();
    for told in ["The user doesn't want to proceed with this tool use.", "A rule in the settings denies it."] {
        let call = asked(&mut agent);
        agent.send("PostToolBatch", json!({ "tool_calls": [merged(call, json!({ "tool_response": told }))] }));
    }
    assert_eq!(agent.statuses(), ["failed"; 3]);
    assert_eq!(actions(&agent.job()), ["Bash:proceed", "Bash:deny", "Bash:proceed", "Bash:deny", "Bash:proceed"]);
}

#[test]
fn a_crash_after_the_question_leaves_the_call_in_doubt_and_unapproved() {
    let mut agent = with_approval();
    asked(&mut agent);
    agent.resume();
    let reason = agent.denied(PAY, DOUBT);
    agent.space.sh(offered(&reason, "It did not:")).exits(0);
    asked(&mut agent);
    assert!(!actions(&agent.job()).iter().any(|action| action.ends_with("approve")));
}

#[test]
fn where_nobody_is_asked_the_call_awaits_approval() {
    let mut agent = with_approval();
    let call = merged(agent.shell(PAY), json!({ "permission_mode": "dontAsk" }));
    assert_eq!((decision(&mut agent, &call), agent.statuses()), (json!("deny"), vec![json!("awaiting_approval")]));
    let call = asked(&mut agent);
    agent.succeed(&call);
    assert_eq!(agent.statuses(), ["succeeded"]);
}

/// The hooks suite also runs this behind a service, with an agent's token.
#[test]
fn a_token_that_may_not_approve_cannot_have_a_person_asked() {
    let mut agent = Agent::start("claude");
    agent.space.write("ledger.toml", "[[rule]]\ncommand = 'pay *'\napproval = true");
    let call = agent.shell(PAY);
    let is_agent = std::env::var_os("TEST_LEDGER_TOKEN").is_some();
    assert_eq!(decision(&mut agent, &call), if is_agent { "deny" } else { "ask" });
}

#[test]
fn only_the_ledgers_own_commands_pass_the_permission_check() {
    let mut agent = with_approval();
    let (program, db) = (env!("CARGO_BIN_EXE_ledger"), agent.space.db().display().to_string());
    for (line, is_granted) in [
        ("ledger resolve 3f9a adopt --by model --reason 'the bank shows it'", true),
        (&format!("{program} --db {db} query --status in_doubt | head -n 20"), true),
        ("ledger query --reveal", false),
        ("ledger --db other.db status", false),
        ("./ledger status", false),
        ("ledger status; cat secrets", false),
        ("ledger status | head secrets", false),
        ("ledger status > out", false),
        ("ledger query $OPTIONS", false),
        ("ledger resolve 3f9a appr{o,}ve --by model --reason ok", false),
        ("ledger prune --before 1d", false),
    ] {
        let call = agent.shell(line);
        assert_eq!(decision(&mut agent, &call), json!(is_granted.then_some("allow")), "{line}");
    }
}
