//! `run.update`, `run.interrupt` and `run.end`.

use serde_json::json;

use super::checkpoint::Snapshot;
use super::reconcile::Settlement;
use super::{OpenJob, Target, Transaction, check_label, check_text};
use ledger_core::model::*;

use ledger_core::protocol::*;
use ledger_core::rules::end;
use ledger_core::{Error, Json, Result};

pub(super) fn run_update(op: &RunUpdate, tx: &mut Transaction) -> Result<RunView> {
    check_label("provider_session_id", op.provider_session_id.as_ref())?;
    check_label("trace_id", op.trace_id.as_ref())?;
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        open.require_live(&op.run_id)?;
        let run = &mut open.run;
        let provider_session_id = op.provider_session_id.clone().or(run.provider_session_id.clone());
        let trace_id = op.trace_id.clone().or(run.trace_id.clone());
        if provider_session_id != run.provider_session_id || trace_id != run.trace_id {
            let detail = json!({ "provider_session_id": provider_session_id, "trace_id": trace_id });
            run.provider_session_id = provider_session_id;
            run.trace_id = trace_id;
            open.record_run(Event::new(EventType::RunUpdate).with(&detail), None)?;
        }
        Ok(open.run_view(&open.run, true))
    })
}

pub(super) fn run_interrupt(op: &RunInterrupt, tx: &mut Transaction) -> Result<Checkpointed> {
    check_text("reason", op.reason.as_ref())?;
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        if let Some(checkpoint_id) = open.run_named(&op.run_id)?.interrupt_checkpoint {
            return Ok(Checkpointed { checkpoint_id });
        }
        open.require_live(&op.run_id)?;
        interrupt(open, op.reason.clone(), op.state.as_ref())
    })
}

fn interrupt(open: &mut OpenJob, reason: Option<String>, state: Option<&Json>) -> Result<Checkpointed> {
    let reason = reason.map(|reason| open.without_secret_fields(&reason));
    let event = Event::new(EventType::RunInterrupt).with(&json!({ "reason": reason }));
    open.run.summary = reason;
    let caused_by = Some(open.close_run(RunStatus::Interrupted, event)?);
    let taken =
        open.take_checkpoint(Snapshot { state, label: Some("interrupt".to_owned()), outputs: &[], caused_by })?;
    open.run.interrupt_checkpoint = Some(taken.checkpoint_id.clone());
    open.save_run()?;
    Ok(taken)
}

pub(super) fn run_end(op: &RunEnd, tx: &mut Transaction) -> Result<RunView> {
    check_text("summary", op.summary.as_ref())?;
    check_text("failure.message", op.failure.as_ref().map(|failure| &failure.message))?;
    if op.status == RunStatus::Running || op.status == RunStatus::Succeeded && op.failure.is_some() {
        return Err(Error::invalid("`status` must be `succeeded`, or `failed` with an optional `failure`"));
    }
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        let run = open.run_named(&op.run_id)?;
        let may_interrupt = op.if_unfinished != IfUnfinished::Refuse;
        if run.status == op.status || may_interrupt && run.interrupt_checkpoint.is_some() {
            // Its text may be another caller's.
            return Ok(open.run_view(&run, false));
        }
        open.require_live(&op.run_id)?;
        match account_for_unfinished(op, open)? {
            Some(refusal) if may_interrupt => {
                interrupt(open, op.summary.clone().or(Some(refusal.message)), None)?;
                return Ok(open.run_view(&open.run, true));
            }
            Some(refusal) => return Err(refusal),
            None => {}
        }
        let mut failure = op.failure.clone();
        failure.iter_mut().for_each(|failure| failure.message = open.without_secret_fields(&failure.message));
        open.run.failure.clone_from(&failure);
        open.run.summary = op.summary.as_deref().map(|summary| open.without_secret_fields(summary));
        let event = Event::new(EventType::RunEnd).with(&json!({ "status": op.status, "failure": failure }));
        open.close_run(op.status, event)?;
        Ok(open.run_view(&open.run, true))
    })
}

/// Returns why the run cannot end as it asks, if it cannot.
fn account_for_unfinished(op: &RunEnd, open: &mut OpenJob) -> Result<Option<Error>> {
    let mut left = Vec::new();
    for mut call in open.unfinished_in_turn(&open.run.turn.runs.clone())? {
        match end::ruling(&call, op, &open.run) {
            Some(ruling) => _ = open.decide(&mut call, ruling, Settlement::Plain)?,
            None => left.push(call),
        }
    }
    Ok(end::refusal(&left, &open.run, open.audience()).filter(|_| op.status == RunStatus::Succeeded))
}
