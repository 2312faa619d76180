//! The pieces of files and of commands' output.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::*;

/// Stores one chunk, for a finish or a checkpoint of that run to refer to.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlobPut {
    pub run_id: String,
    pub bytes: Bytes,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BlobStored {
    pub sha256: Digest,
}

/// Fetches one chunk of that run's job.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlobGet {
    pub run_id: String,
    pub sha256: Digest,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Blob {
    pub bytes: Bytes,
}
