//! Picks the earlier write that a begin is most like, without reading all their arguments.

use super::OpenJob;
use super::begin::Ask;
use ledger_core::Result;
use ledger_core::model::Call;
use ledger_core::rules::divergence;

/// How much of the candidates' arguments is compared in full, once [`LEAST_COMPARED`] of them have been.
const COMPARED_BYTES: u64 = 256 * 1024;
const LEAST_COMPARED: usize = 3;

impl Ask<'_> {
    /// Whether no call can be nearer than one that differs in those fields. Only a twin differs in none.
    pub(super) fn is_nearest(&self, fields: &[String]) -> bool {
        divergence::distance(fields) <= usize::from(self.twins.is_none())
    }
}

impl OpenJob<'_> {
    /// Of those calls, which are oldest first, the one most like the begin, with the fields in which they differ.
    pub(super) fn nearest(&mut self, ask: &Ask, calls: Vec<Call>) -> Result<Option<(Call, Vec<String>)>> {
        let mut sized = Vec::new();
        for call in calls {
            let payload = self.store.event(self.job.id, call.args_event)?.and_then(|event| event.payload);
            sized.push((payload.unwrap_or_default(), call));
        }
        if sized.iter().map(|(payload, _)| payload.bytes).sum::<u64>() > COMPARED_BYTES {
            sized.sort_by_cached_key(|(payload, _)| match &payload.text {
                Some(start) => divergence::rough_distance((start, payload.bytes), ask.args.text()),
                None => (usize::MAX, 0),
            });
        }
        let (mut candidates, mut bytes) = (Vec::new(), 0);
        for (payload, call) in sized {
            bytes += payload.bytes;
            if bytes > COMPARED_BYTES && candidates.len() >= LEAST_COMPARED {
                break;
            }
            let fields = self.differing_fields(ask, &call)?;
            let is_nearest = ask.is_nearest(&fields);
            candidates.push((call, fields));
            if is_nearest {
                break;
            }
        }
        Ok(divergence::nearest(candidates))
    }
}
