//! With no crash: what is recorded of each call, and how little is denied.

use serde_json::{Value, json};

use crate::agent::*;
use crate::support::{Space, actions, merged};

#[test]
fn each_recorded_after_hook_gives_its_status() {
    for (harness, name, status) in [
        ("claude", "PostToolUse", "succeeded"),
        ("claude", "PostToolUse.write", "succeeded"),
        ("claude", "PostToolUse.mcp", "succeeded"),
        ("claude", "PostToolUse.background", "running"),
        ("claude", "PostToolUse.timed-out", "running"),
        ("claude", "PostToolUseFailure", "failed"),
        ("claude", "PostToolUseFailure.mcp", "failed"),
        ("codex", "PostToolUse", "succeeded"),
        ("codex", "PostToolUse.apply_patch", "succeeded"),
        ("codex", "PostToolUse.mcp", "succeeded"),
        ("codex", "PostToolUse.code-mode", "failed"),
        ("gemini", "AfterTool", "succeeded"),
        ("gemini", "AfterTool.write_file", "succeeded"),
        ("gemini", "AfterTool.mcp", "succeeded"),
        ("gemini", "AfterTool.background", "running"),
        ("gemini", "AfterTool.cancelled", "in_doubt"),
        ("gemini", "AfterTool.error", "failed"),
        ("gemini", "AfterTool.exit-3", "failed"),
        ("gemini", "AfterTool.mcp-error", "failed"),
    ] {
        // Without the before-hook, it is as if the hooks were installed while the call ran.
        for announced in [true, false] {
            let mut agent = Agent::silent(harness, Space::new());
            agent.space.write("transcript", format!("{}\n", recorded("codex")["transcript.item_completed"]));
            let after = agent.payload(name, json!({}));
            if announced {
                agent.allow(json!({ "tool_name": after["tool_name"], "tool_input": after["tool_input"], "tool_use_id": after["tool_use_id"] }));
            }
            for _ in 0..if harness == "gemini" { 1 } else { 2 } {
                agent.send(name, json!({}));
            }
            assert_eq!(agent.statuses(), [status], "{harness} {name}");
            assert_eq!(agent.job()["runs"][0]["provider_session_id"], agent.session);
        }
    }
}

#[test]
fn after_escape_a_command_is_denied_once_and_then_runs_by_the_models_decision() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        for _ in 0..4 {
            let call = agent.begin(PAY);
            match harness {
                "codex" => _ = agent.send("Interrupt", json!({})),
                "gemini" => _ = agent.send("AfterTool.cancelled", call),
                _ => {}
            }
            agent.prompt();
            assert_eq!(agent.statuses(), ["in_doubt"]);
            agent.denied(PAY, STOPPED);
        }
        agent.denied("pay --to=ana", WARNING);
        agent.run("pay --to=ana");
        agent.run(PAY);
        assert_eq!(agent.column("decision")[0]["decider"], "model");
        assert_eq!(actions(&agent.job()).iter().filter(|action| action.ends_with(":rerun")).count(), 4);
        assert_eq!((agent.stop(), agent.statuses()), (None, vec![json!("succeeded"); 2]));
    }
}

#[test]
fn escape_and_then_quitting_is_a_clean_exit() {
    let mut agent = Agent::start("claude");
    agent.begin("cargo test");
    agent.begin(PAY);
    agent.send("SessionEnd", json!({ "reason": "prompt_input_exit" }));
    assert_eq!(agent.statuses(), ["skipped", "in_doubt"]);
    assert_eq!(agent.resume(), None);
    agent.run("cargo test");
    agent.denied(PAY, STOPPED);
    agent.run(PAY);
}

#[test]
fn what_a_policy_holds_stays_held_after_escape() {
    for terms in ["effect = 'once'", "on_interrupt = 'hold'", "probe = 'exit 1'"] {
        let mut agent = Agent::start("claude");
        agent.space.write("ledger.toml", format!("[[rule]]\ncommand = 'mail *'\n{terms}"));
        agent.begin(MAIL);
        agent.prompt();
        agent.denied(MAIL, DOUBT);
        agent.denied(MAIL, DOUBT);
    }
}

