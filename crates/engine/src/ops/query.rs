//! `call.query`.

use super::filters::{EXAMINED_PER_PAGE, ToolPattern, Window};
use super::scroll::{Hit, Scroll};
use super::views::Showing;
use super::{OpenJob, Target, Transaction, bad_cursor, check_label, check_name_if_given, page_size, text_search};
use crate::store::{CallFilter, EventFilter, JobFilter, Jobs, Order, Stamp};
use ledger_core::Result;
use ledger_core::limits::PAGE_BYTES;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::render::text::needle;
use ledger_core::rules::warning;

const JOBS_PER_FETCH: usize = 64;

/// What a query asks of a call.
pub(super) struct Criteria<'a> {
    pub query: &'a CallQuery,
    pub jobs: JobFilter<'a>,
    /// What the call's row can tell.
    pub columns: CallFilter<'a>,
    pub tool: ToolPattern<'a>,
    pub window: Window<'a>,
    run: Option<RunNo>,
    needle: Option<String>,
}

/// One page in the making.
struct Search<'a> {
    criteria: Criteria<'a>,
    limit: usize,
    examined: usize,
    bytes: usize,
    page: CallPage,
}

pub(super) fn call_query(op: &CallQuery, tx: &mut Transaction) -> Result<CallPage> {
    let limit = page_size(op.limit)?;
    let Some(criteria) = Criteria::new(op, tx)? else { return Ok(CallPage::default()) };
    let mut search = Search { criteria, limit, examined: 0, bytes: 0, page: CallPage::default() };
    if op.newest_first && op.job.is_none() && op.run_id.is_none() {
        search.by_time(tx)?;
    } else {
        search.job_by_job(tx)?;
    }
    Ok(search.page)
}

impl<'a> Criteria<'a> {
    /// `None` if the query names a job or a run that does not exist.
    pub fn new(op: &'a CallQuery, tx: &mut Transaction) -> Result<Option<Self>> {
        check_label("text", op.text.as_ref())?;
        check_name_if_given("call_id", op.call_id.as_ref())?;
        check_name_if_given("call_id_prefix", op.call_id_prefix.as_ref())?;
        let tool = ToolPattern::new(op.tool.as_ref())?;
        let window = Window::new(tx, op.since.as_ref(), op.until.as_ref(), op.actor.as_ref())?;
        let columns = CallFilter {
            unfinished: op.unfinished || op.status.is_some_and(|status| !status.is_finished()),
            status: op.status.filter(|status| status.is_finished()),
            tool: tool.name(),
            call_id: op.call_id.as_deref(),
            call_id_prefix: op.call_id_prefix.as_deref(),
            effect: op.effect,
            writes: op.writes,
            unproven: op.unproven,
            ..CallFilter::default()
        };
        let which = match (op.open_jobs, columns.unfinished) {
            (true, _) => Jobs::Running,
            (_, true) => Jobs::Unsettled,
            _ => Jobs::All,
        };
        let mut jobs = JobFilter { which, ..tx.job_filter(&op.labels, window)? };
        let mut run = None;
        if let Some(target) = op.run_id.as_deref().map(Target::Run).or(op.job.as_deref().map(Target::Job)) {
            let job = tx.job_if_any(target)?.filter(|job| op.job.as_ref().is_none_or(|name| *name == job.name));
            let Some(job) = job else { return Ok(None) };
            jobs = jobs.only(job.id);
            run = op.run_id.as_ref().map(|run_id| tx.store.run_by_id(run_id)).transpose()?.flatten().map(|run| run.no);
        }
        let needle = op.text.as_deref().map(needle);
        Ok(Some(Self { query: op, jobs, columns, tool, window, run, needle }))
    }

