//! Copies a service's log into the ledger's file on a thread of its own.
//!
//! The log can start over only if the writer copies its last frames itself. It does so just after
//! the thread has caught up, so no answer waits long for it.

use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use crate::store::sqlite::Sqlite;
use ledger_core::Result;

/// Some 1,600 small calls. The longer the log, the more of its pages are copied only once.
const FRAMES_PER_FOLD: u64 = 32_000;
/// Each copies what was written during the one before.
const PASSES: usize = 4;

pub struct WalCheckpointer {
    frames_at_last_fold: u64,
    caught_up: Receiver<()>,
    /// Absent only while it is dropped.
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl WalCheckpointer {
    pub fn start(path: &Path, writer: &mut Sqlite) -> Result<Self> {
        // The writer folds it all itself only if the thread falls far behind.
        writer.run(&format!("PRAGMA wal_autocheckpoint = {}", 4 * FRAMES_PER_FOLD))?;
        writer.run(&format!("PRAGMA journal_size_limit = {}", 3 * 1024 * FRAMES_PER_FOLD))?;
        let ((nudge, nudges), (report, caught_up)) = (sync_channel(1), sync_channel(1));
        let mut db = Sqlite::open(path)?;
        // A fold that fails loses nothing: the log keeps it all, and the next one tries again.
        let fold = move |()| {
            (0..PASSES).for_each(|_| _ = db.checkpoint_wal_gently());
            _ = report.try_send(());
        };
        let thread = std::thread::spawn(move || nudges.into_iter().for_each(fold));
        Ok(Self { frames_at_last_fold: 0, caught_up, thread: Some((nudge, thread)) })
    }

    /// Called after each commit.
    pub fn follow(&mut self, writer: &mut Sqlite) {
        if self.caught_up.try_recv().is_ok() {
            _ = writer.checkpoint_wal();
        }
        let Ok(frames) = writer.frames_in_log() else { return };
        if frames < self.frames_at_last_fold {
            self.frames_at_last_fold = 0;
        } else if frames >= self.frames_at_last_fold + FRAMES_PER_FOLD {
            self.frames_at_last_fold = frames;
            self.thread.iter().for_each(|(nudge, _)| _ = nudge.try_send(()));
        }
    }
}

impl Drop for WalCheckpointer {
    /// Waits, so that the writer is the last to close and removes the log.
    fn drop(&mut self) {
        if let Some((nudge, thread)) = self.thread.take() {
            drop(nudge);
            _ = thread.join();
        }
    }
}
