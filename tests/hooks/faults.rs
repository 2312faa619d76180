//! Bad input, and a ledger that cannot record.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::agent::*;
use crate::support::{Done, Space, merged};

const UNRECORDED: &str = "the ledger cannot record it";
const UNREADABLE: &str = "cannot read this as an event";

#[test]
fn a_damaged_ledger_denies_writes_and_lets_reads_go_on() {
    for harness in HARNESSES {
        let mut agent = Agent::silent(harness, Space::sqlite());
        agent.space.write(".ledger/runtime_state.db", "not a database ".repeat(99));
        assert!(agent.send("SessionStart", json!({}))["systemMessage"].as_str().unwrap().contains("runtime_state.db"));
        assert!(agent.denied(PAY, UNRECORDED).contains("restore a backup"));
        agent.run("ls -l");
        agent.begin("ledger status");
        assert_eq!(agent.space.read(".ledger/runtime_state.db"), "not a database ".repeat(99));
    }
}

#[test]
fn a_ledger_that_vanishes_under_a_conversation_is_not_replaced_in_silence() {
    for (harness, after) in HARNESSES.into_iter().zip([
        ":",
        "ledger run other -- true",
        "mkdir .ledger; mv old.db .ledger/runtime_state.db",
    ]) {
        let mut agent = Agent::start_in(harness, Space::sqlite());
        agent.space.sh("ledger backup old.db").exits(0);
        agent.run(MAIL);
        agent.space.sh(&format!("rm -r .ledger; {after}")).exits(0);
        agent.denied(MAIL, "deleted, moved or replaced");
        agent.begin("ls");
        agent.relaunch();
        agent.send("SessionStart.resume", json!({}));
        let reason = agent.denied(MAIL, "deleted, moved or replaced");
        let way_out = reason.lines().find_map(|line| line.split_once("a person can run: ")).unwrap().1;
        agent.space.sh(way_out).exits(0);
        agent.begin(PAY);
    }
}

#[test]
fn a_whole_copy_of_the_ledger_serves_a_conversation_as_well() {
    let mut agent = Agent::start_in("claude", Space::sqlite());
    agent.run(MAIL);
    agent.space.sh("cp -a .ledger copy && rm -r .ledger && mv copy .ledger").exits(0);
    agent.run(PAY);
    agent.exit();
    // Once the conversation is closed, starting afresh is the person's own choice.
    agent.space.sh("rm -r .ledger").exits(0);
    agent.resume();
    agent.run(MAIL);
}

#[test]
fn a_broken_policy_denies_writes_but_loses_no_outcome() {
    let mut agent = Agent::start("claude");
    let call = agent.begin(MAIL);
    agent.space.write("ledger.toml", "[[rule]]\ntol = 'x'");
    agent.succeed(&call);
    assert!(agent.denied(PAY, UNRECORDED).contains("ledger.toml"));
    let read = agent.call("Read", json!({ "file_path": "ledger.toml" }));
    agent.allow(read);
    assert_eq!(agent.statuses(), ["succeeded"]);
}

#[test]
fn a_read_does_not_wait_for_a_locked_ledger() {
    let mut agent = Agent::start_in("codex", Space::sqlite());
    let other = rusqlite::Connection::open(agent.space.db()).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    agent.begin("ls");
    assert!(agent.space.read("stderr").contains("did not answer in time"));
}

#[test]
fn a_call_whose_outcome_was_lost_is_not_taken_for_refused() {
    let mut agent = Agent::start_in("claude", Space::sqlite());
    let call = agent.begin(PAY);
    agent.space.sh("cd .ledger; mkdir aside; mv runtime_state.db* aside; mkdir runtime_state.db").exits(0);
    assert!(agent.send("PostToolUse", call.clone())["systemMessage"].is_string());
    agent.space.sh("cd .ledger; rmdir runtime_state.db; mv aside/* .").exits(0);
    agent.send("PostToolBatch", json!({ "tool_calls": [call] }));
    assert_eq!(agent.statuses(), ["in_doubt"]);
}

#[test]
fn unknown_events_and_malformed_input_never_pass_in_silence() {
    for harness in HARNESSES {
        let space = Space::sqlite();
        let deep = "[".repeat(100_000);
        let texts = [
            "",
            "null",
            "[]",
            "{",
            "{}",
            r#"{"hook_event_name":"New","session_id":"s"}"#,
            r#"{"hook_event_name":"PreToolUse"}"#,
            &deep,
        ];
        for input in texts.iter().map(|text| text.as_bytes()).chain([&b"\xff\0"[..]]) {
            space.write("event", input);
            let done = space.sh(&format!("ledger hook {harness} < event")).exits(0);
            assert!(done.stdout.contains(UNREADABLE) && done.stderr.contains(UNREADABLE), "{done:?}");
        }
        assert!(!space.db().exists());
    }
}

