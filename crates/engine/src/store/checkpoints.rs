//! Checkpoints and output files: what a resume checks before it starts.

use super::format::CheckpointRecord;
use super::{Row, Store, Value, last_id, params, row_id};
use ledger_core::Result;
use ledger_core::model::*;

fn decode(row: &mut Row) -> Result<Checkpoint> {
    row.take_json::<CheckpointRecord>().map(Checkpoint::from)
}

impl Store<'_> {
    /// The checkpoint and the id of its job.
    pub fn checkpoint(&mut self, id: &str) -> Result<Option<(JobId, Checkpoint)>> {
        let (reached, params) = self.and_reached("checkpoints.id >> 32", params![id]);
        let sql = format!("SELECT id >> 32, detail FROM checkpoints WHERE checkpoint_id = ?1{reached}");
        self.one(&sql, &params, |row| Ok((row.take()?, decode(row)?)))
    }

    pub fn checkpoint_at(&mut self, job: JobId, event: EventNo) -> Result<Option<Checkpoint>> {
        self.one("SELECT detail FROM checkpoints WHERE id = ?1", params![row_id(job, event)], decode)
    }

    /// Whether the columns by which it is looked up agree with the checkpoint.
    pub fn is_listed(&mut self, job: JobId, checkpoint: &Checkpoint) -> Result<bool> {
        let sql = "SELECT id FROM checkpoints WHERE id = ?1 AND checkpoint_id = ?2 AND has_state = ?3";
        let values = params![row_id(job, checkpoint.event), &checkpoint.checkpoint_id, checkpoint.state_hash.is_some()];
        Ok(self.one(sql, values, |row| row.take::<i64>())?.is_some())
    }

    /// The id and event of the latest checkpoint with state after that event.
    pub fn latest_checkpoint_with_state(&mut self, job: JobId, after: EventNo) -> Result<Option<(String, EventNo)>> {
        let sql = "SELECT checkpoint_id, id FROM checkpoints WHERE id > ?1 AND id <= ?2 AND has_state = 1 ORDER BY id DESC LIMIT 1";
        self.one(sql, params![row_id(job, after), last_id(job)], |row| Ok((row.take()?, super::position(row.take()?))))
    }

    pub fn checkpoints_after(&mut self, job: JobId, after: EventNo, limit: usize) -> Result<Vec<Checkpoint>> {
        let sql = "SELECT detail FROM checkpoints WHERE id > ?1 AND id <= ?2 ORDER BY id LIMIT ?3";
        self.all(sql, params![row_id(job, after), last_id(job), limit], decode)
    }

    /// The events of all the job's checkpoints, oldest first.
    pub fn checkpoint_events(&mut self, job: JobId) -> Result<Vec<EventNo>> {
        let sql = "SELECT id FROM checkpoints WHERE id > ?1 AND id <= ?2 ORDER BY id";
        self.all(sql, params![row_id(job, EventNo::NONE), last_id(job)], |row| row.take().map(super::position))
    }

    pub fn add_checkpoint(&mut self, job: JobId, checkpoint: &Checkpoint) -> Result<()> {
        self.sql.write(
            "INSERT INTO checkpoints (id, checkpoint_id, has_state, detail) VALUES (?1, ?2, ?3, ?4)",
            params![
                row_id(job, checkpoint.event),
                &checkpoint.checkpoint_id,
                checkpoint.state_hash.is_some(),
                Value::json(job, &CheckpointRecord::from(checkpoint.clone()))
            ],
        )
    }

    pub fn remove_checkpoint(&mut self, job: JobId, event: EventNo) -> Result<()> {
        self.sql.write("DELETE FROM checkpoints WHERE id = ?1", params![row_id(job, event)])
    }

    pub fn output(&mut self, job: JobId, path: &str) -> Result<Option<OutputFile>> {
        self.one(
            "SELECT detail FROM outputs WHERE job_id = ?1 AND path = ?2",
            params![job, Value::searchable(path)],
            |row| row.take_json(),
        )
    }

    /// The most recently recorded first.
    pub fn outputs(&mut self, job: JobId, limit: usize) -> Result<Vec<OutputFile>> {
        let sql = "SELECT detail FROM outputs WHERE job_id = ?1 ORDER BY event DESC, path DESC LIMIT ?2";
        self.all(sql, params![job, limit], |row| row.take_json())
    }

    pub fn output_count(&mut self, job: JobId) -> Result<u32> {
        Ok(self.one("SELECT count(*) FROM outputs WHERE job_id = ?1", params![job], |row| row.take())?.unwrap_or(0))
    }

    pub fn save_output(&mut self, job: JobId, file: &OutputFile) -> Result<()> {
        self.sql.write(
            "INSERT INTO outputs (job_id, path, event, detail) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (job_id, path) DO UPDATE SET event = ?3, detail = ?4",
            params![job, Value::searchable(&file.path), file.event, Value::json(job, file)],
        )
    }

    pub fn remove_output(&mut self, job: JobId, path: &str) -> Result<()> {
        self.sql.write("DELETE FROM outputs WHERE job_id = ?1 AND path = ?2", params![job, Value::searchable(path)])
    }

    pub fn remove_outputs(&mut self, job: JobId) -> Result<()> {
        self.sql.write("DELETE FROM outputs WHERE job_id = ?1", params![job])
    }
}
