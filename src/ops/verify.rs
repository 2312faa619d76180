//! `ledger.verify`: checks every event against its chain, and every row against its event.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::payloads::{self, Loss};
use super::{Book, Scope, Target, bad_cursor};
use crate::limits::PAGE_ROWS;
use crate::model::*;
use crate::{Code, Json, Result};

const EVENTS_PER_PAGE: u64 = 5000;

/// Checks the ledger, or one job, a page at a time. Call it until `next_cursor` is null.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LedgerVerify {
    pub job: Option<String>,
    /// Heads noted earlier. Those that are met in a chain come back in `found`.
    pub heads: Vec<Digest>,
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    pub faults: Vec<Fault>,
    /// The jobs whose end this page reached.
    pub jobs: Vec<ChainHead>,
    pub found: Vec<Digest>,
    /// How many events this page checked.
    pub events: u64,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub job: String,
    /// What was edited, removed or corrupted.
    pub message: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ChainHead {
    pub job: String,
    pub events: Seq,
    pub head: Digest,
}

/// How far the check has come.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    job: i64,
    after: Seq,
    /// The calls counted so far, and the job's length when the counting began.
    counts: Counts,
    counted_at: Seq,
}

impl LedgerVerify {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Verified> {
        let mut page = Verified::default();
        let only =
            self.job.as_deref().map(|job| scope.find_job(Target::Job(job), false)).transpose()?.map(|job| job.id);
        let mut progress = match &self.cursor {
            Some(cursor) => serde_json::from_str(cursor).map_err(|_| bad_cursor())?,
            None => Progress { job: only.unwrap_or(0), ..Progress::default() },
        };
        if self.cursor.is_none() && only.is_none() {
            let orphans = scope.store.jobs_without_header()?.into_iter();
            page.faults.extend(orphans.map(|job| Fault { job, message: "the job's own row was removed".to_owned() }));
        }
        while let Some((id, name)) =
            scope.store.job_name_from(progress.job)?.filter(|&(id, _)| only.is_none_or(|only| only == id))
        {
            progress.job = id;
            if page.events >= EVENTS_PER_PAGE {
                page.next_cursor = Some(Json::plain(&progress).text().to_owned());
                break;
            }
            let checked = scope
                .view_of(Target::Id(id))
                .and_then(|book| Audit::new(book, &self.heads, &mut page)?.advance(&mut progress));
            let done = match checked {
                Err(error) if error.code == Code::Damaged => {
                    page.faults.push(Fault { job: name, message: error.message });
                    true
                }
                done => done?,
            };
            if done {
                progress = Progress { job: id + 1, ..Progress::default() };
            }
        }
        Ok(page)
    }
}

struct Audit<'a> {
    book: Book<'a>,
    heads: &'a [Digest],
    page: &'a mut Verified,
    /// For each redacted call, the event that redacted it.
    redacted: HashMap<Seq, Seq>,
    pruned_through: Seq,
    checkpoints_pruned_through: Seq,
}

/// A value, or `None` where its row is unreadable.
fn readable<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    read.or_else(|error| if error.code == Code::Damaged { Ok(None) } else { Err(error) })
}

impl<'a> Audit<'a> {
    fn new(mut book: Book<'a>, heads: &'a [Digest], page: &'a mut Verified) -> Result<Self> {
        let (mut redacted, mut pruned_through, mut checkpoints_pruned_through) = (HashMap::new(), 0, 0);
        for event in book.store.erasures(book.job.id)? {
            match event.kind {
                EventType::CallRedact => _ = redacted.insert(event.call.unwrap_or(0), event.seq),
                EventType::JobPrune => pruned_through = event.detail::<PruneDetail>()?.through.max(pruned_through),
                _ => checkpoints_pruned_through = event.detail::<PruneDetail>()?.through,
            }
        }
        Ok(Self {
            book,
            heads,
            page,
            redacted,
            pruned_through,
            checkpoints_pruned_through: checkpoints_pruned_through.max(pruned_through),
        })
    }

    fn fault(&mut self, message: String) {
        self.page.faults.push(Fault { job: self.book.job.name.clone(), message });
    }

