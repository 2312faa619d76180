//! Gathers the facts of the resume packet and the completion summary.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::views::Showing;
use super::{Book, Scope, Target};
use crate::model::*;
use crate::report::packet::{self, DEFAULT_MAX_CHARS, MIN_CHARS, Packet};
use crate::report::summary::{Decided, Summary};
use crate::report::{SCHEMA_VERSION, mask};
use crate::store::{CallFilter, Order};
use crate::{Error, Result};

/// The least room that an entry takes, which bounds how many are worth loading.
const CHARS_PER_ENTRY: usize = 60;
const RECENT_FAILURES: usize = 10;
const RECENT_FILES: usize = 20;
const RECENT_DECISIONS: usize = 1000;

/// Tells a model where a job stands and what to do first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobPacket {
    pub job: String,
    /// The Markdown fits this. The default is 8000, the least 400.
    pub max_chars: Option<u32>,
    #[serde(default)]
    pub reveal: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RenderedPacket {
    pub markdown: String,
    pub packet: Packet,
}

impl JobPacket {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<RenderedPacket> {
        let max_chars = self.max_chars.map_or(DEFAULT_MAX_CHARS, |chars| chars as usize);
        if max_chars < MIN_CHARS {
            return Err(Error::invalid(format!("`max_chars` must be at least {MIN_CHARS}")));
        }
        let mut book = scope.view_of(Target::Job(&self.job))?;
        let entries = (max_chars / CHARS_PER_ENTRY).min(20_000);
        let (exact, brief) = (
            Showing { reveal: self.reveal, max_chars: Some(max_chars) },
            Showing { reveal: self.reveal, ..Showing::BRIEF },
        );
        let counts = book.counts()?;
        let mut unfinished = book.unfinished_calls()?;
        unfinished.sort_by_cached_key(|call| packet::urgency(book.call_status(call)));
        let newest = CallFilter { order: Order::NewestFirst, ..CallFilter::default() };
        let writes = CallFilter { status: Some(CallStatus::Succeeded), writes: true, ..newest.clone() };
        let writes = book.calls(writes, entries.min(book.lineage().writes_done as usize))?;
        let failures = book.calls(CallFilter { status: Some(CallStatus::Failed), ..newest }, RECENT_FAILURES)?;
        let previous = book.run.facts.previous_run_id.clone().map(|run_id| book.run_named(&run_id)).transpose()?;
        let files = book.store.outputs(book.job.id, RECENT_FILES)?.into_iter();
        let packet = Packet {
            schema_version: SCHEMA_VERSION,
            job: self.job.clone(),
            goal: book.goal(self.reveal)?,
            run: book.run_view(&book.run, self.reveal),
            previous_run: previous.map(|run| book.run_view(&run, self.reveal)),
            counts,
            unfinished: book.views(unfinished.iter().take(entries), exact)?,
            decisions: book
                .decisions(book.lineage().events_before, RECENT_DECISIONS, self.reveal)?
                .into_iter()
                .map(|(_, decision)| decision)
                .collect(),
            writes_done: book.lineage().writes_done,
            writes: book.views(writes.iter().rev(), brief)?,
            failures: book.views(failures.iter().rev(), brief)?,
            files_recorded: book.store.output_count(book.job.id)?,
            files: files
                .map(|file| FileDigest { path: mask::text(&file.path).into_owned(), sha256: file.content.sha256 })
                .collect(),
            checkpoint_id: book
                .store
                .latest_checkpoint_with_state(book.job.id, book.lineage().events_before)?
                .map(|(id, _)| id),
        };
        Ok(RenderedPacket { markdown: packet::render(&packet, book.voice(), max_chars), packet })
    }
}

impl Book<'_> {
    fn views<'c>(&mut self, calls: impl Iterator<Item = &'c Call>, showing: Showing) -> Result<Vec<CallView>> {
        calls.map(|call| self.call_view(call, showing)).collect()
    }
}

/// The completion summary but for its receipts, which `call.query` lists page by page.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobSummary {
    pub job: String,
}

impl JobSummary {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Summary> {
        let mut book = scope.view_of(Target::Job(&self.job))?;
        let mut decisions = Vec::new();
        for (seq, decision) in book.decisions(book.lineage().events_before, usize::MAX, false)? {
            let call =
                book.store.call(book.job.id, seq)?.map(|call| book.call_view(&call, Showing::BRIEF)).transpose()?;
            let what = call.as_ref().map(|call| crate::report::describe::call(call, 200));
            decisions.push(Decided {
                decision,
                call: what,
                outcome: call.as_ref().map(|call| call.status),
                attempts: call.map_or(0, |call| call.attempt),
            });
        }
        let runs = book.run_views(book.lineage().first_run, false)?;
        let mut trace_ids: Vec<String> = runs.iter().filter_map(|run| run.trace_id.clone()).collect();
        trace_ids.dedup();
        Ok(Summary {
            schema_version: SCHEMA_VERSION,
            job: self.job.clone(),
            status: book.run_status(&book.run),
            goal: book.goal(false)?,
            counts: book.counts()?,
            elapsed_s: book.elapsed_s(),
            cost_usd: dollars(book.lineage().cost_micros),
            head: book.job.state.head,
            runs,
            trace_ids,
            decisions,
        })
    }
}
