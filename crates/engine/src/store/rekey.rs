//! Rewrites every private value of a ledger under another key. The first encryption and a rotation are the same work.

use std::sync::Arc;

use super::cipher::{Cipher, Guard, missing_key, wrong_key};
use super::{Row, Store, Value, params};
use ledger_core::Result;
use ledger_core::model::{JobId, Key};

/// How many values of a table's first column are rewritten at once.
const PAGE: usize = 500;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Encrypted,
    Searchable,
    Digest,
    /// It follows from the column before it.
    KeyPrefix,
}

struct Table {
    name: &'static str,
    primary_key: &'static [&'static str],
    /// The job of a row, in SQL.
    job: &'static str,
    columns: &'static [(&'static str, Kind)],
}

const fn table(
    name: &'static str,
    primary_key: &'static [&'static str],
    job: &'static str,
    columns: &'static [(&'static str, Kind)],
) -> Table {
    Table { name, primary_key, job, columns }
}

const OF_ID: &str = "id >> 32";
const NO_JOB: &str = "0";

/// Every column that a statement gives a private value.
#[rustfmt::skip]
const TABLES: &[Table] = {
    use Kind::*;
    &[
        table("job_headers", &["id"], "id", &[("state", Encrypted)]),
        table("runs", &["id"], OF_ID, &[("facts", Encrypted), ("notes", Encrypted)]),
        table("tool_calls", &["id"], OF_ID, &[
            ("idempotency_key", Digest), ("key_prefix", KeyPrefix), ("fingerprint", Digest), ("facts", Encrypted),
            ("notes", Encrypted),
        ]),
        table("events", &["id"], OF_ID, &[
            ("detail", Encrypted), ("seal", Digest), ("hash", Digest), ("payload_sha256", Digest), ("payload", Encrypted),
        ]),
        table("checkpoints", &["id"], OF_ID, &[("detail", Encrypted)]),
        table("outputs", &["job_id", "path"], "job_id", &[("path", Searchable), ("detail", Encrypted)]),
        table("blobs", &["sha256"], "coalesce((SELECT min(event_id) >> 32 FROM blob_uses WHERE sha256 = blobs.sha256), 0)", &[
            ("sha256", Digest), ("bytes", Encrypted),
        ]),
        table("blob_uses", &["event_id", "sha256"], NO_JOB, &[("sha256", Digest)]),
        table("bookmarks", &["job_id", "kind", "name"], NO_JOB, &[("name", Digest)]),
        table("call_lists", &["job_id", "kind", "name", "call"], NO_JOB, &[("name", Digest)]),
        table("requests", &["job_id", "request_id"], "job_id", &[("params", Digest), ("answer", Encrypted)]),
        table("tokens", &["sha256"], NO_JOB, &[("sha256", Digest), ("jobs", Encrypted)]),
        table("origins", &["job_id", "origin", "call"], NO_JOB, &[("origin", Digest)]),
        table("replies", &["id"], OF_ID, &[("request", Digest), ("clocks", Digest), ("origin", Digest), ("marks", Encrypted)]),
        table("shared_keys", &["digest"], NO_JOB, &[("digest", Digest)]),
        table("labels", &["job_id", "name"], NO_JOB, &[("value", Searchable)]),
        table("holds", &["job_id", "idempotency_key"], NO_JOB, &[("idempotency_key", Digest)]),
        table("destinations", &["name"], NO_JOB, &[("selection", Encrypted)]),
    ]
};

