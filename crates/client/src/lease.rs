//! Keeps the lease of a run or a command from lapsing while a long tool runs.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use ledger_core::Code;
use ledger_core::model::Key;
use ledger_core::protocol::{CallAttach, Envelope, RunUpdate};
use ledger_engine::database::Backend;

pub const SECONDS: f64 = 30.0;

/// Renews until it is dropped, or its run or call is over.
pub struct Keeper {
    _stop: Sender<()>,
}

impl Keeper {
    pub(crate) fn of_run(backend: &Arc<dyn Backend>, run_id: &str, seconds: f64) -> Self {
        Self::start(backend, Envelope::new(RunUpdate { run_id: run_id.to_owned(), ..RunUpdate::default() }), seconds)
    }

    pub(crate) fn of_call(backend: &Arc<dyn Backend>, run_id: &str, idempotency_key: Key, seconds: f64) -> Self {
        let renewal =
            CallAttach { run_id: run_id.to_owned(), idempotency_key, lease_s: Some(seconds), ..CallAttach::default() };
        Self::start(backend, Envelope::new(renewal), seconds)
    }

    fn start(backend: &Arc<dyn Backend>, renewal: Envelope, seconds: f64) -> Self {
        let (stop, stopped) = channel();
        let (backend, renewal) = (Arc::clone(backend), [renewal]);
        std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_secs_f64(seconds / 3.0)) == Err(RecvTimeoutError::Timeout) {
                match backend.send(&renewal).pop() {
                    Some(Err(error)) if matches!(error.code, Code::RunNotLive | Code::WrongStatus) => break,
                    Some(Err(error)) => tracing::warn!("a lease was not renewed: {}", error.message),
                    _ => {}
                }
            }
        });
        Self { _stop: stop }
    }
}
