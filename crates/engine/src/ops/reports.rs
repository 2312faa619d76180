//! Gathers the facts of the resume packet and the completion summary.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::views::Showing;
use super::{OpenJob, Target, Transaction};
use crate::store::{CallFilter, Order};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::render::SCHEMA_VERSION;
use ledger_core::render::packet::{self, DEFAULT_MAX_CHARS, MIN_CHARS, Packet};
use ledger_core::render::summary::{Decided, Summary};
use ledger_core::{Error, Result};

/// The least room that an entry takes, which bounds how many are worth loading.
const CHARS_PER_ENTRY: usize = 60;
/// The same for a write, which may be no more than a name in a list.
const CHARS_PER_WRITE: usize = 16;
const RECENT_READS: usize = 5;
const RECENT_FAILURES: usize = 10;
const RECENT_FILES: usize = 20;
const RECENT_DECISIONS: usize = 1000;

pub(super) fn job_packet(op: &JobPacket, tx: &mut Transaction) -> Result<RenderedPacket> {
    let max_chars = op.max_chars.map_or(DEFAULT_MAX_CHARS, |chars| chars as usize);
    if max_chars < MIN_CHARS {
        return Err(Error::invalid(format!("`max_chars` must be at least {MIN_CHARS}")));
    }
    let mut open = tx.view_of(Target::Job(&op.job))?;
    let entries = (max_chars / CHARS_PER_ENTRY).min(20_000);
    let (exact, brief) = (
        Showing { reveal: op.reveal, max_chars: Some(max_chars), abridged: false },
        Showing { reveal: op.reveal, ..Showing::BRIEF },
    );
    let counts = open.counts()?;
    let mut unfinished = open.unfinished_calls()?;
    unfinished.sort_by_cached_key(|call| packet::urgency(open.call_status(call)));
    let newest = CallFilter { order: Order::NewestFirst, ..CallFilter::default() };
    let writes = open.writes_to_show((max_chars / CHARS_PER_WRITE).min(20_000), entries, brief)?;
    let reads = CallFilter { status: Some(CallStatus::Succeeded), effect: Some(Effect::Read), ..newest.clone() };
    let reads =
        if open.job.state.effects.contains(&Effect::Read) { open.calls(reads, RECENT_READS)? } else { Vec::new() };
    let mut failures = open.calls(CallFilter { status: Some(CallStatus::Failed), ..newest }, RECENT_FAILURES)?;
    // One that may have acted matters however old it is.
    failures.retain(|call| !call.state.is_unproven());
    failures.extend(open.unproven_failures(entries)?);
    failures.sort_by_key(|call| call.seq);
    let previous = open.run.previous_run_id.clone().map(|run_id| open.run_named(&run_id)).transpose()?;
    let files = open.store.outputs(open.job.id, RECENT_FILES)?.into_iter();
    let packet = Packet {
        schema_version: SCHEMA_VERSION,
        job: op.job.clone(),
        goal: open.goal(op.reveal)?,
        run: open.run_view(&open.run, op.reveal),
        previous_run: previous.map(|run| open.run_view(&run, op.reveal)),
        counts,
        unfinished: open.views(unfinished.iter().take(entries), exact)?,
        decisions: open
            .decisions(open.lineage().events_before, RECENT_DECISIONS, op.reveal)?
            .into_iter()
            .map(|(_, decision)| decision)
            .collect(),
        writes_done: open.lineage().writes_done,
        writes,
        reads: open.views(reads.iter().rev(), brief)?,
        failures: open.views(failures.iter(), brief)?,
        files_recorded: open.store.output_count(open.job.id)?,
        files: files
            .map(|file| FileDigest {
                path: if op.reveal { file.path } else { open.masker().text(&file.path).into_owned() },
                sha256: file.content.sha256,
            })
            .collect(),
        checkpoint_id: open
            .store
            .latest_checkpoint_with_state(open.job.id, open.lineage().events_before)?
            .map(|(id, _)| id),
    };
    Ok(RenderedPacket { markdown: packet::render(&packet, open.audience(), max_chars), packet })
}

impl OpenJob<'_> {
    /// Up to `limit` of the latest writes, oldest first. File edits and commands do not crowd out the rest.
    fn writes_to_show(&mut self, limit: usize, with_outcomes: usize, showing: Showing) -> Result<Vec<CallView>> {
        const LOOK_BACK: usize = 10;
        let filter = CallFilter {
            status: Some(CallStatus::Succeeded),
            writes: true,
            order: Order::NewestFirst,
            ..CallFilter::default()
        };
        let calls = self.calls(filter, (limit * LOOK_BACK).min(self.lineage().writes_done as usize))?;
        // A tool's calls have one shape, so its newest speaks for them all.
        let mut ranks = HashMap::new();
        let mut ranked = Vec::new();
        for call in &calls {
            let rank = match ranks.entry((&call.tool, call.effect)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(slot) => {
                    let args = self.value(call.args_event)?.unwrap_or_default();
                    *slot.insert(packet::rank(call.effect, call.exec, &args))
                }
            };
            ranked.push((rank, call));
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        let mut views = Vec::new();
        for (index, (_, call)) in ranked.into_iter().take(limit).enumerate() {
            // Past those, there is room for a call's name at most.
            let view = if index < with_outcomes {
                self.call_view(call, showing)?
            } else {
                self.call_view_without_outcome(call, showing)?
            };
            views.push((call.seq, view));
        }
        views.sort_by_key(|&(seq, _)| seq);
        Ok(views.into_iter().map(|(_, view)| view).collect())
    }

    /// The latest `limit`, newest first.
    fn unproven_failures(&mut self, limit: usize) -> Result<Vec<Call>> {
        if !self.lineage().has_unproven {
            return Ok(Vec::new());
        }
        self.calls(CallFilter { unproven: true, order: Order::NewestFirst, ..CallFilter::default() }, limit)
    }

    fn views<'c>(&mut self, calls: impl Iterator<Item = &'c Call>, showing: Showing) -> Result<Vec<CallView>> {
        calls.map(|call| self.call_view(call, showing)).collect()
    }
}

pub(super) fn job_summary(op: &JobSummary, tx: &mut Transaction) -> Result<Summary> {
    let mut open = tx.view_of(Target::Job(&op.job))?;
    let mut decisions = Vec::new();
    for (seq, decision) in open.decisions(open.lineage().events_before, usize::MAX, false)? {
        let call = open.store.call(open.job.id, seq)?.map(|call| open.call_view(&call, Showing::BRIEF)).transpose()?;
        let what = call.as_ref().map(|call| ledger_core::render::describe::call(call, 200));
        decisions.push(Decided {
            decision,
            call: what,
            outcome: call.as_ref().map(|call| call.status),
            attempts: call.map_or(0, |call| call.attempt),
        });
    }
    let runs = open.run_views(open.lineage().first_run, false)?;
    let mut trace_ids: Vec<String> = runs.iter().filter_map(|run| run.trace_id.clone()).collect();
    trace_ids.dedup();
    let unproven = open.unproven_failures(usize::MAX)?;
    Ok(Summary {
        schema_version: SCHEMA_VERSION,
        job: op.job.clone(),
        status: open.run_status(&open.run),
        goal: open.goal(false)?,
        counts: open.counts()?,
        model: open.lineage().model,
        elapsed_s: open.elapsed_s(),
        cost_usd: dollars(open.lineage().cost_micros),
        head: open.job.state.head,
        runs,
        trace_ids,
        decisions,
        unproven: open.views(unproven.iter().rev(), Showing::BRIEF)?,
    })
}
