//! The list of erasures, from which each worker learns which of its report files must go.

use ledger_core::Result;
use ledger_core::model::*;

use super::{Store, params};

pub struct Erasure {
    /// Given when it is added.
    pub position: i64,
    pub job: JobId,
    /// The last run whose files it concerns.
    pub through: RunNo,
    /// The job's own scratch files go too.
    pub with_scratch: bool,
}

impl Store<'_> {
    pub fn erasure_count(&mut self) -> Result<i64> {
        Ok(self.one("SELECT erasures FROM ledger_state", &[], |row| row.take())?.unwrap_or(0))
    }

    /// The count's row stays locked until the commit, so no erasure turns up behind a worker's position.
    pub fn add_erasure(&mut self, erasure: Erasure) -> Result<()> {
        self.sql.write("UPDATE ledger_state SET erasures = erasures + 1", &[])?;
        let sql = "INSERT INTO erasures (position, job_id, through_run, with_scratch)
                   VALUES ((SELECT erasures FROM ledger_state), ?1, ?2, ?3)";
        self.sql.write(sql, params![erasure.job, erasure.through, erasure.with_scratch])
    }

    pub fn erasures_after(&mut self, position: i64, limit: usize) -> Result<Vec<Erasure>> {
        let sql = "SELECT position, job_id, through_run, with_scratch FROM erasures
                   WHERE position > ?1 ORDER BY position LIMIT ?2";
        self.all(sql, params![position, limit], |row| {
            Ok(Erasure { position: row.take()?, job: row.take()?, through: row.take()?, with_scratch: row.take()? })
        })
    }
}
