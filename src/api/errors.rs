use std::error::Error;
use std::io;

use ledger_core::Json;
use ledger_core::json::tokens::{as_text, member};
use ledger_core::model::{Key, Observed};
use ledger_core::protocol::HoldReason;

type Source = Box<dyn Error + Send + Sync>;

/// Why a tool gave no result.
///
/// `?` on any error proves nothing: the provider may have acted before it. The ledger judges what was
/// seen, and holds a write that may have acted before it runs again. Use [`ToolError::failed`] when the
/// tool knows that it did not act.
#[derive(Debug)]
pub struct ToolError {
    pub(super) seen: Box<Observed>,
    pub(super) source: Option<Source>,
}

impl ToolError {
    /// The tool did not take effect, so trying again is safe.
    pub fn failed(message: impl ToString) -> Self {
        Self::observed(Observed { no_effect: true, text: message.to_string(), ..Observed::default() })
    }

    /// No answer came, so the tool may have taken effect.
    pub fn in_doubt(message: impl ToString) -> Self {
        Self::observed(Observed { unanswered: true, text: message.to_string(), ..Observed::default() })
    }

    /// The provider answered with that status.
    pub fn http(status: u16, message: impl ToString) -> Self {
        Self::observed(Observed { http_status: Some(status.into()), text: message.to_string(), ..Observed::default() })
    }

    /// Any other facts, such as a command's exit code.
    pub fn observed(seen: Observed) -> Self {
        Self { seen: Box::new(seen), source: None }
    }

    /// Keeps `cause` as the `source` of the [`CallError`]. `?` does that by itself.
    #[must_use]
    pub fn caused_by(mut self, cause: impl Into<Source>) -> Self {
        self.source = Some(cause.into());
        self
    }
}

impl<E: Error + Send + Sync + 'static> From<E> for ToolError {
    /// Its classes are its type's name, and the kind of each I/O error among its causes.
    fn from(cause: E) -> Self {
        let causes = std::iter::successors(Some(&cause as &dyn Error), |&error| error.source());
        let kinds =
            causes.filter_map(|error| error.downcast_ref::<io::Error>()).map(|error| format!("{:?}", error.kind()));
        let path = std::any::type_name::<E>().split('<').next().unwrap_or_default();
        let names = [path, path.rsplit("::").next().unwrap_or_default()].map(str::to_owned);
        let seen = Observed {
            classes: names.into_iter().chain(kinds).collect(),
            text: cause.to_string(),
            ..Observed::default()
        };
        Self::observed(seen).caused_by(cause)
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
    /// The tool failed, and did not take effect: just now, or in an earlier run if `replayed` has the notice.
    #[error("{}{}", message_of(error), replayed.as_ref().map(|notice| format!(" ({notice})")).unwrap_or_default())]
    #[non_exhaustive]
    Failed { key: Key, error: Json, replayed: Option<String>, source: Option<Source> },
    /// The tool ran, just now or in an earlier run, and may or may not have taken effect.
    #[error("{message} (call {} may have taken effect)", key.short())]
    #[non_exhaustive]
    InDoubt { key: Key, message: String, source: Option<Source> },
    /// A decision skipped the call, and its result's type has no value for that.
    #[error("call {} was skipped by a decision", key.short())]
    Skipped { key: Key },
    #[error(transparent)]
    Ledger(#[from] ledger_core::Error),
}

pub(super) fn message_of(error: &Json) -> std::borrow::Cow<'_, str> {
    member(error.text(), "message").and_then(as_text).unwrap_or(error.text().into())
}
