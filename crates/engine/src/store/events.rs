use super::search::Conditions;
use super::statement::{lookup, statements};
use super::{EventFilter, Lookup, Order, Row, Statement, Store, Value, last_id, params, position, row_id};
use ledger_core::Result;
use ledger_core::limits::PAGE_BYTES;
use ledger_core::model::*;
use ledger_core::rules::wait::Topic;
use ledger_core::tenant::Principal;

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT id, type, at, run, call, caused_by, detail, seal, hash, payload_sha256, payload_bytes, payload FROM events ",
            $rest
        )
    };
}

statements! {
    ARGS_OF_CALL = Statement::select(select!(
        "WHERE id = (SELECT ((id >> 32) << 32) + args_event FROM tool_calls
                     WHERE key_prefix = ?1 AND idempotency_key = ?2 AND id >> 32 = ?3 LIMIT 1)"
    ));
    INSERT = Statement::insert("events", &[
        "id", "type", "at", "run", "call", "caused_by", "detail", "seal", "hash", "payload_sha256", "payload_bytes",
        "payload",
    ]);
}

impl Lookup<'_> {
    pub fn args_event(job: JobId, key: &Key) -> Self {
        lookup!(ARGS_OF_CALL, Value::key_prefix(key), Value::key(key), job)
    }
}

pub(super) fn decode(row: &mut Row) -> Result<Event> {
    Ok(Event {
        seq: position(row.take()?),
        kind: row.take()?,
        at: row.take()?,
        run: row.take()?,
        call: row.take()?,
        caused_by: row.take()?,
        detail: row.take_private()?,
        seal: row.take()?,
        hash: row.take()?,
        payload: match row.take()? {
            Some(digest) => Some(Payload { digest, bytes: row.take()?, text: row.take_private()? }),
            None => None,
        },
    })
}

impl Store<'_> {
    pub fn event(&mut self, job: JobId, seq: EventNo) -> Result<Option<Event>> {
        self.one(select!("WHERE id = ?1"), params![row_id(job, seq)], decode)
    }

    /// The event that holds a call's arguments. It goes by the key, which a finish knows before it has read the call.
    pub fn args_event(&mut self, job: JobId, key: &Key) -> Result<Option<Event>> {
        self.look_up(Lookup::args_event(job, key), decode)
    }

    /// At most `limit` events, and fewer when they are large.
    pub fn events_after(&mut self, job: JobId, after: EventNo, limit: usize) -> Result<Vec<Event>> {
        let sql = select!("WHERE id > ?1 AND id <= ?2 ORDER BY id LIMIT ?3");
        self.page_of_events(sql, params![row_id(job, after), last_id(job), limit])
    }

    /// As [`Store::events_after`], of the events that fit, in either order.
    pub fn find_events(
        &mut self,
        job: JobId,
        filter: &EventFilter,
        (order, past): (Order, Option<EventNo>),
        limit: usize,
    ) -> Result<Vec<Event>> {
        let mut all = Conditions::default();
        all.on_events(&Principal::Owner, None, filter);
        let past = past.map(|past| row_id(job, past));
        let (after, before) = if order == Order::NewestFirst { (None, past) } else { (past, None) };
        all.given("id > ?", after.unwrap_or(row_id(job, EventNo::NONE)));
        all.given("id < ?", before.unwrap_or(last_id(job)));
        let limit = all.bind(limit);
        self.page_of_events(
            &format!(select!("e {} ORDER BY id {} LIMIT {}"), all.sql, order.direction(), limit),
            &all.values,
        )
    }

    fn page_of_events(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Event>> {
        let (mut events, mut bytes) = (Vec::new(), 0);
        self.sql.read(sql, values, &mut |row| {
            let event = decode(row)?;
            bytes += event.detail.len()
                + event.payload.iter().flat_map(|payload| &payload.text).map(String::len).sum::<usize>();
            events.push(event);
            Ok(bytes < PAGE_BYTES)
        })?;
        Ok(events)
    }

    /// The first position after `after` that holds an event, even an unreadable one.
    pub fn next_event_seq(&mut self, job: JobId, after: EventNo) -> Result<Option<EventNo>> {
        let sql = "SELECT id FROM events WHERE id > ?1 AND id <= ?2 ORDER BY id LIMIT 1";
        self.one(sql, params![row_id(job, after), last_id(job)], |row| row.take().map(position))
    }

    /// The latest `limit` decisions after the one event and through the other, oldest first.
    pub fn decisions_between(
        &mut self,
        job: JobId,
        after: EventNo,
        through: EventNo,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let sql = select!("WHERE id > ?1 AND id <= ?2 AND type = 'call.decision' ORDER BY id DESC LIMIT ?3");
        let mut events = self.all(sql, params![row_id(job, after), row_id(job, through), limit], decode)?;
        events.reverse();
        Ok(events)
    }

    /// The events that erased something.
    pub fn erasures(&mut self, job: JobId) -> Result<Vec<Event>> {
        let sql = select!(
            "WHERE id > ?1 AND id <= ?2
             AND (type = 'call.redact' OR type = 'job.prune' OR type = 'checkpoint.prune' OR type = 'job.erase')
             ORDER BY id"
        );
        self.all(sql, params![row_id(job, EventNo::NONE), last_id(job)], decode)
    }

    /// Whether an event after `after` removed the call's row.
    pub fn was_removed(&mut self, job: JobId, call: CallNo, after: EventNo) -> Result<bool> {
        let sql = "SELECT id FROM events WHERE id > ?1 AND id <= ?2 AND call = ?3 AND type = 'call.remove' ORDER BY id LIMIT 1";
        Ok(self.one(sql, params![row_id(job, after), last_id(job), call], |row| row.take::<i64>())?.is_some())
    }

    /// The holds of the calls whose rows were removed.
    pub fn holds_of_removed_calls(&mut self, job: JobId) -> Result<Vec<EventNo>> {
        let sql = "SELECT id FROM events WHERE id > ?1 AND id <= ?2 AND type = 'call.hold'
                   AND NOT EXISTS (SELECT 1 FROM tool_calls c WHERE c.id = ?1 + events.call)";
        self.all(sql, params![row_id(job, EventNo::NONE), last_id(job)], |row| row.take().map(position))
    }

    pub fn add_event(&mut self, job: JobId, event: &Event) -> Result<()> {
        self.announce(Topic::ANY_EVENT);
        self.announce(Topic::event_type(event.kind));
        self.require_sync();
        let payload = event.payload.as_ref();
        self.sql.execute(
            &INSERT,
            params![
                row_id(job, event.seq),
                event.kind,
                event.at,
                event.run,
                event.call,
                event.caused_by,
                Value::private(job, &event.detail),
                event.seal.as_ref(),
                &event.hash,
                payload.map(|payload| &payload.digest),
                payload.map(|payload| payload.bytes.cast_signed()),
                Value::private(job, payload.and_then(|payload| payload.text.as_ref())),
            ],
        )
    }

    pub fn save_detail(&mut self, job: JobId, seq: EventNo, detail: &str) -> Result<()> {
        self.sql.write(
            "UPDATE events SET detail = ?2 WHERE id = ?1",
            params![row_id(job, seq), Value::private(job, detail)],
        )
    }

    pub fn erase_payload(&mut self, job: JobId, seq: EventNo) -> Result<()> {
        self.sql.write("UPDATE events SET payload = NULL WHERE id = ?1", params![row_id(job, seq)])
    }
}
