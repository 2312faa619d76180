//! The one function that moves a call from state to state.

use crate::model::*;

/// What happens to a call.
#[derive(Debug, Clone)]
pub enum Change {
    /// A new attempt is cleared to execute.
    Begin {
        lease_until: Option<Time>,
    },
    AwaitApproval {
        diverged: Option<Divergence>,
        expires_at: Option<Time>,
    },
    /// The running attempt reports its end in time.
    Finish(Judgement),
    /// The latest attempt reports an end that settles nothing, after it was cut off.
    LateReport,
    /// An earlier attempt reports success while another is running.
    LateSuccess,
    /// The running attempt's command is heard from.
    Renew {
        lease_until: Time,
    },
    /// It turns out that nobody knows how it stands. A decision follows.
    Doubt(DoubtCause),
    /// A starting run has reviewed the failure.
    AllowRetry(Retry),
    /// `outcome` is the event with the outcome, for an action that finishes the call.
    Decide {
        action: Action,
        outcome: EventNo,
        approved: Option<Digest>,
    },
    /// The tool gives its attempt back before it has acted.
    Release,
    /// Its caller has gone on without it.
    SetAside,
    /// A decision is put on record that has already had its effect.
    Note,
}

/// When a change happens.
pub struct Moment<'a> {
    /// The event that records it.
    pub event: EventNo,
    pub now: Time,
    pub memory: &'a Memory,
}

pub fn transition(call: &mut Call, change: Change, at: &Moment) {
    let settled = Settled { at: at.now, outcome: at.event };
    let (approved, late_success) = (call.state.approved(), call.state.late_success());
    call.state = match (change, call.state.clone()) {
        (Change::Begin { lease_until }, _) => {
            leave_outcome(call, at.memory);
            begin_attempt(call, at);
            CallState::Running { lease_until, late_success: None }
        }
        (Change::AwaitApproval { diverged, expires_at }, _) => {
            leave_outcome(call, at.memory);
            CallState::AwaitingApproval { approved, diverged, expires_at }
        }
        (Change::Finish(judgement), _) => finish(call, judgement, at),
        (Change::LateReport, CallState::InDoubt(doubt)) => {
            CallState::InDoubt(Doubt { reported: Some(at.event), ..doubt })
        }
        (Change::LateReport, CallState::Running { .. }) => doubt(call, DoubtCause::CutOff, Some(at.event), at.now),
        (Change::LateSuccess, CallState::Running { lease_until, .. }) => {
            CallState::Running { lease_until, late_success: Some(at.event) }
        }
        (Change::Renew { lease_until }, CallState::Running { .. }) => {
            CallState::Running { lease_until: Some(lease_until), late_success }
        }
        (Change::Doubt(_), state @ CallState::InDoubt(_)) => state,
        (Change::Doubt(cause), state) => {
            leave_outcome(call, at.memory);
            match state.settled().filter(|_| state.is_unproven()) {
                Some(failure) => doubt(call, cause, Some(failure.outcome), failure.at),
                None => doubt(call, cause, None, at.now),
            }
        }
        (Change::AllowRetry(retry), CallState::Failed(settled, kind, earlier)) => {
            CallState::Failed(settled, kind, if retry > earlier { retry } else { earlier })
        }
        (Change::Decide { action, outcome, approved }, _) => {
            decide(call, action, Settled { outcome, ..settled }, approved)
        }
        (Change::Release, _) => {
            call.processes.clear();
            CallState::Pending { approved: None, released: true }
        }
        (Change::SetAside, state) => {
            if state.status() == CallStatus::Running {
                call.processes.clear();
            }
            CallState::SetAside { settled, approved }
        }
        (
            Change::LateReport | Change::LateSuccess | Change::Renew { .. } | Change::AllowRetry(_) | Change::Note,
            state,
        ) => state,
    };
}

/// A failure that the caller has seen becomes history. One that a retry supersedes does not.
fn leave_outcome(call: &mut Call, memory: &Memory) {
    if let CallState::Failed(settled, kind, retry) = call.state
        && kind != FailureKind::Denied
        && retry < Retry::Due
        && call.marks.has(Mark::Seen, memory)
        && memory.turn.contains(call.run)
    {
        call.history.failures.push(PastFailure {
            outcome: settled.outcome,
            unproven: kind == FailureKind::Unproven,
            parent: call.parent,
        });
        for position in call.marks.positions(Mark::Seen) {
            call.history.see(settled.outcome, position);
        }
    }
    if !memory.turn.contains(call.run) {
        call.history = History::default();
    }
    call.marks.erase(Mark::Seen);
}

fn begin_attempt(call: &mut Call, at: &Moment) {
    if call.downstream.spent {
        call.downstream = Downstream {
            generation: call.downstream.generation + 1,
            may_be_used: false,
            spent: false,
            ..call.downstream
        };
    }
    call.attempt += 1;
    call.started_at = at.now;
    call.input = None;
    call.loosely_asked_as = None;

    call.marks.erase(Mark::Warned);
    call.marks.erase(Mark::ToldOfStop);
    call.marks.add(Mark::Executed, at.memory.now);
}

