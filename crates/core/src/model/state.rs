//! The states of a call. `rules::transition` makes every move between them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallNo, CallStatus, Digest, EventNo, Time, word_enum};

#[derive(Debug, Clone, PartialEq)]
pub enum CallState {
    /// Cleared to execute. Left by a finish or, once its run is over, by a decision.
    Running {
        /// Until when its command counts as alive where its process cannot be seen.
        lease_until: Option<Time>,
        /// An earlier attempt's success, which counts once this attempt has ended.
        late_success: Option<EventNo>,
    },
    /// May have happened. Left by a decision or a late finish.
    InDoubt(Doubt),
    /// Owed: it executes when it is next asked for.
    Pending {
        /// The digest of the arguments with which one execution is approved.
        approved: Option<Digest>,
        /// Its tool gave the attempt back before it acted.
        released: bool,
    },
    /// Left by `approve`, `deny`, `same` or `gone`.
    AwaitingApproval {
        approved: Option<Digest>,
        diverged: Option<Divergence>,
        /// When it counts as denied.
        expires_at: Option<Time>,
    },
    /// Left by `invalidate`, or when its receipt turns out unusable.
    Succeeded(Settled),
    /// Left by a new attempt, or by `invalidate`.
    Failed(Settled, FailureKind, Retry),
    Skipped(Settled),
    /// Shown as skipped. It was owed and its caller went on without it, but it executes if it is asked for.
    SetAside {
        settled: Settled,
        approved: Option<Digest>,
    },
}

impl Default for CallState {
    fn default() -> Self {
        Self::Pending { approved: None, released: false }
    }
}

/// When a call finished, and the event that holds its outcome.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Settled {
    pub at: Time,
    pub outcome: EventNo,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Doubt {
    pub since: Time,
    pub cause: DoubtCause,
    /// The event with what the attempt reported, if it did.
    pub reported: Option<EventNo>,
    pub late_success: Option<EventNo>,
}

word_enum! {
    /// Why a call is in doubt.
    #[derive(Default)]
    DoubtCause {
        /// Its run ended before it did.
        #[default]
        CutOff,
        /// A command or a local tool was stopped, by a signal, a person or a timeout.
        Stopped,
        /// Its answer was lost, or was an error that does not show that nothing happened.
        Inconclusive,
        /// It had failed without proof, and was about to execute again.
        Unproven,
        /// It succeeded, but its receipt fails its digest or lacks a required field.
        UnusableReceipt,
        /// It succeeded, but its receipt was erased.
        ErasedReceipt,
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FailureKind {
    /// Safe to execute again.
    Proven,
    /// It may have acted, so it becomes `in_doubt` wherever it would execute again.
    Unproven,
    /// A person refused it. That lasts for its turn.
    Denied,
}

/// Whether a failure executes again for code that has not seen it.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Retry {
    #[default]
    No,
    /// It was due once, so its command may have been corrected since.
    Lapsed,
    /// Its run failed, and nothing had handled it.
    Due,
    /// A start asked for `retry_failed`, which covers an unproven failure too.
    Ordered,
}

/// The older call that a new one resembles.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Divergence {
    pub from: CallNo,
    pub fields: Vec<String>,
    /// The two cannot be told apart, so the hold stands whether or not the older call is asked for.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub is_lasting: bool,
}

impl CallState {
    pub fn status(&self) -> CallStatus {
        match self {
            Self::Running { .. } => CallStatus::Running,
            Self::InDoubt(_) => CallStatus::InDoubt,
            Self::Pending { .. } => CallStatus::Pending,
            Self::AwaitingApproval { .. } => CallStatus::AwaitingApproval,
            Self::Succeeded(_) => CallStatus::Succeeded,
            Self::Failed(..) => CallStatus::Failed,
            Self::Skipped(_) | Self::SetAside { .. } => CallStatus::Skipped,
        }
    }

    pub fn settled(&self) -> Option<Settled> {
        match *self {
            Self::Succeeded(settled)
            | Self::Failed(settled, ..)
            | Self::Skipped(settled)
            | Self::SetAside { settled, .. } => Some(settled),
            _ => None,
        }
    }

    pub fn doubt(&self) -> Option<Doubt> {
        if let Self::InDoubt(doubt) = *self { Some(doubt) } else { None }
    }

    /// The event with its outcome or, while it is in doubt, with what it reported.
    pub fn outcome_event(&self) -> Option<EventNo> {
        self.settled().map(|settled| settled.outcome).or(self.doubt().and_then(|doubt| doubt.reported))
    }

    pub fn late_success(&self) -> Option<EventNo> {
        match *self {
            Self::Running { late_success, .. } | Self::InDoubt(Doubt { late_success, .. }) => late_success,
            _ => None,
        }
    }

    pub fn lease_until(&self) -> Option<Time> {
        if let Self::Running { lease_until, .. } = *self { lease_until } else { None }
    }

    pub fn approved(&self) -> Option<Digest> {
        match *self {
            Self::Pending { approved, .. }
            | Self::AwaitingApproval { approved, .. }
            | Self::SetAside { approved, .. } => approved,
            _ => None,
        }
    }

    pub fn diverged(&self) -> Option<&Divergence> {
        if let Self::AwaitingApproval { diverged, .. } = self { diverged.as_ref() } else { None }
    }

    pub fn approval_expires_at(&self) -> Option<Time> {
        if let Self::AwaitingApproval { expires_at, .. } = *self { expires_at } else { None }
    }

    pub fn retry(&self) -> Retry {
        if let Self::Failed(_, _, retry) = *self { retry } else { Retry::No }
    }

    pub fn is_unproven(&self) -> bool {
        matches!(self, Self::Failed(_, FailureKind::Unproven, _))
    }

    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Failed(_, FailureKind::Denied, _))
    }

    pub fn may_have_acted(&self) -> bool {
        self.is_unproven() || matches!(self, Self::Running { .. } | Self::InDoubt(_) | Self::Succeeded(_))
    }
}
