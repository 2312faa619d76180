use ledger_core::Json;
use ledger_core::model::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One row of `runs`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunRecord {
    pub no: RunNo,
    pub run_id: String,
    pub status: RunStatus,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    pub last_event: EventNo,
    pub facts: SealedRunFields,
    pub notes: UnsealedRunFields,
}

/// The column `facts`. Like the other columns, it changes only together with an event.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SealedRunFields {
    #[serde(skip_serializing_if = "is_default")]
    previous_run_id: Option<String>,
    retry_count: u32,
    style: Style,
    start_event: EventNo,
    calls_before: CallNo,
    #[serde(skip_serializing_if = "is_default")]
    remembers: Vec<Position>,
    #[serde(skip_serializing_if = "is_default")]
    provider_session_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    trace_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    failure: Option<Failure>,
    #[serde(skip_serializing_if = "is_default")]
    summary: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    turn: Option<String>,
    /// Empty while the lineage has had just one turn.
    #[serde(skip_serializing_if = "is_default")]
    turn_runs: RunSet,
}

/// The column `notes`: working state, which changes without an event.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UnsealedRunFields {
    #[serde(skip_serializing_if = "is_default")]
    owner: Option<Process>,
    #[serde(skip_serializing_if = "is_default")]
    lease: Option<Lease>,
    epoch: u32,
    #[serde(skip_serializing_if = "is_default")]
    progressed: bool,
    #[serde(skip_serializing_if = "is_default")]
    fruitless_before: u32,
    #[serde(skip_serializing_if = "is_default")]
    waits: bool,
    #[serde(skip_serializing_if = "is_default")]
    interrupt_checkpoint: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    began_write: bool,
    #[serde(skip_serializing_if = "is_default")]
    sees_all: bool,
    #[serde(skip_serializing_if = "is_default")]
    recovered_by: Option<RecoveredBy>,
    #[serde(skip_serializing_if = "is_default")]
    last_hold: Option<Key>,
}

impl RunRecord {
    /// What the run's latest event commits to, so that an edit of the row shows.
    pub fn seal(&self) -> ShortDigest {
        let times = (self.started_at.0, self.ended_at.map(|at| at.0));
        let columns = (self.no, &self.run_id, self.status, times, self.last_event, &self.facts);
        Digest::of(Json::plain(&columns).text()).shortened()
    }

    pub fn turn(&self) -> Option<&String> {
        self.facts.turn.as_ref()
    }

    /// Whoever owned it does not work on an imported copy.
    pub fn disown(&mut self) {
        self.notes.owner = None;
        // An imported command runs only when a person asks for it.
        self.notes.recovered_by = None;
        self.notes.lease = (self.status == RunStatus::Running).then_some(Lease { seconds: 1.0, until: Time(0) });
    }
}

impl From<RunRecord> for Run {
    fn from(record: RunRecord) -> Self {
        let RunRecord { facts, notes, .. } = record;
        let whole_lineage = || RunSet::range(RunNo(record.no.0.saturating_sub(facts.retry_count)), record.no);
        let runs = if facts.turn_runs.is_empty() { whole_lineage() } else { facts.turn_runs };
        Self {
            no: record.no,
            run_id: record.run_id,
            status: record.status,
            started_at: record.started_at,
            ended_at: record.ended_at,
            last_event: record.last_event,
            turn: Turn { name: facts.turn, runs },
            previous_run_id: facts.previous_run_id,
            retry_count: facts.retry_count,
            style: facts.style,
            start_event: facts.start_event,
            calls_before: facts.calls_before,
            remembers: facts.remembers,
            provider_session_id: facts.provider_session_id,
            trace_id: facts.trace_id,
            failure: facts.failure,
            summary: facts.summary,
            owner: notes.owner,
            lease: notes.lease,
            epoch: notes.epoch,
            progressed: notes.progressed,
            fruitless_before: notes.fruitless_before,
            waits: notes.waits,
            interrupt_checkpoint: notes.interrupt_checkpoint,
            began_write: notes.began_write,
            sees_all: notes.sees_all,
            recovered_by: notes.recovered_by,
            last_hold: notes.last_hold,
        }
    }
}

impl From<&Run> for RunRecord {
    fn from(run: &Run) -> Self {
        let facts = SealedRunFields {
            previous_run_id: run.previous_run_id.clone(),
            retry_count: run.retry_count,
            style: run.style,
            start_event: run.start_event,
            calls_before: run.calls_before,
            remembers: run.remembers.clone(),
            provider_session_id: run.provider_session_id.clone(),
            trace_id: run.trace_id.clone(),
            failure: run.failure.clone(),
            summary: run.summary.clone(),
            turn: run.turn.name.clone(),
            turn_runs: if run.has_only_turn() { RunSet::default() } else { run.turn.runs.clone() },
        };
        let notes = UnsealedRunFields {
            owner: run.owner.clone(),
            lease: run.lease,
            epoch: run.epoch,
            progressed: run.progressed,
            fruitless_before: run.fruitless_before,
            waits: run.waits,
            interrupt_checkpoint: run.interrupt_checkpoint.clone(),
            began_write: run.began_write,
            sees_all: run.sees_all,
            recovered_by: run.recovered_by,
            last_hold: run.last_hold,
        };
        Self {
            no: run.no,
            run_id: run.run_id.clone(),
            status: run.status,
            started_at: run.started_at,
            ended_at: run.ended_at,
            last_event: run.last_event,
            facts,
            notes,
        }
    }
}