    /// Whether the job's header leaves it possible that any call fits.
    fn may_fit(&self, tx: &mut Transaction, job: &Job) -> Result<bool> {
        let counts = job.state.lineage.counts.plus(job.state.earlier_counts);
        let has_status = |status| counts.of(status) > 0 || status == CallStatus::InDoubt && counts.running > 0;
        let by_header = self.query.status.is_none_or(has_status)
            && (!self.query.unproven || counts.failed > 0)
            && (!self.query.unfinished || counts.unfinished() > 0)
            && (self.query.workspace.is_none() || self.query.workspace == job.state.workspace)
            && self.query.effect.is_none_or(|effect| job.state.effects.contains(&effect));
        Ok(match &self.tool {
            ToolPattern::Name(tool) if by_header => tx.store.narrowing(job.id, tool)?.is_some(),
            ToolPattern::Glob(glob) if by_header => {
                tx.store.narrowings(job.id)?.iter().any(|(tool, _)| glob.matches(tool))
            }
            _ => by_header,
        })
    }

    /// Whether [`Criteria::fits`] needs more of a call than its tool and its status.
    pub fn needs_whole_call(&self) -> bool {
        self.run.is_some()
            || self.needle.is_some()
            || self.query.current_lineage
            || self.query.lost
            || self.query.workspace.is_some()
    }

    /// A model's reply counts as a success, and fits no question that only a tool's call can answer.
    pub fn admits_reply(&self, reply: &Event) -> bool {
        let CallQuery { call_id, call_id_prefix, text, effect, status, writes, unproven, workspace, .. } = self.query;
        [call_id, call_id_prefix, text, workspace].iter().all(|given| given.is_none())
            && !(effect.is_some() || *writes || *unproven || self.query.unfinished || self.query.lost)
            && status.is_none_or(|status| status == CallStatus::Succeeded)
            && self.run.is_none_or(|run| run == reply.run)
    }

    /// All but the columns and the window.
    pub fn fits(&self, open: &mut OpenJob, call: &Call) -> Result<bool> {
        let by_row = self.query.status.is_none_or(|status| open.call_status(call) == status)
            && self.tool.matches(&call.tool)
            && (self.query.workspace.is_none() || self.query.workspace == open.job.state.workspace)
            && (!self.query.lost || warning::is_due(call, Style::Continue, None, &open.memory()))
            && (!self.query.current_lineage || call.seq > open.lineage().calls_before)
            && self.run.is_none_or(|run| call.run == run || call.marks.made_in(Mark::Executed, run));
        let Some(needle) = self.needle.as_ref().filter(|_| by_row) else { return Ok(by_row) };
        text_search::holds(open, call, needle)
    }

    fn is_in_window(&self, open: &mut OpenJob, call: &Call) -> Result<bool> {
        Ok(self.window.actor.is_none() && self.window.holds(call.started_at)
            || self.latest_in_window(open, call, None)?.is_some())
    }

    /// Whether every call that fits stands at its latest attempt or hold, so that the calls' rows find them all.
    /// One that was asked for again after the horizon or the window stands at an earlier event.
    fn places_calls_at_latest_ask(&self, tx: &mut Transaction, horizon: Option<Stamp>) -> Result<bool> {
        if self.window.actor.is_some() {
            return Ok(false);
        }
        let until = self.window.until.map(|at| Stamp { at, job: JobId(0), event: EventNo::NONE });
        let Some(end) = horizon.into_iter().chain(until).min() else { return Ok(true) };
        let jobs = JobFilter { updated_since: Some(end.at), ..self.jobs.clone() };
        let asks =
            EventFilter { calls: Some(&self.columns), latest_asks: true, repeats: true, ..EventFilter::default() };
        Ok(tx.store.events_by_time(Some(&jobs), &asks, (Order::OldestFirst, Some(end)), 1)?.is_empty())
    }

    /// The call that stands at that event, if it fits. It may have changed since an earlier page's search found it.
    fn call_at(&self, open: &mut OpenJob, (stamp, seq): Hit, horizon: Stamp) -> Result<Option<Call>> {
        let Some(seq) = seq else { return Ok(None) };
        // With `unfinished`, the store would walk all such calls of the job.
        let only_it =
            CallFilter { after: seq.previous(), through: Some(seq), unfinished: false, ..self.columns.clone() };
        let Some(call) = open.store.calls(open.job.id, &only_it, 1)?.pop() else { return Ok(None) };
        let stands_here = self.window.actor.is_none() && call.begin_event == stamp.event
            || self.latest_in_window(open, &call, Some(horizon))? == Some(stamp.event);
        let is_ruled_out = self.columns.unfinished && call.status().is_finished();
        Ok((stands_here && !is_ruled_out && self.fits(open, &call)?).then_some(call))
    }

