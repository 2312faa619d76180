//! With nothing at stake the hooks say nothing, and store little.

use serde_json::json;

use crate::agent::*;
use crate::support::{Space, merged};

const EDITS: [&str; 3] = ["sed -i s/a/b/ a.py", "mkdir -p src && touch src/a", "git add -A && git commit -m more"];

#[test]
fn a_crash_that_cuts_off_no_write_is_never_mentioned() {
    let repeatable = ["npm run dev > dev.log 2>&1", "pip install requests", "cargo watch -x check", "sed -n 1p a"];
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        for round in 0..4 {
            agent.run(MAIL);
            assert_eq!(agent.stop(), None);
            agent.prompt();
            agent.run(&format!("touch {round}"));
            repeatable.iter().for_each(|command| _ = agent.begin(command));
            assert_eq!(agent.resume(), None, "{harness}");
        }
        assert_eq!(agent.stop(), None);
        agent.exit();
        assert_eq!(agent.job()["status"], "succeeded");
    }
}

#[test]
fn a_result_that_the_transcript_holds_is_not_lost() {
    for (timestamp, is_lost) in [(LATER, false), ("2020-01-01T00:00:00.000Z", true)] {
        let mut agent = Agent::start("codex");
        let call = agent.run(PAY);
        let output = json!({ "type": "function_call_output", "call_id": call["tool_use_id"], "output": "paid" });
        agent.space.write("transcript", json!({ "timestamp": timestamp, "payload": output }).to_string());
        assert_eq!(agent.resume().is_some(), is_lost);
        let repeat = agent.shell(PAY);
        assert_eq!(agent.before(&repeat).is_some(), is_lost);
    }
}

#[test]
fn a_call_that_geminis_policy_denied_keeps_no_later_result_from_being_stored() {
    let mut agent = Agent::start("gemini");
    let call = agent.begin(PAY);
    let result = json!([{ "functionResponse": { "response": { "error": "Tool execution denied by policy." } } }]);
    let told = json!({ "name": call["tool_name"], "args": call["tool_input"], "timestamp": LATER, "result": result });
    agent.space.write("transcript", json!({ "toolCalls": [told] }).to_string());
    agent.run(MAIL);
    agent.send("PreCompress", json!({}));
    assert_eq!((agent.resume(), agent.statuses()), (None, vec![json!("failed"), json!("succeeded")]));
}

#[test]
fn a_server_may_time_out_again_and_again() {
    let mut agent = Agent::start("claude");
    for command in ["timeout 5 npm run dev", "tail -f dev.log"].repeat(5) {
        let call = agent.begin(command);
        assert_eq!(agent.exit_with(&call, 124, ""), None);
    }
}

#[test]
fn a_read_runs_whatever_became_of_the_same_one_before() {
    let mut agent = Agent::start("claude");
    agent.space.write(
        "ledger.toml",
        "[[rule]]\ncommand = 'ps *'\neffect = 'write'\n[[rule]]\ncommand = 'ls'\neffect = 'read'\nprobe = 'echo yes'",
    );
    agent.run("ps aux");
    agent.begin("ps -e");
    agent.begin("ls");
    agent.space.write("ledger.toml", "[[rule]]\ncommand = 'ls'\neffect = 'read'\nprobe = 'echo yes'");
    agent.resume();
    ["ps aux", "ps -e", "ls"].iter().for_each(|command| _ = agent.run(command));
}

#[test]
fn after_a_compaction_only_writes_beyond_the_workspace_are_told_and_guarded() {
    for harness in ["claude", "codex"] {
        let mut agent = Agent::start(harness);
        let edit = json!({ "file_path": agent.space.path("a.py"), "old_string": "a", "new_string": "b" });
        for (tool, input) in [("Edit", edit), ("mcp__gh__get_issue", json!({ "number": 1 }))] {
            let call = agent.call(tool, input);
            agent.allow(call.clone());
            agent.succeed(&call);
        }
        EDITS.iter().for_each(|command| _ = agent.run(command));
        assert_eq!(agent.context("SessionStart.compact"), None);

        agent.run(MAIL);
        agent.run("git push");
        for _ in 0..2 {
            let told = agent.context("SessionStart.compact").unwrap();
            assert!(told.contains(MAIL) && told.contains("git push") && told.len() < 300, "{told}");
            EDITS.iter().for_each(|command| _ = agent.run(command));
            agent.denied(MAIL, RECEIPT);
            agent.run(MAIL);
        }
        agent.run("mail bo");
        agent.stop();
        agent.exit();
        assert_eq!(agent.resume(), None);
        agent.denied("git push", RECEIPT);
    }
}

#[test]
fn a_compaction_tells_of_open_calls_and_many_scripts_crowd_out_no_mail() {
    let mut agent = Agent::start("claude");
    agent.run(MAIL);
    (0..20).for_each(|index| _ = agent.run(&format!("python step{index}.py {}", "語".repeat(150))));
    agent.begin(PAY);
    agent.prompt();
    let told = agent.context("SessionStart.compact").unwrap();
    assert!([MAIL, PAY, " adopt ", " more: "].iter().all(|text| told.contains(text)) && told.len() < 9700, "{told}");
}

#[test]
fn a_plain_batch_needs_no_checkpoint_to_be_remembered_through_crashes() {
    let mut agent = Agent::start("claude");
    let calls = ["ls", MAIL].map(|command| agent.run(command));
    agent.send("PostToolBatch", json!({ "tool_calls": calls }));
    assert_eq!(agent.space.json(&["checkpoint", "list", &agent.space.job])["checkpoints"], json!([]));
    assert_eq!((agent.resume(), agent.resume()), (None, None));
    // The provider gives the next call the same id, and its batch never ends.
    let again = merged(agent.shell(MAIL), json!({ "tool_use_id": calls[1]["tool_use_id"] }));
    agent.allow(again.clone());
    agent.succeed(&again);
    assert!(agent.resume().unwrap().contains(PACKET));
    agent.denied(MAIL, RECEIPT);
}

#[test]
fn an_edit_stores_what_changed_and_no_copy_of_its_file() {
    let mut agent = Agent::start("claude");
    let (file, typed) = ("some line\n".repeat(7600), "typed by the person ".repeat(200));
    for (is_modified, new) in [(false, "b"), (true, &*typed)] {
        let call = agent.call("Edit", json!({ "file_path": "a.py", "old_string": "a", "new_string": "b" }));
        let patch = json!([{ "oldStart": 1, "lines": ["-a", format!("+{new}")] }]);
        let response = json!({ "originalFile": file, "structuredPatch": patch, "userModified": is_modified });
        agent.allow(call.clone());
        agent.succeed(&merged(call, json!({ "tool_response": response })));
        let stored = agent.column("result").pop().unwrap();
        assert_eq!(stored, json!({ "structuredPatch": patch, "userModified": is_modified }));
    }
}

#[test]
fn a_call_in_doubt_keeps_only_itself_from_being_pruned() {
    let mut agent = Agent::start_in("claude", Space::sqlite());
    agent.run("cat notes");
    agent.begin(PAY);
    agent.send("SessionEnd", json!({ "reason": "prompt_input_exit" }));
    agent.space.ledger(&["prune", "--older-than", "0s"]).exits(0);
    assert_eq!(agent.column("result")[0], "[erased]");
    agent.open("claude", None);
    agent.denied(PAY, STOPPED);
}