fn finish(call: &mut Call, judgement: Judgement, at: &Moment) -> CallState {
    let settled = Settled { at: at.now, outcome: at.event };
    let state = match judgement {
        Judgement::InDoubt(cause) => {
            // The decision that led to this attempt says nothing about how it ended.
            call.decision = None;
            return doubt(call, cause, Some(at.event), at.now);
        }
        Judgement::Succeeded => succeed(call, settled),
        Judgement::Failed(Proof::Unproven) => {
            call.downstream.may_be_used = true;
            CallState::Failed(settled, FailureKind::Unproven, Retry::No)
        }
        Judgement::Failed(proof) => {
            call.downstream.spent = proof == Proof::Declined && !call.downstream.may_be_used;
            CallState::Failed(settled, FailureKind::Proven, Retry::No)
        }
    };
    call.marks.add(Mark::Seen, at.memory.now);
    state
}

fn succeed(call: &mut Call, settled: Settled) -> CallState {
    call.cut_offs = 0;
    // Whatever happens to its receipt, only `invalidate` frees the provider to act again.
    call.downstream = Downstream { may_be_used: false, spent: false, ..call.downstream };
    CallState::Succeeded(settled)
}

fn doubt(call: &mut Call, cause: DoubtCause, reported: Option<EventNo>, since: Time) -> CallState {
    // An attempt that ended in an error cannot be what kills the harness.
    call.cut_offs += u32::from(cause != DoubtCause::Unproven);
    call.downstream.may_be_used = true;
    call.downstream.spent = false;
    CallState::InDoubt(Doubt { since, cause, reported, late_success: call.state.late_success() })
}

fn decide(call: &mut Call, action: Action, settled: Settled, approved: Option<Digest>) -> CallState {
    call.marks.erase(Mark::Seen);
    call.downstream.may_be_used |= call.state.may_have_acted();
    match action {
        Action::Wait => call.state.clone(),
        Action::Hold if call.status() == CallStatus::InDoubt => call.state.clone(),
        Action::Hold => doubt(call, DoubtCause::Inconclusive, None, settled.at),
        Action::Adopt => succeed(call, settled),
        Action::Fail => CallState::Failed(settled, FailureKind::Proven, Retry::No),
        Action::Deny => CallState::Failed(settled, FailureKind::Denied, Retry::No),
        Action::Skip | Action::Same | Action::Gone => CallState::Skipped(settled),
        Action::Invalidate => {
            call.downstream.spent = call.attempt > 0;
            CallState::default()
        }
        Action::Rerun | Action::Approve | Action::Proceed => CallState::Pending { approved, released: false },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEGIN: Change = Change::Begin { lease_until: None };
    const DECLINE: Change = Change::Finish(Judgement::Failed(Proof::Declined));

    fn decision(action: Action) -> Change {
        Change::Decide { action, outcome: EventNo::NONE, approved: None }
    }

    fn memory(run: u32) -> Memory {
        let now = Position { run: RunNo(run), epoch: 0 };
        Memory { now, turn: RunSet::range(RunNo::FIRST, now.run), ..Memory::default() }
    }

    /// A call after a begin and those changes, all in the first run. The nth change is event n.
    fn after(changes: &[Change]) -> Call {
        let mut call = Call { run: RunNo::FIRST, ..Call::default() };
        for (change, event) in [BEGIN].iter().chain(changes).zip(0..) {
            transition(&mut call, change.clone(), &Moment { event: EventNo(event), now: Time(0), memory: &memory(1) });
        }
        call
    }

    #[test]
    fn the_downstream_key_changes_only_when_nothing_can_have_happened_under_it() {
        let finish = Change::Finish;
        let (lost, rerun) = (finish(Judgement::InDoubt(DoubtCause::Inconclusive)), decision(Action::Rerun));
        for (changes, generation) in [
            (vec![DECLINE], 0),
            (vec![DECLINE, BEGIN], 1),
            (vec![DECLINE, BEGIN, DECLINE, BEGIN], 2),
            (vec![finish(Judgement::Failed(Proof::Ordinary)), BEGIN], 0),
            (vec![finish(Judgement::Failed(Proof::Unproven)), rerun.clone(), BEGIN, DECLINE, BEGIN], 0),
            (vec![lost.clone(), rerun.clone(), BEGIN, DECLINE, BEGIN], 0),
            (vec![lost, decision(Action::Fail), BEGIN], 0),
            (vec![rerun, BEGIN, DECLINE, BEGIN], 0),
            (vec![Change::Release, BEGIN], 0),
            (vec![finish(Judgement::Succeeded), decision(Action::Invalidate), BEGIN], 1),
        ] {
            assert_eq!(after(&changes).downstream.generation, generation, "{changes:?}");
        }
    }

    #[test]
    fn a_failure_that_was_seen_is_history_and_a_superseded_one_is_not() {
        let call = after(&[DECLINE, BEGIN, DECLINE, Change::AllowRetry(Retry::Due), BEGIN, DECLINE, BEGIN]);
        let kept: Vec<u32> = call.history.failures.iter().map(|failure| failure.outcome.0).collect();
        assert_eq!(kept, [1, 6]);
        assert_eq!(call.history.next(&memory(1), EventNo::NONE, None), None);
        assert_eq!(call.history.next(&memory(2), EventNo::NONE, None).unwrap().outcome, EventNo(1));
        assert_eq!(call.history.next(&memory(2), EventNo(2), None).unwrap().outcome, EventNo(6));
    }

    #[test]
    fn an_attempt_is_counted_as_cut_off_once() {
        let doubt = Change::Doubt(DoubtCause::CutOff);
        assert_eq!(after(&[doubt.clone(), decision(Action::Hold), doubt, Change::LateReport]).cut_offs, 1);
    }
}
