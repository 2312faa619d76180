//! `ledger.verify`: checks every event against its chain, and every row against its event.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::payloads::{self, Loss};
use super::{OpenJob, Target, Transaction, bad_cursor};
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::{Code, Json, Result};

const EVENTS_PER_PAGE: u64 = 5000;

/// How far the check has come.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    job: JobId,
    after: EventNo,
    /// The calls counted so far, and the job's length when the counting began.
    counts: Counts,
    counted_at: EventNo,
}

pub(super) fn ledger_verify(op: &LedgerVerify, tx: &mut Transaction) -> Result<Verified> {
    let mut page = Verified::default();
    let only = op.job.as_deref().map(|job| tx.find_job(Target::Job(job), false)).transpose()?.map(|job| job.id);
    let mut progress = match &op.cursor {
        Some(cursor) => serde_json::from_str(cursor).map_err(|_| bad_cursor())?,
        None => Progress { job: only.unwrap_or_default(), ..Progress::default() },
    };
    if op.cursor.is_none() && only.is_none() {
        let orphans = tx.store.jobs_without_header()?.into_iter();
        page.faults.extend(orphans.map(|job| Fault { job, message: "the job's own row was removed".to_owned() }));
    }
    while let Some((id, name)) =
        tx.store.job_name_from(progress.job)?.filter(|&(id, _)| only.is_none_or(|only| only == id))
    {
        progress.job = id;
        if page.events >= EVENTS_PER_PAGE {
            page.next_cursor = Some(Json::plain(&progress).text().to_owned());
            break;
        }
        let checked =
            tx.view_of(Target::Id(id)).and_then(|open| Audit::new(open, &op.heads, &mut page)?.advance(&mut progress));
        let done = match checked {
            Err(error) if error.code == Code::Damaged => {
                page.faults.push(Fault { job: name, message: error.message });
                true
            }
            done => done?,
        };
        if done {
            progress = Progress { job: JobId(id.0 + 1), ..Progress::default() };
        }
    }
    Ok(page)
}

struct Audit<'a> {
    open: OpenJob<'a>,
    heads: &'a [Digest],
    page: &'a mut Verified,
    /// For each redacted call, the event that redacted it.
    redacted: HashMap<CallNo, EventNo>,
    pruned_through: EventNo,
    checkpoints_pruned_through: EventNo,
    erased: Vec<ErasedPayloads>,
}

/// A value, or `None` where its row is unreadable.
fn readable<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    read.or_else(|error| if error.code == Code::Damaged { Ok(None) } else { Err(error) })
}

impl<'a> Audit<'a> {
    fn new(mut open: OpenJob<'a>, heads: &'a [Digest], page: &'a mut Verified) -> Result<Self> {
        let (mut redacted, mut pruned_through, mut checkpoints_pruned_through) =
            (HashMap::new(), EventNo::NONE, EventNo::NONE);
        let mut erased = Vec::new();
        for event in open.store.erasures(open.job.id)? {
            match event.kind {
                EventType::CallRedact => _ = redacted.insert(event.call.unwrap_or_default(), event.seq),
                EventType::JobErase => erased.push(event.detail::<EraseDetail>()?.payloads),
                EventType::JobPrune => pruned_through = event.detail::<PruneDetail>()?.through.max(pruned_through),
                _ => checkpoints_pruned_through = event.detail::<PruneDetail>()?.through,
            }
        }
        Ok(Self {
            open,
            heads,
            page,
            redacted,
            erased,
            pruned_through,
            checkpoints_pruned_through: checkpoints_pruned_through.max(pruned_through),
        })
    }

    fn was_erased(&self, event: EventNo) -> bool {
        self.erased.iter().any(|payloads| payloads.contains(event))
    }

    fn fault(&mut self, message: String) {
        self.page.faults.push(Fault { job: self.open.job.name.clone(), message });
    }

    /// Checks the next stretch of positions. Returns whether the job is done.
    fn advance(mut self, progress: &mut Progress) -> Result<bool> {
        let (job, length) = (self.open.job.id, self.open.job.state.events);
        if progress.after == EventNo::NONE {
            progress.counted_at = length;
        }
        let mut previous = match progress.after {
            EventNo::NONE => Some(Event::genesis(&self.open.job.name)),
            after => readable(self.open.store.event(job, after))?.map(|event| event.hash),
        };
        let start = progress.after;
        let mut exhausted = false;
        for _ in 0..PAGE_ROWS {
            let Some(seq) = self.open.store.next_event_seq(job, progress.after)? else {
                exhausted = true;
                break;
            };
            if seq != progress.after.next() {
                self.fault(removed(progress.after.next(), seq.previous()));
                previous = None;
            }
            previous = self.check_event(seq, previous)?;
            progress.after = seq;
            self.page.events += 1;
        }
        // A job has fewer calls, runs and checkpoints than events, so the same stretch serves for them.
        self.check_rows(start.0, if exhausted { u32::MAX } else { progress.after.0 }, &mut progress.counts)?;
        if exhausted {
            self.check_end(progress, previous)?;
        }
        Ok(exhausted)
    }

