//! Whether the client has the results that it was sent.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ledger_core::model::Digest;
use ledger_core::rules::cancellation::{SHORTEST_TIMEOUT, may_be_retry};

use super::flight::Attempt;
use super::message::{Id, ToolCall};

/// Some clients also cancel requests that were answered long ago, whenever a turn is aborted.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// A request that comes after a result shows that the client has it.
#[derive(Default)]
pub enum Acknowledgement {
    #[default]
    NoneDue,
    Unsent,
    Sent(Instant),
}

impl Acknowledgement {
    /// A result is about to be sent.
    pub fn expect(&mut self) {
        *self = Self::Unsent;
    }

    pub fn sending(&mut self, now: Instant) {
        if matches!(self, Self::Unsent) {
            *self = Self::Sent(now);
        }
    }

    /// Whether a request of that time is the first to come after every result so far.
    pub fn is_given_by(&mut self, arrived: Instant) -> bool {
        let given = matches!(*self, Self::Sent(at) if at <= arrived);
        if given {
            *self = Self::NoneDue;
        }
        given
    }
}

/// The writes whose results were sent a moment ago, oldest first.
/// A client throws one away if it has just cancelled the request.
#[derive(Default)]
pub struct RecentResults(VecDeque<(Instant, Id, Attempt)>);

impl RecentResults {
    pub fn add(&mut self, request: Id, attempt: Attempt, now: Instant) {
        self.expire(now);
        self.0.push_back((now, request, attempt));
    }

    /// The attempt that last answered that request.
    pub fn take(&mut self, request: Id, now: Instant) -> Option<Attempt> {
        self.expire(now);
        let index = self.0.iter().rposition(|(_, id, _)| *id == request)?;
        self.0.remove(index).map(|(.., attempt)| attempt)
    }

    fn expire(&mut self, now: Instant) {
        self.0.drain(..self.0.partition_point(|(at, ..)| now.duration_since(*at) > KEPT_FOR));
    }
}

/// The results of slow writes, until the client goes on to another call. It may have timed out without saying so.
pub struct SlowResults {
    sent: Vec<SlowResult>,
    /// How long the client is known to wait for an answer, or else to cancel.
    pub patience: Duration,
    /// The write that was last taken for a retry, and how long its first attempt took.
    doubted: Option<(Digest, Duration)>,
}

struct SlowResult {
    identity: Digest,
    attempt: Attempt,
    took: Duration,
    at: Instant,
}

impl Default for SlowResults {
    fn default() -> Self {
        Self { sent: Vec::new(), patience: SHORTEST_TIMEOUT, doubted: None }
    }
}

impl SlowResults {
    pub fn add(&mut self, identity: Digest, attempt: &Attempt, asked: Instant, at: Instant) {
        let took = at.duration_since(asked);
        if took > self.patience {
            self.sent.push(SlowResult { identity, attempt: attempt.clone(), took, at });
        }
    }

    /// The attempt of which that call may be a retry.
    pub fn retried_by(&mut self, call: &ToolCall, identity: Digest, client: &str) -> Option<Attempt> {
        // It insists, so it did have that answer.
        if let Some((_, took)) = self.doubted.take().filter(|(doubted, _)| *doubted == identity) {
            self.patience = self.patience.max(took);
        }
        let Some(index) = self.sent.iter().position(|result| result.identity == identity) else {
            self.sent.retain(|result| result.at > call.arrived);
            return None;
        };
        let SlowResult { attempt, took, at, .. } = self.sent.remove(index);
        // A call that crossed the answer is no reaction to it.
        let since_answer = call.arrived.checked_duration_since(at).unwrap_or(Duration::MAX);
        may_be_retry(client, took, self.patience, since_answer).then(|| {
            self.doubted = Some((identity, took));
            attempt
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_crossed_a_result_does_not_acknowledge_it() {
        let (mut due, start, moment) = (Acknowledgement::default(), Instant::now(), Duration::from_millis(1));
        due.expect();
        assert!(!due.is_given_by(start));
        due.sending(start + moment);
        assert_eq!([0, 2, 3].map(|moments| due.is_given_by(start + moments * moment)), [false, true, false]);
    }

    #[test]
    fn only_a_prompt_cancellation_finds_its_result() {
        let (mut recent, start) = (RecentResults::default(), Instant::now());
        for (id, number) in [("1", 1), ("2", 2), ("1", 3)] {
            recent.add(Id::of(id), Attempt { number, ..Attempt::default() }, start);
        }
        assert_eq!(recent.take(Id::of("1"), start + KEPT_FOR).map(|attempt| attempt.number), Some(3));
        assert!(recent.take(Id::of("2"), start + 2 * KEPT_FOR).is_none());
    }
}
