//! Runs operations in transactions, and answers only once they are on disk.

#[cfg(feature = "encryption")]
pub mod encryption;
mod ledger_file;
#[cfg(feature = "postgres")]
pub mod postgres;
mod sqlite;
mod wait_files;
mod wal_checkpointer;
mod writer;

use std::collections::HashSet;
use std::io::{BufRead, Write};
use std::path::PathBuf;
use std::sync::Arc;

pub use sqlite::{Lifespan, SqliteDatabase};

use crate::ops::{bundle, feed};
use crate::store::cipher::{Cipher, Encrypting};
use crate::store::{Sql, Store};
use crate::waiters::Waiter;
use ledger_core::model::JobId;
use ledger_core::protocol::{Access, ChainHead, Context, Envelope, Op, Reply, Request};
use ledger_core::rules::wait::Topic;
use ledger_core::tenant::Principal;
use ledger_core::{Code, Error, Result};

/// Where a client sends its requests: a database, or a service in front of one. It takes plain data.
pub trait Backend: Send + Sync {
    /// Answers the requests in order, in as few commits as it can. It stops after the first that
    /// needs evidence, and always answers at least one.
    fn send(&self, batch: &[Envelope]) -> Vec<Result<Reply>>;
    /// Whether it may send a request twice, so that each write needs a `request_id`.
    fn resends(&self) -> bool {
        false
    }
    /// Whether it keeps a request for its `wait_ms`. If not, it answers at once, and its caller subscribes.
    fn waits(&self) -> bool {
        false
    }
    /// Has the waiter woken once, by the next commit that concerns one of the topics. Returns whether it could.
    fn subscribe(&self, _: &[Topic], _: &Arc<Waiter>) -> bool {
        false
    }
    fn export(&self, job: &str, to: &mut dyn Write) -> Result<ChainHead>;
    fn import(&self, context: &Context, workspace: &str, from: &mut dyn BufRead) -> Result<ChainHead>;
    /// Returns the faults that the chore found.
    fn maintain(&self, chore: &Chore) -> Result<Vec<String>>;
}

impl dyn Backend {
    /// Performs one operation that needs nothing from the caller's machine.
    pub fn ask<O: Op>(&self, op: O) -> Result<O::Reply> {
        self.ask_with(op, Context::default())
    }

    pub fn ask_with<O: Op>(&self, op: O, context: Context) -> Result<O::Reply> {
        let reply = self.send(&[Envelope { request: op.into(), context }]).remove(0)?;
        Ok(O::unwrap(reply).expect("a reply has the type of its request"))
    }
}

/// Work on the database as a whole, outside any transaction.
#[derive(Debug, Clone)]
pub enum Chore {
    /// Check its pages and indexes.
    Check,
    /// Give free space back, leaving no erased text behind.
    Compact,
    /// The same for text that any table may hold, even if writers must wait.
    Rewrite,
    /// Write a consistent copy into that empty file.
    CopyInto(PathBuf),
}

/// Whether work is expected to need a sync.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Weight {
    /// It needs no sync.
    Light,
    /// Assumed to need a sync if the previous write did, since replays come one after another.
    Unknown,
    /// It needs a sync, and cannot be retried.
    Heavy,
}

/// Work inside a transaction. It returns whether what it wrote must be synced.
pub type Work<'a> = &'a mut dyn FnMut(&mut dyn Sql) -> Result<bool>;

/// Runs the request with that index in a group.
pub type GroupWork<'a> = &'a mut dyn FnMut(usize, &mut dyn Sql) -> Result<bool>;

/// Whose requests a group holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Senders {
    /// One caller's, whose order must hold. The group ends at a request that is left out or needs evidence.
    One,
    Many,
}

