//! The turns that crashed or are held. Each row has the id of the turn's last run, and goes when another starts.

use ledger_core::Result;
use ledger_core::model::*;

use super::{Row, Store, last_id, params, position, row_id};

#[derive(Debug, Clone)]
pub struct Recovery {
    pub job: JobId,
    pub run: RunNo,
    pub cause: StopCause,
    pub by: Option<RecoveredBy>,
    pub stopped_at: Time,
    /// Absent while it waits for a decision, and once it has been claimed too often.
    pub due_at: Option<Time>,
    /// Another job's call, which holds it through a ledger-wide key.
    pub waits_for: Option<(JobId, CallNo)>,
    pub claims: u32,
}

const JOB_ID: &str = "recoveries.id >> 32";

macro_rules! select {
    ($rest:literal) => {
        concat!("SELECT id, cause, recovered_by, stopped_at, due_at, waits_for, claims FROM recoveries ", $rest)
    };
}

fn decode(row: &mut Row) -> Result<Recovery> {
    let id: i64 = row.take()?;
    Ok(Recovery {
        job: JobId(id >> 32),
        run: position(id),
        cause: row.take()?,
        by: row.take()?,
        stopped_at: row.take()?,
        due_at: row.take()?,
        waits_for: row.take::<Option<i64>>()?.map(|id| (JobId(id >> 32), position(id))),
        claims: row.take()?,
    })
}

impl Recovery {
    /// Its place in the list of those that are due.
    pub fn cursor(&self) -> (Time, i64) {
        (self.due_at.unwrap_or_default(), row_id(self.job, self.run))
    }
}

impl Store<'_> {
    pub fn recovery(&mut self, job: JobId, run: RunNo) -> Result<Option<Recovery>> {
        self.one(select!("WHERE id = ?1"), params![row_id(job, run)], decode)
    }

    /// Those that are due by `now` and that no other job's call holds, after that cursor.
    pub fn due_recoveries(
        &mut self,
        by: RecoveredBy,
        now: Time,
        after: (Time, i64),
        limit: usize,
    ) -> Result<Vec<Recovery>> {
        let sql = select!(
            "WHERE recovered_by = ?1 AND due_at <= ?2 AND due_at >= ?3 AND (due_at > ?3 OR id > ?4)
             AND NOT EXISTS (SELECT 1 FROM tool_calls WHERE tool_calls.id = waits_for AND status IN ('running', 'in_doubt'))"
        );
        let (reached, params) = self.and_reached(JOB_ID, params![by, now, after.0, after.1, limit]);
        self.all(&format!("{sql}{reached} ORDER BY due_at, id LIMIT ?5"), &params, decode)
    }

    pub fn next_recovery_due(&mut self, by: RecoveredBy, now: Time) -> Result<Option<Time>> {
        let sql = "SELECT due_at FROM recoveries WHERE recovered_by = ?1 AND due_at > ?2";
        let (reached, params) = self.and_reached(JOB_ID, params![by, now]);
        self.one(&format!("{sql}{reached} ORDER BY due_at LIMIT 1"), &params, |row| row.take())
    }

    /// How many turns have crashed since then and were not resumed, and when the first of them did.
    pub fn count_crashes(&mut self, by: Option<RecoveredBy>, since: Time) -> Result<(i64, Option<Time>)> {
        let all = "SELECT count(*), min(stopped_at) FROM recoveries WHERE cause = 'crashed' AND stopped_at >= ?1";
        let (test, (reached, params)) = match by {
            Some(by) => ("= ?2", self.and_reached(JOB_ID, params![since, by])),
            None => ("IS NULL", self.and_reached(JOB_ID, params![since])),
        };
        self.count_and_oldest(&format!("{all} AND recovered_by {test}{reached}"), &params)
    }

    pub fn save_recovery(&mut self, recovery: &Recovery) -> Result<()> {
        self.require_sync();
        let sql = "INSERT INTO recoveries (id, cause, recovered_by, stopped_at, due_at, waits_for, claims)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                   ON CONFLICT (id) DO UPDATE SET due_at = ?5, waits_for = ?6, claims = ?7";
        let &Recovery { job, run, cause, by, stopped_at, due_at, waits_for, claims } = recovery;
        let waits_for = waits_for.map(|(job, call)| row_id(job, call));
        self.sql.write(sql, params![row_id(job, run), cause, by, stopped_at, due_at, waits_for, claims])
    }

    /// That run's row, or with `None` all of the job's.
    pub fn remove_recoveries(&mut self, job: JobId, run: Option<RunNo>) -> Result<()> {
        let (first, last) = (row_id(job, run.unwrap_or_default()), run.map_or(last_id(job), |run| row_id(job, run)));
        self.sql.write("DELETE FROM recoveries WHERE id BETWEEN ?1 AND ?2", params![first, last])
    }
}
