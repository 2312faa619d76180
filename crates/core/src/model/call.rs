//! One call of a tool, over all its attempts.

use serde::{Deserialize, Serialize};

use super::{
    CallNo, CallState, Digest, EventNo, History, Input, Key, Marks, OnInterrupt, Process, RunNo, ShortDigest, Time,
    word_enum,
};
use crate::Json;
use crate::policy::Glob;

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

word_enum! {
    /// How far a `once` or keyed call is remembered.
    #[derive(Default)]
    Scope {
        Turn,
        #[default]
        Job,
        /// By every job.
        Ledger,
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
        /// Left by `approve`, `deny`, `same` or `gone`.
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

#[derive(Debug, Clone, Default)]
pub struct Call {
    pub seq: CallNo,
    pub key: Key,
    pub tool: String,
    pub effect: Effect,
    /// Shared by all calls that one request could mean.
    pub fingerprint: ShortDigest,
    /// Which of the calls with that fingerprint it is.
    pub occurrence: u32,
    pub caller_key: Option<String>,
    /// For a shell command, the program that it runs.
    pub program: Option<String>,
    /// Where that is a shell, the programs that it is told to run. Empty if they could be any.
    pub inner_programs: Vec<ShortDigest>,
    /// Its caller runs it anew each time, so its receipt is never asked for.
    pub always: bool,
    /// Run by `ledger exec`, so its result is a command's output.
    pub exec: bool,
    /// The call inside which it was made.
    pub parent: Option<CallNo>,
    pub state: CallState,

    /// The number of its latest attempt; 0 while it has only been asked for.
    pub attempt: u32,
    /// The run of its latest attempt, or the one that asked for it.
    pub run: RunNo,
    pub run_id: String,
    pub call_id: Option<String>,
    pub started_at: Time,
    /// The event that holds its arguments.
    pub args_event: EventNo,
    /// The event of its latest attempt, or of its wait for approval.
    pub begin_event: EventNo,
    /// The event that holds its arguments for their approver, where its caller's own rule conceals some.
    pub disclosure: Option<EventNo>,
    /// The processes of an attempt that has not reported its end.
    pub processes: Vec<Process>,
    /// What a command read from stdin or, until it ends, what it was first offered.
    pub input: Option<Input>,
    /// From the caller's own rule, which a later run may not send before it is needed.
    pub caller_probe: Option<String>,
    pub caller_on_interrupt: Option<OnInterrupt>,
    /// What its caller's rules require of a result, since whoever adopts it may not have those rules.
    pub caller_require: Vec<String>,
    /// From the rules at its begin, so that no broken policy can keep its outcome from being recorded.
    pub no_effect: Vec<Glob>,

    pub last_event: EventNo,
    /// The event of its current decision.
    pub decision: Option<EventNo>,
    /// Attempts that were cut off since it last succeeded.
    pub cut_offs: u32,
    pub downstream: Downstream,
    pub history: History,
    pub marks: Marks,
    /// Fields that may hold anything while the call is unseen, by the decision `same`.
    pub loose_fields: Vec<String>,
    /// The fingerprint of the last begin that matched it only through its loose fields.
    pub loosely_asked_as: Option<ShortDigest>,
    /// The run that did not ask for it, by the decision `gone`.
    pub gone_since: Option<RunNo>,
    pub external_id: Option<String>,
    /// Of all attempts together, in millionths of a dollar.
    pub cost_micros: i64,
    /// How it stands in the store, against which the job's counts are kept.
    pub stored_as: Option<(CallStatus, Effect)>,
}

/// Which key a call passes on to its provider.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Downstream {
    /// The key of the call that first tried under the same ledger-wide key, if that was another.
    pub base: Option<Key>,
    /// How often the key has changed.
    pub generation: u32,
    /// An attempt under this key may have acted, so only this key keeps the provider from acting again.
    pub may_be_used: bool,
    /// The next attempt gets a new key.
    pub spent: bool,
}

impl Call {
    pub fn status(&self) -> CallStatus {
        self.state.status()
    }

    /// The key under which its latest attempt reached the provider.
    pub fn downstream_key(&self) -> Key {
        let base = self.downstream.base.unwrap_or(self.key);
        match self.downstream.generation {
            0 => base,
            generation => Digest::of_parts(&[&base.0, b"downstream", &generation.to_be_bytes()]),
        }
    }

    /// Whether the same request always means this call, however often it comes.
    pub fn is_unique(&self) -> bool {
        self.effect == Effect::Once || self.caller_key.is_some()
    }

    /// Whether it only repeats an `always` call, which says nothing of how far the job has got.
    pub fn is_routine(&self) -> bool {
        self.always && self.occurrence > 0
    }

    pub fn is_running_in(&self, run: RunNo) -> bool {
        self.status() == CallStatus::Running && self.run == run
    }

    pub fn is_running_for(&self, run_id: &str) -> bool {
        self.status() == CallStatus::Running && self.run_id == run_id
    }

    /// Whether it may have happened, given the job's live run.
    pub fn is_cut_off(&self, live_run: Option<RunNo>) -> bool {
        self.status() == CallStatus::InDoubt || self.status() == CallStatus::Running && Some(self.run) != live_run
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