/// A store's transactions.
pub trait Database: Send + Sync {
    /// Commits the work, or rolls it back on an error. Unless heavy, it may be run again after a rollback.
    fn write(&self, weight: Weight, work: Work) -> Result<()>;
    /// As `write`, for the work of one request. The driver may prefetch the reads that the request declares.
    fn write_request(&self, _: &Envelope, weight: Weight, work: Work) -> Result<()> {
        self.write(weight, work)
    }
    /// Commits in one transaction those of the requests that need not wait for a lock, nor for one another.
    /// Says how each ended: `None` if it wrote nothing, and must be sent alone.
    fn write_group(&self, batch: &[Envelope], _: Senders, _: GroupWork) -> Vec<Option<Result<()>>> {
        vec![None; batch.len()]
    }
    /// Runs the work once, on one snapshot, without holding up writers.
    fn read(&self, work: Work) -> Result<()>;
    /// As `read`, for one statement before any other work, which is not worth a connection of its own.
    fn read_at_open(&self, work: Work) -> Result<()> {
        self.read(work)
    }
    fn maintain(&self, chore: &Chore) -> Result<Vec<String>>;
    /// See [`Backend::subscribe`].
    fn subscribe(&self, _: &[Topic], _: &Arc<Waiter>) -> Result<()> {
        Err(Error::new(Code::Unavailable, "this database announces no changes"))
    }
    /// For a driver that reads rows by itself.
    fn use_cipher(&mut self, _: &Arc<dyn Cipher>) {}
    /// Whether writers take turns, so that one transaction may serve any requests without risking a deadlock.
    fn has_one_writer(&self) -> bool;
}

/// The backend that runs the operations on a database.
pub struct Engine {
    database: Box<dyn Database>,
    cipher: Option<Arc<dyn Cipher>>,
}

impl Engine {
    pub fn new(database: impl Database + 'static) -> Self {
        Self { database: Box::new(database), cipher: None }
    }

    /// Refuses an encrypted ledger whose key it was not given.
    pub fn require_own_key(&self) -> Result<()> {
        self.read_at_open(|mut store| store.require_own_key())
    }

    fn read_at_open(&self, mut work: impl FnMut(Store) -> Result<()>) -> Result<()> {
        self.database.read_at_open(&mut |sql| self.with_store(sql, &mut false, &mut work).map(|()| false))
    }

    fn with_store<T>(&self, sql: &mut dyn Sql, must_sync: &mut bool, work: impl FnOnce(Store) -> T) -> T {
        match &self.cipher {
            Some(cipher) => work(Store::new(&mut Encrypting { sql, cipher }, must_sync)),
            None => work(Store::new(sql, must_sync)),
        }
    }

    /// Whether any batch of writes shares one commit. If not, see [`Engine::send_group`].
    pub fn has_one_writer(&self) -> bool {
        self.database.has_one_writer()
    }

    /// Runs `work` in a transaction and returns its value.
    pub fn transact<T>(&self, access: Access, work: impl FnMut(Store) -> Result<T>) -> Result<T> {
        self.transact_for(None, access, work)
    }

    fn transact_for<T>(
        &self,
        request: Option<&Envelope>,
        access: Access,
        mut work: impl FnMut(Store) -> Result<T>,
    ) -> Result<T> {
        let mut value = None;
        let mut wrapped = |sql: &mut dyn Sql| {
            let mut must_sync = false;
            value = Some(self.with_store(sql, &mut must_sync, |mut store| work(store.acting_for(&Principal::Owner)))?);
            Ok(must_sync)
        };
        let mut write = |weight| match request {
            Some(envelope) => self.database.write_request(envelope, weight, &mut wrapped),
            None => self.database.write(weight, &mut wrapped),
        };
        match access {
            Access::Read | Access::ReadExact => self.database.read(&mut wrapped)?,
            Access::WriteLightly => write(Weight::Light)?,
            Access::Write => write(Weight::Unknown)?,
            Access::Administer => self.database.write(Weight::Heavy, &mut wrapped)?,
        }
        Ok(value.expect("a transaction that succeeds has run its work"))
    }

    /// One commit for the calls of several jobs. `None` for each that must be sent alone instead.
    pub fn send_group(&self, batch: &[Envelope], senders: Senders) -> Vec<Option<Result<Reply>>> {
        let mut replies = vec![None; batch.len()];
        let ends = self.database.write_group(batch, senders, &mut |index, sql| {
            let mut must_sync = false;
            replies[index] =
                Some(self.with_store(sql, &mut must_sync, |store| crate::ops::apply(&batch[index], store))?);
            Ok(must_sync)
        });
        let reply = |(end, reply): (Option<Result<()>>, Option<Reply>)| end?.map(|()| reply).transpose();
        ends.into_iter().zip(replies).map(reply).collect()
    }

