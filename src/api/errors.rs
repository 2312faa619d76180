use ledger_core::Json;
use ledger_core::json::tokens::{as_text, member};
use ledger_core::model::Key;
use ledger_core::protocol::HoldReason;

type Source = Box<dyn std::error::Error + Send + Sync>;

/// Why a tool gave no result.
///
/// `?` on any error makes the call *in doubt*: a timeout or a dropped connection does not show
/// that nothing happened. Use [`ToolError::failed`] when the tool knows that it did not act.
#[derive(Debug)]
pub struct ToolError {
    pub(super) message: String,
    pub(super) in_doubt: bool,
    pub(super) source: Option<Source>,
}

impl ToolError {
    /// The tool did not take effect, so trying again is safe.
    pub fn failed(message: impl ToString) -> Self {
        Self { message: message.to_string(), in_doubt: false, source: None }
    }

    /// The tool may have taken effect.
    pub fn in_doubt(message: impl ToString) -> Self {
        Self { message: message.to_string(), in_doubt: true, source: None }
    }

    /// Keeps `cause` as the `source` of the [`CallError`]. `?` does that by itself.
    #[must_use]
    pub fn caused_by(mut self, cause: impl Into<Source>) -> Self {
        self.source = Some(cause.into());
        self
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for ToolError {
    fn from(cause: E) -> Self {
        Self::in_doubt(&cause).caused_by(cause)
    }
}

/// Why a call gave no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The tool was not run. `message` gives the cause and the exact way out.
    #[error("{message}")]
    #[non_exhaustive]
    Held { key: Key, reason: HoldReason, message: String },
    /// The tool said that it failed: just now, or in an earlier run if `replayed` has the notice.
    #[error("{}{}", message_of(error), replayed.as_ref().map(|notice| format!(" ({notice})")).unwrap_or_default())]
    #[non_exhaustive]
    Failed { key: Key, error: Json, replayed: Option<String>, source: Option<Source> },
    /// The tool ran, and may or may not have taken effect.
    #[error("{message} (call {} is in doubt)", key.short())]
    #[non_exhaustive]
    InDoubt { key: Key, message: String, source: Option<Source> },
    /// A decision skipped the call, and its result's type has no value for that.
    #[error("call {} was skipped by a decision", key.short())]
    Skipped { key: Key },
    #[error(transparent)]
    Ledger(#[from] ledger_core::Error),
}

fn message_of(error: &Json) -> std::borrow::Cow<'_, str> {
    member(error.text(), "message").and_then(as_text).unwrap_or(error.text().into())
}
