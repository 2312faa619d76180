//! `notice.lease` and `notice.settle`.
//!
//! Whoever leases first moves the outbox into the queues of all known destinations, its own or not. So deliverers
//! with different policies miss nothing, and those with the same share the work.

use std::collections::HashSet;

use super::views::Showing;
use super::{OpenJob, Target, Transaction, check_lease, check_name, sought};
use crate::store::{KnownDestination, QueuedNotice, Store, StoredNotice};
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::rules::notice::{self, FORGET_AFTER_S, HEARTBEAT_S, LOOK_BACK_S, SETTLING_S};
use ledger_core::{Code, Error, Json, Result};

/// So many are queued in one transaction, which on SQLite keeps writers waiting meanwhile.
const NOTICES_PER_STEP: usize = 256;
/// Keeps a notice well under the 20 kB that Standard Webhooks recommends.
const SHOWING: Showing = Showing { max_chars: Some(3000), ..Showing::BRIEF };

enum Composed {
    Ready(Box<Notice>),
    NotBefore(Time),
    /// There is nothing to tell anyone.
    Void,
}

pub(super) fn notice_lease(op: &NoticeLease, tx: &mut Transaction) -> Result<Leased> {
    for wanted in &op.destinations {
        check_name("name", &wanted.name)?;
        check_lease(Some(wanted.lease_s))?;
    }
    if !has_work(op, &mut tx.store)? {
        return Ok(Leased::default());
    }
    tx.store.lock_deliveries()?;
    let now = tx.store.now()?;
    register(op, &mut tx.store, now)?;
    let (destinations, notices) = (tx.store.destinations()?, tx.store.notices(NOTICES_PER_STEP)?);
    for notice in &notices {
        for destination in destinations.iter().filter(|destination| notice.at >= destination.since) {
            queue_if_wanted(&mut tx.store, destination, notice, now)?;
        }
        tx.store.remove_notice(notice)?;
    }
    let mut leased = Leased { has_more: notices.len() == NOTICES_PER_STEP, deliveries: Vec::new() };
    for wanted in &op.destinations {
        lease(wanted, tx, now, &mut leased)?;
    }
    Ok(leased)
}

/// Deliverers ask several times a second, so an idle one takes no lock and writes nothing.
fn has_work(op: &NoticeLease, store: &mut Store) -> Result<bool> {
    let (known, now) = (store.destinations()?, store.now()?);
    for wanted in &op.destinations {
        if !is_current(wanted, &known, now)
            || wanted.limit > 0 && !store.due_deliveries(&wanted.name, now, 1)?.is_empty()
        {
            return Ok(true);
        }
    }
    Ok(!store.notices(1)?.is_empty())
}

fn is_current(wanted: &Subscription, known: &[KnownDestination], now: Time) -> bool {
    known.iter().any(|known| {
        known.name == wanted.name
            && now.seconds_since(known.seen_at) < HEARTBEAT_S
            && Json::plain(&known.filter).text() == Json::plain(&wanted.filter).text()
    })
}

fn register(op: &NoticeLease, store: &mut Store, now: Time) -> Result<()> {
    let known = store.destinations()?;
    let stale: Vec<_> = op.destinations.iter().filter(|wanted| !is_current(wanted, &known, now)).collect();
    for wanted in &stale {
        let (name, filter, since) = (wanted.name.clone(), wanted.filter.clone(), now.plus_seconds(-LOOK_BACK_S));
        let destination = KnownDestination { name, filter, since, seen_at: now };
        store.save_destination(&destination)?;
        if known.iter().all(|known| known.name != wanted.name) {
            store.require_sync();
            for hold in store.holds_to_announce(since)? {
                queue_if_wanted(store, &destination, &hold, now)?;
            }
        }
    }
    if !stale.is_empty() || known.iter().any(|known| now.seconds_since(known.seen_at) > FORGET_AFTER_S) {
        store.forget_deliveries(now.plus_seconds(-FORGET_AFTER_S))?;
    }
    Ok(())
}

fn queue_if_wanted(store: &mut Store, to: &KnownDestination, notice: &StoredNotice, now: Time) -> Result<()> {
    if !to.filter.fits_kind(notice.kind) {
        return Ok(());
    }
    if !to.filter.fits_every_job() {
        let name = store.job_name_from(notice.job)?.map(|(_, name)| name).unwrap_or_default();
        if !to.filter.fits_job(&name, &store.labels(notice.job)?) {
            return Ok(());
        }
    }
    store.add_delivery(&to.name, notice, now)
}

