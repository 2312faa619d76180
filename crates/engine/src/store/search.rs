//! Searches across jobs. They need no index that a call would have to maintain: they narrow the jobs down by
//! their headers, and then read each job's rows, which lie together.

use ledger_core::Result;
use ledger_core::model::*;
use ledger_core::tenant::Principal;

use super::{CallFilter, Jobs, Order, Row, Store, Value, position, row_id};

/// Which jobs a search looks into.
#[derive(Debug, Clone, Default)]
pub struct JobFilter<'a> {
    pub which: Jobs,
    pub first: Option<JobId>,
    pub last: Option<JobId>,
    pub name_prefix: Option<&'a str>,
    pub labels: Option<&'a Labels>,
    pub updated_since: Option<Time>,
    /// Only jobs with an event whose detail may hold this text.
    pub mentions: Option<&'a str>,
}

/// An event's place in the order of time. Events never change, so neither does that order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub at: Time,
    pub job: JobId,
    pub event: EventNo,
}

#[derive(Debug, Clone, Default)]
pub struct EventFilter<'a> {
    pub types: &'a [EventType],
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// Only events whose detail may hold each of these texts.
    pub mentions: Vec<&'a str>,
    /// Only events of such calls.
    pub calls: Option<&'a CallFilter<'a>>,
    /// Only each call's latest attempt or hold. That is found from the call's row, so the other events are not read.
    pub latest_asks: bool,
    /// Only events that are not the first of their call.
    pub repeats: bool,
}

/// An event without its payload, and what a count needs of its call.
pub struct CountedEvent {
    pub job: JobId,
    pub event: Event,
    pub call: Option<CountedCall>,
}

pub struct CountedCall {
    pub tool: String,
    pub status: CallStatus,
    pub effect: Effect,
    pub cost_micros: i64,
}

/// A `WHERE` clause in the making.
#[derive(Default)]
pub(super) struct Conditions<'a> {
    pub sql: String,
    pub values: Vec<Value<'a>>,
}

impl<'a> Conditions<'a> {
    /// The placeholder for that value.
    pub fn bind(&mut self, value: impl Into<Value<'a>>) -> String {
        self.values.push(value.into());
        format!("?{}", self.values.len())
    }

    pub fn require(&mut self, condition: &str) {
        self.sql += if self.sql.is_empty() { "WHERE " } else { " AND " };
        self.sql += condition;
    }

    /// Adds the condition, with the value in place of its `?`, unless the value is absent.
    pub fn given(&mut self, condition: &str, value: impl Into<Value<'a>>) {
        let value = value.into();
        if value != Value::Null {
            let condition = condition.replace('?', &self.bind(value));
            self.require(&condition);
        }
    }

