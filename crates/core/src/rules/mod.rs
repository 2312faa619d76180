//! The rules, as pure functions. They are given facts and the time, and touch nothing.

pub mod cancellation;
pub mod concern;
pub mod credentials;
pub mod divergence;
pub mod end;
pub mod finish;
pub mod judge;
mod lost_reply;
pub mod notice;
pub mod other_jobs;
pub mod outlook;
pub mod project;
pub mod prompt;
pub mod reconcile;
pub mod recovery;
pub mod resolve;
pub mod retry;
pub mod rewind;
pub mod scope;
pub mod start;

pub mod transition;
pub mod verdict;
pub mod wait;
pub mod warning;
