//! `call.redact`, `ledger.erase` and `ledger.erasures`. Every row, key and digest stays, so no write is freed.

use super::eraser::Eraser;
use super::payloads;
use super::{OpenJob, Target, Transaction, check_size, check_text, parse_cursor};
use crate::store::{JobFilter, Order};
use ledger_core::erasure::Sought;
use ledger_core::limits::{PAGE_ROWS, TEXT_BYTES};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::{Error, Result};

/// A page ends after this many events, so that other writers get their turn.
const EVENTS_PER_PAGE: u32 = 10_000;

impl Transaction<'_> {
    /// A dry run does the real work and undoes it, so that it cannot say anything else.
    fn undone_if<T>(&mut self, dry_run: bool, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if !dry_run {
            return work(self);
        }
        self.store.begin_trial()?;
        let result = work(self)?;
        self.store.undo_trial().map(|()| result)
    }
}

pub(super) fn call_redact(op: &CallRedact, tx: &mut Transaction) -> Result<Redacted> {
    check_text("reason", op.reason.as_ref())?;
    let (job, key) = tx.find_call(&op.idempotency_key)?;
    tx.undone_if(op.dry_run, |tx| {
        tx.change_once(Target::Id(job), op, |open| {
            let sought = sought_for(open, &key)?;
            let (erased, shared_with) = Eraser::new(open, &sought).run(op.reason.as_deref())?;
            Ok(Redacted { idempotency_key: key, shared_with, erased })
        })
    })
}

fn sought_for(open: &mut OpenJob, key: &Key) -> Result<Sought> {
    let call = open.call_by_key(key)?;
    let (mut stored, mut since) = (Vec::new(), call.run);
    open.walk_history(&call, |event| {
        since = since.min(event.run);
        stored.extend(event.payload);
        Ok(true)
    })?;
    let mut values = Vec::new();
    for payload in stored.into_iter().rev() {
        values.extend(payloads::load(&mut open.store, payload)?.ok());
    }
    Ok(Sought::call(call.seq, since, values.iter().map(String::as_str)))
}

pub(super) fn ledger_erase(op: &LedgerErase, tx: &mut Transaction) -> Result<ErasedPage> {
    check_text("reason", op.reason.as_ref())?;
    let sought = match &op.text {
        Some(text) => check_size("text", text, TEXT_BYTES).and_then(|()| Sought::text(text))?,
        None if op.job.is_some() || !op.labels.is_empty() => Sought::Everything,
        None => return Err(Error::invalid("ledger.erase needs a `text`, a `job` or `labels`")),
    };
    let window = super::filters::Window { since: None, until: None, actor: None };
    let mut filter =
        JobFilter { first: parse_cursor(op.cursor.as_ref())?.map(JobId), ..tx.job_filter(&op.labels, window)? };
    if let Some(name) = &op.job {
        let job = tx.find_job(Target::Job(name), false)?.id;
        filter = JobFilter { first: filter.first.max(Some(job)), last: Some(job), ..filter };
    }
    let (mut page, mut events) = (ErasedPage::default(), 0_u32);
    let jobs = tx.store.find_jobs(&filter, Order::OldestFirst, PAGE_ROWS + 1)?;
    for (index, job) in jobs.iter().enumerate() {
        // One change a page, since a transaction that has changed a job must not wait for another's lock.
        if events >= EVENTS_PER_PAGE || index == PAGE_ROWS || !page.jobs.is_empty() {
            page.next_cursor = Some(job.id.0.to_string());
            break;
        }
        events = events.saturating_add(job.state.events.0);
        let erase = |open: &mut OpenJob| Eraser::new(open, &sought).run(op.reason.as_deref());
        let (erased, _) = tx.undone_if(op.dry_run, |tx| tx.change(Target::Id(job.id), erase))?;
        page.jobs.extend(Some(erased).filter(|erased| !erased.is_nothing() || !erased.left.is_empty()));
    }
    Ok(page)
}

pub(super) fn ledger_erasures(op: &LedgerErasures, tx: &mut Transaction) -> Result<Erasures> {
    const PER_PAGE: usize = 100;
    let mut page = Erasures { position: tx.store.erasure_count()?, ..Erasures::default() };
    let Some(after) = op.after.filter(|&after| after < page.position) else { return Ok(page) };
    let erasures = tx.store.erasures_after(after, PER_PAGE)?;
    page.has_more = erasures.len() == PER_PAGE;
    for erasure in erasures {
        page.position = erasure.position;
        if tx.job_if_any(Target::Id(erasure.job))?.is_some() {
            let runs = tx.store.runs_between(erasure.job, RunNo::FIRST, erasure.through)?;
            let list = if erasure.with_scratch { &mut page.pruned_runs } else { &mut page.redacted_runs };
            list.extend(runs.into_iter().map(|run| run.run_id));
        }
    }
    Ok(page)
}
