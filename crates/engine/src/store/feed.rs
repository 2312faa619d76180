//! The order in which followers get all jobs' events: ranges of one job's events, each with its position.

use ledger_core::Result;
use ledger_core::model::*;

use super::{Store, params, position, row_id};

#[derive(Debug, Clone, Copy)]
pub struct FeedRange {
    pub position: i64,
    pub job: JobId,
    /// Its events come after this one.
    pub after: EventNo,
    pub through: EventNo,
}

impl Store<'_> {
    /// The last position. With `lock`, nobody else extends the feed until the transaction ends.
    pub fn feed_end(&mut self, lock: bool) -> Result<i64> {
        let (sql, decode) = ("SELECT position FROM feed_end", |row: &mut super::Row| row.take());
        Ok(if lock { self.one_locked(sql, &[], decode) } else { self.one(sql, &[], decode) }?.unwrap_or(0))
    }

    /// The jobs that have events which are not in the feed, in the order in which to lock them.
    pub fn jobs_ahead_of_feed(&mut self, after: JobId, limit: usize) -> Result<Vec<JobId>> {
        let sql = "SELECT id FROM job_headers WHERE ahead_of_feed = 1 AND id > ?1 ORDER BY id LIMIT ?2";
        self.all(sql, params![after, limit], |row| row.take())
    }

    /// Notes that the feed has the job's events through `through`, and returns how far it had them.
    pub fn advance_fed(&mut self, job: JobId, through: EventNo) -> Result<EventNo> {
        let before = self.one("SELECT fed_through FROM job_headers WHERE id = ?1", params![job], |row| row.take())?;
        self.sql
            .write("UPDATE job_headers SET fed_through = ?2, ahead_of_feed = 0 WHERE id = ?1", params![job, through])?;
        Ok(before.unwrap_or_default())
    }

    pub fn event_times(&mut self, job: JobId, after: EventNo) -> Result<Vec<(EventNo, Time)>> {
        let sql = "SELECT id, at FROM events WHERE id > ?1 AND id <= ?2 ORDER BY id";
        self.all(sql, params![row_id(job, after), super::last_id(job)], |row| Ok((position(row.take()?), row.take()?)))
    }

    pub fn extend_feed(&mut self, ranges: &[FeedRange]) -> Result<()> {
        // A cursor that has been handed out must mean the same after a power cut.
        self.require_sync();
        for range in ranges {
            let sql = "INSERT INTO feed (position, job_id, after_event, through_event) VALUES (?1, ?2, ?3, ?4)";
            self.sql.write(sql, params![range.position, range.job, range.after, range.through])?;
        }
        let Some(last) = ranges.last() else { return Ok(()) };
        self.sql.write("UPDATE feed_end SET position = ?1", params![last.position])
    }

    /// From that position on, of all jobs or of one.
    pub fn feed(&mut self, from: i64, job: Option<JobId>, limit: usize) -> Result<Vec<FeedRange>> {
        let sql = "SELECT position, job_id, after_event, through_event FROM feed
                   WHERE position >= ?1 AND job_id BETWEEN ?2 AND ?3 ORDER BY position LIMIT ?4";
        let jobs = job.map_or((JobId(0), JobId(i64::MAX)), |job| (job, job));
        self.all(sql, params![from, jobs.0, jobs.1, limit], |row| {
            Ok(FeedRange { position: row.take()?, job: row.take()?, after: row.take()?, through: row.take()? })
        })
    }
}
