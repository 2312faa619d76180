//! `job.packet`: the facts of the resume packet.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::Transaction;
use super::past::{Edge, Reported};
use super::views::Showing;
use crate::store::{CallFilter, Order};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::render::SCHEMA_VERSION;
use ledger_core::render::packet::{self, DEFAULT_MAX_CHARS, MIN_CHARS, Packet, Rank};
use ledger_core::{Error, Result};

/// The least room that an entry takes, which bounds how many are worth loading.
const CHARS_PER_ENTRY: usize = 60;
/// The same for a write, which may be no more than a name in a list.
const CHARS_PER_WRITE: usize = 16;
const RECENT_READS: usize = 5;
/// Among how many of the latest calls those are sought.
const READS_LOOK_BACK: u32 = 2000;
/// A report names only the latest runs that replayed a call, or a job of many runs would repeat them all for each.
const RECENT_REPLAYS: usize = 10;
const RECENT_FAILURES: usize = 10;
const RECENT_FILES: usize = 20;
const RECENT_DECISIONS: usize = 1000;

pub(super) fn job_packet(op: &JobPacket, tx: &mut Transaction) -> Result<RenderedPacket> {
    let max_chars = op.max_chars.map_or(DEFAULT_MAX_CHARS, |chars| chars as usize);
    if max_chars < MIN_CHARS {
        return Err(Error::invalid(format!("`max_chars` must be at least {MIN_CHARS}")));
    }
    let mut report = tx.reported(&op.job, Edge::Start)?;
    report.rewind_totals()?;
    let entries = (max_chars / CHARS_PER_ENTRY).min(20_000);
    let (exact, brief) = (
        Showing { reveal: op.reveal, max_chars: Some(max_chars), abridged: false },
        Showing { reveal: op.reveal, ..Showing::BRIEF },
    );
    let counts = report.counts()?;
    let unfinished_limit = if counts.unfinished() > 0 { usize::MAX } else { 0 };
    let mut unfinished = report.calls(CallFilter { unfinished: true, ..CallFilter::default() }, unfinished_limit)?;
    unfinished.sort_by_cached_key(|call| packet::urgency(report.open.call_status(call)));
    unfinished.truncate(entries);
    let newest = |status| CallFilter { status: Some(status), order: Order::NewestFirst, ..CallFilter::default() };
    let writes = report.writes_to_show((max_chars / CHARS_PER_WRITE).min(20_000), entries, brief)?;
    let after = CallNo(report.open.job.state.calls.0.saturating_sub(READS_LOOK_BACK));
    let reads = CallFilter { after, effect: Some(Effect::Read), ..newest(CallStatus::Succeeded) };
    let has_reads = report.open.job.state.effects.contains(&Effect::Read);
    let mut reads = if has_reads { report.calls(reads, RECENT_READS)? } else { Vec::new() };
    reads.reverse();
    let mut failures = report.calls(newest(CallStatus::Failed), RECENT_FAILURES.min(counts.failed as usize))?;
    // One that may have acted matters however old it is.
    failures.retain(|call| !call.state.is_unproven());
    failures.extend(report.unproven_failures(entries)?);
    failures.sort_by_key(|call| call.seq);
    let (unfinished, reads) = (report.views(unfinished, exact)?, report.views(reads, brief)?);
    let (failures, is_past) = (report.views(failures, brief)?, report.is_past());
    let open = &mut report.open;
    let mut run = open.run_view(&open.run, op.reveal);
    if is_past {
        run =
            RunView { status: RunStatus::Running, ended_at: None, failure: None, summary: None, held_by: None, ..run };
    }
    let previous = open.run.previous_run_id.clone().map(|run_id| open.run_named(&run_id)).transpose()?;
    let (after, last_event) = (open.lineage().events_before, open.job.state.events);
    let mut files = open.store.outputs(open.job.id, if is_past { usize::MAX } else { RECENT_FILES })?;
    files.retain(|file| file.event <= last_event);
    let checkpoint = open.store.latest_checkpoint_with_state(open.job.id, after)?;
    let packet = Packet {
        schema_version: SCHEMA_VERSION,
        job: open.job.name.clone(),
        goal: open.goal(op.reveal)?,
        run,
        previous_run: previous.map(|run| open.run_view(&run, op.reveal)),
        counts,
        unfinished,
        decisions: open.decisions(after, RECENT_DECISIONS, op.reveal)?.into_iter().map(|(_, made)| made).collect(),
        writes_done: open.lineage().writes_done,
        writes,
        reads,
        failures,
        files_recorded: if is_past { files.len() as u32 } else { open.store.output_count(open.job.id)? },
        files: files
            .into_iter()
            .take(RECENT_FILES)
            .map(|file| FileDigest {
                path: if op.reveal { file.path } else { open.masker().text(&file.path).into_owned() },
                sha256: file.content.sha256,
            })
            .collect(),
        checkpoint_id: checkpoint.filter(|&(_, event)| event <= last_event).map(|(id, _)| id),
    };
    Ok(RenderedPacket { markdown: packet::render(&packet, open.audience(), max_chars), packet })
}

