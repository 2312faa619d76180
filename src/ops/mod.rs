//! The operations. Each loads, decides and saves inside a transaction that it is handed.
//!
//! One table serves the library, the command line, `ledger rpc` and the service.

mod answer;
mod begin;
mod blobs;
mod book;
pub mod bundle;
mod checkpoint;
mod context;
mod divergence;
mod erase;
mod finish;
mod inspect;
mod matching;
mod outputs;
mod paging;
mod payloads;
mod query;
mod reconcile;
mod reports;
mod resolve;
mod run;
mod start;
mod table;
mod text_search;
mod transcript;
mod verify;
mod views;
mod witness;

pub use begin::{Begun, CallBegin, HoldReason, Verdict, Watch};
pub use blobs::{Blob, BlobGet, BlobPut, BlobStored};
pub use book::{Book, Scope, Target};
pub use checkpoint::{
    CheckpointGet, CheckpointList, CheckpointPrune, CheckpointShown, Checkpointed, Checkpoints, CheckpointsPruned,
    RunCheckpoint,
};
pub use context::{Authority, ClientInfo, Context, Envelope};
pub use erase::{CallRedact, JobPrune, Pruned, Redacted};
pub use finish::{CallAttach, CallFinish, Finished};
pub use inspect::{
    CallGet, CallHistory, EventPage, JobCharter, JobEvents, JobGet, JobInfo, JobLine, JobList, JobPage, Relaunch,
};
pub use paging::Paged;
use paging::{bad_cursor, page_size, parse_cursor};
pub use query::{CallPage, CallQuery};
pub use reconcile::{Reconciled, RunReconcile};
pub use reports::{JobPacket, JobSummary, RenderedPacket};
pub use resolve::{CallRelease, CallResolve};
pub use run::{RunEnd, RunInterrupt, RunUpdate};
pub use start::{Resumed, RunStart, Started};
pub use table::{Access, Method, Op, Reply, Request};
pub use transcript::{Repaired, TranscriptFormat, TranscriptRepair};
pub use verify::{ChainHead, Fault, LedgerVerify, Verified};

use crate::limits::{ARGUMENT_DEPTH, NAME_BYTES, TEXT_BYTES, VALUE_BYTES};
use crate::{Code, Error, Json, Result};

/// Names are printed everywhere, so they hold nothing that could drive a terminal.
fn check_name(member: &str, name: &str) -> Result<()> {
    check_size(member, name, NAME_BYTES)?;
    if name.trim().is_empty() || name.chars().any(char::is_control) {
        return Err(Error::invalid(format!("`{member}` must not be empty or hold control characters")));
    }
    Ok(())
}

/// A name to look up. PostgreSQL takes no NUL, so it becomes another character that no name holds.
fn sought(name: &str) -> String {
    name.replace('\0', "\u{1}")
}

fn check_label(member: &str, label: Option<&String>) -> Result<()> {
    label.map_or(Ok(()), |label| check_size(member, label, NAME_BYTES))
}

fn check_text(member: &str, text: Option<&String>) -> Result<()> {
    text.map_or(Ok(()), |text| check_size(member, text, TEXT_BYTES))
}

fn check_size(member: &str, text: &str, limit: usize) -> Result<()> {
    if text.len() > limit {
        return Err(Error::new(
            Code::TooLarge,
            format!("`{member}` is {} bytes long; the limit is {limit}", text.len()),
        )
        .hint("keep large data in a file and pass its path or digest"));
    }
    Ok(())
}

/// For a value whose canonical form is needed.
fn check_value(member: &str, value: &Json) -> Result<()> {
    check_size(member, value.text(), VALUE_BYTES)?;
    if crate::json::tokens::depth(value.text()) > ARGUMENT_DEPTH {
        return Err(Error::new(Code::TooLarge, format!("`{member}` is nested more than {ARGUMENT_DEPTH} levels deep"))
            .hint("flatten it, or pass it as a string"));
    }
    Ok(())
}
