//! Walks one job, and erases from its events, rows and stored answers what `core/erasure.rs` says.

use std::collections::{BTreeSet, HashSet};

use serde_json::json;

use super::OpenJob;
use super::open_job::stored_reply;
use super::payloads::{self, Loss};
use crate::store::format::{CallRecord, DecisionRecord, RunRecord};
use crate::store::{Erasure, json_text};
use ledger_core::Result;
use ledger_core::erasure::{ChunkSearch, ERASED, EventFacts, PayloadFate, Remark, Sought, may_quote, stand_in};
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::protocol::JobErased;

/// How many places that are beyond reach one job names.
const PLACES_NAMED: usize = 20;

pub(super) struct Eraser<'a, 'job> {
    open: &'a mut OpenJob<'job>,
    sought: &'a Sought,
    report: JobErased,
    /// The calls whose arguments went.
    whole_calls: HashSet<CallNo>,
    calls: HashSet<CallNo>,
    payloads: ErasedPayloads,
    /// The large values that other events still use.
    kept_blobs: BTreeSet<Digest>,
}

impl<'a, 'job> Eraser<'a, 'job> {
    pub fn new(open: &'a mut OpenJob<'job>, sought: &'a Sought) -> Self {
        let report = JobErased { job: open.job.name.clone(), ..JobErased::default() };
        let (whole_calls, calls, payloads, kept_blobs) = Default::default();
        Self { open, sought, report, whole_calls, calls, payloads, kept_blobs }
    }

    /// Also returns the other calls that hold one of the same large values.
    pub fn run(mut self, reason: Option<&str>) -> Result<(JobErased, Vec<Key>)> {
        let reason = reason.map(|reason| if self.is_named_in(reason) { ERASED } else { reason });
        let by = self.open.context.actor().to_owned();
        self.erase_events()?;
        self.erase_calls(&json!({ "reason": reason, "by": by }))?;
        self.erase_runs()?;
        self.erase_labels_and_files()?;
        if self.is_named_in(&self.open.job.name)
            || self.open.job.state.workspace.iter().any(|path| self.is_named_in(path))
        {
            self.leave("the job's name or folder".to_owned());
        }
        self.report.calls = self.calls.len() as u32;
        let (job, sought, has_changed) = (self.open.job.id, self.sought, !self.report.is_nothing());
        // An answer may quote a value in part, so after any change only those without text stay.
        self.report.answers = self.open.store.erase_answers(job, |id, answer| {
            has_changed && stored_reply(id, answer).is_none_or(|reply| may_quote(&reply))
                || matches!(sought, Sought::Text(_)) && sought.is_in_json(answer)
        })?;

        let mut shared_with = BTreeSet::new();
        for blob in &self.kept_blobs {
            shared_with.extend(self.open.store.calls_using(blob)?);
        }
        if !self.report.is_nothing() {
            let detail = json!({ "reason": reason, "by": by, "payloads": self.payloads });
            self.open.append(Event::new(EventType::JobErase).with(&detail), None)?;
            let with_scratch = matches!(sought, Sought::Everything);
            self.open.store.add_erasure(Erasure { position: 0, job, through: self.open.run.no, with_scratch })?;
        }
        Ok((self.report, shared_with.into_iter().collect()))
    }

    fn seeks_text(&self) -> bool {
        matches!(self.sought, Sought::Text(_))
    }

    fn is_named_in(&self, text: &str) -> bool {
        self.seeks_text() && self.sought.is_in_json(text)
    }

    fn leave(&mut self, place: String) {
        match self.report.left.len() {
            ..PLACES_NAMED => self.report.left.push(place),
            PLACES_NAMED => self.report.left.push("more such places".to_owned()),
            _ => {}
        }
    }

    fn erase_events(&mut self) -> Result<()> {
        let (job, mut after) = (self.open.job.id, EventNo::NONE);
        let removed: HashSet<_> = self.open.store.holds_of_removed_calls(job)?.into_iter().collect();
        let mut previous = Event::genesis(&self.open.job.name);
        while let events @ [.., last] = &self.open.store.events_after(job, after, PAGE_ROWS)?[..] {
            after = last.seq;
            for event in events {
                let lost_remark = self.erase_remarks(event, previous)?;
                let is_taken = self.takes_payload(event, lost_remark, removed.contains(&event.seq))?;
                if is_taken {
                    self.erase_payload(event)?;
                } else if event.payload.is_some() || event.kind == EventType::RunCheckpoint {
                    self.payloads.pass_over();
                }
                previous = event.hash;
            }
        }
        // Chunks that no event has claimed yet.
        if !matches!(self.sought, Sought::Call { .. }) && self.is_in_chunks(EventNo::NONE)? {
            self.report.payloads += 1;
            self.open.erase_payload(EventNo::NONE)?;
        }
        Ok(())
    }