impl Reported<'_> {
    pub(super) fn counts(&mut self) -> Result<Counts> {
        if !self.is_past() {
            return self.open.counts();
        }
        let mut counts = self.open.lineage().counts;
        counts.in_doubt += std::mem::take(&mut counts.running);
        Ok(counts)
    }

    /// The position, tool and effect of the latest `limit` writes that succeeded, newest first.
    fn latest_writes(&mut self, limit: usize) -> Result<Vec<(CallNo, String, Effect)>> {
        if !self.is_past() {
            return self.open.store.latest_writes(self.open.job.id, self.open.job.state.lineage.calls_before, limit);
        }
        let status = Some(CallStatus::Succeeded);
        let filter = CallFilter { status, writes: true, order: Order::NewestFirst, ..CallFilter::default() };
        Ok(self.calls(filter, limit)?.into_iter().map(|call| (call.seq, call.tool, call.effect)).collect())
    }

    /// The rank and position of each of the latest `limit` writes, newest first.
    fn ranked_writes(&mut self, limit: usize) -> Result<Vec<(Rank, CallNo)>> {
        // A tool's calls have one shape, so its newest speaks for them all.
        let (mut ranks, mut ranked) = (HashMap::new(), Vec::new());
        for (seq, tool, effect) in self.latest_writes(limit.min(self.open.lineage().writes_done as usize))? {
            let rank = match ranks.entry((tool, effect)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(slot) => {
                    let call = self.open.call(seq)?;
                    let args = self.open.value(call.args_event)?.unwrap_or_default();
                    *slot.insert(packet::rank(effect, call.exec, &args))
                }
            };
            ranked.push((rank, seq));
        }
        Ok(ranked)
    }

    /// Up to `limit` of the latest writes, oldest first. File edits and commands do not crowd out the rest.
    fn writes_to_show(&mut self, limit: usize, with_outcomes: usize, showing: Showing) -> Result<Vec<CallView>> {
        const LOOK_BACK: usize = 10;
        let highest = if self.open.job.state.effects.contains(&Effect::Once) { Rank::Once } else { Rank::Outward };
        let mut ranked = self.ranked_writes(limit)?;
        if ranked.len() == limit && ranked.iter().any(|&(rank, _)| rank > highest) {
            ranked = self.ranked_writes(limit * LOOK_BACK)?;
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        let mut views = Vec::new();
        for (index, (_, seq)) in ranked.into_iter().take(limit).enumerate() {
            let Some(mut call) = self.call(seq)? else { continue };
            // Past those, there is room for a call's name at most.
            let view = if index < with_outcomes {
                self.view(call, showing)?
            } else {
                call.marks = Marks::default();
                self.open.call_view_without_outcome(&call, showing)?
            };
            views.push((seq, view));
        }
        views.sort_by_key(|&(seq, _)| seq);
        Ok(views.into_iter().map(|(_, view)| view).collect())
    }

    /// The latest `limit`, newest first.
    pub(super) fn unproven_failures(&mut self, limit: usize) -> Result<Vec<Call>> {
        if !self.open.lineage().has_unproven {
            return Ok(Vec::new());
        }
        self.calls(CallFilter { unproven: true, order: Order::NewestFirst, ..CallFilter::default() }, limit)
    }

    pub(super) fn view(&mut self, mut call: Call, showing: Showing) -> Result<CallView> {
        call.marks.keep_latest(RECENT_REPLAYS, self.open.run.no);
        self.open.call_view(&call, showing)
    }

    pub(super) fn views(&mut self, calls: Vec<Call>, showing: Showing) -> Result<Vec<CallView>> {
        calls.into_iter().map(|call| self.view(call, showing)).collect()
    }
}
