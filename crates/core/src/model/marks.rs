//! What each run has asked for and seen.
//!
//! A mark stays on its call. A checkpoint copies nothing: it is a position among the marks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RunNo;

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
    pub earlier: Vec<Position>,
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

    pub fn has(&self, mark: Mark, memory: &Memory) -> bool {
        let remembered = |at: Position| memory.earlier.iter().any(|upto| upto.run == at.run && at.epoch <= upto.epoch);
        self.positions(mark).any(|at| at.run == memory.now.run || remembered(at))
    }

    pub fn made_in(&self, mark: Mark, run: RunNo) -> bool {
        self.positions(mark).any(|at| at.run == run)
    }

    pub fn positions(&self, mark: Mark) -> impl Iterator<Item = Position> {
        self.0.iter().filter(move |(_, _, set)| set & mark as u8 != 0).map(|&(run, epoch, _)| Position { run, epoch })
    }
}
