//! Opens a job as it stood at an earlier run, so that the reports of that run can be made again.

use std::collections::BTreeSet;

use super::{OpenJob, Target, Transaction, page_size};
use crate::store::{CallFilter, Order, Store};
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::protocol::{EarlierRuns, RunEarlier};
use ledger_core::rules::rewind::rewound;
use ledger_core::{Code, Error, Result};

/// Which moment of a run a report is about.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edge {
    Start,
    End,
}

/// A job, open for a report.
pub(super) struct Reported<'a> {
    pub open: OpenJob<'a>,
    pub is_of_run: bool,
    /// Present if the job has gone on since: its row as it is now. The open job's row ends at the moment of the report.
    since: Option<JobState>,
}

pub(super) fn run_earlier(op: &RunEarlier, tx: &mut Transaction) -> Result<EarlierRuns> {
    let mut open = tx.view_of(Target::Run(&op.run_id))?;
    let before = open.run_named(&op.run_id)?.no;
    let first = RunNo(before.0.saturating_sub(page_size(op.limit)? as u32));
    let runs = open.store.run_records(open.job.id, first, before.previous())?;
    Ok(EarlierRuns { run_ids: runs.into_iter().rev().map(|run| run.run_id).collect() })
}

fn run_at(store: &mut Store, job: JobId, no: RunNo) -> Result<Run> {
    store.run(job, no)?.ok_or_else(|| Error::damaged(format_args!("run {no} is missing")))
}

/// The last event of the run's start, which has the decisions about what was cut off.
fn end_of_start(store: &mut Store, job: JobId, run: &Run) -> Result<EventNo> {
    use EventType::{CallDecision, CallRemove, RunForce};
    let mut last = run.start_event;
    while store.event(job, last.next())?.is_some_and(|event| matches!(event.kind, CallDecision | CallRemove | RunForce))
    {
        last = last.next();
    }
    Ok(last)
}

impl Transaction<'_> {
    /// `name` is a job's, for the job as it is, or a run's id.
    pub(super) fn reported(&mut self, name: &str, edge: Edge) -> Result<Reported<'_>> {
        let missing = match self.find_job(Target::Job(name), false) {
            Err(error) if error.code == Code::NotFound => error,
            job => return Ok(Reported { open: self.view(job?)?, is_of_run: false, since: None }),
        };
        let mut job = self.job_if_any(Target::Run(name))?.ok_or(missing)?;
        let (store, now) = (&mut self.store, job.state.clone());
        let run = store.run_by_id(name)?.ok_or_else(|| Error::damaged(format_args!("run {name} is missing")))?;
        let through = match edge {
            Edge::Start => end_of_start(store, job.id, &run)?,
            Edge::End if run.no == now.runs => now.events,
            Edge::End => run.last_event,
        };
        if through == now.events {
            return Ok(Reported { open: self.view(job)?, is_of_run: true, since: None });
        }
        let state = &mut job.state;
        (state.runs, state.events) = (run.no, through);
        state.head = store.event(job.id, through)?.map_or(state.head, |event| event.hash);
        state.calls = store.run(job.id, run.no.next())?.map_or(now.calls, |next| next.calls_before);
        if run.no < now.lineage.first_run {
            let first = run_at(store, job.id, RunNo(run.no.0.saturating_sub(run.retry_count)))?;
            state.lineage = Lineage {
                id: first.run_id,
                first_run: first.no,
                calls_before: first.calls_before,
                events_before: first.start_event.previous(),
                has_unproven: true,
                ..Lineage::default()
            };
        }
        Ok(Reported { open: self.view(job)?, is_of_run: true, since: Some(now) })
    }
}

/// What a stretch of a job's events and runs holds.
#[derive(Default)]
struct Stretch {
    calls: BTreeSet<CallNo>,
    model: ModelTotals,
    cost_micros: i64,
    elapsed_ms: i64,
}

