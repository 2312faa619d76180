//! Writes whose answer crossed their cancellation on the way.
//!
//! The ledger counts such a result as seen, but the client has thrown it away, and may retry.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use ledger_core::model::{Digest, Key};

use super::message::Id;

/// Some clients also cancel requests that were answered long ago, whenever a turn is aborted.
const CROSSING: Duration = Duration::from_secs(30);

struct Answered {
    id: Id,
    identity: Digest,
    key: Key,
    at: Instant,
}

#[derive(Default)]
pub struct Crossed {
    /// Oldest first.
    recent: VecDeque<Answered>,
    missed: HashMap<Digest, Key>,
}

impl Crossed {
    pub fn note_answer(&mut self, id: Id, identity: Digest, key: Key) {
        self.recent.drain(..self.recent.partition_point(|answered| answered.at.elapsed() > CROSSING));
        self.recent.push_back(Answered { id, identity, key, at: Instant::now() });
    }

    pub fn note_cancellation(&mut self, id: Id) {
        let answered = self.recent.iter().rfind(|answered| answered.id == id && answered.at.elapsed() <= CROSSING);
        self.missed.extend(answered.map(|answered| (answered.identity, answered.key)));
    }

    pub fn missed(&self, identity: Digest) -> Option<Key> {
        self.missed.get(&identity).copied()
    }

    pub fn forget(&mut self, identity: Digest) {
        self.missed.remove(&identity);
    }

    pub fn has_missed(&self) -> bool {
        !self.missed.is_empty()
    }
}