    /// Gives every committed event its position in the feed.
    fn extend_feed(&self) -> Result<()> {
        let mut after = self.transact(Access::Read, |mut store| feed::is_behind(&mut store))?.then(JobId::default);
        while let Some(job) = after {
            after = self.transact(Access::Write, |mut store| feed::extend(&mut store, job))?;
        }
        Ok(())
    }

    fn send_alone(&self, envelope: &Envelope) -> Result<Reply> {
        if let Request::EventsFollow(_) = envelope.request {
            self.extend_feed()?;
        }
        let reply = self.transact_for(Some(envelope), envelope.request.method().access(), |store| {
            crate::ops::apply(envelope, store)
        })?;
        let has_erased = match (&envelope.request, &reply) {
            (Request::CallRedact(op), _) => !op.dry_run,
            (Request::LedgerErase(op), Reply::LedgerErase(page)) => !op.dry_run && page.next_cursor.is_none(),
            _ => false,
        };
        if has_erased {
            // Until then, free pages and the log still hold the erased text.
            self.database.maintain(&Chore::Compact)?;
        }
        Ok(reply)
    }

    /// One commit for all, with a savepoint each so that a refusal undoes only itself.
    fn send_together(&self, batch: &[Envelope]) -> Result<Vec<Result<Reply>>> {
        let mut replies = Vec::new();
        self.database.write(Weight::Unknown, &mut |sql| {
            replies.clear();
            let mut must_sync = false;
            for envelope in batch {
                sql.write("SAVEPOINT request", &[])?;
                let reply = self.with_store(sql, &mut must_sync, |store| crate::ops::apply(envelope, store));
                if let Err(error) = &reply {
                    // Some faults end the whole transaction, and the savepoint with it.
                    sql.write("ROLLBACK TO request", &[]).map_err(|_| error.clone())?;
                }
                sql.write("RELEASE request", &[])?;
                let stops = reply.as_ref().is_err_and(|error| error.code == Code::NeedsEvidence);
                replies.push(reply);
                if stops {
                    break;
                }
            }
            Ok(must_sync)
        })?;
        Ok(replies)
    }
}

impl Backend for Engine {
    fn send(&self, batch: &[Envelope]) -> Vec<Result<Reply>> {
        let writes = batch.iter().take_while(|one| one.request.method().access().may_share_commit()).count();
        if writes > 1 && self.database.has_one_writer() {
            return self.send_together(&batch[..writes]).unwrap_or_else(|error| vec![Err(error); writes]);
        }
        let mut runs = HashSet::new();
        let calls =
            batch.iter().take_while(|one| one.request.calling_run().is_some_and(|run| runs.insert(run))).count();
        if calls > 1 {
            let replies: Vec<_> =
                self.send_group(&batch[..calls], Senders::One).into_iter().map_while(|reply| reply).collect();
            if !replies.is_empty() {
                return replies;
            }
        }
        batch.iter().take(1).map(|envelope| self.send_alone(envelope)).collect()
    }

    fn subscribe(&self, topics: &[Topic], waiter: &Arc<Waiter>) -> bool {
        self.database
            .subscribe(topics, waiter)
            .inspect_err(|error| tracing::debug!("polling: {}", error.message))
            .is_ok()
    }

    fn export(&self, job: &str, to: &mut dyn Write) -> Result<ChainHead> {
        self.transact(Access::ReadExact, |store| bundle::export(store, job, to))
    }

    fn import(&self, context: &Context, workspace: &str, from: &mut dyn BufRead) -> Result<ChainHead> {
        self.transact(Access::Administer, |store| bundle::import(store, context, workspace, from))
    }

    fn maintain(&self, chore: &Chore) -> Result<Vec<String>> {
        self.database.maintain(chore)
    }
}