#[test]
fn a_call_that_never_started_is_not_in_doubt() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        agent.space.write("ledger.toml", "[[rule]]\ncommand = 'mail *'\neffect = 'once'");
        let call = agent.begin(MAIL);
        assert_eq!(
            agent.send(if harness == "gemini" { "Notification" } else { "PermissionRequest" }, json!({})),
            Value::Null
        );
        agent.complete_item(&call, json!({ "source": "agent", "status": "failed" }));
        if harness == "claude" {
            agent.send("PostToolBatch.permission-denied", json!({ "tool_calls": [call] }));
        }
        agent.stop();
        assert_eq!(agent.statuses(), ["failed"], "{harness}");
        agent.run(MAIL);
    }
}

#[test]
fn a_failed_patch_is_failed_even_if_a_crash_follows() {
    let mut agent = Agent::start("codex");
    agent.send("PreToolUse.apply_patch", json!({}));
    agent.stop();
    assert_eq!(agent.send("PreToolUse.apply_patch", json!({ "tool_use_id": "c" })), Value::Null);
    let output =
        json!({ "type": "custom_tool_call_output", "call_id": "c", "output": "apply_patch verification failed: no" });
    agent.space.write("transcript", json!({ "payload": output }).to_string());
    agent.resume();
    assert_eq!(agent.statuses(), ["failed"; 2]);
}

#[test]
fn overlapping_calls_get_their_own_outcomes() {
    for harness in ["claude", "gemini"] {
        let mut agent = Agent::start(harness);
        let calls = [PAY, MAIL, PAY].map(|command| {
            let call = agent.shell(command);
            // Where there is an id, all have the same.
            agent.allow(merged(call.clone(), json!({ "tool_use_id": call["tool_use_id"].as_str().map(|_| "same") })))
        });
        agent.succeed(&merged(calls[1].clone(), json!({ "cwd": agent.space.path("moved") })));
        assert_eq!(agent.statuses(), ["running", "succeeded", "running"]);
    }
}

#[test]
fn a_call_that_is_announced_twice_is_one() {
    let mut agent = Agent::start("codex");
    let call = agent.begin(PAY);
    agent.allow(call.clone());
    agent.succeed(&call);
    assert_eq!(agent.statuses(), ["succeeded"]);
}

#[test]
fn an_approval_is_the_persons_and_outlasts_an_exit() {
    let mut headless = Space::sqlite();
    headless.env.push(("CLAUDE_CODE_SESSION_ATTENDED".into(), "0".into()));
    let mut agent = Agent::start_in("claude", headless);
    agent.space.write("ledger.toml", "[[rule]]\ntool = '*'\napproval = true");
    let reason = agent.denied(PAY, "a person must approve");
    let command = reason.lines().find_map(|line| line.trim().strip_prefix("To allow it:")).unwrap();
    agent.denied(command, "Only a person");
    for action in ["approve", "deny", "same", "gone"] {
        agent.denied(&format!("ledger resolve --reason ok 3f9a {action}"), "Only a person");
    }
    agent.denied("ledger resolve 3f9a skip --reason ok", "again with `--by model`");
    agent.begin("ledger resolve 3f9a skip --by model --reason 'no need to approve'");
    agent.begin("cd sub && ledger query --status in_doubt | head");
    let tool = agent.call("mcp__files__ledger_resolve", json!({}));
    agent.allow(tool);
    agent.denied("ledger status && rm x", "a person must approve");
    agent.exit();
    agent.space.sh(command).exits(0);
    assert_eq!(agent.resume(), None);
    agent.run(PAY);
}

#[test]
fn a_read_whose_start_went_unrecorded_does_not_settle_another_command() {
    let mut agent = Agent::start("gemini");
    agent.begin(PAY);
    let read = agent.shell("ls");
    agent.succeed(&read);
    assert_eq!(agent.statuses(), ["running", "succeeded"]);
}

#[test]
fn a_secret_late_in_a_timeouts_message_is_masked() {
    let mut agent = Agent::start("claude");
    let call = agent.call("mcp__db__load", json!({}));
    agent.allow(call.clone());
    let error = format!("Request timed out {}postgres://bob:{}@db/x", "x ".repeat(118), "hunter2".repeat(9));
    agent.send("PostToolUseFailure.mcp", merged(call, json!({ "error": error })));
    assert_eq!(agent.statuses(), ["in_doubt"]);
    assert!(!agent.column("error")[0].to_string().contains("hunter2"));
}

