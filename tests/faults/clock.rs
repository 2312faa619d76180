//! A store whose clock jumps by days, either way, at every reading.

use std::sync::{Arc, Mutex};

use ledger_client::Client;
use ledger_engine::database::{Chore, Database, Engine, Weight, Work};
use ledger_engine::store::sqlite::Sqlite;
use ledger_engine::store::{Row, Sql, Value};
use tool_ledger::model::{Digest, Time};
use tool_ledger::ops::LedgerVerify;
use tool_ledger::{CallError, Code, Ledger, Result, RunStart, ToolError};

struct Jumping(Sqlite, Digest);

impl Sql for Jumping {
    fn write(&mut self, sql: &str, params: &[Value]) -> Result<()> {
        self.0.write(sql, params)
    }

    fn read(&mut self, sql: &str, params: &[Value], each: &mut dyn FnMut(&mut Row) -> Result<bool>) -> Result<()> {
        self.0.read(sql, params, each)
    }

    fn now(&mut self) -> Result<Time> {
        self.1 = Digest::of(self.1.0);
        Ok(ledger_engine::clock::now().plus_seconds(f64::from(self.1.0[0].cast_signed()) * 86_400.0))
    }
}

struct JumpingDatabase(Mutex<Jumping>);

impl Database for JumpingDatabase {
    fn write(&self, _: Weight, work: Work) -> Result<()> {
        self.read(work)
    }

    fn read(&self, work: Work) -> Result<()> {
        let mut sql = self.0.lock().unwrap();
        sql.0.run("BEGIN")?;
        let result = work(&mut *sql);
        sql.0.run(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).and(result.map(drop))
    }

    fn maintain(&self, _: &Chore) -> Result<Vec<String>> {
        unreachable!("the test does no chores")
    }

    fn has_one_writer(&self) -> bool {
        false
    }
}

#[test]
fn a_jumping_clock_repeats_no_write_and_unseats_no_live_owner() {
    crate::disk::install();
    let database = JumpingDatabase(Mutex::new(Jumping(Sqlite::in_memory().unwrap(), Digest::default())));
    let ledger = Ledger::from(Client::new(Arc::new(Engine::new(database))));
    let mut executions = 0;
    for round in 1..=10 {
        let run = ledger.start(RunStart { lease_s: Some(1.0), ..RunStart::new("job") }).unwrap();
        for number in 0..round {
            let count = |_: &mut _| {
                executions += 1;
                Ok(number)
            };
            assert_eq!(run.call("tick", &(), count).unwrap(), number);
            assert_eq!(ledger.start("job").err().unwrap().code, Code::RunLive);
        }
        let doubt = run.call::<()>("pay", &(), |_| Err(ToolError::in_doubt("lost")));
        assert_eq!(matches!(doubt, Err(CallError::Held { .. })), round > 1);
    }
    assert_eq!(executions, 10);
    assert!(ledger.request(LedgerVerify::default()).unwrap().faults.is_empty());
}
