//! What is announced, and when a delivery is tried again.

use crate::model::*;

const HOUR_S: f64 = 3600.0;
const DAY_S: f64 = 24.0 * HOUR_S;
/// A new destination is sent what is this recent and was not yet queued, so that a first try shows something.
pub const LOOK_BACK_S: f64 = 300.0;
/// A destination that no deliverer has named for so long is forgotten, and so is a delivery that old.
pub const FORGET_AFTER_S: f64 = 7.0 * DAY_S;
/// How often a destination is noted as still configured.
pub const HEARTBEAT_S: f64 = 60.0;
/// How long a resume gets to settle a hold by itself, before a person is told.
pub const SETTLING_S: f64 = 5.0;
const GIVE_UP_AFTER_S: f64 = 3.0 * DAY_S;

/// Of a run that has just closed.
pub fn kind_of(run: &Run) -> NoticeKind {
    match run.status {
        _ if super::recovery::cause(run, false) == Some(StopCause::Crashed) => NoticeKind::Crash,
        RunStatus::Failed => NoticeKind::Failure,
        _ => NoticeKind::End,
    }
}

/// When to try again after that attempt has failed; `None` to give up. `spread` is any number that differs by notice.
pub fn retry_at(attempt: u32, queued_at: Time, retry_after_s: Option<u32>, spread: i64, now: Time) -> Option<Time> {
    let backoff = 2_f64.powi(attempt.clamp(1, 16).cast_signed() - 1).max(retry_after_s.unwrap_or(0).into());
    let jitter = 1.0 + spread.rem_euclid(23) as f64 / 100.0;
    (now.seconds_since(queued_at) < GIVE_UP_AFTER_S).then(|| now.plus_seconds(backoff.min(HOUR_S) * jitter))
}

/// For how long a crash that nobody has resumed still counts. One with nothing stored to resume it from is most
/// often a conversation that was simply closed.
pub fn crash_counts_for_s(by: Option<RecoveredBy>) -> f64 {
    if by.is_some() { FORGET_AFTER_S } else { HOUR_S }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_double_up_to_an_hour_and_end_after_three_days() {
        let wait = |attempt, after| retry_at(attempt, Time(0), after, 0, Time(0)).unwrap().0 / 1000;
        assert_eq!([1, 2, 5, 13, u32::MAX].map(|attempt| wait(attempt, None)), [1, 2, 16, 3600, 3600]);
        assert_eq!([30, u32::MAX].map(|after| wait(1, Some(after))), [30, 3600]);
        assert_eq!(retry_at(80, Time(0), None, 0, Time(0).plus_seconds(GIVE_UP_AFTER_S)), None);
    }
}
