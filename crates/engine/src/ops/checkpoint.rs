//! Taking, checking, listing and pruning checkpoints.

use serde_json::json;

use super::outputs::check_paths;
use super::{OpenJob, Target, Transaction, check_label, check_name, check_size, page_size, parse_cursor};
use crate::store::format::CheckpointRecord;
use ledger_core::limits::VALUE_BYTES;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::{Code, Error, Json, Result};

pub(super) fn run_checkpoint(op: &RunCheckpoint, tx: &mut Transaction) -> Result<Checkpointed> {
    check_label("label", op.label.as_ref())?;
    check_paths(&op.outputs)?;
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        open.require_live(&op.run_id)?;
        let state = Some(&op.state).filter(|state| state.text() != "null");
        open.take_checkpoint(Snapshot { state, label: op.label.clone(), outputs: &op.outputs, caused_by: None })
    })
}

pub(super) struct Snapshot<'a> {
    pub state: Option<&'a Json>,
    pub label: Option<String>,
    pub outputs: &'a [String],
    pub caused_by: Option<EventNo>,
}

/// A checkpoint with its state, or why it cannot be resumed from.
type Checked<T> = Result<std::result::Result<T, Error>>;

impl OpenJob<'_> {
    pub(super) fn take_checkpoint(&mut self, snapshot: Snapshot) -> Result<Checkpointed> {
        let state = snapshot.state.map(Json::text);
        check_size("state", state.unwrap_or_default(), VALUE_BYTES)?;
        let mut checkpoint = Checkpoint {
            checkpoint_id: String::new(),
            version: CHECKPOINT_VERSION,
            run_id: self.run.run_id.clone(),
            position: self.run.position(),
            event: self.next_event(),
            anchor: self.job.state.head,
            state_hash: state.map(Digest::of),
            label: snapshot.label,
            outputs: self.capture_outputs(snapshot.outputs, None, &[])?,
            cost_usd: dollars(self.lineage().cost_micros),
            elapsed_s: self.elapsed_s(),
            created_at: self.now,
        };
        checkpoint.checkpoint_id = CheckpointRecord::derived_id(&checkpoint);
        let detail = json!({ "checkpoint_id": checkpoint.checkpoint_id, "label": checkpoint.label, "outputs": checkpoint.outputs });
        self.append(
            Event { caused_by: snapshot.caused_by, ..Event::new(EventType::RunCheckpoint).with(&detail) },
            state,
        )?;
        self.store.add_checkpoint(self.job.id, &checkpoint)?;
        self.run.epoch += 1;
        self.save_run()?;
        Ok(Checkpointed { checkpoint_id: checkpoint.checkpoint_id })
    }

    /// The checkpoint that `from` names, which must come after the event `after`.
    pub(super) fn checkpoint_to_resume(
        &mut self,
        from: Option<&str>,
        after: EventNo,
    ) -> Checked<Option<(Checkpoint, Json)>> {
        let id = match from {
            None | Some("start") => return Ok(Ok(None)),
            Some("checkpoint") => match self.store.latest_checkpoint_with_state(self.job.id, after)? {
                Some((id, _)) => id,
                None => return Ok(Ok(None)),
            },
            Some(id) => id.to_owned(),
        };
        let found = match self.store.checkpoint(&id) {
            Err(error) if error.code == Code::Damaged => Err("it is unreadable"),
            Err(error) => return Err(error),
            Ok(None) => Err("this ledger has none with that id"),
            Ok(Some((job, checkpoint))) if job != self.job.id || checkpoint.event <= after => {
                Err("it belongs to another lineage")
            }
            Ok(Some((_, checkpoint))) if checkpoint.checkpoint_id != id => Err("its record was changed"),
            Ok(Some((_, checkpoint))) => self.checked_state(&checkpoint)?.map(|state| Some((checkpoint, state))),
        };
        Ok(found.map_err(|fault| {
            Error::new(Code::Inconsistent, format!("cannot resume from checkpoint {id}: {fault}")).hint(format!(
                "pick another from `{}`, or resume from `start`",
                self.audience().about("checkpoint list", &self.job.name)
            ))
        }))
    }

    /// The state, if the checkpoint is sound in every respect.
    pub(super) fn checked_state(&mut self, checkpoint: &Checkpoint) -> Result<std::result::Result<Json, &'static str>> {
        if checkpoint.version != CHECKPOINT_VERSION {
            return Ok(Err("its version is not one that this release reads"));
        }
        if CheckpointRecord::derived_id(checkpoint) != checkpoint.checkpoint_id {
            return Ok(Err("its record was changed"));
        }
        let before = self.store.event(self.job.id, checkpoint.event.previous())?;
        let own = self.store.event(self.job.id, checkpoint.event)?;
        let anchored =
            |event: &Event| event.follows(checkpoint.anchor) && event.detail.contains(&checkpoint.checkpoint_id);
        let Some(own) = own.filter(anchored).filter(|_| before.is_some_and(|event| event.hash == checkpoint.anchor))
        else {
            return Ok(Err("its event anchor does not match the job's events"));
        };
        if own.payload.as_ref().map(|payload| payload.digest) != checkpoint.state_hash {
            return Ok(Err("its state does not match its hash"));
        }
        Ok(match own.payload {
            None => Ok(Json::null()),
            Some(_) => self.parsed(own.seq)?.map_err(|_| "its state does not match its hash"),
        })
    }

    pub(super) fn memory_at(&mut self, checkpoint: &Checkpoint) -> Result<Vec<Position>> {
        if checkpoint.state_hash.is_none() {
            return Ok(Vec::new());
        }
        let mut remembers = self.run_named(&checkpoint.run_id)?.remembers;
        remembers.push(checkpoint.position);
        Ok(remembers)
    }

    /// Removes the checkpoints of those events, with their states.
    pub(super) fn drop_checkpoints(&mut self, events: &[EventNo]) -> Result<()> {
        for &event in events {
            self.store.remove_checkpoint(self.job.id, event)?;
            let stored = self.event(event)?.payload;
            self.store.erase_payload(self.job.id, event)?;
            if let Some(payload) = stored.filter(|payload| !payload.is_inline()) {
                self.store.unuse_blob(self.job.id, event, &payload.digest)?;
                self.store.drop_unused_blob(&payload.digest)?;
            }
        }
        Ok(())
    }
}

