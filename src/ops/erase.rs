//! `call.redact` and `job.prune`. Both erase payloads only: every row, key and digest stays.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Book, Scope, Target, check_text};
use crate::Result;
use crate::limits::PAGE_ROWS;
use crate::model::*;

/// Erases a call's arguments and outcomes, of every attempt, and the files that it stored.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRedact {
    /// The key, or a prefix that only it has.
    pub idempotency_key: String,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Redacted {
    pub idempotency_key: Key,
    pub job: String,
    /// The job's runs, whose report files may quote the call.
    pub run_ids: Vec<String>,
    pub payloads: u32,
    /// Other calls that hold one of the same large values, which therefore is still stored.
    pub shared_with: Vec<Key>,
}

impl CallRedact {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Redacted> {
        check_text("reason", self.reason.as_ref())?;
        let (job, key) = scope.find_call(&self.idempotency_key)?;
        scope.change_once(Target::Id(job), self, |book| {
            let mut call = book.call_by_key(&key)?;
            let mut events = Vec::new();
            book.walk_history(&call, |event| {
                events.extend(event.payload.map(|_| event.seq));
                Ok(true)
            })?;
            // A diverged call whose row was removed may repeat these arguments, and has no key to name it by.
            for hold in book.store.holds_of_removed_calls(job)? {
                book.erase(hold)?;
            }
            let mut shared_with = BTreeSet::new();
            for &event in &events {
                for kept in book.erase(event)? {
                    shared_with.extend(book.store.calls_using(&kept)?);
                }
            }
            shared_with.remove(&key);
            book.unstore_outputs(|file| events.contains(&file.event))?;
            // The message of a hold quotes arguments.
            book.store.remove_hold_answers(job)?;
            let detail = json!({ "reason": self.reason, "by": book.context.actor() });
            book.record(&mut call, Event::new(EventType::CallRedact).with(&detail), None)?;
            Ok(Redacted {
                idempotency_key: key,
                job: book.job.name.clone(),
                run_ids: book.run_views(1, false)?.into_iter().map(|run| run.run_id).collect(),
                payloads: events.len() as u32,
                shared_with: shared_with.into_iter().collect(),
            })
        })
    }
}

impl Book<'_> {
    /// Erases an event's payload and chunks. Returns the blobs that other events still use.
    fn erase(&mut self, event: Seq) -> Result<Vec<Digest>> {
        self.store.erase_payload(self.job.id, event)?;
        let mut kept = Vec::new();
        for (_, blob) in self.store.blob_uses(self.job.id, event, event)? {
            self.store.unuse_blob(self.job.id, event, &blob)?;
            if !self.store.drop_unused_blob(&blob)? {
                kept.push(blob);
            }
        }
        Ok(kept)
    }

    /// Keeps only the digests of the output files whose content is gone.
    fn unstore_outputs(&mut self, gone: impl Fn(&OutputFile) -> bool) -> Result<()> {
        for mut file in self.store.outputs(self.job.id, usize::MAX)?.into_iter().filter(gone) {
            file.content.chunks = None;
            self.store.save_output(self.job.id, &file)?;
        }
        Ok(())
    }
}

/// Erases a job's old results, files and checkpoints.
///
/// The current lineage is touched only if the job has been idle since `before`, with no live run
/// and no unfinished call. Even then its writes stay known, so none can run again.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobPrune {
    pub job: String,
    pub before: Time,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Pruned {
    pub payloads: u64,
    /// Their size and that of their chunks, before any sharing between them.
    pub bytes: u64,
    pub checkpoints: u64,
    /// The runs whose history was pruned.
    pub run_ids: Vec<String>,
}

impl JobPrune {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Pruned> {
        if self.dry_run {
            return self.prune(&mut scope.view_of(Target::Job(&self.job))?);
        }
        scope.change_once(Target::Job(&self.job), self, |book| self.prune(book))
    }

    fn prune(&self, book: &mut Book) -> Result<Pruned> {
        let idle =
            book.job.updated_at < self.before && book.live_run().is_none() && book.lineage().counts.unfinished() == 0;
        let limit = if idle { book.job.state.events } else { book.lineage().events_before };
        let (mut pruned, mut through) = (Pruned::default(), 0);
        'events: while through < limit {
            let events = book.store.events_after(book.job.id, through, PAGE_ROWS)?;
            if events.is_empty() {
                break;
            }
            for event in events {
                if event.seq > limit || !idle && event.at >= self.before {
                    break 'events;
                }
                through = event.seq;
                self.prune_event(book, &event, &mut pruned)?;
            }
        }
        let checkpoints: Vec<Seq> =
            book.store.checkpoint_events(book.job.id)?.into_iter().filter(|&event| event <= through).collect();
        pruned.checkpoints = checkpoints.len() as u64;
        let runs = book.store.runs_between(book.job.id, 1, book.run.no)?.into_iter();
        pruned.run_ids = runs.filter(|run| run.last_event <= through).map(|run| run.run_id).collect();
        if self.dry_run {
            return Ok(pruned);
        }
        if idle {
            book.erase(0)?;
            book.store.remove_answers(book.job.id)?;
        }
        if pruned.payloads + pruned.checkpoints > 0 {
            book.drop_checkpoints(&checkpoints)?;
            book.unstore_outputs(|file| file.event <= through)?;
            let detail = PruneDetail { through, by: book.context.actor().to_owned() };
            book.append(Event::new(EventType::JobPrune).with(&detail), None)?;
        }
        Ok(pruned)
    }

    fn prune_event(&self, book: &mut Book, event: &Event, pruned: &mut Pruned) -> Result<()> {
        let stored = event.payload.as_ref().filter(|payload| payload.text.is_some());
        if event.seq > book.lineage().events_before && is_needed(book, event)? {
            return Ok(());
        }
        let blobs = book.store.blob_uses(book.job.id, event.seq, event.seq)?;
        if stored.is_none() && blobs.is_empty() {
            return Ok(());
        }
        pruned.payloads += 1;
        pruned.bytes += stored.and_then(|payload| payload.text.as_ref()).map_or(0, |text| text.len() as u64);
        for (_, blob) in &blobs {
            pruned.bytes += book.store.blob_size(blob)?.unwrap_or(0);
        }
        if !self.dry_run {
            book.erase(event.seq)?;
        }
        Ok(())
    }
}

/// What a resume needs: its command, and the arguments by which a changed policy still knows a write.
fn is_needed(book: &mut Book, event: &Event) -> Result<bool> {
    Ok(match (event.kind, event.call) {
        (EventType::RunStart | EventType::RunResume, _) => event.run == book.run.no,
        (EventType::CallBegin | EventType::CallHold, Some(seq)) => {
            book.store.call(book.job.id, seq)?.is_some_and(|call| {
                let small = event.payload.as_ref().is_some_and(Payload::is_inline);
                call.args_event == event.seq && (call.effect == Effect::Once || call.effect == Effect::Write && small)
            })
        }
        _ => false,
    })
}
