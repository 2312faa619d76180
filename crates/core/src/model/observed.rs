//! What a client saw of an attempt's end, and what the core makes of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DoubtCause, Ending, is_default};

/// The facts of how an attempt ended. The ledger judges them; with none, it is an error that proves nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Observed {
    /// The tool was never launched.
    #[serde(skip_serializing_if = "is_default")]
    pub never_started: bool,
    /// The tool itself says that it did nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub no_effect: bool,
    /// It was cancelled, interrupted or timed out by its caller.
    #[serde(skip_serializing_if = "is_default")]
    pub cancelled: bool,
    /// No answer came, and none will.
    #[serde(skip_serializing_if = "is_default")]
    pub unanswered: bool,
    /// The signal that ended it, or that asked it to stop.
    #[serde(skip_serializing_if = "is_default")]
    pub signal: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: Option<i64>,
    /// The command ran to its end, but its exit code could not be learnt.
    #[serde(skip_serializing_if = "is_default")]
    pub exit_unknown: bool,
    /// The command answers by its exit code, as `test` does, so non-zero is no failure.
    #[serde(skip_serializing_if = "is_default")]
    pub exit_is_answer: bool,
    /// The class names of the error, of its bases and of its causes.
    #[serde(skip_serializing_if = "is_default")]
    pub classes: Vec<String>,
    /// The class names of other errors that the tool met, such as one that it had caught. They can only add doubt.
    #[serde(skip_serializing_if = "is_default")]
    pub context_classes: Vec<String>,
    /// The messages of its causes and of those other errors. They can only add doubt.
    #[serde(skip_serializing_if = "is_default")]
    pub context_text: String,
    #[serde(skip_serializing_if = "is_default")]
    pub http_status: Option<i64>,
    /// The code of a JSON-RPC error.
    #[serde(skip_serializing_if = "is_default")]
    pub rpc_code: Option<i64>,
    /// The error's message, or the end of a command's stderr.
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    /// The tool reaches nothing beyond this machine: a harness's file tool, or an MCP tool with `openWorldHint: false`.
    #[serde(skip_serializing_if = "is_default")]
    pub local: bool,
}

/// What an attempt's end means for its call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Judgement {
    Succeeded,
    Failed(Proof),
    InDoubt(DoubtCause),
}

/// How well a failure shows that nothing happened.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Proof {
    /// It never started, or was declined. A provider may have stored that answer under the downstream key.
    Declined,
    /// An ordinary failure of a command or a local tool.
    Ordinary,
    /// It may have acted.
    Unproven,
}

impl From<Judgement> for Ending {
    fn from(judgement: Judgement) -> Self {
        match judgement {
            Judgement::Succeeded => Self::Succeeded,
            Judgement::Failed(_) => Self::Failed,
            Judgement::InDoubt(_) => Self::InDoubt,
        }
    }
}
