//! `call.find`: which call of several jobs a begin would mean. It changes nothing.

use super::payloads::Loss;
use super::views::Showing;
use super::{OpenJob, Target, Transaction, check_name, check_value, scan};
use crate::store::CallFilter;
use ledger_core::Result;
use ledger_core::identity;
use ledger_core::json::canonical;
use ledger_core::model::*;
use ledger_core::policy::{self, Subject, Terms};
use ledger_core::protocol::*;
use ledger_core::render::messages;
use ledger_core::rules::other_jobs::{Holder, Precedence, precedence};

pub(super) fn call_find(op: &CallFind, tx: &mut Transaction) -> Result<Found> {
    check_name("tool", &op.tool)?;
    check_value("args", &op.args)?;
    let mut terms = Terms::of(&Subject::new(&op.tool, op.args.text(), false), &tx.context.policies(), None);
    terms.effect = terms.effect.or(op.default_effect);
    let mut found = Found {
        identity: identity::of_request(&op.tool, op.args.text(), &terms),
        effect: terms.effect(),
        job: None,
        verdict: None,
    };
    if !found.effect.is_write() {
        return Ok(found);
    }
    let mut candidates = Vec::new();
    for job in &op.jobs {
        let mut open = tx.view_of(Target::Job(job))?;
        let holder = match open.live_run() {
            None => Holder::Nobody,
            Some(_) if op.own_runs.contains(&open.run.run_id) => Holder::Caller,
            Some(_) => Holder::Another,
        };
        candidates.extend(open.weightiest_twin(op, &terms, holder)?.map(|(rank, call)| (rank, call, job, holder)));
    }
    if let Some((_, call, job, holder)) = candidates.into_iter().min_by_key(|(rank, ..)| *rank) {
        found.job = Some(job.clone());
        if holder == Holder::Another {
            found.verdict = Some(tx.view_of(Target::Job(job))?.verdict_for_outsider(op, &terms, &call)?);
        }
    }
    Ok(found)
}

impl OpenJob<'_> {
    fn weightiest_twin(&mut self, op: &CallFind, terms: &Terms, holder: Holder) -> Result<Option<(Precedence, Call)>> {
        let twins = self.twins(op, terms, holder)?;
        if twins.is_empty() {
            return Ok(None);
        }
        let memory = if holder == Holder::Nobody { self.next_memory(op)? } else { self.memory() };
        let ranked = twins.into_iter().filter_map(|call| {
            precedence(&call, self.call_status(&call), terms.effect(), holder, &memory).map(|rank| (rank, call))
        });
        Ok(ranked.min_by_key(|(rank, _)| *rank))
    }

    /// The calls with the request's identity, without the finished ones that cannot count.
    fn twins(&mut self, op: &CallFind, terms: &Terms, holder: Holder) -> Result<Vec<Call>> {
        let (job, fingerprint) = (self.job.id, self.fingerprint(&op.tool, op.args.text(), terms).shortened());
        let Some(narrowing) = self.store.narrowing(job, &op.tool)? else { return Ok(Vec::new()) };
        let mut twins = Vec::new();
        // The stored fingerprints follow an older policy until the job's next begin of this tool.
        if narrowing != policy::narrowing(&op.tool, &self.context.policies()) {
            for call in self.calls(CallFilter { tool: Some(&op.tool), ..CallFilter::default() }, usize::MAX)? {
                if call.caller_key.is_none() && self.current_fingerprint(&call)? == Some(fingerprint) {
                    twins.push(call);
                }
            }
            return Ok(twins);
        }
        twins.extend(self.store.unfinished_twins(job, &fingerprint, RunNo::NONE)?);
        twins.extend(self.store.unproven_twins(job, &fingerprint)?);
        let after = match holder {
            _ if terms.effect() == Effect::Once => CallNo::NONE,
            Holder::Another => return Ok(twins),
            Holder::Caller if self.run.sees_all => return Ok(twins),
            _ => scan::start(self.lineage(), &self.run, Style::Continue),
        };
        twins.extend(self.store.finished_twins(job, &fingerprint, after, usize::MAX)?);
        Ok(twins)
    }

    /// What the job's next run would remember.
    fn next_memory(&mut self, op: &CallFind) -> Result<Memory> {
        let mut memory = self.memory();
        memory.now = Position { run: self.run.no.next(), epoch: 0 };
        memory.earlier = match self.checkpoint_to_resume(op.from.as_deref(), self.lineage().events_before)? {
            Ok(Some((checkpoint, _))) => self.memory_at(&checkpoint)?,
            _ => Vec::new(),
        };
        if op.if_done != Some(IfDone::Skip) && self.is_done(&self.run.clone())? {
            memory.succeeded_turns.add(&std::mem::take(&mut memory.turn));
        }
        Ok(memory)
    }

    fn verdict_for_outsider(&mut self, op: &CallFind, terms: &Terms, call: &Call) -> Result<Begun> {
        let view = self.call_view(call, Showing::BRIEF)?;
        let hold = |reason, message| Ok(Begun::Hold(Hold { status: view.status, ..Hold::new(call, reason, message) }));
        match view.status {
            CallStatus::Running => return hold(HoldReason::Running, self.audience().running(&view)),
            CallStatus::InDoubt => return hold(HoldReason::InDoubt, self.audience().in_doubt(&view)),
            CallStatus::Failed => return hold(HoldReason::InDoubt, self.audience().unproven_elsewhere(&view)),
            _ => {}
        }
        let outcome = match self.receipt(call)? {
            Err(Loss::TooLarge) => return Err(self.too_large(call)),
            receipt => receipt.unwrap_or_default(),
        };
        let mut replay = self.replay_of(call, outcome, Style::Continue)?;
        super::secrets::restore_echoes(&mut replay, &op.args);
        if let Ok(stored) = self.value(call.args_event)? {
            let asked = canonical::conceal(&op.args, &terms.secret_fields);
            replay.differs = identity::unignored_differences(&stored, asked.text(), terms);
        }
        if !replay.differs.is_empty() {
            replay.notice = replay.notice.map(|notice| notice + &messages::not_applied(&replay.differs));
        }
        Ok(Begun::Replay(replay))
    }
}
