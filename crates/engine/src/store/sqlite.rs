//! The SQLite driver.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::ofd_locks::Registration;
use super::{EachRow, Row, Sql, Value, migrate};
use ledger_core::error::Doing;
use ledger_core::model::Time;
use ledger_core::rules::wait::Topic;
use ledger_core::{Code, Error, Result};

/// How long to wait for another process's write, such as a prune of a large ledger.
const BUSY_LIMIT: Duration = Duration::from_secs(60);
const BUSY_PAUSE_MICROS: u64 = 500;

/// One connection to a ledger file.
pub struct Sqlite {
    connection: Connection,
    _ofd_locks: Option<Registration>,
    /// Commits wait for the disk.
    synced: bool,
    /// To announce after the commit.
    pub topics: BTreeSet<Topic>,
}

impl Sqlite {
    fn new(connection: Connection) -> Self {
        Self { connection, _ofd_locks: None, synced: true, topics: BTreeSet::new() }
    }

    pub fn in_memory() -> Result<Self> {
        let mut connection = Connection::open_in_memory().map_err(translate)?;
        connection.set_prepared_statement_cache_capacity(128);
        migrate::apply(&mut connection)?;
        Ok(Self::new(connection))
    }

    /// Opens the ledger, creating or migrating it as needed.
    pub fn open(path: &Path) -> Result<Self> {
        let deadline = Instant::now() + BUSY_LIMIT;
        let opened = create_if_missing(path).and_then(|()| {
            loop {
                // Recovery and a switch to WAL report BUSY without calling the busy handler.
                match Self::connect(path) {
                    Err(error) if error.code == Code::Busy && Instant::now() < deadline => pause(),
                    result => break result,
                }
            }
        });
        opened.map_err(|error| error.context(format!("cannot use {}", path.display())))
    }

