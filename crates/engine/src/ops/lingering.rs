//! Keeps a new turn from looking at the calls of all the turns before it.
//!
//! The lineage's mark moves past the calls that are closed. Where one that is not holds the mark back, a sweep goes
//! on from there, and lists the few that can still draw a warning.

use super::OpenJob;
use crate::store::{CallFilter, CallList, ListKind, Order};
use ledger_core::Result;
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::rules::{concern, verdict};

/// The bookmark that says how far the sweep has got.
const SWEEP: &str = "sweep";

impl OpenJob<'_> {
    fn lingering_list(&self) -> CallList {
        CallList { job: self.job.id, kind: ListKind::Lingering, name: Digest::of(&self.lineage().id).shortened() }
    }

    /// Moves the lineage's mark past the calls that no new turn need look at. Returns whether those are all.
    pub(super) fn pass_closed_calls(&mut self) -> Result<bool> {
        let mut batch = 16;
        while self.lineage().closed_through.max(self.lineage().calls_before) < self.job.state.calls {
            let after = self.lineage().closed_through;
            let calls = self.calls(CallFilter { after, ..CallFilter::default() }, batch)?;
            let lineage = &mut self.job.state.lineage;
            if let Some(call) = calls.iter().find(|call| !verdict::is_closed(call, &lineage.succeeded_turns)) {
                lineage.closed_through = call.seq.previous();
                return self.sweep().map(|()| false);
            }
            lineage.closed_through = calls.last().map_or(self.job.state.calls, |last| last.seq);
            batch = (batch * 4).min(PAGE_ROWS);
        }
        Ok(true)
    }

    fn sweep(&mut self) -> Result<()> {
        let list = self.lingering_list();
        let after = self.swept_through()?.unwrap_or_default().max(self.lineage().closed_through);
        let mut filter = CallFilter { after, writes: true, ..CallFilter::default() };
        while let calls @ [.., last] = &self.calls(filter.clone(), PAGE_ROWS)?[..] {
            filter.after = last.seq;
            for call in calls {
                if concern::lingers(call, &self.lineage().succeeded_turns) {
                    self.store.list_call(&list, call.seq)?;
                }
            }
        }
        self.store.save_bookmark(self.job.id, SWEEP, &list.name, self.job.state.calls.0)
    }

    /// Up to here, only the [lingering calls](Self::lingering_calls) can draw a warning.
    pub(super) fn swept_through(&mut self) -> Result<Option<CallNo>> {
        Ok(self.store.bookmark(self.job.id, SWEEP, &self.lingering_list().name)?.map(CallNo))
    }

    /// Newest first.
    pub(super) fn lingering_calls(&mut self) -> Result<Vec<Call>> {
        let (list, mut lingering) = (self.lingering_list(), Vec::new());
        for call in self.store.listed_calls(&list, Order::NewestFirst, None, usize::MAX)? {
            if concern::lingers(&call, &self.lineage().succeeded_turns) {
                lingering.push(call);
            } else {
                self.store.unlist_call(&list, call.seq)?;
            }
        }
        Ok(lingering)
    }

    /// The call's state has changed, so neither the mark nor the sweep may pass over it.
    pub(super) fn reopen(&mut self, call: &Call) -> Result<()> {
        let lineage = &mut self.job.state.lineage;
        if call.seq <= lineage.calls_before || call.seq > self.run.calls_before {
            return Ok(());
        }
        if call.seq <= lineage.closed_through {
            lineage.closed_through = call.seq.previous();
            self.header_changed = true;
        }
        if self.run.has_only_turn() || !concern::lingers(call, &lineage.succeeded_turns) {
            return Ok(());
        }
        self.store.list_call(&self.lingering_list(), call.seq)
    }
}
