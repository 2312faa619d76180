//! The model replies that can still be given back. Each reply itself is the payload of its event.

use ledger_core::Result;
use ledger_core::model::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Row, Store, Value, last_id, params, position, row_id};

/// One row of `replies`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplyRecord {
    pub event: EventNo,
    /// The first run of its turn.
    pub turn: RunNo,
    pub request: ShortDigest,
    pub clocks: ShortDigest,
    pub origin: Option<ShortDigest>,
    pub marks: Marks,
}

macro_rules! select {
    ($rest:literal) => {
        concat!("SELECT id, turn, request, clocks, origin, marks FROM replies ", $rest)
    };
}

fn decode(row: &mut Row) -> Result<ReplyRecord> {
    Ok(ReplyRecord {
        event: position(row.take()?),
        turn: row.take()?,
        request: row.take()?,
        clocks: row.take()?,
        origin: row.take()?,
        marks: row.take_json()?,
    })
}

impl Store<'_> {
    pub fn replies_to(
        &mut self,
        job: JobId,
        request: &ShortDigest,
        after: EventNo,
        limit: usize,
    ) -> Result<Vec<ReplyRecord>> {
        let sql = select!("WHERE request = ?1 AND id > ?2 AND id <= ?3 ORDER BY id LIMIT ?4");
        self.all(sql, params![request, row_id(job, after), last_id(job), limit], decode)
    }

    pub fn reply_of_origin(&mut self, job: JobId, origin: &ShortDigest) -> Result<Option<ReplyRecord>> {
        self.one(select!("WHERE origin = ?1 AND origin IS NOT NULL AND id >> 32 = ?2"), params![origin, job], decode)
    }

    pub fn replies_after(&mut self, job: JobId, after: EventNo, limit: usize) -> Result<Vec<ReplyRecord>> {
        let sql = select!("WHERE id > ?1 AND id <= ?2 ORDER BY id LIMIT ?3");
        self.all(sql, params![row_id(job, after), last_id(job), limit], decode)
    }

    /// The latest first.
    pub fn replies_before(&mut self, job: JobId, before: EventNo, limit: usize) -> Result<Vec<ReplyRecord>> {
        let sql = select!("WHERE id > ?1 AND id < ?2 ORDER BY id DESC LIMIT ?3");
        self.all(sql, params![row_id(job, EventNo::NONE), row_id(job, before), limit], decode)
    }

    pub fn save_reply(&mut self, job: JobId, reply: &ReplyRecord) -> Result<()> {
        let sql = "INSERT INTO replies (id, turn, request, clocks, origin, marks) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                   ON CONFLICT (id) DO UPDATE SET origin = ?5, marks = ?6";
        let ReplyRecord { event, turn, request, clocks, origin, marks } = reply;
        self.sql
            .write(sql, params![row_id(job, *event), *turn, request, clocks, origin.as_ref(), Value::json(job, marks)])
    }

    /// Removes that turn's replies after that event.
    pub fn remove_replies(&mut self, job: JobId, turn: RunNo, after: EventNo) -> Result<()> {
        let sql = "DELETE FROM replies WHERE id > ?1 AND id <= ?2 AND turn = ?3";
        self.sql.write(sql, params![row_id(job, after), last_id(job), turn])
    }

    /// The latest event that asked for a write, unless that is a proven failure.
    pub fn last_begin_of_write(&mut self, job: JobId, after: CallNo) -> Result<Option<EventNo>> {
        let sql = "SELECT max(begin_event) FROM tool_calls WHERE id > ?1 AND id <= ?2
                   AND effect IN ('write', 'once') AND (status <> 'failed' OR unproven = 1)";
        Ok(self.one(sql, params![row_id(job, after), last_id(job)], |row| row.take())?.flatten())
    }
}
