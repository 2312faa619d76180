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
        /// The older call that a diverged one resembles is no longer asked for.
        Gone,
        /// Void a finished call's receipt, so that it executes again.
        Invalidate,
        /// A caller went ahead with a new call after a warning or a replay. Only the ledger records it.
        Proceed,
    }
}

impl Action {
    /// Whether it is about the older call. The diverged one is removed, and compared afresh when it is next asked for.
    pub fn removes_call(self) -> bool {
        matches!(self, Self::Same | Self::Gone)
    }

    /// The status that it leaves, unless it removes the call.
    pub fn status(self) -> CallStatus {
        match self {
            Self::Wait => CallStatus::Running,
            Self::Adopt => CallStatus::Succeeded,
            Self::Rerun | Self::Approve | Self::Invalidate | Self::Proceed => CallStatus::Pending,
            Self::Hold => CallStatus::InDoubt,
            Self::Fail | Self::Deny => CallStatus::Failed,
            Self::Skip | Self::Same | Self::Gone => CallStatus::Skipped,
        }
    }
}

word_enum! {
    /// The ground on which a decision was made.
    #[derive(Default)]
    DecisionRule {
        /// Somebody sent `call.resolve`.
        #[default]
        Resolve,
        /// Its command is alive.
        Process,
        Probe,
        /// Its receipt was erased.
        Erased,
        /// It was cut off too often.
        CutOffs,
        OnInterrupt,
        /// The default for its effect.
        Effect,
        LateFinish,
        Retry,
        /// Its tool gave the attempt back.
        Release,
        SkipOwed,
        /// A clean start left it behind.
        Clean,
        /// The workspace changed under a job with no writes.
        Workspace,
        /// Its caller was told, and asked again.
        AskedAgain,
        /// Its caller made it in other words.
        Reworded,
        /// Another job made it, under the same ledger-wide key.
        Scope,
        /// Nobody approved it in time.
        ApprovalTtl,
        /// Its caller asked a person at a prompt of its own.
        Prompt,
    }
}

word_enum! {
    /// Who really made a decision.
    #[derive(Default)]
    Decider {
        #[default]
        Person,
        Model,
        /// The ledger, by the decision's `rule`.
        Rule,
        /// A client, such as the hooks, on its own account.
        Adapter,
    }
}

impl Decider {
    /// For the record. `actor` is the OS user or the token under which it happened.
    pub fn named(self, adapter: Option<&str>, actor: &str) -> String {
        match self {
            Self::Person => actor.to_owned(),
            Self::Model => format!("model, for {actor}"),
            Self::Rule => format!("ledger, for {actor}"),
            Self::Adapter => format!("{}, for {actor}", adapter.unwrap_or("adapter")),
        }
    }
}

/// The OS user or token in what [`Decider::named`] wrote.
pub fn actor_in(decided_by: &str) -> &str {
    decided_by.rsplit_once(", for ").map_or(decided_by, |(_, actor)| actor)
}

/// Whether `sought` names that actor: a token, `user@host`, or that user on any host.
pub fn is_actor(sought: &str, actor: &str) -> bool {
    actor.strip_prefix(sought).is_some_and(|rest| rest.is_empty() || rest.starts_with('@'))
}

/// A recorded decision about a call. Kept for ever; a call's latest one is current.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub idempotency_key: Key,
    pub tool: String,
    pub action: Action,
    pub reason: String,
    pub rule: DecisionRule,
    pub evidence: Grounds,
    #[serde(default)]
    pub decider: Decider,
    /// The person, or what decided and for whom.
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
    /// With `same` and `gone`: the call that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub older_call: Option<Key>,
}

/// A decision before it is recorded.
#[derive(Debug, Clone, Default)]
pub struct Ruling {
    pub action: Action,
    pub rule: DecisionRule,
    pub reason: String,
    pub grounds: Grounds,
    pub decider: Decider,
    /// The adapter's name, where one decides.
    pub adapter: Option<String>,
}

impl Ruling {
    pub fn new(action: Action, rule: DecisionRule, reason: impl Into<String>) -> Self {
        Self { action, rule, reason: reason.into(), grounds: Grounds::default(), decider: Decider::Rule, adapter: None }
    }

    #[must_use]
    pub fn by(self, decider: Decider) -> Self {
        Self { decider, ..self }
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
