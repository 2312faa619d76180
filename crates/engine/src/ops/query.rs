//! `call.query`.

use super::views::Showing;
use super::{OpenJob, Target, Transaction, bad_cursor, check_label, check_name_if_given, page_size, text_search};
use crate::store::{CallFilter, Jobs, Order};
use ledger_core::limits::PAGE_BYTES;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::{Code, Error, Result};

/// A page ends after looking at this many calls, so that no search holds a snapshot for long.
const EXAMINED_PER_PAGE: usize = 50_000;
const JOBS_PER_FETCH: usize = 64;

/// One page in the making.
struct Search<'a> {
    query: &'a CallQuery,
    filter: CallFilter<'a>,
    tool_glob: Option<glob::Pattern>,
    run: Option<RunNo>,
    needle: Option<String>,
    limit: usize,
    examined: usize,
    bytes: usize,
    page: CallPage,
}

pub(super) fn call_query(op: &CallQuery, tx: &mut Transaction) -> Result<CallPage> {
    let mut search = search(op, tx)?;
    let (mut next_job, from) = match &op.cursor {
        None => (JobId(if op.newest_first { i64::MAX } else { 0 }), None),
        Some(cursor) => cursor
            .split_once(':')
            .and_then(|(job, seq)| Some((JobId(job.parse().ok()?), Some(seq.parse().ok()?))))
            .ok_or_else(bad_cursor)?,
    };
    if let Some(target) = op.run_id.as_deref().map(Target::Run).or(op.job.as_deref().map(Target::Job)) {
        let job = match tx.find_job(target, false) {
            Err(error) if error.code == Code::NotFound => return Ok(search.page),
            job => job?,
        };
        search.run =
            op.run_id.as_ref().map(|run_id| tx.store.run_by_id(run_id)).transpose()?.flatten().map(|run| run.no);
        if op.job.as_ref().is_none_or(|name| *name == job.name) {
            search.through_job(tx, job, from)?;
        }
        return Ok(search.page);
    }
    let resumed_job = next_job;
    let which = match (op.open_jobs, search.filter.unfinished) {
        (true, _) => Jobs::Running,
        (_, true) => Jobs::Unsettled,
        _ => Jobs::All,
    };
    loop {
        let jobs = tx.store.jobs(next_job, search.filter.order, which, JOBS_PER_FETCH)?;
        let Some(last) = jobs.last() else { return Ok(search.page) };
        next_job = JobId(last.id.0 + if op.newest_first { -1 } else { 1 });
        for job in jobs {
            let from = from.filter(|_| job.id == resumed_job);
            search.through_job(tx, job, from)?;
            if search.page.next_cursor.is_some() {
                return Ok(search.page);
            }
        }
    }
}

fn search<'a>(op: &'a CallQuery, tx: &mut Transaction) -> Result<Search<'a>> {
    check_label("text", op.text.as_ref())?;
    check_name_if_given("call_id", op.call_id.as_ref())?;
    check_name_if_given("call_id_prefix", op.call_id_prefix.as_ref())?;
    check_name_if_given("tool", op.tool.as_ref())?;
    let now = tx.store.now()?;
    let time = |text: &Option<String>| {
        text.as_ref()
            .map(|text| Time::parse_relative(text, now, &jiff::tz::TimeZone::UTC).map_err(Error::invalid))
            .transpose()
    };
    let tool_glob =
        op.tool.as_ref().filter(|tool| tool.contains(['*', '?'])).and_then(|tool| glob::Pattern::new(tool).ok());
    let filter = CallFilter {
        unfinished: op.status.is_some_and(|status| !status.is_finished()),
        status: op.status.filter(|status| status.is_finished()),
        tool: op.tool.as_deref().filter(|_| tool_glob.is_none()),
        call_id: op.call_id.as_deref(),
        call_id_prefix: op.call_id_prefix.as_deref(),
        effect: op.effect,
        writes: op.writes,
        unproven: op.unproven,
        since: time(&op.since)?,
        until: time(&op.until)?,
        order: if op.newest_first { Order::NewestFirst } else { Order::OldestFirst },
        ..CallFilter::default()
    };
    let needle = op.text.as_ref().map(|text| text.to_lowercase());
    let limit = page_size(op.limit)?;
    Ok(Search {
        query: op,
        filter,
        tool_glob,
        run: None,
        needle,
        limit,
        examined: 0,
        bytes: 0,
        page: CallPage::default(),
    })
}

