//! `decision.query`.

use super::filters::{EXAMINED_PER_PAGE, ToolPattern, Window};
use super::scroll::Scroll;
use super::views::Showing;
use super::{OpenJob, Target, Transaction, page_size};
use crate::store::format::DecisionRecord;
use crate::store::{EventFilter, JobFilter, Order};
use ledger_core::limits::PAGE_BYTES;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::{Json, Result};

pub(super) fn decision_query(op: &DecisionQuery, tx: &mut Transaction) -> Result<DecisionPage> {
    let (limit, mut page) = (page_size(op.limit)?, DecisionPage::default());
    let tool = ToolPattern::new(op.tool.as_ref())?;
    let window = Window::new(tx, op.since.as_ref(), op.until.as_ref(), op.actor.as_ref())?;
    let mut jobs = JobFilter { mentions: None, ..tx.job_filter(&op.labels, window)? };
    if let Some(name) = &op.job {
        let Some(job) = tx.job_if_any(Target::Job(name))? else { return Ok(page) };
        jobs = jobs.only(job.id);
    }
    // Decisions have an index of their own, which is shorter than the list of jobs.
    let jobs = Some(&jobs).filter(|_| op.job.is_some() || !op.labels.is_empty());
    let events = EventFilter {
        types: &[EventType::CallDecision],
        since: window.since,
        until: window.until,
        mentions: [window.actor, tool.name(), op.action.map(Into::into)].into_iter().flatten().collect(),
        ..EventFilter::default()
    };
    let order = if op.newest_first { Order::NewestFirst } else { Order::OldestFirst };
    let without_cursor = DecisionQuery { cursor: None, ..op.clone() };
    let mut scroll = Scroll::new(tx.context, &without_cursor, op.cursor.as_deref(), order, limit)?;
    let (mut examined, mut bytes) = (0, 0);
    loop {
        let hits = scroll.next(|past, wanted| {
            let hits = tx.store.events_by_time(jobs, &events, (order, past), wanted)?;
            let is_last = hits.len() < wanted;
            Ok((hits, is_last))
        })?;
        if hits.is_empty() {
            return Ok(page);
        }
        for of_job in hits.chunk_by(|(one, _), (other, _)| one.job == other.job) {
            let mut open = tx.view_of(Target::Id(of_job[0].0.job))?;
            for &(stamp, _) in of_job {
                let event = open.event(stamp.event)?;
                let decision = DecisionRecord::of_event(&event)?;
                let fits = tool.matches(&decision.tool)
                    && op.action.is_none_or(|action| action == decision.action)
                    && op.decider.is_none_or(|decider| decider == decision.decider)
                    && window.admits(actor_in(&decision.decided_by));
                examined += 1;
                if examined > EXAMINED_PER_PAGE || fits && (page.decisions.len() == limit || bytes > PAGE_BYTES) {
                    page.next_cursor = scroll.pause();
                    return Ok(page);
                }
                if fits {
                    let line = line(&mut open, &event, decision, Showing::of(op.reveal, op.max_value_chars))?;
                    let values = line.call.iter().flat_map(CallView::values).chain([&line.args]);
                    bytes += line.decision.reason.len() + values.map(|value| value.text().len()).sum::<usize>();
                    page.decisions.push(line);
                }
                scroll.pass(stamp);
            }
        }
    }
}

fn line(open: &mut OpenJob, event: &Event, decision: Decision, showing: Showing) -> Result<DecisionLine> {
    let call = event.call.map(|seq| open.store.call(open.job.id, seq)).transpose()?.flatten();
    let view = call.as_ref().map(|call| open.call_view(call, showing)).transpose()?;
    let has_changed = call.is_none_or(|call| call.args_event > event.seq);
    let then = if has_changed { args_before(open, event, showing)? } else { None };
    Ok(DecisionLine {
        job: open.job.name.clone(),
        decision: showing.decision(open.masker(), decision),
        args: then.or_else(|| view.as_ref().map(|view| view.args.clone())).unwrap_or_default(),
        call: view,
    })
}

/// The arguments with which the call was last asked for before that event.
fn args_before(open: &mut OpenJob, event: &Event, showing: Showing) -> Result<Option<Json>> {
    let mut event = event.clone();
    while let Some(earlier) = event.caused_by.filter(|&earlier| earlier < event.seq) {
        event = open.event(earlier)?;
        if matches!(event.kind, EventType::CallBegin | EventType::CallHold)
            || event.kind == EventType::CallDisclose && showing.reveal
        {
            return Ok(open.event_view(event, Some(showing))?.payload);
        }
    }
    Ok(None)
}
