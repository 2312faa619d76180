//! Finds the earlier writes that may hold up a new one, at a cost that does not grow with the job.
//!
//! For each [`Concern`], a run surveys the job's calls once, as far as a begin needs it to, and lists by family those
//! that the concern applies to. A call whose state changes is listed then. One that has ceased to matter leaves its
//! list when a begin next comes across it.

use std::collections::BTreeMap;

use super::OpenJob;
use super::begin::Ask;
use super::scan;
use crate::store::{CallFilter, CallList, ListKind, Order};
use ledger_core::Result;
use ledger_core::model::*;
use ledger_core::rules::concern::Concern;

/// The bookmarks that say how far each survey has got.
pub(super) const SURVEYS: &str = "survey";
const SURVEYED_ALL: u32 = u32::MAX;
const PAGE: usize = 128;

pub(super) fn order_of(concern: Concern) -> Order {
    if let Concern::Unseen(_) = concern { Order::NewestFirst } else { Order::OldestFirst }
}

impl OpenJob<'_> {
    fn concern_list(&self, name: ShortDigest) -> CallList {
        CallList { job: self.job.id, kind: ListKind::Concerns, name }
    }

    /// What a run has found out holds for that run alone.
    pub(super) fn forget_concerns(&mut self) -> Result<()> {
        self.store.remove_lists(self.job.id, ListKind::Concerns)?;
        self.store.remove_bookmarks(self.job.id, SURVEYS)
    }

    /// For a call whose state has changed, or whose outcome has turned out not to be seen.
    pub(super) fn list_concerns(&mut self, call: &Call) -> Result<()> {
        let run = self.run.no;
        let goes_well = call.is_running_in(run) || call.status().is_finished() && call.marks.made_in(Mark::Seen, run);
        if goes_well || !call.effect.is_write() || self.live_run().is_none() || call.seq <= self.lineage().calls_before
        {
            return Ok(());
        }
        let memory = self.memory();
        for concern in Concern::ALL.into_iter().filter(|concern| concern.applies_to(call, &memory)) {
            self.list_under(concern, call)?;
        }
        Ok(())
    }

    /// Takes a call that has just been marked off the lists of that concern, unless it still applies.
    pub(super) fn unlist_if_settled(&mut self, concern: Concern, call: &Call, memory: &Memory) -> Result<()> {
        let names = if concern.applies_to(call, memory) { Vec::new() } else { concern.lists_of(call) };
        names.into_iter().try_for_each(|name| self.store.unlist_call(&self.concern_list(name), call.seq))
    }

    fn list_under(&mut self, concern: Concern, call: &Call) -> Result<Vec<ShortDigest>> {
        let names = concern.lists_of(call);
        for &name in &names {
            self.store.list_call(&self.concern_list(name), call.seq)?;
        }
        Ok(names)
    }

    /// Up to `limit` of the calls in the begin's family that the concern applies to, and that are `wanted`.
    pub(super) fn concerning(
        &mut self,
        concern: Concern,
        ask: &Ask,
        limit: usize,
        mut wanted: impl FnMut(&mut Self, &mut Call) -> Result<bool>,
    ) -> Result<Vec<Call>> {
        if limit == 0 || ask.is_new_tool || !self.may_have(concern) {
            return Ok(Vec::new());
        }
        let (names, order) = (concern.lists_for(&ask.family(), ask.parent), order_of(concern));
        let mut found = BTreeMap::new();
        for list in names.iter().map(|&name| self.concern_list(name)).collect::<Vec<_>>() {
            let (mut past, mut taken, mut batch) = (None, 0, limit.min(PAGE));
            loop {
                let calls = self.store.listed_calls(&list, order, past, batch)?;
                let is_last_page = calls.len() < batch;
                for mut call in calls {
                    past = Some(call.seq);
                    if !concern.applies_to(&call, &ask.memory) {
                        self.store.unlist_call(&list, call.seq)?;
                    } else if taken < limit && wanted(self, &mut call)? {
                        taken += 1;
                        found.insert(call.seq, call);
                    }
                }
                if is_last_page || taken == limit {
                    break;
                }
                batch = (batch * 4).min(PAGE);
            }
        }
        let bookmark = self.store.bookmark(self.job.id, SURVEYS, &concern.name())?;
        let mut surveyed = bookmark;
        while found.len() < limit && surveyed != Some(SURVEYED_ALL) {
            let (calls, reached) = self.survey(concern, surveyed.map(CallNo))?;
            surveyed = Some(reached.map_or(SURVEYED_ALL, |seq| seq.0));
            for mut call in calls.into_iter().filter(|call| concern.applies_to(call, &ask.memory)) {
                let is_relative = self.list_under(concern, &call)?.iter().any(|name| names.contains(name));
                if is_relative && found.len() < limit && !found.contains_key(&call.seq) && wanted(self, &mut call)? {
                    found.insert(call.seq, call);
                }
            }
        }
        if let Some(position) = surveyed.filter(|_| surveyed != bookmark) {
            self.store.save_bookmark(self.job.id, SURVEYS, &concern.name(), position)?;
        }
        Ok(match order {
            Order::OldestFirst => found.into_values().take(limit).collect(),
            Order::NewestFirst => found.into_values().rev().take(limit).collect(),
        })
    }

    /// Keeps the survey abreast of code that replays, so that its first new write need not look at all the calls before.
    pub(super) fn survey_behind(&mut self, ask: &Ask, matched: CallNo) -> Result<()> {
        let concern = Concern::Unclaimed;
        let is_due = (matched.0 as usize).is_multiple_of(PAGE) && matched <= self.run.calls_before;
        if !is_due || ask.style != Style::Replay || !self.may_have(concern) {
            return Ok(());
        }
        let after = CallNo(self.store.bookmark(self.job.id, SURVEYS, &concern.name())?.unwrap_or(0));
        if after >= matched {
            return Ok(());
        }
        let calls =
            self.calls(CallFilter { after, through: Some(matched), writes: true, ..Default::default() }, PAGE)?;
        for call in calls.iter().filter(|call| concern.applies_to(call, &ask.memory)) {
            self.list_under(concern, call)?;
        }
        let reached = calls.last().filter(|_| calls.len() == PAGE).map_or(matched, |last| last.seq);
        self.store.save_bookmark(self.job.id, SURVEYS, &concern.name(), reached.0)
    }

    /// What the job's and the run's own rows rule out costs no search.
    fn may_have(&self, concern: Concern) -> bool {
        let counts = self.lineage().counts;
        let has_cut_off = counts.in_doubt > 0 || self.run.waits;
        match concern {
            Concern::Blocking => has_cut_off && self.job.state.effects.contains(&Effect::Once),
            Concern::Unclaimed => !self.run.opens_turn(),
            Concern::CutOff(_) => has_cut_off,
            Concern::Owed(_) => counts.pending > 0,
            Concern::Unseen(_) => !self.run.sees_all,
        }
    }

    /// The next calls of a survey that has got to `past`, and where to go on from, unless they are the last.
    fn survey(&mut self, concern: Concern, past: Option<CallNo>) -> Result<(Vec<Call>, Option<CallNo>)> {
        let writes = CallFilter { writes: true, order: order_of(concern), ..CallFilter::default() };
        let (filter, swept) = match concern {
            Concern::Unclaimed => {
                (CallFilter { after: past.unwrap_or_default(), through: Some(self.run.calls_before), ..writes }, None)
            }
            Concern::Unseen(style) => {
                let passes_closed = scan::passes_closed(self.lineage(), &self.run, style);
                let swept = if passes_closed { self.swept_through()? } else { None };
                let after = scan::start(self.lineage(), &self.run, style).max(swept.unwrap_or_default());
                (CallFilter { after, through: past.map(CallNo::previous), ..writes }, swept)
            }
            // Unfinished calls have an index, but it is not in their order, so they come in one piece.
            Concern::Blocking | Concern::CutOff(_) | Concern::Owed(_) => {
                let effect = (concern == Concern::Blocking).then_some(Effect::Once);
                return Ok((self.calls(CallFilter { unfinished: true, effect, ..writes }, usize::MAX)?, None));
            }
        };
        let mut calls = self.calls(filter, PAGE)?;
        let reached = calls.last().map(|last| last.seq).filter(|_| calls.len() == PAGE);
        if reached.is_none() && swept.is_some() {
            calls.extend(self.lingering_calls()?);
        }
        Ok((calls, reached))
    }
}
