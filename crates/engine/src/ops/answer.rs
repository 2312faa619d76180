//! Answers a begin: takes the steps that the rules name, until the call executes, replays or is held.

use serde_json::json;

use super::OpenJob;
use super::begin::Ask;
use super::divergence::Finding;
use super::matching::Matched;
use super::reconcile::Settlement;
use super::views::Showing;
use crate::store::Origin;
use ledger_core::json::canonical;
use ledger_core::model::*;
use ledger_core::policy::{Subject, Terms};
use ledger_core::protocol::{Begun, Context, Execution, Hold, HoldReason};
use ledger_core::rules::transition::Change;
use ledger_core::rules::verdict::{self, Caller, Step};
use ledger_core::rules::{prompt, reconcile, retry, warning};
use ledger_core::{Error, Result, identity};

impl OpenJob<'_> {
    pub(super) fn answer_new(&mut self, ask: &Ask) -> Result<Begun> {
        if let Some(answer) = self.answer_by_shared_key(ask, None)? {
            return Ok(answer);
        }
        let finding = self.find_divergence(ask)?;
        if let Finding::Hold(hold) = finding {
            return Ok(Begun::Hold(hold));
        }
        let mut occurrence = ask.twins.map_or(0, |twins| twins.last_occurrence.saturating_add(1));
        // A change of policy can leave a key with a call that has another fingerprint now.
        while self.store.call_by_key(self.job.id, &identity::key(ask.fingerprint, occurrence))?.is_some() {
            occurrence = occurrence.wrapping_add(1);
        }
        self.job.state.calls = self.job.state.calls.next();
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
            caller_key: ask.begin.key.clone(),
            program: ask.program.clone(),
            inner_programs: ask.inner_programs.clone(),
            exec: ask.begin.exec,
            parent: ask.parent,
            ..Call::default()
        };
        self.follow(ask, &mut call, finding)
    }

    /// Does with a call that has never executed what its comparison with the earlier writes has found.
    fn follow(&mut self, ask: &Ask, call: &mut Call, finding: Finding) -> Result<Begun> {
        match finding {
            Finding::Hold(hold) => Ok(Begun::Hold(hold)),
            Finding::Resembles(divergence) if Some(&divergence) == call.state.diverged() => self.held(call),
            Finding::Resembles(divergence) => self.await_approval(ask, call, Some(divergence)),
            Finding::Proceed(ruling) => {
                self.decide(call, ruling, Settlement::Plain)?;
                self.execute(ask, call)
            }
            Finding::New if ask.begin.told_of.is_empty() => self.execute(ask, call),
            Finding::New => {
                self.follow(ask, call, Finding::Proceed(warning::went_ahead(&ask.begin.told_of, ask.style)))
            }
        }
    }

    pub(super) fn answer_match(&mut self, ask: &Ask, matched: Matched) -> Result<Begun> {
        let Matched { mut call, origin, differs } = matched;
        let caller = Caller {
            style: if origin.is_some() { Style::Replay } else { ask.style },
            memory: &ask.memory,
            void_through: self.lineage().void_through,
            asked_after: origin.map_or(EventNo::NONE, |origin| origin.asked_after),
            parent: ask.parent,
        };
        let mut decided = false;
        loop {
            let mut step = verdict::step(&call, &caller);
            if retry::depends_on_being_due(&call, step, &caller) && self.is_overtaken(ask, &call)? {
                step = Step::Replay;
            }
            if verdict::leads_to_execution(step)
                && let Some(answer) = self.answer_by_shared_key(ask, Some(&mut call))?
            {
                return Ok(answer);
            }
            match step {
                Step::Review if self.deny_if_expired(&mut call)?.is_some() => {}
                Step::Execute => return self.execute_owed(ask, &mut call),
                Step::Review => return self.review(ask, &mut call),
                Step::AskPersonAgain if self.may_prompt(ask) => return self.execute_owed(ask, &mut call),
                Step::AskPersonAgain => return self.await_approval(ask, &mut call, None),
                Step::HoldRunning => return self.held(&mut call),
                Step::ReplayPast(failure) => return self.replay_past(&mut call, failure, origin).map(Begun::Replay),
                Step::Reconcile if !decided => _ = self.reconsider(&mut call)?,
                Step::Reconcile if self.yields_to_insistence(ask, &call)? => {
                    let Some(ruling) = reconcile::insisted(&call, &ask.memory) else {
                        return self.held_as_stopped(&mut call);
                    };
                    self.decide(&mut call, ruling, Settlement::Plain)?;
                }
                Step::Reconcile => return self.held(&mut call),
                Step::Doubt => {
                    let (ruling, settlement) = self.weigh(&mut call, DoubtCause::Unproven, None)?;
                    self.decide(&mut call, ruling, settlement)?;
                }
                Step::Redo => _ = self.decide(&mut call, reconcile::redo(), Settlement::Plain)?,
                Step::Retry => _ = self.retry(&mut call)?,
                Step::Replay => match self.usable_receipt(&call, &ask.terms)? {
                    Ok(outcome) => return self.replay(ask, &mut call, outcome, origin, differs).map(Begun::Replay),
                    Err(fault) if decided && call.decision == call.state.outcome_event() => {
                        return Err(Error::damaged(fault.what));
                    }
                    Err(fault) => {
                        call.caller_require = self.required_by_caller(ask);
                        let (ruling, settlement) = self.weigh(&mut call, fault.cause, Some(&fault.what))?;
                        self.decide(&mut call, ruling, settlement)?;
                    }
                },
            }
            decided = true;
        }
    }

    /// The `require` of the rules that came with the request. A local policy file is left out: it is read again.
    fn required_by_caller(&self, ask: &Ask) -> Vec<String> {
        if ask.terms.require.is_empty() || ask.begin.exec {
            return Vec::new();
        }
        let Context { authority, client, rules, .. } = self.context;
        let remote_policy = if authority.actor.is_some() { &client.policy[..] } else { &[] };
        Terms::of(&Subject::new(&ask.begin.tool, ask.args.text(), false), &[remote_policy, rules], None).require
    }

    fn yields_to_insistence(&mut self, ask: &Ask, call: &Call) -> Result<bool> {
        let held_by = if ask.begin.attended { self.current_decision(call)? } else { None };
        Ok(held_by.is_some_and(|decision| reconcile::yields_to_insistence(call, &decision)))
    }

    /// An awaiting call: approved for these very arguments, no longer diverged, or still held.
    fn review(&mut self, ask: &Ask, call: &mut Call) -> Result<Begun> {
        if call.state.diverged().is_some() {
            let finding = self.find_divergence(ask)?;
            self.follow(ask, call, finding)
        } else if ask.is_approved(call) || self.may_prompt(ask) {
            self.execute_owed(ask, call)
        } else {
            self.held(call)
        }
    }

    /// Executes a call that is on record already, unless its earlier attempt or a `once` call stands in the way.
    fn execute_owed(&mut self, ask: &Ask, call: &mut Call) -> Result<Begun> {
        if let Some(pid) = self.live_process(call) {
            let view = self.call_view(call, Showing::BRIEF)?;
            return Ok(Begun::Hold(Hold::new(
                call,
                HoldReason::Running,
                self.audience().of_hold().still_alive(&view, pid),
            )));
        }
        match self.blocking_hold(ask)? {
            Some(hold) => Ok(Begun::Hold(hold)),
            None => self.execute(ask, call),
        }
    }

    fn may_prompt(&self, ask: &Ask) -> bool {
        ask.begin.can_prompt && ask.terms.approval.is_some() && !self.context.authority.restricted
    }

    fn execute(&mut self, ask: &Ask, call: &mut Call) -> Result<Begun> {
        let unapproved = ask.terms.approval.as_ref().filter(|_| !ask.is_approved(call));
        match unapproved {
            Some(cause) if self.may_prompt(ask) => _ = self.decide(call, prompt::ask(cause), Settlement::Plain)?,
            Some(_) => return self.await_approval(ask, call, None),
            None => {}
        }
        self.take_shared_key(call)?;
        let withheld = self.withhold_secret_fields(ask)?;
        call.disclosure = call.disclosure.filter(|_| ask.is_approved(call));
        let lease = self.run.lease.filter(|_| ask.begin.process.is_some());
        self.apply(call, Change::Begin { lease_until: lease.map(|lease| self.now.plus_seconds(lease.seconds)) });
        let own = Terms::of(&Subject { tool: &call.tool, args: "null", command: None }, &[&self.context.rules], None);
        call.caller_probe = own.probe;
        call.caller_on_interrupt = own.on_interrupt;
        call.caller_require = self.required_by_caller(ask);
        call.no_effect.clone_from(&ask.terms.no_effect);
        call.processes = ask.begin.process.clone().into_iter().collect();
        let detail = BeginDetail {
            attempt: call.attempt,
            call_id: ask.begin.call_id.clone().filter(|_| call.attempt > 1),
            origin: ask.begin.origin.clone(),
            by: self.context.authority.actor.clone(),
            credentials: self.context.client.credentials.clone(),
            withheld,
        };
        self.record_ask(ask, call, Event::new(EventType::CallBegin).with(&detail))?;
        if ask.is_write() && self.run.style == Style::Continue && !self.run.began_write {
            self.run.began_write = true;
            self.save_run()?;
        }
        Ok(Begun::Execute(Execution {
            idempotency_key: call.key,
            downstream_key: call.downstream_key(),
            effect: call.effect,
            attempt: call.attempt,
            needs_approval: unapproved.is_some(),
            withhold: Vec::new(),
            watch: self.announce_outputs(call, &ask.begin.outputs)?,
        }))
    }

    fn await_approval(&mut self, ask: &Ask, call: &mut Call, diverged: Option<Divergence>) -> Result<Begun> {
        let reason = if diverged.is_some() { HoldReason::Diverged } else { HoldReason::Approval };
        let mut detail =
            json!({ "reason": reason, "idempotency_key": call.key, "tool": call.tool, "diverged": diverged });
        if let Some(cause) = &ask.terms.approval {
            detail["rule"] = json!(cause.rule);
            if !cause.condition.is_empty() {
                detail["condition"] = json!(cause.condition);
            }
        }
        if let Some(token) = &self.context.authority.actor {
            detail["by"] = json!(token);
        }
        if let Some(origin) = &ask.begin.origin {
            detail["origin"] = json!(origin);
        }
        if let Some(withheld) = self.withhold_secret_fields(ask)? {
            detail["withheld"] = json!(withheld);
        }
        let expires_at = ask.terms.approval_ttl.map(|ttl| self.now.plus_seconds(ttl.seconds()));
        self.apply(call, Change::AwaitApproval { diverged, expires_at });
        call.disclosure = None;
        self.record_ask(ask, call, Event::new(EventType::CallHold).with(&detail))?;
        // An approver must see what will run, whatever the caller's own rule conceals.
        if ask.terms.approval.is_some() && ask.terms.hidden_from_approver != ask.terms.secret_fields {
            let disclosed = canonical::conceal(&ask.begin.args, &ask.terms.hidden_from_approver);
            call.disclosure = Some(self.next_event());
            self.record(call, Event::new(EventType::CallDisclose), Some(disclosed.text()))?;
        }
        self.held(call)
    }

    /// Saves the call with the arguments now asked for, which may differ where its identity allows.
    fn record_ask(&mut self, ask: &Ask, call: &mut Call, event: Event) -> Result<()> {
        self.link_origin(ask, call, true)?;
        call.run = self.run.no;
        call.run_id.clone_from(&self.run.run_id);
        call.args_event = self.next_event();
        call.begin_event = self.next_event();
        call.effect = ask.terms.effect();
        call.always = ask.begin.always;
        call.call_id.clone_from(&ask.begin.call_id);
        call.marks.add(Mark::Asked, self.run.position());
        if call.fingerprint != ask.fingerprint.shortened() {
            call.fingerprint = ask.fingerprint.shortened();
            self.store.save_fingerprint(self.job.id, call.seq, &call.fingerprint)?;
        }
        if call.parent != ask.parent {
            call.parent = ask.parent;
            self.store.save_parent(self.job.id, call.seq, call.parent)?;
        }
        self.record(call, event, Some(ask.args.text()))
    }

    /// Notes that the request's origin means this call from now on.
    pub(super) fn link_origin(&mut self, ask: &Ask, call: &Call, is_own: bool) -> Result<()> {
        let Some(origin) = ask.origin else { return Ok(()) };
        let asked_after = if ask.style == Style::Replay { EventNo::NONE } else { self.job.state.events };
        self.store.save_origin(self.job.id, &Origin { origin, call: call.seq, asked_after, is_own })
    }

    fn held_as_stopped(&mut self, call: &mut Call) -> Result<Begun> {
        self.mark(call, &[Mark::Asked, Mark::ToldOfStop])?;
        let view = self.call_view(call, Showing::BRIEF)?;
        Ok(Begun::Hold(Hold::new(call, HoldReason::InDoubt, self.audience().of_hold().stopped(&view))))
    }

    /// The hold that an unfinished call causes.
    pub(super) fn held(&mut self, call: &mut Call) -> Result<Begun> {
        self.mark(call, &[Mark::Asked])?;
        let view = self.call_view(call, Showing::BRIEF)?;
        let (reason, message) = match &call.state {
            CallState::AwaitingApproval { diverged: Some(divergence), .. } => {
                let older = self.call(divergence.from)?;
                let older = self.call_view(&older, Showing::BRIEF)?;
                (HoldReason::Diverged, self.audience().of_hold().diverged(&view, &older, &divergence.fields))
            }
            CallState::AwaitingApproval { .. } => (HoldReason::Approval, self.audience().of_hold().approval(&view)),
            CallState::Running { .. } => (HoldReason::Running, self.audience().of_hold().running(&view)),
            _ => (HoldReason::InDoubt, self.audience().of_hold().in_doubt(&view)),
        };
        Ok(Begun::Hold(Hold::new(call, reason, message)))
    }
}
