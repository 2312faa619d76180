//! A start that is tried and undone.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RunStart;
use crate::model::*;

/// Says what `run.start` would do, or gives its refusal. It asks the probes, and changes nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunPreview {
    pub start: RunStart,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    /// What the start would decide.
    pub decisions: Vec<Decision>,
    pub notices: Vec<String>,
    pub checkpoint_id: Option<String>,
    /// The missing output files that it would restore.
    pub restore: Vec<String>,
    /// Recorded calls that, asked for again, would get their recorded outcome.
    pub replay: Sample,
    /// Those that would execute.
    pub execute: Sample,
    /// Those that would be held.
    pub hold: Sample,
}

/// How many calls there are, and the first of them in brief.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub count: u32,
    pub calls: Vec<CallView>,
}
