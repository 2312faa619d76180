//! The three requests that wait: what each waits for, and when its wait is over.
//!
//! An operation itself always answers at once. Whoever waits asks it again, outside any transaction.

use std::time::Duration;

use crate::model::*;
use crate::protocol::{Reply, Request, Waited};
use crate::{Code, Result};

/// For a start with `if_live: "wait"` that names no `wait_ms`.
pub const DEFAULT_START_WAIT_MS: u32 = 600_000;
/// No commit tells of a process that dies or of a lease that lapses.
const LIVENESS_CHECK: Duration = Duration::from_secs(1);
/// A writer can be killed between its commit and waking the waiters.
const LOST_WAKE_CHECK: Duration = Duration::from_secs(10);
/// For a time that has passed by this machine's clock, but not yet by the ledger's.
const CLOCK_SKEW_CHECK: Duration = Duration::from_millis(250);
/// Asking for another job's call runs no probe, so a loop that waits and asks must not spin.
const SHORTEST_PROBE_WAIT: Duration = Duration::from_secs(1);

impl Waited {
    pub fn of(status: CallStatus, decision: Option<Decision>, lifts_at: Option<Time>, now: Time) -> Self {
        let has_lifted = lifts_at.is_some_and(|at| at <= now);
        let has_expired = has_lifted && status == CallStatus::AwaitingApproval;
        let decided = status.is_finished() || status == CallStatus::Pending || has_expired;
        Self { decided, ask_again: decided || has_lifted, status, decision, lifts_at }
    }

    /// Of a call that was only ever held, and that a decision has removed.
    pub fn removed() -> Self {
        Self::of(CallStatus::Pending, None, None, Time::default())
    }
}

/// A kind of change that can be waited for. Some calls and jobs share one, which costs only a needless look.
///
/// Processes of different releases exchange these numbers, so they must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic(pub u32);

impl Topic {
    pub const ANY_EVENT: Self = Self(0);

    fn new(kind: u8, digest: &[u8]) -> Self {
        Self(u32::from_be_bytes([0, kind, digest[0], digest[1]]))
    }

    pub fn event_type(kind: EventType) -> Self {
        Self::new(1, &Digest::of(<&str>::from(kind)).0)
    }

    pub fn event_of_job(job: &str) -> Self {
        Self::new(2, &Digest::of(job).0)
    }

    pub fn end_of_run(job: &str) -> Self {
        Self::new(3, &Digest::of(job).0)
    }

    /// The call has changed, or is gone.
    pub fn call(key: &Key) -> Self {
        Self::new(4, &key.0)
    }

    fn call_with_prefix(prefix: &str) -> Self {
        let start = prefix.get(..4).and_then(|digits| u16::from_str_radix(digits, 16).ok());
        start.map_or(Self::ANY_EVENT, |start| Self::new(4, &start.to_be_bytes()))
    }
}

/// One request's wait.
#[derive(Debug)]
pub struct Wait {
    limit: Duration,
    pub topics: Vec<Topic>,
    /// For a call: the latest answer.
    last: Option<Waited>,
}

impl Wait {
    /// Takes the wait out of a request that asks for one, so that it is answered at once from now on.
    pub fn take_from(request: &mut Request) -> Option<Self> {
        let wait = Self::of(request)?;
        set_wait(request, Duration::ZERO);
        Some(wait)
    }

    pub fn of(request: &Request) -> Option<Self> {
        let (wait_ms, mut topics) = match request {
            Request::CallWait(op) => (op.wait_ms, vec![Topic::call_with_prefix(&op.idempotency_key)]),
            Request::EventsFollow(op) => match &op.job {
                Some(job) => (op.wait_ms, vec![Topic::event_of_job(job)]),
                None if op.types.is_empty() => (op.wait_ms, vec![Topic::ANY_EVENT]),
                None => (op.wait_ms, op.types.iter().copied().map(Topic::event_type).collect()),
            },
            Request::RunStart(op) if op.if_live == IfLive::Wait => {
                (op.wait_ms.unwrap_or(DEFAULT_START_WAIT_MS), vec![Topic::end_of_run(&op.job)])
            }
            _ => return None,
        };
        topics.sort_unstable();
        topics.dedup();
        (wait_ms > 0).then(|| Self { limit: Duration::from_millis(wait_ms.into()), topics, last: None })
    }

