//! Runs scripts and plans as jobs: `ledger run`, `ledger resume`, `ledger watch` and `ledger exec`.

mod exec;
mod hold;
mod interactive;
mod job;
mod period;
mod plan;
mod preview;
mod replay_notices;
mod rescue;
mod run;
mod unnamed_file;
mod watch;
mod witness;

pub use exec::ExecArgs;
pub use period::{job_meant, report_open_periods};
pub use run::{Launch, ResumeArgs, RunArgs};
pub use watch::WatchArgs;
