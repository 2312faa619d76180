use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallNo, CallStatus, Digest, Effect, EventNo, JobId, ModelTotals, RunNo, RunSet, RunStatus, Time};

/// What an operation locks, with the counters that spare it a scan.
#[derive(Debug, Clone, Default)]
pub struct Job {
    pub id: JobId,
    pub name: String,
    /// The latest run's stored status.
    pub status: RunStatus,
    pub updated_at: Time,
    pub state: JobState,
    /// How the store's indexes list it now.
    pub listed: Listed,
}

/// The lists that a job can be on. Each is written only when it changes, so that a call touches no index of jobs.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Listed {
    /// Its run has not ended, or it has unfinished calls.
    pub unsettled: bool,
    /// It has events that the feed lacks.
    pub ahead_of_feed: bool,
}

#[derive(Debug, Clone, Default)]
pub struct JobState {
    pub runs: RunNo,
    pub calls: CallNo,
    pub events: EventNo,
    /// The hash of the latest event.
    pub head: Digest,
    pub workspace: Option<String>,
    /// The effects that its calls have had, so that a search can pass the job over.
    pub effects: Vec<Effect>,
    pub lineage: Lineage,
    /// The calls of earlier lineages.
    pub earlier_counts: Counts,
    /// Its latest `job.secrets` event.
    pub secrets: Option<EventNo>,
}

/// The runs since the last clean start.
#[derive(Debug, Clone, Default)]
pub struct Lineage {
    /// Its first run's id.
    pub id: String,
    pub first_run: RunNo,
    pub calls_before: CallNo,
    pub events_before: EventNo,
    pub config_hash: Digest,
    pub counts: Counts,
    pub writes_done: u32,
    pub has_writes: bool,
    pub has_outputs: bool,
    /// Some call has failed without proof.
    pub has_unproven: bool,
    /// Some call was made inside another.
    pub has_children: bool,
    /// Outcomes up to this event are void: their calls execute again.
    pub void_through: EventNo,
    /// The runs of the turns that have succeeded, as of the latest start.
    pub succeeded_turns: RunSet,
    /// No call up to this one can replay for a new turn, or draw a warning.
    pub closed_through: CallNo,
    /// Some call has loose fields.
    pub has_loose: bool,
    pub has_denials: bool,
    /// Such calls that are not on the store's lists yet, as they come from format 1 or from a bundle.
    pub loose_calls: Vec<CallNo>,
    pub denied_calls: Vec<CallNo>,
    /// For each tool and program, a write whose stored arguments are too little for today's policy to know it by.
    pub opaque_calls: Vec<CallNo>,
    pub cost_micros: i64,
    pub model: ModelTotals,
    /// Time spent in the runs that have ended.
    pub elapsed_ms: i64,
}

/// Calls by status.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    pub running: u32,
    pub in_doubt: u32,
    pub pending: u32,
    pub awaiting_approval: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub skipped: u32,
}

impl Counts {
    fn slot(&mut self, status: CallStatus) -> &mut u32 {
        match status {
            CallStatus::Running => &mut self.running,
            CallStatus::InDoubt => &mut self.in_doubt,
            CallStatus::Pending => &mut self.pending,
            CallStatus::AwaitingApproval => &mut self.awaiting_approval,
            CallStatus::Succeeded => &mut self.succeeded,
            CallStatus::Failed => &mut self.failed,
            CallStatus::Skipped => &mut self.skipped,
        }
    }

    pub fn of(mut self, status: CallStatus) -> u32 {
        *self.slot(status)
    }

    pub fn add(&mut self, status: CallStatus, change: i64) {
        let slot = self.slot(status);
        *slot = (i64::from(*slot) + change).try_into().unwrap_or(0);
    }

    pub fn iter(self) -> impl Iterator<Item = (CallStatus, u32)> {
        <CallStatus as strum::VariantArray>::VARIANTS.iter().map(move |&status| (status, self.of(status)))
    }

    #[must_use]
    pub fn plus(mut self, other: Self) -> Self {
        other.iter().for_each(|(status, count)| self.add(status, count.into()));
        self
    }

    pub fn unfinished(self) -> u32 {
        self.iter().filter(|(status, _)| !status.is_finished()).fold(0, |sum, (_, count)| sum.saturating_add(count))
    }
}

impl std::fmt::Display for Counts {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        let present = self.iter().filter(|&(_, count)| count > 0);
        let parts: Vec<String> = present.map(|(status, count)| format!("{count} {status}").replace('_', " ")).collect();
        to.write_str(&if parts.is_empty() { "no calls".to_owned() } else { parts.join(", ") })
    }
}

pub fn micros(dollars: Option<f64>) -> i64 {
    (dollars.unwrap_or(0.0) * 1e6).round() as i64
}

pub fn dollars(micros: i64) -> f64 {
    micros as f64 / 1e6
}
