//! The shared table of outcomes, for every row that a harness's events can carry.

use serde_json::{Value, json};

use crate::agent::*;
use crate::support::outcomes::{Case, cases};

fn mcp_tool(harness: &str, name: &str) -> String {
    if harness == "gemini" { format!("mcp_s_{name}") } else { format!("mcp__s__{name}") }
}

/// Codex has no after-hook for the error of a tool other than its shell.
fn end_with_error(agent: &mut Agent, call: &Value, text: &str, is_local: bool) -> Option<String> {
    let result = json!({ "content": [{ "type": "text", "text": text }], "isError": true });
    match agent.harness {
        "claude" => agent.after("PostToolUseFailure.mcp", call, json!({ "error": text })),
        "codex" => {
            let detail = if is_local { ("stderr", json!(text)) } else { ("result", result) };
            agent.complete_item(call, json!({ "status": "failed", detail.0: detail.1 }));
            None
        }
        _ => {
            let parts = json!([{ "functionResponse": { "name": "send", "response": result } }]);
            let quoted = format!("MCP tool 'send' reported tool error for function call: {{}} with response: {parts}");
            let error = json!({ "message": if is_local { text } else { &quoted } });
            agent.after("AfterTool.mcp-error", call, json!({ "tool_response": { "error": error } }))
        }
    }
}

/// A command that has no exit code: it was refused, cancelled or killed.
fn end_without_exit(agent: &mut Agent, call: &Value, seen: &Value) {
    match (agent.harness, seen["never_started"] == true, seen["signal"].as_i64()) {
        ("claude", true, _) => _ = agent.send("PostToolBatch.permission-denied", json!({ "tool_calls": [call] })),
        ("codex", true, _) => agent.complete_item(call, json!({ "status": "declined" })),
        (_, true, _) => {}
        ("gemini", _, Some(signal)) => {
            let response = json!({ "llmContent": format!("Output: (empty)\nSignal: {signal}") });
            agent.after("AfterTool", call, json!({ "tool_response": response }));
        }
        (_, _, Some(signal)) => _ = agent.exit_with(call, 128 + signal, ""),
        ("claude", ..) => _ = agent.after("PostToolUseFailure", call, json!({ "is_interrupt": true })),
        ("codex", ..) => _ = agent.send("Interrupt", json!({})),
        _ => _ = agent.send("AfterTool.cancelled", call.clone()),
    }
}

fn run_case(agent: &mut Agent, case: &Case) {
    let (harness, seen) = (agent.harness, &case.observed);
    let (text, is_local) = (seen["text"].as_str(), seen["local"] == true);
    let is_command = seen["exit_code"].is_i64() || text.is_none();
    let tool = match harness {
        _ if !is_local => mcp_tool(harness, &case.tool),
        "claude" => "Edit".to_owned(),
        "codex" => "apply_patch".to_owned(),
        _ => "replace".to_owned(),
    };
    let subject = if is_command { format!("command = '{}'", case.tool) } else { format!("tool = '{tool}'") };
    agent.space.write("ledger.toml", case.rule(&subject));
    let call = if is_command { agent.shell(&case.tool) } else { agent.call(&tool, json!({ "case": case.tool })) };
    agent.allow(call.clone());
    let is_told = case.expected != "failed" && ["write", "once"].contains(&case.effect);
    match (seen["exit_code"].as_i64(), text) {
        (Some(code), _) => {
            let notice = agent.exit_with(&call, code, text.unwrap_or_default());
            assert_eq!(notice.is_some(), is_told, "{harness}: {}", case.name);
        }
        (None, Some(text)) => {
            let notice = end_with_error(agent, &call, text, is_local);
            assert_eq!(notice.is_some(), is_told && harness != "codex", "{harness}: {}", case.name);
        }
        (None, None) => end_without_exit(agent, &call, seen),
    }
    agent.prompt();
    let recorded = agent.space.calls(None).pop().unwrap();
    assert_eq!(recorded["effect"], case.effect, "{harness}: {}", case.name);
    case.check(&recorded);
}

#[test]
fn every_harness_is_judged_by_the_one_table() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        for case in cases(&["never_started", "cancelled", "signal", "exit_code", "text", "local"]) {
            run_case(&mut agent, &case);
        }
    }
}

#[test]
fn an_mcp_error_is_not_retried_in_the_same_turn_until_it_is_settled() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        let tool = mcp_tool(harness, "pay");
        let [first, retry, other] = [1, 1, 2].map(|order| agent.call(&tool, json!({ "order": order })));
        agent.allow(first.clone());
        end_with_error(&mut agent, &first, "Error executing tool pay", false);
        agent.allow(other);
        for _ in 0..2 {
            assert!(agent.before(&retry).unwrap().contains(DOUBT), "{harness}");
        }
    }
}

#[test]
fn a_timed_out_command_is_denied_once_and_a_lost_reply_until_it_is_settled() {
    for harness in HARNESSES {
        let mut agent = Agent::start(harness);
        for (command, code) in [(PAY, 124), (MAIL, 28)] {
            let call = agent.begin(command);
            assert!(agent.exit_with(&call, code, "").unwrap().contains("it may have taken effect"));
        }
        agent.denied(PAY, STOPPED);
        agent.run(PAY);
        agent.denied(MAIL, DOUBT);
        agent.denied(MAIL, DOUBT);
    }
}
