//! The keys of scope `ledger`, each with the call that last executed under it.

use ledger_core::Result;
use ledger_core::model::*;

use super::{Store, last_id, params, position, row_id};

impl Store<'_> {
    /// Keeps other jobs from the key until the transaction ends, even if it is new. Lock the job first.
    pub fn lock_shared_key(&mut self, key: &ShortDigest) -> Result<Option<(JobId, CallNo)>> {
        let sql = "INSERT INTO shared_keys (digest, call) VALUES (?1, 0)
                   ON CONFLICT (digest) DO UPDATE SET call = shared_keys.call RETURNING call";
        let call = self.one(sql, params![key], |row| row.take::<i64>())?.filter(|&id| id != 0);
        Ok(call.map(|id| (JobId(id >> 32), position(id))))
    }

    pub fn save_shared_key(&mut self, key: &ShortDigest, job: JobId, call: CallNo) -> Result<()> {
        self.sql.write("UPDATE shared_keys SET call = ?2 WHERE digest = ?1", params![key, row_id(job, call)])
    }

    /// It reads all keys: an index by call would slow every begin for the sake of an export.
    pub fn each_shared_key(
        &mut self,
        job: JobId,
        mut each: impl FnMut(ShortDigest, CallNo) -> Result<()>,
    ) -> Result<()> {
        let sql = "SELECT digest, call FROM shared_keys WHERE call > ?1 AND call <= ?2 ORDER BY digest";
        let range = params![row_id(job, CallNo::NONE), last_id(job)];
        self.sql.read(sql, range, &mut |row| each(row.take()?, position(row.take()?)).map(|()| true))
    }
}
