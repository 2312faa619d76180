//! Gemini CLI.

use ledger_core::Json;
use ledger_core::json::canonical;
use ledger_core::json::tokens::elements;
use ledger_core::model::CallView;
use serde_json::json;

use super::event::{Event, Input};
use super::harness::{self, Harness, Setup, Tools};
use super::outcome::{self, Outcome};
use super::transcript::Transcript;

const SHELL: &str = "run_shell_command";

pub static HARNESS: Harness = Harness {
    name: "gemini",
    setup: Setup {
        file: ".gemini/settings.json",
        moved_by: ("GEMINI_CLI_HOME", ".gemini/settings.json"),
        events: &["SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "PreCompress", "AfterAgent", "SessionEnd"],
        other_events: &["AfterModel", "BeforeModel", "BeforeToolSelection", "Notification"],
        // In milliseconds. The default is no longer than the ledger waits for a lock.
        options: |_| Some(("timeout", 120_000.into())),
        left_to_do: "Left to do: trust the folder when Gemini CLI asks, or it skips the hooks; and restart a session \
                     that is already open.",
    },
    tools: Tools {
        shell: SHELL,
        shell_runs_in_cwd: false,
        shell_keeps_path: true,
        reads: &[
            "activate_skill",
            "ask_user",
            "enter_plan_mode",
            "exit_plan_mode",
            "get_internal_docs",
            "glob",
            "google_web_search",
            "grep_search",
            "list_background_processes",
            "list_directory",
            "list_mcp_resources",
            "read_background_output",
            "read_file",
            "read_many_files",
            "read_mcp_resource",
            "search_file_content",
            "web_fetch",
        ],
        // Not `invoke_agent`: the agent may be a remote one, whose calls no hook sees.
        idempotent: &["complete_task", "update_topic", "write_file", "write_todos"],
        local: &["replace", "save_memory", "write_file"],
        incidental: |tool| match tool {
            SHELL => &["description", "is_background", "delay_ms", "wait_for_previous"],
            "replace" => &["instruction", "wait_for_previous"],
            _ => &["wait_for_previous"],
        },
    },
    project_variable: Some("GEMINI_PROJECT_DIR"),
    own_pid: |_| None,
    read,
    look_up: None,
    has_stored: |_, _| true,
    holds_result: |_, _| false,
    was_permitted,
    can_prompt: |_| false,
    takes_grants: false,
    loses_unfinished_batch: true,
    shows_compaction: Some(shows_compaction),
    // Its own tools have an after-hook even when they fail or are cancelled.
    without_after_hook: |tool| match tool.starts_with("mcp_") {
        true => harness::refused_or_stopped(),
        false => Outcome::never_started("its permission was refused, or a hook denied it"),
    },
    // Its commands carry no mark of their session.
    carries_out: |_, _, _| false,
    deny: |reason| json!({ "decision": "deny", "reason": reason }),
    // Headless, it joins such context to the prompt, and the next resume drops both.
    takes_context_at_start: false,
    names_exit_reason: false,
    escapes_context: true,
};

fn read<'a>(input: &Input<'a>) -> Option<Event<'a>> {
    Some(match &*input.text("hook_event_name") {
        "AfterTool" => Event::After(input.tool_use()?, outcome(input)),
        "PreCompress" if input.text("trigger") == "manual" => Event::Compacted,
        // It comes before every request to the model, whether or not anything is compressed.
        "PreCompress" => Event::BatchEnded { calls: Vec::new(), stored: true },
        _ => return Event::common(input),
    })
}

/// The reply that it makes up for the model, to follow its summary.
fn shows_compaction(transcript: &Transcript) -> bool {
    const THANKS: &str = r#"[{"text":"Got it. Thanks for the additional context!"}]"#;
    transcript.latest(THANKS, |record| record.raw("content").filter(|&content| content == THANKS).map(drop)).is_some()
}

/// No event tells of a call that its policy or another hook denied, and no checkpoint is taken while one seems to run.
fn was_permitted(input: &Input, call: &CallView) -> Option<bool> {
    let args = canonical::digest(call.args.text());
    let is_this =
        |told: &Input| told.text("name") == call.tool && told.raw("args").map(canonical::digest) == Some(args);
    let is_denied = |told: &Input| {
        let result = told.raw("result").and_then(elements).and_then(|mut parts| Input::of(parts.next()?));
        let error = result.map(|part| part.inner("functionResponse").inner("response").text("error"));
        let refusals = ["Tool execution denied", "Tool execution blocked"];
        told.is_since(call) && error.is_some_and(|error| refusals.iter().any(|start| error.starts_with(start)))
    };
    let read = |record: &Input| {
        let told: Vec<Input> = elements(record.raw("toolCalls")?)?.filter_map(Input::of).filter(is_this).collect();
        (!told.is_empty()).then(|| told.iter().all(is_denied))
    };
    Transcript::of(input)?.latest("\"toolCalls\"", read)?.then_some(false)
}

