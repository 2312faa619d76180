use ledger_core::Json;
use ledger_core::model::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::same_fields;

/// The column `detail` of `checkpoints`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointRecord {
    checkpoint_id: String,
    version: u32,
    run_id: String,
    position: Position,
    event: EventNo,
    anchor: Digest,
    state_hash: Option<Digest>,
    label: Option<String>,
    outputs: Vec<FileDigest>,
    cost_usd: f64,
    elapsed_s: f64,
    created_at: Time,
}

same_fields!(
    CheckpointRecord, Checkpoint: checkpoint_id, version, run_id, position, event, anchor, state_hash, label, outputs,
    cost_usd, elapsed_s, created_at
);

impl CheckpointRecord {
    /// The id that follows from all the checkpoint's other members.
    pub fn derived_id(checkpoint: &Checkpoint) -> String {
        let content = Self { checkpoint_id: String::new(), ..checkpoint.clone().into() };
        format!("cp-{}", Digest::of(Json::plain(&content).text()).shortened())
    }
}
