//! Deciding cut-off calls, and recording decisions of any kind.

use super::views::Showing;
use super::{OpenJob, Target, Transaction};
use crate::store::format::DecisionRecord;
use ledger_core::model::*;
use ledger_core::policy::{Subject, Terms};
use ledger_core::protocol::*;
use ledger_core::rules::finish::late_ruling;
use ledger_core::rules::reconcile::{self, Probed};
use ledger_core::rules::transition::Change;
use ledger_core::rules::verdict::missing_fields;
use ledger_core::rules::{recovery, retry};
use ledger_core::{Json, Result};

/// Where the outcome comes from when a decision finishes a call.
pub(super) enum Settlement {
    /// Null for a success or a skip; the decision's reason for a failure.
    Plain,
    Result(Json),
    /// What a late finish brought.
    Event(EventNo),
    /// The call moves by this change, not by the action alone.
    By(Change),
}

/// What a probe said.
pub(super) struct ProbeSaid {
    pub probed: Probed,
    pub result: Settlement,
}

impl OpenJob<'_> {
    /// Records a decision and moves the call accordingly.
    pub(super) fn decide(&mut self, call: &mut Call, ruling: Ruling, settlement: Settlement) -> Result<Decision> {
        let decision = Decision {
            idempotency_key: call.key,
            tool: call.tool.clone(),
            action: ruling.action,
            reason: self.without_secret_fields(&ruling.reason),
            rule: ruling.rule,
            evidence: Grounds {
                status: call.stored_as.map_or(call.status(), |(status, _)| status),
                effect: call.effect,
                attempt: call.attempt,
                cut_offs: call.cut_offs,
                ..ruling.grounds
            },
            decider: ruling.decider,
            decided_by: ruling.decider.named(ruling.adapter.as_deref(), self.context.actor()),
            decided_at: self.now,
        };
        let (event, action) = (self.next_event(), decision.action);
        let settlement = match settlement {
            Settlement::Result(result) => {
                let secrets = self.secret_fields_of(call)?;
                Settlement::Result(super::secrets::without_echoes(&result, call, &secrets).into_owned())
            }
            other => other,
        };
        let with_outcome_in = |outcome| Change::Decide { action, outcome, approved: call.state.approved() };
        let (change, outcome) = match settlement {
            Settlement::Event(late) => (with_outcome_in(late), None),
            Settlement::Result(result) => (with_outcome_in(event), Some(Outcome::of_result(Some(result)))),
            Settlement::Plain if action.status() == CallStatus::Failed => {
                (with_outcome_in(event), Some(Outcome::of_error(&decision.reason)))
            }
            Settlement::Plain => (with_outcome_in(event), Some(Outcome::default())),
            Settlement::By(change) => (change, Some(Outcome::default())),
        };
        self.apply(call, change);
        call.decision = Some(event);
        let outcome = outcome.filter(|_| call.status().is_finished()).map(|outcome| Json::plain(&outcome));
        let detail = DecisionRecord::from(decision.clone());
        self.record(call, Event::new(EventType::CallDecision).with(&detail), outcome.as_ref().map(Json::text))?;
        Ok(decision)
    }

    pub(super) fn current_decision(&mut self, call: &Call) -> Result<Option<Decision>> {
        call.decision.map(|event| DecisionRecord::of_event(&self.event(event)?)).transpose()
    }

    /// Today's rules for a stored call.
    pub(super) fn terms_of(&mut self, call: &Call) -> Result<Terms> {
        let policies = self.context.policies();
        let (mut terms, mut binding) = (Terms::default(), Terms::default());
        if policies.iter().any(|rules| !rules.is_empty()) {
            let args =
                if call.program.is_some() { self.value(call.args_event)?.unwrap_or_default() } else { String::new() };
            let subject = Subject::new(&call.tool, &args, call.exec);
            terms = Terms::of(&subject, &policies, Some(call.effect));
            binding = Terms::of(&subject, &[&self.context.authority.policy], None);
        }
        terms.probe = terms.probe.or(call.caller_probe.clone());
        terms.on_interrupt = terms.on_interrupt.max(call.caller_on_interrupt);
        Ok(terms.bound_by(binding))
    }

    /// What the terms' probe says of the call's latest attempt; `None` if they name no probe.
    pub(super) fn probe(&mut self, call: &Call, terms: &Terms) -> Result<Option<ProbeSaid>> {
        let Some(probe) = &terms.probe else { return Ok(None) };
        let cannot_tell = ProbeSaid {
            probed: Probed { answer: ProbeAnswer::CannotTell, asked_at: self.now },
            result: Settlement::Plain,
        };
        // Without the arguments a probe would look for something else, and its "no" would repeat the write.
        if self.value(call.args_event)?.is_err() {
            return Ok(Some(cannot_tell));
        }
        let Some(report) = self.evidence.probe(call.key, call.attempt) else {
            let view = Box::new(self.call_view(call, Showing::EXACT)?);
            self.evidence.need(Need::Probe { probe: probe.clone(), call: view, asked_at: self.now });
            return Ok(Some(cannot_tell));
        };
        let result = match report.output.trim() {
            _ if call.exec => Json::plain(&CommandResult::printed(&report.output)),
            "" => Json::null(),
            text => Json::parse(text).unwrap_or_else(|_| Json::string(text)),
        };
        // A receipt that could never be replayed settles nothing.
        let useless = report.answer == ProbeAnswer::Yes && !missing_fields(result.text(), &terms.require).is_empty();
        let probed = Probed {
            answer: if useless { ProbeAnswer::CannotTell } else { report.answer },
            asked_at: report.asked_at.min(self.now),
        };
        Ok(Some(ProbeSaid { probed, result: Settlement::Result(result) }))
    }

    /// Asks the probe about a call that is due a retry, and decides accordingly.
    pub(super) fn retry(&mut self, call: &mut Call) -> Result<Decision> {
        let terms = self.terms_of(call)?;
        let said = self.probe(call, &terms)?;
        let ruling = retry::ruling(said.as_ref().map(|said| said.probed));
        self.decide(call, ruling, said.map_or(Settlement::Plain, |said| said.result))
    }

    /// What the evidence says should become of a call that may have happened, and is put in doubt for `cause`.
    /// `what` says more exactly what happened to it.
    pub(super) fn weigh(
        &mut self,
        call: &mut Call,
        cause: DoubtCause,
        what: Option<&str>,
    ) -> Result<(Ruling, Settlement)> {
        if let Some(pid) = self.live_process(call).filter(|_| call.status() == CallStatus::Running) {
            return Ok((reconcile::still_running(pid), Settlement::Plain));
        }
        // One that cannot be seen from here is kept, for a caller on its machine to see before any rerun.
        call.processes.retain(|process| self.evidence.liveness(process, &self.run) != Liveness::Dead);
        if let Some(late) = call.state.late_success() {
            return Ok((late_ruling(Action::Adopt), Settlement::Event(late)));
        }
        self.apply(call, Change::Doubt(cause));
        let terms = self.terms_of(call)?;
        let said = self.probe(call, &terms)?;
        let what = what.unwrap_or(reconcile::cause(call.state.doubt().map_or(cause, |doubt| doubt.cause)));
        let ruling = reconcile::cut_off(call, &terms, said.as_ref().map(|said| said.probed), what);
        Ok((ruling, said.map_or(Settlement::Plain, |said| said.result)))
    }

    /// Decides a cut-off call again, and records that only if it changes something.
    pub(super) fn reconsider(&mut self, call: &mut Call) -> Result<Option<Decision>> {
        let mut weighed = call.clone();
        let (ruling, settlement) = self.weigh(&mut weighed, DoubtCause::CutOff, None)?;
        let unchanged =
            |last: Decision| last.action == ruling.action && last.evidence.settles_at == ruling.grounds.settles_at;
        if self.current_decision(call)?.is_some_and(unchanged) && call.status() == ruling.action.status() {
            return Ok(None);
        }
        *call = weighed;
        self.decide(call, ruling, settlement).map(Some)
    }

    /// Gives each cut-off call of the turn one decision, and drops its diverged calls that nobody decided.
    /// Another turn's call gets a new decision only if something has changed.
    pub(super) fn reconcile_at_start(&mut self, retry_failed: bool) -> Result<Vec<Decision>> {
        let mut decisions = Vec::new();
        for mut call in self.unfinished_calls()? {
            let own_turn = self.run.turn.runs.contains(call.run);
            if call.state.diverged().is_some() && own_turn {
                self.remove(&call)?;
            } else if let Some(denial) = self.deny_if_expired(&mut call)? {
                decisions.push(denial);
            } else if retry_failed && call.state.doubt().is_some_and(|doubt| doubt.cause == DoubtCause::Unproven) {
                decisions.push(self.retry(&mut call)?);
            } else if call.is_cut_off(self.live_run()) && own_turn {
                let (ruling, settlement) = self.weigh(&mut call, DoubtCause::CutOff, None)?;
                decisions.push(self.decide(&mut call, ruling, settlement)?);
            } else if call.is_cut_off(self.live_run()) {
                decisions.extend(self.reconsider(&mut call)?);
            }
            if own_turn && recovery::is_hold(call.status(), call.effect) {
                self.run.last_hold = Some(call.key);
            }
            self.run.waits |= call.status() == CallStatus::Running;
        }
        self.save_run()?;
        Ok(decisions)
    }
}

