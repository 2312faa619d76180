//! Which failures execute again.

use super::divergence::is_unclaimed;
use super::reconcile::Probed;
use super::verdict::{Caller, Step, is_seen};
use crate::model::{Action, Call, DecisionRule, EventNo, Memory, ProbeAnswer, Retry, Ruling, RunSet, Style};

/// What a starting run knows when it reviews the lineage's failures.
pub struct Review {
    /// The runs of the turn whose last run has just failed.
    pub failed_turn: RunSet,
    pub retry_failed: bool,
    /// The latest event that began a call which is neither a read nor a proven failure.
    pub last_begin_with_effect: Option<EventNo>,
}

impl Review {
    /// A retry that is due stays due, so this only ever adds one.
    pub fn retry(&self, failure: &Call, succeeded_later: bool) -> Retry {
        // One that a decision settled afterwards had let its caller go on at some point after its begin.
        let settled_later = failure.decision > Some(failure.begin_event);
        let known_since = if settled_later { Some(failure.begin_event) } else { failure.state.outcome_event() };
        if failure.state.is_denied() {
            Retry::No
        } else if self.retry_failed && !succeeded_later {
            Retry::Ordered
        } else if self.failed_turn.contains(failure.run) && !self.was_handled(known_since) {
            Retry::Due
        } else {
            Retry::No
        }
    }

    /// Drops the earlier failures that the retry supersedes too, so that a retry loop gets all its tries back.
    pub fn supersede_history(&self, failure: &mut Call) {
        let ordered = failure.state.retry() == Retry::Ordered;
        failure.history.failures.retain(|past| !ordered && self.was_handled(Some(past.outcome)));
    }

    /// A failure after which the job went on to act was handled, perhaps by a fallback that paid.
    fn was_handled(&self, known_since: Option<EventNo>) -> bool {
        self.last_begin_with_effect > known_since
    }
}

/// Whether the failure would replay, were it not due a retry.
pub fn depends_on_being_due(call: &Call, step: Step, caller: &Caller) -> bool {
    matches!(step, Step::Retry | Step::Doubt)
        && call.state.retry() == Retry::Due
        && caller.style == Style::Replay
        && !is_seen(call, caller.memory)
}

/// Whether that call, which a later run made in place of a due retry, may be a fallback that has paid.
/// Once the code has come back to it, the retry is plainly meant as well.
pub fn overtakes(later: &Call, memory: &Memory) -> bool {
    later.effect.is_write() && later.state.may_have_acted() && is_unclaimed(later, memory)
}

/// The decision by which a failure that is due executes again.
pub fn ruling(probed: Option<Probed>) -> Ruling {
    let answer = probed.map(|probed| probed.answer);
    let (action, rule, reason) = match answer {
        None => (Action::Rerun, DecisionRule::Retry, "re-run: the failure is due a retry"),
        Some(ProbeAnswer::No) => (Action::Rerun, DecisionRule::Retry, "re-run: the probe says that it did not happen"),
        Some(ProbeAnswer::Yes) => {
            (Action::Adopt, DecisionRule::Probe, "adopted: the probe says that it happened all the same")
        }
        Some(ProbeAnswer::CannotTell) => {
            (Action::Hold, DecisionRule::Probe, "held: the probe cannot tell whether it happened")
        }
    };
    let mut ruling = Ruling::new(action, rule, format!("failed, {reason}"));
    ruling.grounds.probe = answer;
    ruling
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CallState, FailureKind, RunNo, Settled, Time};

    #[test]
    fn a_failure_is_due_unless_the_job_acted_after_it() {
        let settled = Settled { at: Time(0), outcome: EventNo(5) };
        for (kind, run, last_begin, retry_failed, expected) in [
            (FailureKind::Proven, 2, 4, false, Retry::Due),
            (FailureKind::Proven, 2, 6, false, Retry::No),
            (FailureKind::Proven, 1, 4, false, Retry::No),
            (FailureKind::Unproven, 1, 6, true, Retry::Ordered),
            (FailureKind::Denied, 2, 4, true, Retry::No),
        ] {
            let failure =
                Call { run: RunNo(run), state: CallState::Failed(settled, kind, Retry::No), ..Call::default() };
            let failed_turn = RunSet::range(RunNo(2), RunNo(3));
            let review = Review { failed_turn, retry_failed, last_begin_with_effect: Some(EventNo(last_begin)) };
            assert_eq!(review.retry(&failure, false), expected, "{kind:?} {run} {last_begin}");
        }
    }
}
