//! Keeps the list of turns to recover, and the operations on it: `ledger.sweep`, `job.recoverable` and `job.claim`.

use super::reconcile::Settlement;
use super::{OpenJob, Target, Transaction, bad_cursor, page_size, parse_cursor};
use crate::store::{Jobs, Order, Recovery};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::rules::recovery;
use ledger_core::tenant::Principal;
use ledger_core::{Code, Error, Result};

const JOBS_PER_SWEEP: usize = 256;

impl OpenJob<'_> {
    /// Notes the call that the live run is held by, or that it has got past it. If the decision comes before the run
    /// has ended, only this shows that the run ended for a hold.
    pub(super) fn note_verdict(&mut self, answer: &Begun) -> Result<()> {
        let last_hold = match answer {
            Begun::Hold(hold) if !hold.is_warning() => Some(hold.idempotency_key),
            _ => self.run.last_hold.filter(|&key| key != answer.idempotency_key()),
        };
        self.note_hold(last_hold)
    }

    pub(super) fn note_hold(&mut self, last_hold: Option<Key>) -> Result<()> {
        if last_hold == self.run.last_hold {
            return Ok(());
        }
        self.run.last_hold = last_hold;
        self.save_run()
    }

    /// When a hold may lift with no decision.
    pub(super) fn lifts_at(&mut self, call: &Call) -> Result<Option<Time>> {
        let decision = if call.status() == CallStatus::InDoubt { self.current_decision(call)? } else { None };
        Ok(call.state.approval_expires_at().or(decision.and_then(|decision| decision.evidence.settles_at)))
    }

    /// When each hold of the run's turn may lift, up to the first that only a decision lifts.
    fn holds_of_turn(&mut self, run: &Run) -> Result<Vec<Option<Time>>> {
        let (mut holds, mut before) = (Vec::new(), EventNo::MAX);
        let counts = self.lineage().counts;
        while counts.in_doubt + counts.awaiting_approval > 0
            && let Some((event, key)) = self.store.hold_before(self.job.id, before)?
        {
            before = event;
            let call = self.store.call_by_key(self.job.id, &key)?;
            let Some(call) = call.filter(|call| run.turn.runs.contains(call.run)) else { continue };
            holds.push(self.lifts_at(&call)?);
            if holds.last() == Some(&None) {
                break;
            }
        }
        Ok(holds)
    }

    /// Says when the turn of `run`, which is its last, is to be recovered. `was_decided` says that it has just lost a hold.
    pub(super) fn plan_recovery(&mut self, run: &Run, was_decided: bool) -> Result<()> {
        let holds = if run.status == RunStatus::Succeeded { Vec::new() } else { self.holds_of_turn(run)? };
        let Some(cause) = recovery::cause(run, was_decided || !holds.is_empty() || run.last_hold.is_some()) else {
            return Ok(());
        };
        let mut waits_for = None;
        if let Some(key) = run.last_hold.filter(|_| cause == StopCause::Held)
            && let Some(&(job, _)) = self.store.acting_for(&Principal::Owner).keys_between(&key, &key, 1)?.first()
        {
            waits_for = self.store.call_by_key(job, &key)?.map(|call| (job, call.seq)).filter(|_| job != self.job.id);
        }
        self.store.save_recovery(&Recovery {
            job: self.job.id,
            run: run.no,
            cause,
            by: run.recovered_by,
            stopped_at: run.ended_at.unwrap_or(self.now),
            due_at: recovery::due_at(run, cause, &holds, self.now),
            waits_for,
            claims: 0,
        })
    }

    /// A hold that run `no` had has been settled, so its turn may be free to go on.
    pub(super) fn replan_recovery(&mut self, no: RunNo) -> Result<()> {
        let last = self.last_run_of_turn_of(no)?;
        last.filter(|run| run.status != RunStatus::Running).map_or(Ok(()), |run| self.plan_recovery(&run, true))
    }

    pub(super) fn last_run_of_turn_of(&mut self, no: RunNo) -> Result<Option<Run>> {
        Ok(match self.store.run(self.job.id, no)?.and_then(|run| run.turn.name) {
            _ if self.run.turn.runs.contains(no) => Some(self.run.clone()),
            Some(turn) => self.store.last_run_of_turn(&self.job, &turn, self.job.state.lineage.first_run)?,
            None => None,
        })
    }

    pub(super) fn deny_if_expired(&mut self, call: &mut Call) -> Result<Option<Decision>> {
        if !recovery::has_expired(call, self.now) {
            return Ok(None);
        }
        self.note_denial(call)?;
        self.decide(call, recovery::expiry(), Settlement::Plain).map(Some)
    }

    fn expired_approvals(&mut self) -> Result<Vec<Call>> {
        let mut calls = if self.lineage().counts.awaiting_approval > 0 { self.unfinished_calls()? } else { Vec::new() };
        calls.retain(|call| recovery::has_expired(call, self.now));
        Ok(calls)
    }

    fn has_unnoticed_crash(&self, spare_leases: bool) -> bool {
        let owner =
            || self.run.owner.as_ref().map_or(Liveness::Unknown, |owner| self.evidence.liveness(owner, &self.run));
        self.run.status == RunStatus::Running
            && self.live_run().is_none()
            && recovery::may_sweep(&self.run, owner(), spare_leases)
    }
}