    /// Returns whether the event had any to erase.
    fn erase_remarks(&mut self, event: &Event, previous: Digest) -> Result<bool> {
        let (detail, count) = self.sought.erase_remarks(event);
        if count > 0 && event.hash_after(previous) != event.hash {
            self.leave(format!("event {} ({}), which format 1 hashed with its text", event.seq, event.kind));
            return Ok(true);
        }
        if count > 0 {
            self.open.store.save_detail(self.open.job.id, event.seq, &detail)?;
            self.report.remarks += count;
        }
        if self.is_named_in(&detail) {
            self.leave(format!("a name or id in event {} ({})", event.seq, event.kind));
        }
        Ok(count > 0)
    }

    fn takes_payload(&mut self, event: &Event, lost_remark: bool, of_removed_call: bool) -> Result<bool> {
        // A damaged decision must not stop an erasure, so it counts as one that repeats its reason.
        let action = || DecisionRecord::of_event(event).map_or(Action::Fail, |decision| decision.action);
        let facts = EventFacts {
            lost_remark,
            action: (event.kind == EventType::CallDecision).then(action),
            lost_arguments: event.call.is_some_and(|call| self.whole_calls.contains(&call)),
            of_removed_call,
            of_latest_run: event.run == self.open.run.no,
        };
        Ok(match self.sought.fate_of_payload(event, facts) {
            PayloadFate::Erased => true,
            PayloadFate::Kept => false,
            PayloadFate::ErasedIfInValue => self.is_in_payload(event)?,
            PayloadFate::ErasedIfInValueOrFiles => self.is_in_payload(event)? || self.is_in_chunks(event.seq)?,
            PayloadFate::NamedIfInValue => {
                if self.is_in_payload(event)? {
                    self.leave("the job's goal, config, input or command, which shares words with the call".to_owned());
                }
                false
            }
        })
    }

    fn is_in_payload(&mut self, event: &Event) -> Result<bool> {
        let Some(payload) = &event.payload else { return Ok(false) };
        let text = match payloads::load(&mut self.open.store, payload.clone())? {
            Ok(text) => text,
            Err(Loss::Erased) => return Ok(false),
            Err(Loss::TooLarge | Loss::Corrupt) => payload.text.clone().unwrap_or_default(),
        };
        let is_in_bytes = |bytes: &Bytes| self.sought.is_in_text(&String::from_utf8_lossy(&bytes.0));
        Ok(self.sought.is_in_json(&text) || payloads::binary_output(&text).iter().any(is_in_bytes))
    }

