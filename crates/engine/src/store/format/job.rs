use ledger_core::model::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::same_fields;

/// One row of `jobs`, but for its id, which is the store's own.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobRecord {
    pub name: String,
    pub status: RunStatus,
    pub updated_at: Time,
    pub state: JobStateRecord,
}

/// The column `state`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobStateRecord {
    runs: RunNo,
    calls: CallNo,
    events: EventNo,
    head: Digest,
    #[serde(skip_serializing_if = "is_default")]
    workspace: Option<String>,
    effects: Vec<Effect>,
    lineage: LineageRecord,
    #[serde(skip_serializing_if = "is_default")]
    earlier_counts: Counts,
    #[serde(skip_serializing_if = "is_default")]
    secrets: Option<EventNo>,
}

/// Unknown members are passed over, since format 1 has one that nothing reads any more.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct LineageRecord {
    id: String,
    first_run: RunNo,
    calls_before: CallNo,
    events_before: EventNo,
    config_hash: Digest,
    counts: Counts,
    writes_done: u32,
    #[serde(skip_serializing_if = "is_default")]
    has_writes: bool,
    #[serde(skip_serializing_if = "is_default")]
    has_outputs: bool,
    #[serde(skip_serializing_if = "is_default")]
    has_unproven: bool,
    #[serde(skip_serializing_if = "is_default")]
    has_children: bool,
    #[serde(skip_serializing_if = "is_default")]
    void_through: EventNo,
    #[serde(skip_serializing_if = "is_default")]
    succeeded_turns: RunSet,
    #[serde(skip_serializing_if = "is_default")]
    closed_through: CallNo,
    #[serde(skip_serializing_if = "is_default")]
    has_loose: bool,
    #[serde(skip_serializing_if = "is_default")]
    has_denials: bool,
    #[serde(skip_serializing_if = "is_default")]
    loose_calls: Vec<CallNo>,
    #[serde(skip_serializing_if = "is_default")]
    denied_calls: Vec<CallNo>,
    #[serde(skip_serializing_if = "is_default")]
    opaque_calls: Vec<CallNo>,
    #[serde(skip_serializing_if = "is_default")]
    cost_micros: i64,
    #[serde(skip_serializing_if = "is_default")]
    model: ModelTotals,
    #[serde(skip_serializing_if = "is_default")]
    elapsed_ms: i64,
}

same_fields!(JobStateRecord, JobState: runs, calls, events, head, workspace, effects, lineage, earlier_counts, secrets);
same_fields!(
    LineageRecord, Lineage: id, first_run, calls_before, events_before, config_hash, counts, writes_done, has_writes,
    has_outputs, has_unproven, has_children, void_through, succeeded_turns, closed_through, loose_calls, denied_calls,
    has_loose, has_denials, opaque_calls, cost_micros, model, elapsed_ms
);

impl JobRecord {
    pub fn into_job(self, id: JobId) -> Job {
        Job {
            id,
            name: self.name,
            status: self.status,
            updated_at: self.updated_at,
            state: self.state.into(),
            listed: Listed::default(),
        }
    }
}

impl From<Job> for JobRecord {
    fn from(job: Job) -> Self {
        Self { name: job.name, status: job.status, updated_at: job.updated_at, state: job.state.into() }
    }
}