fn outcome(input: &Input) -> Outcome {
    let response = input.inner("tool_response");
    if response.raw("error").is_some() {
        let message = response.inner("error").text("message");
        return Outcome::of_error(mcp_error_text(&message).as_deref().unwrap_or(&message), response.json("error"));
    }
    if input.text("tool_name") != SHELL {
        return Outcome::Succeeded(response.json("llmContent"));
    }
    let (content, display) = (response.text("llmContent"), response.text("returnDisplay"));
    let wrapped = content.strip_prefix("<untrusted_context").and_then(|rest| rest.split_once('>'));
    let text = wrapped.map_or(&*content, |(_, rest)| rest.trim_end_matches("</untrusted_context>")).trim();
    let report = Json::string(text);
    if text.starts_with("Command was cancelled") || text.starts_with("Command was automatically cancelled") {
        return Outcome::cancelled(text.lines().next().unwrap_or_default());
    }
    if text.starts_with("Command moved to background") || text.starts_with("Command is running in background") {
        let digits = text.split_once("PID: ").and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next());
        return Outcome::Background(digits.and_then(|pid| pid.parse().ok()));
    }
    // The command's own output may hold lines that look like those which follow it.
    let after_output = text.strip_prefix("Output: ").and_then(|rest| rest.strip_prefix(display.trim()));
    let labels = ["Exit Code: ", "Signal: ", "Background PIDs: ", "Process Group PGID: "];
    let trailer = after_output.unwrap_or(text).lines().rev();
    let trailer: Vec<&str> = trailer.take_while(|line| labels.iter().any(|label| line.starts_with(label))).collect();
    let value = |label| trailer.iter().find_map(|line| line.strip_prefix(label));
    if let Some(signal) = value("Signal: ").filter(|signal| !matches!(*signal, "0" | "(none)")) {
        return signal.parse().map_or_else(|_| Outcome::cancelled(&format!("{signal} ended it")), Outcome::of_signal);
    }
    let output = text.strip_prefix("Output: ").unwrap_or(text).rsplitn(trailer.len() + 1, '\n').last();
    let exit_code = value("Exit Code: ").and_then(|code| code.parse().ok()).unwrap_or(0);
    Outcome::of_exit(exit_code, output.unwrap_or_default(), report)
}

/// What the server said, out of the message that also quotes the call.
fn mcp_error_text(message: &str) -> Option<String> {
    let start = message.rfind(r#"[{"functionResponse":"#)?;
    let parts = Json::parse(&message[start..]).ok()?;
    let part = Input::of(elements(parts.text())?.next()?)?;
    Some(outcome::mcp_text(&part.inner("functionResponse").inner("response"))).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(tool: &str, response: serde_json::Value) -> serde_json::Value {
        let event = json!({ "tool_name": tool, "tool_response": response }).to_string();
        outcome(&Input::parse(&event).unwrap()).facts()
    }

    #[test]
    fn a_commands_end_is_read_from_the_lines_after_its_output() {
        for (content, display, expected) in [
            ("Output: a\nb\nExit Code: 3\nProcess Group PGID: 5", "a\nb", json!({ "exit_code": 3, "text": "a\nb" })),
            ("Output: ok\nExit Code: 3\nProcess Group PGID: 5", "ok\nExit Code: 3", json!("succeeded")),
            ("Output: (empty)\nSignal: 9", "", json!({ "signal": 9 })),
            ("Output: (empty)\nSignal: SIGTERM", "", json!({ "cancelled": true })),
            ("Command moved to background (PID: 66). Output hidden.", "", json!({ "background": 66 })),
        ] {
            assert_eq!(facts(SHELL, json!({ "llmContent": content, "returnDisplay": display })), expected, "{content}");
        }
    }

    #[test]
    fn an_mcp_errors_text_is_the_servers_own() {
        let parts = json!([{ "functionResponse": { "response": { "content": [{ "text": "no funds" }] } } }]);
        let message = format!("MCP tool 'pay' reported tool error for function call: {{}} with response: {parts}");
        assert_eq!(facts("mcp_s_pay", json!({ "error": { "message": message } })), json!({ "text": "no funds" }));
        assert_eq!(facts("mcp_s_pay", json!({ "error": { "message": "gone" } })), json!({ "text": "gone" }));
    }
}