    pub fn shorten_to(&mut self, limit: Duration) {
        self.limit = self.limit.min(limit);
    }

    /// How long to sleep, unless woken, before asking again. `None` if `result` is the answer.
    pub fn next_pause(
        &mut self,
        request: &mut Request,
        result: &mut Result<Reply>,
        waited: Duration,
        now: Time,
    ) -> Option<Duration> {
        if let (Err(error), Some(last)) = (&result, &self.last)
            && error.code == Code::NotFound
        {
            // It was only ever held, and has been removed: asking for it again gives its verdict.
            let gone = Waited { decision: last.decision.clone(), ..Waited::removed() };
            *result = Ok(Reply::CallWait(gone.into()));
        }
        let pause = match (request, result) {
            (_, Ok(Reply::CallWait(call))) => self.pause_for_call(call, waited, now)?,
            (Request::EventsFollow(op), Ok(Reply::EventsFollow(page))) if page.events.is_empty() => {
                op.cursor = Some(page.next_cursor.clone());
                if page.caught_up { LOST_WAKE_CHECK } else { Duration::ZERO }
            }
            (Request::RunStart(_), Err(error)) if error.code == Code::RunLive => LIVENESS_CHECK,
            _ => return None,
        };
        self.limit.checked_sub(waited).filter(|left| !left.is_zero()).map(|left| left.min(pause))
    }

    fn pause_for_call(&mut self, call: &mut Waited, waited: Duration, now: Time) -> Option<Duration> {
        let was_running = self.last.replace(call.clone()).is_some_and(|last| last.status == CallStatus::Running);
        // Its probe has not been asked yet.
        let fell_in_doubt = was_running && call.status == CallStatus::InDoubt;
        call.ask_again |= call.decided || fell_in_doubt;
        match (call.status, call.lifts_at) {
            _ if call.decided || fell_in_doubt => None,
            _ if call.ask_again => SHORTEST_PROBE_WAIT.checked_sub(waited),
            (CallStatus::Running, _) => Some(LIVENESS_CHECK),
            (_, Some(at)) if now < at => Some(LOST_WAKE_CHECK.min(Duration::from_millis(at.0.abs_diff(now.0)))),
            (CallStatus::AwaitingApproval, Some(_)) => Some(CLOCK_SKEW_CHECK),
            _ => Some(LOST_WAKE_CHECK),
        }
    }
}

/// Asks whoever gets the request to wait for that long.
pub fn set_wait(request: &mut Request, wait: Duration) {
    let wait_ms = wait.as_micros().div_ceil(1000).try_into().unwrap_or(u32::MAX);
    match request {
        Request::CallWait(op) => op.wait_ms = wait_ms,
        Request::EventsFollow(op) => op.wait_ms = wait_ms,
        Request::RunStart(op) => op.wait_ms = Some(wait_ms),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_worth_asking_for_once_that_would_settle_it_or_run_its_probe() {
        use CallStatus::*;
        for (before, status, lifts_at, ask_again, ends) in [
            (InDoubt, InDoubt, None, false, false),
            (InDoubt, InDoubt, Some(Time(9)), false, false),
            (InDoubt, InDoubt, Some(Time(1)), true, true),
            (InDoubt, Pending, None, true, true),
            (Running, InDoubt, None, true, true),
            (AwaitingApproval, AwaitingApproval, Some(Time(1)), true, true),
            (AwaitingApproval, Running, None, false, false),
        ] {
            let last = Some(Waited::of(before, None, lifts_at, Time(5)));
            let mut wait = Wait { limit: Duration::MAX, topics: Vec::new(), last };
            let mut call = Waited::of(status, None, lifts_at, Time(5));
            let pause = wait.pause_for_call(&mut call, 2 * SHORTEST_PROBE_WAIT, Time(5));
            assert_eq!((call.ask_again, pause.is_none()), (ask_again, ends), "{before} {status} {lifts_at:?}");
        }
    }
}
