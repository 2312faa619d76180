//! Looking at jobs, calls and events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::*;
use crate::render::packet::Packet;

/// Lists jobs, newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobList {
    pub status: Option<RunStatus>,
    /// Sought, in any case, in the job's name.
    pub text: Option<String>,
    /// Only jobs whose name starts with exactly this. Unlike `text`, it looks at no others.
    #[serde(skip_serializing_if = "is_default")]
    pub prefix: Option<String>,
    /// Only jobs that have all of these labels.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Only jobs of which this token or OS user started a run; with `since`, a run that lasted until then.
    #[serde(skip_serializing_if = "is_default")]
    pub actor: Option<String>,
    /// Only jobs that have changed since then.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<String>,
    /// Only jobs with a call that is in doubt or awaits approval.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_person: bool,
    /// Orders them by their last change. One that changes between two pages moves to the first.
    #[serde(skip_serializing_if = "is_default")]
    pub by_update: bool,
    /// Shows secrets in labels.
    #[serde(skip_serializing_if = "is_default")]
    pub reveal: bool,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct JobPage {
    pub jobs: Vec<JobLine>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JobLine {
    pub job: String,
    pub status: RunStatus,
    pub runs: u32,
    pub counts: Counts,
    pub updated_at: Time,
    /// While a run is live: its last event, or the last renewal of its lease.
    #[serde(default, skip_serializing_if = "is_default")]
    pub heard_at: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
}

/// One job: its runs and decisions, of every lineage, and the counts of the current one.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobGet {
    pub job: String,
    /// Only the latest so many.
    pub max_decisions: Option<u32>,
    #[serde(default)]
    pub reveal: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JobInfo {
    pub job: String,
    /// The latest run's.
    pub status: RunStatus,
    pub goal: Option<String>,
    #[serde(default)]
    pub labels: Labels,
    /// Oldest first.
    pub runs: Vec<RunView>,
    pub counts: Counts,
    /// How many of `runs` came before the last clean start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_runs: u32,
    /// Their calls, which `counts` leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_counts: Counts,
    /// While a run is live: its last event, or the last renewal of its lease.
    #[serde(default, skip_serializing_if = "is_default")]
    pub heard_at: Option<Time>,
    /// Oldest first.
    pub decisions: Vec<Decision>,
    /// Of tools and models together.
    pub cost_usd: f64,
    #[serde(default)]
    pub model: ModelTotals,
    pub elapsed_s: f64,
    /// The hash of the latest event.
    pub head: Digest,
}

/// A job's events, oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobEvents {
    pub job: String,
    /// Only events of these types.
    #[serde(default, skip_serializing_if = "is_default")]
    pub types: Vec<EventType>,
    /// As in `call.query`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub newest_first: bool,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct EventPage {
    pub events: Vec<EventView>,
    pub next_cursor: Option<String>,
}

/// One call with its whole history.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallGet {
    /// The key, or a prefix that only it has.
    pub idempotency_key: String,
    #[serde(default)]
    pub reveal: bool,
    /// Replaces a longer value by a text with its start.
    pub max_value_chars: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CallHistory {
    pub call: CallView,
    /// The token or OS user that last asked for it.
    #[serde(default)]
    pub asked_by: Option<String>,
    /// If it is in doubt or unproven: what is known of it, in a sentence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub known: Option<String>,
    /// If it can be adopted: the fields that its rules require of a result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub require: Vec<String>,
    /// If it diverged: where it differs from the older call. After `same`, these match any value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub differs: Vec<String>,
    /// The decisions that `call.resolve` would take now.
    pub actions: Vec<Action>,
    /// Oldest first. A long value is cut here; the call has its current ones whole.
    pub events: Vec<EventView>,
}

/// What the latest run of a job was started with, exactly, so that it can be started again.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobCharter {
    /// The job's name, or the id of one of its runs.
    pub job: String,
    /// That turn's last run, in place of the job's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Relaunch {
    pub run: RunView,
    /// The job succeeded, and nothing is owed.
    pub done: bool,
    pub counts: Counts,
    pub workspace: Option<String>,
    pub charter: Charter,
}

/// Lists calls, job by job, each in the order in which they were first asked for.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CallQuery {
    pub job: Option<String>,
    /// Calls that this run executed or made.
    pub run_id: Option<String>,
    /// A name, or a glob.
    pub tool: Option<String>,
    /// The harness's own id for the call.
    pub call_id: Option<String>,
    pub call_id_prefix: Option<String>,
    pub status: Option<CallStatus>,
    pub effect: Option<Effect>,
    /// Only jobs that have all of these labels.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Calls that this token or OS user began or decided, between `since` and `until`.
    #[serde(skip_serializing_if = "is_default")]
    pub actor: Option<String>,
    /// `now`, an age (`2h`), `today`, `yesterday`, a date or a time, in UTC unless it has an offset.
    /// A call fits if it was held, or any of its attempts began, between `since` and `until`.
    pub since: Option<String>,
    /// Not included, unless `since` lies within that day, minute or second.
    pub until: Option<String>,
    /// Sought, in any case, in the tool's name, the ids, the arguments and the outcome.
    pub text: Option<String>,
    /// Only failures that may have acted.
    #[serde(skip_serializing_if = "is_default")]
    pub unproven: bool,
    /// Only `write` and `once` calls.
    pub writes: bool,
    /// Only calls that are running, in doubt, pending or awaiting approval.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: bool,
    /// Only calls of which the job's latest run has lost track: cut off, owed, or done without its seeing the result.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: bool,
    /// Only jobs with that workspace, as an absolute path.
    #[serde(skip_serializing_if = "is_default")]
    pub workspace: Option<String>,
    /// Only calls since the job's last clean start.
    pub current_lineage: bool,
    /// Only jobs whose latest run has not ended.
    pub open_jobs: bool,
    /// Across jobs, by the time of each call's latest attempt that fits. Within one, the order of asking, reversed.
    pub newest_first: bool,
    /// Replaces a longer value by a text with its start.
    pub max_value_chars: Option<u32>,
    /// Shows secrets.
    pub reveal: bool,
    /// At most 1000, which is the default. A page may hold fewer and still have a next one.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct CallPage {
    pub calls: Vec<CallView>,
    pub next_cursor: Option<String>,
}

/// Tells a model where a job stands and what to do first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobPacket {
    /// The job's name; or the id of a run, for the packet as it was at that run's start.
    pub job: String,
    /// The Markdown fits this. The default is 8000, the least 400.
    pub max_chars: Option<u32>,
    #[serde(default)]
    pub reveal: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RenderedPacket {
    pub markdown: String,
    pub packet: Packet,
}

/// The completion summary but for its receipts, which `job.receipts` lists page by page.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobSummary {
    /// The job's name; or the id of a run, for the summary of its turn as it was at that run's end.
    pub job: String,
}

/// The writes that belong to a summary.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobReceipts {
    /// As for `job.summary`.
    pub job: String,
    pub cursor: Option<String>,
}

/// The runs of the same job that came before one.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunEarlier {
    pub run_id: String,
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct EarlierRuns {
    /// Newest first.
    pub run_ids: Vec<String>,
}
