//! What the model is told, and held back from, after its harness has died.

use serde_json::{Value, json};

use crate::agent::*;
use crate::support::{Done, Space, actions, merged};

#[test]
fn a_write_in_doubt_is_denied_with_a_command_that_settles_it() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        agent.begin(PAY);
        assert_eq!(agent.job()["status"], "running");
        agent.relaunch();
        assert_eq!((&agent.job()["status"], agent.statuses()), (&json!("crashed"), vec![json!("in_doubt")]));
        assert!(agent.announce_resume().unwrap().contains(PAY));
        agent.denied(PAY, DOUBT);
        agent.prompt();
        let reason = agent.denied(PAY, DOUBT);
        let command = offered(&reason, "It did not:");
        let settling = agent.begin(command);
        agent.space.sh(command).exits(0);
        agent.succeed(&settling);
        assert_eq!(agent.column("decision")[0]["decider"], "model");
        agent.run(PAY);
        assert_eq!((agent.stop(), agent.column("attempt")), (None, vec![json!(2)]));
        agent.exit();
        let job = agent.job();
        assert_eq!(
            (&job["status"], &job["runs"][0]["provider_session_id"]),
            (&json!("succeeded"), &json!(agent.session))
        );
    }
}

#[test]
fn the_command_works_from_another_folder_and_without_the_path() {
    let mut space = Space::sqlite();
    space.env.push(("CLAUDE_PROJECT_DIR".into(), space.path("").display().to_string()));
    let (mut agent, elsewhere) = (Agent::start_in("claude", space), tempfile::tempdir().unwrap());
    agent.begin("cd /srv && deploy");
    agent.resume();
    let call = merged(agent.shell("cd /srv && deploy"), json!({ "cwd": elsewhere.path() }));
    let reason = agent.before(&call).unwrap();
    Done::of(agent.space.program("sh", &["-c", offered(&reason, "It happened:")]).current_dir(&elsewhere)).exits(0);
    assert_eq!(agent.statuses(), ["succeeded"]);
    assert!(!elsewhere.path().join(".ledger").exists());
}

#[test]
fn a_forgotten_write_is_denied_once_and_a_stored_one_never() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        agent.run(MAIL);
        agent.stop();
        agent.prompt();
        agent.run(PAY);
        assert!(agent.resume().unwrap().contains("Already done"));
        agent.run(MAIL);
        let receipt = agent.denied(PAY, RECEIPT);
        assert!(receipt.contains(
            [r#""stdout":"a""#, r#""a\n""#, "Output: a"][HARNESSES.iter().position(|&name| name == harness).unwrap()]
        ));
        agent.run(PAY);
    }
}

#[test]
fn a_batch_is_remembered_unless_a_subagent_is_at_work() {
    let mut agent = Agent::start("claude");
    let batch = |call: &Value| json!({ "tool_calls": [call] });
    let call = agent.run(MAIL);
    agent.send("PostToolBatch", batch(&call));
    let inner = merged(agent.shell(PAY), json!({ "agent_id": "a1" }));
    agent.allow(inner.clone());
    agent.succeed(&inner);
    agent.send("PostToolBatch", merged(batch(&inner), json!({ "agent_id": "a1" })));
    let call = agent.run("ls");
    agent.send("PostToolBatch", batch(&call));
    agent.resume();
    agent.run(MAIL);
    agent.denied(PAY, RECEIPT);

    let mut agent = Agent::start("gemini");
    agent.run(MAIL);
    agent.send("PreCompress", json!({}));
    let task = agent.call("invoke_agent", json!({ "prompt": "p" }));
    agent.allow(task);
    agent.run(PAY);
    agent.send("PreCompress", json!({}));
    agent.resume();
    agent.run(MAIL);
    agent.denied(PAY, RECEIPT);
}

