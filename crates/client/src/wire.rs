//! What a service and its clients exchange besides the table of operations.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use ledger_core::{Error, Json};

pub const BATCH: &str = "/v1/batch";
pub const EXPORT: &str = "/v1/job.export";
pub const IMPORT: &str = "/v1/job.import";
pub const BACKUP: &str = "/v1/ledger.backup";
pub const CHECK: &str = "/v1/ledger.check";
pub const COMPACT: &str = "/v1/ledger.compact";

/// With an exported bundle: the head of its chain, and how many events it holds.
pub const HEAD_HEADER: &str = "ledger-head";
pub const EVENTS_HEADER: &str = "ledger-events";

pub const BATCH_REQUESTS: usize = 256;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    #[schemars(length(min = 1, max = BATCH_REQUESTS))]
    pub requests: Vec<BatchRequest>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchRequest {
    pub method: String,
    pub params: Json,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BatchAnswers {
    pub answers: Vec<BatchAnswer>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BatchAnswer {
    Result(Json),
    Error(Error),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub job: String,
}

/// The query of an import.
#[derive(Deserialize)]
pub struct Import {
    pub workspace: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Faults {
    pub faults: Vec<String>,
}
