//! Errors: a stable code, the cause, and the way out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Need, word_enum};

/// The result of a ledger operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

word_enum! {
    /// Why an operation was refused. `docs/runbook.md` explains each code.
    Code {
        RunLive, NothingToResume, Unreconciled, ConfigMismatch, AlreadySucceeded, Inconsistent,
        NotResumable, RetriesExhausted, RunNotLive, KeyConflict, WrongStatus, ResultTooLarge,
        RequestConflict, NotFound, Ambiguous, AlreadyExists, InvalidJson, InvalidRequest, InvalidParams,
        UnknownMethod, TooLarge, InvalidPolicy, InvalidPlan, InvalidBundle, Unauthorized, Forbidden,
        NeedsEvidence, Busy, Unavailable, DiskFull, ReadOnly, Damaged, ForeignFile, NewerFormat, Io,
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
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize, JsonSchema)]
#[error("{message}{}", hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default())]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// The way out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// With `needs_evidence`: what to find out before sending the request again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Need>,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None, needs: Vec::new() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidParams, message)
    }

    pub fn damaged(what: impl std::fmt::Display) -> Self {
        Self::new(Code::Damaged, format!("the ledger is damaged: {what}"))
            .hint("run `ledger verify` to see the extent, and restore a backup")
    }

    /// An I/O failure while `doing` something, such as "reading ledger.toml".
    pub fn io(doing: impl std::fmt::Display, cause: std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        let message = format!("{doing}: {cause}");
        match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => {
                Self::new(Code::DiskFull, message).hint("free some space and try again")
            }
            PermissionDenied | ReadOnlyFilesystem => {
                Self::new(Code::ReadOnly, message).hint("check the permissions of that path")
            }
            NotFound => Self::new(Code::NotFound, message),
            _ => Self::new(Code::Io, message),
        }
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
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
