use super::cipher::indexed_part;
use super::format::{CallRecord, UnsealedCallFields};
use super::search::Conditions;
use super::statement::{lookup, statements};
use super::{Lookup, Row, Statement, Store, Value, last_id, params, position, row_id};
use ledger_core::Result;
use ledger_core::model::*;

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT id, idempotency_key, run_id, run, tool, status, effect, attempt, occurrence, call_id, started_at, \
             finished_at, args_event, begin_event, outcome_event, last_event, facts, fingerprint, parent, notes FROM tool_calls ",
            $rest
        )
    };
}

pub(super) use select;

/// In the order of `save_call`'s values: the id, then what an update writes, then what only an insert does.
const COLUMNS: [&str; 23] = [
    "id",
    "run_id",
    "run",
    "status",
    "effect",
    "attempt",
    "call_id",
    "started_at",
    "finished_at",
    "args_event",
    "begin_event",
    "outcome_event",
    "last_event",
    "facts",
    "notes",
    "job_partition",
    "unproven",
    "fingerprint",
    "parent",
    "idempotency_key",
    "key_prefix",
    "tool",
    "occurrence",
];
const END_OF_UPDATED: usize = 17;

statements! {
    BY_KEY = Statement::select(select!("WHERE key_prefix = ?1 AND idempotency_key = ?2 AND id >> 32 = ?3"));
    LAST_OCCURRENCES = Statement::select(
        "SELECT (SELECT occurrence FROM tool_calls WHERE job_partition = ?1 AND fingerprint = ?3
                 ORDER BY id DESC LIMIT 1) AS finished,
                (SELECT occurrence FROM tool_calls WHERE job_partition = ?2 AND fingerprint = ?3
                 ORDER BY id DESC LIMIT 1) AS unfinished",
    );
    UNFINISHED_TWINS = Statement::select(select!(
        "WHERE job_partition = ?1 AND fingerprint = ?2 AND NOT (status = 'running' AND run = ?3) ORDER BY id"
    ));
    FINISHED_TWINS =
        Statement::select(select!("WHERE job_partition = ?1 AND fingerprint = ?2 AND id > ?3 ORDER BY id LIMIT ?4"));
    INSERT = Statement::insert("tool_calls", &COLUMNS);
    UPDATE = Statement::update("tool_calls", &COLUMNS[1..END_OF_UPDATED]);
    UPDATE_NOTES = Statement::update("tool_calls", &["notes"]);
}

impl<'a> Lookup<'a> {
    pub fn call_by_key(job: JobId, key: &Key) -> Self {
        lookup!(BY_KEY, Value::key_prefix(key), Value::key(key), job)
    }

    pub fn twins(job: JobId, fingerprint: &'a ShortDigest) -> Self {
        lookup!(LAST_OCCURRENCES, job_partition(job, true), job_partition(job, false), fingerprint)
    }

    pub fn unfinished_twins(job: JobId, fingerprint: &'a ShortDigest, except_run: RunNo) -> Self {
        lookup!(UNFINISHED_TWINS, job_partition(job, false), fingerprint, except_run)
    }

    pub fn finished_twins(job: JobId, fingerprint: &'a ShortDigest, after: CallNo, limit: usize) -> Self {
        lookup!(FINISHED_TWINS, job_partition(job, true), fingerprint, row_id(job, after), limit)
    }
}

pub(super) fn decode(row: &mut Row) -> Result<Call> {
    decode_record(row).map(Call::from)
}

fn decode_record(row: &mut Row) -> Result<CallRecord> {
    Ok(CallRecord {
        seq: position(row.take()?),
        key: row.take()?,
        run_id: row.take()?,
        run: row.take()?,
        tool: row.take()?,
        status: row.take()?,
        effect: row.take()?,
        attempt: row.take()?,
        occurrence: row.take()?,
        call_id: row.take()?,
        started_at: row.take()?,
        finished_at: row.take()?,
        args_event: row.take()?,
        begin_event: row.take()?,
        outcome_event: row.take()?,
        last_event: row.take()?,
        facts: row.take_json()?,
        fingerprint: row.take()?,
        parent: row.take::<Option<i64>>()?.map(position),
        notes: row.take_json()?,
    })
}

