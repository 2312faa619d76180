//! Sends statements: one at a time, or many in one round trip.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::{FutureExt, TryStreamExt};
use tokio_postgres::types::ToSql;

use super::batch;
use super::listener::ANNOUNCE;
use super::prepared::Prepared;
use super::schema::{MIGRATIONS, newer_format};
use super::session::{CLOCK, Request, Session};
use crate::store::{EachRow, Lookup, Row, Sql, Statement, Value};
use ledger_core::model::Time;
use ledger_core::rules::wait::Topic;
use ledger_core::{Error, Result};

type Params = Vec<Value<'static>>;
pub type Rows = Vec<tokio_postgres::Row>;

/// A write that is not sent yet.
pub enum Write {
    Batchable(&'static Statement, Params),
    Plain(String, Params),
}

/// What to do about a job that another transaction has locked.
#[derive(Clone, Copy, PartialEq)]
pub enum OnLocked {
    Wait,
    Skip,
}

/// The text that is prepared for a statement. Locks also return the stored format and the time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Plain,
    Locking,
    /// Locks the rows that are free, and leaves out the others.
    Skipping,
    /// See [`batch`].
    Batch,
}

#[derive(Default)]
pub struct PreparedCache(HashMap<Form, HashMap<String, Prepared>>);

impl PreparedCache {
    fn get(&self, sql: &str, form: Form) -> Option<Prepared> {
        self.0.get(&form)?.get(sql).cloned()
    }
}

/// Adds the columns that [`Session::after_lock`] reads. The outer query runs once the lock is held.
fn with_format_and_time(locking: &str) -> String {
    format!("SELECT locked.*, (SELECT version FROM ledger_format), {CLOCK} FROM ({locking}) AS locked")
}

/// Returns whether more rows are wanted.
pub fn visit_row(row: &tokio_postgres::Row, each: EachRow) -> Result<bool> {
    each(&mut Row::new(&|index| row.try_get(index).map_err(Error::damaged)))
}

/// One array for each parameter, from one list of parameters for each row.
fn transpose(rows: impl IntoIterator<Item = Params>) -> Vec<Params> {
    let mut columns = Vec::new();
    for row in rows {
        columns.resize_with(row.len(), Vec::new);
        for (column, value) in columns.iter_mut().zip(row) {
            column.push(value);
        }
    }
    columns
}

