//! The decisions that later begins must heed: `deny`, and `same`.

use super::OpenJob;
use super::begin::Ask;
use super::scan::Scan;
use crate::store::{CallList, ListKind, Order, Store};
use ledger_core::Result;
use ledger_core::json::canonical::within;
use ledger_core::model::*;
use ledger_core::rules::verdict::is_seen;

/// Puts the listed calls back into the job's row, from where [`OpenJob::list_standing_calls`] takes them.
pub(super) fn unlist_into(job: &mut Job, store: &mut Store) -> Result<()> {
    let lineage = &mut job.state.lineage;
    lineage.denied_calls.extend(store.listed_positions(job.id, ListKind::Denied, lineage.calls_before)?);
    lineage.loose_calls.extend(store.listed_positions(job.id, ListKind::Loose, lineage.calls_before)?);
    Ok(())
}

impl OpenJob<'_> {
    fn denied_list(&self, fingerprint: ShortDigest) -> CallList {
        CallList { job: self.job.id, kind: ListKind::Denied, name: fingerprint }
    }

    /// `name` is a tool's, or the fingerprint that a `once` call has been matched with.
    fn loose_list(&self, name: ShortDigest) -> CallList {
        CallList { job: self.job.id, kind: ListKind::Loose, name }
    }

    fn loose_list_of(&self, tool: &str) -> CallList {
        self.loose_list(Digest::of_parts(&[self.lineage().id.as_bytes(), tool.as_bytes()]).shortened())
    }

    pub(super) fn list_standing_calls(&mut self) -> Result<()> {
        let lineage = &mut self.job.state.lineage;
        let (denied, loose) = (std::mem::take(&mut lineage.denied_calls), std::mem::take(&mut lineage.loose_calls));
        self.header_changed |= !denied.is_empty() || !loose.is_empty();
        for seq in denied {
            if let Some(call) = self.store.call(self.job.id, seq)? {
                self.note_denial(&call)?;
            }
        }
        for seq in loose {
            let call = self.call(seq)?;
            self.note_loose(&call)?;
        }
        Ok(())
    }

    pub(super) fn note_denial(&mut self, call: &Call) -> Result<()> {
        self.job.state.lineage.has_denials = true;
        self.store.list_call(&self.denied_list(call.fingerprint), call.seq)
    }

    pub(super) fn note_loose(&mut self, call: &Call) -> Result<()> {
        self.job.state.lineage.has_loose = true;
        if let Some(fingerprint) = call.loosely_asked_as.filter(|_| call.effect == Effect::Once) {
            self.store.list_call(&self.loose_list(fingerprint), call.seq)?;
        }
        self.store.list_call(&self.loose_list_of(&call.tool), call.seq)
    }

    pub(super) fn denied_twin(&mut self, ask: &Ask) -> Result<Option<Call>> {
        if !self.lineage().has_denials {
            return Ok(None);
        }
        let list = self.denied_list(ask.fingerprint.shortened());
        let listed = self.store.listed_calls(&list, Order::OldestFirst, None, usize::MAX)?;
        Ok(listed.into_iter().find(|call| call.state.is_denied() && call.fingerprint == list.name))
    }

    /// A call that the decision `same` has freed in just the fields that differ.
    pub(super) fn loose_match(&mut self, ask: &Ask) -> Result<Option<Call>> {
        if !self.lineage().has_loose {
            return Ok(None);
        }
        let fingerprint = ask.fingerprint.shortened();
        // Asked for again in the very words that have just matched it, a `once` call is still that call.
        for call in self.store.listed_calls(&self.loose_list(fingerprint), Order::OldestFirst, None, usize::MAX)? {
            if call.effect == Effect::Once && call.loosely_asked_as == Some(fingerprint) && self.has_same_input(&call) {
                return Ok(Some(call));
            }
        }
        let (list, mut found) = (self.loose_list_of(&ask.begin.tool), None);
        let scan = Scan {
            name: Digest::of_parts(&[&list.name.0, &[ask.style as u8]]).shortened(),
            style: ask.style,
            fetch: |store: &mut Store, after, limit| store.listed_calls(&list, Order::OldestFirst, Some(after), limit),
            settled: |call: &Call| is_seen(call, &ask.memory),
            end: CallNo::NONE,
        };
        self.scan(scan, |open, mut call| {
            let is_loose = |field: &String| call.loose_fields.iter().any(|loose| within(field, loose));
            if !call.is_running_in(open.run.no) && open.differing_fields(ask, &call)?.iter().all(is_loose) {
                call.loosely_asked_as = Some(fingerprint);
                found = Some(call);
            }
            Ok(found.is_none())
        })?;
        if let Some(call) = found.as_ref().filter(|call| call.effect == Effect::Once) {
            self.note_loose(call)?;
        }
        Ok(found)
    }
}
