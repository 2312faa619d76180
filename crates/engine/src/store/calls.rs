use super::{Row, Store, Value, last_id, params, position, row_id};
use ledger_core::Result;
use ledger_core::model::{Call, CallStatus, Effect, Key, RunNo, Seq, ShortDigest, Time};

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT id, idempotency_key, run_id, run, tool, status, effect, attempt, occurrence, call_id, started_at, \
             finished_at, args_event, begin_event, outcome_event, last_event, facts, fingerprint, notes FROM tool_calls ",
            $rest
        )
    };
}

fn decode(row: &mut Row) -> Result<Call> {
    let call = Call {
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
        notes: row.take_json()?,
        stored_as: None,
    };
    Ok(Call { stored_as: Some((call.status, call.effect)), ..call })
}

/// One index serves both a match by fingerprint and the list of a job's unfinished calls.
fn shelf(job: i64, finished: bool) -> i64 {
    job * 2 + i64::from(!finished)
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Order {
    #[default]
    OldestFirst,
    NewestFirst,
}

/// Which of one job's calls to list.
#[derive(Debug, Clone, Default)]
pub struct CallFilter<'a> {
    pub after: Seq,
    pub through: Option<Seq>,
    pub unfinished: bool,
    pub status: Option<CallStatus>,
    pub tool: Option<&'a str>,
    pub call_id: Option<&'a str>,
    pub call_id_prefix: Option<&'a str>,
    pub effect: Option<Effect>,
    pub writes: bool,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub order: Order,
}

