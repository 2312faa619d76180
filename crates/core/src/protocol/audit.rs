//! Verifying and erasing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::*;

/// Erases a call's arguments and outcomes, of every attempt, the files that it stored, and what quotes them in its job.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRedact {
    /// The key, or a prefix that only it has.
    pub idempotency_key: String,
    pub reason: Option<String>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Redacted {
    pub idempotency_key: Key,
    /// Other calls that hold one of the same large values, which therefore is still stored.
    pub shared_with: Vec<Key>,
    #[serde(flatten)]
    pub erased: JobErased,
}

/// Erases whatever holds `text`, or without it all that users and tools wrote, from the jobs that fit.
///
/// Call it until `next_cursor` is null: the last page rewrites the file. No finished write can run again.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LedgerErase {
    /// Found in any case.
    pub text: Option<String>,
    pub job: Option<String>,
    pub labels: Labels,
    pub reason: Option<String>,
    pub dry_run: bool,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct ErasedPage {
    pub jobs: Vec<JobErased>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobErased {
    pub job: String,
    /// The job's runs, whose report files may quote what was erased.
    pub run_ids: Vec<String>,
    /// Where those runs ran. Each removes its report files when it next connects.
    pub hosts: Vec<String>,
    pub calls: u32,
    pub payloads: u32,
    /// Reasons, failure texts, summaries, labels and callers' ids.
    pub remarks: u32,
    pub checkpoints: u32,
    /// The answers that were kept for requests with a `request_id`.
    pub answers: u32,
    /// The places that hold a copy and are beyond reach.
    pub left: Vec<String>,
    /// The job is running, and may record the same again.
    pub is_live: bool,
}

impl JobErased {
    pub fn is_nothing(&self) -> bool {
        [self.calls, self.payloads, self.remarks, self.checkpoints, self.answers] == [0; 5]
    }
}

/// Lists the runs whose report files must go, since something was erased from their jobs.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LedgerErasures {
    /// The `position` of the last answer, or 0. Without it, only the present position is given.
    pub after: Option<i64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Erasures {
    pub redacted_runs: Vec<String>,
    /// Their scratch files go too.
    pub pruned_runs: Vec<String>,
    pub position: i64,
    pub has_more: bool,
}

/// Erases a job's old results, files and checkpoints.
///
/// The current lineage is touched only if the job has been idle since `before`, with no live run.
/// One with an unfinished call is left whole, unless it is a conversation: then only that call is. Even then
/// its writes stay known, so none can run again.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobPrune {
    pub job: String,
    pub before: Time,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Pruned {
    pub payloads: u64,
    /// Their size and that of their chunks, before any sharing between them.
    pub bytes: u64,
    pub checkpoints: u64,
    /// The runs whose history was pruned.
    pub run_ids: Vec<String>,
}

/// Checks the ledger, or one job, a page at a time. Call it until `next_cursor` is null.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LedgerVerify {
    pub job: Option<String>,
    /// Heads noted earlier. Those that are met in a chain come back in `found`.
    pub heads: Vec<Digest>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    pub faults: Vec<Fault>,
    /// The jobs whose end this page reached.
    pub jobs: Vec<ChainHead>,
    pub found: Vec<Digest>,
    /// How many events this page checked.
    pub events: u64,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub job: String,
    /// What was edited, removed or corrupted.
    pub message: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ChainHead {
    pub job: String,
    pub events: EventNo,
    pub head: Digest,
}
