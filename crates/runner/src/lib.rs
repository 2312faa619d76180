//! Runs scripts and plans as jobs: `ledger run`, `ledger resume` and `ledger exec`.

mod exec;
mod hold;
mod job;
mod period;
mod plan;
mod rescue;
mod run;

pub use exec::ExecArgs;
pub use period::{job_meant, report_open_periods};
pub use run::{Launch, ResumeArgs, RunArgs};
