//! What the ledger says when it holds or replays a call: the cause, then the exact way out.

pub use super::audience::Audience;
use super::audience::Reader;
use super::describe;
use super::text::{code, counted, listed};
use crate::model::{Call, CallState, CallStatus, CallView, FailureKind, Style, Time};
use crate::protocol::Replay;

/// How many calls one message spells out.
pub const LISTED_CALLS: usize = 20;
/// How many calls a warning spells out.
pub const WARNED_CALLS: usize = 5;
/// How many it counts.
pub const COUNTED_CALLS: usize = 100;
const CALL_CHARS: usize = 400;

fn named(call: &CallView) -> String {
    let whose = if call.other_credentials { ", under other credentials" } else { "" };
    format!("{} (call {}{whose})", code(&describe::call(call, CALL_CHARS), CALL_CHARS), call.idempotency_key.short())
}

const FOR_ANOTHER_ACCOUNT: &str = "tell a person, who can give each account a job of its own with `ledger mcp --job`";

/// In place of the receipt of a call that was made under other credentials.
pub fn under_other_credentials(call: &Call) -> String {
    let way_out = if call.is_unique() { FOR_ANOTHER_ACCOUNT } else { "make the same call once more, and it will run" };
    format!(
        "This call was not run: the same one (call {}, {} since {}) was made under other credentials, so its result \
         is not shown. If that was this account with an earlier secret or login, do not repeat it. If it was another \
         account, {way_out}.",
        call.key.short(),
        call.status(),
        call.state.settled().unwrap_or_default().at.brief()
    )
}

/// The start of every replay's notice.
pub fn replay_notice(status: CallStatus, at: Time) -> String {
    let ended = if status == CallStatus::Skipped { "was skipped by a decision".to_owned() } else { status.to_string() };
    format!("replay: this call {ended} at {} and was not run again", at.brief())
}

/// What a replay's notice adds when those that follow it get none.
pub const MORE_REPLAYS: &str = ". Further replays in a row are only counted";

/// The notice of a failure that replays.
pub fn replayed_failure(at: Time, unproven: bool) -> String {
    let doubt = if unproven { ". It may have taken effect all the same" } else { "" };
    format!("{}{doubt}", replay_notice(CallStatus::Failed, at))
}

/// What a replay's notice adds when the caller asked with other values.
pub fn not_applied(fields: &[String]) -> String {
    format!(". The new values of {} were not applied: the receipt is for the earlier ones", listed(fields))
}

/// What a replay's notice adds when a ledger-wide key gives it another job's receipt.
pub fn made_by(job: &str) -> String {
    format!(". It was made by job {}", code(job, 200))
}

/// A hold's message, where the call is another job's.
pub fn in_job(job: &str, message: &str) -> String {
    format!("This call was not run: job {} has made the same one. {message}", code(job, 200))
}

/// What to tell of an attempt that ended badly, but may have acted.
pub fn after_finish(call: &Call) -> Option<String> {
    match call.state {
        CallState::InDoubt(_) => Some(format!("call {} is in doubt: it may have taken effect", call.key.short())),
        CallState::Failed(_, FailureKind::Unproven, _) => Some(format!(
            "call {} failed, but may have taken effect: it is held before it runs again",
            call.key.short()
        )),
        _ => None,
    }
}

impl Audience {
    fn choice_lines(&self, call: &CallView) -> String {
        let lines: String =
            self.choices(call).iter().map(|(case, words)| format!("\n  {:<18}{words}", format!("{case}:"))).collect();
        if lines.is_empty() {
            "\n  Only a person can decide this: tell them, and name the call.".to_owned()
        } else if call.other_credentials {
            format!("{lines}\n  If another account made it, record nothing, and {FOR_ANOTHER_ACCOUNT}.")
        } else {
            lines
        }
    }

    pub fn in_doubt(&self, call: &CallView) -> String {
        let why = call
            .decision
            .as_ref()
            .map(|decision| format!(" ({})", super::text::one_line(&decision.reason, 300)))
            .unwrap_or_default();
        let state = match describe::lacks_only_receipt(call) {
            true => "succeeded, but has no receipt that can be replayed",
            false => "may or may not have taken effect",
        };
        format!(
            "{}, started {}, {state}{why}. It was not run again. Check, then record what you found:{}",
            named(call),
            call.started_at.brief(),
            self.choice_lines(call)
        )
    }

    pub fn unproven_elsewhere(&self, call: &CallView) -> String {
        format!(
            "{} failed in another session, but may have taken effect. It was not run again. Check, then record what you found:{}",
            named(call),
            self.choice_lines(call)
        )
    }

    /// For a stopped command that runs if it is asked for again.
    pub fn stopped(&self, call: &CallView) -> String {
        format!(
            "{}, started {}, was interrupted or timed out, so it may or may not have taken effect. It was not run again. \
         Check first. If it is still needed, make the same call again and it will run. Otherwise record what you found:{}",
            named(call),
            call.started_at.brief(),
            self.choice_lines(call)
        )
    }

