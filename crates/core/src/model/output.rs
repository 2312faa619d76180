//! Files that calls produce, and what commands read and print.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bytes, CallNo, Digest, EventNo, ShortDigest, is_default};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileDigest {
    pub path: String,
    pub sha256: Digest,
}

/// The content of a file or a folder at one moment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Content {
    pub sha256: Digest,
    pub bytes: u64,
    pub mode: u32,
    /// The stored pieces; absent when the file is too large to store, holds a secret or was pruned.
    pub chunks: Option<Vec<Digest>>,
    /// It has held the value of a secret field, so no later state of it is stored either.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holds_secret: bool,
    /// Its first chunk then holds the digests of its entries, end to end, and the others hold an archive.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_folder: bool,
    /// Those digests, for a folder that is looked at and not stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<ShortDigest>,
}

impl Content {
    /// Whether this folder has only lost entries, since `listing` was stored as its first chunk.
    pub fn has_only_lost_entries(&self, listing: &[u8]) -> bool {
        let stored: HashSet<&[u8]> = listing.chunks(size_of::<ShortDigest>()).collect();
        (1..stored.len()).contains(&self.entries.len())
            && self.entries.iter().all(|entry| stored.contains(&entry.0[..]))
    }
}

/// One row of `outputs`: the state in which the job last left a file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutputFile {
    /// Relative to the workspace, unless it lies outside.
    pub path: String,
    pub content: Content,
    /// The event that recorded it.
    pub event: EventNo,
    /// A call that declared it and has not said how it left it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rewriter: Option<CallNo>,
}

/// The start of a command's stdin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub bytes: u64,
    pub sha256: Digest,
    /// Nothing followed those bytes.
    pub ended: bool,
    /// The command took those bytes from its stdin, so a replay takes them too.
    pub taken: bool,
}

/// The result of a `ledger exec`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandResult {
    pub exit_code: Option<i32>,
    pub stdout: Stream,
    pub stderr: Stream,
    /// Byte counts that alternate between stdout and stderr, when both were used.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<u64>,
    /// The output files that it declared, as it left them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileDigest>,
    /// The files that its line names and that it left alone: a digest of each one's name, and of its content.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub named_files: Vec<(ShortDigest, ShortDigest)>,
}

/// What a command printed on one stream.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Stream {
    Text(String),
    Binary {
        base64: Bytes,
    },
    /// `chunks` is absent past the size limit.
    Large {
        start: String,
        bytes: u64,
        sha256: Digest,
        chunks: Option<Vec<Digest>>,
    },
}

impl Default for Stream {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl Stream {
    pub fn chunks(&self) -> &[Digest] {
        match self {
            Self::Large { chunks: Some(chunks), .. } => chunks,
            _ => &[],
        }
    }
}

impl CommandResult {
    /// What adopting a command with that output records.
    pub fn printed(stdout: &str) -> Self {
        Self { exit_code: Some(0), stdout: Stream::Text(stdout.to_owned()), ..Self::default() }
    }
}

/// The one spelling under which a file is recorded: relative to the workspace if it lies inside.
pub fn output_path(workspace: Option<&str>, path: &str) -> String {
    use std::path::{Component, Path, PathBuf};
    let workspace = Path::new(workspace.unwrap_or(""));
    let mut plain = PathBuf::new();
    for component in workspace.join(path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
            other => plain.push(other),
        }
    }
    plain.strip_prefix(workspace).unwrap_or(&plain).to_string_lossy().into_owned()
}
