//! Which equal call counts, where one piece of work is spread over several jobs.

use super::verdict;
use crate::model::*;

/// Who has a job's live run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Holder {
    Nobody,
    Caller,
    Another,
}

/// Why a write must not be begun as a new call. The first is the weightiest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    CutOff,
    HasReceipt,
    Unproven,
    Owed,
    /// Its replay promised that the same call would run, and only its own job knows of that promise.
    Replayed,
}

/// How an equal call bears on a write of that `effect`. `status` is the call's as users see it.
///
/// `memory` is that of the run in which the write would be begun. Another caller's job counts only where
/// a second execution would be unsafe: that caller's ordinary writes are its own.
pub fn precedence(
    call: &Call,
    status: CallStatus,
    effect: Effect,
    holder: Holder,
    memory: &Memory,
) -> Option<Precedence> {
    let once = effect == Effect::Once;
    match call.state {
        _ if status == CallStatus::InDoubt => Some(Precedence::CutOff),
        CallState::Running { .. } if once || call.is_cut_off(Some(memory.now.run)) && holder != Holder::Another => {
            Some(Precedence::CutOff)
        }
        CallState::Succeeded(_) | CallState::Skipped(_) if once => Some(Precedence::HasReceipt),
        CallState::Failed(_, FailureKind::Unproven, retry) if retry != Retry::Ordered => Some(Precedence::Unproven),
        _ if holder == Holder::Another => None,
        CallState::Pending { .. } => Some(Precedence::Owed),
        CallState::Succeeded(_) | CallState::Skipped(_) => {
            if verdict::answers_again(call, effect, Style::Continue, memory) {
                Some(Precedence::HasReceipt)
            } else {
                call.marks.made_in(Mark::Replayed, memory.now.run).then_some(Precedence::Replayed)
            }
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_callers_job_counts_only_where_a_second_execution_is_unsafe() {
        use Precedence::*;
        let memory = Memory { now: Position { run: RunNo(2), epoch: 0 }, ..Memory::default() };
        let failed = |kind| CallState::Failed(Settled::default(), kind, Retry::No);
        for (state, free, taken, taken_once) in [
            (CallState::InDoubt(Doubt::default()), Some(CutOff), Some(CutOff), Some(CutOff)),
            (CallState::Running { lease_until: None, late_success: None }, Some(CutOff), None, Some(CutOff)),
            (CallState::Succeeded(Settled::default()), Some(HasReceipt), None, Some(HasReceipt)),
            (failed(FailureKind::Unproven), Some(Unproven), Some(Unproven), Some(Unproven)),
            (failed(FailureKind::Proven), None, None, None),
            (CallState::Pending { approved: None, released: false }, Some(Owed), None, None),
        ] {
            let call = Call { state, run: RunNo(1), ..Call::default() };
            let found =
                [(Effect::Write, Holder::Nobody), (Effect::Write, Holder::Another), (Effect::Once, Holder::Another)]
                    .map(|(effect, holder)| precedence(&call, call.status(), effect, holder, &memory));
            assert_eq!(found, [free, taken, taken_once], "{:?}", call.state);
        }
    }

    #[test]
    fn a_receipt_that_was_seen_does_not_count() {
        let seen = Position { run: RunNo(1), epoch: 0 };
        let mut call = Call { state: CallState::Succeeded(Settled::default()), ..Call::default() };
        call.marks.add(Mark::Seen, seen);
        let memory = Memory { now: Position { run: RunNo(2), epoch: 0 }, earlier: vec![seen], ..Memory::default() };
        assert_eq!(precedence(&call, call.status(), Effect::Write, Holder::Nobody, &memory), None);
    }
}