pub(super) fn ledger_sweep(op: &LedgerSweep, tx: &mut Transaction) -> Result<Swept> {
    let from = JobId(parse_cursor(op.cursor.as_ref())?.unwrap_or(0));
    let jobs = tx.store.jobs(from, Order::OldestFirst, Jobs::Unsettled, JOBS_PER_SWEEP)?;
    let next_cursor = jobs.last().filter(|_| jobs.len() == JOBS_PER_SWEEP).map(|last| (last.id.0 + 1).to_string());
    let mut swept = Swept { next_cursor, ..Swept::default() };
    for job in jobs {
        let id = job.id;
        let mut open = tx.view(job)?;
        let has_crashed = open.has_unnoticed_crash(op.spare_leases);
        let is_due = has_crashed || !open.expired_approvals()?.is_empty();
        // One that is being written is left to the next sweep.
        if is_due && tx.store.try_lock_job(id)?.is_some() {
            // Opening a job for a change records its crash.
            tx.change(Target::Id(id), |open| {
                swept.crashed += u32::from(has_crashed && open.run.status == RunStatus::Crashed);
                for mut call in open.expired_approvals()? {
                    swept.expired += u32::from(open.deny_if_expired(&mut call)?.is_some());
                }
                Ok(())
            })?;
        }
    }
    Ok(swept)
}

pub(super) fn job_recoverable(op: &JobRecoverable, tx: &mut Transaction) -> Result<RecoverablePage> {
    let (limit, now) = (page_size(op.limit)?, tx.store.now()?);
    let read_cursor =
        |cursor: &str| cursor.split_once(':').and_then(|(due, id)| Some((Time(due.parse().ok()?), id.parse().ok()?)));
    let after = op.cursor.as_deref().map_or(Some((Time(0), 0)), read_cursor).ok_or_else(bad_cursor)?;
    let due = tx.store.due_recoveries(op.by, now, after, limit)?;
    let last = due.last().filter(|_| due.len() == limit).map(Recovery::cursor);
    let mut page = RecoverablePage {
        next_cursor: last.map(|(due_at, id)| format!("{}:{id}", due_at.0)),
        next_due_at: tx.store.next_recovery_due(op.by, now)?,
        runs: Vec::new(),
    };
    for Recovery { job, run, cause, claims, .. } in due {
        let labels = if op.labels.is_empty() { Labels::new() } else { tx.store.labels(job)? };
        if op.labels.iter().all(|(name, value)| labels.get(name) == Some(value))
            && let (Some(run), Some(job)) = (tx.store.run(job, run)?, tx.store.job_by_id(job, false)?)
        {
            let workspace = job.state.workspace;
            page.runs.push(Recoverable {
                job: job.name,
                run_id: run.run_id,
                turn: run.turn.name,
                cause,
                workspace,
                claims,
            });
        }
    }
    Ok(page)
}

pub(super) fn job_claim(op: &JobClaim, tx: &mut Transaction) -> Result<Claimed> {
    let job = tx.find_job(Target::Run(&op.run_id), false)?.id;
    let (run, cause) = tx.change(Target::Id(job), |open| {
        let run = open.run_named(&op.run_id)?;
        if let Some(cause) = open.first_answer(op)? {
            return Ok((run, cause));
        }
        let is_due = |row: &Recovery| row.due_at.is_some_and(|due_at| due_at <= open.now);
        let row = open.store.recovery(job, run.no)?.filter(is_due).filter(|_| open.live_run().is_none());
        let Some(row) = row else {
            return Err(Error::new(Code::WrongStatus, format!("run {} is not due to be recovered", run.run_id))
                .hint("another worker may have claimed it, or the job is running"));
        };
        let claims = row.claims + 1;
        open.store.save_recovery(&Recovery { claims, due_at: recovery::due_after_claim(claims, open.now), ..row })?;
        // The input is not kept with the answer: it must exist in one place only, where it can be erased.
        open.keep_answer(op, &row.cause)?;
        Ok((run, row.cause))
    })?;
    let mut open = tx.view_of(Target::Id(job))?;
    Ok(Claimed {
        charter: open.parsed(run.start_event)?.unwrap_or_default(),
        labels: open.store.labels(job)?,
        workspace: open.job.state.workspace.clone(),
        run: open.run_view(&run, true),
        cause,
    })
}

pub(super) fn call_wait(op: &CallWait, tx: &mut Transaction) -> Result<Waited> {
    let (job, key) = match tx.find_call(&op.idempotency_key) {
        // Some decisions remove a call that was only ever held. A whole key comes from an answer, and is no typo.
        Err(error) if error.code == Code::NotFound && op.idempotency_key.parse::<Key>().is_ok() => {
            return Ok(Waited::removed());
        }
        found => found?,
    };
    let mut open = tx.view_of(Target::Id(job))?;
    let call = open.call_by_key(&key)?;
    let status = open.call_status(&call);
    let decision =
        open.current_decision(&call)?.map(|decision| super::views::Showing::MASKED.decision(open.masker(), decision));
    Ok(Waited::of(status, decision, open.lifts_at(&call)?, open.now))
}
