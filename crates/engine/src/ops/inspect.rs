//! Looking at jobs, their events and one call's history.

use super::filters::{Window, masked_labels};
use super::views::Showing;
use super::{OpenJob, Target, Transaction, page_size, parse_cursor};
use crate::store::format::DecisionRecord;
use crate::store::{JobFilter, Jobs, Order};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::render::mask;
use ledger_core::rules::resolve;
use ledger_core::rules::start::nothing_to_resume;
use ledger_core::{Code, Result};

pub(super) fn job_list(op: &JobList, tx: &mut Transaction) -> Result<JobPage> {
    let (limit, mut page) = (page_size(op.limit)?, JobPage::default());
    let needle = op.text.as_deref().unwrap_or("").to_lowercase();
    let window = Window::new(tx, op.since.as_ref(), None, op.actor.as_ref())?;
    let mut filter = JobFilter {
        which: if op.status == Some(RunStatus::Running) { Jobs::Running } else { Jobs::All },
        last: parse_cursor(op.cursor.as_ref())?.map(JobId),
        ..tx.job_filter(&op.labels, window)?
    };
    loop {
        let jobs = tx.store.find_jobs(&filter, Order::NewestFirst, limit.max(64) + 1)?;
        let Some(last) = jobs.last() else { return Ok(page) };
        filter.last = Some(JobId(last.id.0 - 1));
        for job in jobs
            .into_iter()
            .filter(|job| job.name.to_lowercase().contains(&needle))
            .filter(|job| job.status == RunStatus::Running || op.status.is_none_or(|status| status == job.status))
        {
            let mut open = tx.view(job)?;
            let status = open.run_status(&open.run);
            if op.status.is_some_and(|wanted| wanted != status) || !was_started_by(&mut open, window)? {
                continue;
            }
            if page.jobs.len() == limit {
                page.next_cursor = Some(open.job.id.0.to_string());
                return Ok(page);
            }
            let counts = open.counts()?;
            page.jobs.push(JobLine {
                status,
                runs: open.job.state.runs.0,
                counts,
                updated_at: open.job.updated_at,
                labels: open.label_view(op.reveal)?,
                job: open.job.name,
            });
        }
    }
}

