//! Keeps a run's lease from lapsing while a long tool runs.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use ledger_core::Code;
use ledger_core::protocol::{Envelope, RunUpdate};
use ledger_engine::database::Backend;

pub const SECONDS: f64 = 30.0;

/// Renews until it is dropped, or the run is over.
pub struct Keeper {
    _stop: Sender<()>,
}

impl Keeper {
    pub fn start(backend: &Arc<dyn Backend>, run_id: &str, seconds: f64) -> Self {
        let (stop, stopped) = channel();
        let backend = Arc::clone(backend);
        let renewal = [Envelope::new(RunUpdate { run_id: run_id.to_owned(), ..RunUpdate::default() })];
        std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_secs_f64(seconds / 3.0)) == Err(RecvTimeoutError::Timeout) {
                match backend.send(&renewal).pop() {
                    Some(Err(error)) if error.code == Code::RunNotLive => break,
                    Some(Err(error)) => tracing::warn!("the run's lease was not renewed: {}", error.message),
                    _ => {}
                }
            }
        });
        Self { _stop: stop }
    }
}
