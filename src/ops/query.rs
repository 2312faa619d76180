//! `call.query`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::views::Showing;
use super::{Book, Scope, Target, bad_cursor, check_label, check_name, page_size, text_search};
use crate::limits::PAGE_BYTES;
use crate::model::*;
use crate::store::{CallFilter, Order};
use crate::{Code, Error, Result};

/// A page ends after looking at this many calls, so that no search holds a snapshot for long.
const EXAMINED_PER_PAGE: usize = 50_000;
const JOBS_PER_FETCH: usize = 64;

/// Lists calls, job by job, each in the order in which they were first asked for.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CallQuery {
    pub job: Option<String>,
    /// Calls that this run executed or made.
    pub run_id: Option<String>,
    /// A name, or a glob.
    pub tool: Option<String>,
    /// The harness's own id for the call.
    pub call_id: Option<String>,
    pub call_id_prefix: Option<String>,
    pub status: Option<CallStatus>,
    pub effect: Option<Effect>,
    /// An age (`2h`), a date or a time, in UTC unless it has an offset.
    pub since: Option<String>,
    pub until: Option<String>,
    /// Sought, in any case, in the tool's name, the ids, the arguments and the outcome.
    pub text: Option<String>,
    /// Only `write` and `once` calls.
    pub writes: bool,
    /// Only calls since the job's last clean start.
    pub current_lineage: bool,
    /// Only jobs whose latest run has not ended.
    pub open_jobs: bool,
    pub newest_first: bool,
    /// Replaces a longer value by a text with its start.
    pub max_value_chars: Option<u32>,
    /// Shows secrets.
    pub reveal: bool,
    /// At most 1000, which is the default. A page may hold fewer and still have a next one.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct CallPage {
    pub calls: Vec<CallView>,
    pub next_cursor: Option<String>,
}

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

impl CallQuery {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<CallPage> {
        let mut search = self.search(scope)?;
        let (mut next_job, from) = match &self.cursor {
            None => (if self.newest_first { i64::MAX } else { 0 }, None),
            Some(cursor) => cursor
                .split_once(':')
                .and_then(|(job, seq)| Some((job.parse().ok()?, Some(seq.parse().ok()?))))
                .ok_or_else(bad_cursor)?,
        };
        if let Some(target) = self.run_id.as_deref().map(Target::Run).or(self.job.as_deref().map(Target::Job)) {
            let job = match scope.find_job(target, false) {
                Err(error) if error.code == Code::NotFound => return Ok(search.page),
                job => job?,
            };
            search.run = self
                .run_id
                .as_ref()
                .map(|run_id| scope.store.run_by_id(run_id))
                .transpose()?
                .flatten()
                .map(|run| run.no);
            if self.job.as_ref().is_none_or(|name| *name == job.name) {
                search.through_job(scope, job, from)?;
            }
            return Ok(search.page);
        }
        let resumed_job = next_job;
        loop {
            let jobs = scope.store.jobs(next_job, search.filter.order, self.open_jobs, JOBS_PER_FETCH)?;
            let Some(last) = jobs.last() else { return Ok(search.page) };
            next_job = last.id + if self.newest_first { -1 } else { 1 };
            for job in jobs {
                let from = from.filter(|_| job.id == resumed_job);
                search.through_job(scope, job, from)?;
                if search.page.next_cursor.is_some() {
                    return Ok(search.page);
                }
            }
        }
    }