    /// Checks the next stretch of positions. Returns whether the job is done.
    fn advance(mut self, progress: &mut Progress) -> Result<bool> {
        let (job, length) = (self.book.job.id, self.book.job.state.events);
        if progress.after == 0 {
            progress.counted_at = length;
        }
        let mut previous = match progress.after {
            0 => Some(Event::genesis(&self.book.job.name)),
            after => readable(self.book.store.event(job, after))?.map(|event| event.hash),
        };
        let start = progress.after;
        let mut exhausted = false;
        for _ in 0..PAGE_ROWS {
            let Some(seq) = self.book.store.next_event_seq(job, progress.after)? else {
                exhausted = true;
                break;
            };
            if seq != progress.after + 1 {
                self.fault(removed(progress.after + 1, seq - 1));
                previous = None;
            }
            previous = self.check_event(seq, previous)?;
            progress.after = seq;
            self.page.events += 1;
        }
        // A job has fewer calls, runs and checkpoints than events, so the same stretch serves for them.
        self.check_rows(start, if exhausted { Seq::MAX } else { progress.after }, &mut progress.counts)?;
        if exhausted {
            self.check_end(progress, previous)?;
        }
        Ok(exhausted)
    }

    /// Returns the event's stored hash, so that one edit is reported once.
    fn check_event(&mut self, seq: Seq, previous: Option<Digest>) -> Result<Option<Digest>> {
        let Some(event) = readable(self.book.store.event(self.book.job.id, seq))? else {
            self.fault(format!("event {seq} is corrupted"));
            return Ok(None);
        };
        if previous.is_some_and(|previous| event.hash_after(previous) != event.hash) {
            self.fault(format!("event {seq} ({}) was edited: it does not match its hash", event.kind));
        }
        self.page.found.extend(self.heads.iter().filter(|&&head| head == event.hash));
        self.check_payload(&event)?;
        self.check_subject(&event)?;
        Ok(Some(event.hash))
    }

    fn check_payload(&mut self, event: &Event) -> Result<()> {
        let Some(payload) = event.payload.clone() else { return Ok(()) };
        let erased_on_record = event.seq <= self.pruned_through
            || event.kind == EventType::RunCheckpoint && event.seq <= self.checkpoints_pruned_through
            || event.call.and_then(|call| self.redacted.get(&call)).is_some_and(|&redaction| event.seq < redaction);
        let what = match payloads::load(&mut self.book.store, payload)? {
            Err(Loss::Erased) if !erased_on_record && self.went_with_a_redaction(event)? => return Ok(()),
            Err(Loss::Erased) if !erased_on_record => "was removed",
            Err(Loss::Corrupt) => "was edited or corrupted: it fails its digest",
            _ => return Ok(()),
        };
        let call = event.call.map(|seq| readable(self.book.store.call(self.book.job.id, seq))).transpose()?.flatten();
        let owner = call.map(|call| format!(" of call {}", call.key)).unwrap_or_default();
        self.fault(format!("the payload of event {} ({}){owner} {what}", event.seq, event.kind));
        Ok(())
    }

    /// Any redaction erases the arguments of the calls whose rows were removed before it.
    fn went_with_a_redaction(&mut self, event: &Event) -> Result<bool> {
        let Some(call) = event.call.filter(|_| self.redacted.values().any(|&redaction| event.seq < redaction)) else {
            return Ok(false);
        };
        self.book.store.was_removed(self.book.job.id, call, event.seq)
    }

    /// The row that an event left must still exist, and be no older than the event.
    fn check_subject(&mut self, event: &Event) -> Result<()> {
        let (job, seq) = (self.book.job.id, event.seq);
        if event.kind == EventType::RunCheckpoint {
            let fault = match readable(self.book.store.checkpoint_at(job, seq))? {
                Some(checkpoint) if checkpoint.event != seq => Some("its record was changed"),
                Some(checkpoint) if !self.book.store.is_listed(job, &checkpoint)? => Some("its record was changed"),
                Some(checkpoint) => self.book.checked_state(&checkpoint)?.err(),
                None => (seq > self.checkpoints_pruned_through).then_some("it was removed or corrupted"),
            };
            if let Some(fault) = fault {
                let id = crate::json::tokens::member(&event.detail, "checkpoint_id").unwrap_or("").trim_matches('"');
                self.fault(format!("checkpoint {id} (event {seq}) is unsound: {fault}"));
            }
        } else if let (Some(call), true) = (event.call, event.seal.is_some()) {
            match self.book.store.last_event_of_call(job, call)? {
                Some(last) if last >= i64::from(seq) => {}
                Some(_) => self.fault(format!("call number {call} was put back to its state before event {seq}")),
                None if event.kind == EventType::CallBegin
                    || event.caused_by.is_none() && !self.book.store.was_removed(job, call, seq)? =>
                {
                    self.fault(format!("call number {call}, which event {seq} ({}) records, was removed", event.kind));
                }
                None => {}
            }
        } else if event.seal.is_some()
            && readable(self.book.store.run(job, event.run))?.is_none_or(|run| run.last_event < seq)
        {
            self.fault(format!(
                "run number {}, which event {seq} ({}) records, was removed or edited",
                event.run, event.kind
            ));
        }
        Ok(())
    }

