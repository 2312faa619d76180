//! `run.update`, `run.interrupt` and `run.end`.

use serde_json::json;

use super::checkpoint::Snapshot;
use super::reconcile::Settlement;
use super::{OpenJob, Target, Transaction, check_label, check_text};
use ledger_core::model::*;
use ledger_core::protocol::Checkpointed;
use ledger_core::protocol::*;
use ledger_core::render::text::listed;
use ledger_core::{Code, Error, Result};

pub(super) fn run_update(op: &RunUpdate, tx: &mut Transaction) -> Result<RunView> {
    check_label("provider_session_id", op.provider_session_id.as_ref())?;
    check_label("trace_id", op.trace_id.as_ref())?;
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        open.require_live(&op.run_id)?;
        let facts = &mut open.run.facts;
        let before = (facts.provider_session_id.clone(), facts.trace_id.clone());
        let after = (op.provider_session_id.clone().or(before.0.clone()), op.trace_id.clone().or(before.1.clone()));
        if after != before {
            let detail = json!({ "provider_session_id": after.0, "trace_id": after.1 });
            (facts.provider_session_id, facts.trace_id) = after;
            open.record_run(Event::new(EventType::RunUpdate).with(&detail), None)?;
        }
        Ok(open.run_view(&open.run, true))
    })
}

pub(super) fn run_interrupt(op: &RunInterrupt, tx: &mut Transaction) -> Result<Checkpointed> {
    check_text("reason", op.reason.as_ref())?;
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        if let Some(checkpoint_id) = open.run_named(&op.run_id)?.notes.interrupt_checkpoint {
            return Ok(Checkpointed { checkpoint_id });
        }
        open.require_live(&op.run_id)?;
        open.run.facts.summary.clone_from(&op.reason);
        let event = Event::new(EventType::RunInterrupt).with(&json!({ "reason": op.reason }));
        let caused_by = Some(open.close_run(RunStatus::Interrupted, event)?);
        let snapshot =
            Snapshot { state: op.state.as_ref(), label: Some("interrupt".to_owned()), outputs: &[], caused_by };
        let taken = open.take_checkpoint(snapshot)?;
        open.run.notes.interrupt_checkpoint = Some(taken.checkpoint_id.clone());
        open.save_run()?;
        Ok(taken)
    })
}

pub(super) fn run_end(op: &RunEnd, tx: &mut Transaction) -> Result<RunView> {
    check_text("summary", op.summary.as_ref())?;
    check_text("failure.message", op.failure.as_ref().map(|failure| &failure.message))?;
    if op.status == RunStatus::Running || op.status == RunStatus::Succeeded && op.failure.is_some() {
        return Err(Error::invalid("`status` must be `succeeded`, or `failed` with an optional `failure`"));
    }
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        let run = open.run_named(&op.run_id)?;
        if run.status == op.status {
            return Ok(open.run_view(&run, true));
        }
        open.require_live(&op.run_id)?;
        account_for_unfinished(op, open)?;
        open.run.facts.failure.clone_from(&op.failure);
        open.run.facts.summary.clone_from(&op.summary);
        let event = Event::new(EventType::RunEnd).with(&json!({ "status": op.status, "failure": op.failure }));
        open.close_run(op.status, event)?;
        Ok(open.run_view(&open.run, true))
    })
}

fn account_for_unfinished(op: &RunEnd, open: &mut OpenJob) -> Result<()> {
    let succeeded = op.status == RunStatus::Succeeded;
    let mut left = Vec::new();
    for mut call in open.unfinished_calls()? {
        let timed_out_read =
            call.status == CallStatus::InDoubt && call.effect == Effect::Read && call.run == open.run.no;
        let ruling = match call.status {
            CallStatus::Pending | CallStatus::AwaitingApproval if op.skip_owed => {
                Ruling::new(Action::Skip, "skip_owed", "skipped: it was still owed when the run ended")
            }
            _ if timed_out_read && succeeded => {
                Ruling::new(Action::Fail, "effect", "cut off, failed: it only reads, and the run went on without it")
            }
            _ => {
                left.push(call);
                continue;
            }
        };
        open.decide(&mut call, ruling, Settlement::Plain)?;
    }
    let Some(first) = left.first().filter(|_| succeeded) else { return Ok(()) };
    let calls = listed(left.iter().map(|call| format!("{} {} ({})", call.tool, call.key.short(), call.status)));
    let owed = "make each owed call, which for one behind a checkpoint takes a resume from the start (--from start); \
                    or skip them all with skip_owed (--skip-owed)";
    let hint = match left.iter().find(|call| call.is_cut_off(open.live_run())) {
        Some(call) => {
            format!("settle each call in doubt with `{}`", open.audience().resolve(&call.key, "adopt|rerun|fail|skip"))
        }
        None if first.status == CallStatus::Running => "finish each running call first".to_owned(),
        None => owed.to_owned(),
    };
    Err(Error::new(Code::Unreconciled, format!("the run cannot succeed while calls are unfinished: {calls}"))
        .hint(hint))
}
