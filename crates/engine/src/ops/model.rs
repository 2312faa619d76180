//! `model.begin` and `model.finish`: a resume gets the replies that its turn has already paid for.

use std::collections::HashSet;

use super::scan::SCANS;
use super::{OpenJob, Target, Transaction, check_label, check_name, check_value};
use crate::store::ReplyRecord;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::rules::verdict;
use ledger_core::{Json, Result, conversation};

/// Among how many replies to the same request the one with the same clock is sought.
const CANDIDATES: usize = 64;

pub(super) fn model_begin(op: &ModelBegin, tx: &mut Transaction) -> Result<ModelBegun> {
    check_name("name", &op.name)?;
    check_value("request", &op.request)?;
    check_label("origin", op.origin.as_ref())?;
    tx.change(Target::Run(&op.run_id), |open| {
        open.require_live(&op.run_id)?;
        let digests = conversation::digests(op.request.text(), open.now);
        let turn = open.run.turn.runs.first().0.to_be_bytes();
        let request =
            Digest::of_parts(&[open.lineage().id.as_bytes(), &turn, op.name.as_bytes(), &digests.without_clocks.0]);
        // A request that is sent again must get the reply that it took the first time.
        let origin = op.origin.as_ref().or(open.context.request_id.as_ref());
        let ticket = ReplyTicket {
            request: request.shortened(),
            clocks: digests.clocks.shortened(),
            origin: origin.map(|origin| Digest::of_parts(&[&request.0, origin.as_bytes()]).shortened()),
        };
        let own = ticket.origin.map(|origin| open.store.reply_of_origin(open.job.id, &origin)).transpose()?.flatten();
        let found = match own {
            Some(record) => Some(record),
            None => unseen_reply(open, &ticket, &op.kept_origins.iter().map(String::as_str).collect())?,
        };
        let recorded = found.map(|record| replay(open, record, &ticket)).transpose()?.flatten();
        Ok(ModelBegun { recorded, ticket })
    })
}

/// The earliest reply to that request which the caller has not had; of several, one with the same clock.
fn unseen_reply(open: &mut OpenJob, ticket: &ReplyTicket, kept: &HashSet<&str>) -> Result<Option<ReplyRecord>> {
    if open.run.opens_turn() {
        return Ok(None);
    }
    let (job, memory) = (open.job.id, open.memory());
    let mut after = EventNo(open.store.bookmark(job, SCANS, &ticket.request)?.unwrap_or(0));
    loop {
        let page = open.store.replies_to(job, &ticket.request, after, CANDIDATES)?;
        let Some(last) = page.last().map(|record| record.event) else { return Ok(None) };
        let mut unseen = Vec::new();
        for record in page {
            if !record.marks.has(Mark::Seen, &memory) && !was_kept(open, &record, kept)? {
                unseen.push(record);
            }
        }
        if let Some(record) = unseen.into_iter().min_by_key(|record| (record.clocks != ticket.clocks, record.event)) {
            return Ok(Some(record));
        }
        after = last;
        open.store.save_bookmark(job, SCANS, &ticket.request, after.0)?;
    }
}

fn was_kept(open: &mut OpenJob, record: &ReplyRecord, kept: &HashSet<&str>) -> Result<bool> {
    if kept.is_empty() {
        return Ok(false);
    }
    let event = open.event(record.event)?;
    let origin = if event.kind == EventType::ModelReply { event.detail::<ReplyDetail>()?.origin } else { None };
    Ok(origin.is_some_and(|origin| verdict::is_kept(&origin, kept)))
}

/// Nothing if the reply was erased or is damaged: the model is then asked again.
fn replay(open: &mut OpenJob, mut record: ReplyRecord, ticket: &ReplyTicket) -> Result<Option<RecordedReply>> {
    let (event, reply) = (open.event(record.event)?, open.parsed::<Json>(record.event)?.ok());
    let reply = reply.filter(|_| event.kind == EventType::ModelReply);
    record.marks.add(Mark::Seen, open.run.position());
    record.origin = ticket.origin.filter(|_| reply.is_some());
    open.store.save_reply(open.job.id, &record)?;
    Ok(reply.map(|reply| RecordedReply { reply_key: event.hash.shortened(), reply, recorded_at: event.at }))
}

pub(super) fn model_finish(op: &ModelFinish, tx: &mut Transaction) -> Result<ModelFinished> {
    check_label("model", op.model.as_ref())?;
    check_label("origin", op.origin.as_ref())?;
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        open.require_live(&op.run_id)?;
        let rules = open.context.policies().into_iter().flatten();
        let secrets: Vec<&str> = rules.flat_map(|rule| &rule.secret_fields).map(String::as_str).collect();
        let reply = op.reply.as_ref().map(Json::text).filter(|reply| !conversation::names_any(reply, &secrets));
        let detail =
            ReplyDetail { model: op.model.clone(), usage: op.usage, cost_usd: op.cost_usd, origin: op.origin.clone() };
        let event = open.append(Event::new(EventType::ModelReply).with(&detail), reply)?;
        let lineage = &mut open.job.state.lineage;
        lineage.model.add(op.usage);
        lineage.cost_micros = lineage.cost_micros.saturating_add(micros(op.cost_usd));
        if reply.is_some() {
            let ReplyTicket { request, clocks, origin } = op.ticket;
            let turn = open.run.turn.runs.first();
            let mut record = ReplyRecord { event, turn, request, clocks, origin, marks: Marks::default() };
            record.marks.add(Mark::Seen, open.run.position());
            open.store.save_reply(open.job.id, &record)?;
        }
        Ok(ModelFinished { reply_key: open.job.state.head.shortened(), stored: reply.is_some() })
    })
}

impl OpenJob<'_> {
    /// After a failed run, a reply that no write depends on is asked for afresh, so that a bad one cannot trap the job.
    pub(super) fn forget_fruitless_replies(&mut self) -> Result<()> {
        if self.lineage().model.calls == 0 {
            return Ok(());
        }
        let last_write = self.store.last_begin_of_write(self.job.id, self.lineage().calls_before)?;
        self.store.remove_replies(self.job.id, self.run.turn.runs.first(), last_write.unwrap_or_default())
    }
}
