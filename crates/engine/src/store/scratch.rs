//! What the operations keep for their own use: tools, bookmarks and answers already given.

use super::statement::{lookup, statements};
use super::{Lookup, Statement, Store, Value, params};
use ledger_core::Result;
use ledger_core::model::*;

statements! {
    NARROWING = Statement::select("SELECT narrowing FROM tools WHERE job_id = ?1 AND tool = ?2");
    SAVE_NARROWING = Statement::upsert(
        "tools",
        &["job_id", "tool", "narrowing"],
        "ON CONFLICT (job_id, tool) DO UPDATE SET narrowing = excluded.narrowing",
    );
    BOOKMARK = Statement::select("SELECT position FROM bookmarks WHERE job_id = ?1 AND kind = ?2 AND name = ?3");
    SAVE_BOOKMARK = Statement::upsert(
        "bookmarks",
        &["job_id", "kind", "name", "position"],
        "ON CONFLICT (job_id, kind, name) DO UPDATE SET position = excluded.position",
    );
    ANSWER = Statement::select("SELECT params, answer FROM requests WHERE job_id = ?1 AND request_id = ?2");
    ADD_ANSWER = Statement::insert("requests", &["job_id", "request_id", "params", "answer"]);
}

impl<'a> Lookup<'a> {
    pub fn narrowing(job: JobId, tool: &'a str) -> Self {
        lookup!(NARROWING, job, tool)
    }

    pub fn bookmark(job: JobId, kind: &'a str, name: &'a ShortDigest) -> Self {
        lookup!(BOOKMARK, job, kind, name)
    }

    pub fn answer(job: JobId, request_id: &'a str) -> Self {
        lookup!(ANSWER, job, request_id)
    }
}

impl Store<'_> {
    /// Absent if the job never used the tool.
    pub fn narrowing(&mut self, job: JobId, tool: &str) -> Result<Option<i64>> {
        self.look_up(Lookup::narrowing(job, tool), |row| row.take())
    }

    pub fn narrowings(&mut self, job: JobId) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT tool, narrowing FROM tools WHERE job_id = ?1 ORDER BY tool";
        self.all(sql, params![job], |row| Ok((row.take()?, row.take()?)))
    }

    pub fn save_narrowing(&mut self, job: JobId, tool: &str, narrowing: i64) -> Result<()> {
        self.sql.execute(&SAVE_NARROWING, params![job, tool, narrowing])
    }

    pub fn bookmark(&mut self, job: JobId, kind: &str, name: &ShortDigest) -> Result<Option<u32>> {
        self.look_up(Lookup::bookmark(job, kind, name), |row| row.take())
    }

    pub fn save_bookmark(&mut self, job: JobId, kind: &str, name: &ShortDigest, position: u32) -> Result<()> {
        self.sql.execute(&SAVE_BOOKMARK, params![job, kind, name, position])
    }

    pub fn remove_bookmarks(&mut self, job: JobId, kind: &str) -> Result<()> {
        self.sql.write("DELETE FROM bookmarks WHERE job_id = ?1 AND kind = ?2", params![job, kind])
    }

    /// The digest of the request's params, and its answer.
    pub fn answer(&mut self, job: JobId, request_id: &str) -> Result<Option<(ShortDigest, String)>> {
        self.look_up(Lookup::answer(job, request_id), |row| Ok((row.take()?, row.take_private()?)))
    }

    pub fn job_of_answer(&mut self, request_id: &str) -> Result<Option<JobId>> {
        let (reached, params) = self.and_reached("requests.job_id", params![request_id]);
        let sql = "SELECT job_id FROM requests WHERE job_id IN (SELECT id FROM job_headers) AND request_id = ?1";
        self.one(&format!("{sql}{reached} LIMIT 1"), &params, |row| row.take())
    }

    pub fn add_answer(&mut self, job: JobId, request_id: &str, asked: &ShortDigest, answer: &str) -> Result<()> {
        self.sql.execute(&ADD_ANSWER, params![job, request_id, asked, Value::private(job, answer)])
    }

    /// Empties the answers that `picks` takes, by their id and text, and counts them. The rows stay, so that no
    /// request is performed twice.
    pub fn erase_answers(&mut self, job: JobId, picks: impl Fn(&str, &str) -> bool) -> Result<u32> {
        let mut picked = Vec::new();
        let sql = "SELECT request_id, answer FROM requests WHERE job_id = ?1 AND answer <> ''";
        self.sql.read(sql, params![job], &mut |row| {
            let (id, answer): (String, String) = (row.take()?, row.take_private()?);
            if picks(&id, &answer) {
                picked.push(id);
            }
            Ok(true)
        })?;
        for id in &picked {
            self.sql
                .write("UPDATE requests SET answer = '' WHERE job_id = ?1 AND request_id = ?2", params![job, id])?;
        }
        Ok(picked.len() as u32)
    }

    pub fn remove_answers(&mut self, job: JobId) -> Result<()> {
        self.sql.write("DELETE FROM requests WHERE job_id = ?1", params![job])
    }
}
