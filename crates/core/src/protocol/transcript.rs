//! Repairing a conversation.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Json;
use crate::model::*;

/// Gives each tool call that a crash left without a result exactly one, from the job's record.
/// Drops results that have no call, and second results.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TranscriptRepair {
    pub job: String,
    pub format: TranscriptFormat,
    pub messages: Vec<Json>,
    /// Shows secrets in the receipts.
    #[serde(default)]
    pub reveal: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Repaired {
    pub messages: Vec<Json>,
}

word_enum! {
    /// Whose messages they are. `openai` covers both Chat Completions and Responses items.
    #[derive(Default)]
    TranscriptFormat { #[default] Anthropic, Openai, Gemini, Bedrock, AiSdk = "ai-sdk", Langchain }
}