    pub fn still_alive(&self, call: &CallView, pid: u32) -> String {
        format!(
            "{} was not run again: its earlier attempt is still running as process {pid}. Wait for that or stop it, then ask again.",
            named(call)
        )
    }

    /// The model's tools reach only its own job, so the way out is a person's.
    pub fn in_doubt_elsewhere(&self, call: &CallView) -> String {
        let reader = if self.has_shell() { self.reader } else { Reader::Model };
        Self { reader, ..self.clone() }.in_doubt(call)
    }

    pub fn tool_held(&self, call: &CallView) -> String {
        let first = if call.status == CallStatus::Running { self.running(call) } else { self.in_doubt(call) };
        format!("This call was not run: it could be a repeat of an earlier one that must never run twice. {first}")
    }

    pub fn running(&self, call: &CallView) -> String {
        format!(
            "{} has been running since {}. It was not started again: wait for it, then ask again.",
            named(call),
            call.started_at.brief()
        )
    }

    pub fn approval(&self, call: &CallView) -> String {
        format!(
            "{} was not run: a person must approve these exact arguments first{}.{}",
            named(call),
            call.approval_reason.as_ref().map(|why| format!(", because {why}")).unwrap_or_default(),
            self.choice_lines(call)
        )
    }

    pub fn diverged(&self, call: &CallView, older: &CallView, fields: &[String]) -> String {
        format!(
            "{} was not run: it may be an earlier write in new words. The nearest is {}, {} since {}, which this run has not asked for. They differ in: {}.{}",
            named(call),
            named(older),
            older.status,
            older.finished_at.unwrap_or(older.started_at).brief(),
            listed(fields.iter().map(|field| if field == "*" { "everything" } else { field })),
            self.choice_lines(call),
        )
    }

    /// `calls` are the first of `total` that a model's new write could be repeating.
    pub fn may_repeat(&self, calls: &[CallView], total: usize) -> String {
        let mut message = "This call was not run, because it may repeat one that you have lost track of:".to_owned();
        for call in calls {
            message += &match (call.status, describe::outcome(call, 200)) {
                (CallStatus::Succeeded, outcome) => format!(
                    "\n- {} succeeded at {}; replay of its receipt: {}",
                    named(call),
                    call.finished_at.unwrap_or_default().brief(),
                    code(outcome.as_deref().unwrap_or("null"), 200)
                ),
                (CallStatus::Running, _) => format!("\n- {} is still running", named(call)),
                (CallStatus::Pending, _) => {
                    format!("\n- {} is still owed: make it with exactly these arguments", named(call))
                }
                (CallStatus::Failed, _) => format!("\n- {} failed, but may have taken effect", named(call)),
                _ => format!(
                    "\n- {} is in doubt. {} Check, then record it:{}",
                    named(call),
                    describe::known(call),
                    self.choice_lines(call)
                ),
            };
        }
        if let Some(first) = calls.first().filter(|_| total > calls.len()) {
            let at_least = if total >= COUNTED_CALLS { "at least " } else { "" };
            message += &format!("\n- and {at_least}{} more", total - calls.len());
            message.extend(self.list_calls(&first.job, None).map(|how| format!(": {how}")));
        }
        message + "\nIf yours is a different action, make the same call again and it will run."
    }

    /// The notice of a command's replay, where files that its line names have changed since it ran.
    pub fn replayed_despite(&self, replay: &Replay, changed: &[String]) -> String {
        format!(
            "{}, although {} changed since; to redo it: {}",
            replay_notice(replay.status, replay.finished_at),
            listed(changed),
            self.resolve(&replay.idempotency_key, "invalidate")
        )
    }

    pub fn unlisted_replays(&self, job: &str, count: u64) -> String {
        let list = self.about("query --job", job);
        format!("{} replayed and not run again; to list the calls: {list}", counted(count, "more step"))
    }

    pub fn replayed(&self, call: &Call, style: Style) -> String {
        let at = call.state.settled().unwrap_or_default().at;
        let (notice, redo) = (replay_notice(call.status(), at), self.resolve(&call.key, "invalidate"));
        match call.state {
            CallState::Failed(_, FailureKind::Denied, _) => {
                format!("replay: this call was denied at {} and is not run", at.brief())
            }
            CallState::Failed(_, FailureKind::Unproven, _) => replayed_failure(at, true),
            CallState::Succeeded(_) if style == Style::Continue && !call.is_unique() => {
                format!("{notice}; if you mean to repeat it, make the same call once more")
            }
            _ if !self.has_shell() => notice,
            CallState::Failed(..) => format!("{notice}; to retry failures, resume with retry_failed (--retry-failed)"),
            CallState::Skipped(_) => format!("{notice}; to run it: {redo}"),
            _ => format!("{notice}; to redo it: {redo}"),
        }
    }
}
