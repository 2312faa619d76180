//! Locks, loads and saves. The statements are written once, in SQL that every driver speaks.

mod blobs;
mod calls;
mod checkpoints;
mod events;
pub mod format;
mod jobs;
mod migrate;
mod ofd_locks;
mod origins;
mod recent;
mod runs;
mod scratch;
pub mod sqlite;
pub mod tokens;
mod value;

pub use calls::{CallFilter, Order};
pub use origins::Origin;
pub use recent::Recent;
pub(crate) use value::params;
pub use value::{Column, Row, Value};

use ledger_core::Result;
use ledger_core::model::{JobId, Time};

/// One connection to a database.
///
/// Statements number their parameters `?1`, `?2`. One that ends in [`LOCK_ROWS`] must keep the
/// rows that it selects from other writers until the transaction ends.
pub trait Sql: Send {
    /// Runs a statement. A driver may hold it back until the next read or the commit.
    fn write(&mut self, sql: &str, params: &[Value]) -> Result<()>;
    /// Hands each row to `each`, until that returns `false`.
    fn read(&mut self, sql: &str, params: &[Value], each: &mut dyn FnMut(&mut Row) -> Result<bool>) -> Result<()>;
    /// The time by the clock that all users of this database share.
    fn now(&mut self) -> Result<Time>;
    /// Present only while the driver knows that nobody else has changed these rows.
    fn recent(&mut self) -> Option<&mut Recent> {
        None
    }
    /// Undoes all that followed the savepoint of that name.
    fn roll_back_to(&mut self, savepoint: &str) -> Result<()> {
        self.recent().map(std::mem::take);
        self.write(&format!("ROLLBACK TO {savepoint}"), &[])
    }
}

/// See [`Sql`].
pub const LOCK_ROWS: &str = " /* lock */";

/// The store, inside one transaction.
pub struct Store<'a> {
    sql: &'a mut (dyn Sql + 'static),
    must_sync: &'a mut bool,
}

impl<'a> Store<'a> {
    /// `must_sync` is set once something is saved that must be on disk before it is acknowledged.
    pub fn new(sql: &'a mut (dyn Sql + 'static), must_sync: &'a mut bool) -> Self {
        Self { sql, must_sync }
    }

    pub fn reborrow(&mut self) -> Store<'_> {
        Store { sql: self.sql, must_sync: self.must_sync }
    }

    pub fn require_sync(&mut self) {
        *self.must_sync = true;
    }

    pub fn now(&mut self) -> Result<Time> {
        self.sql.now()
    }

    fn all<T>(&mut self, sql: &str, params: &[Value], decode: impl Fn(&mut Row) -> Result<T>) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.sql.read(sql, params, &mut |row| {
            rows.push(decode(row)?);
            Ok(true)
        })?;
        Ok(rows)
    }

    fn one<T>(&mut self, sql: &str, params: &[Value], decode: impl Fn(&mut Row) -> Result<T>) -> Result<Option<T>> {
        Ok(self.all(sql, params, decode)?.pop())
    }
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