    fn check_rows(&mut self, after: Seq, through: Seq, counts: &mut Counts) -> Result<()> {
        let job = self.book.job.id;
        for (seq, key) in self.book.store.call_keys_between(job, after, through)? {
            let key = crate::report::text::one_line(&key, 64);
            let Some(call) = readable(self.book.store.call(job, seq))? else {
                self.fault(format!("call {key} is corrupted"));
                continue;
            };
            counts.add(call.status, 1);
            let event = readable(self.book.store.event(job, call.last_event))?;
            let sealed = event.is_some_and(|event| event.call == Some(seq) && event.seal == Some(call.seal()));
            if !sealed || seq > self.book.job.state.calls || !self.book.store.is_indexed(job, &call)? {
                self.fault(format!("call {key} was edited or added: it does not match event {}", call.last_event));
            } else if call.facts.exec
                && call.outcome_event.is_some()
                && self.book.receipt(&call)?.is_err_and(|loss| loss == Loss::Corrupt)
            {
                self.fault(format!("the stored output of call {key} was removed or corrupted"));
            }
        }
        for run in self.book.store.runs_between(job, after + 1, through)? {
            let event = readable(self.book.store.event(job, run.last_event))?;
            if !event.is_some_and(|event| event.run == run.no && event.seal == Some(run.seal()))
                || run.no > self.book.job.state.runs
            {
                self.fault(format!(
                    "run {} was edited or added: it does not match event {}",
                    run.run_id, run.last_event
                ));
            }
        }
        Ok(())
    }

    fn check_end(&mut self, progress: &Progress, last_hash: Option<Digest>) -> Result<()> {
        let job = self.book.job.clone();
        let (state, lineage) = (&job.state, &job.state.lineage);
        let first_run = self.book.store.run(job.id, lineage.first_run)?;
        let lineage_fits = first_run.is_some_and(|run| {
            let place = (run.facts.calls_before, run.facts.start_event.saturating_sub(1), &run.run_id);
            place == (lineage.calls_before, lineage.events_before, &lineage.id)
        }) && self.book.run.facts.retry_count == state.runs.saturating_sub(lineage.first_run);
        // While a live job grows, calls that were counted earlier move on.
        let counts_fit =
            progress.counted_at != state.events || progress.counts == lineage.counts.plus(state.earlier_counts);
        if progress.after < state.events {
            self.fault(removed(progress.after + 1, state.events));
        } else if progress.after > state.events || last_hash.is_some_and(|hash| hash != state.head) {
            self.fault("the last event does not match the job's recorded head".to_owned());
        } else if !lineage_fits || !counts_fit || job.status != self.book.run.status || state.calls > state.events {
            self.fault("the job's own row does not match its runs and calls".to_owned());
        }
        for run_id in self.book.store.misfiled_runs(&job)? {
            self.fault(format!("run {run_id} was edited: it names another job"));
        }
        for file in self.book.store.outputs(job.id, usize::MAX)? {
            let recorded = Json::plain(&FileDigest { path: file.path.clone(), sha256: file.content.sha256 });
            let event = readable(self.book.store.event(job.id, file.event))?;
            let chunks = file.content.chunks.as_deref().unwrap_or_default();
            if !event.is_some_and(|event| event.detail.contains(recorded.text()))
                || !payloads::chunks_are_sound(&mut self.book.store, chunks)?
            {
                self.fault(format!(
                    "the stored output file {} was edited or corrupted",
                    crate::report::text::one_line(&file.path, 200)
                ));
            }
        }
        self.page.jobs.push(ChainHead { job: job.name, events: job.state.events, head: job.state.head });
        Ok(())
    }
}

fn removed(first: Seq, last: Seq) -> String {
    if first == last { format!("event {first} was removed") } else { format!("events {first} to {last} were removed") }
}
