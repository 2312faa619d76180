//! Runs scripts and plans as jobs: `ledger run`, `ledger resume` and `ledger exec`.

mod exec;
mod job;
mod plan;
mod run;

pub use exec::ExecArgs;
pub use run::{Launch, ResumeArgs, RunArgs};