impl Reported<'_> {
    pub fn is_past(&self) -> bool {
        self.since.is_some()
    }

    /// The call at the moment of the report, if it had been asked for by then.
    pub fn as_it_was(&mut self, call: Call) -> Result<Option<Call>> {
        let (open, mut events) = (&mut self.open, Vec::new());
        let through = open.job.state.events;
        if call.last_event <= through {
            return Ok(Some(call));
        }
        open.walk_history(&call, |event| {
            events.extend((event.seq <= through).then_some(event));
            Ok(true)
        })?;
        if events.is_empty() {
            return Ok(None);
        }
        events.reverse();
        let then = rewound(&call, &events)?;
        Ok(Some(Call { run_id: run_at(&mut open.store, open.job.id, then.run)?.run_id, ..then }))
    }

    pub fn call(&mut self, seq: CallNo) -> Result<Option<Call>> {
        self.open.store.call(self.open.job.id, seq)?.map_or(Ok(None), |call| self.as_it_was(call))
    }

    /// As [`OpenJob::calls`]. Of the conditions on a call, it knows those that reports use.
    pub fn calls(&mut self, filter: CallFilter, limit: usize) -> Result<Vec<Call>> {
        if !self.is_past() {
            return self.open.calls(filter, limit);
        }
        let fits = |call: &Call| {
            filter.status.is_none_or(|status| call.status() == status)
                && filter.effect.is_none_or(|effect| call.effect == effect)
                && (!filter.writes || call.effect.is_write())
                && (!filter.unproven || call.state.is_unproven())
                && (!filter.unfinished || !call.status().is_finished())
        };
        let through = Some(self.open.job.state.calls);
        let (mut page, mut found) =
            (CallFilter { after: filter.after, through, order: filter.order, ..CallFilter::default() }, Vec::new());
        while found.len() < limit {
            let calls = self.open.calls(page.clone(), PAGE_ROWS)?;
            match (calls.last(), filter.order) {
                (None, _) => break,
                (Some(last), Order::OldestFirst) => page.after = last.seq,
                (Some(last), Order::NewestFirst) => page.through = Some(last.seq.previous()),
            }
            for call in calls {
                found.extend(self.as_it_was(call)?.filter(fits));
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// Sets the lineage's totals back to the moment of the report.
    pub fn rewind_totals(&mut self) -> Result<()> {
        let Some(now) = self.since.clone() else { return Ok(()) };
        let (mut totals, then) = (self.open.lineage().clone(), (self.open.job.state.events, self.open.run.no));
        // The current lineage has its totals, less what came later. Those of a closed one are added up.
        let is_current = totals.first_run == now.lineage.first_run;
        let stretch = match is_current {
            true => self.stretch(then, (now.events, now.runs))?,
            false => self.stretch((totals.events_before, totals.first_run.previous()), then)?,
        };
        let sign = if is_current { -1 } else { 1 };
        totals.model = if is_current { totals.model - stretch.model } else { stretch.model };
        totals.cost_micros = totals.cost_micros.saturating_add(sign * stretch.cost_micros);
        totals.elapsed_ms = totals.elapsed_ms.saturating_add(sign * stretch.elapsed_ms);
        for &seq in stretch.calls.range(totals.calls_before.next()..) {
            let Some(call) = self.open.store.call(self.open.job.id, seq)? else { continue };
            if is_current {
                count(&mut totals, &call, -1);
            }
            self.as_it_was(call)?.iter().for_each(|call| count(&mut totals, call, 1));
        }
        self.open.job.state.lineage = totals;
        Ok(())
    }

    /// From after the first event and run, through the second.
    fn stretch(&mut self, (mut after, run): (EventNo, RunNo), (last, last_run): (EventNo, RunNo)) -> Result<Stretch> {
        let (store, job, mut stretch) = (&mut self.open.store, self.open.job.id, Stretch::default());
        while after < last {
            let events = store.events_after(job, after, PAGE_ROWS.min((last.0 - after.0) as usize))?;
            after = events.last().map_or(last, |event| event.seq);
            for event in events {
                stretch.calls.extend(event.call);
                if event.kind == EventType::ModelReply {
                    let reply: ReplyDetail = event.detail()?;
                    stretch.model.add(reply.usage);
                    stretch.cost_micros = stretch.cost_micros.saturating_add(micros(reply.cost_usd));
                }
            }
        }
        for run in store.runs_between(job, run.next(), last_run)? {
            let lasted = run.ended_at.map_or(0, |ended_at| ended_at.0.saturating_sub(run.started_at.0).max(0));
            stretch.elapsed_ms = stretch.elapsed_ms.saturating_add(lasted);
        }
        Ok(stretch)
    }
}

fn count(totals: &mut Lineage, call: &Call, change: i32) {
    totals.counts.add(call.status(), change.into());
    totals.cost_micros = totals.cost_micros.saturating_add(call.cost_micros.saturating_mul(change.into()));
    if call.status() == CallStatus::Succeeded && call.effect.is_write() {
        totals.writes_done = totals.writes_done.saturating_add_signed(change);
    }
}
