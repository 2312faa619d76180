use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Digest, Liveness, Memory, Position, Process, RunNo, Seq, ShortDigest, Time, is_default, word_enum};
use crate::Json;

word_enum! {
    /// Where a run stands. Only `running` is ever left; a resume is a new run.
    #[derive(Default)]
    RunStatus {
        #[default]
        Running,
        Succeeded,
        Failed,
        /// Stopped by a signal, a pause or a takeover.
        Interrupted,
        /// Its owner was found dead.
        Crashed,
    }
}

word_enum! {
    /// How a start treats the job's earlier runs.
    #[derive(Default)]
    Mode {
        /// Resume if there is an earlier run.
        #[default]
        Incremental,
        ResumeOnly = "resume-only",
        /// Begin a new lineage, which remembers no call.
        Clean,
    }
}

word_enum! {
    /// Who the caller is.
    #[derive(Default)]
    Style {
        /// Code that runs again and makes the same calls.
        #[default]
        Replay,
        /// A model that carries on in its own way.
        Continue,
    }
}

word_enum! {
    /// What to do when the job has already succeeded.
    IfDone {
        /// Resume all the same: every call replays.
        Skip,
        /// Start clean.
        Again,
    }
}

word_enum! {
    /// What kind of thing went wrong, which decides whether the job may resume.
    #[derive(Default)]
    FailureClass {
        /// The plan itself is wrong. Not resumable.
        Graph,
        /// The files cannot be trusted. Not resumable.
        Workspace,
        /// A step failed. Resumable unless `retryable` is false.
        #[default]
        Execution,
        /// A crash. Always resumable.
        System,
    }
}

/// Why a run failed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    pub class: FailureClass,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retryable: Option<bool>,
}

/// One row of `runs`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub no: RunNo,
    pub run_id: String,
    pub status: RunStatus,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    pub last_event: Seq,
    pub facts: RunFacts,
    pub notes: RunNotes,
}

/// Like a run's columns, these change only together with an event.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunFacts {
    #[serde(skip_serializing_if = "is_default")]
    pub previous_run_id: Option<String>,
    pub retry_count: u32,
    pub style: Style,
    /// The event that holds its goal, config and launch.
    pub start_event: Seq,
    /// How many calls the job had when it started.
    pub calls_before: Seq,
    #[serde(skip_serializing_if = "is_default")]
    pub remembers: Vec<Position>,
    #[serde(skip_serializing_if = "is_default")]
    pub provider_session_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub trace_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    /// Its summary, or why it was interrupted.
    #[serde(skip_serializing_if = "is_default")]
    pub summary: Option<String>,
}

/// Working state, which changes without an event.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunNotes {
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<Process>,
    #[serde(skip_serializing_if = "is_default")]
    pub lease: Option<Lease>,
    /// Checkpoints taken so far.
    pub epoch: u32,
    /// Some call reached success during it.
    #[serde(skip_serializing_if = "is_default")]
    pub progressed: bool,
    /// Resumed runs just before it that crashed or failed with no progress.
    #[serde(skip_serializing_if = "is_default")]
    pub fruitless_before: u32,
    /// It found an earlier run's command still alive.
    #[serde(skip_serializing_if = "is_default")]
    pub waits: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub interrupt_checkpoint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    pub seconds: f64,
    pub until: Time,
}

/// What a run was started with. It may be large or secret, so it is its first event's payload.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Charter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Json>,
    /// How `ledger resume` starts the job again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<Json>,
}

impl Run {
    /// What the run's latest event commits to, so that an edit of the row shows.
    pub fn seal(&self) -> ShortDigest {
        let times = (self.started_at.0, self.ended_at.map(|at| at.0));
        Digest::of(Json::plain(&(self.no, &self.run_id, self.status, times, self.last_event, &self.facts)).text())
            .shortened()
    }

    pub fn position(&self) -> Position {
        Position { run: self.no, epoch: self.notes.epoch }
    }

    pub fn memory(&self) -> Memory {
        Memory { now: self.position(), earlier: self.facts.remembers.clone() }
    }

    /// Exact knowledge of the owner outranks the lease. With neither, it must be taken for live.
    pub fn has_live_owner(&self, owner: Liveness, now: Time) -> bool {
        match owner {
            Liveness::Alive => true,
            Liveness::Dead => false,
            Liveness::Unknown => self.notes.lease.is_none_or(|lease| now < lease.until),
        }
    }
}
