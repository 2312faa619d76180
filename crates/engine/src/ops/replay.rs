//! Gives a call's recorded outcome back, and notes that the run now has it.

use serde_json::json;

use super::OpenJob;
use super::begin::Ask;
use super::payloads::Loss;
use crate::store::Origin;
use ledger_core::model::*;
use ledger_core::policy::Terms;
use ledger_core::protocol::Replay;
use ledger_core::render::messages;
use ledger_core::render::text::listed;
use ledger_core::rules::{credentials, verdict};
use ledger_core::{Code, Error, Json, Result};

const ERASED_FAILURE: &str = "it failed; the details were erased";

/// Why a receipt cannot be given back.
pub(super) struct ReceiptFault {
    pub cause: DoubtCause,
    pub what: String,
}

impl OpenJob<'_> {
    pub(super) fn usable_receipt(&mut self, call: &Call, terms: &Terms) -> Result<Result<Outcome, ReceiptFault>> {
        let fault = |cause, what: &str| Ok(Err(ReceiptFault { cause, what: what.to_owned() }));
        let outcome = match self.receipt(call)? {
            Ok(outcome) => outcome,
            Err(Loss::TooLarge) => return Err(self.too_large(call)),
            Err(_) if call.status() == CallStatus::Skipped => Outcome::default(),
            Err(_) if call.state.is_denied() => Outcome::of_error("denied"),
            Err(Loss::Erased) if call.status() == CallStatus::Failed => Outcome::of_error(ERASED_FAILURE),
            Err(Loss::Erased) => return fault(DoubtCause::ErasedReceipt, "its receipt was erased"),
            Err(Loss::Corrupt) => return fault(DoubtCause::UnusableReceipt, "its receipt fails its digest"),
        };
        let missing = verdict::missing_fields(outcome.result.as_ref().map_or("null", Json::text), &terms.require);
        if call.status() == CallStatus::Succeeded && !missing.is_empty() {
            let what = format!("its receipt lacks {}, which an adopted result needs too", listed(missing));
            return fault(DoubtCause::UnusableReceipt, &what);
        }
        Ok(Ok(outcome))
    }

    /// `origin` is present if this very request has met the call before.
    pub(super) fn replay(
        &mut self,
        ask: &Ask,
        call: &mut Call,
        outcome: Outcome,
        origin: Option<Origin>,
        differs: Vec<String>,
    ) -> Result<Replay> {
        let mut replay = self.replay_of(call, outcome, ask.style)?;
        match replay.other_credentials {
            true => self.note_told(call)?,
            false => self.mark(call, &[Mark::Asked, Mark::Seen, Mark::Replayed])?,
        }
        self.account_for_children(call.seq, EventNo::MAX)?;
        if origin.is_none() {
            self.link_origin(ask, call, false)?;
        }
        if call.status() == CallStatus::Succeeded && !differs.is_empty() {
            let event = Event::new(EventType::CallDiffers).with(&json!({ "fields": differs }));
            self.record(call, event, Some(ask.args.text()))?;
            replay.notice = replay.notice.map(|notice| notice + &messages::not_applied(&differs));
            replay.differs = differs;
        } else if origin.is_some_and(|origin| origin.is_own) && !call.state.is_denied() {
            replay.notice = None;
        }
        if replay.notice.is_some() {
            self.note_replay_to_model(ask, call)?;
        }
        Ok(replay)
    }

    /// Whether its latest attempt ran under other credentials than the caller's. Without both, nothing shows that.
    pub(super) fn has_other_credentials(&mut self, call: &Call) -> Result<bool> {
        let Some(own) = self.context.client.credentials.as_ref().filter(|_| call.attempt > 0) else { return Ok(false) };
        Ok(self.event(call.begin_event)?.detail::<AskDetail>()?.credentials.is_some_and(|theirs| theirs != *own))
    }

    pub(super) fn note_told(&mut self, call: &mut Call) -> Result<()> {
        credentials::note_told(call, self.run.position());
        self.store.save_working_state(self.job.id, call)
    }

    pub(super) fn replay_of(&mut self, call: &Call, outcome: Outcome, style: Style) -> Result<Replay> {
        let settled = call.state.settled().unwrap_or_default();
        let other_credentials = self.has_other_credentials(call)?;
        let replay = Replay {
            idempotency_key: call.key,
            downstream_key: call.downstream_key(),
            effect: call.effect,
            status: call.status(),
            finished_at: settled.at,
            event: settled.outcome,
            notice: Some(match other_credentials {
                true => messages::under_other_credentials(call),
                false => self.audience().replayed(call, style),
            }),
            other_credentials,
            unproven: call.state.is_unproven(),
            input: call.input,
            ..Replay::default()
        };
        Ok(replay.with_outcome(outcome))
    }

    /// An earlier attempt's failure, so that a retry loop takes the branch that it took before.
    pub(super) fn replay_past(
        &mut self,
        call: &mut Call,
        failure: PastFailure,
        origin: Option<Origin>,
    ) -> Result<Replay> {
        let outcome = self.outcome_at(call, failure.outcome)?.unwrap_or_else(|_| Outcome::of_error(ERASED_FAILURE));
        let finished_at = self.event(failure.outcome)?.at;
        call.history.see(failure.outcome, self.run.position());
        call.marks.add(Mark::Asked, self.run.position());
        call.marks.add(Mark::Replayed, self.run.position());
        self.store.save_working_state(self.job.id, call)?;
        self.account_for_children(call.seq, failure.outcome)?;
        let is_own = origin.is_some_and(|origin| origin.is_own);
        let replay = Replay {
            idempotency_key: call.key,
            downstream_key: call.downstream_key(),
            effect: call.effect,
            status: CallStatus::Failed,
            finished_at,
            event: failure.outcome,
            notice: (!is_own).then(|| messages::replayed_failure(finished_at, failure.unproven)),
            unproven: failure.unproven,
            input: call.input,
            ..Replay::default()
        };
        Ok(replay.with_outcome(outcome))
    }

    /// The code inside a replayed call does not run, so the calls that it made before that event count as made.
    pub(super) fn account_for_children(&mut self, parent: CallNo, before: EventNo) -> Result<()> {
        let mut parents = Vec::from_iter(self.lineage().has_children.then_some(parent));
        let mut visited = std::collections::HashSet::from([parent]);
        while let Some(parent) = parents.pop() {
            for mut child in self.store.children(self.job.id, parent)? {
                if verdict::account_for(&mut child, before, self.run.position()) {
                    self.store.save_working_state(self.job.id, &child)?;
                    parents.extend(visited.insert(child.seq).then_some(child.seq));
                }
            }
        }
        Ok(())
    }

    pub(super) fn too_large(&self, call: &Call) -> Error {
        let message = format!(
            "call {} {}, but its output was too large to keep whole, so it cannot be replayed",
            call.key.short(),
            call.status()
        );
        Error::new(Code::ResultTooLarge, message).hint(format!(
            "have it write to a file in future; to execute it again: {}",
            self.audience().resolve(&call.key, "invalidate")
        ))
    }
}
