//! Commands that run on after their call has returned, and outcomes that come late.

use serde_json::{Value, json};

use crate::agent::*;
use crate::support::merged;

const SERVER: &str = "./serve --port 8080";

fn in_background(agent: &mut Agent, command: &str) -> Value {
    let call = agent.begin(command);
    agent.send(if agent.harness == "gemini" { "AfterTool.background" } else { "PostToolUse.background" }, call.clone());
    call
}

#[test]
fn a_background_command_runs_until_its_end_is_reported() {
    let mut agent = Agent::start("claude");
    let call = merged(agent.shell(PAY), json!({ "tool_use_id": "toolu_04" }));
    agent.allow(call.clone());
    agent.send("PostToolUse.timed-out", call.clone());
    agent.send("PostToolBatch", json!({ "tool_calls": [call] }));
    agent.stop();
    agent.prompt();
    agent.begin(MAIL);
    assert_eq!(agent.statuses(), ["running"; 2]);
    agent.send("UserPromptSubmit.task-notification", json!({}));
    assert_eq!(agent.statuses(), ["succeeded", "running"]);
}

#[test]
fn an_outcome_that_comes_a_turn_late_counts_and_may_be_repeated() {
    let mut agent = Agent::start("codex");
    let call = agent.begin(PAY);
    agent.stop();
    agent.prompt();
    agent.succeed(&call);
    agent.run(PAY);
    assert_eq!(agent.statuses(), ["succeeded"; 2]);
}

#[test]
fn a_server_that_the_model_has_stopped_starts_again_at_once() {
    let mut agent = Agent::start("claude");
    for (status, summary) in [("killed", "was stopped"), ("failed", "failed with exit code 143")].repeat(2) {
        let id = in_background(&mut agent, SERVER)["tool_use_id"].take();
        let prompt = format!(
            "<task-notification><tool-use-id>{}</tool-use-id><status>{status}</status><summary>{summary}</summary>",
            id.as_str().unwrap()
        );
        agent.send("UserPromptSubmit", json!({ "prompt": prompt }));
        assert_eq!(agent.statuses()[0], "in_doubt");
        agent.run("./serve --check");
    }

    // Codex has no word for the background: its transcript shows the end, and no after-hook does.
    let mut agent = Agent::start("codex");
    let call = agent.begin(SERVER);
    agent.complete_item(&call, json!({ "status": "failed", "exit_code": 143 }));
    agent.stop();
    agent.prompt();
    assert_eq!(agent.statuses(), ["in_doubt"]);
    agent.run(SERVER);
}

#[test]
fn a_server_that_ended_with_a_clean_exit_starts_again_at_once() {
    for (harness, reason) in [("claude", "prompt_input_exit"), ("gemini", "exit")] {
        let mut agent = Agent::start(harness);
        for _ in 0..4 {
            agent.run("./serve --check");
            in_background(&mut agent, SERVER);
            assert_eq!(agent.stop(), None);
            agent.send("SessionEnd", json!({ "reason": reason }));
            assert_eq!(agent.resume(), None, "{harness}");
        }
    }
}

#[test]
fn a_well_known_server_leaves_nothing_open() {
    let mut agent = Agent::start("claude");
    in_background(&mut agent, "npm run dev");
    agent.send("SessionEnd", json!({ "reason": "other" }));
    assert_eq!((&agent.job()["status"], agent.statuses()), (&json!("succeeded"), vec![json!("skipped")]));
    assert_eq!(agent.resume(), None);
    agent.begin("npm run dev");
}

#[test]
fn a_terminal_that_is_closed_between_turns_is_no_crash_but_a_write_that_it_stopped_is_told() {
    let mut agent = Agent::start("claude");
    in_background(&mut agent, PAY);
    agent.stop();
    agent.send("SessionEnd", json!({ "reason": "other" }));
    let told = agent.resume().unwrap();
    assert!(told.contains(PAY) && !told.contains(PACKET), "{told}");
    assert_eq!(agent.stop(), None);
    agent.denied(PAY, STOPPED);
}

#[test]
fn a_once_command_that_was_stopped_in_the_background_stays_held() {
    let mut agent = Agent::start("claude");
    agent.space.write("ledger.toml", "[[rule]]\ncommand = 'mail *'\neffect = 'once'");
    in_background(&mut agent, MAIL);
    agent.send("SessionEnd", json!({ "reason": "prompt_input_exit" }));
    agent.resume();
    agent.denied(MAIL, DOUBT);
    agent.denied(MAIL, DOUBT);
}

#[cfg(target_os = "linux")]
#[test]
fn a_subagents_command_runs_on_while_the_person_speaks() {
    let mut agent = Agent::start("claude");
    let call = merged(agent.shell("sh -c 'sleep 600'; touch done"), json!({ "agent_id": "a1" }));
    agent.allow(call.clone());
    let mut command = agent.space.program("sh", &["-c", call["tool_input"]["command"].as_str().unwrap()]);
    let _alive = agent.space.spawn(command.env("CLAUDE_CODE_SESSION_ID", &agent.session));
    agent.prompt();
    assert_eq!(agent.statuses(), ["running"]);
}
