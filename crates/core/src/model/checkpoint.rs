use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Digest, EventNo, FileDigest, Position, Time};

/// The only version of a checkpoint that this release resumes from.
pub const CHECKPOINT_VERSION: u32 = 1;

/// A point to resume from. Its state is the payload of its event.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    /// Derived from all its other members.
    pub checkpoint_id: String,
    pub version: u32,
    pub run_id: String,
    pub position: Position,
    /// Its `run.checkpoint` event.
    pub event: EventNo,
    /// The hash of the event before that one.
    pub anchor: Digest,
    /// Absent when it holds no state, and so remembers nothing.
    pub state_hash: Option<Digest>,
    pub label: Option<String>,
    pub outputs: Vec<FileDigest>,
    pub cost_usd: f64,
    pub elapsed_s: f64,
    pub created_at: Time,
}