    fn connect(path: &Path) -> Result<Self> {
        let ofd_locks = Some(Registration::new(path).doing("opening", path)?);
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(path, flags).map_err(translate)?;
        // Otherwise a statement with `LIMIT ?` is planned anew for each value that is bound to it.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).map_err(translate)?;
        connection.busy_handler(Some(wait_while_busy)).map_err(translate)?;
        connection.set_prepared_statement_cache_capacity(128);
        // Closing must not checkpoint the WAL into a file that is being refused.
        let has_wal = size(&beside(path, "-wal")) > Some(0);
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_wal).map_err(translate)?;
        let version = migrate::version(&connection)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(translate)?;
        // An auditor's read-only copy stays as it is.
        if !connection.is_readonly(rusqlite::MAIN_DB).map_err(translate)? {
            connection.execute_batch("PRAGMA journal_mode = WAL").map_err(translate)?;
        }
        connection.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
             PRAGMA wal_autocheckpoint = 2000; PRAGMA journal_size_limit = 16777216; PRAGMA trusted_schema = OFF; PRAGMA temp_store = MEMORY",
        ).map_err(translate)?;
        if !migrate::is_current(version) {
            migrate::apply(&mut connection)?;
        }
        // Every query has an index that it is meant to use. Across jobs, the planner would rather index all calls anew.
        connection.execute_batch("PRAGMA automatic_index = OFF").map_err(translate)?;
        Ok(Self { _ofd_locks: ofd_locks, ..Self::new(connection) })
    }

    /// Runs a statement that takes no parameters, such as `ROLLBACK`.
    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.read(sql, &[], &mut |_| Ok(true))
    }

    pub fn in_transaction(&self) -> bool {
        !self.connection.is_autocommit()
    }

    /// Takes the write lock. With `synced`, the commit will wait for the disk.
    pub fn begin(&mut self, synced: bool) -> Result<()> {
        if self.synced != synced {
            // Never cached: this pragma acts while it is being prepared.
            self.connection
                .execute_batch(if synced { "PRAGMA synchronous = FULL" } else { "PRAGMA synchronous = NORMAL" })
                .map_err(translate)?;
            self.synced = synced;
        }
        self.run("BEGIN IMMEDIATE")?;
        // A newer release may have migrated the file since it was opened.
        migrate::require_current(&self.connection).inspect_err(|_| self.roll_back())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.run("COMMIT")
    }

    /// Ends the transaction, if one is open. If even that fails, the next one says so.
    pub fn roll_back(&mut self) {
        if self.in_transaction() {
            _ = self.run("ROLLBACK");
        }
    }

    /// By default, the last connection to close checkpoints the WAL and removes it.
    pub fn keep_wal_on_close(&self) -> Result<()> {
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(translate)?;
        Ok(())
    }

    pub fn frames_in_wal(&mut self) -> Result<u64> {
        let mut statement = self.connection.prepare_cached("PRAGMA wal_checkpoint(NOOP)").map_err(translate)?;
        Ok(statement.query_one([], |row| row.get::<_, i64>(1)).map_err(translate)?.try_into().unwrap_or(0))
    }

    /// Copies what it can of the WAL into the file, without waiting for readers or writers.
    pub fn checkpoint_wal(&mut self) -> Result<()> {
        self.run("PRAGMA wal_checkpoint(PASSIVE)")
    }

    /// Rewrites the file without its free space.
    pub fn vacuum(&mut self) -> Result<()> {
        // The new copy is as large as the ledger, so it must not be built in memory.
        let rewritten = self.connection.execute_batch("PRAGMA temp_store = FILE; VACUUM");
        rewritten.and(self.connection.execute_batch("PRAGMA temp_store = MEMORY")).map_err(translate)
    }

    /// Returns whether it could. Writers wait while this waits for readers, so it gives up soon.
    pub fn try_to_empty_wal(&mut self) -> Result<bool> {
        self.connection.busy_timeout(Duration::from_millis(20)).map_err(translate)?;
        let was_busy = self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        self.connection.busy_handler(Some(wait_while_busy)).map_err(translate)?;
        Ok(!was_busy.map_err(translate)?)
    }

    /// Writes a consistent copy into the empty file at `path`.
    pub fn copy_into(&mut self, path: &Path) -> Result<()> {
        self.write("VACUUM INTO CAST(?1 AS TEXT)", &[path.as_os_str().as_encoded_bytes().into()])
    }

    /// What SQLite itself finds wrong with the file's pages and indexes.
    pub fn structural_faults(&mut self) -> Result<Vec<String>> {
        let mut faults = Vec::new();
        self.read("PRAGMA integrity_check(20)", &[], &mut |row| {
            faults.push(row.take::<String>()?);
            Ok(true)
        })?;
        faults.retain(|fault| fault != "ok");
        Ok(faults)
    }
}

/// Builds a temporary file and links it into place, so that no process opens a partly created ledger.
fn create_if_missing(path: &Path) -> Result<()> {
    // In this order: a ledger that is being created gets its file before its log.
    let (log, ledger) = (size(&beside(path, "-wal")), size(path));
    if log > Some(0) && ledger <= Some(0) {
        return Err(Error::new(Code::Damaged, "the file is missing or empty, but its log is still there")
            .hint(format!("restore a backup; to start afresh instead, remove {}-wal too", path.display())));
    }
    if ledger.is_some() {
        return Ok(());
    }
    let folder = folder_of(path);
    let temporary =
        tempfile::Builder::new().prefix(".new-ledger-").tempfile_in(folder).doing("creating a file in", folder)?;
    let temporary = temporary.into_temp_path();
    let mut connection = Connection::open(&temporary).map_err(translate)?;
    // A commit logs each page that it touches whole, and touches several for a few bytes each.
    connection.execute_batch("PRAGMA page_size = 1024; PRAGMA journal_mode = MEMORY").map_err(translate)?;
    migrate::apply(&mut connection)?;
    connection.execute_batch("PRAGMA journal_mode = WAL").map_err(translate)?;
    drop(connection);
    match temporary.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != std::io::ErrorKind::AlreadyExists => Err(lost.error).doing("creating", path),
        _ => sync_folder(folder),
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a new name in the folder survive power loss.
pub fn sync_folder(folder: &Path) -> Result<()> {
    let opened = fs::OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).open(folder);
    opened.and_then(|handle| handle.sync_all()).doing("syncing", folder)
}

