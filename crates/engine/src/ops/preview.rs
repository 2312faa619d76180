//! `run.preview`: the real start, looked at and rolled back.

use super::views::Showing;
use super::{OpenJob, Target, Transaction, start};
use crate::store::CallFilter;
use ledger_core::Result;
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::rules::verdict::{self, Caller, Step};

/// How many of the calls that would replay or execute are shown.
const SAMPLE: usize = 20;

pub(super) fn run_preview(op: &RunPreview, tx: &mut Transaction) -> Result<Preview> {
    tx.store.begin_trial()?;
    let mut preview = Preview::default();
    // A start removes these, and the same request would be held again.
    if let Some(job) = tx.job_if_any(Target::Job(&op.start.job))? {
        let mut open = tx.view(job)?;
        for call in open.unfinished_calls()?.iter().filter(|call| call.state.diverged().is_some()) {
            add(&mut preview.hold, &mut open, call, PAGE_ROWS)?;
        }
    }
    let started = start::run_start(&op.start, tx)?;
    preview.decisions = started.decisions;
    preview.notices = started.notices;
    preview.checkpoint_id = started.checkpoint.map(|checkpoint| checkpoint.checkpoint_id);
    preview.restore = started.restore.into_iter().map(|file| file.path).collect();
    tx.change(Target::Run(&started.run_id), |open| foresee(open, &mut preview))?;
    preview.decisions =
        preview.decisions.into_iter().map(|decision| Showing::MASKED.decision(Default::default(), decision)).collect();
    // After an error, the caller rolls back.
    tx.store.undo_trial()?;
    Ok(preview)
}

/// Takes each recorded call as far as a begin for it would go before anything executes.
fn foresee(open: &mut OpenJob, preview: &mut Preview) -> Result<()> {
    let (memory, style) = (open.memory(), open.run.style);
    let caller = Caller {
        style,
        memory: &memory,
        void_through: open.lineage().void_through,
        asked_after: EventNo::NONE,
        parent: None,
    };
    let has_erasures = !open.store.erasures(open.job.id)?.is_empty();
    let mut filter = CallFilter { after: open.lineage().closed_through, ..CallFilter::default() };
    while let calls @ [.., _] = &mut open.calls(filter.clone(), PAGE_ROWS)?[..] {
        for call in calls {
            filter.after = call.seq;
            let caller = Caller { parent: call.parent, ..caller };
            let is_past = call.status().is_finished() && !verdict::answers_again(call, call.effect, style, &memory);
            if is_past || call.state.diverged().is_some() {
                continue;
            }
            if call.always && call.status().is_finished() && !call.state.is_unproven() && !call.state.is_denied() {
                if !call.is_routine() {
                    add(&mut preview.execute, open, call, SAMPLE)?;
                }
                continue;
            }
            // A retry loop has its earlier failures before the call's last outcome.
            call.history = Default::default();
            let doubt = match verdict::step(call, &caller) {
                Step::Doubt => Some(DoubtCause::Unproven),
                Step::Replay if has_erasures => {
                    let terms = open.terms_of(call)?;
                    open.usable_receipt(call, &terms)?.err().map(|fault| fault.cause)
                }
                Step::Retry => {
                    preview.decisions.push(open.retry(call)?);
                    None
                }
                _ => None,
            };
            if let Some(cause) = doubt {
                let (ruling, settlement) = open.weigh(call, cause, None)?;
                preview.decisions.push(open.decide(call, ruling, settlement)?);
            }
            match verdict::step(call, &caller) {
                Step::Replay | Step::ReplayPast(_) => add(&mut preview.replay, open, call, SAMPLE)?,
                Step::Execute | Step::Retry | Step::Redo => add(&mut preview.execute, open, call, SAMPLE)?,
                Step::Doubt | Step::Reconcile | Step::HoldRunning | Step::Review | Step::AskPersonAgain => {
                    add(&mut preview.hold, open, call, PAGE_ROWS)?
                }
            }
        }
    }
    Ok(())
}

fn add(sample: &mut Sample, open: &mut OpenJob, call: &Call, most: usize) -> Result<()> {
    sample.count += 1;
    if sample.calls.len() < most {
        sample.calls.push(open.call_view(call, Showing::BRIEF)?);
    }
    Ok(())
}
