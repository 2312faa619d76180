//! The places at which a job is killed.

use ledger_core::model::Digest;

use crate::calls::Call;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boundary {
    /// Its begin is not recorded.
    BeforeIntent,
    /// Its begin is recorded, and not answered.
    BeforeTool,
    /// Its finish is not recorded.
    AfterTool,
    /// Its finish is recorded, and not answered.
    AfterReceipt,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    /// Of the unbroken run's call with that index.
    Call(usize, Boundary),
    /// Before the `run.end` with that index, which shows up a write that follows the last call.
    RunEnd(usize),
}

impl Point {
    /// Follows "killed". `calls` are the unbroken run's.
    pub fn describe(self, calls: &[Call]) -> String {
        let (index, boundary) = match self {
            Self::Call(index, boundary) => (index, boundary),
            Self::RunEnd(0) => return "before the end of the run".to_owned(),
            Self::RunEnd(index) => return format!("before the end of run {}", index + 1),
        };
        let place = match boundary {
            Boundary::BeforeIntent => "before the intent",
            Boundary::BeforeTool => "before the tool",
            Boundary::AfterTool => "after the tool",
            Boundary::AfterReceipt => "after the receipt",
        };
        format!("{place} of call {}, {}", index + 1, calls[index].label)
    }
}

pub fn all(calls: &[Call], run_ends: usize) -> Vec<Point> {
    use Boundary::*;
    let executed = (0..calls.len()).filter(|&index| calls[index].attempt.is_some());
    let boundaries = |index| [BeforeIntent, BeforeTool, AfterTool, AfterReceipt].map(|at| Point::Call(index, at));
    executed.flat_map(boundaries).chain((0..run_ends).map(Point::RunEnd)).collect()
}

/// The same seed chooses the same points, which stay in the job's order.
pub fn sample(mut points: Vec<Point>, size: usize, seed: u64) -> Vec<Point> {
    points.sort_by_cached_key(|point| Digest::of(format!("{seed} {point:?}")).0);
    points.truncate(size);
    points.sort();
    points
}
