//! The order in which followers get all jobs' events: ranges of one job's events, each with its position.

use ledger_core::Result;
use ledger_core::model::*;

use super::format::JobStateRecord;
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

    /// For each flagged job after that one: the events that the feed lacks, which may be none, and its status.
    pub fn backlog(&mut self, after: JobId, limit: usize) -> Result<Vec<(FeedRange, RunStatus)>> {
        let sql = "SELECT id,
                     (SELECT through_event FROM feed WHERE job_id = job_headers.id ORDER BY job_id DESC, position DESC LIMIT 1),
                     state, status
                   FROM job_headers WHERE ahead_of_feed = 1 AND id > ?1 ORDER BY id LIMIT ?2";
        self.all(sql, params![after, limit], |row| {
            let (job, fed) = (row.take()?, row.take::<Option<EventNo>>()?);
            let through = JobState::from(row.take_json::<JobStateRecord>()?).events;
            Ok((FeedRange { position: 0, job, after: fed.unwrap_or_default(), through }, row.take()?))
        })
    }

    /// Notes that the feed has all of the job's events. The job must be locked.
    pub fn clear_feed_flag(&mut self, job: JobId) -> Result<()> {
        self.sql.write("UPDATE job_headers SET ahead_of_feed = 0 WHERE id = ?1", params![job])
    }

    pub fn event_times(&mut self, range: &FeedRange) -> Result<Vec<(EventNo, Time)>> {
        let sql = "SELECT id, at FROM events WHERE id > ?1 AND id <= ?2 ORDER BY id";
        self.all(sql, params![row_id(range.job, range.after), row_id(range.job, range.through)], |row| {
            Ok((position(row.take()?), row.take()?))
        })
    }

    pub fn extend_feed(&mut self, ranges: &[FeedRange]) -> Result<()> {
        let Some(last) = ranges.last() else { return Ok(()) };
        // A cursor that has been handed out must mean the same after a power cut.
        self.require_sync();
        for range in ranges {
            let sql = "INSERT INTO feed (position, job_id, after_event, through_event) VALUES (?1, ?2, ?3, ?4)";
            self.sql.write(sql, params![range.position, range.job, range.after, range.through])?;
        }
        self.sql.write("UPDATE feed_end SET position = ?1", params![last.position])
    }

    /// From that position on, of all jobs or of one.
    pub fn feed(&mut self, from: i64, job: Option<JobId>, limit: usize) -> Result<Vec<FeedRange>> {
        let select = "SELECT position, job_id, after_event, through_event FROM feed WHERE position >= ?1";
        let decode = |row: &mut super::Row| {
            Ok(FeedRange { position: row.take()?, job: row.take()?, after: row.take()?, through: row.take()? })
        };
        match job {
            Some(job) => self.all(
                &format!("{select} AND job_id = ?3 ORDER BY position LIMIT ?2"),
                params![from, limit, job],
                decode,
            ),
            None => self.all(&format!("{select} ORDER BY position LIMIT ?2"), params![from, limit], decode),
        }
    }
}
