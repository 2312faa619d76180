//! Looking at one job and its events.

use super::filters::Window;
use super::payloads::Loss;
use super::views::Showing;
use super::{OpenJob, Target, Transaction, page_size, parse_cursor};
use crate::store::format::DecisionRecord;
use crate::store::{EventFilter, Order};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::rules::start::nothing_to_resume;
use ledger_core::{Code, Result};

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
        earlier_runs: open.lineage().first_run.0.saturating_sub(1),
        earlier_counts: open.job.state.earlier_counts,
        heard_at: open.heard_at()?,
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
            self.masker().in_place(&mut goal);
        }
        Ok(goal)
    }

    /// When the live run last did something. What others did to the job, such as a decision, is no sign of life.
    pub(super) fn heard_at(&mut self) -> Result<Option<Time>> {
        use EventType::*;
        if self.live_run().is_none() {
            return Ok(None);
        }
        let types =
            &[RunStart, RunResume, RunUpdate, RunCheckpoint, CallBegin, CallHold, CallFinish, CallShared, ModelReply];
        let own = EventFilter { types, ..EventFilter::default() };
        let latest = self.store.find_events(self.job.id, &own, (Order::NewestFirst, None), 1)?;
        let renewed_at = self.run.lease.map(|lease| lease.until.plus_seconds(-lease.seconds));
        Ok(latest.first().map(|event| event.at).max(renewed_at))
    }

    pub(super) fn label_view(&mut self, reveal: bool) -> Result<Labels> {
        let labels = self.store.labels(self.job.id)?;
        if reveal { Ok(labels) } else { self.masker().value(&ledger_core::Json::plain(&labels)).read() }
    }

    /// The latest `limit` decisions after that event, oldest first, each with its call's position.
    pub(super) fn decisions(&mut self, after: EventNo, limit: usize, reveal: bool) -> Result<Vec<(CallNo, Decision)>> {
        let showing = Showing { reveal, max_chars: None, abridged: false };
        let events = self.store.decisions_between(self.job.id, after, self.job.state.events, limit)?;
        events
            .iter()
            .map(|event| {
                Ok((event.call.unwrap_or_default(), showing.decision(self.masker(), DecisionRecord::of_event(event)?)))
            })
            .collect()
    }
}

pub(super) fn job_events(op: &JobEvents, tx: &mut Transaction) -> Result<EventPage> {
    let window = Window::new(tx, op.since.as_ref(), op.until.as_ref(), None)?;
    let mut open = tx.view_of(Target::Job(&op.job))?;
    let filter = EventFilter { types: &op.types, since: window.since, until: window.until, ..EventFilter::default() };
    let (order, last) = match op.newest_first {
        true => (Order::NewestFirst, EventNo::FIRST),
        false => (Order::OldestFirst, open.job.state.events),
    };
    let (job, past) = (open.job.id, parse_cursor(op.cursor.as_ref())?);
    let events = open.store.find_events(job, &filter, (order, past), page_size(op.limit)?)?;
    let mut next = events.last().map(|event| event.seq).filter(|&seq| seq != last);
    if next.is_some() && open.store.find_events(job, &filter, (order, next), 1)?.is_empty() {
        next = None;
    }
    let next_cursor = next.map(|seq| seq.to_string());
    Ok(EventPage {
        events: events.into_iter().map(|event| open.event_view(event, None)).collect::<Result<_>>()?,
        next_cursor,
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
        charter: open.parsed(run.start_event)?.map_err(|loss| match loss {
            Loss::Erased => ledger_core::Error::new(
                Code::NothingToResume,
                format!("the command of job {} was erased", open.job.name),
            )
            .hint("start the job with its command again; no finished write is repeated"),
            _ => ledger_core::Error::damaged("the job's command fails its digest"),
        })?,
    })
}
