//! The outbox of notices, the destinations that are known, and a queue of deliveries for each.

use ledger_core::Result;
use ledger_core::model::*;
use ledger_core::policy::NoticeFilter;

use super::statement::statements;
use super::{Row, Statement, Store, Value, params, position, row_id};

statements! {
    INSERT = Statement::insert("notices", &["id", "kind", "at"]);
}

/// It names an event and copies nothing, so erasing a call leaves nothing of it here.
#[derive(Debug, Clone, Copy)]
pub struct StoredNotice {
    pub job: JobId,
    pub event: EventNo,
    pub kind: NoticeKind,
    pub at: Time,
}

pub struct KnownDestination {
    pub name: String,
    pub filter: NoticeFilter,
    /// Earlier notices are not for it.
    pub since: Time,
    pub seen_at: Time,
}

pub struct QueuedNotice {
    /// Its `at` is when it was queued.
    pub notice: StoredNotice,
    pub attempts: u32,
}

fn decode(row: &mut Row) -> Result<StoredNotice> {
    let id: i64 = row.take()?;
    Ok(StoredNotice { job: JobId(id >> 32), event: position(id), kind: row.take()?, at: row.take()? })
}

fn decode_queued(row: &mut Row) -> Result<QueuedNotice> {
    Ok(QueuedNotice { notice: decode(row)?, attempts: row.take()? })
}

impl StoredNotice {
    fn id(&self) -> i64 {
        row_id(self.job, self.event)
    }
}

impl Store<'_> {
    pub fn add_notice(&mut self, notice: &StoredNotice) -> Result<()> {
        self.sql.execute(&INSERT, params![notice.id(), notice.kind, notice.at])
    }

    /// Keeps other deliverers out until the transaction ends. Whoever adds a notice does not take it.
    pub fn lock_deliveries(&mut self) -> Result<()> {
        self.one_locked("SELECT id FROM delivery_lock", &[], |_| Ok(())).map(drop)
    }

    pub fn notices(&mut self, limit: usize) -> Result<Vec<StoredNotice>> {
        self.all("SELECT id, kind, at FROM notices ORDER BY id LIMIT ?1", params![limit], decode)
    }

    pub fn remove_notice(&mut self, notice: &StoredNotice) -> Result<()> {
        self.sql.write("DELETE FROM notices WHERE id = ?1", params![notice.id()])
    }

    /// The open holds of which the outbox has no notice from `since` on.
    pub fn holds_to_announce(&mut self, since: Time) -> Result<Vec<StoredNotice>> {
        let sql = "SELECT (job_id << 32) + event, 'hold', since FROM holds
                   WHERE since < ?1 OR NOT EXISTS (SELECT 1 FROM notices WHERE id = (job_id << 32) + event)";
        self.all(sql, params![since], decode)
    }

    pub fn destinations(&mut self) -> Result<Vec<KnownDestination>> {
        self.all("SELECT name, selection, since, seen_at FROM destinations", &[], |row| {
            Ok(KnownDestination {
                name: row.take()?,
                filter: row.take_json()?,
                since: row.take()?,
                seen_at: row.take()?,
            })
        })
    }

    pub fn save_destination(&mut self, known: &KnownDestination) -> Result<()> {
        let sql = "INSERT INTO destinations (name, selection, since, seen_at) VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (name) DO UPDATE SET selection = ?2, seen_at = ?4";
        self.sql
            .write(sql, params![&known.name, Value::json(JobId::default(), &known.filter), known.since, known.seen_at])
    }

    /// Forgets the destinations last seen, and the deliveries queued, before that time.
    pub fn forget_deliveries(&mut self, before: Time) -> Result<()> {
        self.sql.write("DELETE FROM destinations WHERE seen_at < ?1", params![before])?;
        let sql = "DELETE FROM deliveries WHERE queued_at < ?1 OR destination NOT IN (SELECT name FROM destinations)";
        self.sql.write(sql, params![before])
    }

    pub fn add_delivery(&mut self, destination: &str, notice: &StoredNotice, now: Time) -> Result<()> {
        let sql = "INSERT INTO deliveries (destination, notice, kind, queued_at, due_at, attempts)
                   VALUES (?1, ?2, ?3, ?4, ?5, 0) ON CONFLICT (destination, notice) DO NOTHING";
        self.sql.write(sql, params![destination, notice.id(), notice.kind, now, notice.at.min(now)])
    }

    pub fn due_deliveries(&mut self, destination: &str, now: Time, limit: usize) -> Result<Vec<QueuedNotice>> {
        let sql = "SELECT notice, kind, queued_at, attempts FROM deliveries WHERE destination = ?1 AND due_at <= ?2
                   ORDER BY due_at, notice LIMIT ?3";
        self.all(sql, params![destination, now, limit], decode_queued)
    }

    pub fn delivery(&mut self, destination: &str, job: JobId, event: EventNo) -> Result<Option<QueuedNotice>> {
        let sql = "SELECT notice, kind, queued_at, attempts FROM deliveries WHERE destination = ?1 AND notice = ?2";
        self.one(sql, params![destination, row_id(job, event)], decode_queued)
    }

    /// With no `due_at`, it is removed.
    pub fn reschedule_delivery(
        &mut self,
        destination: &str,
        queued: &QueuedNotice,
        due_at: Option<Time>,
    ) -> Result<()> {
        let id = queued.notice.id();
        if due_at.is_none() {
            let sql = "DELETE FROM deliveries WHERE destination = ?1 AND notice = ?2";
            return self.sql.write(sql, params![destination, id]);
        }
        let sql = "UPDATE deliveries SET due_at = ?3, attempts = ?4 WHERE destination = ?1 AND notice = ?2";
        self.sql.write(sql, params![destination, id, due_at, queued.attempts])
    }

    /// How many wait for the destinations seen since then, and when the oldest was queued.
    pub fn count_deliveries(&mut self, seen_since: Time) -> Result<(i64, Option<Time>)> {
        let sql = "SELECT count(*), min(queued_at) FROM deliveries
                   WHERE destination IN (SELECT name FROM destinations WHERE seen_at >= ?1)";
        self.count_and_oldest(sql, params![seen_since])
    }
}
