//! The keys of scope `ledger`, each with the call that last executed under it.

use ledger_core::Result;
use ledger_core::model::*;

use super::statement::{lookup, statements};
use super::{Lookup, Statement, Store, last_id, params, position, row_id};

statements! {
    LOCK = Statement::lock_key("SELECT call FROM shared_keys WHERE digest = ?1");
    SAVE = Statement::upsert("shared_keys", &["digest", "call"], "ON CONFLICT (digest) DO UPDATE SET call = excluded.call");
}

impl<'a> Lookup<'a> {
    pub fn locked_shared_key(key: &'a ShortDigest) -> Self {
        lookup!(LOCK, key)
    }
}

impl Store<'_> {
    /// Keeps other jobs from the key until the transaction ends, even if it is new. Lock the job first, and nothing after.
    pub fn lock_shared_key(&mut self, key: &ShortDigest) -> Result<Option<(JobId, CallNo)>> {
        let call = self.look_up(Lookup::locked_shared_key(key), |row| row.take::<i64>())?;
        Ok(call.map(|id| (JobId(id >> 32), position(id))))
    }

    pub fn save_shared_key(&mut self, key: &ShortDigest, job: JobId, call: CallNo) -> Result<()> {
        self.sql.execute(&SAVE, params![key, row_id(job, call)])
    }

    /// Leaves a key that another call has. It takes no lock, since an import may bring any number of keys.
    pub fn add_shared_key(&mut self, key: &ShortDigest, job: JobId, call: CallNo) -> Result<()> {
        let sql = "INSERT INTO shared_keys (digest, call) VALUES (?1, ?2) ON CONFLICT (digest) DO NOTHING";
        self.sql.write(sql, params![key, row_id(job, call)])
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
