//! Servers and databases for the tests.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Done, Space, until};

pub fn send(number: usize) -> Value {
    json!({ "tool": "send", "args": { "number": number } })
}

fn manage(args: &[&str]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/postgres-server.sh");
    Done::of(Command::new(script).args(args)).exits(0).stdout.trim().to_owned()
}

fn suite_server() -> String {
    std::env::var("TEST_POSTGRES").expect("run these with scripts/test.sh postgres")
}

/// A server that one test has to itself.
pub struct Server(pub String);

impl Server {
    pub fn create(settings: &[&str]) -> Self {
        Self(manage(&[&["create"], settings].concat()))
    }

    /// Makes commits wait for it.
    pub fn synchronous_standby(&self) -> Self {
        let standby = Self(manage(&["standby", &self.0]));
        self.reload_with("synchronous_standby_names = '*'");
        until("the standby", || self.sql("SELECT sync_state FROM pg_stat_replication") == "sync");
        standby
    }

    /// PgBouncer in that pool mode, before the suite's server.
    pub fn pgbouncer(mode: &str) -> Self {
        Self(manage(&["pgbouncer", &suite_server(), mode]))
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap().trim().to_owned()
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        Done::of(psql(&self.read("socket")).args(["-c", sql])).exits(0).stdout.trim().to_owned()
    }

    pub fn reload_with(&self, setting: &str) {
        self.sql(&format!("ALTER SYSTEM SET {setting}"));
        let loaded = self.sql("SELECT pg_conf_load_time()");
        self.sql("SELECT pg_reload_conf()");
        until("the reload", || self.sql("SELECT pg_conf_load_time()") != loaded);
    }

    /// The database as it is reached through this server or pooler, over TCP.
    pub fn way_to(&self, database: &Database) -> Database {
        let url = format!("{}/{}", self.read("tcp").rsplit_once('/').unwrap().0, database.name);
        Database { name: database.name.clone(), tcp_url: url.clone(), url }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        [&self.0, name].iter().collect()
    }

    pub fn start(&self) {
        manage(&["start", &self.0]);
    }

    pub fn stop(&self, mode: &str) {
        manage(&["stop", &self.0, mode]);
    }

    pub fn database(&self) -> Database {
        Database::on(&self.0, "")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        manage(&["remove", &self.0]);
    }
}

/// An empty database.
pub struct Database {
    pub name: String,
    pub url: String,
    /// Over TCP, with a password.
    pub tcp_url: String,
}

impl Database {
    /// On the server that the suite has started.
    pub fn new() -> Self {
        Self::with("")
    }

    pub fn with(options: &str) -> Self {
        Self::on(&suite_server(), options)
    }

    fn on(folder: &str, options: &str) -> Self {
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        let address = |kind: &str, name: &str| {
            let url = std::fs::read_to_string(format!("{folder}/{kind}")).unwrap();
            format!("{}/{name}", url.rsplit_once('/').unwrap().0)
        };
        Done::of(psql(&address("socket", "postgres")).args(["-c", &format!("CREATE DATABASE {name} {options}")]))
            .exits(0);
        Self { url: address("socket", &name), tcp_url: address("tcp", &name), name }
    }

    /// With the ledger that the first release wrote.
    pub fn of_format_1() -> Self {
        Self::of_fixture("postgres.sql")
    }

    pub fn of_fixture(name: &str) -> Self {
        let database = Self::new();
        Done::of(psql(&database.url).arg("-f").arg(crate::format_1::fixture(name))).exits(0);
        database
    }

    pub fn space(&self) -> Space {
        space_at(&self.url)
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.try_sql(sql).exits(0).stdout.trim().to_owned()
    }

    pub fn try_sql(&self, sql: &str) -> Done {
        Done::of(psql(&self.url).args(["-c", sql]))
    }

    /// Runs the statements in a transaction that stays open.
    pub fn hold(&self, sql: &str) -> Held {
        let mut held = Held(psql(&self.url).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        writeln!(held.0.stdin.as_mut().unwrap(), "BEGIN; {sql}; SELECT 'held';").unwrap();
        assert!(BufReader::new(held.0.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap() == "held"));
        held
    }

    /// Waits until so many of the ledger's connections wait for a lock.
    pub fn await_waiters(&self, count: usize) {
        let sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                   AND application_name = 'tool-ledger' AND wait_event_type = 'Lock'";
        until("requests to wait for a lock", || self.sql(sql) == count.to_string());
    }

    pub fn cut_connections(&self) {
        self.sql(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
             WHERE datname = current_database() AND application_name = 'tool-ledger'",
        );
    }
}

pub fn space_at(url: &str) -> Space {
    let mut space = Space::sqlite();
    space.env.push(("LEDGER_DB".to_owned(), url.to_owned()));
    space
}

fn psql(url: &str) -> Command {
    let mut command = Command::new("psql");
    command.args(["-XqAt", "-v", "ON_ERROR_STOP=1", url]);
    command
}

/// An open transaction of somebody else's.
pub struct Held(Child);

impl Held {
    pub fn commit_after(mut self, sql: &str) {
        writeln!(self.0.stdin.take().unwrap(), "{sql}; COMMIT;").unwrap();
        assert!(self.0.wait().unwrap().success());
    }

    pub fn release(self) {
        self.commit_after("SELECT");
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
