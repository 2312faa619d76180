//! Runs an operation without the server, so that its statements can travel together with others'.
//!
//! A draft is given the rows that the transaction has fetched for it. Where it lacks some, it goes on
//! with the row that the same query gave last time, only to learn what else to fetch. A draft that
//! lacked nothing is the operation's real run, and its writes are kept for the commit.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::RwLock;

use super::statements::{Each, Query, Rows, hand_over, time_of_lock};
use super::values::Owned;
use crate::store::{LOCK_ROWS, Row, Sql, Value};
use ledger_core::model::Time;
use ledger_core::{Code, Error, Result};

const READS_AHEAD: usize = 8;
const REMEMBERED_ROWS: usize = 8192;
const REMEMBERED_ROW_BYTES: usize = 4096;

/// The row that each query last gave, shared by a process's connections.
#[derive(Clone, Default)]
pub struct Guesses(Arc<RwLock<HashMap<u64, Arc<[Owned]>>>>);

/// A collision costs a wrong guess.
fn key(query: &Query) -> u64 {
    let mut hasher = DefaultHasher::new();
    query.hash(&mut hasher);
    hasher.finish()
}

impl Guesses {
    pub fn note(&self, query: &Query, rows: &Rows) {
        let row = rows.first().filter(|row| rows.len() == 1 && row.raw_size_bytes() <= REMEMBERED_ROW_BYTES);
        let cells = row.and_then(|row| (0..row.len()).map(|at| Some(Owned::of(&row.try_get(at).ok()?))).collect());
        let mut known = self.0.write();
        if known.len() >= REMEMBERED_ROWS {
            known.clear();
        }
        match cells {
            Some(cells) => known.insert(key(query), cells),
            None => known.remove(&key(query)),
        };
    }
}

pub enum Drafted {
    /// It must be run again once these are fetched.
    Lacks(Vec<Query>),
    /// Its writes, or its refusal.
    Done(Result<Vec<Query>>),
    /// It must talk to the server as it goes: it does not start by locking its job, or reads what it wrote.
    Unfit,
}

pub struct Draft {
    /// The lock comes first.
    fetched: Arc<Vec<(Query, Rows)>>,
    guesses: Guesses,
    has_read: bool,
    lacking: Vec<Query>,
    writes: Vec<Query>,
    unfit: bool,
}

impl Draft {
    pub fn run(
        fetched: &Arc<Vec<(Query, Rows)>>,
        guesses: &Guesses,
        work: impl FnOnce(&mut (dyn Sql + 'static)) -> Result<bool>,
    ) -> Drafted {
        let (fetched, guesses) = (Arc::clone(fetched), guesses.clone());
        let mut draft =
            Self { fetched, guesses, has_read: false, lacking: Vec::new(), writes: Vec::new(), unfit: false };
        // If it was no guess that made it panic, it does so again alone.
        let Ok(result) = catch_unwind(AssertUnwindSafe(|| work(&mut draft))) else { return Drafted::Unfit };
        match (draft.lacking.is_empty(), draft.unfit) {
            (false, _) => Drafted::Lacks(draft.lacking),
            (true, true) => Drafted::Unfit,
            (true, false) => Drafted::Done(result.map(|_| draft.writes)),
        }
    }

    fn stop_unless(&mut self, fit: bool) -> Result<()> {
        self.unfit |= !fit;
        if self.unfit { Err(stopped()) } else { Ok(()) }
    }
}

/// Never shown: a draft that was stopped is not the real run.
fn stopped() -> Error {
    Error::new(Code::Io, "")
}

/// Whether the read may see the write. A statement of an unknown form may change any table.
fn may_see(read: &str, write: &str) -> bool {
    let rest = ["INSERT INTO ", "UPDATE ", "DELETE FROM "].into_iter().find_map(|verb| write.strip_prefix(verb));
    rest.and_then(|rest| rest.split_whitespace().next()).is_none_or(|table| read.contains(table))
}

impl Sql for Draft {
    fn write(&mut self, sql: &str, params: &[Value]) -> Result<()> {
        self.stop_unless(self.has_read && self.lacking.is_empty())?;
        self.writes.push(Query::new(sql, params));
        Ok(())
    }

    fn read(&mut self, sql: &str, params: &[Value], each: Each) -> Result<()> {
        let locks_first = sql.ends_with(LOCK_ROWS) != std::mem::replace(&mut self.has_read, true);
        let sees_own_write = self.writes.iter().any(|write| may_see(sql, &write.sql));
        self.stop_unless(locks_first && !sees_own_write && self.lacking.len() < READS_AHEAD)?;
        if let Some((_, rows)) = self.fetched.iter().find(|(query, _)| query.is(sql, params)) {
            for row in rows {
                if !hand_over(row, each)? {
                    break;
                }
            }
            return Ok(());
        }
        let query = Query::new(sql, params);
        let guess = self.guesses.0.read().get(&key(&query)).cloned();
        self.lacking.push(query);
        let Some(cells) = guess else { return Ok(()) };
        each(&mut Row::new(&|index| cells.get(index).map(Owned::value).ok_or_else(stopped))).map(drop)
    }

    fn now(&mut self) -> Result<Time> {
        let locked_at = self.fetched.first().and_then(|(_, rows)| time_of_lock(rows.first()?));
        self.stop_unless(locked_at.is_some() || !self.lacking.is_empty())?;
        Ok(locked_at.unwrap_or_else(crate::clock::now))
    }
}
