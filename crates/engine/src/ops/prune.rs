//! `job.prune`. It erases payloads only: every row, key, decision and digest stays.

use super::{OpenJob, Target, Transaction};
use crate::store::Erasure;
use ledger_core::Result;
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::protocol::*;

pub(super) fn job_prune(op: &JobPrune, tx: &mut Transaction) -> Result<Pruned> {
    if op.dry_run {
        return prune(op, &mut tx.view_of(Target::Job(&op.job))?);
    }
    tx.change_once(Target::Job(&op.job), op, |open| prune(op, open))
}

fn prune(op: &JobPrune, open: &mut OpenJob) -> Result<Pruned> {
    // Code that is resumed needs all its receipts again. A conversation needs only its unfinished calls.
    let may_need_receipts = open.lineage().counts.unfinished() > 0 && open.run.style == Style::Replay;
    let idle = open.job.updated_at < op.before && open.live_run().is_none() && !may_need_receipts;
    let limit = if idle { open.job.state.events } else { open.lineage().events_before };
    let (mut pruned, mut through) = (Pruned::default(), EventNo::NONE);
    'events: while through < limit {
        let events = open.store.events_after(open.job.id, through, PAGE_ROWS)?;
        if events.is_empty() {
            break;
        }
        for event in events {
            if event.seq > limit || !idle && event.at >= op.before {
                break 'events;
            }
            through = event.seq;
            prune_event(op, open, &event, &mut pruned)?;
        }
    }
    let checkpoints: Vec<EventNo> =
        open.store.checkpoint_events(open.job.id)?.into_iter().filter(|&event| event <= through).collect();
    pruned.checkpoints = checkpoints.len() as u64;
    let mut runs = open.store.runs_between(open.job.id, RunNo::FIRST, open.run.no)?;
    runs.retain(|run| idle || run.no < open.lineage().first_run && run.ended_at.is_some_and(|at| at < op.before));
    let last_run = runs.last().map_or(RunNo::NONE, |run| run.no);
    pruned.run_ids = runs.into_iter().map(|run| run.run_id).collect();
    if op.dry_run {
        return Ok(pruned);
    }
    if idle {
        open.erase_payload(EventNo::NONE)?;
        open.store.remove_answers(open.job.id)?;
    }
    if pruned.payloads + pruned.checkpoints > 0 {
        open.drop_checkpoints(&checkpoints)?;
        open.unstore_outputs(|file| file.event <= through)?;
        let detail = PruneDetail { through, by: open.context.actor().to_owned() };
        open.append(Event::new(EventType::JobPrune).with(&detail), None)?;
        open.store.add_erasure(Erasure { position: 0, job: open.job.id, through: last_run, with_scratch: true })?;
    }
    Ok(pruned)
}

fn prune_event(op: &JobPrune, open: &mut OpenJob, event: &Event, pruned: &mut Pruned) -> Result<()> {
    let stored = event.payload.as_ref().filter(|payload| payload.text.is_some());
    // Without the traces, what stays would show its secrets.
    if open.job.state.secrets == Some(event.seq) || event.seq > open.lineage().events_before && is_needed(open, event)?
    {
        return Ok(());
    }
    let blobs = open.store.blob_uses(open.job.id, event.seq, event.seq)?;
    if stored.is_none() && blobs.is_empty() {
        return Ok(());
    }
    pruned.payloads += 1;
    pruned.bytes += stored.and_then(|payload| payload.text.as_ref()).map_or(0, |text| text.len() as u64);
    for (_, blob) in &blobs {
        pruned.bytes += open.store.blob_size(blob)?.unwrap_or(0);
    }
    if !op.dry_run {
        open.erase_payload(event.seq)?;
    }
    Ok(())
}

/// What a resume needs: its command, all of an unfinished call, and the arguments by which a changed policy still knows a write.
fn is_needed(open: &mut OpenJob, event: &Event) -> Result<bool> {
    Ok(match (event.kind, event.call) {
        (EventType::RunStart | EventType::RunResume, _) => event.run == open.run.no,
        (_, Some(seq)) if event.payload.is_some() => open.store.call(open.job.id, seq)?.is_some_and(|call| {
            let small = event.payload.as_ref().is_some_and(Payload::is_inline);
            !call.status().is_finished()
                || call.args_event == event.seq
                    && (call.effect == Effect::Once || call.effect == Effect::Write && small)
        }),
        _ => false,
    })
}
