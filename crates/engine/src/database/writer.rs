//! The one writer of a process. Work that arrives together shares a commit.
//!
//! No thread is dedicated to it. Each caller runs its own work in the open transaction, and the
//! last in line commits for all, so a lone caller pays for no hand-over.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::wait_files::WaitFiles;
use super::wal_checkpointer::WalCheckpointer;
use super::{Weight, Work};
use crate::store::sqlite::Sqlite;
use ledger_core::{Code, Error, Result};

/// Bounds how long the first of a group waits for its answer.
const GROUP_LIMIT: usize = 128;

/// Where the members of a group learn how its commit went.
type Commit = Arc<OnceLock<Result<()>>>;

pub struct Writer {
    state: Mutex<State>,
    waiting: AtomicUsize,
    /// Whether marks and other working state may be committed without a sync.
    may_skip_sync: bool,
}

struct State {
    // Declared first, so that it closes before the writer.
    wal_checkpointer: Option<WalCheckpointer>,
    db: Sqlite,
    /// The open transaction, with its size.
    group: Option<(usize, Commit)>,
    last_was_light: bool,
    wait_files: Arc<WaitFiles>,
}

impl Writer {
    pub fn new(
        db: Sqlite,
        wal_checkpointer: Option<WalCheckpointer>,
        wait_files: Arc<WaitFiles>,
        may_skip_sync: bool,
    ) -> Self {
        Self {
            state: Mutex::new(State { wal_checkpointer, db, group: None, last_was_light: false, wait_files }),
            waiting: AtomicUsize::new(0),
            may_skip_sync,
        }
    }

    pub fn write(&self, weight: Weight, work: Work) -> Result<()> {
        self.waiting.fetch_add(1, Ordering::SeqCst);
        let mut state = self.state.lock();
        self.waiting.fetch_sub(1, Ordering::SeqCst);
        let light = weight == Weight::Light || weight == Weight::Unknown && state.last_was_light;
        if light && self.may_skip_sync && state.group.is_none() && state.try_unsynced(work)? {
            return Ok(());
        }
        let (result, commit) = state.join_group(work)?;
        if self.waiting.load(Ordering::SeqCst) == 0
            || state.group.as_ref().is_some_and(|(size, _)| *size >= GROUP_LIMIT)
        {
            state.commit_group();
        }
        drop(state);
        // A refusal also waits for the commit, since it may depend on what others in the group wrote.
        commit.wait().clone().and(result)
    }

    /// The connection, outside any transaction.
    pub fn idle(&self) -> parking_lot::MappedMutexGuard<'_, Sqlite> {
        let mut state = self.state.lock();
        state.commit_group();
        MutexGuard::map(state, |state| &mut state.db)
    }
}

impl State {
    /// A panic must not leave half an operation in a transaction that others will commit.
    fn run(&mut self, work: Work) -> Result<bool> {
        let result = catch_unwind(AssertUnwindSafe(|| work(&mut self.db)));
        result.unwrap_or_else(|_| {
            Err(Error::new(Code::Io, "the operation panicked and was rolled back").hint("please report this"))
        })
    }

    /// Commits without a sync if the work turns out to need none. Returns whether it did.
    fn try_unsynced(&mut self, work: Work) -> Result<bool> {
        self.db.begin(false)?;
        let committed =
            self.run(work).and_then(|must_sync| if must_sync { Ok(false) } else { self.commit().map(|()| true) });
        self.db.roll_back();
        committed
    }

    fn join_group(&mut self, work: Work) -> Result<(Result<()>, Commit)> {
        let Some((size, commit)) = self.group.take() else {
            self.db.begin(true)?;
            self.last_was_light = !self.run(work).inspect_err(|_| self.db.roll_back())?;
            return Ok((Ok(()), Arc::clone(&self.group.insert((1, Arc::default())).1)));
        };
        let result = self.db.run("SAVEPOINT member").and_then(|()| self.run(work));
        let undone = if result.is_err() { self.db.run("ROLLBACK TO member") } else { Ok(()) };
        match undone.and_then(|()| self.db.run("RELEASE member")) {
            Ok(()) => self.group = Some((size + 1, Arc::clone(&commit))),
            // Some faults, such as a full disk, end the whole transaction.
            Err(fault) => {
                self.db.roll_back();
                _ = commit.set(Err(result.clone().err().unwrap_or(fault)));
            }
        }
        Ok((result.map(drop), commit))
    }

    fn commit(&mut self) -> Result<()> {
        self.db.commit()?;
        self.wait_files.announce(&std::mem::take(&mut self.db.topics));
        Ok(())
    }

    fn commit_group(&mut self) {
        if let Some((_, commit)) = self.group.take() {
            let result = self.commit();
            self.db.roll_back();
            _ = commit.set(result);
            if let Some(checkpointer) = &mut self.wal_checkpointer {
                checkpointer.after_commit(&mut self.db);
            }
        }
    }
}