impl Store<'_> {
    /// Absent if the ledger is not encrypted.
    pub fn key_check(&mut self) -> Result<Option<String>> {
        Ok(self.one("SELECT key_check FROM ledger_state", &[], |row| row.take())?.flatten())
    }

    pub fn is_encrypted(&self) -> bool {
        self.sql.cipher().is_some()
    }

    pub(super) fn own_key_check(&self) -> String {
        self.sql.cipher().map(|cipher| cipher.key_check().to_owned()).unwrap_or_default()
    }

    /// Refuses if the ledger's key has changed since it was opened.
    pub fn require_own_key(&mut self) -> Result<()> {
        match self.key_check()?.unwrap_or_default() == self.own_key_check() {
            true => Ok(()),
            false if self.is_encrypted() => Err(wrong_key()),
            false => Err(missing_key()),
        }
    }

    pub fn has_jobs(&mut self) -> Result<bool> {
        Ok(self.job_name_from(JobId::default())?.is_some())
    }

    /// Keeps all other writers out until the transaction ends.
    pub fn exclude_writers(&mut self) -> Result<()> {
        self.sql.exclude_writers()
    }

    pub fn rekey(&mut self, to: &Arc<dyn Cipher>) -> Result<()> {
        self.require_sync();
        for table in TABLES {
            let (name, first) = (table.name, table.primary_key[0]);
            if first.ends_with("id") {
                let mut after = -1;
                let page = format!(
                    "SELECT max({first}) FROM (SELECT {first} FROM {name} WHERE {first} > ?1 ORDER BY {first} LIMIT ?2) AS page"
                );
                while let Some(last) = self.one(&page, params![after, PAGE], |row| row.take::<Option<i64>>())?.flatten()
                {
                    self.rekey_rows(table, &format!("{first} > ?1 AND {first} <= ?2"), params![after, last], to)?;
                    after = last;
                }
            } else {
                // The column changes as its rows are rewritten, so it cannot keep a place among them.
                for key in
                    self.all(&format!("SELECT {first} FROM {name}"), &[], |row| Ok(row.take_any()?.to_static()))?
                {
                    self.rekey_rows(table, &format!("{first} = ?1"), &[key], to)?;
                }
            }
        }
        self.sql.write("UPDATE ledger_state SET key_check = ?1", params![to.key_check()])
    }

    fn rekey_rows(&mut self, table: &Table, condition: &str, params: &[Value], to: &Arc<dyn Cipher>) -> Result<()> {
        let Table { name, primary_key, job, columns } = table;
        let names: Vec<_> = columns.iter().map(|&(column, _)| column).collect();
        let select =
            format!("SELECT {job}, {}, {} FROM {name} WHERE {condition}", names.join(", "), primary_key.join(", "));
        let equations: Vec<_> =
            names.iter().chain(*primary_key).zip(1..).map(|(column, number)| format!("{column} = ?{number}")).collect();
        let (changes, conditions) = equations.split_at(names.len());
        let update = format!("UPDATE {name} SET {} WHERE {}", changes.join(", "), conditions.join(" AND "));
        for values in self.all(&select, params, |row| rekeyed(row, table, to))? {
            self.sql.write(&update, &values)?;
        }
        Ok(())
    }
}

/// The row's private values under the new key, and then its primary key as it is stored now.
fn rekeyed(row: &mut Row, table: &Table, to: &Arc<dyn Cipher>) -> Result<Vec<Value<'static>>> {
    let (job, mut values, mut key) = (row.take()?, Vec::new(), Key::default());
    for &(_, kind) in table.columns {
        let value = match kind {
            Kind::Encrypted => row.take_restored()?.guarded(Guard::Job(job)),
            Kind::Searchable => row.take_restored()?.guarded(Guard::Searchable),
            Kind::Digest => row.take_restored_digest()?.guarded(Guard::Digest),
            Kind::KeyPrefix => row.take_any().map(|_| Value::key_prefix(&key))?,
        };
        if let Value::PrivateText(Guard::Digest, text) = &value {
            key = text.parse().map_err(ledger_core::Error::damaged)?;
        }
        values.push(to.protect(&value)?.to_static());
    }
    for _ in table.primary_key {
        values.push(row.take_any()?.to_static());
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Sql;
    use crate::store::sqlite::Sqlite;

    /// Bytes are always a digest or a user's content, so a new column of them cannot be forgotten here.
    #[test]
    fn every_column_of_bytes_is_rewritten() {
        let sql = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table' AND c.type = 'BLOB'";
        let mut checked = 0;
        let mut check = |row: &mut Row| {
            let (name, column): (String, String) = (row.take()?, row.take()?);
            let is_listed =
                |table: &Table| table.name == name && table.columns.iter().any(|&(listed, _)| listed == column);
            assert!(TABLES.iter().any(is_listed), "{name}.{column}");
            checked += 1;
            Ok(true)
        };
        Sqlite::in_memory().unwrap().read(sql, &[], &mut check).unwrap();
        assert!(checked > 10);
    }
}
