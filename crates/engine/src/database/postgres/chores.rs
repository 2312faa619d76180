//! Work on the database as a whole.  Only a rewrite holds up writers.

use std::path::Path;

use super::schema::MIGRATIONS;
use super::session::Session;
use crate::store::sqlite::Sqlite;
use crate::store::{Sql, params};
use ledger_core::Result;

/// The ledger's tables, which are the same on both stores.
fn tables(sqlite: &mut Sqlite) -> Result<Vec<String>> {
    let mut names = Vec::new();
    sqlite.read(
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'",
        &[],
        &mut |row| {
            names.push(row.take()?);
            Ok(true)
        },
    )?;
    Ok(names)
}

fn indexes() -> Vec<&'static str> {
    let mut names = Vec::new();
    for line in MIGRATIONS.iter().flat_map(|migration| migration.lines()) {
        match line.split([' ', ';']).collect::<Vec<_>>()[..] {
            ["CREATE", "INDEX", name, ..] | ["CREATE", "UNIQUE", "INDEX", name, ..] => names.push(name),
            ["DROP", "INDEX", name, ..] => names.retain(|&other| other != name),
            _ => {}
        }
    }
    names
}

/// Tables and indexes that were dropped, or made unable to survive a crash.
pub fn missing_parts(session: &mut Session) -> Result<Vec<String>> {
    let sql = "SELECT count(*) FROM pg_class WHERE oid = to_regclass(?1) AND relpersistence = 'p'";
    let mut faults = Vec::new();
    let mut names = tables(&mut Sqlite::in_memory()?)?;
    names.extend(indexes().into_iter().chain(["ledger_format"]).map(str::to_owned));
    for name in &names {
        session.read(sql, params![name], &mut |row| {
            faults.extend((row.take::<i64>()? == 0).then(|| format!("{name} is missing or unlogged")));
            Ok(true)
        })?;
    }
    Ok(faults)
}

/// Frees the row versions that held erased text. `VACUUM FULL` would lock out every job.
pub fn vacuum(session: &mut Session) -> Result<()> {
    session
        .script("VACUUM (INDEX_CLEANUP ON) events, blobs, requests, runs, tool_calls, checkpoints, outputs, labels")
        .map(drop)
}

/// Writes each table anew, so that its files keep no earlier row version.
pub fn rewrite(session: &mut Session) -> Result<()> {
    let tables = tables(&mut Sqlite::in_memory()?)?.join(", ");
    session.script(&format!("VACUUM (FULL, ANALYZE) {tables}")).map(drop)
}

/// Copies one snapshot into a SQLite ledger, which has the same tables.
pub fn copy_into(session: &mut Session, path: &Path) -> Result<()> {
    let mut file = Sqlite::open(path)?;
    file.run("BEGIN IMMEDIATE")?;
    for table in &tables(&mut file)? {
        // A new ledger has a row or two of its own.
        file.run(&format!("DELETE FROM {table}"))?;
        let mut columns = Vec::new();
        file.read("SELECT name FROM pragma_table_info(?1)", params![table], &mut |row| {
            columns.push(row.take::<String>()?);
            Ok(true)
        })?;
        // A new ledger already has the rows that serve as locks.
        file.write(&format!("DELETE FROM {table}"), &[])?;
        let insert = format!("INSERT INTO {table} VALUES ({})", vec!["?"; columns.len()].join(", "));
        session.read(&format!("SELECT {} FROM {table}", columns.join(", ")), &[], &mut |row| {
            let values: Result<Vec<_>> = columns.iter().map(|_| row.take_any()).collect();
            file.write(&insert, &values?).map(|()| true)
        })?;
    }
    file.run("COMMIT")?;
    // Unlike a close, this reports a full disk.
    file.run("PRAGMA wal_checkpoint(TRUNCATE)")
}
