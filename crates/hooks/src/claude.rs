//! Claude Code.

use ledger_core::Json;
use ledger_core::json::tokens::{as_text, elements, member, members};
use ledger_core::model::CallView;

use super::event::{Event, Input};
use super::harness::{self, Harness, Setup, Tools};
use super::outcome::Outcome;
use super::processes::Candidate;
use super::transcript::Transcript;

const SESSION_VARIABLE: &str = "CLAUDE_CODE_SESSION_ID";
const LOCAL_TOOLS: &[&str] =
    &["CronCreate", "Edit", "EnterWorktree", "ExitWorktree", "MultiEdit", "NotebookEdit", "TaskCreate", "Write"];

pub static HARNESS: Harness = Harness {
    name: "claude",
    setup: Setup {
        file: ".claude/settings.json",
        moved_by: ("CLAUDE_CONFIG_DIR", "settings.json"),
        events: &[
            "SessionStart",
            "UserPromptSubmit",
            "PreToolUse",
            "PostToolUse",
            "PostToolUseFailure",
            "PostToolBatch",
            "SubagentStart",
            "SubagentStop",
            "Stop",
            "SessionEnd",
        ],
        other_events: &[
            "ConfigChange",
            "CwdChanged",
            "Elicitation",
            "ElicitationResult",
            "FileChanged",
            "InstructionsLoaded",
            "Notification",
            "PermissionDenied",
            "PermissionRequest",
            "PostCompact",
            "PreCompact",
            "Setup",
            "StopFailure",
            "TaskCompleted",
            "TaskCreated",
            "TeammateIdle",
        ],
        options: harness::fail_closed,
        left_to_do: "Nothing is left to do, but to restart a session that is already open.",
    },
    tools: Tools {
        shell: "Bash",
        shell_runs_in_cwd: true,
        shell_keeps_path: true,
        reads: &[
            "AskUserQuestion",
            "BashOutput",
            "CronList",
            "EnterPlanMode",
            "ExitPlanMode",
            "Glob",
            "Grep",
            "LS",
            "LSP",
            "ListAgents",
            "ListMcpResourcesTool",
            "NotebookRead",
            "Read",
            "ReadMcpResourceDirTool",
            "ReadMcpResourceTool",
            "ReadNotifications",
            "Skill",
            "TaskGet",
            "TaskList",
            "TaskOutput",
            "ToolSearch",
            "WebFetch",
            "WebSearch",
        ],
        idempotent: &[
            "Agent",
            "CronDelete",
            "KillShell",
            "ReportFindings",
            "ScheduleWakeup",
            "Task",
            "TaskStop",
            "TaskUpdate",
            "TodoWrite",
            "Workflow",
            "Write",
        ],
        local: LOCAL_TOOLS,
        incidental: |tool| match tool {
            "Bash" => &["description", "timeout", "run_in_background", "dangerouslyDisableSandbox"],
            "Agent" | "Task" => &["description", "run_in_background"],
            _ => &[],
        },
    },
    project_variable: Some("CLAUDE_PROJECT_DIR"),
    own_pid: |session| {
        let is_inherited = std::env::var(SESSION_VARIABLE).is_ok_and(|other| other != session);
        std::env::var("CLAUDE_PID").ok()?.parse().ok().filter(|_| !is_inherited)
    },
    read,
    look_up: None,
    has_stored,
    holds_result,
    was_permitted,
    can_prompt,
    takes_grants: true,
    loses_unfinished_batch: false,
    shows_compaction: None,
    // A local tool is over in a moment, so only its permission prompt leaves time for Esc.
    without_after_hook: |tool| match LOCAL_TOOLS.contains(&tool) {
        true => Outcome::failed("the turn ended with no outcome: it was refused"),
        false => harness::refused_or_stopped(),
    },
    carries_out,
    deny: harness::permission_denial,
    takes_context_at_start: true,
    names_exit_reason: true,
    escapes_context: false,
};

