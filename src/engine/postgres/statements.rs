//! The shared statements, on PostgreSQL.

use std::pin::pin;
use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt, TryStreamExt};
use tokio_postgres::Statement;

use super::rehearsal::{Memory, Query, READS_AHEAD};
use super::session::{CLOCK, Session};
use super::values::Owned;
use crate::engine::Work;
use crate::model::Time;
use crate::store::{LOCK_ROWS, Row, Sql, Value};
use crate::{Error, Result};

type Each<'a> = &'a mut dyn FnMut(&mut Row) -> Result<bool>;

/// The reads with which a rehearsed transaction began.
pub struct Opening {
    reads: Vec<(Query, Vec<tokio_postgres::Row>)>,
    /// One of them was not sent ahead.
    surprised: bool,
    /// A write has come, after which nothing is guessed.
    over: bool,
}

/// A locking read also brings the time, in a last column, as it is once the lock is held.
fn dialect(sql: &str) -> String {
    let sql = sql.replace('?', "$");
    match sql.strip_suffix(LOCK_ROWS) {
        Some(select) => format!("SELECT locked.*, {CLOCK} FROM ({select} FOR UPDATE) AS locked"),
        None => sql,
    }
}

impl Session {
    /// Runs the work, having sent ahead the reads that a rehearsal of it makes.
    pub fn run_rehearsed(&mut self, memory: &Memory, work: Work) -> Result<bool> {
        for query in memory.rehearse(work) {
            let Some(statement) = self.statements.get(&query.sql).cloned() else { break };
            let (client, params) = (Arc::clone(&self.client), query.params.clone());
            self.send_ahead(
                query,
                async move { client.query_raw(&statement, params).await?.try_collect().await }.boxed(),
            )?;
        }
        self.opening = Some(Opening { reads: Vec::new(), surprised: false, over: false });
        let result = work(self);
        for opening in self.opening.take().iter().filter(|opening| opening.surprised) {
            opening.reads.iter().for_each(|(query, rows)| memory.note(query, rows));
        }
        result
    }

    fn statement(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let client = Arc::clone(&self.client);
        let statement = self.ask(client.prepare(&dialect(sql)))?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Returns whether more rows are wanted.
    fn hand_over(&mut self, sql: &str, row: &tokio_postgres::Row, each: Each) -> Result<bool> {
        if sql.ends_with(LOCK_ROWS) {
            self.now = row.try_get(row.len() - 1).ok().map(Time);
        }
        each(&mut Row::new(&|index| row.try_get(index).map_err(Error::damaged)))
    }

    /// Returns the first two rows, which is enough to tell a single one from many.
    fn fetch(&mut self, query: &Query, each: Each) -> Result<Vec<tokio_postgres::Row>> {
        let (statement, client) = (self.statement(&query.sql)?, Arc::clone(&self.client));
        let (mut rows, mut first) = (pin!(self.ask(client.query_raw(&statement, &query.params))?), Vec::new());
        while let Some(row) = self.wait(rows.try_next())? {
            if !self.hand_over(&query.sql, &row, each)? {
                break;
            }
            first.extend((first.len() < 2).then_some(row));
        }
        Ok(first)
    }
}

impl Sql for Session {
    fn write(&mut self, sql: &str, params: &[Value]) -> Result<()> {
        self.opening.iter_mut().for_each(|opening| opening.over = true);
        let (statement, client) = (self.statement(sql)?, Arc::clone(&self.client));
        let params: Vec<Owned> = params.iter().map(Owned::of).collect();
        let bytes = params.iter().map(Owned::size).sum();
        self.queue(bytes, async move { client.execute_raw(&statement, params).map_ok(drop).await }.boxed())
    }

    fn read(&mut self, sql: &str, params: &[Value], each: Each) -> Result<()> {
        let query = Query::new(sql, params);
        let sent_ahead = self.sent_ahead(&query)?;
        for row in sent_ahead.iter().flatten() {
            if !self.hand_over(sql, row, each)? {
                break;
            }
        }
        let surprised = sent_ahead.is_none();
        let rows = sent_ahead.map_or_else(|| self.fetch(&query, each), Ok)?;
        if let Some(opening) = self.opening.as_mut().filter(|it| !it.over && it.reads.len() < READS_AHEAD) {
            opening.surprised |= surprised;
            opening.reads.push((query, rows));
        }
        Ok(())
    }

    fn now(&mut self) -> Result<Time> {
        self.now.map_or_else(|| self.read_clock(""), Ok)
    }
}