pub(super) fn checkpoint_list(op: &CheckpointList, tx: &mut Transaction) -> Result<Checkpoints> {
    let (job, limit) = (tx.find_job(Target::Job(&op.job), false)?, page_size(op.limit)?);
    let mut checkpoints =
        tx.store.checkpoints_after(job.id, parse_cursor(op.cursor.as_ref())?.unwrap_or_default(), limit + 1)?;
    let next_cursor = (checkpoints.len() > limit).then(|| checkpoints[limit - 1].event.to_string());
    checkpoints.truncate(limit);
    let open = tx.view(job)?;
    checkpoints.iter_mut().for_each(|checkpoint| open.masker().in_place(&mut checkpoint.label));
    Ok(Checkpoints { checkpoints, next_cursor })
}

pub(super) fn checkpoint_get(op: &CheckpointGet, tx: &mut Transaction) -> Result<CheckpointShown> {
    check_name("checkpoint_id", &op.checkpoint_id)?;
    let (job, mut checkpoint) = tx.store.checkpoint(&op.checkpoint_id)?.ok_or_else(|| {
        Error::new(Code::NotFound, format!("this ledger has no checkpoint {}", op.checkpoint_id))
            .hint("`ledger checkpoint list JOB` lists a job's")
    })?;
    let mut open = tx.view_of(Target::Id(job))?;
    let checked = open.checked_state(&checkpoint)?;
    let fault = checked.as_ref().err().map(|&fault| fault.to_owned());
    let mut state = checked.ok();
    if !op.reveal {
        open.masker().in_place(&mut checkpoint.label);
        state = state.as_ref().map(|state| open.masker().value(state));
    }
    Ok(CheckpointShown { checkpoint, state, fault })
}

pub(super) fn checkpoint_prune(op: &CheckpointPrune, tx: &mut Transaction) -> Result<CheckpointsPruned> {
    tx.change_once(Target::Job(&op.job), op, |open| {
        let all = open.store.checkpoint_events(open.job.id)?;
        let needed = open.store.latest_checkpoint_with_state(open.job.id, open.lineage().events_before)?;
        let older = &all[..all.len().saturating_sub(op.keep as usize)];
        let doomed = &older[..older.partition_point(|&event| needed.as_ref().is_none_or(|needed| event < needed.1))];
        if let Some(&through) = doomed.last() {
            open.drop_checkpoints(doomed)?;
            let detail = PruneDetail { through, by: open.context.actor().to_owned() };
            open.append(Event::new(EventType::CheckpointPrune).with(&detail), None)?;
        }
        Ok(CheckpointsPruned { removed: doomed.len(), kept: all.len() - doomed.len() })
    })
}
