//! Which failures execute again.

use super::reconcile::Probed;
use crate::model::{Action, Call, ProbeAnswer, Ruling, Seq};

/// What a starting run knows when it reviews the lineage's failures.
pub struct Review {
    pub follows_failed_run: bool,
    pub retry_failed: bool,
    /// The latest event that began a call which is neither a read nor a failure.
    pub last_begin_with_effect: Option<Seq>,
}

impl Review {
    /// A failure after which the job went on to act was handled, perhaps by a fallback that paid.
    pub fn is_due(&self, failure: &Call, succeeded_later: bool) -> bool {
        // One that a decision settled afterwards had let its caller go on at some point after its begin.
        let settled_later = failure.facts.decision > Some(failure.begin_event);
        let known_since = if settled_later { Some(failure.begin_event) } else { failure.outcome_event };
        let handled = self.last_begin_with_effect > known_since;
        let unhandled = (self.follows_failed_run || failure.notes.retry_due) && !handled;
        !failure.facts.denied && (unhandled || self.retry_failed && !succeeded_later)
    }
}

/// The decision by which a failure that is due executes again.
pub fn ruling(probed: Option<Probed>) -> Ruling {
    let answer = probed.map(|probed| probed.answer);
    let mut ruling = match answer {
        None => Ruling::new(Action::Rerun, "retry", "failed, re-run: the failure is due a retry"),
        Some(ProbeAnswer::No) => {
            Ruling::new(Action::Rerun, "retry", "failed, re-run: the probe says that it did not happen")
        }
        Some(ProbeAnswer::Yes) => {
            Ruling::new(Action::Adopt, "probe", "failed, adopted: the probe says that it happened all the same")
        }
        Some(ProbeAnswer::CannotTell) => {
            Ruling::new(Action::Hold, "probe", "failed, held: the probe cannot tell whether it happened")
        }
    };
    ruling.grounds.probe = answer;
    ruling
}