    /// The call's latest event that puts it into the window, of those up to the horizon.
    fn latest_in_window(&self, open: &mut OpenJob, call: &Call, horizon: Option<Stamp>) -> Result<Option<EventNo>> {
        let (job, mut events) = (open.job.id, Vec::new());
        open.walk_history(call, |event| {
            let is_known = horizon.is_none_or(|horizon| Stamp { at: event.at, job, event: event.seq } <= horizon);
            if is_known && self.window.event_types().contains(&event.kind) && self.window.holds(event.at) {
                events.push(event);
            }
            Ok(events.is_empty() || self.window.actor.is_some())
        })?;
        for event in events {
            if self.window.actor.is_none() || open.actor_of(&event)?.is_some_and(|actor| self.window.admits(&actor)) {
                return Ok(Some(event.seq));
            }
        }
        Ok(None)
    }
}

/// Searches back through time. No job that was last updated before a given time has an event after it, so it reads
/// the few latest jobs first, and then ever more.
struct Descent<'a> {
    jobs: JobFilter<'a>,
    latest_asks: bool,
    /// The next search takes in so many of the jobs that were last updated before this time.
    before: Time,
    job_count: usize,
}

impl<'a> Descent<'a> {
    fn new(
        tx: &mut Transaction,
        criteria: &Criteria<'a>,
        horizon: Option<Stamp>,
        past: Option<Stamp>,
        wanted: usize,
    ) -> Result<Self> {
        let (jobs, latest_asks) = (criteria.jobs.clone(), criteria.places_calls_at_latest_ask(tx, horizon)?);
        let Some(past) = past else { return Ok(Self { jobs, latest_asks, before: Time(i64::MAX), job_count: 4 }) };
        let last = tx.store.last_job_begun_by(&JobFilter::default(), past.at)?;
        Ok(Self { jobs: JobFilter { last, ..jobs }, latest_asks, before: past.at, job_count: wanted })
    }

    /// As [`Scroll::next`] asks.
    fn search(
        &mut self,
        tx: &mut Transaction,
        criteria: &Criteria,
        past: Option<Stamp>,
        wanted: usize,
    ) -> Result<(Vec<Hit>, bool)> {
        let any_actor = JobFilter { mentions: None, ..self.jobs.clone() };
        let floor = tx.store.update_time(&any_actor, self.before, self.job_count)?;
        let since = floor.or(criteria.window.since);
        let events = EventFilter {
            types: criteria.window.event_types(),
            since,
            until: criteria.window.until,
            calls: Some(&criteria.columns),
            latest_asks: self.latest_asks,
            ..EventFilter::default()
        };
        let recent = JobFilter { updated_since: since, ..self.jobs.clone() };
        let hits = tx.store.events_by_time(Some(&recent), &events, (Order::NewestFirst, past), wanted)?;
        let has_all_since = hits.len() < wanted;
        if let Some(floor) = floor.filter(|_| has_all_since) {
            (self.before, self.job_count) = (floor, (self.job_count * 16).max(page_size(criteria.query.limit)?));
        }
        Ok((hits, has_all_since && floor.is_none()))
    }
}

