//! Deciding cut-off calls, and recording decisions of any kind.

use super::views::Showing;
use super::{OpenJob, Target, Transaction};
use ledger_core::model::*;
use ledger_core::policy::{Subject, Terms};
use ledger_core::protocol::*;
use ledger_core::rules::finish::late_ruling;
use ledger_core::rules::reconcile::{self, Probed};
use ledger_core::rules::verdict::missing_fields;
use ledger_core::{Json, Result};

/// Where the outcome comes from when a decision finishes a call.
pub(super) enum Settlement {
    /// Null for a success or a skip; the decision's reason for a failure.
    Plain,
    Result(Json),
    /// What a late finish brought.
    Event(Seq),
}

/// What a probe said.
pub(super) struct ProbeSaid {
    pub probed: Probed,
    pub result: Settlement,
}

impl OpenJob<'_> {
    /// Records a decision and moves the call accordingly.
    pub(super) fn decide(&mut self, call: &mut Call, ruling: Ruling, settlement: Settlement) -> Result<Decision> {
        let by_person = ruling.rule == "resolve";
        let decision = Decision {
            idempotency_key: call.key,
            tool: call.tool.clone(),
            action: ruling.action,
            reason: ruling.reason,
            rule: ruling.rule.to_owned(),
            evidence: Grounds {
                status: call.status,
                effect: call.effect,
                attempt: call.attempt,
                cut_offs: call.facts.cut_offs,
                ..ruling.grounds
            },
            decided_by: if by_person {
                self.context.actor().to_owned()
            } else {
                format!("ledger, for {}", self.context.actor())
            },
            decided_at: self.now,
        };
        let (event, status) = (self.next_event(), decision.action.status());
        let outcome = match settlement {
            _ if !status.is_finished() => None,
            Settlement::Event(_) => None,
            Settlement::Result(ref result) => Some(Outcome::of_result(Some(result.clone()))),
            Settlement::Plain if status == CallStatus::Failed => Some(Outcome::of_error(&decision.reason)),
            Settlement::Plain => Some(Outcome::default()),
        };
        // What a cut-off attempt reported stays on show while the call is in doubt.
        let reported = call.outcome_event.filter(|_| !call.status.is_finished() && status == CallStatus::InDoubt);
        call.outcome_event = if let Settlement::Event(late) = settlement {
            Some(late)
        } else {
            outcome.as_ref().map(|_| event).or(reported)
        };
        call.finished_at = status.is_finished().then_some(self.now);
        call.status = status;
        call.facts.decision = Some(event);
        call.facts.denied = decision.action == Action::Deny;
        call.facts.diverged = None;
        call.notes.retry_due = false;
        call.notes.marks.erase(Mark::Seen);
        if status != CallStatus::Running {
            call.notes.processes.clear();
        }
        if status == CallStatus::Succeeded {
            call.note_success();
        }
        let outcome = outcome.as_ref().map(Json::plain);
        self.record(call, Event::new(EventType::CallDecision).with(&decision), outcome.as_ref().map(Json::text))?;
        Ok(decision)
    }

    pub(super) fn current_decision(&mut self, call: &Call) -> Result<Option<Decision>> {
        call.facts.decision.map(|event| self.event(event)?.detail()).transpose()
    }

    /// Today's rules for a stored call.
    pub(super) fn terms_of(&mut self, call: &Call) -> Result<Terms> {
        let policies = self.context.policies();
        let (mut terms, mut binding) = (Terms::default(), Terms::default());
        if policies.iter().any(|rules| !rules.is_empty()) {
            let args = if call.facts.program.is_some() {
                self.value(call.args_event)?.unwrap_or_default()
            } else {
                String::new()
            };
            let subject = Subject::new(&call.tool, &args, call.facts.exec);
            terms = Terms::of(&subject, &policies, Some(call.effect));
            binding = Terms::of(&subject, &[&self.context.authority.policy], None);
        }
        terms.probe = terms.probe.or(call.facts.caller_probe.clone());
        terms.on_interrupt = terms.on_interrupt.max(call.facts.caller_on_interrupt);
        Ok(terms.bound_by(binding))
    }

    /// What the terms' probe says of the call's latest attempt; `None` if they name no probe.
    pub(super) fn probe(&mut self, call: &Call, terms: &Terms) -> Result<Option<ProbeSaid>> {
        let Some(probe) = &terms.probe else { return Ok(None) };
        let Some(report) = self.evidence.probe(call.key, call.attempt) else {
            let view = Box::new(self.call_view(call, Showing::EXACT)?);
            self.evidence.need(Need::Probe { probe: probe.clone(), call: view, asked_at: self.now });
            let probed = Probed { answer: ProbeAnswer::CannotTell, asked_at: self.now };
            return Ok(Some(ProbeSaid { probed, result: Settlement::Plain }));
        };
        let result = match report.output.trim() {
            _ if call.facts.exec => Json::plain(&CommandResult::printed(&report.output)),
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

    /// What the evidence says should become of a cut-off call. `cause` is what happened to it.
    pub(super) fn weigh(&mut self, call: &mut Call, cause: &str) -> Result<(Ruling, Settlement)> {
        if let Some(pid) = self.live_process(call) {
            return Ok((reconcile::still_running(pid), Settlement::Plain));
        }
        if let Some(late) = call.facts.late_success {
            return Ok((late_ruling(Action::Adopt), Settlement::Event(late)));
        }
        call.note_cut_off(self.now);
        let terms = self.terms_of(call)?;
        let said = self.probe(call, &terms)?;
        let ruling = reconcile::cut_off(call, &terms, said.as_ref().map(|said| said.probed), cause);
        Ok((ruling, said.map_or(Settlement::Plain, |said| said.result)))
    }

    /// Decides a cut-off call again, and records that only if it changes something.
    pub(super) fn reconsider(&mut self, call: &mut Call) -> Result<Option<Decision>> {
        let mut weighed = call.clone();
        let (ruling, settlement) = self.weigh(&mut weighed, "cut off")?;
        let unchanged =
            |last: Decision| last.action == ruling.action && last.evidence.settles_at == ruling.grounds.settles_at;
        if self.current_decision(call)?.is_some_and(unchanged) && call.status == ruling.action.status() {
            return Ok(None);
        }
        *call = weighed;
        self.decide(call, ruling, settlement).map(Some)
    }

    /// Gives each cut-off call one decision, and drops the diverged calls that nobody decided.
    pub(super) fn reconcile_at_start(&mut self) -> Result<Vec<Decision>> {
        let mut decisions = Vec::new();
        for mut call in self.unfinished_calls()? {
            if call.facts.diverged.is_some() {
                self.remove(&call)?;
            } else if call.is_cut_off(self.live_run()) {
                let (ruling, settlement) = self.weigh(&mut call, "cut off")?;
                decisions.push(self.decide(&mut call, ruling, settlement)?);
            }
        }
        self.run.notes.waits = decisions.iter().any(|decision| decision.action == Action::Wait);
        self.save_run()?;
        Ok(decisions)
    }
}

pub(super) fn run_reconcile(op: &RunReconcile, tx: &mut Transaction) -> Result<Reconciled> {
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        open.require_live(&op.run_id)?;
        let mut found = Reconciled::default();
        for mut call in open.unfinished_calls()? {
            let inherited = call.run != open.run.no;
            if inherited && call.is_cut_off(open.live_run()) {
                found.decisions.extend(open.reconsider(&mut call)?);
            }
            if call.status == CallStatus::InDoubt && (inherited || call.effect != Effect::Read) {
                let settles_at = open
                    .current_decision(&call)?
                    .and_then(|decision| decision.evidence.settles_at)
                    .filter(|_| inherited);
                found.settles_at = found.settles_at.into_iter().chain(settles_at).min();
                let view = open.call_view(&call, Showing::BRIEF)?;
                found.in_doubt.push(open.audience().in_doubt(&view));
            } else if call.status == CallStatus::Running {
                found.processes.extend(
                    call.notes
                        .processes
                        .into_iter()
                        .find(|process| open.evidence.liveness(process, &open.run) == Liveness::Alive),
                );
            }
        }
        Ok(found)
    })
}