    /// Returns the event's stored hash, so that one edit is reported once.
    fn check_event(&mut self, seq: EventNo, previous: Option<Digest>) -> Result<Option<Digest>> {
        let Some(event) = readable(self.open.store.event(self.open.job.id, seq))? else {
            self.fault(format!("event {seq} is corrupted"));
            return Ok(None);
        };
        if previous.is_some_and(|previous| !event.follows(previous)) {
            self.fault(format!("event {seq} ({}) was edited: it does not match its hash", event.kind));
        }
        if self.erased.is_empty() && ledger_core::erasure::has_stand_in(&event.detail) {
            self.fault(format!("a remark in event {seq} ({}) was removed", event.kind));
        }
        self.page.found.extend(self.heads.iter().filter(|&&head| head == event.hash));
        self.check_payload(&event)?;
        self.check_subject(&event)?;
        Ok(Some(event.hash))
    }

    fn check_payload(&mut self, event: &Event) -> Result<()> {
        let Some(payload) = event.payload.clone() else { return Ok(()) };
        let erased_on_record = event.seq <= self.pruned_through
            || self.was_erased(event.seq)
            || event.kind == EventType::RunCheckpoint && event.seq <= self.checkpoints_pruned_through
            || event.kind == EventType::ModelReply && self.redacted.values().any(|&redaction| event.seq < redaction)
            || event.call.and_then(|call| self.redacted.get(&call)).is_some_and(|&redaction| event.seq < redaction);
        let what = match payloads::load(&mut self.open.store, payload)? {
            Err(Loss::Erased) if !erased_on_record && self.went_with_a_redaction(event)? => return Ok(()),
            Err(Loss::Erased) if !erased_on_record => "was removed",
            Err(Loss::Corrupt) => "was edited or corrupted: it fails its digest",
            _ => return Ok(()),
        };
        let call = event.call.map(|seq| readable(self.open.store.call(self.open.job.id, seq))).transpose()?.flatten();
        let owner = call.map(|call| format!(" of call {}", call.key)).unwrap_or_default();
        self.fault(format!("the payload of event {} ({}){owner} {what}", event.seq, event.kind));
        Ok(())
    }

    /// Any redaction erases the arguments of the calls whose rows were removed before it.
    fn went_with_a_redaction(&mut self, event: &Event) -> Result<bool> {
        let Some(call) = event.call.filter(|_| self.redacted.values().any(|&redaction| event.seq < redaction)) else {
            return Ok(false);
        };
        self.open.store.was_removed(self.open.job.id, call, event.seq)
    }

    /// The row that an event left must still exist, and be no older than the event.
    fn check_subject(&mut self, event: &Event) -> Result<()> {
        let (job, seq) = (self.open.job.id, event.seq);
        if event.kind == EventType::RunCheckpoint {
            let fault = match readable(self.open.store.checkpoint_at(job, seq))? {
                Some(checkpoint) if checkpoint.event != seq => Some("its record was changed"),
                Some(checkpoint) if !self.open.store.is_listed(job, &checkpoint)? => Some("its record was changed"),
                Some(checkpoint) => self.open.checked_state(&checkpoint)?.err(),
                None => (seq > self.checkpoints_pruned_through && !self.was_erased(seq))
                    .then_some("it was removed or corrupted"),
            };
            if let Some(fault) = fault {
                let id =
                    ledger_core::json::tokens::member(&event.detail, "checkpoint_id").unwrap_or("").trim_matches('"');
                self.fault(format!("checkpoint {id} (event {seq}) is unsound: {fault}"));
            }
        } else if let (Some(call), true) = (event.call, event.seal.is_some()) {
            match self.open.store.last_event_of_call(job, call)? {
                Some(last) if last >= i64::from(seq.0) => {}
                Some(_) => self.fault(format!("call number {call} was put back to its state before event {seq}")),
                None if event.kind == EventType::CallBegin
                    || event.caused_by.is_none() && !self.open.store.was_removed(job, call, seq)? =>
                {
                    self.fault(format!("call number {call}, which event {seq} ({}) records, was removed", event.kind));
                }
                None => {}
            }
        } else if event.seal.is_some()
            && readable(self.open.store.run(job, event.run))?.is_none_or(|run| run.last_event < seq)
        {
            self.fault(format!(
                "run number {}, which event {seq} ({}) records, was removed or edited",
                event.run, event.kind
            ));
        }
        Ok(())
    }

