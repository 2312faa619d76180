//! Runs that this process meant to end while the ledger could not record it.
//!
//! Their owner lives on, so without this a job would stay locked after the disk or the server is back.

use parking_lot::Mutex;

use super::Client;
use ledger_core::model::RunStatus;
use ledger_core::protocol::{Request, RunEnd};
use ledger_core::{Code, Error, Result};

/// Each job with its run. For the whole process, which may open the ledger anew.
static UNENDED: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

fn is_the_stores(error: &Error) -> bool {
    error.code.is_retryable() || matches!(error.code, Code::DiskFull | Code::Io | Code::ReadOnly)
}

impl Client {
    /// Also stops renewing the run's lease.
    pub(crate) fn note_if_unended(&self, request: &Request, error: &Error) {
        let ends = matches!(request, Request::RunEnd(_) | Request::RunInterrupt(_)) && is_the_stores(error);
        let own = request.run_id().filter(|_| ends).and_then(|run_id| self.runs.lock().remove_entry(run_id));
        UNENDED.lock().extend(own.map(|(run_id, run)| (run.job, run_id)));
    }

    pub(crate) fn end_unended_runs(&self, job: &str) -> Result<()> {
        let runs = UNENDED.lock().clone();
        for (_, run_id) in runs.into_iter().filter(|(of_job, _)| of_job == job) {
            match self.call(RunEnd { run_id: run_id.clone(), status: RunStatus::Crashed, ..RunEnd::default() }) {
                Err(error) if is_the_stores(&error) => return Err(error),
                // It belongs to another ledger.
                Err(error) if error.code == Code::NotFound => {}
                _ => UNENDED.lock().retain(|(_, other)| *other != run_id),
            }
        }
        Ok(())
    }
}