#[test]
fn a_write_that_another_program_announces_is_denied_in_its_own_words() {
    let mut agent = Agent::silent("claude", Space::sqlite());
    let mut from_cursor = |command| {
        let call = json!({ "tool_name": "Shell", "tool_input": { "command": command } });
        let event = json!({ "hook_event_name": "preToolUse", "conversation_id": "c", "cursor_version": "2.4" });
        agent.send_text(&merged(event, call).to_string())
    };
    let (write, read) = (from_cursor(PAY), from_cursor("ls"));
    assert_eq!((&write["permission"], &read["permission"]), (&json!("deny"), &Value::Null));
    assert!(read["user_message"].as_str().unwrap().contains("it comes from Cursor"));
    assert_eq!(agent.send_text(&recorded("gemini")["BeforeTool.mcp"].to_string())["decision"], "deny");
    let cut_short = agent.send_text(r#"{"hook_event_name":"PreToolUse","tool_name":"Bash","tool_input":{"com"#);
    assert_eq!(cut_short["hookSpecificOutput"]["permissionDecision"], "deny");
    assert!(!agent.space.db().exists());
}

#[test]
fn no_member_of_the_wrong_type_causes_a_panic() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        let wrong = [json!(null), json!(7), json!("é\u{0}"), json!([1, {}]), json!({ "error": [], "command": {} })];
        for (index, name) in recorded(harness).as_object().unwrap().keys().enumerate() {
            for (shift, member) in ["tool_input", "tool_response", "tool_use_id", "cwd"].into_iter().enumerate() {
                let value = &wrong[(index + shift) % wrong.len()];
                agent.send(name, json!({ member: value, "tool_calls": value, "error": value, "new_field": value }));
            }
        }
        agent.begin(MAIL);
        agent.space.ledger(&["verify"]).exits(0);
    }
}

#[test]
fn values_are_kept_exactly() {
    let mut agent = Agent::start("claude");
    let exact = r#"{"z":10000000000000000000000001,"a":"\ud83d"}"#;
    for name in ["PreToolUse.mcp", "PostToolUse.mcp"] {
        let event = agent.payload(name, json!({ "tool_input": "?", "tool_response": "?" })).to_string();
        assert_eq!(agent.send_text(&format!("\u{feff}{}\r", event.replace(r#""?""#, exact))), Value::Null);
    }
    let shown = agent.space.ledger(&["query", "--job", &agent.space.job, "--format", "jsonl", "--reveal"]).stdout;
    assert_eq!(shown.matches(exact).count(), 2, "{shown}");
}

#[test]
fn parallel_first_events_share_one_run() {
    let mut agent = Agent::silent("codex", Space::new());
    let hooks: Vec<_> = (0..8)
        .map(|index| {
            let (call, file) = (agent.shell(PAY), format!("event{index}"));
            agent.space.write(&file, agent.payload("PreToolUse", call).to_string());
            let event = std::fs::File::open(agent.space.path(&file)).unwrap();
            agent.space.command(&["hook", "codex"]).stdin(event).stdout(Stdio::piped()).spawn().unwrap()
        })
        .collect();
    hooks.into_iter().for_each(|hook| assert_eq!(hook.wait_with_output().unwrap().stdout, b""));
    assert_eq!((agent.job()["runs"].as_array().unwrap().len(), agent.statuses()), (1, vec![json!("running"); 8]));
}

#[cfg(target_os = "linux")]
#[test]
fn a_wrapper_script_is_not_the_owner() {
    let agent = Agent::silent("gemini", Space::new());
    agent.space.write("event", agent.payload("SessionStart", json!({})).to_string());
    agent.space.write("wrapper", "timeout 60 ledger hook gemini\nexit $?\n");
    let event = std::fs::File::open(agent.space.path("event")).unwrap();
    Done::of(agent.space.program("sh", &["wrapper"]).stdin(event)).exits(0);
    assert_eq!(agent.job()["status"], "running");
}

#[test]
fn a_rule_that_narrows_nothing_does_not_hold_the_program_of_a_redacted_call() {
    let mut agent = Agent::start_in("claude", Space::sqlite());
    agent.run("git push");
    agent.space.ledger(&["redact", agent.column("idempotency_key")[0].as_str().unwrap()]).exits(0);
    agent.space.write("ledger.toml", "[[rule]]\ncommand = 'make *'\neffect = 'idempotent'");
    agent.run("git add b");
}
