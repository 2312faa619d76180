//! Runs, calls and events as users see them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    CallStatus, Decision, Digest, DoubtCause, Effect, EventNo, EventType, Failure, Key, RunStatus, Style, Time,
    is_default,
};
use crate::Json;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct RunView {
    pub run_id: String,
    pub job: String,
    /// A run whose owner is dead is `crashed`, whether or not it was resumed yet.
    pub status: RunStatus,
    pub style: Style,
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn: Option<String>,
    /// It resumes no run, and yet is no clean start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub new_turn: bool,
    pub previous_run_id: Option<String>,
    pub retry_count: u32,
    /// The token or OS user that started it. Only `job.get` says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_by: Option<String>,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    pub provider_session_id: Option<String>,
    pub trace_id: Option<String>,
    pub failure: Option<Failure>,
    /// Its summary, or why it was interrupted.
    pub summary: Option<String>,
    /// The call that last held it, unless it got past that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_by: Option<Key>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct CallView {
    pub idempotency_key: Key,
    /// The key that its latest attempt was given to pass on.
    pub downstream_key: Key,
    pub job: String,
    /// The run of its latest attempt.
    pub run_id: String,
    pub tool: String,
    /// A call whose run and command are both dead is `in_doubt`, whether or not it was decided yet.
    pub status: CallStatus,
    pub effect: Effect,
    pub attempt: u32,
    pub args: Json,
    pub result: Option<Json>,
    pub error: Option<Json>,
    pub started_at: Time,
    pub finished_at: Option<Time>,
    /// The caller's own key.
    pub key: Option<String>,
    pub call_id: Option<String>,
    pub external_id: Option<String>,
    pub cost_usd: Option<f64>,
    /// Its current decision.
    pub decision: Option<Decision>,
    /// The runs that were given its receipt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replayed_in: Vec<String>,
    /// The older call that it resembles, while it is held as diverged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub diverged_from: Option<Key>,
    /// It is held only because the run has not asked for that call, so the decision `gone` applies.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_be_gone: bool,
    /// Run by `ledger exec`: adopting it needs its stdout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exec: bool,
    /// A failure that may have acted. It is held before it executes again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unproven: bool,
    /// Why it awaits approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval_reason: Option<String>,
    /// When it counts as denied, if it awaits approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_at: Option<Time>,
    /// Why it is in doubt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubt: Option<DoubtCause>,
    /// The call inside which it was made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<Key>,
    /// A failure that executes again when it is next asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_due: bool,
    /// It was made under other credentials than the reader's, so its outcome is not shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_credentials: bool,
    /// Some value is not shown whole: a text that says why stands in its place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct EventView {
    pub seq: EventNo,
    #[serde(rename = "type")]
    pub kind: EventType,
    pub run_id: String,
    /// The `seq` of the event that led to it.
    pub caused_by: Option<EventNo>,
    pub at: Time,
    pub idempotency_key: Option<Key>,
    pub tool: Option<String>,
    pub detail: Json,
    pub payload_sha256: Option<Digest>,
    /// In a call's history: the arguments or outcome that it brought.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<Json>,
    /// In a call's history: the decision that it records. A `call.loosen` or `call.gone` has the one that led to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    pub hash: Digest,
}

impl CallView {
    /// Its arguments, and its result or error.
    pub fn values(&self) -> impl Iterator<Item = &Json> {
        [Some(&self.args), self.result.as_ref(), self.error.as_ref()].into_iter().flatten()
    }
}