pub(super) fn run_reconcile(op: &RunReconcile, tx: &mut Transaction) -> Result<Reconciled> {
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        open.require_live(&op.run_id)?;
        let mut found = Reconciled::default();
        for mut call in open.unfinished_in_turn(&open.run.turn.runs.clone())? {
            let inherited = call.run != open.run.no;
            if inherited && call.is_cut_off(open.live_run()) {
                found.decisions.extend(open.reconsider(&mut call)?);
            }
            let mut settles_at = None;
            if call.status() == CallStatus::InDoubt && (inherited || call.effect != Effect::Read) {
                settles_at = open.current_decision(&call)?.and_then(|decision| decision.evidence.settles_at);
                let view = open.call_view(&call, Showing::BRIEF)?;
                found.in_doubt.push(open.audience().in_doubt(&view));
            } else if call.status() == CallStatus::Running {
                let is_alive = |process: &&Process| open.evidence.liveness(process, &open.run) == Liveness::Alive;
                match call.processes.iter().find(is_alive) {
                    Some(process) => found.processes.push(process.clone()),
                    None => settles_at = call.state.lease_until(),
                }
            }
            found.settles_at = found.settles_at.into_iter().chain(settles_at.filter(|_| inherited)).min();
        }
        Ok(found)
    })
}