#[test]
fn starting_a_remote_subagent_is_a_write() {
    let mut agent = Agent::start("claude");
    for isolation in ["worktree", "remote"] {
        let call = agent.call("Agent", json!({ "prompt": "pay", "isolation": isolation }));
        agent.allow(call);
    }
    assert_eq!(agent.column("effect"), ["idempotent", "write"]);
}

#[test]
fn an_edit_that_is_refused_at_the_prompt_holds_no_other() {
    let mut agent = Agent::start("claude");
    for text in ["one", "two", "one"] {
        let edit = agent.call("Edit", json!({ "new_string": text }));
        agent.allow(edit);
        agent.prompt();
    }
    assert_eq!(agent.statuses(), ["failed"; 3]);
}

#[test]
fn other_values_for_a_once_call_that_succeeded_are_denied_with_the_conflict() {
    let mut agent = Agent::start("claude");
    agent.space.write("ledger.toml", "[[rule]]\ntool = 'mcp__s__refund'\neffect = 'once'\nkey_fields = ['order']");
    let [first, second] = [5, 7].map(|cents| agent.call("mcp__s__refund", json!({ "order": 1, "cents": cents })));
    agent.allow(first.clone());
    agent.succeed(&first);
    let reason = agent.before(&second).unwrap();
    assert!(
        reason.starts_with("this call was not run: call ") && reason.contains("other values of: cents"),
        "{reason}"
    );
}

#[test]
fn days_of_failing_tests_subagents_and_resumes_see_no_denial() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        for _ in 0..3 {
            for command in ["./check.sh", "cargo test", "./check.sh", "git push"] {
                let call = agent.begin(command);
                assert_eq!(agent.exit_with(&call, 1, "error: it failed"), None);
            }
            let subagent = json!({ "agent_id": (harness != "gemini").then_some("a1") });
            let inner = merged(agent.shell("git commit -am more"), subagent.clone());
            agent.allow(inner.clone());
            agent.succeed(&inner);
            if harness != "gemini" {
                agent.send("SubagentStop", subagent);
            }
            for command in ["./check.sh", "git commit -am more", "git push"] {
                agent.run(command);
            }
            assert_eq!(agent.stop(), None);
            agent.exit();
            assert_eq!(agent.job()["status"], "succeeded");
            assert_eq!(agent.resume(), None);
        }
    }
}

#[test]
fn a_codex_command_with_no_known_exit_code_is_not_taken_for_a_plain_success() {
    let mut agent = Agent::start("codex");
    agent.space.write("ledger.toml", "[[rule]]\ncommand = 'mail *'\neffect = 'once'");
    for (command, output) in [("./a.sh", "done"), (PAY, "curl: (52) Empty reply from server"), (MAIL, "sent")] {
        let call = agent.begin(command);
        let notice = agent.after("PostToolUse", &call, json!({ "tool_response": output }));
        assert_eq!(notice.is_some(), output != "done", "{notice:?}");
    }
    assert_eq!(agent.statuses(), ["succeeded", "in_doubt", "in_doubt"]);
    assert_eq!(agent.column("result")[0], json!({ "exit_code": "unknown", "output": "done" }));
    agent.run("./a.sh");
    agent.denied(PAY, DOUBT);
}

#[test]
fn a_test_that_timed_out_does_not_hold_its_script() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        let call = agent.begin("./check.sh");
        let output = "FAILED t.py::slow - TimeoutError: timed out\n1 failed, 4 passed in 5.02s";
        assert_eq!(agent.exit_with(&call, 1, output), None);
        agent.run("./check.sh");
    }
}

#[test]
fn a_repeat_that_ran_without_its_before_hook_is_recorded_and_told() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        agent.space.write("ledger.toml", "[[rule]]\ncommand = 'mail *'\neffect = 'once'");
        agent.run(MAIL);
        let again = agent.shell(MAIL);
        agent.complete_item(&again, json!({ "exit_code": 0 }));
        let told = agent.after(if harness == "gemini" { "AfterTool" } else { "PostToolUse" }, &again, json!({}));
        assert!(told.unwrap().contains("may have repeated `mail ana`"));
        assert_eq!(agent.statuses(), ["succeeded"; 2]);
    }
}