/// The path with `suffix` added to its name.
pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|metadata| metadata.len())
}

/// SQLite's own handler backs off to 100 ms, so that whoever has waited longest loses to newcomers.
fn wait_while_busy(tries: i32) -> bool {
    pause();
    u128::from(tries.unsigned_abs()) * u128::from(BUSY_PAUSE_MICROS) < BUSY_LIMIT.as_micros()
}

fn pause() {
    let jitter = uuid::Uuid::new_v4().as_u128() as u64 % (2 * BUSY_PAUSE_MICROS);
    std::thread::sleep(Duration::from_micros(jitter));
}

impl rusqlite::ToSql for Value<'_> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Value::Null => ValueRef::Null,
            Value::Integer(number) | Value::KeyPrefix(number) => ValueRef::Integer(*number),
            Value::Text(text) | Value::PrivateText(_, text) => ValueRef::Text(text.as_bytes()),
            Value::Bytes(bytes) | Value::PrivateBytes(_, bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(to)
    }
}

impl Sql for Sqlite {
    fn takes_bytes_as_text(&self) -> bool {
        true
    }

    fn announce(&mut self, topic: Topic) {
        self.topics.insert(topic);
    }

    fn write(&mut self, sql: &str, params: &[Value]) -> Result<()> {
        self.connection
            .prepare_cached(sql)
            .map_err(translate)?
            .execute(rusqlite::params_from_iter(params))
            .map_err(translate)?;
        Ok(())
    }

    fn read(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql).map_err(translate)?;
        let mut rows = statement.query(rusqlite::params_from_iter(params)).map_err(translate)?;
        while let Some(row) = rows.next().map_err(translate)? {
            let cell = |index: usize| {
                Ok(match row.get_ref(index).map_err(translate)? {
                    ValueRef::Null => Value::Null,
                    ValueRef::Integer(number) => Value::Integer(number),
                    ValueRef::Real(number) => number.to_string().into(),
                    ValueRef::Text(bytes) => str::from_utf8(bytes).map_or(bytes.into(), Value::from),
                    ValueRef::Blob(bytes) => bytes.into(),
                })
            };
            if !each(&mut Row::new(&cell))? {
                break;
            }
        }
        Ok(())
    }

    fn now(&mut self) -> Result<Time> {
        Ok(crate::clock::now())
    }
}

/// The ledger's code for what SQLite reports.
pub(super) fn translate(cause: rusqlite::Error) -> Error {
    let says = |code, what: &str| Error::new(code, format!("{what} ({cause})"));
    let error = match cause.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed) => {
            says(Code::Busy, "another process keeps the ledger locked")
                .hint("end that process's transaction, then try again")
        }
        Some(ErrorCode::DiskFull) => says(Code::DiskFull, "the disk is full")
            .hint("free some space, for example with `ledger prune`, then resume the job"),
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
            says(Code::ReadOnly, "the ledger or its folder cannot be written")
                .hint("check that it is a file, and the permissions of it and its folder; or name another with --db")
        }
        Some(ErrorCode::NotADatabase) => says(Code::Damaged, "it is not a ledger, or it is damaged")
            .hint("restore a backup, or name another file with --db; this one was left untouched"),
        Some(ErrorCode::SystemIoFailure) => says(Code::Io, "the disk refused a read or write")
            .hint("check the free space, the file size limit and the disk's health, then resume the job"),
        Some(ErrorCode::TooBig | ErrorCode::OutOfMemory) => says(Code::TooLarge, "a value is too large to store"),
        _ => Error::damaged(&cause),
    };
    error.caused_by(cause)
}
