//! What a call without a result is told.

use super::conversation::{Approval, Asked};
use crate::Json;
use crate::json::tokens::as_text;
use crate::model::{Action, CallStatus, CallView, Decider, Decision, Key};
use crate::render::audience::Audience;
use crate::render::messages::{replay_notice, replayed_failure};
use crate::render::text::one_line;

const NEVER_STARTED: &str = "never started: the harness stopped before this call ran.";
const IN_DOUBT: &str = "in doubt, check before repeating:";
const DENIED: &str = "denied:";
const REASON_CHARS: usize = 1000;

/// Stands in a user's message that held nothing else.
pub(super) const RESULT_REMOVED: &str = "(A tool result that did not belong here was removed.)";

/// What the job's record has for a call of the conversation.
pub enum Record {
    Call(Box<CallView>),
    /// Only an identical call, which is another.
    Twin(Key, CallStatus),
    Nothing,
}

/// As much of an outcome as any format has a field for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Succeeded,
    /// It failed, was skipped or never ran.
    Undone,
    Denied,
    Unknown,
}

pub struct SuppliedResult {
    pub(super) text: String,
    pub(super) outcome: Outcome,
}

impl SuppliedResult {
    pub(super) fn quoted(&self) -> String {
        Json::string(&self.text).text().to_owned()
    }

    pub(super) fn is_error(&self) -> bool {
        self.outcome != Outcome::Succeeded
    }

    /// For a computer call, whose result can only be an image.
    pub(super) fn beside_blank_screen(&self, call_id: &str) -> String {
        format!(
            "The screenshot for computer call {call_id} is a blank stand-in: take a new one. The ledger says:\n{}",
            self.text
        )
    }
}

/// Whether a result, as JSON text, is one that a repair wrote for a call with no outcome.
pub(super) fn lacks_outcome(result: &str) -> bool {
    [NEVER_STARTED, IN_DOUBT].iter().any(|start| result.contains(&format!("\"{start}")))
}

/// The result for an open call, unless its framework is about to give it one.
pub fn answer(asked: &Asked, record: &Record, audience: &Audience) -> Option<SuppliedResult> {
    Some(match (record, asked.approval) {
        (Record::Call(call), _) => recorded(call, audience),
        (_, Some(Approval::Underway)) => return None,
        (_, Some(Approval::Refused)) => SuppliedResult {
            text: format!("{DENIED} a person refused this call, and it was not run."),
            outcome: Outcome::Denied,
        },
        // Frameworks run these past the hooks that record other tools, so no record is no proof.
        (Record::Nothing, None) if asked.is_built_in => {
            in_doubt("this call has no result and no record, so it may or may not have taken effect.")
        }
        (Record::Nothing, None) => never_started("Make it again if it is still needed."),
        (Record::Twin(key, status), None) => {
            never_started(&format!("An identical call ({}) is on record, with the status {status}.", key.short()))
        }
    })
}

fn never_started(more: &str) -> SuppliedResult {
    SuppliedResult { text: format!("{NEVER_STARTED} {more}"), outcome: Outcome::Undone }
}

fn in_doubt(more: &str) -> SuppliedResult {
    SuppliedResult { text: format!("{IN_DOUBT} {more}"), outcome: Outcome::Unknown }
}

fn denied(decision: &Decision) -> SuppliedResult {
    let who = if decision.decider == Decider::Person { "a person refused this call" } else { "this call was refused" };
    let text = format!(
        "{DENIED} {who} at {}, and it was not run. The reason: {}",
        decision.decided_at.brief(),
        one_line(&decision.reason, REASON_CHARS)
    );
    SuppliedResult { text, outcome: Outcome::Denied }
}

fn recorded(call: &CallView, audience: &Audience) -> SuppliedResult {
    let when = call.finished_at.unwrap_or(call.started_at);
    let shown = |value: &Option<Json>| {
        let text = value.as_ref().map_or("null", Json::text);
        as_text(text).unwrap_or(text.into()).into_owned()
    };
    match call.status {
        CallStatus::Succeeded => {
            // A success has an error only where its result could not be stored, and that says why.
            let value = if call.error.is_some() && call.result.is_none() { &call.error } else { &call.result };
            let text = format!("{}. Its result:\n{}", replay_notice(call.status, when), shown(value));
            SuppliedResult { text, outcome: Outcome::Succeeded }
        }
        CallStatus::Failed => match &call.decision {
            Some(decision) if decision.action == Action::Deny => denied(decision),
            _ => {
                let text = format!("{}. Its error:\n{}", replayed_failure(when, call.unproven), shown(&call.error));
                SuppliedResult { text, outcome: Outcome::Undone }
            }
        },
        CallStatus::Skipped => {
            SuppliedResult { text: format!("{}.", replay_notice(call.status, when)), outcome: Outcome::Undone }
        }
        CallStatus::InDoubt => in_doubt(&audience.in_doubt(call)),
        CallStatus::Running => in_doubt(&audience.running(call)),
        CallStatus::Pending if call.attempt > 0 => {
            let why = call.decision.as_ref().map_or("", |decision| &decision.reason);
            in_doubt(&format!("this call has no outcome. A decision has cleared it to run when you ask again ({why})."))
        }
        CallStatus::Pending => never_started("It is approved, and runs when you ask again."),
        CallStatus::AwaitingApproval => never_started(&audience.approval(call)),
    }
}
