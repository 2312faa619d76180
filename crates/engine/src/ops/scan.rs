//! Searches through a job's calls that remember how far they need not look again.

use super::OpenJob;
use crate::store::Store;
use ledger_core::Result;
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::{Call, CallNo, Digest, Lineage, Run, ShortDigest, Style};

/// The bookmarks that assume that no finished call turns up unseen behind them.
pub(super) const SCANS: &str = "scan";
pub(super) const FIRST_BATCH: usize = 4;

pub(super) struct Scan<F, S> {
    pub name: ShortDigest,
    pub style: Style,
    /// Up to so many calls after that position.
    pub fetch: F,
    /// Whether the call is of no interest, now and for the rest of the run.
    pub settled: S,
    /// The last position that `fetch` covers, where finding nothing costs a walk up to it.
    pub end: CallNo,
}

pub(super) fn name_for_twins(fingerprint: &ShortDigest, is_write: bool, style: Style) -> ShortDigest {
    Digest::of_parts(&[&fingerprint.0, &[is_write.into(), style as u8]]).shortened()
}

/// Closed calls can be passed over, except by a turn that may get its own outcomes back from among them.
pub(super) fn passes_closed(lineage: &Lineage, run: &Run, style: Style) -> bool {
    run.opens_turn() || style == Style::Continue && !lineage.succeeded_turns.contains(run.turn.runs.first())
}

pub(super) fn start(lineage: &Lineage, run: &Run, style: Style) -> CallNo {
    if passes_closed(lineage, run, style) {
        lineage.closed_through.max(lineage.calls_before)
    } else {
        lineage.calls_before
    }
}

impl OpenJob<'_> {
    /// Hands each call that is not settled to `visit`, oldest first, until that returns `false`.
    pub(super) fn scan(
        &mut self,
        scan: Scan<impl Fn(&mut Store, CallNo, usize) -> Result<Vec<Call>>, impl Fn(&Call) -> bool>,
        mut visit: impl FnMut(&mut Self, Call) -> Result<bool>,
    ) -> Result<()> {
        const CHEAP_WALK: u32 = 64;
        let bookmark = self.store.bookmark(self.job.id, SCANS, &scan.name)?;
        let start = bookmark.map_or(start(self.lineage(), &self.run, scan.style), CallNo);
        let (mut after, mut settled_through, mut skipped, mut batch) = (start, start, 0, FIRST_BATCH);
        'search: loop {
            let calls = (scan.fetch)(&mut self.store, after, batch)?;
            let exhausted = calls.len() < batch;
            for call in calls {
                let unbroken = settled_through == std::mem::replace(&mut after, call.seq);
                if !(scan.settled)(&call) {
                    if !visit(self, call)? {
                        break 'search;
                    }
                } else if unbroken {
                    settled_through = after;
                    skipped += 1;
                }
            }
            if exhausted {
                settled_through = if settled_through == after { after.max(scan.end) } else { settled_through };
                break;
            }
            batch = (batch * 4).min(PAGE_ROWS);
        }
        if skipped >= FIRST_BATCH - 1 || scan.end > CallNo::NONE && settled_through.0 > start.0 + CHEAP_WALK {
            self.store.save_bookmark(self.job.id, SCANS, &scan.name, settled_through.0)?;
        }
        Ok(())
    }

    /// For a call whose mark has been erased without an event.
    pub(super) fn note_no_longer_seen(&mut self, call: &Call) -> Result<()> {
        self.reopen(call)?;
        self.list_concerns(call)?;
        self.note_unseen()
    }

    /// A finished call has turned up that this run has not seen, so what the searches remember no longer holds.
    pub(super) fn note_unseen(&mut self) -> Result<()> {
        if self.run.sees_all {
            self.run.sees_all = false;
            self.save_run()?;
        }
        self.store.remove_bookmarks(self.job.id, SCANS)
    }
}