    fn search(&self, scope: &mut Scope) -> Result<Search<'_>> {
        check_label("text", self.text.as_ref())?;
        self.call_id.iter().try_for_each(|id| check_name("call_id", id))?;
        self.call_id_prefix.iter().try_for_each(|prefix| check_name("call_id_prefix", prefix))?;
        self.tool.iter().try_for_each(|tool| check_name("tool", tool))?;
        let now = scope.store.now()?;
        let time = |text: &Option<String>| {
            text.as_ref()
                .map(|text| Time::parse_relative(text, now, &jiff::tz::TimeZone::UTC).map_err(Error::invalid))
                .transpose()
        };
        let tool_glob =
            self.tool.as_ref().filter(|tool| tool.contains(['*', '?'])).and_then(|tool| glob::Pattern::new(tool).ok());
        let filter = CallFilter {
            unfinished: self.status.is_some_and(|status| !status.is_finished()),
            status: self.status.filter(|status| status.is_finished()),
            tool: self.tool.as_deref().filter(|_| tool_glob.is_none()),
            call_id: self.call_id.as_deref(),
            call_id_prefix: self.call_id_prefix.as_deref(),
            effect: self.effect,
            writes: self.writes,
            since: time(&self.since)?,
            until: time(&self.until)?,
            order: if self.newest_first { Order::NewestFirst } else { Order::OldestFirst },
            ..CallFilter::default()
        };
        let needle = self.text.as_ref().map(|text| text.to_lowercase());
        let limit = page_size(self.limit)?;
        Ok(Search {
            query: self,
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
}

impl Search<'_> {
    /// Whether the job's header leaves it possible that any call fits.
    fn may_fit(&self, scope: &mut Scope, job: &Job) -> Result<bool> {
        let counts = job.state.lineage.counts.plus(job.state.earlier_counts);
        let has_status = |status| counts.of(status) > 0 || status == CallStatus::InDoubt && counts.running > 0;
        let by_header = self.query.status.is_none_or(has_status)
            && self.query.effect.is_none_or(|effect| job.state.effects.contains(&effect))
            && (!self.query.open_jobs || job.status == RunStatus::Running)
            && self.filter.since.is_none_or(|since| job.updated_at >= since);
        Ok(match (self.filter.tool, &self.tool_glob) {
            (Some(tool), _) if by_header => scope.store.narrowing(job.id, tool)?.is_some(),
            (_, Some(glob)) if by_header => scope.store.narrowings(job.id)?.iter().any(|(tool, _)| glob.matches(tool)),
            _ => by_header,
        })
    }

    /// Adds the job's calls from position `from` on, and sets the cursor if the page fills first.
    fn through_job(&mut self, scope: &mut Scope, job: Job, from: Option<Seq>) -> Result<()> {
        if !self.may_fit(scope, &job)? {
            return Ok(());
        }
        let mut book = scope.view(job)?;
        let mut filter = self.filter.clone();
        filter.after = if self.query.current_lineage { book.lineage().calls_before } else { 0 };
        if let Some(next) = self.run.map(|run| book.store.run(book.job.id, run + 1)).transpose()?.flatten() {
            filter.through = Some(next.facts.calls_before);
        }
        let mut from = from;
        loop {
            match (from, filter.order) {
                (Some(from), Order::OldestFirst) => filter.after = filter.after.max(from.saturating_sub(1)),
                (Some(from), Order::NewestFirst) => filter.through = Some(from),
                (None, _) => {}
            }
            let wanted = (self.limit + 1).max(256);
            let calls = book.store.calls(book.job.id, &filter, wanted)?;
            for call in &calls {
                self.examined += 1;
                let fits = self.fits(&mut book, call)?;
                if self.examined > EXAMINED_PER_PAGE
                    || fits && (self.page.calls.len() == self.limit || self.bytes > PAGE_BYTES)
                {
                    self.page.next_cursor = Some(format!("{}:{}", book.job.id, call.seq));
                    return Ok(());
                }
                if fits {
                    let showing = Showing {
                        reveal: self.query.reveal,
                        max_chars: self.query.max_value_chars.map(|chars| chars as usize),
                    };
                    let view = book.call_view(call, showing)?;
                    self.bytes += view.values().map(|value| value.text().len()).sum::<usize>();
                    self.page.calls.push(view);
                }
            }
            let Some(last) = calls.last().filter(|_| calls.len() == wanted) else { return Ok(()) };
            from = Some(if filter.order == Order::OldestFirst { last.seq + 1 } else { last.seq - 1 });
        }
    }

    fn fits(&self, book: &mut Book, call: &Call) -> Result<bool> {
        let by_columns = self.query.status.is_none_or(|status| book.call_status(call) == status)
            && self.tool_glob.as_ref().is_none_or(|glob| glob.matches(&call.tool))
            && self.run.is_none_or(|run| call.run == run || call.notes.marks.made_in(Mark::Executed, run));
        let Some(needle) = self.needle.as_ref().filter(|_| by_columns) else { return Ok(by_columns) };
        text_search::holds(book, call, needle)
    }
}
