use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallView, Counts, EventNo, Labels, RunView, Time, word_enum};

word_enum! {
    /// What a notice tells of.
    NoticeKind {
        /// A call awaits approval, or a write is in doubt.
        Hold,
        Crash,
        /// A run failed.
        Failure,
        /// A run succeeded or was interrupted.
        End,
    }
}

/// A notice as it stands when it is sent, with its secrets masked. Only a reference to its event is stored.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    /// The same for every attempt and destination.
    pub id: String,
    pub kind: NoticeKind,
    /// When its event happened.
    pub at: Time,
    pub labels: Labels,
    pub run: RunView,
    pub counts: Counts,
    /// The call of a hold.
    pub call: Option<CallView>,
    /// For `call.resolve`. Absent once the hold has been decided.
    pub last_event: Option<EventNo>,
}