    fn check_rows(&mut self, after: u32, through: u32, counts: &mut Counts) -> Result<()> {
        let job = self.open.job.id;
        for (seq, key) in self.open.store.call_keys_between(job, CallNo(after), CallNo(through))? {
            let key = ledger_core::render::text::one_line(&key, 64);
            let Some(call) = readable(self.open.store.call_record(job, seq))? else {
                self.fault(format!("call {key} is corrupted"));
                continue;
            };
            counts.add(call.status, 1);
            let event = readable(self.open.store.event(job, call.last_event))?;
            let sealed = event.is_some_and(|event| event.call == Some(seq) && event.seal == Some(call.seal()));
            if !sealed || seq > self.open.job.state.calls || !self.open.store.is_indexed(job, &call)? {
                self.fault(format!("call {key} was edited or added: it does not match event {}", call.last_event));
            } else if self.lacks_output(&call.into())? {
                self.fault(format!("the stored output of call {key} was removed or corrupted"));
            }
        }
        for run in self.open.store.run_records(job, RunNo(after + 1), RunNo(through))? {
            let event = readable(self.open.store.event(job, run.last_event))?;
            if !event.is_some_and(|event| event.run == run.no && event.seal == Some(run.seal()))
                || run.no > self.open.job.state.runs
            {
                self.fault(format!(
                    "run {} was edited or added: it does not match event {}",
                    run.run_id, run.last_event
                ));
            }
        }
        Ok(())
    }

    fn lacks_output(&mut self, call: &Call) -> Result<bool> {
        Ok(call.exec
            && call.state.outcome_event().is_some()
            && self.open.receipt(call)?.is_err_and(|loss| loss == Loss::Corrupt))
    }

    fn check_end(&mut self, progress: &Progress, last_hash: Option<Digest>) -> Result<()> {
        let job = self.open.job.clone();
        let (state, lineage) = (&job.state, &job.state.lineage);
        let first_run = self.open.store.run(job.id, lineage.first_run)?;
        let lineage_fits = first_run.is_some_and(|run| {
            let start = (run.calls_before, run.start_event.previous(), &run.run_id);
            start == (lineage.calls_before, lineage.events_before, &lineage.id)
        }) && self.open.run.retry_count == state.runs.0.saturating_sub(lineage.first_run.0);
        // While a live job grows, calls that were counted earlier move on.
        let counts_fit =
            progress.counted_at != state.events || progress.counts == lineage.counts.plus(state.earlier_counts);
        if progress.after < state.events {
            self.fault(removed(progress.after.next(), state.events));
        } else if progress.after > state.events || last_hash.is_some_and(|hash| hash != state.head) {
            self.fault("the last event does not match the job's recorded head".to_owned());
        } else if !lineage_fits || !counts_fit || job.status != self.open.run.status || state.calls.0 > state.events.0 {
            self.fault("the job's own row does not match its runs and calls".to_owned());
        }
        for run_id in self.open.store.misfiled_runs(&job)? {
            self.fault(format!("run {run_id} was edited: it names another job"));
        }
        for file in self.open.store.outputs(job.id, usize::MAX)? {
            let recorded = Json::plain(&FileDigest { path: file.path.clone(), sha256: file.content.sha256 });
            let event = readable(self.open.store.event(job.id, file.event))?;
            let chunks = file.content.chunks.as_deref().unwrap_or_default();
            if !event.is_some_and(|event| event.detail.contains(recorded.text()))
                || !payloads::chunks_are_sound(&mut self.open.store, chunks)?
            {
                self.fault(format!(
                    "the stored output file {} was edited or corrupted",
                    ledger_core::render::text::one_line(&file.path, 200)
                ));
            }
        }
        self.page.jobs.push(ChainHead { job: job.name, events: job.state.events, head: job.state.head });
        Ok(())
    }
}

fn removed(first: EventNo, last: EventNo) -> String {
    if first == last { format!("event {first} was removed") } else { format!("events {first} to {last} were removed") }
}
