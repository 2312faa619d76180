//! Answers a begin: executes, replays or holds the call that it means.

use serde_json::json;

use super::OpenJob;
use super::divergence::Finding;
use super::matching::Ask;
use super::payloads::Loss;
use super::reconcile::Settlement;
use super::views::Showing;
use ledger_core::identity;
use ledger_core::json::canonical;
use ledger_core::model::*;
use ledger_core::policy::{Subject, Terms};
use ledger_core::protocol::{Begun, HoldReason, Verdict};
use ledger_core::render::text::listed;
use ledger_core::rules::retry;
use ledger_core::rules::verdict::{self, Step};
use ledger_core::{Code, Error, Json, Result};

impl OpenJob<'_> {
    pub(super) fn answer_new(&mut self, ask: &Ask) -> Result<Begun> {
        let diverged = match self.find_divergence(ask)? {
            Finding::Hold(answer) => return Ok(*answer),
            Finding::Resembles(divergence) => Some(divergence),
            Finding::New => None,
        };
        let mut occurrence = ask.last_occurrence.map_or(0, |last| last.saturating_add(1));
        // A change of policy can leave a key with a call that has another fingerprint now.
        while self.store.call_by_key(self.job.id, &identity::key(ask.fingerprint, occurrence))?.is_some() {
            occurrence = occurrence.wrapping_add(1);
        }
        self.job.state.calls += 1;
        let mut call = Call {
            seq: self.job.state.calls,
            key: identity::key(ask.fingerprint, occurrence),
            run_id: self.run.run_id.clone(),
            run: self.run.no,
            tool: ask.begin.tool.clone(),
            effect: ask.terms.effect(),
            occurrence,
            started_at: self.now,
            fingerprint: ask.fingerprint.shortened(),
            facts: CallFacts {
                caller_key: ask.begin.key.clone(),
                program: ask.program.clone(),
                exec: ask.begin.exec,
                ..CallFacts::default()
            },
            ..Call::default()
        };
        match diverged {
            Some(divergence) => self.await_approval(ask, &mut call, Some(divergence)),
            None => self.execute(ask, &mut call),
        }
    }

    pub(super) fn answer_match(&mut self, ask: &Ask, mut call: Call) -> Result<Begun> {
        let mut decided = false;
        loop {
            match verdict::step(&call, ask.style, &ask.memory, self.lineage().void_through) {
                Step::Execute => return self.execute(ask, &mut call),
                Step::Review => return self.review(ask, &mut call),
                Step::HoldRunning => return self.held(&mut call),
                Step::Reconcile if decided => return self.held(&mut call),
                Step::Reconcile => _ = self.reconsider(&mut call)?,
                Step::Redo => {
                    let ruling = Ruling::new(
                        Action::Rerun,
                        "workspace",
                        "re-run: the workspace changed, and the job has made no writes",
                    );
                    self.decide(&mut call, ruling, Settlement::Plain)?;
                }
                Step::Retry => {
                    let terms = self.terms_of(&call)?;
                    let said = self.probe(&call, &terms)?;
                    let ruling = retry::ruling(said.as_ref().map(|said| said.probed));
                    if ruling.action == Action::Hold {
                        call.note_cut_off(self.now);
                    }
                    self.decide(&mut call, ruling, said.map_or(Settlement::Plain, |said| said.result))?;
                }
                Step::Replay => match self.replay(ask, &mut call)? {
                    Ok(answer) => return Ok(answer),
                    Err(fault) if decided && call.facts.decision == call.outcome_event => {
                        return Err(Error::damaged(fault));
                    }
                    Err(fault) => {
                        let (ruling, settlement) = self.weigh(&mut call, &fault)?;
                        self.decide(&mut call, ruling, settlement)?;
                    }
                },
            }
            decided = true;
        }
    }

    /// The receipt, or what is wrong with it.
    fn replay(&mut self, ask: &Ask, call: &mut Call) -> Result<Result<Begun, String>> {
        let outcome = match self.receipt(call)? {
            Ok(outcome) => outcome,
            Err(Loss::TooLarge) => return Err(self.too_large(call)),
            Err(_) if call.status == CallStatus::Skipped => Outcome::default(),
            Err(_) if call.facts.denied => Outcome::of_error("denied"),
            Err(Loss::Erased) if call.status == CallStatus::Failed => {
                Outcome::of_error("it failed; the details were erased")
            }
            Err(Loss::Erased) => {
                call.facts.receipt_erased = true;
                return Ok(Err("its receipt was erased".to_owned()));
            }
            Err(Loss::Corrupt) => return Ok(Err("its receipt fails its digest".to_owned())),
        };
        let missing = verdict::missing_fields(outcome.result.as_ref().map_or("null", Json::text), &ask.terms.require);
        if call.status == CallStatus::Succeeded && !missing.is_empty() {
            return Ok(Err(format!("its receipt lacks {}, which an adopted result needs too", listed(missing))));
        }
        self.mark(call, &[Mark::Asked, Mark::Seen, Mark::Replayed])?;
        Ok(Ok(self.replayed(call, outcome, ask.style)))
    }

    pub(super) fn replayed(&self, call: &Call, outcome: Outcome, style: Style) -> Begun {
        let failed = call.status == CallStatus::Failed;
        Begun {
            verdict: Verdict::Replay,
            idempotency_key: call.key,
            effect: Some(call.effect),
            status: Some(call.status),
            finished_at: call.finished_at,
            result: outcome.result.or((!failed).then(Json::null)),
            error: outcome.error.or(failed.then(Json::null)),
            notice: Some(self.audience().replayed(call, style)),
            input: call.notes.input,
            ..Begun::default()
        }
    }

    pub(super) fn too_large(&self, call: &Call) -> Error {
        let message = format!(
            "call {} {}, but its output was too large to keep whole, so it cannot be replayed",
            call.key.short(),
            call.status
        );
        Error::new(Code::ResultTooLarge, message).hint(format!(
            "have it write to a file in future; to execute it again: {}",
            self.audience().resolve(&call.key, "invalidate")
        ))
    }

    /// An awaiting call: approved for these very arguments, no longer diverged, or still held.
    fn review(&mut self, ask: &Ask, call: &mut Call) -> Result<Begun> {
        if call.facts.diverged.is_none() {
            return if ask.is_approved(call) { self.execute(ask, call) } else { self.held(call) };
        }
        match self.find_divergence(ask)? {
            Finding::Hold(answer) => Ok(*answer),
            Finding::New => self.execute(ask, call),
            Finding::Resembles(divergence) if Some(&divergence) == call.facts.diverged.as_ref() => self.held(call),
            Finding::Resembles(divergence) => self.await_approval(ask, call, Some(divergence)),
        }
    }

    fn execute(&mut self, ask: &Ask, call: &mut Call) -> Result<Begun> {
        if ask.terms.approval && !ask.is_approved(call) {
            return self.await_approval(ask, call, None);
        }
        let own = Terms::of(&Subject { tool: &call.tool, command: None }, &[&self.context.rules], None);
        (call.run_id, call.run) = (self.run.run_id.clone(), self.run.no);
        (call.status, call.attempt, call.started_at) = (CallStatus::Running, call.attempt + 1, self.now);
        (call.facts.caller_probe, call.facts.caller_on_interrupt) = (own.probe, own.on_interrupt);
        (call.facts.approved, call.facts.diverged, call.facts.cut_off_at) = (None, None, None);
        call.facts.receipt_erased = false;
        call.notes.marks.erase(Mark::Warned);
        call.notes.marks.add(Mark::Executed, self.run.position());
        call.notes = CallNotes {
            marks: std::mem::take(&mut call.notes.marks),
            processes: ask.begin.process.clone().into_iter().collect(),
            ..CallNotes::default()
        };
        let detail =
            BeginDetail { attempt: call.attempt, call_id: ask.begin.call_id.clone().filter(|_| call.attempt > 1) };
        self.record_ask(ask, call, Event::new(EventType::CallBegin).with(&detail))?;
        Ok(Begun {
            verdict: Verdict::Execute,
            idempotency_key: call.key,
            effect: Some(call.effect),
            attempt: Some(call.attempt),
            watch: self.announce_outputs(call, &ask.begin.outputs)?,
            ..Begun::default()
        })
    }

    fn await_approval(&mut self, ask: &Ask, call: &mut Call, diverged: Option<Divergence>) -> Result<Begun> {
        let reason = if diverged.is_some() { HoldReason::Diverged } else { HoldReason::Approval };
        let detail = json!({ "reason": reason, "idempotency_key": call.key, "tool": call.tool, "diverged": diverged });
        (call.status, call.facts.diverged) = (CallStatus::AwaitingApproval, diverged);
        self.record_ask(ask, call, Event::new(EventType::CallHold).with(&detail))?;
        self.held(call)
    }

    /// Saves the call with the arguments now asked for, which may differ where its identity allows.
    fn record_ask(&mut self, ask: &Ask, call: &mut Call, event: Event) -> Result<()> {
        (call.args_event, call.begin_event) = (self.next_event(), self.next_event());
        (call.outcome_event, call.finished_at) = (None, None);
        call.effect = ask.terms.effect();
        call.call_id.clone_from(&ask.begin.call_id);
        call.notes.marks.erase(Mark::Seen);
        call.notes.marks.add(Mark::Asked, self.run.position());
        if call.fingerprint != ask.fingerprint.shortened() {
            call.fingerprint = ask.fingerprint.shortened();
            self.store.save_fingerprint(self.job.id, call.seq, &call.fingerprint)?;
        }
        self.record(call, event, Some(ask.args.text()))
    }

    /// The hold that an unfinished call causes.
    pub(super) fn held(&mut self, call: &mut Call) -> Result<Begun> {
        self.mark(call, &[Mark::Asked])?;
        let view = self.call_view(call, Showing::BRIEF)?;
        let (reason, message) = match (call.status, &call.facts.diverged) {
            (CallStatus::AwaitingApproval, Some(divergence)) => {
                let older = self.call(divergence.from)?;
                let older = self.call_view(&older, Showing::BRIEF)?;
                (HoldReason::Diverged, self.audience().diverged(&view, &older, &divergence.fields))
            }
            (CallStatus::AwaitingApproval, None) => (HoldReason::Approval, self.audience().approval(&view)),
            (CallStatus::Running, _) => (HoldReason::Running, self.audience().running(&view)),
            _ => (HoldReason::InDoubt, self.audience().in_doubt(&view)),
        };
        Ok(Begun::hold(call, reason, message))
    }
}

impl Ask<'_> {
    fn is_approved(&self, call: &Call) -> bool {
        call.facts.approved.is_some_and(|approved| approved == canonical::digest(self.args.text()))
    }
}
