//! Locks, loads and saves. The statements are written once, in SQL that every driver speaks.

mod blobs;
mod call_lists;
mod calls;
mod checkpoints;
pub mod cipher;
mod erasures;
mod events;
mod feed;
pub(crate) mod fence;
pub mod format;
mod health;
mod holds;
mod jobs;
mod labels;
mod memo;
mod migrate;
mod notices;
mod ofd_locks;
mod origins;
mod reach;
mod recoveries;
mod rekey;
mod replies;
mod runs;
mod scratch;
mod search;
mod shared_keys;
pub mod sqlite;
mod statement;
pub mod tokens;
mod value;

pub use call_lists::{CallList, ListKind};
pub use calls::{CallFilter, CallText, Order, Twins};
pub use erasures::Erasure;
pub use feed::{FeedEvent, FeedRange};
pub use jobs::Jobs;
pub use notices::{KnownDestination, QueuedNotice, StoredNotice};
pub use origins::Origin;
pub use recoveries::Recovery;
pub use search::{CountedCall, CountedEvent, EventFilter, JobFilter, Stamp};
pub use statement::{Lookup, Shape, Statement};

pub use replies::ReplyRecord;
pub use value::{Column, Row, Value};
pub(crate) use value::{json_text, params};
#[cfg(feature = "postgres")]
pub(crate) use {jobs::decode as decode_job, runs::decode as decode_run};

use ledger_core::Result;
use ledger_core::model::{JobId, Time};
use ledger_core::rules::wait::Topic;
use ledger_core::tenant::Principal;

/// Takes one row, and says whether more are wanted.
pub type EachRow<'a> = &'a mut dyn FnMut(&mut Row) -> Result<bool>;

/// One connection to a database. Statements number their parameters `?1`, `?2`.
pub trait Sql: Send {
    /// Runs a statement. A driver may hold it back until the next read or the commit.
    fn write(&mut self, sql: &str, params: &[Value]) -> Result<()>;
    fn read(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()>;
    /// The time by the clock that all users of this database share.
    fn now(&mut self) -> Result<Time>;

    /// As `read`, and keeps other writers from the selected rows until the transaction ends.
    /// The default suits a driver whose write transaction locks the whole database.
    fn read_locking(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        self.read(sql, params, each)
    }

    /// As `read_locking`, but it leaves out the rows that another writer has locked, and so never waits.
    fn read_unless_locked(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        self.read(sql, params, each)
    }

    /// Keeps all other writers out until the transaction ends. The default suits a driver that has one writer.
    fn exclude_writers(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether a text column can hold any bytes.
    fn takes_bytes_as_text(&self) -> bool {
        false
    }

    /// Present if it encrypts.
    fn cipher(&self) -> Option<&std::sync::Arc<dyn cipher::Cipher>> {
        None
    }

    /// Wakes those who wait for the topic, once the transaction has committed.
    fn announce(&mut self, _: Topic) {}

    /// A write that the driver may batch with those of other jobs.
    fn execute(&mut self, statement: &'static Statement, params: &[Value]) -> Result<()> {
        self.write(&statement.sql, params)
    }

    /// A read that the driver may have prefetched.
    fn look_up(&mut self, lookup: &Lookup, each: EachRow) -> Result<()> {
        let Lookup { statement, params } = lookup;
        match statement.shape {
            Shape::Lock => self.read_locking(&statement.sql, params, each),
            _ => self.read(&statement.sql, params, each),
        }
    }
}

/// The store, inside one transaction.
pub struct Store<'a> {
    sql: &'a mut dyn Sql,
    must_sync: &'a mut bool,
    principal: &'a Principal,
}

impl<'a> Store<'a> {
    /// `must_sync` is set once something is saved that must be on disk before it is acknowledged.
    /// It has no jobs until it is told for whom it acts.
    pub fn new(sql: &'a mut dyn Sql, must_sync: &'a mut bool) -> Self {
        Self { sql, must_sync, principal: &Principal::Nobody }
    }

    pub fn reborrow(&mut self) -> Store<'_> {
        Store { sql: self.sql, must_sync: self.must_sync, principal: self.principal }
    }

    pub fn require_sync(&mut self) {
        *self.must_sync = true;
    }

    pub fn announce(&mut self, topic: Topic) {
        self.sql.announce(topic);
    }

    pub fn now(&mut self) -> Result<Time> {
        self.sql.now()
    }

    /// What is written from here on can be undone, though the transaction commits.
    pub fn begin_trial(&mut self) -> Result<()> {
        self.sql.write("SAVEPOINT trial", &[])
    }

    pub fn undo_trial(&mut self) -> Result<()> {
        self.sql.write("ROLLBACK TO trial", &[])?;
        self.sql.write("RELEASE trial", &[])
    }

    fn all<T>(&mut self, sql: &str, params: &[Value], decode: impl Fn(&mut Row) -> Result<T>) -> Result<Vec<T>> {
        all_rows(decode, |each| self.sql.read(sql, params, each))
    }

    fn one<T>(&mut self, sql: &str, params: &[Value], decode: impl Fn(&mut Row) -> Result<T>) -> Result<Option<T>> {
        last_row(decode, |each| self.sql.read(sql, params, each))
    }

    fn count_and_oldest(&mut self, sql: &str, params: &[Value]) -> Result<(i64, Option<Time>)> {
        Ok(self.one(sql, params, |row| Ok((row.take()?, row.take()?)))?.unwrap_or_default())
    }

    fn one_locked<T>(
        &mut self,
        sql: &str,
        params: &[Value],
        decode: impl Fn(&mut Row) -> Result<T>,
    ) -> Result<Option<T>> {
        last_row(decode, |each| self.sql.read_locking(sql, params, each))
    }

    fn look_up<T>(&mut self, lookup: Lookup, decode: impl Fn(&mut Row) -> Result<T>) -> Result<Option<T>> {
        last_row(decode, |each| self.sql.look_up(&lookup, each))
    }

    fn look_up_all<T>(&mut self, lookup: Lookup, decode: impl Fn(&mut Row) -> Result<T>) -> Result<Vec<T>> {
        all_rows(decode, |each| self.sql.look_up(&lookup, each))
    }
}

fn all_rows<T>(decode: impl Fn(&mut Row) -> Result<T>, read: impl FnOnce(EachRow) -> Result<()>) -> Result<Vec<T>> {
    let mut rows = Vec::new();
    read(&mut |row| {
        rows.push(decode(row)?);
        Ok(true)
    })?;
    Ok(rows)
}

fn last_row<T>(decode: impl Fn(&mut Row) -> Result<T>, read: impl FnOnce(EachRow) -> Result<()>) -> Result<Option<T>> {
    let mut last = None;
    read(&mut |row| {
        last = Some(decode(row)?);
        Ok(true)
    })?;
    Ok(last)
}

/// The id of a job's nth run, call or event.
fn row_id(job: JobId, position: impl Into<u32>) -> i64 {
    job.0 << 32 | i64::from(position.into())
}

fn last_id(job: JobId) -> i64 {
    row_id(job, u32::MAX)
}

fn position<T: From<u32>>(id: i64) -> T {
    T::from(id as u32)
}
