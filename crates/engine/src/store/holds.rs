//! The calls that are holds now, each with the event at which it became one.

use ledger_core::Result;
use ledger_core::model::*;

use super::{Store, Value, params};

impl Store<'_> {
    pub fn save_hold(&mut self, job: JobId, call: &Call, event: EventNo, since: Time) -> Result<()> {
        let sql = "INSERT INTO holds (job_id, idempotency_key, status, event, since) VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT (job_id, idempotency_key) DO UPDATE SET status = ?3, event = ?4, since = ?5";
        self.sql.write(sql, params![job, Value::key(&call.key), call.status(), event, since])
    }

    pub fn remove_hold(&mut self, job: JobId, key: &Key) -> Result<()> {
        self.sql.write("DELETE FROM holds WHERE job_id = ?1 AND idempotency_key = ?2", params![job, Value::key(key)])
    }

    /// With `None` it is withdrawn: its call is gone, but the run may well ask for it again.
    pub fn set_hold_status(&mut self, job: JobId, key: &Key, status: Option<CallStatus>) -> Result<()> {
        let sql = "UPDATE holds SET status = ?3 WHERE job_id = ?1 AND idempotency_key = ?2";
        self.sql.write(sql, params![job, Value::key(key), status])
    }

    pub fn is_hold_withdrawn(&mut self, job: JobId, key: &Key) -> Result<bool> {
        let sql = "SELECT event FROM holds WHERE job_id = ?1 AND idempotency_key = ?2 AND status IS NULL";
        Ok(self.one(sql, params![job, Value::key(key)], |row| row.take::<EventNo>())?.is_some())
    }

    pub fn remove_withdrawn_holds(&mut self, job: JobId) -> Result<()> {
        self.sql.write("DELETE FROM holds WHERE job_id = ?1 AND status IS NULL", params![job])
    }

    /// The key of the call whose hold began at that event, unless the hold is over.
    pub fn hold_since(&mut self, job: JobId, event: EventNo) -> Result<Option<Key>> {
        let sql = "SELECT idempotency_key FROM holds WHERE job_id = ?1 AND event = ?2";
        self.one(sql, params![job, event], |row| row.take())
    }

    /// The latest hold that began before that event, with its own.
    pub fn hold_before(&mut self, job: JobId, before: EventNo) -> Result<Option<(EventNo, Key)>> {
        let sql = "SELECT event, idempotency_key FROM holds WHERE job_id = ?1 AND event < ?2 AND status IS NOT NULL
                   ORDER BY event DESC LIMIT 1";
        self.one(sql, params![job, before], |row| Ok((row.take()?, row.take()?)))
    }

    /// How many holds have that status, and when the oldest began.
    pub fn count_holds(&mut self, status: CallStatus) -> Result<(i64, Option<Time>)> {
        let (reached, params) = self.and_reached("holds.job_id", params![status]);
        self.count_and_oldest(&format!("SELECT count(*), min(since) FROM holds WHERE status = ?1{reached}"), &params)
    }
}
