use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallNo, EventNo, Key, Liveness, Position, Process, RunNo, RunSet, Time, Turn, word_enum};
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

word_enum! {
    /// What to do when the job has a live run.
    #[derive(Default)]
    IfLive {
        #[default]
        Refuse,
        /// Start as soon as that run is over.
        Wait,
    }
}

word_enum! {
    /// What a run has stored, from which a worker can resume it.
    #[derive(Default)]
    RecoveredBy {
        /// The command of `ledger run`, for `ledger watch`.
        Command,
        /// Its `input`, for a program's own handler.
        #[default]
        Input,
    }
}

word_enum! {
    /// Why a turn is to be recovered.
    StopCause { Crashed, Held }
}

word_enum! {
    /// What a turn waits for.
    Prospect {
        /// Nothing: its run is live.
        Live,
        /// Nothing: it has succeeded, or a clean start has closed it.
        Done,
        /// Decisions on its calls.
        Decision,
        /// A worker, if one is running: `ledger watch`, or a program that recovers jobs.
        Worker,
        /// A person who starts it again.
        Person,
    }
}

/// Names and values by which jobs are found.
pub type Labels = std::collections::BTreeMap<String, String>;

/// Why a run failed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    pub class: FailureClass,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retryable: Option<bool>,
}

/// One attempt at a job, or at one of its turns.
#[derive(Debug, Clone, Default)]
pub struct Run {
    pub no: RunNo,
    pub run_id: String,
    pub status: RunStatus,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    pub last_event: EventNo,
    pub previous_run_id: Option<String>,
    /// How many runs of the lineage came before it.
    pub retry_count: u32,
    pub style: Style,
    pub turn: Turn,
    /// The event that holds its goal, config and launch.
    pub start_event: EventNo,
    /// How many calls the job had when it started.
    pub calls_before: CallNo,
    /// How far it remembers earlier runs through the checkpoint that it started from.
    pub remembers: Vec<Position>,
    pub provider_session_id: Option<String>,
    pub trace_id: Option<String>,
    pub failure: Option<Failure>,
    /// Its summary, or why it was interrupted.
    pub summary: Option<String>,
    pub owner: Option<Process>,
    pub lease: Option<Lease>,
    /// Checkpoints taken so far.
    pub epoch: u32,
    /// Some call reached success during it.
    pub progressed: bool,
    /// In style `continue`: it has begun a write.
    pub began_write: bool,
    /// The turn's resumed runs just before it that crashed or failed with no progress.
    pub fruitless_before: u32,
    /// It found an earlier run's command still alive.
    pub waits: bool,
    /// There is no finished call that it has not seen, so none need be searched for.
    pub sees_all: bool,
    pub interrupt_checkpoint: Option<String>,
    pub recovered_by: Option<RecoveredBy>,
    /// The call that it was last held by, until it gets past that.
    pub last_hold: Option<Key>,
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
    /// What a program's own handler needs to start it again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Json>,
}

impl Run {
    pub fn position(&self) -> Position {
        Position { run: self.no, epoch: self.epoch }
    }

    /// Whether all the lineage's runs so far belong to its turn.
    pub fn has_only_turn(&self) -> bool {
        self.turn.runs == RunSet::range(RunNo(self.no.0.saturating_sub(self.retry_count)), self.no)
    }

    /// How many runs of its turn came before it.
    pub fn retries_in_turn(&self) -> u32 {
        self.turn.runs.count().saturating_sub(1)
    }

    pub fn opens_turn(&self) -> bool {
        self.turn.runs.first() == self.no
    }

    /// Exact knowledge of the owner outranks the lease. With neither, it must be taken for live.
    pub fn has_live_owner(&self, owner: Liveness, now: Time) -> bool {
        match owner {
            Liveness::Alive => true,
            Liveness::Dead => false,
            Liveness::Unknown => self.lease.is_none_or(|lease| now < lease.until),
        }
    }
}
