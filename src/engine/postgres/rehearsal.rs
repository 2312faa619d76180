//! Guesses what an operation will read, so that all of it can be asked for in one round trip.
//!
//! The operation is first run on the rows that the same reads gave last time, up to its first write.
//! Those rows decide only which reads are sent early. The real run sees none of them.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use parking_lot::RwLock;

use super::values::Owned;
use crate::engine::Work;
use crate::model::Time;
use crate::store::{Row, Sql, Value};
use crate::{Code, Error, Result};

pub const READS_AHEAD: usize = 8;
const REMEMBERED_ROWS: usize = 8192;
const REMEMBERED_ROW_BYTES: usize = 4096;

#[derive(PartialEq, Hash)]
pub struct Query {
    pub sql: String,
    pub params: Vec<Owned>,
}

impl Query {
    pub fn new(sql: &str, params: &[Value]) -> Self {
        Self { sql: sql.to_owned(), params: params.iter().map(Owned::of).collect() }
    }

    /// A collision costs a wrong guess.
    fn key(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

/// The row that each query last gave, shared by a process's connections.
#[derive(Clone, Default)]
pub struct Memory(Arc<RwLock<HashMap<u64, Arc<[Owned]>>>>);

impl Memory {
    pub fn note(&self, query: &Query, rows: &[tokio_postgres::Row]) {
        let row = rows.first().filter(|row| rows.len() == 1 && row.raw_size_bytes() <= REMEMBERED_ROW_BYTES);
        let cells = row.and_then(|row| (0..row.len()).map(|at| Some(Owned::of(&row.try_get(at).ok()?))).collect());
        let mut known = self.0.write();
        if known.len() >= REMEMBERED_ROWS {
            known.clear();
        }
        match cells {
            Some(cells) => known.insert(query.key(), cells),
            None => known.remove(&query.key()),
        };
    }

    /// The reads with which the work is likely to start, in order.
    pub fn rehearse(&self, work: Work) -> Vec<Query> {
        let mut rehearsal = Rehearsal { memory: self.clone(), reads: Vec::new() };
        _ = work(&mut rehearsal);
        rehearsal.reads
    }
}

struct Rehearsal {
    memory: Memory,
    reads: Vec<Query>,
}

fn over() -> Error {
    Error::new(Code::Io, "")
}

impl Sql for Rehearsal {
    fn write(&mut self, _: &str, _: &[Value]) -> Result<()> {
        Err(over())
    }

    fn read(&mut self, sql: &str, params: &[Value], each: &mut dyn FnMut(&mut Row) -> Result<bool>) -> Result<()> {
        if self.reads.len() == READS_AHEAD {
            return Err(over());
        }
        let query = Query::new(sql, params);
        let cells = self.memory.0.read().get(&query.key()).cloned();
        self.reads.push(query);
        let Some(cells) = cells else { return Ok(()) };
        each(&mut Row::new(&|index| cells.get(index).map(Owned::value).ok_or_else(over))).map(drop)
    }

    fn now(&mut self) -> Result<Time> {
        Ok(Time::now())
    }
}
