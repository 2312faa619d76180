//! Starting, updating and ending runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Json;
use crate::model::*;

/// Starts a run of a job: its first, a resume, or the first of a new lineage.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunStart {
    /// One piece of work, such as `report-2027-w01`.
    pub job: String,
    /// The caller's id for one request of a long job, such as a chat message. The same turn again is a resume.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<String>,
    pub mode: Option<Mode>,
    /// Defaults to the previous run's, and at first to `replay`.
    pub style: Option<Style>,
    /// What the run remembers: `start` (nothing), `checkpoint` (the latest with state) or a checkpoint's id.
    pub from: Option<String>,
    /// Shown first in the packet. Defaults to the previous run's.
    pub goal: Option<String>,
    /// A resume is refused if this differs from the previous run's.
    pub config: Option<Json>,
    /// The folder to which output paths are relative.
    pub workspace: Option<String>,
    pub provider_session_id: Option<String>,
    pub trace_id: Option<String>,
    /// How long the run stays live without a request, where its process cannot be seen. The default is 60.
    pub lease_s: Option<f64>,
    /// How many resumed runs in a row may get nowhere. The default is 5.
    pub max_retries: Option<u32>,
    /// Makes every failure due a retry, unless the same call succeeded later.
    #[serde(default)]
    pub retry_failed: bool,
    pub if_done: Option<IfDone>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub if_live: IfLive,
    /// With `if_live: "wait"`: how long, before it is refused with `run_live`. The default is ten minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<u32>,
    /// Stored, and given to whoever recovers the job. Only a run that has one is recovered by a program's own handler.
    /// It defaults to that of the turn's previous run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Json>,
    /// Added to the job's labels.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Fences off a live run.
    #[serde(default)]
    pub takeover: bool,
    #[serde(default)]
    pub force: bool,
    /// How `ledger resume` starts the job again.
    pub launch: Option<Json>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Started {
    pub run_id: String,
    pub job: String,
    pub previous_run_id: Option<String>,
    pub retry_count: u32,
    pub style: Style,
    pub provider_session_id: Option<String>,
    /// One for each call that was cut off.
    pub decisions: Vec<Decision>,
    pub checkpoint: Option<Resumed>,
    /// On a resume: the turn's `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Json>,
    /// The id and start of the lineage's first run, which stay the same across resumes.
    pub lineage_id: String,
    pub lineage_started_at: Time,
    pub workspace: Option<String>,
    pub lease_s: Option<f64>,
    /// Missing output files, which the client restores before the run goes on.
    pub restore: Vec<OutputFile>,
    /// What a person should hear about this start.
    pub notices: Vec<String>,
}

/// The checkpoint that a run starts from.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Resumed {
    pub checkpoint_id: String,
    pub state: Json,
}

impl RunStart {
    pub fn new(job: impl Into<String>) -> Self {
        Self { job: job.into(), ..Self::default() }
    }
}

impl From<&str> for RunStart {
    fn from(job: &str) -> Self {
        Self::new(job)
    }
}

/// Stores ids as soon as they are known, and renews the lease.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunUpdate {
    pub run_id: String,
    pub provider_session_id: Option<String>,
    pub trace_id: Option<String>,
}

/// Pauses a run, leaving one checkpoint however often it is sent.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunInterrupt {
    pub run_id: String,
    pub reason: Option<String>,
    pub state: Option<Json>,
}

/// Ends a run.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunEnd {
    pub run_id: String,
    /// `succeeded` or `failed`; `interrupted` or `crashed` from an adapter that knows so.
    pub status: RunStatus,
    pub failure: Option<Failure>,
    pub summary: Option<String>,
    /// Skips the calls that are pending or await approval, by recorded decisions.
    #[serde(default)]
    pub skip_owed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub if_unfinished: IfUnfinished,
}

word_enum! {
    /// What to do when a run cannot succeed because calls are unfinished.
    #[derive(Default)]
    IfUnfinished {
        /// Refuse, and leave the run live.
        #[default]
        Refuse,
        /// End it as `interrupted`. Unless the request has a summary, the refusal becomes the summary.
        Interrupt,
        /// The same, but first skip the reads and idempotent calls that its caller went on without.
        SkipRepeatable,
    }
}

/// Decides earlier runs' cut-off calls again: a command may have ended, or a probe's "no" may count by now.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunReconcile {
    pub run_id: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Reconciled {
    /// The decisions that changed something.
    pub decisions: Vec<Decision>,
    /// A live process of each running call, this run's included.
    pub processes: Vec<Process>,
    /// When a probe's "no" will next count, or the lease of a command on another machine runs out.
    pub settles_at: Option<Time>,
    /// For each call still in doubt: what it is, and how to settle it.
    pub in_doubt: Vec<String>,
}
