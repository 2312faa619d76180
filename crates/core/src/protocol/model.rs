//! Recording a model's replies, and the ledger's own tools for a model.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Json;
use crate::model::*;

/// Asks whether a model has already answered this request in this turn. The request itself is never stored.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelBegin {
    pub run_id: String,
    /// The function or agent that asks.
    pub name: String,
    /// All that decides the reply. Message ids, and a clock in the system prompt, do not make it new.
    pub request: Json,
    /// Names the very request, such as a framework's task with an ordinal. It then replays even within one run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// As in `call.recall`. The caller still has the replies to those origins, so none of them answers this request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_origins: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ModelBegun {
    /// If present, use it and do not ask the model. Otherwise ask, then send `model.finish`.
    pub recorded: Option<RecordedReply>,
    /// Stands for the request in `model.finish`.
    pub ticket: ReplyTicket,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RecordedReply {
    /// The first part of the `origin` of each tool call in the reply.
    pub reply_key: ShortDigest,
    pub reply: Json,
    pub recorded_at: Time,
}

/// What a request is known by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplyTicket {
    /// A digest of the turn, the name and the request without its clocks.
    pub request: ShortDigest,
    /// A digest of the clocks.
    pub clocks: ShortDigest,
    pub origin: Option<ShortDigest>,
}

/// Records a model's whole reply, before any of its tool calls is made.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelFinish {
    pub run_id: String,
    pub ticket: ReplyTicket,
    /// Absent for one that cannot be stored, so that its usage still counts.
    pub reply: Option<Json>,
    /// The model's name, for the record.
    pub model: Option<String>,
    #[serde(default)]
    pub usage: Usage,
    pub cost_usd: Option<f64>,
    /// The begin's, for a later `kept_origins` to name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ModelFinished {
    /// The first part of the `origin` of each tool call in the reply.
    pub reply_key: ShortDigest,
    /// A reply that names one of any rule's `secret_fields` is not stored, so a resume asks the model again.
    pub stored: bool,
}

/// The ledger's own tools, to offer to a model.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolsList {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ToolDefinitions {
    pub tools: Vec<ToolDefinition>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ToolDefinition {
    pub name: LedgerTool,
    pub description: String,
    /// The JSON Schema of its arguments.
    pub input_schema: Json,
    pub read_only: bool,
}

word_enum! {
    /// One of the ledger's own tools.
    #[derive(Default)]
    LedgerTool {
        #[default]
        Packet = "ledger_packet",
        Lookup = "ledger_lookup",
        Resolve = "ledger_resolve",
    }
}

impl LedgerTool {
    pub const ALL: [Self; 3] = [Self::Packet, Self::Lookup, Self::Resolve];
}

/// Answers a model's call of one of the ledger's tools. An error's message and hint are meant for the model too.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolsCall {
    pub run_id: String,
    pub name: LedgerTool,
    #[serde(default)]
    pub args: Json,
    /// Other jobs whose cut-off calls can hold this one's. The model may see and settle those calls, and nothing else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ToolAnswer {
    pub text: String,
    /// What `ledger_resolve` recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
}
