//! The names and values that a caller has put on its jobs.

use ledger_core::Result;
use ledger_core::model::*;

use super::{Store, Value, params};

impl Store<'_> {
    pub fn labels(&mut self, job: JobId) -> Result<Labels> {
        let sql = "SELECT name, value FROM labels WHERE job_id = ?1";
        Ok(self.all(sql, params![job], |row| Ok((row.take()?, row.take_private()?)))?.into_iter().collect())
    }

    pub fn remove_label(&mut self, job: JobId, name: &str) -> Result<()> {
        self.sql.write("DELETE FROM labels WHERE job_id = ?1 AND name = ?2", params![job, name])
    }

    pub fn save_label(&mut self, job: JobId, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO labels (job_id, name, value) VALUES (?1, ?2, ?3)
                   ON CONFLICT (job_id, name) DO UPDATE SET value = ?3";
        self.sql.write(sql, params![job, name, Value::searchable(value)])
    }
}
