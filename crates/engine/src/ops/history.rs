//! `call.get`, and the decisions in a call's past.

use super::views::Showing;
use super::{OpenJob, Target, Transaction};
use crate::store::format::DecisionRecord;
use crate::store::{EventFilter, Order};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::render::describe;
use ledger_core::render::text::needle;
use ledger_core::rules::resolve;
use ledger_core::{Code, Result};

const HISTORY_CHARS: usize = 64 * 1024;
/// Among how many decisions that mention a key the one about its call is sought.
const CANDIDATES: usize = 16;

pub(super) fn call_get(op: &CallGet, tx: &mut Transaction) -> Result<CallHistory> {
    let (job, key) = match tx.find_call(&op.idempotency_key) {
        Err(missing) if missing.code == Code::NotFound => {
            return Err(tx
                .removal_of(&op.idempotency_key)?
                .map_or(missing, |removal| resolve::removed(Code::NotFound, &removal)));
        }
        found => found?,
    };
    let mut open = tx.view_of(Target::Id(job))?;
    let call = open.call_by_key(&key)?;
    let mut events = Vec::new();
    open.walk_history(&call, |event| {
        events.push(event);
        Ok(true)
    })?;
    let asked = events.iter().find(|event| event.seq == call.begin_event);
    let asked_by = asked.map(|event| open.actor_of(event)).transpose()?.flatten();
    let showing = Showing::of(op.reveal, op.max_value_chars);
    let in_history = Showing { max_chars: showing.max_chars.or(Some(HISTORY_CHARS)), ..showing };
    let mut actions = resolve::allowed_actions(&call, open.live_run()).to_vec();
    let live_process = open.live_process(&call);
    actions.retain(|&action| resolve::check_not_alive(&call, action, live_process).is_ok());
    actions.retain(|&action| resolve::check_not_expired(&call, action, open.now).is_ok());
    actions.retain(|_| call.seq > open.lineage().calls_before);
    if open.context.authority.restricted && call.status() != CallStatus::AwaitingApproval {
        let needed_approval = events.iter().any(resolve::shows_need_of_approval);
        actions.retain(|&action| resolve::check_without_operator(&call, action, needed_approval).is_ok());
    }
    let view = open.call_view(&call, showing)?;
    let mut told = |event: Event| {
        Ok(EventView { decision: open.decision_behind(&event, showing)?, ..open.event_view(event, Some(in_history))? })
    };
    Ok(CallHistory {
        events: events.into_iter().rev().map(&mut told).collect::<Result<_>>()?,
        known: (view.status == CallStatus::InDoubt || view.unproven).then(|| describe::known(&view)),
        require: if actions.contains(&Action::Adopt) { open.required_fields(&call)? } else { Vec::new() },
        differs: call.state.diverged().map(|divergence| divergence.fields.clone()).unwrap_or_default(),
        call: view,
        asked_by,
        actions,
    })
}

impl Transaction<'_> {
    /// The decision that removed the call whose key starts with `prefix`.
    pub(super) fn removal_of(&mut self, prefix: &str) -> Result<Option<Decision>> {
        let prefix = needle(prefix);
        let mentions = vec![&*prefix];
        let filter = EventFilter { types: &[EventType::CallDecision], mentions, ..EventFilter::default() };
        for (stamp, _) in self.store.events_by_time(None, &filter, (Order::NewestFirst, None), CANDIDATES)? {
            let Some(job) = self.job_if_any(Target::Id(stamp.job))? else { continue };
            let mut open = self.view(job)?;
            let event = open.event(stamp.event)?;
            let fits = |found: &Decision| {
                found.action.removes_call() && found.idempotency_key.to_string().starts_with(&prefix)
            };
            if let Some(removal) = open.decision_behind(&event, Showing::MASKED)?.filter(fits) {
                return Ok(Some(removal));
            }
        }
        Ok(None)
    }
}

impl OpenJob<'_> {
    /// The decision that the event records, or that led to it.
    fn decision_behind(&mut self, event: &Event, showing: Showing) -> Result<Option<Decision>> {
        match event.kind {
            EventType::CallDecision => Ok(Some(showing.decision(self.masker(), DecisionRecord::of_event(event)?))),
            // `same` and `gone` are recorded for the call that they remove, just before they change the older one.
            EventType::CallLoosen | EventType::CallGone => {
                let before = self.event(event.seq.previous())?;
                self.decision_behind(&before, showing)
            }
            _ => Ok(None),
        }
    }

    /// The call's latest decision that did more than hold it, of those after the event `seen`.
    pub(super) fn settling_decision(&mut self, call: &Call, seen: Option<EventNo>) -> Result<Option<Decision>> {
        let mut events = Vec::new();
        self.walk_history(call, |event| {
            let is_new = Some(event.seq) > seen;
            events.extend((is_new && event.kind == EventType::CallDecision).then_some(event));
            Ok(is_new)
        })?;
        for event in events {
            let decision = self.decision_behind(&event, Showing::MASKED)?;
            if decision.as_ref().is_some_and(|decision| !matches!(decision.action, Action::Hold | Action::Wait)) {
                return Ok(decision);
            }
        }
        Ok(None)
    }
}
