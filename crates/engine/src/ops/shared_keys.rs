//! Keys of scope `ledger`: before a call executes, it answers to whichever call last did under its key.
//!
//! The key is locked after the job, and the other job is only read. So two jobs never wait for each other.

use serde_json::json;

use super::begin::Ask;
use super::payloads::{Loss, command_chunks};
use super::reconcile::Settlement;
use super::views::Showing;
use super::{OpenJob, Target, Transaction};
use ledger_core::model::*;
use ledger_core::protocol::{Begun, Hold, HoldReason, Replay};
use ledger_core::render::messages;
use ledger_core::rules::scope::{self, Sharing};
use ledger_core::rules::transition::Change;
use ledger_core::rules::verdict;
use ledger_core::tenant::{self, Principal};
use ledger_core::{Code, Error, Result, identity};

/// The bookmarks that say which run of a turn was first given another job's receipt. They outlive the run.
const SHARED_RECEIPTS: &str = "shared";

/// What a begin has learnt of its ledger-wide key.
#[derive(Clone, Copy)]
pub(super) enum KeyClaim {
    /// It may execute under the key, with that downstream key if another call has tried before.
    Free(ShortDigest, Option<Downstream>),
    /// The key's call read other input, so this is another call, which the key cannot stand for.
    Apart,
}

/// A ledger-wide key as a job's tenant knows it.
struct TenantKey {
    key: ShortDigest,
    holder: Option<(JobId, CallNo)>,
    /// The caller belongs to that tenant.
    is_callers: bool,
}