impl Store<'_> {
    pub fn call(&mut self, job: i64, seq: Seq) -> Result<Option<Call>> {
        self.one(select!("WHERE id = ?1"), params![row_id(job, seq)], decode)
    }

    pub fn call_by_key(&mut self, job: i64, key: &Key) -> Result<Option<Call>> {
        if let Some(call) = self.recall(|recent| &mut recent.new_calls, &(job, *key)) {
            return Ok(Some(Call { stored_as: Some((call.status, call.effect)), ..call }));
        }
        let sql = select!("WHERE key_prefix = ?1 AND idempotency_key = ?2 AND id >> 32 = ?3");
        self.one(sql, params![key.prefix(), key.to_string(), job], decode)
    }

    /// The job and key of up to `limit` calls whose keys lie between these two.
    pub fn keys_between(&mut self, low: &Key, high: &Key, limit: usize) -> Result<Vec<(i64, Key)>> {
        let sql = "SELECT id >> 32, idempotency_key FROM tool_calls
                   WHERE key_prefix BETWEEN ?1 AND ?2 AND idempotency_key BETWEEN ?3 AND ?4 LIMIT ?5";
        let bounds = params![low.prefix(), high.prefix(), low.to_string(), high.to_string(), limit];
        self.all(sql, bounds, |row| Ok((row.take()?, row.take()?)))
    }

    /// The highest occurrence number among the newest calls with that fingerprint, if there is any.
    pub fn last_occurrence(&mut self, job: i64, fingerprint: &ShortDigest) -> Result<Option<u32>> {
        let sql = "SELECT (SELECT occurrence FROM tool_calls WHERE shelf = ?1 AND fingerprint = ?3 ORDER BY id DESC LIMIT 1),
                          (SELECT occurrence FROM tool_calls WHERE shelf = ?2 AND fingerprint = ?3 ORDER BY id DESC LIMIT 1)";
        let highest = |row: &mut Row| Ok(row.take::<Option<u32>>()?.max(row.take()?));
        Ok(self.one(sql, params![shelf(job, true), shelf(job, false), fingerprint], highest)?.flatten())
    }

    /// The latest call with that fingerprint that succeeded.
    pub fn last_success(&mut self, job: i64, fingerprint: &ShortDigest) -> Result<Option<Seq>> {
        let sql = "SELECT id FROM tool_calls WHERE shelf = ?1 AND fingerprint = ?2 AND status = 'succeeded' ORDER BY id DESC LIMIT 1";
        self.one(sql, params![shelf(job, true), fingerprint], |row| row.take().map(position))
    }

    /// Unfinished calls with that fingerprint, but for those that `except_run` is executing.
    pub fn unfinished_twins(&mut self, job: i64, fingerprint: &ShortDigest, except_run: RunNo) -> Result<Vec<Call>> {
        let sql =
            select!("WHERE shelf = ?1 AND fingerprint = ?2 AND NOT (status = 'running' AND run = ?3) ORDER BY id");
        self.all(sql, params![shelf(job, false), fingerprint, except_run], decode)
    }

    pub fn finished_twins(
        &mut self,
        job: i64,
        fingerprint: &ShortDigest,
        after: Seq,
        limit: usize,
    ) -> Result<Vec<Call>> {
        let sql = select!("WHERE shelf = ?1 AND fingerprint = ?2 AND id > ?3 ORDER BY id LIMIT ?4");
        self.all(sql, params![shelf(job, true), fingerprint, row_id(job, after), limit], decode)
    }

    pub fn calls(&mut self, job: i64, filter: &CallFilter, limit: usize) -> Result<Vec<Call>> {
        let mut values =
            vec![Value::from(row_id(job, filter.after)), row_id(job, filter.through.unwrap_or(Seq::MAX)).into()];
        // Adding zero keeps the planner from walking the whole job in id order when an index knows better.
        let id = if filter.unfinished { "id + 0" } else { "id" };
        let mut sql = format!(select!("WHERE {id} > ?1 AND {id} <= ?2"), id = id);
        let conditions = [
            ("shelf =", Value::from(filter.unfinished.then(|| shelf(job, false)))),
            ("tool =", filter.tool.into()),
            ("call_id =", filter.call_id.into()),
            ("call_id >=", filter.call_id_prefix.into()),
            ("call_id <=", filter.call_id_prefix.map(|prefix| format!("{prefix}{}", char::MAX)).into()),
            ("effect =", filter.effect.into()),
            ("started_at >=", filter.since.into()),
            ("started_at <", filter.until.into()),
        ];
        for (condition, value) in conditions.into_iter().filter(|(_, value)| !matches!(value, Value::Null)) {
            values.push(value);
            sql += &format!(" AND {condition} ?{}", values.len());
        }
        // Spelled out, because only a literal lets the planner use a partial index.
        if let Some(status) = filter.status {
            sql += &format!(" AND status = '{status}'");
        }
        if filter.writes {
            sql += " AND effect IN ('write', 'once')";
        }
        values.push(limit.into());
        let direction = if filter.order == Order::NewestFirst { "DESC" } else { "ASC" };
        sql += &format!(" ORDER BY {id} {direction} LIMIT ?{}", values.len());
        self.all(&sql, &values, decode)
    }

    /// The positions that hold a call, even an unreadable one, with its key as stored.
    pub fn call_keys_between(&mut self, job: i64, after: Seq, through: Seq) -> Result<Vec<(Seq, String)>> {
        let sql = "SELECT id, idempotency_key FROM tool_calls WHERE id > ?1 AND id <= ?2 ORDER BY id";
        self.all(sql, params![row_id(job, after), row_id(job, through)], |row| Ok((position(row.take()?), row.take()?)))
    }

    pub fn last_event_of_call(&mut self, job: i64, seq: Seq) -> Result<Option<i64>> {
        self.one("SELECT CAST(last_event AS BIGINT) FROM tool_calls WHERE id = ?1", params![row_id(job, seq)], |row| {
            row.take()
        })
    }

    /// Whether the columns that are derived for the indexes agree with the call.
    pub fn is_indexed(&mut self, job: i64, call: &Call) -> Result<bool> {
        let sql = "SELECT id FROM tool_calls WHERE id = ?1 AND shelf = ?2 AND key_prefix = ?3";
        let values = params![row_id(job, call.seq), shelf(job, call.status.is_finished()), call.key.prefix()];
        Ok(self.one(sql, values, |row| row.take::<i64>())?.is_some())
    }

    /// The latest event that began a call which is neither a read nor a failure.
    pub fn last_begin_with_effect(&mut self, job: i64, after: Seq) -> Result<Option<Seq>> {
        let sql = "SELECT max(begin_event) FROM tool_calls WHERE id > ?1 AND id <= ?2 AND effect <> 'read' AND status <> 'failed'";
        Ok(self.one(sql, params![row_id(job, after), last_id(job)], |row| row.take())?.flatten())
    }

    pub fn save_call(&mut self, job: i64, call: &Call) -> Result<()> {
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
            Value::json(&call.facts),
            Value::json(&call.notes),
            shelf(job, call.status.is_finished()),
            &call.fingerprint,
            call.key.to_string(),
            call.key.prefix(),
            &call.tool,
            call.occurrence,
        ];
        if call.stored_as.is_some() {
            self.forget(|recent| &mut recent.new_calls, &(job, call.key));
            let sql =
                "UPDATE tool_calls SET run_id = ?2, run = ?3, status = ?4, effect = ?5, attempt = ?6, call_id = ?7,
                       started_at = ?8, finished_at = ?9, args_event = ?10, begin_event = ?11, outcome_event = ?12,
                       last_event = ?13, facts = ?14, notes = ?15, shelf = ?16 WHERE id = ?1";
            return self.sql.write(sql, &values[..16]);
        }
        self.remember(|recent| &mut recent.new_calls, (job, call.key), call);
        let sql = "INSERT INTO tool_calls (id, run_id, run, status, effect, attempt, call_id, started_at, finished_at,
                   args_event, begin_event, outcome_event, last_event, facts, notes, shelf, fingerprint, idempotency_key,
                   key_prefix, tool, occurrence)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19, ?20, ?21)";
        self.sql.write(sql, values)
    }

    pub fn save_call_notes(&mut self, job: i64, call: &Call) -> Result<()> {
        self.forget(|recent| &mut recent.new_calls, &(job, call.key));
        self.sql.write(
            "UPDATE tool_calls SET notes = ?2 WHERE id = ?1",
            params![row_id(job, call.seq), Value::json(&call.notes)],
        )
    }

    pub fn save_fingerprint(&mut self, job: i64, seq: Seq, fingerprint: &ShortDigest) -> Result<()> {
        self.forget_all(|recent| &mut recent.new_calls);
        self.sql.write("UPDATE tool_calls SET fingerprint = ?2 WHERE id = ?1", params![row_id(job, seq), fingerprint])
    }

    pub fn remove_call(&mut self, job: i64, seq: Seq) -> Result<()> {
        self.forget_all(|recent| &mut recent.new_calls);
        self.sql.write("DELETE FROM tool_calls WHERE id = ?1", params![row_id(job, seq)])
    }
}