fn read<'a>(input: &Input<'a>) -> Option<Event<'a>> {
    Some(match &*input.text("hook_event_name") {
        "PostToolUse" => Event::After(input.tool_use()?, success(input)),
        "PostToolUseFailure" => Event::After(input.tool_use()?, failure(input)),
        // Every call that started has had its own after-hook by now.
        "PostToolBatch" => {
            let calls = input.raw("tool_calls").and_then(elements).into_iter().flatten().filter_map(Input::of);
            let refused = |call: Input| {
                (call.text("tool_use_id").into_owned(), Outcome::never_started(&call.text("tool_response")))
            };
            Event::BatchEnded { calls: calls.map(refused).collect(), stored: input.raw("agent_id").is_none() }
        }
        "UserPromptSubmit" if input.text("prompt").trim_start().starts_with("<task-notification>") => {
            Event::BackgroundEnded(input.text("prompt").split("<task-notification>").filter_map(task_end).collect())
        }
        _ => return Event::common(input),
    })
}

fn success(input: &Input) -> Outcome {
    let response = input.inner("tool_response");
    match &*input.text("tool_name") {
        "Bash" if response.raw("backgroundTaskId").is_some() => Outcome::Background(None),
        "Bash" if response.is_true("interrupted") => Outcome::cancelled("it was interrupted"),
        "Edit" | "MultiEdit" | "NotebookEdit" | "Write" => Outcome::Succeeded(without_copies(input)),
        _ => Outcome::Succeeded(input.json("tool_response")),
    }
}

/// An edit's result without its copies of the whole file and of the arguments, which say what changed.
fn without_copies(input: &Input) -> Json {
    const FILE: [&str; 4] = ["originalFile", "originalFileContents", "original_file", "updated_file"];
    const CHANGE: [&str; 7] =
        ["content", "edits", "gitDiff", "newString", "new_source", "oldString", "structuredPatch"];
    /// A patch quotes whole lines, and a minified file is one line.
    const SHORT_BYTES: usize = 2048;
    let Some(members) = input.raw("tool_response").and_then(members) else { return input.json("tool_response") };
    // What the person changed at the prompt is in no argument.
    let is_as_asked = !input.inner("tool_response").is_true("userModified");
    let is_copy = |name: &str, value: &str| {
        FILE.contains(&name) || is_as_asked && CHANGE.contains(&name) && value.len() > SHORT_BYTES
    };
    let kept = members.filter(|(name, value)| !is_copy(name, value));
    let kept: Vec<String> = kept.map(|(name, value)| format!("{}:{value}", Json::string(&name).text())).collect();
    Json::parse(format!("{{{}}}", kept.join(","))).unwrap_or_default()
}

fn failure(input: &Input) -> Outcome {
    let error = input.text("error");
    if input.is_true("is_interrupt") {
        return Outcome::cancelled("it was interrupted");
    }
    // Any other tool's error is its own text, whatever that looks like.
    if input.text("tool_name") != HARNESS.tools.shell {
        return Outcome::of_error(&error, input.json("error"));
    }
    let (first_line, output) = error.split_once('\n').unwrap_or((&error, ""));
    match first_line.strip_prefix("Exit code ").and_then(|code| code.trim().parse().ok()) {
        Some(code) if code != 0 => Outcome::of_exit(code, output, input.json("error")),
        _ if first_line.starts_with("Command timed out") => Outcome::cancelled(first_line),
        _ => Outcome::of_error(&error, input.json("error")),
    }
}

fn task_end(notice: &str) -> Option<(String, Outcome)> {
    let field = |tag: &str| Some(notice.split_once(&format!("<{tag}>"))?.1.split_once(&format!("</{tag}>"))?.0);
    let summary = field("summary").unwrap_or_default();
    let exit_code = summary.rsplit_once("exit code ").and_then(|(_, rest)| rest.trim_end_matches(')').parse().ok());
    let outcome = match field("status")? {
        "completed" => Outcome::of_exit(exit_code.unwrap_or(0), "", Json::string(summary)),
        "failed" => Outcome::of_exit(exit_code.filter(|&code| code != 0).unwrap_or(1), "", Json::string(summary)),
        "killed" | "stopped" => Outcome::cancelled("it was stopped in the background"),
        _ => return None,
    };
    Some((field("tool-use-id")?.to_owned(), outcome))
}

