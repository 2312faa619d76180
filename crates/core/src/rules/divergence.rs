//! Whether a write that matches nothing may be an old one in new words.

use super::verdict::is_seen;
use crate::model::{Call, CallStatus, Digest, Effect, Mark, Memory, Retry, RunNo};

/// The calls with which a new write is compared.
pub struct Family<'a> {
    pub tool: &'a str,
    pub program: Option<&'a str>,
}

impl<'a> Family<'a> {
    pub fn of(call: &'a Call) -> Self {
        Self { tool: &call.tool, program: call.program.as_deref() }
    }

    pub fn digest(&self) -> Digest {
        Digest::of_parts(&[self.tool.as_bytes(), self.program.unwrap_or("").as_bytes()])
    }

    fn includes(&self, call: &Call) -> bool {
        call.tool == self.tool && call.effect.is_write() && call.program.as_deref() == self.program
    }

    /// A call with a key is known by that, so no other write can be it in new words.
    pub fn compares(&self, call: &Call) -> bool {
        self.includes(call) && call.caller_key.is_none()
    }

    /// While such a call stands, no other write of the family executes.
    pub fn is_blocked_by(&self, call: &Call, live_run: RunNo) -> bool {
        self.includes(call) && call.effect == Effect::Once && call.is_cut_off(Some(live_run))
    }
}

/// In style `replay`: this turn ran it, and the code has not come back to it.
pub fn is_unclaimed(call: &Call, memory: &Memory) -> bool {
    let may_have_acted = call.state.may_have_acted();
    let was_corrected = call.state.retry() != Retry::No && !may_have_acted;
    // A checkpoint vouches only for the outcomes that its run had.
    let claimed = call.marks.made_in(Mark::Asked, memory.now.run)
        || is_seen(call, memory)
        || !may_have_acted && call.marks.has(Mark::Asked, memory);
    call.attempt > 0 && memory.turn.contains(call.run) && !was_corrected && !claimed && !is_gone(call)
}

/// The decision `gone` holds until the code asks for the call after all.
fn is_gone(call: &Call) -> bool {
    call.gone_since.is_some_and(|since| call.marks.positions(Mark::Asked).all(|at| at.run < since))
}

/// A command that was offered no input may never read any, as the last of a `while read` loop does not.
pub fn may_have_ignored_its_input(call: &Call) -> bool {
    call.status() == CallStatus::Succeeded && call.input.is_some_and(|input| input.bytes == 0)
}

/// The candidate that differs in the fewest fields; of equals, the earliest.
pub fn nearest(candidates: Vec<(Call, Vec<String>)>) -> Option<(Call, Vec<String>)> {
    let distance = |fields: &[String]| fields.iter().map(|field| if is_leaf(field) { 1 } else { 8 }).sum::<usize>();
    candidates.into_iter().min_by_key(|(call, fields)| (distance(fields), call.seq))
}

/// A command of another length, or a value of another shape, differs in more than one field.
fn is_leaf(field: &str) -> bool {
    field != "*" && field != "argv"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CallState, FailureKind, Position, RunSet, Settled};

    #[test]
    fn neither_a_checkpoint_nor_a_due_retry_excuses_what_may_have_acted() {
        let first = Position { run: RunNo(1), epoch: 0 };
        let now = Position { run: RunNo(2), epoch: 0 };
        let failed = |kind| CallState::Failed(Settled::default(), kind, Retry::Due);
        for (state, remembered, unclaimed) in [
            (CallState::Succeeded(Settled::default()), true, true),
            (CallState::Skipped(Settled::default()), true, false),
            (CallState::Skipped(Settled::default()), false, true),
            (failed(FailureKind::Proven), false, false),
            (failed(FailureKind::Unproven), false, true),
        ] {
            let mut call = Call { state, attempt: 1, run: first.run, ..Call::default() };
            call.marks.add(Mark::Asked, first);
            let earlier = if remembered { vec![first] } else { Vec::new() };
            let memory = Memory { now, earlier, turn: RunSet::range(first.run, now.run), ..Memory::default() };
            assert_eq!(is_unclaimed(&call, &memory), unclaimed, "{:?}", call.state);
        }
    }
}