impl Search<'_> {
    fn job_by_job(&mut self, tx: &mut Transaction) -> Result<()> {
        let mut jobs = self.criteria.jobs.clone();
        let mut resumed = None;
        if let Some(cursor) = &self.criteria.query.cursor {
            let read = |(job, seq): (&str, &str)| Some((JobId(job.parse().ok()?), seq.parse().ok()?));
            resumed = Some(cursor.split_once(':').and_then(read).ok_or_else(bad_cursor)?);
        }
        jobs.first = jobs.first.or(resumed.map(|(job, _)| job));
        loop {
            let found = tx.store.find_jobs(&jobs, Order::OldestFirst, JOBS_PER_FETCH)?;
            jobs.first = found.last().filter(|_| found.len() == JOBS_PER_FETCH).map(|last| JobId(last.id.0 + 1));
            for job in found {
                let from = resumed.filter(|&(id, _)| id == job.id).map(|(_, seq)| seq);
                self.through_job(tx, job, from)?;
                if self.page.next_cursor.is_some() {
                    return Ok(());
                }
            }
            if jobs.first.is_none() {
                return Ok(());
            }
        }
    }

    /// Adds the job's calls from position `from` on, and sets the cursor if the page fills first.
    fn through_job(&mut self, tx: &mut Transaction, job: Job, mut from: Option<CallNo>) -> Result<()> {
        if !self.criteria.may_fit(tx, &job)? {
            return Ok(());
        }
        let Criteria { query, window, run, .. } = self.criteria;
        let mut open = tx.view(job)?;
        let mut filter = CallFilter {
            after: if query.current_lineage { open.lineage().calls_before } else { CallNo::NONE },
            order: if query.newest_first { Order::NewestFirst } else { Order::OldestFirst },
            since: window.since,
            until: window.until,
            ..self.criteria.columns.clone()
        };
        if let Some(next) = run.map(|run| open.store.run(open.job.id, run.next())).transpose()?.flatten() {
            filter.through = Some(next.calls_before);
        }
        loop {
            match (from, filter.order) {
                (Some(from), Order::OldestFirst) => filter.after = filter.after.max(from.previous()),
                (Some(from), Order::NewestFirst) => filter.through = Some(from),
                (None, _) => {}
            }
            let wanted = (self.limit + 1).max(256);
            let (calls, count) = text_search::candidates(&mut open, &filter, wanted, self.criteria.needle.as_deref())?;
            self.examined += count - calls.len();
            for call in &calls {
                let fits = self.criteria.is_in_window(&mut open, call)? && self.criteria.fits(&mut open, call)?;
                if !self.take(&mut open, fits.then_some(call))? {
                    self.page.next_cursor = Some(format!("{}:{}", open.job.id.0, call.seq));
                    return Ok(());
                }
            }
            let Some(last) = calls.last().filter(|_| count == wanted) else { return Ok(()) };
            from = Some(if filter.order == Order::OldestFirst { last.seq.next() } else { last.seq.previous() });
        }
    }

    /// Newest first across jobs. It goes by events, which never change, so that a retry between two pages moves no call:
    /// a call stands at its latest event up to the first page's first, which is the horizon.
    fn by_time(&mut self, tx: &mut Transaction) -> Result<()> {
        let query = self.criteria.query;
        let without_cursor = CallQuery { cursor: None, ..query.clone() };
        let mut scroll =
            Scroll::new(tx.context, &without_cursor, query.cursor.as_deref(), Order::NewestFirst, self.limit)?;
        let (first_page_horizon, mut descent) = (scroll.first(), None);
        loop {
            let hits = scroll.next(|past, wanted| {
                let descent = match &mut descent {
                    Some(descent) => descent,
                    None => descent.insert(Descent::new(tx, &self.criteria, first_page_horizon, past, wanted)?),
                };
                descent.search(tx, &self.criteria, past, wanted)
            })?;
            let Some(&(first, _)) = hits.first() else { return Ok(()) };
            let horizon = scroll.first().unwrap_or(first);
            for of_job in hits.chunk_by(|(one, _), (other, _)| one.job == other.job) {
                let mut open = tx.view_of(Target::Id(of_job[0].0.job))?;
                for &hit in of_job {
                    let call = self.criteria.call_at(&mut open, hit, horizon)?;
                    if !self.take(&mut open, call.as_ref())? {
                        self.page.next_cursor = scroll.pause();
                        return Ok(());
                    }
                    scroll.pass(hit.0);
                }
            }
        }
    }

    /// Counts one more call as examined, and adds it if it is given. Returns `false` if the page ends before it.
    fn take(&mut self, open: &mut OpenJob, call: Option<&Call>) -> Result<bool> {
        self.examined += 1;
        let is_full = self.page.calls.len() == self.limit || self.bytes > PAGE_BYTES;
        if self.examined > EXAMINED_PER_PAGE || call.is_some() && is_full {
            return Ok(false);
        }
        if let Some(call) = call {
            let query = self.criteria.query;
            let view = open.call_view(call, Showing::of(query.reveal, query.max_value_chars))?;
            self.bytes += view.values().map(|value| value.text().len()).sum::<usize>();
            self.page.calls.push(view);
        }
        Ok(true)
    }
}