fn lease(wanted: &Subscription, tx: &mut Transaction, now: Time, leased: &mut Leased) -> Result<()> {
    let mut jobs = HashSet::new();
    for mut queued in tx.store.due_deliveries(&wanted.name, now, PAGE_ROWS.min(wanted.limit as usize))? {
        let StoredNotice { job, event, .. } = queued.notice;
        // Those of one lease are sent at once, and a job's own should arrive in order.
        if !jobs.insert(job.0) {
            leased.has_more = true;
            continue;
        }
        let composed = match tx.view_of(Target::Id(job)).and_then(|mut open| open.compose(&queued)) {
            // One damaged job must not block the notices of all others.
            Err(error) if matches!(error.code, Code::Damaged | Code::NotFound) => {
                tracing::warn!("a notice is dropped: {}", error.message);
                Composed::Void
            }
            composed => composed?,
        };
        leased.has_more |= !matches!(composed, Composed::Ready(_));
        let due_at = match composed {
            Composed::Void => None,
            Composed::NotBefore(time) => Some(time),
            Composed::Ready(notice) => {
                queued.attempts = queued.attempts.saturating_add(1);
                let destination = wanted.name.clone();
                let lease = DeliveryLease { destination, job_id: job.0 as u32, event, attempt: queued.attempts };
                leased.deliveries.push(Delivery { lease, notice: *notice });
                Some(now.plus_seconds(wanted.lease_s))
            }
        };
        tx.store.reschedule_delivery(&wanted.name, &queued, due_at)?;
    }
    Ok(())
}

impl OpenJob<'_> {
    fn compose(&mut self, queued: &QueuedNotice) -> Result<Composed> {
        let (job, event) = (self.job.id, self.event(queued.notice.event)?);
        let (mut call, mut last_event) = (None, None);
        if queued.notice.kind == NoticeKind::Hold {
            let open_hold = self.store.hold_since(job, event.seq)?;
            let found = match (open_hold, event.call) {
                (Some(key), _) => self.store.call_by_key(job, &key)?,
                (None, Some(seq)) => self.store.call(job, seq)?,
                (None, None) => None,
            };
            let Some(found) = found else {
                return Ok(open_hold.map_or(Composed::Void, |_| Composed::NotBefore(self.now.plus_seconds(SETTLING_S))));
            };
            // Nobody need hear of a doubt that its probe settles.
            let decision = self.current_decision(&found)?;
            let settles_at = decision.as_ref().and_then(|decision| decision.evidence.settles_at);
            let told_at = settles_at.map(|time| time.plus_seconds(SETTLING_S)).filter(|&time| time > self.now);
            if let Some(time) = told_at.filter(|_| open_hold.is_some() && found.status() == CallStatus::InDoubt) {
                return Ok(Composed::NotBefore(time));
            }
            if open_hold.is_none() && decision.is_some_and(|decision| decision.rule == DecisionRule::Probe) {
                return Ok(Composed::Void);
            }
            last_event = open_hold.map(|_| found.last_event);
            call = Some(self.call_view(&found, SHOWING)?);
        }
        let run = self.store.run(job, event.run)?;
        let run = run.ok_or_else(|| Error::damaged(format_args!("job {} lacks a run", self.job.name)))?;
        Ok(Composed::Ready(Box::new(Notice {
            id: format!("msg_{}", &event.hash.to_string()[..32]),
            kind: queued.notice.kind,
            at: event.at,
            labels: self.label_view(false)?,
            run: self.run_view(&run, false),
            counts: self.counts()?,
            call,
            last_event,
        })))
    }
}

pub(super) fn notice_settle(op: &NoticeSettle, tx: &mut Transaction) -> Result<NoticesSettled> {
    tx.store.lock_deliveries()?;
    let (now, mut settled) = (tx.store.now()?, NoticesSettled::default());
    for DeliveryAttempt { lease, delivered, retry_after_s } in &op.attempts {
        let (destination, job) = (sought(&lease.destination), JobId(lease.job_id.into()));
        // A failure that is reported after its lease has passed to another deliverer changes nothing.
        let queued = tx.store.delivery(&destination, job, lease.event)?;
        let Some(queued) = queued.filter(|queued| *delivered || queued.attempts == lease.attempt) else { continue };
        let retry_at = notice::retry_at(queued.attempts, queued.notice.at, *retry_after_s, job.0, now);
        settled.given_up += u32::from(!delivered && retry_at.is_none());
        tx.store.reschedule_delivery(&destination, &queued, retry_at.filter(|_| !delivered))?;
    }
    Ok(settled)
}
