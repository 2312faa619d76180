//! The rules, as pure functions. They are given facts and the time, and touch nothing.

pub mod divergence;
pub mod finish;
pub mod reconcile;
pub mod resolve;
pub mod retry;
pub mod start;
pub mod unanswered;
pub mod verdict;
