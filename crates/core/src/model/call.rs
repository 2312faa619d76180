use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Digest, Input, Key, Marks, OnInterrupt, Process, RunNo, Seq, ShortDigest, Time, is_default, word_enum};
use crate::Json;

word_enum! {
    /// What repeating a call would do, from harmless to worst.
    #[derive(Default)]
    Effect {
        /// Changes nothing.
        Read,
        /// Safe to repeat.
        Idempotent,
        /// Executes again only when the caller means a repeat.
        #[default]
        Write,
        /// Never executes twice in a lineage.
        Once,
    }
}

impl Effect {
    pub fn is_write(self) -> bool {
        self >= Self::Write
    }
}

word_enum! {
    /// Where a call stands.
    #[derive(Default)]
    CallStatus {
        /// Cleared to execute, with no outcome yet. Left by a finish or, once cut off, by a decision.
        #[default]
        Running,
        /// May have happened. Left by a decision or a late finish.
        InDoubt,
        /// Owed: it executes when it is next asked for.
        Pending,
        /// Left by `approve`, `deny` or `same`.
        AwaitingApproval,
        Succeeded,
        /// The tool, or a decision, said that it failed.
        Failed,
        Skipped,
    }
}

impl CallStatus {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Skipped)
    }
}

word_enum! {
    /// How an attempt ended, by its caller's word.
    #[derive(Default)]
    Ending {
        #[default]
        Succeeded,
        /// The tool said that it failed.
        Failed,
        /// A timeout, a cancellation or a signal: it may have happened.
        InDoubt,
    }
}

impl From<Ending> for CallStatus {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Succeeded => Self::Succeeded,
            Ending::Failed => Self::Failed,
            Ending::InDoubt => Self::InDoubt,
        }
    }
}

/// One row of `tool_calls`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub seq: Seq,
    pub key: Key,
    /// The run of its latest attempt, or the one that asked for it.
    pub run_id: String,
    pub run: RunNo,
    pub tool: String,
    pub status: CallStatus,
    pub effect: Effect,
    pub attempt: u32,
    pub occurrence: u32,
    pub call_id: Option<String>,
    pub started_at: Time,
    pub finished_at: Option<Time>,
    /// The event that holds its arguments.
    pub args_event: Seq,
    /// The event of its latest attempt, or of its wait for approval.
    pub begin_event: Seq,
    /// The event that holds its outcome.
    pub outcome_event: Option<Seq>,
    pub last_event: Seq,
    pub facts: CallFacts,
    pub fingerprint: ShortDigest,
    pub notes: CallNotes,
    /// The status in the store, against which the job's counts are kept.
    #[serde(skip)]
    pub stored_as: Option<(CallStatus, Effect)>,
}

/// The rarer facts of a call. Like its columns, they change only together with an event.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CallFacts {
    #[serde(skip_serializing_if = "is_default")]
    pub caller_key: Option<String>,
    /// For a shell command, the program that it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub program: Option<String>,
    /// Run by `ledger exec`, so its result is a command's output.
    #[serde(skip_serializing_if = "is_default")]
    pub exec: bool,
    /// From the caller's own rule, which a later run may not send before it is needed.
    #[serde(skip_serializing_if = "is_default")]
    pub caller_probe: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub caller_on_interrupt: Option<OnInterrupt>,
    /// It is known to have happened, but its receipt was erased.
    #[serde(skip_serializing_if = "is_default")]
    pub receipt_erased: bool,
    /// The event of its current decision.
    #[serde(skip_serializing_if = "is_default")]
    pub decision: Option<Seq>,
    /// Attempts that were cut off since it last succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub cut_offs: u32,
    /// When the latest attempt was found cut off.
    #[serde(skip_serializing_if = "is_default")]
    pub cut_off_at: Option<Time>,
    /// The event of an earlier attempt's success, which counts once no attempt is running.
    #[serde(skip_serializing_if = "is_default")]
    pub late_success: Option<Seq>,
    /// The digest of the arguments with which one execution is approved.
    #[serde(skip_serializing_if = "is_default")]
    pub approved: Option<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub denied: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub diverged: Option<Divergence>,
    /// Fields that may hold anything while the call is unseen, by the decision `same`.
    #[serde(skip_serializing_if = "is_default")]
    pub loose_fields: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub external_id: Option<String>,
    /// Of all attempts together, in millionths of a dollar.
    #[serde(skip_serializing_if = "is_default")]
    pub cost_micros: i64,
}

/// The older call that a new one resembles.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Divergence {
    pub from: Seq,
    pub fields: Vec<String>,
}

/// Working state, which changes without an event.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CallNotes {
    pub marks: Marks,
    /// A failure that executes again when it is asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_due: bool,
    /// A failure that has been due a retry. Its command may have been corrected since.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_offered: bool,
    /// The processes that carry out the running attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub processes: Vec<Process>,
    /// What a command read from stdin or, until it ends, what it was first offered.
    #[serde(skip_serializing_if = "is_default")]
    pub input: Option<Input>,
    /// The fingerprint of the last begin that matched it only through its loose fields.
    #[serde(skip_serializing_if = "is_default")]
    pub loosely_asked_as: Option<ShortDigest>,
}

impl Call {
    /// What the call's latest event commits to, so that an edit of the row shows.
    pub fn seal(&self) -> ShortDigest {
        let columns = (
            (self.seq, self.key, &self.run_id, self.run, &self.tool, self.status, self.effect),
            (self.attempt, self.occurrence, &self.call_id, self.started_at.0, self.finished_at.map(|at| at.0)),
            (self.args_event, self.begin_event, self.outcome_event, self.last_event, &self.facts),
        );
        Digest::of(Json::plain(&columns).text()).shortened()
    }

    pub fn is_running_in(&self, run: RunNo) -> bool {
        self.status == CallStatus::Running && self.run == run
    }

    pub fn is_running_for(&self, run_id: &str) -> bool {
        self.status == CallStatus::Running && self.run_id == run_id
    }

    /// Whether it may have happened, given the job's live run.
    pub fn is_cut_off(&self, live_run: Option<RunNo>) -> bool {
        self.status == CallStatus::InDoubt || self.status == CallStatus::Running && Some(self.run) != live_run
    }

    pub fn note_success(&mut self) {
        let facts = &mut self.facts;
        (facts.cut_offs, facts.cut_off_at, facts.late_success, facts.receipt_erased) = (0, None, None, false);
    }

    /// Counts the latest attempt as cut off, once.
    pub fn note_cut_off(&mut self, now: Time) {
        if self.facts.cut_off_at.is_none() {
            self.facts.cut_off_at = Some(now);
            self.facts.cut_offs += 1;
        }
    }
}

/// What a finished attempt gave back.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Json>,
}

impl Outcome {
    pub fn of_result(result: Option<Json>) -> Self {
        Self { result, error: None }
    }

    pub fn of_error(message: &str) -> Self {
        Self { result: None, error: Some(serde_json::json!({ "message": message }).into()) }
    }
}
