//! Compares a write that matches nothing with the tool's earlier writes.

use super::begin::Ask;
use super::matching::STDIN;
use super::open_job::OpenJob;
use super::scan::Scan;
use super::views::Showing;
use crate::store::{CallFilter, Store};
use ledger_core::Result;
use ledger_core::model::{Call, CallNo, Digest, Divergence, Effect, Ruling, Style};
use ledger_core::protocol::{Hold, HoldReason};
use ledger_core::rules::concern::Concern;
use ledger_core::rules::divergence::{self, Family};
use ledger_core::rules::retry;

/// Among how many earlier writes the nearest is sought.
const CANDIDATES: usize = 200;
/// More fields than this are not worth naming one by one.
const MAX_FIELDS: usize = 64;

pub(super) enum Finding {
    New,
    /// New by its caller's word, after a warning or a replay.
    Proceed(Ruling),
    /// Held on account of other calls, with no row of its own.
    Hold(Hold),
    Resembles(Divergence),
}

impl OpenJob<'_> {
    pub(super) fn find_divergence(&mut self, ask: &Ask) -> Result<Finding> {
        if let Some(hold) = self.blocking_hold(ask)? {
            return Ok(Finding::Hold(hold));
        }
        if ask.begin.key.is_some() || ask.begin.always || !ask.is_write() {
            return Ok(Finding::New);
        }
        if let Some(from) = self.opaque_relative(&ask.family())? {
            return Ok(Finding::Resembles(Divergence { from, fields: vec!["*".to_owned()], is_lasting: true }));
        }
        if ask.terms.effect() == Effect::Once && ask.twins.is_some() {
            let twins =
                self.store.finished_twins(self.job.id, &ask.fingerprint.shortened(), CallNo::NONE, usize::MAX)?;
            if let Some(twin) = twins.iter().find(|twin| divergence::may_have_ignored_its_input(twin)) {
                let fields = vec![STDIN.to_owned()];
                return Ok(Finding::Resembles(Divergence { from: twin.seq, fields, is_lasting: true }));
            }
        }
        if ask.style == Style::Replay
            && let Some(divergence) = self.nearest_unclaimed(ask)?
        {
            return Ok(Finding::Resembles(divergence));
        }
        self.warn(ask)
    }

    /// The hold that a `once` call in doubt puts on the other writes of its family.
    pub(super) fn blocking_hold(&mut self, ask: &Ask) -> Result<Option<Hold>> {
        if !ask.is_write() {
            return Ok(None);
        }
        let still_blocks = |open: &mut Self, call: &mut Call| {
            open.reconsider(call)?;
            Ok(ask.family().is_blocked_by(call, open.run.no))
        };
        let Some(call) = self.concerning(Concern::Blocking, ask, 1, still_blocks)?.pop() else { return Ok(None) };
        let view = self.call_view(&call, Showing::BRIEF)?;
        Ok(Some(Hold::new(&call, HoldReason::InDoubt, self.audience().of_hold().tool_held(&view))))
    }

    /// Notes that any new write of the call's family may be that call, since they can no longer be compared.
    pub(super) fn note_opaque(&mut self, call: &Call) -> Result<()> {
        let family = Family::of(call);
        if !family.compares(call) || call.attempt == 0 {
            return Ok(());
        }
        for seq in self.lineage().opaque_calls.clone() {
            if Family::of(&self.call(seq)?).digest() == family.digest() {
                return Ok(());
            }
        }
        self.job.state.lineage.opaque_calls.push(call.seq);
        self.header_changed = true;
        Ok(())
    }

    fn opaque_relative(&mut self, family: &Family) -> Result<Option<CallNo>> {
        for seq in self.lineage().opaque_calls.clone() {
            if family.compares(&self.call(seq)?) {
                return Ok(Some(seq));
            }
        }
        Ok(None)
    }

    fn nearest_unclaimed(&mut self, ask: &Ask) -> Result<Option<Divergence>> {
        let mut nearest = None;
        // Code mostly comes back to its writes in their order, and then the earliest is enough.
        for limit in [1, CANDIDATES] {
            let calls = self.concerning(Concern::Unclaimed, ask, limit, |_, _| Ok(true))?;
            let are_all = calls.len() < limit;
            nearest = self.nearest(ask, calls)?;
            if are_all || nearest.as_ref().is_some_and(|(_, fields)| ask.is_nearest(fields)) {
                break;
            }
        }
        Ok(nearest.map(|(call, fields)| {
            let fields = if fields.len() > MAX_FIELDS { vec!["*".to_owned()] } else { fields };
            Divergence { from: call.seq, fields, is_lasting: false }
        }))
    }

    /// Whether a run since the failure has gone on without its retry, to a write that this run has not asked for.
    pub(super) fn is_overtaken(&mut self, ask: &Ask, failure: &Call) -> Result<bool> {
        let since = self.store.run(self.job.id, failure.run.next())?.map_or(CallNo::MAX, |run| run.calls_before);
        let (job, end, mut found) = (self.job.id, self.run.calls_before, false);
        if since >= end {
            return Ok(false);
        }
        let later = |after: CallNo| CallFilter {
            after: after.max(since),
            through: Some(end),
            writes: true,
            ..CallFilter::default()
        };
        let scan = Scan {
            name: Digest::of(format!("overtaking {since}")).shortened(),
            style: Style::Replay,
            fetch: |store: &mut Store, after, limit| store.calls(job, &later(after), limit),
            settled: |call: &Call| !retry::overtakes(call, &ask.memory),
            end,
        };
        self.scan(scan, |_, _| {
            found = true;
            Ok(false)
        })?;
        Ok(found)
    }
}
