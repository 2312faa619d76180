//! What the operations keep for their own use: tools, bookmarks and answers already given.

use super::{Store, params};
use ledger_core::Result;
use ledger_core::model::*;

impl Store<'_> {
    /// Absent if the job never used the tool.
    pub fn narrowing(&mut self, job: JobId, tool: &str) -> Result<Option<i64>> {
        let sql = "SELECT narrowing FROM tools WHERE job_id = ?1 AND tool = ?2";
        let load = |store: &mut Self| store.one(sql, params![job, tool], |row| row.take());
        self.recall_or_load(|recent| &mut recent.narrowings, (job, tool.to_owned()), load)
    }

    pub fn narrowings(&mut self, job: JobId) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT tool, narrowing FROM tools WHERE job_id = ?1 ORDER BY tool";
        self.all(sql, params![job], |row| Ok((row.take()?, row.take()?)))
    }

    pub fn save_narrowing(&mut self, job: JobId, tool: &str, narrowing: i64) -> Result<()> {
        self.forget(|recent| &mut recent.narrowings, &(job, tool.to_owned()));
        let sql = "INSERT INTO tools (job_id, tool, narrowing) VALUES (?1, ?2, ?3)
                   ON CONFLICT (job_id, tool) DO UPDATE SET narrowing = ?3";
        self.sql.write(sql, params![job, tool, narrowing])
    }

    pub fn bookmark(&mut self, job: JobId, kind: &str, name: &ShortDigest) -> Result<Option<u32>> {
        let sql = "SELECT position FROM bookmarks WHERE job_id = ?1 AND kind = ?2 AND name = ?3";
        self.one(sql, params![job, kind, name], |row| row.take())
    }

    pub fn save_bookmark(&mut self, job: JobId, kind: &str, name: &ShortDigest, position: u32) -> Result<()> {
        let sql = "INSERT INTO bookmarks (job_id, kind, name, position) VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (job_id, kind, name) DO UPDATE SET position = ?4";
        self.sql.write(sql, params![job, kind, name, position])
    }

    pub fn remove_bookmarks(&mut self, job: JobId, kind: &str) -> Result<()> {
        self.sql.write("DELETE FROM bookmarks WHERE job_id = ?1 AND kind = ?2", params![job, kind])
    }

    /// The digest of the request's params, and its answer.
    pub fn answer(&mut self, job: JobId, request_id: &str) -> Result<Option<(ShortDigest, String)>> {
        let sql = "SELECT params, answer FROM requests WHERE job_id = ?1 AND request_id = ?2";
        self.one(sql, params![job, request_id], |row| Ok((row.take()?, row.take()?)))
    }

    pub fn job_of_answer(&mut self, request_id: &str) -> Result<Option<JobId>> {
        let sql = "SELECT job_id FROM requests WHERE job_id IN (SELECT id FROM jobs) AND request_id = ?1 LIMIT 1";
        self.one(sql, params![request_id], |row| row.take())
    }

    pub fn add_answer(&mut self, job: JobId, request_id: &str, asked: &ShortDigest, answer: &str) -> Result<()> {
        let sql = "INSERT INTO requests (job_id, request_id, params, answer) VALUES (?1, ?2, ?3, ?4)";
        self.sql.write(sql, params![job, request_id, asked, answer])
    }

    pub fn remove_hold_answers(&mut self, job: JobId) -> Result<()> {
        self.sql.write(r#"DELETE FROM requests WHERE job_id = ?1 AND answer LIKE '%"message":%'"#, params![job])
    }

    pub fn remove_answers(&mut self, job: JobId) -> Result<()> {
        self.sql.write("DELETE FROM requests WHERE job_id = ?1", params![job])
    }
}
