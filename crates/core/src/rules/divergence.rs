//! Whether a write that matches nothing may be an old one in new words.

use super::verdict::is_seen;
use crate::json::tokens::Tokens;
use crate::model::{Call, CallStatus, Digest, Effect, Mark, Memory, Retry, RunNo, ShortDigest};
use crate::policy::programs::is_shell;

/// How much of their start is compared to guess which large values are alike.
const START_BYTES: usize = 512;

/// The calls with which a new write is compared.
pub struct Family<'a> {
    pub tool: &'a str,
    pub program: Option<&'a str>,
    /// Two shell lines are compared if they share one of these, or if those of either are unknown.
    pub inner_programs: &'a [ShortDigest],
}

impl<'a> Family<'a> {
    pub fn of(call: &'a Call) -> Self {
        Self { tool: &call.tool, program: call.program.as_deref(), inner_programs: &call.inner_programs }
    }

    pub fn digest(&self) -> Digest {
        self.digest_with(self.inner_programs.iter().map(|program| &program.0[..]))
    }

    fn digest_with<'p>(&'p self, more: impl IntoIterator<Item = &'p [u8]>) -> Digest {
        let names = [self.tool.as_bytes(), self.program.unwrap_or("").as_bytes()];
        Digest::of_parts(&Vec::from_iter(names.into_iter().chain(more)))
    }

    /// The names under which its calls are listed. Those of any call that it includes meet [`Family::sought_under`].
    pub fn listed_under(&self) -> Vec<Digest> {
        self.by_program(if self.inner_programs.is_empty() { self.digest() } else { self.any_known_line() })
    }

    pub fn sought_under(&self) -> Vec<Digest> {
        let mut names = self.by_program(self.digest_with([]));
        if self.inner_programs.is_empty() && self.program.is_some_and(is_shell) {
            names.push(self.any_known_line());
        }
        names
    }

    fn any_known_line(&self) -> Digest {
        self.digest_with([&b"any"[..]])
    }

    fn by_program(&self, first: Digest) -> Vec<Digest> {
        let others = self.inner_programs.iter().map(|program| self.digest_with([&program.0[..]]));
        [first].into_iter().chain(others).collect()
    }

    fn includes(&self, call: &Call) -> bool {
        let (mine, theirs) = (self.inner_programs, &call.inner_programs);
        call.tool == self.tool
            && call.effect.is_write()
            && call.program.as_deref() == self.program
            && (mine.is_empty() || theirs.is_empty() || mine.iter().any(|program| theirs.contains(program)))
    }

    /// A call with a key is known by that, so no other write can be it in new words.
    pub fn compares(&self, call: &Call) -> bool {
        self.includes(call) && call.caller_key.is_none() && !call.always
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
    call.attempt > 0 && memory.turn.contains(call.run) && !was_corrected && !claimed && !is_gone(call) && !call.always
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
    candidates.into_iter().min_by_key(|(call, fields)| (distance(fields), call.seq))
}

/// At least 1 between calls that differ at all.
pub fn distance(fields: &[String]) -> usize {
    fields.iter().map(|field| if is_leaf(field) { 1 } else { 8 }).sum()
}

/// A guess at that, for stored arguments of which only the start and the size are at hand. Less is nearer.
pub fn rough_distance((start, bytes): (&str, u64), args: &str) -> (usize, u64) {
    let tokens = Tokens::new(&start[..start.floor_char_boundary(START_BYTES)]);
    let others = Tokens::new(&args[..args.floor_char_boundary(START_BYTES)]);
    (tokens.zip(others).filter(|(one, other)| one.text != other.text).count(), bytes.abs_diff(args.len() as u64))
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
    fn a_family_finds_every_call_that_it_includes_and_no_other() {
        let [git, curl] = ["git", "curl"].map(|program| Digest::of(program).shortened());
        let calls = [vec![], vec![git], vec![curl], vec![git, curl]].map(|inner_programs| Call {
            program: Some("sh".to_owned()),
            inner_programs,
            ..Call::default()
        });
        for (new, old) in calls.iter().flat_map(|new| calls.iter().map(move |old| (Family::of(new), old))) {
            let is_found = new.sought_under().iter().any(|name| Family::of(old).listed_under().contains(name));
            assert_eq!(is_found, new.compares(old));
        }
        assert!(!Family::of(&calls[1]).compares(&calls[2]));
    }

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
