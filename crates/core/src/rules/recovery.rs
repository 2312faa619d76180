//! When a turn that has stopped may be resumed with nobody at hand.

use super::start::fruitless_runs;
use crate::model::*;

/// After so many claims with no new run, only a person or a new decision resumes it.
pub const MAX_CLAIMS: u32 = 5;
/// How long the first claim keeps other workers off. Each further one lasts twice as long.
const CLAIM_S: f64 = 15.0;
const MAX_BACKOFF_S: f64 = 300.0;

/// Whether the call stays as it is until somebody decides it.
pub fn is_hold(status: CallStatus, effect: Effect) -> bool {
    status == CallStatus::AwaitingApproval || status == CallStatus::InDoubt && effect.is_write()
}

/// Why the run's turn is to be recovered. One that a person stopped, or that simply failed, is not.
pub fn cause(run: &Run, had_hold: bool) -> Option<StopCause> {
    let was_killed = run.failure.as_ref().is_some_and(|failure| failure.class == FailureClass::System);
    match run.status {
        RunStatus::Running | RunStatus::Succeeded => None,
        _ if had_hold && run.status != RunStatus::Crashed && !was_killed => Some(StopCause::Held),
        RunStatus::Interrupted => None,
        RunStatus::Failed if !was_killed => None,
        RunStatus::Failed | RunStatus::Crashed => Some(StopCause::Crashed),
    }
}

/// When to resume it; `None` until a decision is made. `holds` has, for each hold, when it may lift by itself.
pub fn due_at(run: &Run, cause: StopCause, holds: &[Option<Time>], now: Time) -> Option<Time> {
    let backoff = (2_f64.powi(fruitless_runs(run).min(16).cast_signed()) - 1.0).min(MAX_BACKOFF_S);
    let earliest = run.ended_at.unwrap_or(now).plus_seconds(backoff).max(now);
    match cause {
        // Only a resume asks the probes, and tells what the crash has left in doubt.
        StopCause::Crashed => Some(earliest),
        StopCause::Held => holds.iter().try_fold(earliest, |latest, lifts_at| Some(latest.max((*lifts_at)?))),
    }
}

/// When it is due again if the nth claim starts no run.
pub fn due_after_claim(claims: u32, now: Time) -> Option<Time> {
    (claims < MAX_CLAIMS).then(|| now.plus_seconds(CLAIM_S * f64::from(1 << claims.saturating_sub(1))))
}

/// Whether a run that is not live may be recorded as crashed before anyone resumes it. A plain HTTP caller or a
/// harness's hooks may let the lease lapse during a long tool and still come back, so those are left alone.
pub fn may_sweep(run: &Run, owner: Liveness, spare_leases: bool) -> bool {
    let renews_its_lease = run.recovered_by.is_some() || run.owner.is_some() && run.style == Style::Replay;
    owner == Liveness::Dead || renews_its_lease && !spare_leases
}

pub fn has_expired(call: &Call, now: Time) -> bool {
    call.state.approval_expires_at().is_some_and(|expires_at| now >= expires_at)
}

pub fn expiry() -> Ruling {
    Ruling::new(Action::Deny, DecisionRule::ApprovalTtl, "denied: nobody approved it within the rule's approval_ttl")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ended(status: RunStatus, fruitless_before: u32) -> Run {
        let turn = Turn { runs: RunSet::range(RunNo(1), RunNo(9)), ..Turn::default() };
        Run { no: RunNo(9), turn, status, fruitless_before, ended_at: Some(Time(0)), ..Run::default() }
    }

    #[test]
    fn only_a_crash_or_a_hold_is_recovered() {
        use RunStatus::*;
        for (status, had_hold, expected) in [
            (Crashed, true, Some(StopCause::Crashed)),
            (Interrupted, true, Some(StopCause::Held)),
            (Failed, true, Some(StopCause::Held)),
            (Interrupted, false, None),
            (Failed, false, None),
            (Succeeded, true, None),
        ] {
            assert_eq!(cause(&ended(status, 0), had_hold), expected, "{status}");
        }
    }

    #[test]
    fn a_hold_waits_for_its_decision_and_repeated_crashes_back_off() {
        let due = |run, cause, holds: &[_]| due_at(&run, cause, holds, Time(0)).map(|at| at.0);
        assert_eq!(due(ended(RunStatus::Interrupted, 0), StopCause::Held, &[]), Some(0));
        assert_eq!(due(ended(RunStatus::Interrupted, 0), StopCause::Held, &[Some(Time(7))]), Some(7));
        assert_eq!(due(ended(RunStatus::Interrupted, 0), StopCause::Held, &[Some(Time(7)), None]), None);
        assert_eq!(due(ended(RunStatus::Crashed, 2), StopCause::Crashed, &[None]), Some(7000));
        assert_eq!(due(ended(RunStatus::Crashed, 99), StopCause::Crashed, &[]), Some(300_000));
        assert_eq!(
            [1, 4, 5].map(|claims| due_after_claim(claims, Time(0))),
            [Some(Time(15_000)), Some(Time(120_000)), None]
        );
    }
}
