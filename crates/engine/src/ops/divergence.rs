//! Compares a write that matches nothing with the tool's earlier writes.

use super::matching::{Ask, STDIN, Scan};
use super::open_job::OpenJob;
use super::views::Showing;
use crate::store::{CallFilter, Store};
use ledger_core::Result;
use ledger_core::model::{Call, Digest, Divergence, Effect, Mark, Seq, Style};
use ledger_core::protocol::{Begun, HoldReason};
use ledger_core::rules::divergence::{self, Family};

/// The bookmarks that say which calls a model was told of when it asked for a new write.
pub(super) const WARNINGS: &str = "warning";
/// Among how many unclaimed writes the nearest is sought.
const CANDIDATES: usize = 200;
/// More fields than this are not worth naming one by one.
const MAX_FIELDS: usize = 64;

pub(super) enum Finding {
    New,
    /// Held on account of other calls, with no row of its own.
    Hold(Box<Begun>),
    Resembles(Divergence),
}

impl OpenJob<'_> {
    pub(super) fn find_divergence(&mut self, ask: &Ask) -> Result<Finding> {
        if ask.begin.key.is_some() || !ask.terms.effect().is_write() {
            return Ok(Finding::New);
        }
        let family = Family { tool: &ask.begin.tool, program: ask.program.as_deref() };
        let cut_off = self.cut_off_relatives(&family)?;
        if let Some(call) = cut_off.iter().find(|call| divergence::blocks_all(call, self.run.no)) {
            let view = self.call_view(call, Showing::BRIEF)?;
            return Ok(Finding::Hold(Begun::hold(call, HoldReason::InDoubt, self.audience().tool_held(&view)).into()));
        }
        if let Some(from) = self.opaque_relative(&family)? {
            return Ok(Finding::Resembles(Divergence { from, fields: vec!["*".to_owned()] }));
        }
        if ask.terms.effect() == Effect::Once && ask.last_occurrence.is_some() {
            let twins = self.store.finished_twins(self.job.id, &ask.fingerprint.shortened(), 0, usize::MAX)?;
            if let Some(twin) = twins.iter().find(|twin| divergence::may_have_ignored_its_input(twin)) {
                return Ok(Finding::Resembles(Divergence { from: twin.seq, fields: vec![STDIN.to_owned()] }));
            }
        }
        match ask.style {
            Style::Replay => self.nearest_unclaimed(ask, &family),
            Style::Continue => self.warn_once(ask, &family, cut_off),
        }
    }

    /// Notes that any new write of the call's family may be that call, since they can no longer be compared.
    pub(super) fn note_opaque(&mut self, call: &Call) -> Result<()> {
        let family = Family { tool: &call.tool, program: call.facts.program.as_deref() };
        if family.holds(call) && call.attempt > 0 && self.opaque_relative(&family)?.is_none() {
            self.job.state.lineage.opaque_calls.push(call.seq);
            self.header_changed = true;
        }
        Ok(())
    }

    fn opaque_relative(&mut self, family: &Family) -> Result<Option<Seq>> {
        for seq in self.lineage().opaque_calls.clone() {
            if family.holds(&self.call(seq)?) {
                return Ok(Some(seq));
            }
        }
        Ok(None)
    }

    fn cut_off_relatives(&mut self, family: &Family) -> Result<Vec<Call>> {
        if self.lineage().counts.in_doubt == 0 && !self.run.notes.waits {
            return Ok(Vec::new());
        }
        let mut calls =
            self.calls(CallFilter { unfinished: true, tool: Some(family.tool), ..CallFilter::default() }, usize::MAX)?;
        calls.retain(|call| family.holds(call) && call.is_cut_off(self.live_run()));
        for call in calls.iter_mut().filter(|call| call.effect == Effect::Once || call.facts.cut_off_at.is_none()) {
            self.reconsider(call)?;
        }
        calls.retain(|call| call.is_cut_off(self.live_run()));
        Ok(calls)
    }

    /// Up to `limit` of the family's calls, through position `end`, for which `wanted` holds.
    fn relatives(
        &mut self,
        style: Style,
        family: &Family,
        end: Seq,
        limit: usize,
        wanted: impl Fn(&Call) -> bool,
    ) -> Result<Vec<Call>> {
        let (job, mut found) = (self.job.id, Vec::new());
        if end <= self.lineage().calls_before {
            return Ok(found);
        }
        let filter = CallFilter { tool: Some(family.tool), writes: true, through: Some(end), ..CallFilter::default() };
        let scan = Scan {
            name: Digest::of_parts(&[family.tool.as_bytes(), family.program.unwrap_or("").as_bytes(), &[style as u8]])
                .shortened(),
            fetch: |store: &mut Store, after, limit| store.calls(job, &CallFilter { after, ..filter.clone() }, limit),
            settled: |call: &Call| !(family.holds(call) && wanted(call)),
            end,
        };
        self.scan(scan, |_, call| {
            found.push(call);
            Ok(found.len() < limit)
        })?;
        Ok(found)
    }

    fn nearest_unclaimed(&mut self, ask: &Ask, family: &Family) -> Result<Finding> {
        let unclaimed = |call: &Call| divergence::is_unclaimed(call, &ask.memory);
        let mut candidates = Vec::new();
        for call in self.relatives(ask.style, family, self.run.facts.calls_before, CANDIDATES, unclaimed)? {
            let fields = self.differing_fields(ask, &call)?;
            candidates.push((call, fields));
        }
        Ok(divergence::nearest(candidates).map_or(Finding::New, |(call, fields)| {
            let fields = if fields.len() > MAX_FIELDS { vec!["*".to_owned()] } else { fields };
            Finding::Resembles(Divergence { from: call.seq, fields })
        }))
    }

    /// Holds a model's new write once. Only asking for that same write again shows that the model
    /// has read the warning: another one may have been sent in the same batch.
    fn warn_once(&mut self, ask: &Ask, family: &Family, mut calls: Vec<Call>) -> Result<Finding> {
        let unwarned = |call: &Call| divergence::needs_warning(call, &ask.memory);
        calls.retain(unwarned);
        if self.lineage().has_once {
            let forgotten = |call: &Call| call.status.is_finished() && unwarned(call);
            calls.extend(self.relatives(ask.style, family, self.job.state.calls, usize::MAX, forgotten)?);
        }
        let Some(first) = calls.first() else { return Ok(Finding::New) };
        let name = ask.fingerprint.shortened();
        let told_through = self.store.bookmark(self.job.id, WARNINGS, &name)?.unwrap_or(0);
        let newest = calls.iter().map(|call| call.begin_event).max().unwrap_or(0);
        if i64::from(newest) <= told_through {
            calls.iter_mut().try_for_each(|call| self.mark(call, &[Mark::Warned]))?;
            return Ok(Finding::New);
        }
        self.store.save_bookmark(self.job.id, WARNINGS, &name, newest.into())?;
        let views: Vec<_> = calls
            .iter()
            .take(ledger_core::render::messages::LISTED_CALLS)
            .map(|call| self.call_view(call, Showing::BRIEF))
            .collect::<Result<_>>()?;
        let message = self.audience().may_repeat(&views, calls.len());
        Ok(Finding::Hold(Begun::hold(first, HoldReason::Diverged, message).into()))
    }
}
