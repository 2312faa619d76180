//! Keeps the lease of a run or a command from lapsing while a long tool runs.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use ledger_core::Code;
use ledger_core::model::{Key, RunStatus};
use ledger_core::protocol::{CallAttach, Envelope, RunEnd, RunUpdate};
use ledger_engine::database::Backend;

use crate::process;

pub const SECONDS: f64 = 30.0;
const RENEWALS_PER_LEASE: u32 = 3;

/// Renews until it is dropped, or its run or call is over.
pub struct Keeper {
    _stop: Sender<()>,
}

impl Keeper {
    /// `program` is the process that does the run's work, if this one is only its sidecar.
    pub(crate) fn of_run(backend: &Arc<dyn Backend>, run_id: &str, seconds: f64, program: Option<u32>) -> Self {
        let run_id = run_id.to_owned();
        let mut times_frozen = 0;
        Self::start(backend, seconds, move || {
            times_frozen = if program.is_some_and(process::is_stopped) { times_frozen + 1 } else { 0 };
            let run_id = run_id.clone();
            if times_frozen <= RENEWALS_PER_LEASE {
                return Envelope::new(RunUpdate { run_id, ..RunUpdate::default() });
            }
            // A lapse would not do: on this machine the sidecar is seen to be alive, and that outranks a lease.
            let summary = Some(format!("its program was frozen for its whole lease of {seconds} s"));
            Envelope::new(RunEnd { run_id, status: RunStatus::Crashed, summary, ..RunEnd::default() })
        })
    }

    pub(crate) fn of_call(backend: &Arc<dyn Backend>, run_id: &str, idempotency_key: Key, seconds: f64) -> Self {
        let renewal =
            CallAttach { run_id: run_id.to_owned(), idempotency_key, lease_s: Some(seconds), ..CallAttach::default() };
        Self::start(backend, seconds, move || Envelope::new(renewal.clone()))
    }

    fn start(backend: &Arc<dyn Backend>, seconds: f64, mut renewal: impl FnMut() -> Envelope + Send + 'static) -> Self {
        let (stop, stopped) = channel();
        let backend = Arc::clone(backend);
        let pause = Duration::from_secs_f64(seconds / f64::from(RENEWALS_PER_LEASE));
        std::thread::spawn(move || {
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                match backend.send(&[renewal()]).pop() {
                    Some(Err(error)) if matches!(error.code, Code::RunNotLive | Code::WrongStatus) => break,
                    Some(Err(error)) => tracing::warn!("a lease was not renewed: {}", error.message),
                    _ => {}
                }
            }
        });
        Self { _stop: stop }
    }
}
