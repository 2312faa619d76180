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
    /// For a call: the latest answer, and when it came.
    last: Option<(Waited, Time)>,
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
        if let (Err(error), Some((last, _))) = (&result, &self.last)
            && error.code == Code::NotFound
        {
            // It was only ever held, and has been removed: asking for it again gives its verdict.
            let gone = Waited { decided: true, status: CallStatus::Pending, lifts_at: None, ..last.clone() };
            *result = Ok(Reply::CallWait(gone.into()));
        }
        let pause = match (request, &*result) {
            (_, Ok(Reply::CallWait(call))) => self.pause_for_call(call, now)?,
            (Request::EventsFollow(op), Ok(Reply::EventsFollow(page))) if page.events.is_empty() => {
                op.cursor = Some(page.next_cursor.clone());
                if page.caught_up { LOST_WAKE_CHECK } else { Duration::ZERO }
            }
            (Request::RunStart(_), Err(error)) if error.code == Code::RunLive => LIVENESS_CHECK,
            _ => return None,
        };
        self.limit.checked_sub(waited).filter(|left| !left.is_zero()).map(|left| left.min(pause))
    }

    fn pause_for_call(&mut self, call: &Waited, now: Time) -> Option<Duration> {
        let last = self.last.replace((call.clone(), now));
        // In both cases, asking for the call again runs its probe.
        let is_worth_asking = call.status == CallStatus::InDoubt
            && last.is_some_and(|(last, then)| {
                last.status == CallStatus::Running || call.lifts_at.is_some_and(|at| then < at && at <= now)
            });
        match (call.status, call.lifts_at) {
            _ if call.decided || is_worth_asking => None,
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