/// One index serves both a match by fingerprint and the list of a job's unfinished calls.
fn job_partition(job: JobId, finished: bool) -> i64 {
    job.0 * 2 + i64::from(!finished)
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Order {
    #[default]
    OldestFirst,
    NewestFirst,
}

impl Order {
    pub(super) fn direction(self) -> &'static str {
        if self == Self::NewestFirst { "DESC" } else { "ASC" }
    }
}

/// Which of one job's calls to list.
#[derive(Debug, Clone, Default)]
pub struct CallFilter<'a> {
    pub after: CallNo,
    pub through: Option<CallNo>,
    pub unfinished: bool,
    pub status: Option<CallStatus>,
    pub tool: Option<&'a str>,
    pub call_id: Option<&'a str>,
    pub call_id_prefix: Option<&'a str>,
    pub effect: Option<Effect>,
    pub writes: bool,
    pub unproven: bool,
    /// These two leave out only the calls whose rows show that nothing happened to them in that time.
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub order: Order,
}

/// What one look at the index tells of the calls with a fingerprint.
#[derive(Clone, Copy)]
pub struct Twins {
    /// The highest number among the newest.
    pub last_occurrence: u32,
    pub any_unfinished: bool,
}

pub struct CallText<'a> {
    /// Its tool, `call_id`, facts, arguments and outcome.
    pub parts: [&'a str; 5],
    /// No value is erased, or has its rest elsewhere.
    pub is_whole: bool,
}

impl<'a> CallFilter<'a> {
    /// All of a statement that follows its tables.
    fn clauses(&self, job: JobId, limit: usize) -> (String, Vec<Value<'a>>) {
        let mut all = Conditions::default();
        // Adding zero keeps the planner from walking the whole job in id order when an index knows better.
        let id = if self.unfinished { "c.id + 0" } else { "c.id" };
        all.given(&format!("{id} > ?"), row_id(job, self.after));
        all.given(&format!("{id} <= ?"), row_id(job, self.through.unwrap_or(CallNo::MAX)));
        all.given("job_partition = ?", self.unfinished.then(|| job_partition(job, false)));
        self.add_to(&mut all);
        let limit = all.bind(limit);
        (format!("{} ORDER BY {id} {} LIMIT {limit}", all.sql, self.order.direction()), all.values)
    }

    /// The conditions that hold in any job, on a row named `c`.
    pub(super) fn add_to(&self, all: &mut Conditions<'a>) {
        const DECIDED: &str = r#"c.facts LIKE '%"decision":%' OR c.facts NOT LIKE '{%'"#;
        all.given("c.tool = ?", self.tool);
        all.given("c.call_id = ?", self.call_id);
        all.given("c.call_id >= ?", self.call_id_prefix);
        all.given("c.call_id <= ?", self.call_id_prefix.map(|prefix| format!("{prefix}{}", char::MAX)));
        all.given("c.effect = ?", self.effect);
        if self.since.is_some() || self.until.is_some() {
            all.given(&format!("(c.started_at >= ? OR {DECIDED})"), self.since);
            all.given(&format!("(c.started_at < ? OR c.attempt > 1 OR {DECIDED})"), self.until);
        }
        // Spelled out, because only a literal lets the planner use a partial index.
        if let Some(status) = self.status {
            all.require(&format!("c.status = '{status}'"));
        }
        if self.unfinished {
            all.require("c.job_partition % 2 = 1");
        }
        if self.writes {
            all.require("c.effect IN ('write', 'once')");
        }
        if self.unproven {
            all.require("c.status = 'failed' AND c.unproven = 1");
        }
    }
}

