//! Looking at jobs, their events and one call's history.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::views::Showing;
use super::{Book, Scope, Target, page_size, parse_cursor};
use crate::decide::start::{is_done, nothing_to_resume};
use crate::model::*;
use crate::report::mask;
use crate::store::Order;
use crate::{Code, Result};

/// Lists jobs, newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobList {
    pub status: Option<RunStatus>,
    /// Sought, in any case, in the job's name.
    pub text: Option<String>,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct JobPage {
    pub jobs: Vec<JobLine>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JobLine {
    pub job: String,
    pub status: RunStatus,
    pub runs: u32,
    pub counts: Counts,
    pub updated_at: Time,
}

impl JobList {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<JobPage> {
        let (limit, mut page) = (page_size(self.limit)?, JobPage::default());
        let needle = self.text.as_deref().unwrap_or("").to_lowercase();
        let mut from = parse_cursor(self.cursor.as_ref())?.unwrap_or(i64::MAX);
        loop {
            let jobs = scope.store.jobs(
                from,
                Order::NewestFirst,
                self.status == Some(RunStatus::Running),
                limit.max(64) + 1,
            )?;
            let Some(last) = jobs.last() else { return Ok(page) };
            from = last.id - 1;
            for job in jobs
                .into_iter()
                .filter(|job| job.name.to_lowercase().contains(&needle))
                .filter(|job| job.status == RunStatus::Running || self.status.is_none_or(|status| status == job.status))
            {
                let mut book = scope.view(job)?;
                let status = book.run_status(&book.run);
                if self.status.is_some_and(|wanted| wanted != status) {
                    continue;
                }
                if page.jobs.len() == limit {
                    page.next_cursor = Some(book.job.id.to_string());
                    return Ok(page);
                }
                let counts = book.counts()?;
                page.jobs.push(JobLine {
                    status,
                    runs: book.job.state.runs,
                    counts,
                    updated_at: book.job.updated_at,
                    job: book.job.name,
                });
            }
        }
    }
}

/// One job: its runs and decisions, of every lineage, and the counts of the current one.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobGet {
    pub job: String,
    /// Only the latest so many.
    pub max_decisions: Option<u32>,
    #[serde(default)]
    pub reveal: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JobInfo {
    pub job: String,
    /// The latest run's.
    pub status: RunStatus,
    pub goal: Option<String>,
    /// Oldest first.
    pub runs: Vec<RunView>,
    pub counts: Counts,
    /// Oldest first.
    pub decisions: Vec<Decision>,
    pub cost_usd: f64,
    pub elapsed_s: f64,
    /// The hash of the latest event.
    pub head: Digest,
}

impl JobGet {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<JobInfo> {
        let mut book = scope.view_of(Target::Job(&self.job))?;
        Ok(JobInfo {
            job: self.job.clone(),
            status: book.run_status(&book.run),
            goal: book.goal(self.reveal)?,
            runs: book.run_views(1, self.reveal)?,
            counts: book.counts()?,
            decisions: book
                .decisions(0, self.max_decisions.unwrap_or(u32::MAX) as usize, self.reveal)?
                .into_iter()
                .map(|(_, decision)| decision)
                .collect(),
            cost_usd: dollars(book.lineage().cost_micros),
            elapsed_s: book.elapsed_s(),
            head: book.job.state.head,
        })
    }
}

impl Book<'_> {
    pub(super) fn goal(&mut self, reveal: bool) -> Result<Option<String>> {
        let mut goal = self.parsed::<Charter>(self.run.facts.start_event)?.unwrap_or_default().goal;
        if !reveal {
            mask::in_place(&mut goal);
        }
        Ok(goal)
    }

    pub(super) fn run_views(&mut self, first: RunNo, reveal: bool) -> Result<Vec<RunView>> {
        Ok(self
            .store
            .runs_between(self.job.id, first, self.run.no)?
            .iter()
            .map(|run| self.run_view(run, reveal))
            .collect())
    }

    /// The latest `limit` decisions after that event, oldest first, each with its call's position.
    pub(super) fn decisions(&mut self, after: Seq, limit: usize, reveal: bool) -> Result<Vec<(Seq, Decision)>> {
        let showing = Showing { reveal, max_chars: None };
        let events = self.store.decisions_after(self.job.id, after, limit)?;
        events.iter().map(|event| Ok((event.call.unwrap_or(0), showing.decision(event.detail()?)))).collect()
    }
}

