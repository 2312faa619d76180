//! Codex.

use ledger_core::Json;
use ledger_core::model::CallView;

use super::event::{Event, Input, ToolUse, Within};
use super::harness::{self, Harness, Setup, Tools};
use super::outcome::{self, Outcome};
use super::transcript::Transcript;

pub static HARNESS: Harness = Harness {
    name: "codex",
    setup: Setup {
        file: ".codex/hooks.json",
        moved_by: ("CODEX_HOME", "hooks.json"),
        events: &[
            "SessionStart",
            "UserPromptSubmit",
            "PreToolUse",
            "PostToolUse",
            "SubagentStart",
            "SubagentStop",
            "Interrupt",
            "Stop",
            "SessionEnd",
        ],
        other_events: &["PermissionRequest", "PostCompact", "PreCompact"],
        options: harness::fail_closed,
        left_to_do: "Left to do: start `codex`, type /hooks and trust these hooks. Until then Codex skips them and \
                     nothing is recorded; `codex exec` gives no warning.\nCodex has no hook for what its model types into a \
                     running command (`write_stdin`), so that is neither recorded nor held.",
    },
    tools: Tools {
        shell: "Bash",
        shell_runs_in_cwd: true,
        shell_keeps_path: false,
        reads: &[
            "clock__curr_time",
            "get_goal",
            "list_agent_models",
            "list_agents",
            "list_mcp_resource_templates",
            "list_mcp_resources",
            "read_mcp_resource",
            "request_user_input",
            "tool_search",
            "view_image",
            "wait_agent",
            "web_search",
        ],
        idempotent: &["close_agent", "resume_agent", "spawn_agent", "update_goal", "update_plan"],
        local: &["apply_patch", "create_goal"],
        incidental: |tool| if tool == "Bash" { &["description"] } else { &[] },
    },
    project_variable: None,
    own_pid: |_| None,
    read,
    look_up: Some(|input, call| in_transcript(input, call.call_id.as_ref()?, None)),
    has_stored: |_, _| true,
    holds_result,
    was_permitted: |_, _| None,
    can_prompt: |_| false,
    takes_grants: false,
    loses_unfinished_batch: false,
    shows_compaction: None,
    without_after_hook: |tool| match tool {
        "apply_patch" => Outcome::failed("the patch failed or was refused"),
        _ => harness::refused_or_stopped(),
    },
    carries_out: |process, session, call| {
        process.variable("CODEX_SESSION_ID") == Some(session)
            && process.variable("CODEX_TOOL_CALL_ID").is_some_and(|id| Some(id) == call.call_id.as_deref())
    },
    deny: harness::permission_denial,
    takes_context_at_start: true,
    names_exit_reason: false,
    escapes_context: false,
};

fn read<'a>(input: &Input<'a>) -> Option<Event<'a>> {
    Some(match &*input.text("hook_event_name") {
        "PreToolUse" => Event::Before(tool_use(input)?),
        "PostToolUse" => Event::After(tool_use(input)?, outcome(input)),
        "Interrupt" => Event::Interrupted,
        _ => return Event::common(input),
    })
}

fn tool_use<'a>(input: &Input<'a>) -> Option<ToolUse<'a>> {
    let mut call = input.tool_use()?;
    let in_script = call.id.as_ref().is_some_and(|id| id.starts_with("exec-"));
    call.within = call.within.or(in_script.then_some(Within::Script));
    Some(call)
}

/// Only the transcript has a command's exit status.
fn outcome(input: &Input) -> Outcome {
    let response = input.json("tool_response");
    if input.inner("tool_response").is_true("isError") {
        return Outcome::of_error(&outcome::mcp_text(&input.inner("tool_response")), response);
    }
    if input.text("tool_name") != "Bash" {
        return Outcome::Succeeded(response);
    }
    in_transcript(input, &input.text("tool_use_id"), Some(&response))
        .unwrap_or_else(|| Outcome::of_unknown_exit(&input.text("tool_response")))
}

fn in_transcript(input: &Input, id: &str, response: Option<&Json>) -> Option<Outcome> {
    let read = |record: &Input| {
        let (record, refusals) =
            (record.inner("payload"), ["Command blocked by PreToolUse hook", "apply_patch verification failed"]);
        let (item, output) = (record.inner("item"), record.text("output"));
        match &*record.text("type") {
            "item_completed" if item.text("id") == id => Some(completed(&item, response)),
            _ if record.text("call_id") != id => None,
            // Anything older belongs to another call under the same id.
            "function_call" | "custom_tool_call" => Some(None),
            _ if response.is_none() && refusals.iter().any(|start| output.starts_with(start)) => {
                Some(Some(Outcome::never_started(&output)))
            }
            _ => None,
        }
    };
    Transcript::of(input)?.latest(Json::string(id).text(), read).flatten()
}

/// A call inside a script has no output of its own. That of a command which was left running is not its result.
fn holds_result(transcript: &Transcript, call: &CallView) -> bool {
    let id = call.call_id.as_deref().unwrap_or_default();
    let read = |record: &Input| {
        let item = record.inner("payload");
        let is_output = item.text("call_id") == id && item.text("type").ends_with("_call_output");
        let output = item.text("output");
        is_output
            .then(|| record.is_since(call) && !output.starts_with("aborted") && !output.contains("Process running"))
    };
    transcript.latest(id, read) == Some(true)
}

fn completed(item: &Input, response: Option<&Json>) -> Option<Outcome> {
    let output = || response.cloned().unwrap_or_else(|| item.json("aggregated_output"));
    let refused = || Outcome::never_started("its permission was refused");
    let exit_code = item.raw("exit_code").and_then(|code| code.parse::<i64>().ok());
    Some(match (&*item.text("status"), exit_code) {
        ("declined", _) => refused(),
        (_, Some(0)) => Outcome::Succeeded(output()),
        (_, Some(code)) => {
            let report = Json::parse(format!(r#"{{"exit_code":{code},"output":{}}}"#, output().text())).ok()?;
            Outcome::of_exit(code, &item.text("aggregated_output"), report)
        }
        ("failed", None) if item.text("source") == "agent" && item.raw("process_id").is_none() => refused(),
        ("failed", None) if item.raw("result").is_some() => {
            Outcome::of_error(&outcome::mcp_text(&item.inner("result")), item.json("result"))
        }
        ("failed", None) if item.raw("error").is_some() => {
            Outcome::of_error(&item.inner("error").text("message"), item.json("error"))
        }
        ("failed", None) if item.raw("stderr").is_some() => {
            Outcome::of_error(&item.text("stderr"), item.json("stderr"))
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_completed_item_gives_the_facts_of_its_end() {
        let result = json!({ "content": [{ "type": "text", "text": "no" }, { "type": "image" }], "isError": true });
        for (item, facts) in [
            (json!({ "status": "completed", "exit_code": 0 }), Some(json!("succeeded"))),
            (json!({ "exit_code": 3, "aggregated_output": "a" }), Some(json!({ "exit_code": 3, "text": "a" }))),
            (json!({ "status": "declined", "exit_code": -1 }), Some(json!({ "never_started": true }))),
            (json!({ "status": "failed", "result": result }), Some(json!({ "text": "no" }))),
            (json!({ "status": "failed", "error": { "message": "gone" } }), Some(json!({ "text": "gone" }))),
            (json!({ "status": "in_progress" }), None),
        ] {
            let text = item.to_string();
            assert_eq!(completed(&Input::parse(&text).unwrap(), None).map(|outcome| outcome.facts()), facts, "{text}");
        }
    }
}
