//! Copies a service's log into the ledger's file on a thread of its own.
//!
//! The log can start over only if the writer copies its last frames itself. It does so just after
//! the thread has caught up, so no answer waits long for it.

use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use crate::Result;
use crate::store::sqlite::Sqlite;

/// About 400 calls.
const CHANGES_PER_FOLD: u64 = 3000;
const FULL_LOG_FRAMES: u64 = 24_000;

pub struct LogFolder {
    changes_at_last_fold: u64,
    caught_up: Receiver<()>,
    /// Absent only while it is dropped.
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl LogFolder {
    pub fn start(path: &Path, writer: &mut Sqlite) -> Result<Self> {
        // Only if the thread falls far behind.
        writer.run(&format!("PRAGMA wal_autocheckpoint = {}", 2 * FULL_LOG_FRAMES))?;
        let ((nudge, nudges), (report, caught_up)) = (sync_channel(0), sync_channel(1));
        let mut db = Sqlite::open(path)?;
        // A fold that fails loses nothing: the log keeps it all, and the next one tries again.
        let fold = move |()| {
            if db.fold_log().is_ok_and(|frames| frames >= FULL_LOG_FRAMES) {
                // Once more, for what was written meanwhile.
                _ = db.fold_log();
                _ = report.try_send(());
            }
        };
        let thread = std::thread::spawn(move || nudges.into_iter().for_each(fold));
        Ok(Self { changes_at_last_fold: 0, caught_up, thread: Some((nudge, thread)) })
    }

    /// Called after each commit.
    pub fn follow(&mut self, writer: &mut Sqlite) {
        if self.caught_up.try_recv().is_ok() {
            _ = writer.run("PRAGMA wal_checkpoint(PASSIVE)");
        } else if writer.changes() < self.changes_at_last_fold + CHANGES_PER_FOLD {
            return;
        } else if let Some((nudge, _)) = &self.thread {
            _ = nudge.try_send(());
        }
        self.changes_at_last_fold = writer.changes();
    }
}

impl Drop for LogFolder {
    /// Waits, so that the writer is the last to close and removes the log.
    fn drop(&mut self) {
        if let Some((nudge, thread)) = self.thread.take() {
            drop(nudge);
            _ = thread.join();
        }
    }
}