/// A job's events, oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobEvents {
    pub job: String,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct EventPage {
    pub events: Vec<EventView>,
    pub next_cursor: Option<String>,
}

impl JobEvents {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<EventPage> {
        let mut book = scope.view_of(Target::Job(&self.job))?;
        let events = book.store.events_after(
            book.job.id,
            parse_cursor(self.cursor.as_ref())?.unwrap_or(0),
            page_size(self.limit)?,
        )?;
        let next_cursor =
            events.last().filter(|last| last.seq < book.job.state.events).map(|last| last.seq.to_string());
        Ok(EventPage {
            events: events.into_iter().map(|event| book.event_view(event, None)).collect::<Result<_>>()?,
            next_cursor,
        })
    }
}

/// One call with its whole history.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallGet {
    /// The key, or a prefix that only it has.
    pub idempotency_key: String,
    #[serde(default)]
    pub reveal: bool,
    /// Replaces a longer value by a text with its start.
    pub max_value_chars: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CallHistory {
    pub call: CallView,
    /// The decisions that `call.resolve` would take now.
    pub actions: Vec<Action>,
    /// Oldest first. A long value is cut here; the call has its current ones whole.
    pub events: Vec<EventView>,
}

impl CallGet {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<CallHistory> {
        const HISTORY_CHARS: usize = 64 * 1024;
        let (job, key) = scope.find_call(&self.idempotency_key)?;
        let mut book = scope.view_of(Target::Id(job))?;
        let call = book.call_by_key(&key)?;
        let mut events = Vec::new();
        book.walk_history(&call, |event| {
            events.push(event);
            Ok(true)
        })?;
        let showing = Showing { reveal: self.reveal, max_chars: self.max_value_chars.map(|chars| chars as usize) };
        let in_history = Showing { max_chars: showing.max_chars.or(Some(HISTORY_CHARS)), ..showing };
        Ok(CallHistory {
            call: book.call_view(&call, showing)?,
            actions: crate::decide::resolve::allowed_actions(&call, book.live_run()).to_vec(),
            events: events
                .into_iter()
                .rev()
                .map(|event| book.event_view(event, Some(in_history)))
                .collect::<Result<_>>()?,
        })
    }
}

/// What the latest run of a job was started with, exactly, so that it can be started again.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobCharter {
    /// The job's name, or the id of one of its runs.
    pub job: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Relaunch {
    pub run: RunView,
    /// The job succeeded, and nothing is owed.
    pub done: bool,
    pub counts: Counts,
    pub workspace: Option<String>,
    pub charter: Charter,
}

impl JobCharter {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Relaunch> {
        let job = match scope
            .find_job(Target::Job(&self.job), false)
            .or_else(|_| scope.find_job(Target::Run(&self.job), false))
        {
            Err(error) if error.code == Code::NotFound => {
                return Err(nothing_to_resume(
                    &crate::report::text::one_line(&self.job, 200),
                    &scope.context.client.voice,
                ));
            }
            job => job?,
        };
        let mut book = scope.view(job)?;
        Ok(Relaunch {
            run: book.run_view(&book.run, true),
            done: is_done(&book.run, book.lineage()),
            counts: book.counts()?,
            workspace: book.job.state.workspace.clone(),
            charter: book
                .parsed(book.run.facts.start_event)?
                .map_err(|_| crate::Error::damaged("the job's command fails its digest"))?,
        })
    }
}
