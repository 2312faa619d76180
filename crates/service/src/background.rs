//! What the service does unasked: it sweeps, delivers notices and prunes.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use ledger_client::{Deliverer, PolicyFile, Sweeper, retention};
use ledger_core::protocol::{Authority, Context};
use ledger_engine::database::Backend;

/// Following the feed instead would cost a busy service a further commit for each of its own.
const TICK: Duration = Duration::from_millis(200);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(2);
/// Lets writers in between the steps of a backlog.
const BREATH: Duration = Duration::from_millis(10);
const LAST_DELIVERY: Duration = Duration::from_millis(500);

/// The thread ends once the sender is dropped.
pub fn start(backend: Arc<dyn Backend>, mut deliverer: Deliverer) -> (Sender<()>, JoinHandle<()>) {
    let (stop, stopped) = channel();
    let thread = std::thread::spawn(move || {
        let (actor, sees) = (Some("the service".to_owned()), Some(ledger_client::process::liveness as _));
        let context = Context { authority: Authority { actor, sees, ..Authority::default() }, ..Context::default() };
        let (mut sweeper, mut pause) = (Sweeper::default(), Duration::ZERO);
        sweeper.note_outage();
        while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let swept = sweeper.tick(|sweep| backend.ask_with(sweep, context.clone()));
            pause = match deliverer.tick().and_then(|has_more| swept.map(|()| has_more)) {
                Ok(true) => BREATH,
                Ok(false) => TICK,
                Err(error) => {
                    tracing::warn!("sweeping or delivering notices failed: {}", error.message);
                    if error.code.is_retryable() {
                        sweeper.note_outage();
                    }
                    PAUSE_AFTER_FAULT
                }
            };
        }
        deliverer.stop(LAST_DELIVERY);
    });
    (stop, thread)
}

/// A pass may take long, so it has a thread of its own. That ends once the sender is dropped.
pub fn start_retention(backend: Arc<dyn Backend>, policy: PolicyFile) -> (Sender<()>, JoinHandle<()>) {
    let (stop, stopped) = channel();
    let thread = std::thread::spawn(move || {
        let mut last_pass = None;
        loop {
            let goes_on = || stopped.try_recv() == Err(TryRecvError::Empty);
            match retention::prune_if_due(&*backend, &policy, last_pass, goes_on) {
                Ok(true) => last_pass = Some(SystemTime::now()),
                Ok(false) => {}
                Err(error) => tracing::warn!("old jobs were not pruned: {}", error.message),
            }
            if stopped.recv_timeout(PAUSE_AFTER_FAULT) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    });
    (stop, thread)
}
