//! What each run has asked for and seen.
//!
//! A mark stays on its call. A checkpoint copies nothing: it is a position among the marks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallNo, EventNo, RunNo, RunSet};

/// One thing that a run can know about a call.
#[derive(Debug, Clone, Copy)]
pub enum Mark {
    Asked = 1,
    /// The run has the call's present outcome.
    Seen = 2,
    Executed = 4,
    Replayed = 8,
    /// A model was told of this call and chose to go on.
    Warned = 16,
    /// A model was told that this attempt was stopped, and that asking again would run it.
    ToldOfStop = 32,
}

/// A point in a run: `epoch` counts the checkpoints taken before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    pub run: RunNo,
    pub epoch: u32,
}

/// Where a run is, and how far it remembers each earlier run.
#[derive(Debug, Clone, Default)]
pub struct Memory {
    pub now: Position,
    /// Through the checkpoint that it started from.
    pub earlier: Vec<Position>,
    /// The runs of its own turn.
    pub turn: RunSet,
    /// The runs of the turns that have succeeded.
    pub succeeded_turns: RunSet,
}

impl Memory {
    pub fn includes(&self, at: Position) -> bool {
        at.run == self.now.run
            || self.succeeded_turns.contains(at.run) && !self.turn.contains(at.run)
            || self.earlier.iter().any(|upto| upto.run == at.run && at.epoch <= upto.epoch)
    }
}

/// The failures of a call that its caller saw before it asked again. Code that replays gets them in order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct History {
    pub failures: Vec<PastFailure>,
    /// At each position, the latest of them that the run had.
    pub seen: Vec<(Position, EventNo)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PastFailure {
    pub outcome: EventNo,
    pub unproven: bool,
    /// The call inside which that attempt was made.
    pub parent: Option<CallNo>,
}

impl History {
    /// The first failure after the event `after` that the run has not had, of those met inside `parent`.
    /// One that was met inside another call is accounted for by that call's own replay.
    pub fn next(&self, memory: &Memory, after: EventNo, parent: Option<CallNo>) -> Option<PastFailure> {
        let remembered = self.seen.iter().filter(|(at, _)| memory.includes(*at));
        let after = remembered.fold(after, |latest, &(_, outcome)| latest.max(outcome));
        self.failures.iter().find(|failure| failure.outcome > after && failure.parent == parent).copied()
    }

    pub fn see(&mut self, outcome: EventNo, at: Position) {
        match self.seen.iter_mut().find(|(other, _)| *other == at) {
            Some((_, latest)) => *latest = outcome.max(*latest),
            None => self.seen.push((at, outcome)),
        }
    }
}

/// Entries of run, epoch and a set of [`Mark`]s.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Marks(Vec<(RunNo, u32, u8)>);

impl Marks {
    pub fn add(&mut self, mark: Mark, at: Position) {
        if self.made_in(mark, at.run) {
            return;
        }
        match self.0.last_mut() {
            Some((run, epoch, set)) if (*run, *epoch) == (at.run, at.epoch) => *set |= mark as u8,
            _ => self.0.push((at.run, at.epoch, mark as u8)),
        }
    }

    pub fn erase(&mut self, mark: Mark) {
        self.0.iter_mut().for_each(|(_, _, set)| *set &= !(mark as u8));
        self.0.retain(|&(_, _, set)| set != 0);
    }

    /// Keeps the latest `count` entries, of those up to that run.
    pub fn keep_latest(&mut self, count: usize, through: RunNo) {
        self.0.retain(|&(run, ..)| run <= through);
        self.0.drain(..self.0.len().saturating_sub(count));
    }

    pub fn has(&self, mark: Mark, memory: &Memory) -> bool {
        self.positions(mark).any(|at| memory.includes(at))
    }

    pub fn made_in(&self, mark: Mark, run: RunNo) -> bool {
        self.positions(mark).any(|at| at.run == run)
    }

    pub fn positions(&self, mark: Mark) -> impl Iterator<Item = Position> {
        self.0.iter().filter(move |(_, _, set)| set & mark as u8 != 0).map(|&(run, epoch, _)| Position { run, epoch })
    }
}
