//! A ledger that counts the work of its database, which unlike time is the same on any machine.

use std::sync::{Arc, Mutex};

use ledger_client::Client;
use ledger_core::protocol::{Envelope, Method};
use ledger_engine::database::{Chore, Database, Engine, Weight, Work as Transaction};
use ledger_engine::store::sqlite::Sqlite;
use ledger_engine::store::{EachRow, Row, Sql, Value as Cell};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, StatementStatus};
use serde_json::Value;
use tool_ledger::model::Time;
use tool_ledger::{Json, Result};

#[derive(Debug, Clone, Copy, Default)]
pub struct Work {
    pub statements: u64,
    /// Of SQLite's virtual machine.
    pub steps: u64,
    pub bytes_read: u64,
    pub rows_written: u64,
}

struct Counting(Connection, Work);

impl Sql for Counting {
    fn write(&mut self, sql: &str, params: &[Cell]) -> Result<()> {
        self.read(sql, params, &mut |_| Ok(true))
    }

    fn read(&mut self, sql: &str, params: &[Cell], each: EachRow) -> Result<()> {
        let Self(connection, work) = self;
        let (mut statement, changes) = (connection.prepare_cached(sql).unwrap(), connection.total_changes());
        let columns = statement.column_count();
        let mut rows = statement.query(rusqlite::params_from_iter(params)).unwrap();
        while let Some(row) = rows.next().unwrap() {
            let size = |index| row.get_ref_unwrap(index).as_bytes().map_or(8, <[u8]>::len) as u64;
            work.bytes_read += (0..columns).map(size).sum::<u64>();
            let cell = |index: usize| {
                Ok(match row.get_ref_unwrap(index) {
                    ValueRef::Integer(number) => Cell::Integer(number),
                    ValueRef::Text(text) => str::from_utf8(text).unwrap().into(),
                    ValueRef::Blob(bytes) => bytes.into(),
                    _ => Cell::Null,
                })
            };
            if !each(&mut Row::new(&cell))? {
                break;
            }
        }
        drop(rows);
        work.statements += 1;
        work.steps += u64::from(statement.reset_status(StatementStatus::VmStep).unsigned_abs());
        work.rows_written += connection.total_changes() - changes;
        Ok(())
    }

    fn now(&mut self) -> Result<Time> {
        Ok(ledger_engine::clock::now())
    }
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Counting>>);

impl Database for Shared {
    fn write(&self, _: Weight, work: Transaction) -> Result<()> {
        self.read(work)
    }

    fn read(&self, work: Transaction) -> Result<()> {
        let mut sql = self.0.lock().unwrap();
        sql.0.execute_batch("BEGIN").unwrap();
        let result = work(&mut *sql);
        sql.0.execute_batch(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).unwrap();
        result.map(drop)
    }

    fn maintain(&self, _: &Chore) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn has_one_writer(&self) -> bool {
        true
    }
}

pub struct Meter {
    pub client: Client,
    database: Shared,
    _home: tempfile::TempDir,
}

impl Meter {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("ledger.db");
        drop(Sqlite::open(&path).unwrap());
        let connection = Connection::open(path).unwrap();
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).unwrap();
        connection.set_prepared_statement_cache_capacity(256);
        connection.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF").unwrap();
        let database = Shared(Arc::new(Mutex::new(Counting(connection, Work::default()))));
        Self { client: Client::new(Arc::new(Engine::new(database.clone()))), database, _home: home }
    }

    #[track_caller]
    pub fn ask(&self, method: &str, params: Value) -> Value {
        let method: Method = method.parse().unwrap();
        let envelope = Envelope::parse(method.into(), Json::plain(&params).read().unwrap()).unwrap();
        serde_json::to_value(self.client.send(envelope, None).unwrap()).unwrap()
    }

    pub fn work_of<T>(&self, action: impl FnOnce() -> T) -> Work {
        self.database.0.lock().unwrap().1 = Work::default();
        action();
        self.database.0.lock().unwrap().1
    }
}
