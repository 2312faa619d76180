//! Brings a SQLite file to this release's format, or refuses it untouched.

use rusqlite::{Connection, TransactionBehavior};

use super::sqlite::translate;
use ledger_core::{Code, Error, Result};

/// "TLDG".
const APPLICATION_ID: i64 = 0x544c_4447;
const MIGRATIONS: [&str; 2] = [
    include_str!("../../../../migrations/sqlite/0001_ledger.sql"),
    include_str!("../../../../migrations/sqlite/0002_format_2.sql"),
];

/// How many migrations the file has had. Only reads.
pub fn version(connection: &Connection) -> Result<usize> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    let (application, version, objects): (i64, i64, i64) =
        connection.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?))).map_err(translate)?;
    if application != APPLICATION_ID && (application, version, objects) != (0, 0, 0) {
        return Err(Error::new(Code::ForeignFile, "it is a SQLite database of some other program, not a ledger")
            .hint("name another file with --db; this one was left untouched"));
    }
    match usize::try_from(version) {
        Ok(version) if version <= MIGRATIONS.len() && (version == 0) == (objects == 0) => Ok(version),
        Ok(version) if version > MIGRATIONS.len() => Err(Error::new(
            Code::NewerFormat,
            format!("it has format {version}, from a newer release; this one reads up to format {}", MIGRATIONS.len()),
        )
        .hint("upgrade tool-ledger; the file was left untouched")),
        _ => Err(Error::damaged(format_args!("its format version {version} does not fit its tables"))),
    }
}

pub fn is_current(version: usize) -> bool {
    version == MIGRATIONS.len()
}

pub fn require_current(connection: &Connection) -> Result<()> {
    let mut statement = connection.prepare_cached("PRAGMA user_version").map_err(translate)?;
    let found: i64 = statement.query_one([], |row| row.get(0)).map_err(translate)?;
    if usize::try_from(found).is_ok_and(is_current) {
        return Ok(());
    }
    version(connection)?;
    Err(Error::damaged(format_args!("its format version went back to {found}")))
}

pub fn apply(connection: &mut Connection) -> Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(translate)?;
    // Read again under the lock: another process may have migrated since.
    let found = version(&transaction)?;
    for migration in &MIGRATIONS[found..] {
        transaction.execute_batch(migration).map_err(translate)?;
    }
    if found == 1 {
        transaction.execute_batch(&super::fence::for_sqlite()).map_err(translate)?;
    }
    transaction
        .execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {}", MIGRATIONS.len()))
        .map_err(translate)?;
    transaction.commit().map_err(translate)
}