#[test]
fn a_batch_that_never_reached_the_transcript_is_forgotten() {
    for stored in [true, false] {
        let mut agent = Agent::start("claude");
        let call = agent.run(PAY);
        agent.send("PostToolBatch", json!({ "tool_calls": [call] }));
        let asked = json!({ "parentUuid": null, "message": { "content": [{ "id": call["tool_use_id"] }] } });
        let answered =
            json!({ "toolUseResult": {}, "message": { "content": [{ "tool_use_id": call["tool_use_id"] }] } });
        agent.space.write("transcript", if stored { format!("{asked}\n{answered}\n") } else { format!("{asked}\n") });
        agent.resume();
        let repeat = agent.shell(PAY);
        assert_eq!(agent.before(&repeat).is_none(), stored);
    }
}

#[test]
fn a_reworded_write_is_warned_of_once_and_another_folder_is_another_call() {
    let mut agent = Agent::start("codex");
    agent.run(MAIL);
    agent.begin(PAY);
    agent.resume();
    let elsewhere = merged(agent.shell(MAIL), json!({ "cwd": agent.space.path("sub") }));
    assert!(agent.before(&elsewhere).unwrap().contains(WARNING));
    agent.allow(elsewhere);
    assert_eq!(agent.column("args")[2]["cwd"], "sub");
    agent.denied("pay --to=ana", WARNING);
    agent.run("pay --to=ana");
}

#[test]
fn the_model_is_reminded_once_of_what_the_crash_cut_off() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        let stopped = agent.begin(MAIL);
        agent.send(if harness == "gemini" { "AfterTool.cancelled" } else { "UserPromptSubmit" }, stopped);
        agent.begin(PAY);
        agent.resume();
        let reminder = agent.stop().unwrap();
        assert!(reminder.contains(PAY) && reminder.contains(" adopt ") && !reminder.contains(MAIL), "{reminder}");
        agent.prompt();
        assert_eq!(agent.stop(), None);
        agent.exit();
        assert_eq!(agent.resume(), None);
        agent.denied(PAY, DOUBT);
    }
}

#[test]
fn many_resumes_just_work_and_a_clean_exit_brings_no_packet() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        agent.run(PAY);
        agent.exit();
        assert_eq!((agent.resume(), agent.resume()), (None, None));
        agent.begin(MAIL);
        let packets: std::collections::HashSet<String> = (0..7).map(|_| agent.resume().unwrap()).collect();
        assert_eq!(packets.len(), 7);
        agent.run(PAY);
    }
}

#[test]
fn a_resume_is_a_crash_even_if_the_old_owner_lives() {
    let mut agent = Agent::start("codex");
    let call = agent.begin(PAY);
    assert!(agent.announce_resume().unwrap().contains(PACKET));
    agent.denied(PAY, DOUBT);
    agent.succeed(&call);
    assert_eq!(actions(&agent.job()), ["Bash:hold", "Bash:adopt"]);
    agent.denied(PAY, RECEIPT);
}

#[test]
fn an_exit_by_signal_in_the_middle_of_a_call_is_no_clean_exit() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        agent.begin(PAY);
        agent.exit();
        assert_eq!(agent.job()["status"], "interrupted");
        assert!(agent.resume().unwrap().contains(PAY));
        agent.denied(PAY, DOUBT);
    }
    let mut agent = Agent::start("codex");
    let call = merged(agent.shell(PAY), json!({ "tool_use_id": "exec-1" }));
    agent.allow(call.clone());
    agent.succeed(&call);
    agent.send("Interrupt", json!({}));
    agent.exit();
    assert!(agent.resume().is_some());
    agent.denied(PAY, RECEIPT);
}

#[test]
fn a_command_counts_as_running_only_on_exact_evidence() {
    const WAIT: &str = "sleep 600; touch done";
    for (harness, session_variable) in [("claude", "CLAUDE_CODE_SESSION_ID"), ("codex", "CODEX_SESSION_ID")] {
        for is_ours in [true, false] {
            let mut agent = Agent::start(harness);
            let call = agent.begin(WAIT);
            let mut command = agent.space.program("sh", &["-c", &format!("eval '{WAIT}' < /dev/null && pwd")]);
            command.env(session_variable, if is_ours { &agent.session } else { "another" });
            let mut survivor =
                agent.space.spawn(command.env("CODEX_TOOL_CALL_ID", call["tool_use_id"].as_str().unwrap()));
            let as_process = format!("still running as process {}", survivor.0.id());
            assert_eq!(agent.resume().unwrap().contains(&as_process), is_ours && cfg!(target_os = "linux"));
            agent.denied(WAIT, if is_ours && cfg!(target_os = "linux") { "has been running since" } else { DOUBT });
            survivor.kill();
            crate::support::until("the command to die", || agent.statuses() == ["in_doubt"]);
            agent.denied(WAIT, DOUBT);
        }
    }
}

