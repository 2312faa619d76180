//! Notices that a conversation's ledger was deleted or replaced.
//!
//! Each event is a new process, which would take a missing ledger for a first use. So a small file outside
//! the project says which ledger held the conversation, and how much of it.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use ledger_core::model::{Counts, Digest};
use ledger_core::policy::shell::quote;
use ledger_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// Every record is padded to this length, so that one write replaces it whole.
const RECORD_BYTES: usize = 128;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Record {
    file: FileId,
    calls: u32,
}

/// The inode and the time of birth, since a new file often gets the inode of the one just deleted.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct FileId(u64, Option<u64>);

impl FileId {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Some(Self(file.ino(), born.map(|age| age.as_nanos() as u64)))
    }
}

pub struct LedgerCheck {
    path: PathBuf,
    ledger: PathBuf,
    /// Read before the ledger is, so it is never ahead of what the ledger then says.
    last: Option<Record>,
}

impl LedgerCheck {
    /// `None` if there is no private folder to keep it in.
    pub fn of(project: &Path, job: &str, ledger: PathBuf) -> Option<Self> {
        let me = rustix::process::geteuid().as_raw();
        let folder = std::env::temp_dir().join(format!("tool-ledger-{me}"));
        _ = fs::DirBuilder::new().mode(0o700).create(&folder);
        folder
            .symlink_metadata()
            .ok()
            .filter(|found| found.is_dir() && found.uid() == me && found.mode() & 0o077 == 0)?;
        let path = folder.join(Digest::of_parts(&[project.as_os_str().as_encoded_bytes(), job.as_bytes()]).to_string());
        let last = fs::read(&path).ok().and_then(|text| serde_json::from_slice(&text).ok());
        Some(Self { path, ledger, last })
    }

    /// Comes before the ledger is opened, which would create it.
    pub fn check_exists(&self) -> Result<()> {
        if self.last.is_some() && !self.ledger.exists() { Err(self.vanished()) } else { Ok(()) }
    }

    /// Another file will do if it holds as much of the conversation. `counts` is `None` if it holds none.
    pub fn check_holds(&self, counts: Option<Counts>) -> Result<()> {
        match self.last {
            Some(last) if counts.map(total) < Some(last.calls) && FileId::of(&self.ledger) != Some(last.file) => {
                Err(self.vanished())
            }
            _ => Ok(()),
        }
    }

    /// A failure here costs only this check, so it does not stop the conversation.
    pub fn remember(&self, counts: Counts) {
        let record = FileId::of(&self.ledger).map(|file| Record { file, calls: total(counts) });
        if record != self.last
            && let Ok(text) = serde_json::to_string(&record)
            && let Ok(file) = fs::File::options().write(true).create(true).truncate(false).open(&self.path)
        {
            _ = file.write_all_at(format!("{text:RECORD_BYTES$}").as_bytes(), 0);
        }
    }

    pub fn forget(&self) {
        _ = fs::remove_file(&self.path);
    }

    fn vanished(&self) -> Error {
        Error::vanished(&self.ledger).hint(format!(
            "put it back, or start a new conversation; to go on in this one without the record of its calls, \
             a person can run: rm {}",
            quote(&self.path.to_string_lossy())
        ))
    }
}

fn total(counts: Counts) -> u32 {
    counts.iter().map(|(_, count)| count).sum()
}
