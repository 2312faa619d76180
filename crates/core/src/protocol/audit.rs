//! Verifying and erasing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::*;

/// Erases a call's arguments and outcomes, of every attempt, and the files that it stored.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRedact {
    /// The key, or a prefix that only it has.
    pub idempotency_key: String,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Redacted {
    pub idempotency_key: Key,
    pub job: String,
    /// The job's runs, whose report files may quote the call.
    pub run_ids: Vec<String>,
    pub payloads: u32,
    /// Other calls that hold one of the same large values, which therefore is still stored.
    pub shared_with: Vec<Key>,
}

/// Erases a job's old results, files and checkpoints.
///
/// The current lineage is touched only if the job has been idle since `before`, with no live run
/// and no unfinished call. Even then its writes stay known, so none can run again.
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