    /// Returns the tables, which name the job `j`, and the column by which the jobs come in order.
    fn on_jobs(&mut self, principal: &Principal, filter: &JobFilter<'a>) -> (&'static str, &'static str) {
        let mut labels = filter.labels.into_iter().flatten();
        let mut from = ("job_headers j", "j.id");
        if let Some((name, value)) = labels.next() {
            // SQLite keeps the order of a CROSS JOIN.
            from = ("labels l CROSS JOIN job_headers j", "l.job_id");
            self.require("j.id = l.job_id");
            self.given("l.name = ?", name);
            self.given("l.value = ?", Value::searchable(value));
        }
        for (name, value) in labels {
            let (name, value) = (self.bind(name), self.bind(Value::searchable(value)));
            self.require(&format!("(SELECT value FROM labels WHERE job_id = j.id AND name = {name}) = {value}"));
        }
        self.on_job_name(principal, "j.job");
        if let Some(prefix) = filter.name_prefix {
            let (first, last) = (self.bind(prefix), self.bind(format!("{prefix}{}", char::MAX)));
            self.require(&format!("j.id IN (SELECT id FROM job_headers WHERE job BETWEEN {first} AND {last})"));
        }
        match filter.which {
            Jobs::All => {}
            Jobs::Running => self.require("j.unsettled = 1 AND j.status = 'running'"),
            Jobs::Unsettled => self.require("j.unsettled = 1"),
        }
        self.given(&format!("{} >= ?", from.1), filter.first);
        self.given(&format!("{} <= ?", from.1), filter.last);
        self.given("j.updated_at >= ?", filter.updated_since);
        self.given(
            "(SELECT m.id FROM events m WHERE m.id > j.id << 32 AND m.id < (j.id + 1) << 32
              AND (m.detail LIKE ? OR m.detail LIKE 'encrypted:%') ORDER BY m.id LIMIT 1) IS NOT NULL",
            filter.mentions.map(loosely),
        );
        from
    }

    /// Returns the tables, which name the event `e`.
    pub(super) fn on_events(
        &mut self,
        principal: &Principal,
        jobs: Option<&JobFilter<'a>>,
        filter: &EventFilter<'a>,
    ) -> String {
        let mut from = "events e".to_owned();
        // The list is made whole for each statement, which would not suit a search that fetches a few jobs at a time.
        self.given(
            "j.id IN (SELECT id FROM job_headers WHERE unsettled = 1
                      UNION ALL SELECT id FROM job_headers WHERE settled_at >= ?)",
            jobs.filter(|jobs| jobs.first.is_none()).and_then(|jobs| jobs.updated_since),
        );
        if let Some(jobs) = jobs.filter(|_| filter.latest_asks) {
            from = format!("{} CROSS JOIN tool_calls c CROSS JOIN {from}", self.on_jobs(principal, jobs).0);
            self.require(match filter.calls.is_some_and(|calls| calls.unfinished) {
                true => "c.job_partition = j.id * 2 + 1",
                false => "c.id > j.id << 32 AND c.id < (j.id + 1) << 32 AND c.id >> 32 = j.id",
            });
            self.require("e.id = ((c.id >> 32) << 32) + c.begin_event");
        } else if let Some(jobs) = jobs {
            from = format!("{} CROSS JOIN {from}", self.on_jobs(principal, jobs).0);
            // The equality is for PostgreSQL, which could otherwise compare every job with every event.
            self.require("e.id > j.id << 32 AND e.id < (j.id + 1) << 32 AND e.id >> 32 = j.id");
        } else {
            self.on_job_id(principal, "e.id >> 32");
        }
        // Spelled out, because only a literal lets the planner use a partial index.
        let types: Vec<_> = filter.types.iter().map(|kind| format!("e.type = '{kind}'")).collect();
        if !types.is_empty() {
            self.require(&format!("({})", types.join(" OR ")));
        }
        self.given("e.at >= ?", filter.since);
        self.given("e.at < ?", filter.until);
        if filter.repeats {
            self.require("e.caused_by IS NOT NULL");
        }
        for text in &filter.mentions {
            self.given("(e.detail LIKE ? OR e.detail LIKE 'encrypted:%')", loosely(text));
        }
        from
    }
}

const CALL_OF_EVENT: &str = "c.id = ((e.id >> 32) << 32) + e.call";

/// A `LIKE` pattern for all JSON that holds the text, however it is escaped, and for some that does not.
fn loosely(text: &str) -> String {
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    format!("%{}%", words.join("%"))
}

impl JobFilter<'_> {
    pub fn only(self, job: JobId) -> Self {
        Self { first: Some(job), last: Some(job), ..self }
    }
}

