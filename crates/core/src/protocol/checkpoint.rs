//! Taking, listing and pruning checkpoints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Json;
use crate::model::*;

/// Stores the caller's state. A run that starts from it remembers every call seen so far.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCheckpoint {
    pub run_id: String,
    /// Must reflect every call seen so far. With null, the checkpoint remembers nothing.
    pub state: Json,
    pub label: Option<String>,
    /// Paths of output files to record with it.
    #[serde(default)]
    pub outputs: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Checkpointed {
    pub checkpoint_id: String,
}

/// Lists a job's checkpoints, oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointList {
    pub job: String,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Checkpoints {
    pub checkpoints: Vec<Checkpoint>,
    pub next_cursor: Option<String>,
}

/// Shows one checkpoint with its state.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointGet {
    pub checkpoint_id: String,
    #[serde(default)]
    pub reveal: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CheckpointShown {
    pub checkpoint: Checkpoint,
    pub state: Option<Json>,
    /// Why it cannot be resumed from.
    pub fault: Option<String>,
}

/// Removes a job's older checkpoints. The latest one with state always stays.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointPrune {
    pub job: String,
    /// How many of the newest to keep.
    pub keep: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CheckpointsPruned {
    pub removed: usize,
    pub kept: usize,
}