impl OpenJob<'_> {
    /// The answer, if another call's record gives it. `own` is this job's call, if it has one.
    pub(super) fn answer_by_shared_key(&mut self, ask: &Ask, own: Option<&mut Call>) -> Result<Option<Begun>> {
        let Some(common) = ask.shared_key.filter(|_| self.key_claim.is_none()) else { return Ok(None) };
        let TenantKey { key, holder, is_callers } = self.lock_key_of_tenant(common)?;
        let is_own =
            |&(job, seq): &(JobId, CallNo)| job == self.job.id && own.as_ref().is_some_and(|own| own.seq == seq);
        let holder = holder.filter(|holder| !is_own(holder));
        self.key_claim = Some(KeyClaim::Free(key, None));
        let Some((job, seq)) = holder else { return Ok(None) };
        let turn = self.run.turn.runs.first().0.to_be_bytes();
        let bookmark = Digest::of_parts(&[&common.0, &turn]).shortened();
        let first_given = self.store.bookmark(self.job.id, SHARED_RECEIPTS, &bookmark)?.map(RunNo);
        let resumed_at = first_given.filter(|&run| run != self.run.no).map(|_| self.run.started_at);
        // A tenant's tokens share its receipts, even if each reaches only some of its jobs.
        let principal = if is_callers { &Principal::Owner } else { &self.context.authority.principal };
        let mut tx =
            Transaction { store: self.store.acting_for(principal), context: self.context, evidence: self.evidence };
        let holder = tx.job_if_any(Target::Id(job))?.ok_or_else(|| {
            Error::new(Code::Forbidden, "this job's ledger-wide keys are those of another tenant than its token's")
                .hint("two tokens' `--jobs` fit it; make them with the same `--tenant`, or with globs that do not overlap")
        })?;
        let mut other = tx.view(holder)?;
        let (owner, name) = (other.call(seq)?, other.job.name.clone());
        let has_expired = scope::has_expired(&owner, &ask.terms, resumed_at, other.now);
        let replay = match scope::sharing(&owner, other.live_process(&owner).is_some(), has_expired) {
            _ if ask.begin.key.is_none() && !other.has_same_input(&owner) => {
                self.key_claim = Some(KeyClaim::Apart);
                return Ok(None);
            }
            Sharing::Free(downstream) => {
                self.key_claim = Some(KeyClaim::Free(key, downstream));
                return Ok(None);
            }
            Sharing::Hold => return other.hold_for_another_job(&owner).map(|hold| Some(Begun::Hold(hold))),
            Sharing::Replay => other.replay_for_another_job(ask, &owner)?,
        };
        if let Some(own) = own.filter(|own| !own.status().is_finished()) {
            self.decide(own, scope::made_elsewhere(&name, &owner), Settlement::By(Change::SetAside))?;
        }
        let detail =
            json!({ "job": name, "idempotency_key": owner.key, "tool": owner.tool, "differs": replay.differs });
        let event = self.append(Event::new(EventType::CallShared).with(&detail), None)?;
        // Its client fetches a command's long output piece by piece, which it may do only for its own job.
        for chunk in if owner.exec { command_chunks(replay.result.as_ref()) } else { Vec::new() } {
            self.store.use_blob(self.job.id, event, &chunk)?;
        }
        if first_given.is_none() {
            self.store.save_bookmark(self.job.id, SHARED_RECEIPTS, &bookmark, self.run.no.0)?;
        }
        Ok(Some(Begun::Replay(replay)))
    }

    fn lock_key_of_tenant(&mut self, common: ShortDigest) -> Result<TenantKey> {
        // Every tenant locks this one first, so the locks below make nobody wait.
        let common_holder = self.store.lock_shared_key(&common)?;
        let tenants = self.store.tenants()?;
        let fitting = tenants.of(&self.job.name);
        let Some((&own, wider)) = fitting.split_first() else {
            return Ok(TenantKey { key: common, holder: common_holder, is_callers: false });
        };
        let (key, is_callers) = (tenant::key_of(own, &common), self.context.authority.principal.belongs_to(own));
        if let Some(holder) = self.store.lock_shared_key(&key)? {
            return Ok(TenantKey { key, holder: Some(holder), is_callers });
        }
        // What its jobs did before they became this tenant's still counts.
        let mut earlier = Vec::new();
        for other in wider {
            earlier.extend(self.store.lock_shared_key(&tenant::key_of(other, &common))?);
        }
        for (job, call) in earlier.into_iter().chain(common_holder) {
            let holder = self.store.acting_for(&Principal::Owner).job_by_id(job, false)?;
            if holder.is_some_and(|holder| tenants.of(&holder.name).first() == Some(&own)) {
                return Ok(TenantKey { key, holder: Some((job, call)), is_callers });
            }
        }
        Ok(TenantKey { key, holder: None, is_callers })
    }

    /// Makes the call, which is about to execute, the one that its key stands for.
    pub(super) fn take_shared_key(&mut self, call: &mut Call) -> Result<()> {
        let Some(KeyClaim::Free(key, downstream)) = self.key_claim else { return Ok(()) };
        call.downstream = downstream.unwrap_or(call.downstream);
        self.store.save_shared_key(&key, self.job.id, call.seq)
    }

    fn hold_for_another_job(&mut self, owner: &Call) -> Result<Hold> {
        let (view, audience) = (self.call_view(owner, Showing::BRIEF)?, self.audience().of_hold());
        let (reason, message) = match view.status {
            CallStatus::InDoubt => (HoldReason::InDoubt, audience.in_doubt_elsewhere(&view)),
            CallStatus::Failed => (HoldReason::InDoubt, audience.unproven_elsewhere(&view)),
            _ => (HoldReason::Running, audience.running(&view)),
        };
        Ok(Hold { status: view.status, ..Hold::new(owner, reason, messages::in_job(&view.job, &message)) })
    }

    fn replay_for_another_job(&mut self, ask: &Ask, owner: &Call) -> Result<Replay> {
        let outcome = match self.receipt(owner)? {
            Ok(outcome) => outcome,
            Err(Loss::TooLarge) => return Err(self.too_large(owner)),
            Err(Loss::Erased) => Outcome::of_error("its receipt was erased"),
            Err(Loss::Corrupt) => Outcome::of_error("its receipt fails its digest"),
        };
        let mut replay = self.replay_of(owner, outcome, ask.style)?;
        if let Ok(stored) = self.value(owner.args_event)? {
            let by_identity = identity::differences(&stored, ask.args.text(), &ask.terms);
            match &ask.begin.key {
                Some(_) if ask.begin.exec => {}
                Some(key) if !by_identity.is_empty() => return Err(verdict::key_conflict(key, owner, &by_identity)),
                _ if ask.terms.key_fields.is_empty() => {}
                _ => replay.differs = identity::unignored_differences(&stored, ask.args.text(), &ask.terms),
            }
        }
        let differs = if replay.differs.is_empty() { String::new() } else { messages::not_applied(&replay.differs) };
        replay.notice = replay.notice.map(|notice| format!("{notice}{differs}{}", messages::made_by(&self.job.name)));
        Ok(replay)
    }
}
