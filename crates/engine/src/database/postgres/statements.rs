//! Sends the shared statements: one at a time, or many together.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt, TryStreamExt};
use tokio_postgres::Statement;
use tokio_postgres::types::Type;

use super::dialect;
use super::session::Session;
use super::values::Owned;
use crate::store::{LOCK_ROWS, Row, Sql, Value};
use ledger_core::model::Time;
use ledger_core::{Error, Result};

pub type Each<'a, 'b> = &'a mut (dyn FnMut(&mut Row) -> Result<bool> + 'b);
pub type Rows = Vec<tokio_postgres::Row>;

#[derive(Clone, Default, Hash)]
pub struct Query {
    pub sql: String,
    params: Vec<Owned>,
}

impl Query {
    pub fn new(sql: &str, params: &[Value]) -> Self {
        Self { sql: sql.to_owned(), params: params.iter().map(Owned::of).collect() }
    }

    pub fn is(&self, sql: &str, params: &[Value]) -> bool {
        self.sql == sql && self.params.iter().map(Owned::value).eq(params.iter().cloned())
    }
}

/// See [`dialect`].
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Single,
    Set,
}

#[derive(Default)]
pub struct Prepared {
    singles: HashMap<String, Statement>,
    sets: HashMap<String, Option<Statement>>,
}

/// One message to the server, for the queries at those places.
struct Sending {
    statement: Statement,
    form: Form,
    places: Vec<usize>,
}

impl Sending {
    fn params(&self, mut of: impl FnMut(usize) -> Vec<Owned>) -> Vec<Owned> {
        if self.form == Form::Single {
            return of(self.places[0]);
        }
        let mut columns = vec![Vec::new(); self.statement.params().len()];
        for &place in &self.places {
            columns.iter_mut().zip(of(place)).for_each(|(column, value)| column.push(value));
        }
        columns.into_iter().map(Owned::Array).collect()
    }
}

/// Returns whether more rows are wanted.
pub fn hand_over(row: &tokio_postgres::Row, each: Each) -> Result<bool> {
    each(&mut Row::new(&|index| row.try_get(index).map_err(Error::damaged)))
}

pub fn time_of_lock(row: &tokio_postgres::Row) -> Option<Time> {
    row.try_get(row.len() - 1).ok().map(Time)
}

impl Session {
    fn statement(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.prepared.singles.get(sql) {
            return Ok(statement.clone());
        }
        let client = Arc::clone(&self.client);
        let statement = self.ask(client.prepare(&dialect::single(sql)))?;
        self.prepared.singles.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    fn statement_for_set(&mut self, sql: &str) -> Result<Option<Statement>> {
        if let Some(statement) = self.prepared.sets.get(sql) {
            return Ok(statement.clone());
        }
        let (single, client) = (self.statement(sql)?, Arc::clone(&self.client));
        let text = dialect::for_set(sql, &single.params().iter().map(Type::name).collect::<Vec<_>>());
        let statement = text.map(|text| self.ask(client.prepare(&text))).transpose()?;
        self.prepared.sets.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Locks come first, so that every other read sees what the last holder wrote.
    fn sendings(&mut self, form: Form, texts: &[&str]) -> Result<Vec<Sending>> {
        let mut order: Vec<usize> = (0..texts.len()).collect();
        order.sort_by_key(|&place| (!texts[place].ends_with(LOCK_ROWS), texts[place]));
        let mut sendings = Vec::new();
        for places in order.chunk_by(|&one, &other| texts[one] == texts[other]) {
            let sql = texts[places[0]];
            // Only in the form for a set does a lock not wait.
            let as_set = form == Form::Set && (places.len() > 1 || sql.ends_with(LOCK_ROWS));
            if let Some(statement) = as_set.then(|| self.statement_for_set(sql)).transpose()?.flatten() {
                sendings.push(Sending { statement, form, places: places.to_vec() });
                continue;
            }
            let statement = self.statement(sql)?;
            let alone = |&place| Sending { statement: statement.clone(), form: Form::Single, places: vec![place] };
            sendings.extend(places.iter().map(alone));
        }
        Ok(sendings)
    }

    /// The rows of each query, in one round trip.
    pub fn fetch_all(&mut self, form: Form, queries: &[&Query]) -> Result<Vec<Rows>> {
        let sendings = self.sendings(form, &queries.iter().map(|query| &*query.sql).collect::<Vec<_>>())?;
        let request = |sending: &Sending| {
            let (client, statement) = (Arc::clone(&self.client), sending.statement.clone());
            let params = sending.params(|place| queries[place].params.clone());
            async move { client.query_raw(&statement, params).await?.try_collect::<Rows>().await }.boxed()
        };
        let requests = sendings.iter().map(request).collect();
        let mut found = vec![Rows::new(); queries.len()];
        for (sending, rows) in sendings.iter().zip(self.ask_all(requests)?) {
            for row in rows {
                let place = match sending.form {
                    Form::Single => 1,
                    Form::Set => row.try_get::<_, i64>("place").map_err(Error::damaged)?,
                };
                found[sending.places[place as usize - 1]].push(row);
            }
        }
        Ok(found)
    }

    /// Queues writes whose order does not matter, and empties them.
    pub fn queue_all(&mut self, form: Form, writes: &mut [Query]) -> Result<()> {
        for sending in self.sendings(form, &writes.iter().map(|write| &*write.sql).collect::<Vec<_>>())? {
            let params = sending.params(|place| std::mem::take(&mut writes[place].params));
            self.queue_write(sending.statement, params)?;
        }
        Ok(())
    }

    fn queue_write(&mut self, statement: Statement, params: Vec<Owned>) -> Result<()> {
        let (client, bytes) = (Arc::clone(&self.client), params.iter().map(Owned::size).sum());
        self.queue(bytes, async move { client.execute_raw(&statement, params).map_ok(drop).await }.boxed())
    }
}

impl Sql for Session {
    fn write(&mut self, sql: &str, params: &[Value]) -> Result<()> {
        let statement = self.statement(sql)?;
        self.queue_write(statement, params.iter().map(Owned::of).collect())
    }

    fn read(&mut self, sql: &str, params: &[Value], each: Each) -> Result<()> {
        let (statement, client) = (self.statement(sql)?, Arc::clone(&self.client));
        let params: Vec<Owned> = params.iter().map(Owned::of).collect();
        let mut rows = pin!(self.ask(client.query_raw(&statement, params))?);
        while let Some(row) = self.wait(rows.try_next())? {
            if sql.ends_with(LOCK_ROWS) {
                self.now = time_of_lock(&row);
            }
            if !hand_over(&row, each)? {
                break;
            }
        }
        Ok(())
    }

    fn now(&mut self) -> Result<Time> {
        self.now.map_or_else(|| self.read_clock(""), Ok)
    }
}