impl Store<'_> {
    /// Jobs in that order of creation.
    pub fn find_jobs(&mut self, filter: &JobFilter, order: Order, limit: usize) -> Result<Vec<Job>> {
        let mut all = Conditions::default();
        let (from, id) = all.on_jobs(self.principal, filter);
        self.select_jobs(from, all, &format!("{id} {}", order.direction()), limit)
    }

    /// Jobs by their last change, latest first, after `past`. An index has that order for the settled ones only.
    pub fn jobs_by_update(&mut self, filter: &JobFilter, past: Option<Stamp>, limit: usize) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        let parts = [("j.unsettled = 1", "j.updated_at"), ("j.settled_at IS NOT NULL", "j.settled_at")];
        for (part, time) in &parts[..if matches!(filter.which, Jobs::All) { 2 } else { 1 }] {
            let mut all = Conditions::default();
            let (from, _) = all.on_jobs(self.principal, filter);
            all.require(part);
            all.given(&format!("{time} >= ?"), filter.updated_since);
            if let Some(past) = past {
                let (at, id) = (all.bind(past.at), all.bind(past.job));
                all.require(&format!("({time}, j.id) < ({at}, {id})"));
            }
            jobs.extend(self.select_jobs(from, all, &format!("{time} DESC, j.id DESC"), limit)?);
        }
        jobs.sort_by_key(|job| std::cmp::Reverse((job.updated_at, job.id)));
        jobs.truncate(limit);
        Ok(jobs)
    }

    fn select_jobs(&mut self, from: &str, mut all: Conditions, order: &str, limit: usize) -> Result<Vec<Job>> {
        let limit = all.bind(limit);
        let sql = format!(
            "SELECT j.id, j.job, j.status, j.updated_at, j.state, j.unsettled, j.ahead_of_feed FROM {from} {}
             ORDER BY {order} LIMIT {limit}",
            all.sql
        );
        self.all(&sql, &all.values, super::jobs::decode)
    }

    /// The last of those jobs that had begun by that time.
    pub fn last_job_begun_by(&mut self, filter: &JobFilter, time: Time) -> Result<Option<JobId>> {
        let mut all = Conditions::default();
        let (from, id) = all.on_jobs(self.principal, filter);
        all.given("(SELECT at FROM events WHERE id = (j.id << 32) + 1) <= ?", time);
        self.one(&format!("SELECT j.id FROM {from} {} ORDER BY {id} DESC LIMIT 1", all.sql), &all.values, |row| {
            row.take()
        })
    }

    /// A time before `before` since which at least `count` more of those jobs were updated. `None` if there are fewer.
    pub fn update_time(&mut self, filter: &JobFilter, before: Time, count: usize) -> Result<Option<Time>> {
        let mut all = Conditions::default();
        let (from, id) = all.on_jobs(self.principal, filter);
        all.given("j.updated_at < ?", before);
        let count = all.bind(count);
        let sql = format!(
            "SELECT min(updated_at), count(*) - {count}
             FROM (SELECT j.updated_at FROM {from} {} ORDER BY {id} DESC LIMIT {count}) AS latest",
            all.sql
        );
        let found = self.one(&sql, &all.values, |row| Ok((row.take::<Option<Time>>()?, row.take::<i64>()?)))?;
        Ok(found.filter(|&(_, missing)| missing == 0).and_then(|(time, _)| time))
    }

    /// The next events by time after `past`, each with its call. Without `jobs`, no job's header is read.
    pub fn events_by_time(
        &mut self,
        jobs: Option<&JobFilter>,
        filter: &EventFilter,
        (order, past): (Order, Option<Stamp>),
        limit: usize,
    ) -> Result<Vec<(Stamp, Option<CallNo>)>> {
        let mut all = Conditions::default();
        let mut from = all.on_events(self.principal, jobs, filter);
        if let Some(calls) = filter.calls {
            if !filter.latest_asks {
                from += " CROSS JOIN tool_calls c";
                all.require(CALL_OF_EVENT);
            }
            calls.add_to(&mut all);
        }
        if let Some(past) = past {
            let (at, id) = (all.bind(past.at), all.bind(row_id(past.job, past.event)));
            all.require(&format!("(e.at, e.id) {} ({at}, {id})", if order == Order::NewestFirst { "<" } else { ">" }));
        }
        let (direction, limit) = (order.direction(), all.bind(limit));
        let sql = format!(
            "SELECT e.at, e.id, e.call FROM {from} {} ORDER BY e.at {direction}, e.id {direction} LIMIT {limit}",
            all.sql
        );
        self.all(&sql, &all.values, |row| {
            let (at, id) = (row.take()?, row.take::<i64>()?);
            Ok((Stamp { at, job: JobId(id >> 32), event: position(id) }, row.take()?))
        })
    }

    /// Visits the events in the order of their jobs and chains. One whose call does not fit comes without it.
    pub fn each_counted_event(
        &mut self,
        jobs: &JobFilter,
        filter: &EventFilter,
        mut each: impl FnMut(CountedEvent) -> Result<()>,
    ) -> Result<()> {
        let mut of_call = Conditions::default();
        let from = of_call.on_events(self.principal, Some(jobs), filter);
        let of_event = std::mem::take(&mut of_call.sql);
        of_call.require(CALL_OF_EVENT);
        if let Some(calls) = filter.calls {
            calls.add_to(&mut of_call);
        }
        let sql = format!(
            "SELECT e.id, e.type, e.at, e.run, e.call, e.detail, c.tool, c.status, c.effect, c.facts
             FROM {from} LEFT JOIN tool_calls c ON {} {of_event} ORDER BY j.id, e.id",
            of_call.sql.trim_start_matches("WHERE")
        );
        self.sql.read(&sql, &of_call.values, &mut |row| each(decode_counted(row)?).map(|()| true))
    }
}

fn decode_counted(row: &mut Row) -> Result<CountedEvent> {
    #[derive(serde::Deserialize)]
    struct Cost {
        #[serde(default)]
        cost_micros: i64,
    }
    let id = row.take::<i64>()?;
    let event = Event {
        seq: position(id),
        kind: row.take()?,
        at: row.take()?,
        run: row.take()?,
        call: row.take()?,
        detail: row.take_private()?,
        ..Event::default()
    };
    let call = match row.take()? {
        Some(tool) => Some(CountedCall {
            tool,
            status: row.take()?,
            effect: row.take()?,
            cost_micros: row.take_json::<Cost>()?.cost_micros,
        }),
        None => None,
    };
    Ok(CountedEvent { job: JobId(id >> 32), event, call })
}