impl Store<'_> {
    pub fn call(&mut self, job: JobId, seq: CallNo) -> Result<Option<Call>> {
        self.one(select!("WHERE id = ?1"), params![row_id(job, seq)], decode)
    }

    /// The row as it is stored, which is what its seal covers.
    pub fn call_record(&mut self, job: JobId, seq: CallNo) -> Result<Option<CallRecord>> {
        self.one(select!("WHERE id = ?1"), params![row_id(job, seq)], decode_record)
    }

    pub fn call_records(&mut self, job: JobId, after: CallNo, limit: usize) -> Result<Vec<CallRecord>> {
        let sql = select!("WHERE id > ?1 AND id <= ?2 ORDER BY id LIMIT ?3");
        self.all(sql, params![row_id(job, after), last_id(job), limit], decode_record)
    }

    /// The calls that were made inside that one.
    pub fn children(&mut self, job: JobId, parent: CallNo) -> Result<Vec<Call>> {
        self.all(select!("WHERE parent = ?1 AND parent IS NOT NULL"), params![row_id(job, parent)], decode)
    }

    pub fn call_by_key(&mut self, job: JobId, key: &Key) -> Result<Option<Call>> {
        self.look_up(Lookup::call_by_key(job, key), decode)
    }

    /// The job and key of up to `limit` calls whose keys lie between these two.
    pub fn keys_between(&mut self, low: &Key, high: &Key, limit: usize) -> Result<Vec<(JobId, Key)>> {
        if self.is_encrypted() {
            return self.encrypted_keys_between(low, high, limit);
        }
        let bounds = params![low.prefix(), high.prefix(), low.to_string(), high.to_string(), limit];
        let (reached, bounds) = self.and_reached("tool_calls.id >> 32", bounds);
        let sql = format!(
            "SELECT id >> 32, idempotency_key FROM tool_calls
             WHERE key_prefix BETWEEN ?1 AND ?2 AND idempotency_key BETWEEN ?3 AND ?4{reached} LIMIT ?5"
        );
        self.all(&sql, &bounds, |row| Ok((row.take()?, row.take()?)))
    }

    /// Their stored form has no order. The index serves a prefix of 8 digits or more.
    fn encrypted_keys_between(&mut self, low: &Key, high: &Key, limit: usize) -> Result<Vec<(JobId, Key)>> {
        let (mut all, mut found) = (Conditions::default(), Vec::new());
        all.given(
            "key_prefix = ?",
            (indexed_part(low.prefix()) == indexed_part(high.prefix())).then(|| Value::key_prefix(low)),
        );
        all.on_job_id(self.principal, "tool_calls.id >> 32");
        self.sql.read(
            &format!("SELECT id >> 32, idempotency_key FROM tool_calls {}", all.sql),
            &all.values,
            &mut |row| {
                let (job, key) = (row.take()?, row.take()?);
                found.extend((low..=high).contains(&&key).then_some((job, key)));
                Ok(found.len() < limit)
            },
        )?;
        Ok(found)
    }

    /// `None` if no call has that fingerprint.
    pub fn twins(&mut self, job: JobId, fingerprint: &ShortDigest) -> Result<Option<Twins>> {
        let decode = |row: &mut Row| {
            let (finished, unfinished): (Option<u32>, Option<u32>) = (row.take()?, row.take()?);
            let any_unfinished = unfinished.is_some();
            Ok(finished.max(unfinished).map(|last_occurrence| Twins { last_occurrence, any_unfinished }))
        };
        Ok(self.look_up(Lookup::twins(job, fingerprint), decode)?.flatten())
    }

    /// The position of the latest call with that fingerprint that succeeded.
    pub fn last_success(&mut self, job: JobId, fingerprint: &ShortDigest) -> Result<Option<CallNo>> {
        let sql = "SELECT id FROM tool_calls WHERE job_partition = ?1 AND fingerprint = ?2 AND status = 'succeeded'
               ORDER BY id DESC LIMIT 1";
        self.one(sql, params![job_partition(job, true), fingerprint], |row| row.take().map(position))
    }

    /// The failures with that fingerprint that may have acted.
    pub fn unproven_twins(&mut self, job: JobId, fingerprint: &ShortDigest) -> Result<Vec<Call>> {
        self.all(
            select!("WHERE fingerprint = ?1 AND unproven = 1 AND id >> 32 = ?2"),
            params![fingerprint, job],
            decode,
        )
    }

    /// Unfinished calls with that fingerprint, but for those that `except_run` is executing.
    pub fn unfinished_twins(&mut self, job: JobId, fingerprint: &ShortDigest, except_run: RunNo) -> Result<Vec<Call>> {
        self.look_up_all(Lookup::unfinished_twins(job, fingerprint, except_run), decode)
    }

    pub fn finished_twins(
        &mut self,
        job: JobId,
        fingerprint: &ShortDigest,
        after: CallNo,
        limit: usize,
    ) -> Result<Vec<Call>> {
        self.look_up_all(Lookup::finished_twins(job, fingerprint, after, limit), decode)
    }

    pub fn calls(&mut self, job: JobId, filter: &CallFilter, limit: usize) -> Result<Vec<Call>> {
        if filter.through.is_some_and(|through| through <= filter.after) {
            return Ok(Vec::new());
        }
        let (clauses, values) = filter.clauses(job, limit);
        self.all(&format!(select!("c {}"), clauses), &values, decode)
    }

    /// Visits the stored text of the calls that [`Store::calls`] would list, without decoding them.
    pub fn each_call_text(
        &mut self,
        job: JobId,
        filter: &CallFilter,
        limit: usize,
        mut each: impl FnMut(CallNo, CallText),
    ) -> Result<()> {
        let (clauses, values) = filter.clauses(job, limit);
        let sql = format!(
            "SELECT c.id, c.tool, c.call_id, c.facts, a.payload, o.payload, coalesce(a.payload_bytes, 0), coalesce(o.payload_bytes, 0)
             FROM tool_calls c LEFT JOIN events a ON a.id = ((c.id >> 32) << 32) + c.args_event
             LEFT JOIN events o ON o.id = ((c.id >> 32) << 32) + c.outcome_event {clauses}"
        );
        self.sql.read(&sql, &values, &mut |row| {
            let seq = position(row.take()?);
            let values =
                [row.take_any()?, row.take_any()?, row.take_restored()?, row.take_restored()?, row.take_restored()?];
            let parts = values.each_ref().map(|value| if let Value::Text(text) = value { &**text } else { "" });
            let is_whole = parts[3].len() as u64 == row.take::<u64>()? && parts[4].len() as u64 == row.take::<u64>()?;
            each(seq, CallText { parts, is_whole });
            Ok(true)
        })
    }

    /// The position, tool and effect of the latest writes that succeeded, newest first.
    pub fn latest_writes(&mut self, job: JobId, after: CallNo, limit: usize) -> Result<Vec<(CallNo, String, Effect)>> {
        let sql = "SELECT id, tool, effect FROM tool_calls WHERE id > ?1 AND id <= ?2
                   AND status = 'succeeded' AND effect IN ('write', 'once') ORDER BY id DESC LIMIT ?3";
        self.all(sql, params![row_id(job, after), last_id(job), limit], |row| {
            Ok((position(row.take()?), row.take()?, row.take()?))
        })
    }

    /// The positions that hold a call, even an unreadable one, with its key as stored.
    pub fn call_keys_between(&mut self, job: JobId, after: CallNo, through: CallNo) -> Result<Vec<(CallNo, String)>> {
        let sql = "SELECT id, idempotency_key FROM tool_calls WHERE id > ?1 AND id <= ?2 ORDER BY id";
        self.all(sql, params![row_id(job, after), row_id(job, through)], |row| {
            Ok((position(row.take()?), super::Column::decode(row.take_restored_digest()?).unwrap_or_default()))
        })
    }

    pub fn last_event_of_call(&mut self, job: JobId, seq: CallNo) -> Result<Option<i64>> {
        self.one("SELECT CAST(last_event AS BIGINT) FROM tool_calls WHERE id = ?1", params![row_id(job, seq)], |row| {
            row.take()
        })
    }

    /// Whether the columns that are derived for the indexes agree with the call.
    pub fn is_indexed(&mut self, job: JobId, call: &CallRecord) -> Result<bool> {
        let sql =
            "SELECT id FROM tool_calls WHERE id = ?1 AND job_partition = ?2 AND key_prefix = ?3 AND unproven = ?4";
        let values = params![
            row_id(job, call.seq),
            job_partition(job, call.status.is_finished()),
            Value::key_prefix(&call.key),
            call.is_unproven()
        ];
        Ok(self.one(sql, values, |row| row.take::<i64>())?.is_some())
    }

    /// The latest event that began a call which is neither a read, a proven failure, nor [routine](Call::is_routine).
    pub fn last_begin_with_effect(&mut self, job: JobId, after: CallNo) -> Result<Option<EventNo>> {
        let sql = "SELECT max(begin_event) FROM tool_calls WHERE id > ?1 AND id <= ?2
                   AND effect <> 'read' AND (status <> 'failed' OR unproven = 1) AND occurrence = 0";
        let mut last: Option<EventNo> =
            self.one(sql, params![row_id(job, after), last_id(job)], |row| row.take())?.flatten();
        // Only a repeat can be routine, and only its private columns show whether it is.
        let sql = select!(
            "WHERE id > ?1 AND id <= ?2 AND effect <> 'read' AND (status <> 'failed' OR unproven = 1)
             AND begin_event > ?3 ORDER BY begin_event DESC"
        );
        self.sql.read(sql, params![row_id(job, after), last_id(job), last.unwrap_or_default()], &mut |row| {
            let call = decode(row)?;
            last = if call.is_routine() { last } else { Some(call.begin_event) };
            Ok(call.is_routine())
        })?;
        Ok(last)
    }

    pub fn save_call(&mut self, job: JobId, call: &CallRecord, is_new: bool) -> Result<()> {
        let values = params![
            row_id(job, call.seq),
            &call.run_id,
            call.run,
            call.status,
            call.effect,
            call.attempt,
            call.call_id.as_ref(),
            call.started_at,
            call.finished_at,
            call.args_event,
            call.begin_event,
            call.outcome_event,
            call.last_event,
            Value::json(job, &call.facts),
            Value::json(job, &call.notes),
            job_partition(job, call.status.is_finished()),
            call.is_unproven(),
            &call.fingerprint,
            call.parent.map(|parent| row_id(job, parent)),
            Value::key(&call.key),
            Value::key_prefix(&call.key),
            &call.tool,
            call.occurrence,
        ];
        if is_new { self.sql.execute(&INSERT, values) } else { self.sql.execute(&UPDATE, &values[..END_OF_UPDATED]) }
    }

    /// Saves what changes without an event.
    pub fn save_working_state(&mut self, job: JobId, call: &Call) -> Result<()> {
        self.sql
            .execute(&UPDATE_NOTES, params![row_id(job, call.seq), Value::json(job, &UnsealedCallFields::from(call))])
    }

    pub fn save_fingerprint(&mut self, job: JobId, seq: CallNo, fingerprint: &ShortDigest) -> Result<()> {
        self.sql.write("UPDATE tool_calls SET fingerprint = ?2 WHERE id = ?1", params![row_id(job, seq), fingerprint])
    }

    pub fn save_parent(&mut self, job: JobId, seq: CallNo, parent: Option<CallNo>) -> Result<()> {
        let parent = parent.map(|parent| row_id(job, parent));
        self.sql.write("UPDATE tool_calls SET parent = ?2 WHERE id = ?1", params![row_id(job, seq), parent])
    }

    pub fn remove_call(&mut self, job: JobId, seq: CallNo) -> Result<()> {
        self.sql.write("DELETE FROM tool_calls WHERE id = ?1", params![row_id(job, seq)])
    }
}
