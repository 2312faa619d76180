//! All that differs from one harness to the next.

use ledger_core::model::CallView;
use serde_json::{Value, json};

use super::event::{Event, Input, Reply};
use super::outcome::Outcome;
use super::processes::Candidate;
use super::transcript::Transcript;
use super::{claude, codex, gemini};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Name {
    Claude,
    Codex,
    Gemini,
}

pub static ALL: [&Harness; 3] = [&claude::HARNESS, &codex::HARNESS, &gemini::HARNESS];

/// Whether it is one of any harness's `local` tools.
pub fn is_local(tool: &str) -> bool {
    ALL.iter().any(|harness| harness.tools.local.contains(&tool))
}

/// The harness and the session of a job that is a conversation.
pub fn of_job(job: &str) -> Option<(&'static Harness, &str)> {
    let (name, session) = job.split_once('-')?;
    Some((ALL.into_iter().find(|harness| harness.name == name)?, session))
}

impl Name {
    pub fn harness(self) -> &'static Harness {
        match self {
            Self::Claude => &claude::HARNESS,
            Self::Codex => &codex::HARNESS,
            Self::Gemini => &gemini::HARNESS,
        }
    }
}

type LookUp = fn(&Input, &CallView) -> Option<Outcome>;

pub struct Harness {
    pub name: &'static str,
    pub setup: Setup,
    pub tools: Tools,
    /// Names the project's folder, wherever a `cd` has led.
    pub project_variable: Option<&'static str>,
    /// The harness's own pid, where it tells its hooks.
    pub own_pid: fn(session: &str) -> Option<u32>,
    pub read: for<'a> fn(&Input<'a>) -> Option<Event<'a>>,
    /// What its transcript holds about a call that no event has settled.
    pub look_up: Option<LookUp>,
    /// False if the result of the call with that id, which it had announced, never reached the disk.
    pub has_stored: fn(&Transcript, id: &str) -> bool,
    /// Whether a resumed model is sure to have that call's result.
    pub holds_result: fn(&Transcript, &CallView) -> bool,
    /// Whether the call got past its permission check, or was refused there. Often neither is known.
    pub was_permitted: fn(&Input, &CallView) -> Option<bool>,
    /// Whether it would put a question of the hook's to a person now.
    pub can_prompt: fn(&Input) -> bool,
    /// Whether a hook can let a call pass the permission check.
    pub takes_grants: bool,
    /// Whether a signal loses the results of a batch while any call of it runs.
    pub loses_unfinished_batch: bool,
    /// For a harness that compacts with no event.
    pub shows_compaction: Option<fn(&Transcript) -> bool>,
    /// What it means that a turn is over and a call of that tool has had no after-hook.
    pub without_after_hook: fn(tool: &str) -> Outcome,
    /// Whether the process is, beyond doubt, that session's shell call.
    pub carries_out: fn(&Candidate, session: &str, &CallView) -> bool,
    pub deny: fn(reason: String) -> Value,
    /// Whether context given at a session's start is safe in its history.
    pub takes_context_at_start: bool,
    /// Whether a session's end shows if a person asked for it, and so if it may have been a signal.
    pub names_exit_reason: bool,
    /// Whether it turns `<` and `>` in context into HTML escapes.
    pub escapes_context: bool,
}

/// Where and how hooks are installed.
pub struct Setup {
    /// The settings, under a project or the user's home.
    pub file: &'static str,
    /// A variable that moves the user's settings, and their path under it.
    pub moved_by: (&'static str, &'static str),
    pub events: &'static [&'static str],
    /// Events that it is known to have, and that say nothing that the hook needs.
    pub other_events: &'static [&'static str],
    /// What an event's handler has besides its type and command.
    pub options: fn(event: &str) -> Option<(&'static str, Value)>,
    pub left_to_do: &'static str,
}

/// Its own tools. Any other is a write.
pub struct Tools {
    pub shell: &'static str,
    /// Whether a shell call runs in the event's `cwd`, rather than in a folder that its input names.
    pub shell_runs_in_cwd: bool,
    /// Whether that shell keeps the harness's PATH, which a login shell does not.
    pub shell_keeps_path: bool,
    pub reads: &'static [&'static str],
    /// With those that start subagents, whose calls are recorded one by one.
    pub idempotent: &'static [&'static str],
    /// Those that change only files, or the harness's own state.
    pub local: &'static [&'static str],
    /// Arguments that do not tell one call of that tool from another.
    pub incidental: fn(tool: &str) -> &'static [&'static str],
}

impl Harness {
    pub fn job(&self, input: &Input) -> String {
        format!("{}-{}", self.name, input.text("session_id"))
    }

    pub fn ends_batches(&self) -> bool {
        self.setup.events.contains(&"PostToolBatch")
    }

    pub fn render(&self, reply: Reply, input: &Input) -> Value {
        match reply {
            Reply::Deny(reason) => (self.deny)(reason),
            Reply::Ask(reason) => permission("ask", reason),
            Reply::Grant => permission("allow", "It is one of the ledger's own commands.".to_owned()),
            Reply::Context(text) => {
                let event = input.text("hook_event_name");
                json!({ "hookSpecificOutput": { "hookEventName": event, "additionalContext": text } })
            }
            Reply::Remind(reason) => json!({ "decision": "block", "reason": reason }),
            Reply::Warn(message) => json!({ "systemMessage": message }),
        }
    }
}

/// The denial of Claude Code and Codex.
pub fn permission_denial(reason: String) -> Value {
    permission("deny", reason)
}

fn permission(decision: &str, reason: String) -> Value {
    json!({ "hookSpecificOutput": {
        "hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason,
    } })
}

/// Without this, Claude Code and Codex run a call whose hook was killed or is missing.
pub fn fail_closed(event: &str) -> Option<(&'static str, Value)> {
    (event == "PreToolUse").then(|| ("onFailure", "block".into()))
}

/// Gemini CLI has no such option, so the hook's shell denies the call. Its other events have other names.
pub fn ending_that_fails_closed(event: &str) -> &'static str {
    const DENIAL: &str =
        " || (echo 'This call was not run: the hook that records it was killed or is missing.' && exit 2)";
    if event == "BeforeTool" { DENIAL } else { "" }
}

/// A refusal and Esc look alike, since the before-hook runs ahead of the permission prompt.
pub fn refused_or_stopped() -> Outcome {
    Outcome::cancelled("the turn ended with no outcome: it was refused, stopped or left running")
}