    fn is_in_chunks(&mut self, event: EventNo) -> Result<bool> {
        let mut search = ChunkSearch::new(self.sought);
        for (_, chunk) in self.open.store.blob_uses(self.open.job.id, event, event)? {
            if self.open.store.blob(&chunk)?.is_some_and(|bytes| search.finds_with(&bytes)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn erase_payload(&mut self, event: &Event) -> Result<()> {
        let job = self.open.job.id;
        if event.kind == EventType::RunCheckpoint && self.open.store.checkpoint_at(job, event.seq)?.is_some() {
            self.open.store.remove_checkpoint(job, event.seq)?;
            self.report.checkpoints += 1;
            self.payloads.add(event.seq);
        }
        let has_text = event.payload.as_ref().is_some_and(|payload| payload.text.is_some());
        if !has_text && self.open.store.blob_uses(job, event.seq, event.seq)?.is_empty() {
            return Ok(());
        }
        self.kept_blobs.extend(self.open.erase_payload(event.seq)?);
        self.payloads.add(event.seq);
        self.report.payloads += 1;
        self.calls.extend(event.call);
        match event.kind {
            EventType::CallBegin | EventType::CallHold => self.whole_calls.extend(event.call),
            // Nothing could start it again.
            EventType::RunStart | EventType::RunResume => self.open.store.remove_recoveries(job, Some(event.run))?,
            _ => {}
        }
        Ok(())
    }

    /// Returns whether it did.
    fn erase_remark(&mut self, kind: Remark, remark: Option<&mut String>) -> bool {
        let Some(text) = remark.filter(|text| self.sought.takes(kind, None, text)) else { return false };
        ERASED.clone_into(text);
        self.report.remarks += 1;
        true
    }

    /// A row changes only together with an event, which seals it anew.
    fn erase_calls(&mut self, detail: &serde_json::Value) -> Result<()> {
        let (mut after, only) = match self.sought {
            Sought::Call { call, .. } => (call.previous(), true),
            _ => (CallNo::NONE, false),
        };
        loop {
            let records = self.open.store.call_records(self.open.job.id, after, if only { 1 } else { PAGE_ROWS })?;
            let is_last_page = only || records.len() < PAGE_ROWS;
            for mut call in records.into_iter().map(Call::from) {
                after = call.seq;
                let lost_key = self.erase_remark(Remark::Note, call.caller_key.as_mut());
                // Its finish may still name it by that.
                let is_running = call.status() == CallStatus::Running;
                let lost_id = self.erase_remark(Remark::Tag, call.call_id.as_mut().filter(|_| !is_running));
                if self.erase_remark(Remark::Note, call.external_id.as_mut()) || lost_key || lost_id || only {
                    self.calls.insert(call.seq);
                    self.open.record(&mut call, Event::new(EventType::CallRedact).with(detail), None)?;
                }
                if self.seeks_text() && self.is_named_in(&json_text(&CallRecord::from(&call))) {
                    self.leave(format!(
                        "the tool, probe, field names or running `call_id` of call {}",
                        call.key.short()
                    ));
                }
            }
            if is_last_page {
                return Ok(());
            }
        }
    }

    fn erase_runs(&mut self) -> Result<()> {
        let mut hosts = BTreeSet::new();
        for mut run in self.open.store.runs_between(self.open.job.id, RunNo::FIRST, self.open.run.no)? {
            // The same turn must be known again, or its writes would run again as those of a new one.
            let turn = run.turn.name.as_mut().filter(|name| self.sought.takes(Remark::Tag, None, name));
            let lost_turn = turn.map(|name| *name = stand_in(name)).is_some();
            self.report.remarks += u32::from(lost_turn);
            let erased = [
                lost_turn,
                self.erase_remark(Remark::Ending(run.no), run.summary.as_mut()),
                self.erase_remark(Remark::Ending(run.no), run.failure.as_mut().map(|failure| &mut failure.message)),
                self.erase_remark(Remark::Tag, run.provider_session_id.as_mut()),
                self.erase_remark(Remark::Tag, run.trace_id.as_mut()),
            ];
            hosts.extend(run.owner.as_ref().map(|owner| owner.host.clone()));
            self.report.run_ids.push(run.run_id.clone());
            if !erased.contains(&true) {
                continue;
            }
            run.last_event = self.open.next_event();
            let row = RunRecord::from(&run);
            self.open.store.save_run(&self.open.job, &row)?;
            self.open
                .append(Event { run: run.no, seal: Some(row.seal()), ..Event::new(EventType::RunRedact) }, None)?;
            if run.no == self.open.run.no {
                self.open.run = run;
            }
        }
        self.report.hosts = hosts.into_iter().collect();
        self.report.is_live = self.open.live_run().is_some();
        Ok(())
    }

    fn erase_labels_and_files(&mut self) -> Result<()> {
        let job = self.open.job.id;
        for (name, value) in self.open.store.labels(job)? {
            if self.sought.takes(Remark::Tag, None, &value) || self.is_named_in(&name) {
                self.open.store.remove_label(job, &name)?;
                self.report.remarks += 1;
            }
        }
        for file in self.open.store.outputs(job, usize::MAX)? {
            if self.sought.takes(Remark::Tag, None, &file.path) {
                self.open.store.remove_output(job, &file.path)?;
            }
        }
        self.open.unstore_outputs(|file| self.payloads.contains(file.event))
    }
}

impl OpenJob<'_> {
    /// Erases an event's payload and chunks. Returns the blobs that other events still use.
    pub(super) fn erase_payload(&mut self, event: EventNo) -> Result<Vec<Digest>> {
        self.store.erase_payload(self.job.id, event)?;
        let mut kept = Vec::new();
        for (_, blob) in self.store.blob_uses(self.job.id, event, event)? {
            self.store.unuse_blob(self.job.id, event, &blob)?;
            self.store.unshare_blob(&blob)?;
            if !self.store.drop_unused_blob(&blob)? {
                kept.push(blob);
            }
        }
        Ok(kept)
    }

    /// Keeps only the digests of the output files whose content is gone.
    pub(super) fn unstore_outputs(&mut self, gone: impl Fn(&OutputFile) -> bool) -> Result<()> {
        for mut file in self.store.outputs(self.job.id, usize::MAX)?.into_iter().filter(gone) {
            file.content.chunks = None;
            self.store.save_output(self.job.id, &file)?;
        }
        Ok(())
    }
}