#[test]
fn gemini_is_told_after_a_compaction_with_or_without_an_event() {
    let mut agent = Agent::start("gemini");
    agent.space.write("transcript", "");
    agent.run(PAY);
    agent.send("PreCompress", json!({}));
    assert_eq!(agent.prompt(), None);
    agent.send("PreCompress", json!({ "trigger": "manual" }));
    assert!(agent.prompt().unwrap().contains(PAY));
    agent.space.write("transcript", "{\"content\":[{\"text\":\"Got it. Thanks for the additional context!\"}]}\n");
    agent.denied(PAY, RECEIPT);
    assert!(agent.prompt().unwrap().contains(PAY));
    assert_eq!(agent.prompt(), None);
}

#[test]
fn the_packet_fits_in_bytes_and_hides_secrets() {
    let mut agent = Agent::start("codex");
    for index in 0..6 {
        agent.begin(&format!("post{index} --password=hunter2hunter2 {}", "語".repeat(3000)));
    }
    let packet = agent.resume().unwrap();
    assert!(packet.len() <= 10_000 && packet.contains("post0") && packet.contains("## Ids"), "{}", packet.len());
    assert!(!packet.contains("hunter2") && !agent.stop().unwrap().contains("hunter2"));
}

#[test]
fn builds_and_reads_run_again_unless_a_policy_says_otherwise() {
    let mut agent = Agent::start("claude");
    agent.space.write(
        "ledger.toml",
        "[[rule]]\ncommand = 'npm test *'\neffect = 'write'\n[[rule]]\ntool = 'WebFetch'\neffect = 'once'",
    );
    let safe = ["cargo test --all | tail", "make -j8", "python3 -m pytest -q", "git status"];
    let held = ["npm test", "make test deploy", "cargo test && git push"];
    safe.iter().chain(&held).for_each(|command| _ = agent.begin(command));
    for tool in ["Read", "Write", "Edit", "WebFetch", "mcp__s__send"] {
        let call = agent.call(tool, json!({}));
        agent.allow(call);
    }
    assert_eq!(agent.column("effect")[7..], ["read", "idempotent", "write", "once", "write"]);
    agent.resume();
    safe.iter().for_each(|command| _ = agent.run(command));
    held.iter().for_each(|command| _ = agent.denied(command, DOUBT));
}

#[test]
fn a_description_tells_calls_of_other_tools_apart() {
    let mut agent = Agent::start("claude");
    let mut issue = |text| agent.call("mcp__s__file_issue", json!({ "description": text }));
    let (first, second) = (issue("one"), issue("two"));
    agent.allow(first.clone());
    agent.succeed(&first);
    agent.resume();
    assert!(agent.before(&second).unwrap().contains(WARNING));
    agent.allow(second);
    assert!(agent.before(&first).unwrap().contains(RECEIPT));
}

#[test]
fn an_exit_by_signal_during_a_subagents_work_is_a_crash() {
    let mut agent = Agent::start("claude");
    let call = merged(agent.shell(PAY), json!({ "agent_id": "a1" }));
    agent.allow(call.clone());
    agent.succeed(&call);
    agent.send("Stop", json!({ "background_tasks": [{}] }));
    agent.send("SessionEnd", json!({ "reason": "other" }));
    assert!(agent.resume().unwrap().contains(PACKET));
    agent.denied(PAY, RECEIPT);
}

#[test]
fn a_build_that_was_stopped_before_a_crash_is_skipped_by_the_hook() {
    let mut agent = Agent::start("claude");
    agent.begin("cargo test");
    agent.prompt();
    assert_eq!(agent.resume(), None);
    let decision = &agent.column("decision")[0];
    assert_eq!((&decision["action"], &decision["decider"]), (&json!("skip"), &json!("adapter")));
}
