//! Errors: a stable code, the cause, and the way out.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Need, word_enum};

/// The result of a ledger operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

word_enum! {
    /// Why an operation was refused. `docs/runbook.md` explains each code.
    #[non_exhaustive]
    Code {
        RunLive, NothingToResume, Unreconciled, ConfigMismatch, AlreadySucceeded, Inconsistent,
        NotResumable, RetriesExhausted, RunNotLive, KeyConflict, WrongStatus, ResultTooLarge,
        RequestConflict, NotFound, Ambiguous, AlreadyExists, InvalidJson, InvalidRequest, InvalidParams,
        UnknownMethod, TooLarge, InvalidPolicy, InvalidPlan, InvalidBundle, Unauthorized, Forbidden,
        NeedsEvidence, Busy, Unavailable, DiskFull, ReadOnly, Damaged, ForeignFile, NewerFormat, Io,
        Vanished, ProtocolMismatch, WrongKey,
    }
}

impl Code {
    /// Whether the same request may succeed if it is sent again later.
    pub fn is_retryable(self) -> bool {
        matches!(self, Self::Busy | Self::Unavailable)
    }

    /// Whether the ledger declined by its rules, as opposed to bad input or a fault.
    pub fn is_refusal(self) -> bool {
        use Code::*;
        matches!(
            self,
            RunLive
                | NothingToResume
                | Unreconciled
                | ConfigMismatch
                | AlreadySucceeded
                | Inconsistent
                | NotResumable
                | RetriesExhausted
                | RunNotLive
        )
    }
}

/// A refused or failed operation. Unless the code is `unavailable` or `io`, it changed nothing.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// The way out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// With `needs_evidence`: what to find out before sending the request again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Need>,
    // It stays in this process, so `message` says what it was too.
    #[serde(skip)]
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl fmt::Display for Error {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match &self.hint {
            Some(hint) => write!(to, "{}\nhint: {hint}", self.message),
            None => to.write_str(&self.message),
        }
    }
}

// A derive would give the `Arc` as the source, which nobody could downcast to the cause.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None, needs: Vec::new(), source: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidParams, message)
    }

    pub fn damaged(what: impl fmt::Display) -> Self {
        Self::new(Code::Damaged, format!("the ledger is damaged: {what}"))
            .hint("run `ledger verify` to see the extent, and restore a backup")
    }

    /// The ledger's file is gone, or is another one, while a job or a conversation needs it.
    pub fn vanished(path: &std::path::Path) -> Self {
        Self::new(
            Code::Vanished,
            format!("the ledger {} was deleted, moved or replaced while in use", path.display()),
        )
        .hint("put it back or restore a backup, then restart this program; without it, a new run repeats what was done")
    }

    /// An I/O failure while `doing` something, such as "reading ledger.toml".
    pub fn io(doing: impl fmt::Display, cause: std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        let message = format!("{doing}: {cause}");
        let error = match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => {
                Self::new(Code::DiskFull, message).hint("free some space and try again")
            }
            PermissionDenied | ReadOnlyFilesystem => {
                Self::new(Code::ReadOnly, message).hint("check the permissions of that path")
            }
            NotFound => Self::new(Code::NotFound, message),
            _ => Self::new(Code::Io, message),
        };
        error.caused_by(cause)
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Keeps `cause` as the error's [`source`](std::error::Error::source).
    #[must_use]
    pub fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(cause));
        self
    }

    /// Puts `context` and a colon before the message.
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    #[must_use]
    pub fn with_needs(mut self, needs: Vec<Need>) -> Self {
        self.needs = needs;
        self
    }
}

/// Names the step that an I/O error belongs to.
pub trait Doing<T> {
    fn doing(self, step: &str, path: impl AsRef<std::path::Path>) -> Result<T>;
}

impl<T> Doing<T> for std::io::Result<T> {
    fn doing(self, step: &str, path: impl AsRef<std::path::Path>) -> Result<T> {
        self.map_err(|cause| Error::io(format_args!("{step} {}", path.as_ref().display()), cause))
    }
}
