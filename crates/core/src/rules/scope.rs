//! How far and for how long a `once` or keyed call is remembered.

use super::verdict::is_seen;
use crate::model::*;
use crate::policy::Terms;

/// The twins that still stand for a begin. One that is unfinished, or that the caller has not seen, always does.
pub fn remembered(mut twins: Vec<Call>, terms: &Terms, run: &Run, memory: &Memory, now: Time) -> Vec<Call> {
    if terms.ttl.is_none() && terms.scope != Some(Scope::Turn) {
        return twins;
    }
    let newest = twins.iter().map(|call| call.seq).max();
    twins.retain(|call| {
        let is_done = matches!(call.state, CallState::Succeeded(_) | CallState::Skipped(_));
        let was_replayed =
            call.run != run.no && memory.turn.contains(call.run) && call.marks.made_in(Mark::Replayed, run.no);
        let has_ended = terms.scope == Some(Scope::Turn)
            && !memory.turn.contains(call.run)
            && !call.marks.made_in(Mark::Replayed, run.no)
            || has_expired(call, terms, was_replayed.then_some(run.started_at), now);
        !(is_done && is_seen(call, memory) && (has_ended || Some(call.seq) != newest))
    });
    twins
}

/// A resume that goes over the same ground starts the clock again, at `resumed_at`. Otherwise the time that the job
/// was down would make it repeat a write that it had only been given the receipt of.
pub fn has_expired(call: &Call, terms: &Terms, resumed_at: Option<Time>, now: Time) -> bool {
    let since =
        call.state.settled().map(|settled| resumed_at.map_or(settled.at, |resumed_at| resumed_at.max(settled.at)));
    since.zip(terms.ttl).is_some_and(|(since, ttl)| now >= since.plus_seconds(ttl.seconds()))
}

/// What the call that last executed under a ledger-wide key means for another that asks for it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sharing {
    /// The other may execute, and if so under this downstream key.
    Free(Option<Downstream>),
    Replay,
    Hold,
}

/// `is_alive` says that its command is still at work, whatever was decided about it.
pub fn sharing(owner: &Call, is_alive: bool, has_expired: bool) -> Sharing {
    match owner.state {
        CallState::Succeeded(_) | CallState::Skipped(_) if has_expired => Sharing::Free(None),
        CallState::Succeeded(_) | CallState::Skipped(_) => Sharing::Replay,
        _ if is_alive || owner.state.may_have_acted() => Sharing::Hold,
        _ => Sharing::Free(Some(Downstream { base: owner.downstream.base.or(Some(owner.key)), ..owner.downstream })),
    }
}

pub fn made_elsewhere(job: &str, owner: &Call) -> Ruling {
    let reason = format!("set aside: job {job} has made it, as call {}", owner.key.short());
    Ruling::new(Action::Skip, DecisionRule::Scope, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_retries_a_shared_call_passes_on_the_first_ones_key() {
        let first = Call { key: Digest::of("first"), ..Call::default() };
        let Sharing::Free(Some(downstream)) = sharing(&first, false, false) else { panic!() };
        let second = Call { key: Digest::of("second"), downstream, ..Call::default() };
        assert_eq!(second.downstream_key(), first.downstream_key());
        assert_eq!(sharing(&second, false, false), Sharing::Free(Some(downstream)));
        assert_eq!(sharing(&first, true, false), Sharing::Hold);
    }

    #[test]
    fn a_ttl_ends_only_the_memory_of_a_seen_success() {
        let terms = Terms { ttl: "1s".parse().ok(), ..Terms::default() };
        let run = Run { no: RunNo::FIRST, ..Run::default() };
        let memory = Memory { now: run.position(), ..Memory::default() };
        for (state, seen, stands) in [
            (CallState::Succeeded(Settled::default()), true, false),
            (CallState::Succeeded(Settled::default()), false, true),
            (CallState::InDoubt(Doubt::default()), true, true),
        ] {
            let mut call = Call { state, ..Call::default() };
            if seen {
                call.marks.add(Mark::Seen, run.position());
            }
            assert_eq!(remembered(vec![call], &terms, &run, &memory, Time(1000)).len(), usize::from(stands));
        }
    }
}