impl Search<'_> {
    /// Whether the job's header leaves it possible that any call fits.
    fn may_fit(&self, tx: &mut Transaction, job: &Job) -> Result<bool> {
        let counts = job.state.lineage.counts.plus(job.state.earlier_counts);
        let has_status = |status| counts.of(status) > 0 || status == CallStatus::InDoubt && counts.running > 0;
        let by_header = self.query.status.is_none_or(has_status)
            && self.query.effect.is_none_or(|effect| job.state.effects.contains(&effect))
            && (!self.query.open_jobs || job.status == RunStatus::Running)
            && self.filter.since.is_none_or(|since| job.updated_at >= since);
        Ok(match (self.filter.tool, &self.tool_glob) {
            (Some(tool), _) if by_header => tx.store.narrowing(job.id, tool)?.is_some(),
            (_, Some(glob)) if by_header => tx.store.narrowings(job.id)?.iter().any(|(tool, _)| glob.matches(tool)),
            _ => by_header,
        })
    }

    /// Adds the job's calls from position `from` on, and sets the cursor if the page fills first.
    fn through_job(&mut self, tx: &mut Transaction, job: Job, from: Option<CallNo>) -> Result<()> {
        if !self.may_fit(tx, &job)? {
            return Ok(());
        }
        let mut open = tx.view(job)?;
        let mut filter = self.filter.clone();
        filter.after = if self.query.current_lineage { open.lineage().calls_before } else { CallNo::NONE };
        if let Some(next) = self.run.map(|run| open.store.run(open.job.id, run.next())).transpose()?.flatten() {
            filter.through = Some(next.calls_before);
        }
        let mut from = from;
        loop {
            match (from, filter.order) {
                (Some(from), Order::OldestFirst) => filter.after = filter.after.max(from.previous()),
                (Some(from), Order::NewestFirst) => filter.through = Some(from),
                (None, _) => {}
            }
            let wanted = (self.limit + 1).max(256);
            let calls = open.store.calls(open.job.id, &filter, wanted)?;
            for call in &calls {
                self.examined += 1;
                let fits = self.fits(&mut open, call)?;
                if self.examined > EXAMINED_PER_PAGE
                    || fits && (self.page.calls.len() == self.limit || self.bytes > PAGE_BYTES)
                {
                    self.page.next_cursor = Some(format!("{}:{}", open.job.id.0, call.seq));
                    return Ok(());
                }
                if fits {
                    let showing = Showing {
                        reveal: self.query.reveal,
                        max_chars: self.query.max_value_chars.map(|chars| chars as usize),
                        abridged: false,
                    };
                    let view = open.call_view(call, showing)?;
                    self.bytes += view.values().map(|value| value.text().len()).sum::<usize>();
                    self.page.calls.push(view);
                }
            }
            let Some(last) = calls.last().filter(|_| calls.len() == wanted) else { return Ok(()) };
            from = Some(if filter.order == Order::OldestFirst { last.seq.next() } else { last.seq.previous() });
        }
    }

    fn fits(&self, open: &mut OpenJob, call: &Call) -> Result<bool> {
        let by_columns = self.query.status.is_none_or(|status| open.call_status(call) == status)
            && self.tool_glob.as_ref().is_none_or(|glob| glob.matches(&call.tool))
            && self.run.is_none_or(|run| call.run == run || call.marks.made_in(Mark::Executed, run));
        let Some(needle) = self.needle.as_ref().filter(|_| by_columns) else { return Ok(by_columns) };
        text_search::holds(open, call, needle)
    }
}
