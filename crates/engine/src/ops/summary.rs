//! `job.summary` and `job.receipts`: the facts of the completion summary.
//!
//! A run's summary covers only its turn, so that the end of a chat's turn costs the same however long the chat is.

use super::past::{Edge, Reported};
use super::views::Showing;
use super::{Transaction, parse_cursor};
use crate::store::CallFilter;
use ledger_core::Result;
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::protocol::{CallPage, JobReceipts, JobSummary};
use ledger_core::render::summary::{Decided, Summary};
use ledger_core::render::{SCHEMA_VERSION, describe};

const RECEIPT: Showing = Showing { max_chars: Some(400), ..Showing::MASKED };
/// A turn with more events than this counts as eventful, whatever they are.
const IDLE_EVENTS: usize = 16;

pub(super) fn job_summary(op: &JobSummary, tx: &mut Transaction) -> Result<Summary> {
    let mut report = tx.reported(&op.job, Edge::End)?;
    report.rewind_totals()?;
    let (turn, is_empty_turn) = (report.turn_start()?, report.is_empty_turn()?);
    let mut decisions = Vec::new();
    let after = turn.unwrap_or(report.open.lineage().events_before);
    for (seq, decision) in report.open.decisions(after, usize::MAX, false)? {
        let call = report.call(seq)?.map(|call| report.view(call, Showing::BRIEF)).transpose()?;
        decisions.push(Decided {
            decision,
            call: call.as_ref().map(|call| describe::call(call, 200)),
            outcome: call.as_ref().map(|call| call.status),
            attempts: call.map_or(0, |call| call.attempt),
        });
    }
    let mut unproven = Vec::new();
    let mut next = turn.filter(|_| report.open.lineage().has_unproven);
    while let Some(after) = next {
        let calls;
        (calls, next) = report.settled_in_turn(after)?;
        unproven.extend(calls.into_iter().filter(|call| call.state.is_unproven()));
    }
    if turn.is_none() {
        unproven = report.unproven_failures(usize::MAX)?;
        unproven.reverse();
    }
    let unproven = report.views(unproven, Showing::BRIEF)?;
    let counts = report.counts()?;
    let open = &mut report.open;
    let first_run = if turn.is_some() { open.run.turn.runs.first() } else { open.lineage().first_run };
    let mut runs = open.store.runs_between(open.job.id, first_run, open.run.no)?;
    runs.retain(|run| turn.is_none() || open.run.turn.runs.contains(run.no));
    let runs: Vec<RunView> = runs.iter().map(|run| open.run_view(run, false)).collect();
    let mut trace_ids: Vec<String> = runs.iter().filter_map(|run| run.trace_id.clone()).collect();
    trace_ids.dedup();
    Ok(Summary {
        schema_version: SCHEMA_VERSION,
        job: open.job.name.clone(),
        status: open.run_status(&open.run),
        goal: open.goal(false)?,
        turn_only: turn.is_some(),
        is_empty_turn,
        counts,
        model: open.lineage().model,
        elapsed_s: open.elapsed_s(),
        cost_usd: dollars(open.lineage().cost_micros),
        head: open.job.state.head,
        runs,
        trace_ids,
        decisions,
        unproven,
    })
}

pub(super) fn job_receipts(op: &JobReceipts, tx: &mut Transaction) -> Result<CallPage> {
    let mut report = tx.reported(&op.job, Edge::End)?;
    let cursor: Option<u32> = parse_cursor(op.cursor.as_ref())?;
    let (mut calls, next) = match report.turn_start()? {
        Some(start) => {
            let (calls, next) = report.settled_in_turn(cursor.map_or(start, EventNo))?;
            (calls, next.map(|event| event.0))
        }
        None => {
            let after = CallNo(cursor.unwrap_or(0));
            let filter = CallFilter { after, status: Some(CallStatus::Succeeded), writes: true, ..Default::default() };
            let calls = report.calls(filter, PAGE_ROWS)?;
            let next = calls.last().filter(|_| calls.len() == PAGE_ROWS).map(|last| last.seq.0);
            (calls, next)
        }
    };
    calls.retain(|call| call.status() == CallStatus::Succeeded && call.effect.is_write());
    Ok(CallPage { calls: report.views(calls, RECEIPT)?, next_cursor: next.map(|position| position.to_string()) })
}

impl Reported<'_> {
    /// The first event of the run's turn, if the summary is of that turn alone.
    fn turn_start(&mut self) -> Result<Option<EventNo>> {
        let open = &mut self.open;
        if !self.is_of_run || open.run.has_only_turn() {
            return Ok(None);
        }
        Ok(open.store.run(open.job.id, open.run.turn.runs.first())?.map(|run| run.start_event))
    }

    fn is_empty_turn(&mut self) -> Result<bool> {
        let run = &self.open.run;
        let is_turn = self.is_of_run && (run.turn.name.is_some() || !run.has_only_turn());
        let events = run.last_event.0.saturating_sub(run.start_event.0) as usize;
        if !(is_turn && run.opens_turn() && run.status == RunStatus::Succeeded) || events > IDLE_EVENTS {
            return Ok(false);
        }
        let is_idle =
            |event: &Event| matches!(event.kind, EventType::RunUpdate | EventType::RunCheckpoint | EventType::RunEnd);
        Ok(self.open.store.events_after(self.open.job.id, run.start_event, events)?.iter().all(is_idle))
    }

    /// The turn's calls whose outcomes are in the next page of events, and where to go on from.
    fn settled_in_turn(&mut self, after: EventNo) -> Result<(Vec<Call>, Option<EventNo>)> {
        let last = self.open.job.state.events;
        let limit = PAGE_ROWS.min(last.0.saturating_sub(after.0) as usize);
        let (events, mut calls) = (self.open.store.events_after(self.open.job.id, after, limit)?, Vec::new());
        for event in events.iter().filter(|event| matches!(event.kind, EventType::CallFinish | EventType::CallDecision))
        {
            let call = self.call(event.call.unwrap_or_default())?;
            let is_its_outcome = |call: &Call| call.state.settled().is_some_and(|settled| settled.outcome == event.seq);
            calls.extend(call.filter(is_its_outcome).filter(|call| self.open.run.turn.runs.contains(call.run)));
        }
        Ok((calls, events.last().map(|event| event.seq).filter(|&reached| reached < last)))
    }
}
