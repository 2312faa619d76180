//! Whether anything will resume a turn. The ledger does not know which workers are running, and says so.

use super::recovery::MAX_CLAIMS;
use crate::model::{Prospect, RecoveredBy, Run, RunStatus};
use crate::protocol::Outlook;
use crate::render::audience::Audience;
use crate::render::text::{code, counted};

/// How a turn stands.
pub struct Standing<'a> {
    pub job: &'a str,
    /// The turn's last run.
    pub run: &'a Run,
    /// That run's status as users see it.
    pub status: RunStatus,
    /// No other turn has run since.
    pub is_latest: bool,
    /// A clean start came after it.
    pub is_closed: bool,
    pub unfinished: u64,
    /// The calls that wait for a decision.
    pub holds: u64,
    /// Workers are offered it, now or after a pause.
    pub is_due: bool,
    pub claims: u32,
}

pub fn outlook(turn: &Standing, audience: &Audience) -> Outlook {
    let by_hand = match (&turn.run.turn.name, turn.run.recovered_by) {
        (_, Some(RecoveredBy::Command)) if turn.is_latest => {
            format!("run {}", code(&audience.about("resume", turn.job), 2000))
        }
        (Some(name), _) => format!("start its program again with the turn {}", code(name, 200)),
        (None, _) => "start its program again".to_owned(),
    };
    let (next, message) = match turn.run.recovered_by.filter(|_| turn.is_due) {
        _ if turn.is_closed => {
            (Prospect::Done, "A clean start has left this work behind, so nothing resumes it.".to_owned())
        }
        _ if turn.status == RunStatus::Succeeded && turn.unfinished == 0 => {
            (Prospect::Done, "The job has succeeded, so there is nothing to resume.".to_owned())
        }
        _ if turn.holds > 0 => {
            (Prospect::Decision, format!("The job still needs a decision on {}.", counted(turn.holds, "call")))
        }
        _ if turn.status == RunStatus::Running => (
            Prospect::Live,
            "The job's run is live. It learns of a decision when it next asks for the call.".to_owned(),
        ),
        Some(_) if turn.claims > 0 => {
            (Prospect::Worker, "A worker has claimed the job, and has yet to start it.".to_owned())
        }
        Some(RecoveredBy::Command) => (
            Prospect::Worker,
            format!("If `ledger watch` or a `ledger run --wait` is running, it resumes the job. If not, {by_hand}."),
        ),
        Some(RecoveredBy::Input) => (
            Prospect::Worker,
            format!("If a worker that recovers such jobs is running, it resumes this one. If not, {by_hand}."),
        ),
        None if turn.claims >= MAX_CLAIMS => {
            (Prospect::Person, format!("Workers have given up on the job after {MAX_CLAIMS} tries: {by_hand}."))
        }
        None => (Prospect::Person, format!("Nothing will resume the job by itself: {by_hand}.")),
    };
    Outlook { next, message }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_turn_that_is_due_and_can_be_started_waits_for_a_worker() {
        use {RecoveredBy::*, RunStatus::*};
        for (status, recovered_by, (unfinished, holds), is_due, expected, words) in [
            (Running, None, (1, 0), false, Prospect::Live, "is live"),
            (Crashed, Some(Command), (3, 2), true, Prospect::Decision, "2 calls"),
            (Crashed, Some(Command), (1, 0), true, Prospect::Worker, "`ledger watch`"),
            (Interrupted, Some(Input), (1, 0), true, Prospect::Worker, "a worker"),
            (Crashed, None, (1, 0), true, Prospect::Person, "start its program"),
            (Failed, Some(Command), (0, 0), false, Prospect::Person, "resume nightly`"),
            (Succeeded, Some(Command), (1, 0), false, Prospect::Person, "resume nightly`"),
            (Succeeded, None, (0, 0), false, Prospect::Done, "succeeded"),
        ] {
            let run = &Run { recovered_by, ..Run::default() };
            let (job, is_latest, is_closed) = ("nightly", true, false);
            let turn = Standing { job, run, status, is_latest, is_closed, unfinished, holds, is_due, claims: 0 };
            let Outlook { next, message } = outlook(&turn, &Audience::default());
            assert!(next == expected && message.contains(words), "{status} {recovered_by:?}: {message}");
        }
    }
}
