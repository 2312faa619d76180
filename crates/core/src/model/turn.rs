//! One request of a long job, such as a chat message, with the runs that worked on it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RunNo;

/// A job that never names a turn has just one.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Turn {
    /// The caller's id for it.
    pub name: Option<String>,
    /// Its runs so far. Those of other turns may lie between them.
    pub runs: RunSet,
}

/// Runs, as ordered ranges that include both ends. A long chat is mostly one range.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunSet(Vec<(RunNo, RunNo)>);

impl RunSet {
    pub fn range(first: RunNo, last: RunNo) -> Self {
        Self(vec![(first, last)])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|(first, last)| last.0.saturating_sub(first.0) + 1).sum()
    }

    pub fn first(&self) -> RunNo {
        self.0.first().map_or(RunNo::NONE, |range| range.0)
    }

    pub fn contains(&self, run: RunNo) -> bool {
        let place = self.0.partition_point(|&(_, last)| last < run);
        self.0.get(place).is_some_and(|&(first, _)| first <= run)
    }

    pub fn add(&mut self, other: &Self) {
        let mut ranges = [&self.0[..], &other.0].concat();
        ranges.sort_unstable();
        self.0.clear();
        for (first, last) in ranges {
            match self.0.last_mut() {
                Some((_, end)) if first <= end.next() => *end = last.max(*end),
                _ => self.0.push((first, last)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adjacent_runs_become_one_range() {
        let mut set = RunSet::default();
        for (first, last) in [(7, 7), (1, 2), (3, 4), (2, 3)] {
            set.add(&RunSet::range(RunNo(first), RunNo(last)));
        }
        assert_eq!(set.0, [(RunNo(1), RunNo(4)), (RunNo(7), RunNo(7))]);
        assert_eq!((0..9).filter(|&run| set.contains(RunNo(run))).collect::<Vec<_>>(), [1, 2, 3, 4, 7]);
    }
}
