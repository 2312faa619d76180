//! `call.redact` and `job.prune`. Both erase payloads only: every row, key and digest stays.

use std::collections::BTreeSet;

use serde_json::json;

use super::{OpenJob, Target, Transaction, check_text};
use ledger_core::Result;
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::protocol::*;

pub(super) fn call_redact(op: &CallRedact, tx: &mut Transaction) -> Result<Redacted> {
    check_text("reason", op.reason.as_ref())?;
    let (job, key) = tx.find_call(&op.idempotency_key)?;
    tx.change_once(Target::Id(job), op, |open| {
        let mut call = open.call_by_key(&key)?;
        let mut events = Vec::new();
        open.walk_history(&call, |event| {
            events.extend(event.payload.map(|_| event.seq));
            Ok(true)
        })?;
        // A diverged call whose row was removed may repeat these arguments, and has no key to name it by.
        for hold in open.store.holds_of_removed_calls(job)? {
            open.erase(hold)?;
        }
        // The model asked for the call in one of its replies, and may quote it in any later one.
        for reply in open.store.stored_reply_events(job)? {
            open.erase(reply)?;
        }
        let mut shared_with = BTreeSet::new();
        for &event in &events {
            for kept in open.erase(event)? {
                shared_with.extend(open.store.calls_using(&kept)?);
            }
        }
        shared_with.remove(&key);
        open.unstore_outputs(|file| events.contains(&file.event))?;
        // The message of a hold quotes arguments.
        open.store.remove_hold_answers(job)?;
        let detail = json!({ "reason": op.reason, "by": open.context.actor() });
        open.record(&mut call, Event::new(EventType::CallRedact).with(&detail), None)?;
        Ok(Redacted {
            idempotency_key: key,
            job: open.job.name.clone(),
            run_ids: open.run_views(RunNo::FIRST, false)?.into_iter().map(|run| run.run_id).collect(),
            payloads: events.len() as u32,
            shared_with: shared_with.into_iter().collect(),
        })
    })
}

impl OpenJob<'_> {
    /// Erases an event's payload and chunks. Returns the blobs that other events still use.
    fn erase(&mut self, event: EventNo) -> Result<Vec<Digest>> {
        self.store.erase_payload(self.job.id, event)?;
        let mut kept = Vec::new();
        for (_, blob) in self.store.blob_uses(self.job.id, event, event)? {
            self.store.unuse_blob(self.job.id, event, &blob)?;
            if !self.store.drop_unused_blob(&blob)? {
                kept.push(blob);
            }
        }
        Ok(kept)
    }

    /// Keeps only the digests of the output files whose content is gone.
    fn unstore_outputs(&mut self, gone: impl Fn(&OutputFile) -> bool) -> Result<()> {
        for mut file in self.store.outputs(self.job.id, usize::MAX)?.into_iter().filter(gone) {
            file.content.chunks = None;
            self.store.save_output(self.job.id, &file)?;
        }
        Ok(())
    }
}

pub(super) fn job_prune(op: &JobPrune, tx: &mut Transaction) -> Result<Pruned> {
    if op.dry_run {
        return prune(op, &mut tx.view_of(Target::Job(&op.job))?);
    }
    tx.change_once(Target::Job(&op.job), op, |open| prune(op, open))
}

fn prune(op: &JobPrune, open: &mut OpenJob) -> Result<Pruned> {
    let idle = open.job.updated_at < op.before && open.live_run().is_none() && open.lineage().counts.unfinished() == 0;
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
    let runs = open.store.runs_between(open.job.id, RunNo::FIRST, open.run.no)?.into_iter();
    pruned.run_ids = runs.filter(|run| run.last_event <= through).map(|run| run.run_id).collect();
    if op.dry_run {
        return Ok(pruned);
    }
    if idle {
        open.erase(EventNo::NONE)?;
        open.store.remove_answers(open.job.id)?;
    }
    if pruned.payloads + pruned.checkpoints > 0 {
        open.drop_checkpoints(&checkpoints)?;
        open.unstore_outputs(|file| file.event <= through)?;
        let detail = PruneDetail { through, by: open.context.actor().to_owned() };
        open.append(Event::new(EventType::JobPrune).with(&detail), None)?;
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
        open.erase(event.seq)?;
    }
    Ok(())
}

/// What a resume needs: its command, and the arguments by which a changed policy still knows a write.
fn is_needed(open: &mut OpenJob, event: &Event) -> Result<bool> {
    Ok(match (event.kind, event.call) {
        (EventType::RunStart | EventType::RunResume, _) => event.run == open.run.no,
        (EventType::CallBegin | EventType::CallHold, Some(seq)) => {
            open.store.call(open.job.id, seq)?.is_some_and(|call| {
                let small = event.payload.as_ref().is_some_and(Payload::is_inline);
                call.args_event == event.seq && (call.effect == Effect::Once || call.effect == Effect::Write && small)
            })
        }
        _ => false,
    })
}