fn was_started_by(open: &mut OpenJob, window: Window) -> Result<bool> {
    if window.actor.is_none() {
        return Ok(true);
    }
    for run in open.store.runs_between(open.job.id, RunNo::FIRST, open.run.no)? {
        if window.holds(run.ended_at.unwrap_or(open.job.updated_at))
            && open.starter_of(&run)?.is_some_and(|actor| window.admits(&actor))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn job_get(op: &JobGet, tx: &mut Transaction) -> Result<JobInfo> {
    let mut open = tx.view_of(Target::Job(&op.job))?;
    let mut runs = Vec::new();
    for run in open.store.runs_between(open.job.id, RunNo::FIRST, open.run.no)? {
        runs.push(RunView { started_by: open.starter_of(&run)?, ..open.run_view(&run, op.reveal) });
    }
    Ok(JobInfo {
        job: op.job.clone(),
        status: open.run_status(&open.run),
        goal: open.goal(op.reveal)?,
        labels: open.label_view(op.reveal)?,
        runs,
        counts: open.counts()?,
        decisions: open
            .decisions(EventNo::NONE, op.max_decisions.unwrap_or(u32::MAX) as usize, op.reveal)?
            .into_iter()
            .map(|(_, decision)| decision)
            .collect(),
        cost_usd: dollars(open.lineage().cost_micros),
        model: open.lineage().model,
        elapsed_s: open.elapsed_s(),
        head: open.job.state.head,
    })
}

impl OpenJob<'_> {
    pub(super) fn goal(&mut self, reveal: bool) -> Result<Option<String>> {
        let mut goal = self.parsed::<Charter>(self.run.start_event)?.unwrap_or_default().goal;
        if !reveal {
            mask::in_place(&mut goal);
        }
        Ok(goal)
    }

    pub(super) fn label_view(&mut self, reveal: bool) -> Result<Labels> {
        let labels = self.store.labels(self.job.id)?;
        if reveal { Ok(labels) } else { masked_labels(&labels) }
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
    pub(super) fn decisions(&mut self, after: EventNo, limit: usize, reveal: bool) -> Result<Vec<(CallNo, Decision)>> {
        let showing = Showing { reveal, max_chars: None, abridged: false };
        let events = self.store.decisions_after(self.job.id, after, limit)?;
        events
            .iter()
            .map(|event| Ok((event.call.unwrap_or_default(), showing.decision(DecisionRecord::of_event(event)?))))
            .collect()
    }
}

pub(super) fn job_events(op: &JobEvents, tx: &mut Transaction) -> Result<EventPage> {
    let mut open = tx.view_of(Target::Job(&op.job))?;
    let events = open.store.events_after(
        open.job.id,
        parse_cursor(op.cursor.as_ref())?.unwrap_or_default(),
        page_size(op.limit)?,
    )?;
    let next_cursor = events.last().filter(|last| last.seq < open.job.state.events).map(|last| last.seq.to_string());
    Ok(EventPage {
        events: events.into_iter().map(|event| open.event_view(event, None)).collect::<Result<_>>()?,
        next_cursor,
    })
}

pub(super) fn call_get(op: &CallGet, tx: &mut Transaction) -> Result<CallHistory> {
    const HISTORY_CHARS: usize = 64 * 1024;
    let (job, key) = tx.find_call(&op.idempotency_key)?;
    let mut open = tx.view_of(Target::Id(job))?;
    let call = open.call_by_key(&key)?;
    let mut events = Vec::new();
    open.walk_history(&call, |event| {
        events.push(event);
        Ok(true)
    })?;
    let asked = events.iter().find(|event| event.seq == call.begin_event);
    let asked_by = asked.map(|event| open.actor_of(event)).transpose()?.flatten();
    let showing = Showing::of(op.reveal, op.max_value_chars);
    let in_history = Showing { max_chars: showing.max_chars.or(Some(HISTORY_CHARS)), ..showing };
    let mut actions = resolve::allowed_actions(&call, open.live_run()).to_vec();
    let live_process = open.live_process(&call);
    actions.retain(|&action| resolve::check_not_alive(&call, action, live_process).is_ok());
    actions.retain(|&action| resolve::check_not_expired(&call, action, open.now).is_ok());
    Ok(CallHistory {
        call: open.call_view(&call, showing)?,
        asked_by,
        actions,
        events: events
            .into_iter()
            .rev()
            .map(|event| open.event_view(event, Some(in_history)))
            .collect::<Result<_>>()?,
    })
}

pub(super) fn job_charter(op: &JobCharter, tx: &mut Transaction) -> Result<Relaunch> {
    let job = match tx.find_job(Target::Job(&op.job), false).or_else(|_| tx.find_job(Target::Run(&op.job), false)) {
        Err(error) if error.code == Code::NotFound => {
            return Err(nothing_to_resume(
                &ledger_core::render::text::one_line(&op.job, 200),
                &tx.context.client.audience,
            ));
        }
        job => job?,
    };
    let mut open = tx.view(job)?;
    let run = match &op.turn {
        Some(turn) => open.store.last_run_of_turn(&open.job, &super::sought(turn), open.job.state.lineage.first_run)?,
        None => Some(open.run.clone()),
    };
    let run = run.ok_or_else(|| {
        ledger_core::Error::new(Code::NothingToResume, format!("job {} has no such turn", open.job.name))
    })?;
    Ok(Relaunch {
        run: open.run_view(&run, true),
        done: open.is_done(&run)?,
        counts: open.counts()?,
        workspace: open.job.state.workspace.clone(),
        charter: open
            .parsed(run.start_event)?
            .map_err(|_| ledger_core::Error::damaged("the job's command fails its digest"))?,
    })
}
