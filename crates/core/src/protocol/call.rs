//! Beginning, finishing and deciding calls.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Json;
use crate::model::*;

/// Asks whether a tool may run. On `execute`, the intent is on disk.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallBegin {
    pub run_id: String,
    pub tool: String,
    pub args: Json,
    /// Where a rule names one too, the stricter counts.
    pub effect: Option<Effect>,
    /// The caller's own name for the call, which then is its identity.
    pub key: Option<String>,
    /// The harness's id for the call: a label, never identity.
    pub call_id: Option<String>,
    /// Who asks for this call, if not the run's usual caller: `continue` for a model inside a script.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub style: Option<Style>,
    /// Paths of files that the call will write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// The call is a command: `args` holds its `argv`, and its result is what it printed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exec: bool,
    /// The process that will record the outcome even if the run's owner dies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    /// For a caller with calls in parallel: how long its client waits for a `diverged` hold to lapse.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait_ms: u32,
}

word_enum! {
    #[derive(Default)]
    Verdict {
        /// Run the tool, then send `call.finish`.
        Execute,
        /// Do not run it: here is its recorded outcome.
        Replay,
        /// Do not run it: something must be decided first.
        #[default]
        Hold,
    }
}

word_enum! {
    HoldReason { InDoubt, Running, Approval, Diverged }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Begun {
    pub verdict: Verdict,
    /// With a hold: the key of the call that must be decided.
    pub idempotency_key: Key,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<CallStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    #[serde(default, deserialize_with = "null_too", skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    #[serde(default, deserialize_with = "null_too", skip_serializing_if = "Option::is_none")]
    pub error: Option<Json>,
    /// With a replay: says that it is one, and when the call ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<HoldReason>,
    /// With a hold: the cause, and the exact way out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// With a replayed command: how much of its stdin it read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Input>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<Watch>,
}

/// Recorded output files. The client reports those that the call changes, so that they are not drift.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Watch {
    pub workspace: Option<String>,
    pub files: BTreeMap<String, Digest>,
}

impl Begun {
    pub fn hold(call: &Call, reason: HoldReason, message: String) -> Self {
        Self {
            idempotency_key: call.key,
            status: Some(call.status),
            reason: Some(reason),
            message: Some(message),
            ..Self::default()
        }
    }

    /// A hold that ends by itself once the run has asked for the older calls.
    pub fn may_lapse(&self) -> bool {
        self.reason == Some(HoldReason::Diverged) && self.status == Some(CallStatus::AwaitingApproval)
    }
}

fn null_too<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(from).map(Some)
}

/// Records how an attempt ended. Sending it twice changes nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallFinish {
    pub run_id: String,
    pub idempotency_key: Option<Key>,
    /// In place of the key, if it names one running call.
    pub call_id: Option<String>,
    pub status: Ending,
    /// Defaults to this run's latest.
    pub attempt: Option<u32>,
    pub result: Option<Json>,
    pub error: Option<Json>,
    /// Paths of the files that it wrote.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// Its id in the system that it acted on.
    pub external_id: Option<String>,
    pub cost_usd: Option<f64>,
    /// With `failed`: the tool was never launched, so nothing is in doubt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub never_started: bool,
    /// What a command read from its stdin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Input>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Finished {
    pub idempotency_key: Key,
    /// The call's status now, which a late finish may have left as it was.
    pub status: CallStatus,
    pub attempt: u32,
}

/// Adds to a running call what is learnt only after its begin.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallAttach {
    pub run_id: String,
    pub idempotency_key: Key,
    /// The command's own process. While it lives, the call is waited for.
    pub process: Option<Process>,
    /// The start of what the command is offered on stdin.
    pub input: Option<Input>,
}

impl From<&Call> for Finished {
    fn from(call: &Call) -> Self {
        Self { idempotency_key: call.key, status: call.status, attempt: call.attempt }
    }
}

/// Records a person's or a model's decision about a call.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallResolve {
    /// The key, or a prefix that only it has.
    pub idempotency_key: String,
    pub action: Action,
    /// What was checked, or why.
    pub reason: String,
    /// With `adopt`: what the call gave back. For a command, its stdout as a string.
    pub result: Option<Json>,
    /// The last event that `call.get` showed. The decision is refused if the call has changed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_event: Option<Seq>,
}

/// Gives a running attempt back, because its tool paused before it acted. The call is then owed,
/// and executes when it is next asked for.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRelease {
    pub run_id: String,
    pub idempotency_key: Key,
    pub reason: String,
}
