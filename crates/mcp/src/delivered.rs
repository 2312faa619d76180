//! Whether the client has the results that it was sent.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::flight::Attempt;
use super::message::Id;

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
