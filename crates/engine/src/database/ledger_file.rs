//! Notices that the ledger's file was deleted or replaced.
//!
//! SQLite goes on committing to a file that has lost its name, where no later process finds the commits.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ledger_core::error::Doing;
use ledger_core::{Error, Result};

/// The file that a path named when the ledger was opened.
pub struct LedgerFile {
    pub path: PathBuf,
    /// No other file can get this number while the ledger is open.
    inode: u64,
}

impl LedgerFile {
    pub fn at(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), inode: path.metadata().doing("reading", path)?.ino() })
    }

    pub fn check(&self) -> Result<()> {
        match self.path.metadata() {
            Ok(found) if found.ino() != self.inode => Err(Error::vanished(&self.path)),
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Err(Error::vanished(&self.path))
            }
            _ => Ok(()),
        }
    }
}
