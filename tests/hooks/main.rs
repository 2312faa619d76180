//! `ledger hook`, fed the payloads that the real harnesses were seen to send, by a process that can be killed.

mod agent;
mod approvals;
mod background;
mod crashes;
mod faults;
mod fuzz;
mod install;
mod judging;
mod outcomes;
mod project;
mod quiet;
#[path = "../support/mod.rs"]
mod support;
