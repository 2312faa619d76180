use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallStatus, Key, Time, word_enum};

word_enum! {
    /// What a decision does with a call.
    #[derive(Default)]
    Action {
        /// Its command is still alive; decide again when it ends.
        Wait,
        /// It happened.
        Adopt,
        /// Clear it to execute again.
        Rerun,
        /// Nobody knows yet whether it happened.
        #[default]
        Hold,
        Fail,
        Skip,
        /// Allow one execution, with exactly these arguments.
        Approve,
        /// Fail it, never to be retried.
        Deny,
        /// A diverged call is the older one that it resembles.
        Same,
        /// Void a finished call's receipt, so that it executes again.
        Invalidate,
    }
}

impl Action {
    /// The status that it leaves. The row of a call that is `same` is removed instead.
    pub fn status(self) -> CallStatus {
        match self {
            Self::Wait => CallStatus::Running,
            Self::Adopt => CallStatus::Succeeded,
            Self::Rerun | Self::Approve | Self::Invalidate => CallStatus::Pending,
            Self::Hold => CallStatus::InDoubt,
            Self::Fail | Self::Deny => CallStatus::Failed,
            Self::Skip | Self::Same => CallStatus::Skipped,
        }
    }
}

/// A recorded decision about a call. Kept for ever; a call's latest one is current.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub idempotency_key: Key,
    pub tool: String,
    pub action: Action,
    pub reason: String,
    /// The ground of the decision, such as `probe`, `effect` or `resolve`.
    pub rule: String,
    pub evidence: Grounds,
    pub decided_by: String,
    pub decided_at: Time,
}

/// What was known when a decision was made.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Grounds {
    /// The call's status before the decision.
    pub status: CallStatus,
    pub effect: super::Effect,
    pub attempt: u32,
    pub cut_offs: u32,
    /// The live process that is waited for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<super::ProbeAnswer>,
    /// From when a probe's "no" will count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settles_at: Option<Time>,
}

/// A decision before it is recorded.
#[derive(Debug, Clone, Default)]
pub struct Ruling {
    pub action: Action,
    pub rule: &'static str,
    pub reason: String,
    pub grounds: Grounds,
}

impl Ruling {
    pub fn new(action: Action, rule: &'static str, reason: impl Into<String>) -> Self {
        Self { action, rule, reason: reason.into(), grounds: Grounds::default() }
    }
}

word_enum! {
    /// What to do with a cut-off call that no evidence settles, from boldest to most careful.
    OnInterrupt { Rerun, Fail, Skip, Hold }
}

impl From<OnInterrupt> for Action {
    fn from(choice: OnInterrupt) -> Self {
        match choice {
            OnInterrupt::Rerun => Self::Rerun,
            OnInterrupt::Fail => Self::Fail,
            OnInterrupt::Skip => Self::Skip,
            OnInterrupt::Hold => Self::Hold,
        }
    }
}