/// Groups the items by their statement, in order of first appearance.
fn by_statement<T>(items: impl IntoIterator<Item = (&'static Statement, T)>) -> Vec<(&'static Statement, Vec<T>)> {
    let mut groups: Vec<(_, Vec<T>)> = Vec::new();
    for (statement, item) in items {
        match groups.iter_mut().find(|(other, _)| *other == statement) {
            Some((_, group)) => group.push(item),
            None => groups.push((statement, vec![item])),
        }
    }
    groups
}

impl Session {
    /// `form` is not `Batch`.
    fn prepare(&mut self, sql: &str, form: Form) -> Result<Prepared> {
        if let Some(prepared) = self.prepared.get(sql, form) {
            return Ok(prepared);
        }
        // SQLite's `?1` is `$1` here.
        let text = sql.replace('?', "$");
        let text = match form {
            Form::Locking => with_format_and_time(&format!("{text} FOR UPDATE")),
            Form::Skipping => with_format_and_time(&format!("{text} FOR UPDATE SKIP LOCKED")),
            Form::Plain | Form::Batch => text,
        };
        self.prepare_anew(sql, form, &text)
    }

    fn prepare_batch(&mut self, statement: &Statement) -> Result<Prepared> {
        if let Some(prepared) = self.prepared.get(&statement.sql, Form::Batch) {
            return Ok(prepared);
        }
        let text = batch::sql(statement, self.prepare(&statement.sql, Form::Plain)?.params());
        let text = if statement.locks() { with_format_and_time(&text) } else { text };
        self.prepare_anew(&statement.sql, Form::Batch, &text)
    }

    fn prepare_anew(&mut self, sql: &str, form: Form, text: &str) -> Result<Prepared> {
        let client = Arc::clone(&self.client);
        let prepared = Prepared::new(self.ask(client.prepare(text))?, text, self.is_pooled);
        self.prepared.0.entry(form).or_default().insert(sql.to_owned(), prepared.clone());
        Ok(prepared)
    }

    fn query<P: ToSql + Send + 'static>(&self, prepared: Prepared, params: Vec<P>) -> Request<Rows> {
        let client = Arc::clone(&self.client);
        async move { prepared.query(&client, params).await?.try_collect().await }.boxed()
    }

    /// The request that wakes those who wait for what the transaction has changed.
    pub fn announcement(&mut self) -> Result<Option<Request<Rows>>> {
        let topics: Vec<i64> = self.topics.iter().map(|topic| topic.0.into()).collect();
        if topics.is_empty() {
            return Ok(None);
        }
        let prepared = self.prepare(ANNOUNCE, Form::Plain)?;
        Ok(Some(self.query(prepared, vec![topics])))
    }

    /// The rows of each lookup, in one round trip.
    pub fn fetch_all(&mut self, lookups: &[&Lookup<'static>], on_locked: OnLocked) -> Result<Vec<Rows>> {
        let mut groups = by_statement(lookups.iter().enumerate().map(|(index, lookup)| (lookup.statement, index)));
        // Locks go first, so that every other read sees what the last holder wrote.
        groups.sort_by_key(|(statement, _)| !statement.locks());
        let mut queries = Vec::new();
        // For each query: whether it locks, and the lookups that it answers.
        let mut answered = Vec::new();
        for (statement, indexes) in groups {
            let locks = statement.locks();
            // Only the batch form of a lock skips.
            let wants_batch = if locks { on_locked == OnLocked::Skip } else { indexes.len() > 1 };
            if wants_batch {
                let prepared = self.prepare_batch(statement)?;
                let params = transpose(indexes.iter().map(|&index| lookups[index].params.clone()));
                queries.push(self.query(prepared, params));
                answered.push((locks, indexes));
                continue;
            }
            let prepared = self.prepare(&statement.sql, if locks { Form::Locking } else { Form::Plain })?;
            for index in indexes {
                queries.push(self.query(prepared.clone(), lookups[index].params.clone()));
                answered.push((locks, vec![index]));
            }
        }
        let mut found = vec![Rows::new(); lookups.len()];
        for ((locks, indexes), rows) in answered.into_iter().zip(self.ask_all(queries)?) {
            for row in rows {
                if locks {
                    self.after_lock(&row)?;
                }
                let ordinal: i64 =
                    if indexes.len() == 1 { 1 } else { row.try_get("ordinal").map_err(Error::damaged)? };
                found[indexes[ordinal as usize - 1]].push(row);
            }
        }
        Ok(found)
    }

    /// Queues the writes of several jobs. Each job's writes keep their order, and equal statements of different jobs are batched.
    pub fn queue_all(&mut self, jobs: Vec<Vec<Write>>) -> Result<()> {
        let mut jobs: Vec<_> = jobs.into_iter().map(Vec::into_iter).collect();
        while jobs.iter().any(|writes| writes.len() > 0) {
            let mut batchable = Vec::new();
            for write in jobs.iter_mut().filter_map(Iterator::next) {
                match write {
                    Write::Batchable(statement, params) => batchable.push((statement, params)),
                    Write::Plain(sql, params) => self.write(&sql, &params)?,
                }
            }
            for (statement, rows) in by_statement(batchable) {
                let bytes = rows.iter().map(|params| size(params)).sum();
                match <[Params; 1]>::try_from(rows) {
                    Ok([params]) => {
                        let prepared = self.prepare(&statement.sql, Form::Plain)?;
                        self.queue_write(prepared, bytes, params)?;
                    }
                    Err(rows) => {
                        let prepared = self.prepare_batch(statement)?;
                        self.queue_write(prepared, bytes, transpose(rows))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn queue_write<P: ToSql + Send + 'static>(
        &mut self,
        prepared: Prepared,
        bytes: usize,
        params: Vec<P>,
    ) -> Result<()> {
        let client = Arc::clone(&self.client);
        self.queue(bytes, async move { prepared.execute(&client, params).await }.boxed())
    }

    fn stream(&mut self, sql: &str, form: Form, params: &[Value], each: EachRow) -> Result<()> {
        let statement = self.prepare(sql, form)?;
        let client = Arc::clone(&self.client);
        let mut rows = pin!(self.ask(statement.query(&client, params.iter().collect()))?);
        while let Some(row) = self.wait(rows.try_next())? {
            if form != Form::Plain {
                self.after_lock(&row)?;
            }
            if !visit_row(&row, each)? {
                break;
            }
        }
        Ok(())
    }

    /// Notes the time at which the lock was won, and refuses if a newer release has migrated the database.
    fn after_lock(&mut self, row: &tokio_postgres::Row) -> Result<()> {
        let format = row.try_get::<_, i64>(row.len() - 2).map_err(Error::damaged)? as usize;
        if format > MIGRATIONS.len() {
            return Err(newer_format(format));
        }
        self.now = row.try_get(row.len() - 1).ok().map(Time);
        Ok(())
    }
}

fn size(params: &[Value]) -> usize {
    params.iter().map(Value::size).sum()
}

impl Sql for Session {
    fn write(&mut self, sql: &str, params: &[Value]) -> Result<()> {
        let prepared = self.prepare(sql, Form::Plain)?;
        self.queue_write(prepared, size(params), params.iter().map(Value::to_static).collect())
    }

    fn read(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        self.stream(sql, Form::Plain, params, each)
    }

    fn read_locking(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        self.stream(sql, Form::Locking, params, each)
    }

    fn read_unless_locked(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        self.stream(sql, Form::Skipping, params, each)
    }

    /// Every writer locks or adds a job's row first.
    fn exclude_writers(&mut self) -> Result<()> {
        self.write("LOCK TABLE job_headers, tokens, ledger_state IN EXCLUSIVE MODE", &[])
    }

    fn announce(&mut self, topic: Topic) {
        self.topics.insert(topic);
    }

    fn now(&mut self) -> Result<Time> {
        self.now.map_or_else(|| self.read_clock(""), Ok)
    }
}