/// It writes a batch's results a moment after it has announced them.
fn has_stored(transcript: &Transcript, id: &str) -> bool {
    let is_recognised = || transcript.latest("\"parentUuid\"", |_| Some(())).is_some();
    transcript.latest(id, |record| is_result(record, id).then_some(())).is_some() || !is_recognised()
}

fn is_result(record: &Input, id: &str) -> bool {
    let blocks = record.inner("message").raw("content").and_then(elements);
    record.raw("toolUseResult").is_some()
        && blocks.into_iter().flatten().filter_map(Input::of).any(|block| block.text("tool_use_id") == id)
}

/// The result that it makes up for a call that was cut off is a text, as an error's is.
fn holds_result(transcript: &Transcript, call: &CallView) -> bool {
    let id = call.call_id.as_deref().unwrap_or_default();
    let is_real = |record: &Input| {
        record.is_since(call) && !record.is_true("isSidechain") && record.text("toolUseResult").is_empty()
    };
    transcript.latest(id, |record| is_result(record, id).then(|| is_real(record))) == Some(true)
}

fn was_permitted(input: &Input, call: &CallView) -> Option<bool> {
    let id = call.call_id.as_deref()?;
    // A batch ends before its records are written.
    if let Some(batch) = input.raw("tool_calls").and_then(elements) {
        let told = batch.filter_map(Input::of).find(|told| told.text("tool_use_id") == id)?;
        return told.text("tool_response").starts_with("The user doesn't want to proceed").then_some(false);
    }
    let read = |record: &Input| {
        let has_started = record.text("type") == "call-started" && record.text("toolUseId") == id;
        let is_refused = record.is_true("toolDenialBeforeRun") && is_result(record, id);
        (has_started || is_refused).then(|| record.is_since(call).then_some(has_started))
    };
    Transcript::of(input)?.latest(id, read).flatten()
}

/// Headless, it takes a question for a denial. These are the modes in which it is known to put one to the person.
fn can_prompt(input: &Input) -> bool {
    std::env::var_os("CLAUDE_CODE_SESSION_ATTENDED").is_none_or(|attended| attended != "0")
        && matches!(&*input.text("permission_mode"), "" | "default" | "acceptEdits" | "plan" | "auto")
}

/// The session's shell whose script is the command, or hands it whole to `eval`.
fn carries_out(process: &Candidate, session: &str, call: &CallView) -> bool {
    let (Some(command), Some(script)) = (member(call.args.text(), "command").and_then(as_text), process.script())
    else {
        return false;
    };
    let evaluates = |words: Vec<String>| words.windows(2).any(|pair| pair[0] == "eval" && pair[1] == command);
    process.variable(SESSION_VARIABLE) == Some(session)
        && (script == command || shlex::split(script).is_some_and(evaluates))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_shells_error_has_an_exit_code() {
        for (tool, error, facts) in [
            ("Bash", "Exit code 3\nout\nerr", json!({ "exit_code": 3, "text": "out\nerr" })),
            ("Bash", "Exit code 124", json!({ "exit_code": 124 })),
            ("Bash", "Exit code 0", json!({ "text": "Exit code 0" })),
            ("Bash", "Command timed out after 2m 0s", json!({ "cancelled": true })),
            ("mcp__ci__run", "Exit code 1", json!({ "text": "Exit code 1" })),
        ] {
            let event = json!({ "tool_name": tool, "error": error }).to_string();
            assert_eq!(failure(&Input::parse(&event).unwrap()).facts(), facts, "{error}");
        }
    }

    #[test]
    fn a_task_notification_gives_the_end_of_a_background_command() {
        for (status, summary, facts) in [
            ("completed", "completed (exit code 0)", Some(json!("succeeded"))),
            ("failed", "\"exit code 5\" failed with exit code 28", Some(json!({ "exit_code": 28 }))),
            ("killed", "was stopped", Some(json!({ "cancelled": true }))),
            ("running", "", None),
        ] {
            let notice = format!("<tool-use-id>t1</tool-use-id><status>{status}</status><summary>{summary}</summary>");
            assert_eq!(task_end(&notice).map(|(_, outcome)| outcome.facts()), facts, "{status}");
        }
    }
}
