//! The order in which followers get all jobs' events: ranges of one job's events, each with its position.

use ledger_core::Result;
use ledger_core::json::tokens::member;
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

/// An event without its payload's text, and with the names that it refers to.
pub struct FeedEvent {
    pub event: Event,
    pub position: i64,
    pub job: String,
    /// Its detail may hold free text, and its job has traces of secrets.
    pub may_hold_secrets: bool,
    pub run_id: Option<String>,
    /// Its call's key and tool.
    pub call: Option<(Key, String)>,
}

impl Store<'_> {
    /// The events from the start of `first` to the end of `last`, which may be parts of stored ranges.
    /// One statement, since busy jobs leave a range for nearly every event.
    pub fn feed_events(
        &mut self,
        [first, last]: [FeedRange; 2],
        job: Option<JobId>,
        types: &[EventType],
        limit: usize,
    ) -> Result<Vec<FeedEvent>> {
        let of_job = if job.is_some() { "job_id = ?7" } else { "job_id > ?7" };
        let types: String = types.iter().map(|kind| format!(" {kind} ")).collect();
        let job = job.unwrap_or_default();
        let params = params![first.position, first.after, last.position, last.through, &types, limit, job];
        let (reached, params) = self.and_reached("feed.job_id", params);
        let sql = format!(
            "SELECT position,
               (SELECT job FROM job_headers WHERE id = job_id),
               (SELECT state FROM job_headers WHERE id = job_id AND type NOT IN ('call.begin', 'call.finish', 'model.reply')),
               (SELECT run_id FROM runs WHERE id = (job_id << 32) + events.run),
               (SELECT idempotency_key FROM tool_calls WHERE id = (job_id << 32) + events.call),
               (SELECT tool FROM tool_calls WHERE id = (job_id << 32) + events.call),
               events.id, type, at, events.run, call, caused_by, detail, seal, hash, payload_sha256, payload_bytes,
               CAST(NULL AS TEXT)
             FROM feed CROSS JOIN events
             WHERE position >= ?1 AND position <= ?3 AND {of_job}{reached}
               AND events.id > (job_id << 32) + CASE WHEN position = ?1 THEN ?2 ELSE after_event END
               AND events.id <= (job_id << 32) + CASE WHEN position = ?3 THEN ?4 ELSE through_event END
               AND (CAST(?5 AS TEXT) = '' OR ?5 LIKE '% ' || type || ' %')
             ORDER BY position, events.id LIMIT ?6"
        );
        self.all(&sql, &params, |row| {
            let (position, job, state) = (row.take()?, row.take()?, row.take_private::<Option<String>>()?);
            let (may_hold_secrets, run_id) =
                (state.is_some_and(|state| member(&state, "secrets").is_some()), row.take()?);
            let call = row.take::<Option<Key>>()?.zip(row.take()?);
            Ok(FeedEvent { event: super::events::decode(row)?, position, job, may_hold_secrets, run_id, call })
        })
    }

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
        let (of_job, (reached, params)) = match job {
            Some(job) => (" AND job_id = ?3", self.and_reached("feed.job_id", params![from, limit, job])),
            None => ("", self.and_reached("feed.job_id", params![from, limit])),
        };
        self.all(&format!("{select}{of_job}{reached} ORDER BY position LIMIT ?2"), &params, decode)
    }
}
