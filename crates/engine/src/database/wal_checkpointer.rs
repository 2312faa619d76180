//! Checkpoints a service's WAL on a background thread.
//!
//! SQLite restarts the WAL only if all of it is checkpointed when a write begins, so the writer must
//! copy the last frames itself. It does so just after the thread has caught up, when few are left.

use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use crate::store::sqlite::Sqlite;
use ledger_core::Result;

/// Some 1,600 small calls. A page that changes many times between two checkpoints is copied only once.
const FRAMES_PER_CHECKPOINT: u64 = 32_000;
/// Each pass copies what was written during the one before.
const PASSES: usize = 4;

pub struct WalCheckpointer {
    frames_at_last_request: u64,
    caught_up: Receiver<()>,
    /// `None` only during `drop`.
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl WalCheckpointer {
    pub fn start(path: &Path, writer: &mut Sqlite) -> Result<Self> {
        // The writer runs a whole checkpoint itself only if the thread falls far behind.
        writer.run(&format!("PRAGMA wal_autocheckpoint = {}", 4 * FRAMES_PER_CHECKPOINT))?;
        writer.run(&format!("PRAGMA journal_size_limit = {}", 3 * 1024 * FRAMES_PER_CHECKPOINT))?;
        let (request, requests) = sync_channel(1);
        let (report, caught_up) = sync_channel(1);
        let mut db = Sqlite::open(path)?;
        let thread = std::thread::spawn(move || {
            for () in requests {
                for _ in 0..PASSES {
                    // A failed checkpoint loses nothing: the frames stay in the WAL for the next one.
                    _ = db.checkpoint_wal();
                }
                _ = report.try_send(());
            }
        });
        Ok(Self { frames_at_last_request: 0, caught_up, thread: Some((request, thread)) })
    }

    pub fn after_commit(&mut self, writer: &mut Sqlite) {
        if self.caught_up.try_recv().is_ok() {
            _ = writer.checkpoint_wal();
        }
        let Ok(frames) = writer.frames_in_wal() else { return };
        if frames < self.frames_at_last_request {
            self.frames_at_last_request = 0;
        } else if frames >= self.frames_at_last_request + FRAMES_PER_CHECKPOINT {
            self.frames_at_last_request = frames;
            if let Some((request, _)) = &self.thread {
                _ = request.try_send(());
            }
        }
    }
}

impl Drop for WalCheckpointer {
    /// Joins the thread, so that the writer is the last to close and removes the WAL.
    fn drop(&mut self) {
        if let Some((request, thread)) = self.thread.take() {
            drop(request);
            _ = thread.join();
        }
    }
}
