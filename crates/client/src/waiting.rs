//! Asks a request again whenever its answer may have changed, until its wait is over.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ledger_core::model::Key;
use ledger_core::protocol::{CallWait, Context, Envelope, Reply};
use ledger_core::rules::wait::{Wait, set_wait};
use ledger_core::{Error, Result};
use ledger_engine::clock;
use ledger_engine::waiters::{BETWEEN_LOOKS, WITHOUT_SUBSCRIPTION, Waiter};

use super::Client;

impl Client {
    /// Waits for a call that was held. Returns whether it is worth asking for again.
    pub fn wait_for_call(&self, key: Key, limit: Duration, waiter: &Arc<Waiter>) -> Result<bool> {
        let wait_ms = limit.as_millis().try_into().unwrap_or(u32::MAX);
        let wait = CallWait { idempotency_key: key.to_string(), wait_ms };
        Ok(self.call_until(wait, Context::default(), waiter)?.ask_again)
    }

    /// `result` is the request's first answer.
    pub(super) fn wait_out(
        &self,
        envelope: &mut Envelope,
        caller_probes: bool,
        mut result: Result<Reply>,
        mut wait: Wait,
        waiter: &Arc<Waiter>,
    ) -> Result<Reply> {
        let started = Instant::now();
        // Nothing would wake it from a first sleep, since it has not subscribed yet.
        let mut longest_sleep = Duration::ZERO;
        let mut next_look = started;
        while let Some(pause) = wait.next_pause(&mut envelope.request, &mut result, started.elapsed(), clock::now()) {
            if !self.backend.waits() {
                waiter.sleep(pause.min(longest_sleep));
            }
            std::thread::sleep(next_look.saturating_duration_since(Instant::now()));
            if waiter.is_cancelled() {
                break;
            }
            next_look = Instant::now() + BETWEEN_LOOKS;
            self.renew_evidence(envelope);
            let answer = if self.backend.waits() {
                let Some(answer) = self.long_poll(envelope, pause, waiter) else { break };
                answer
            } else {
                let is_subscribed = self.backend.subscribe(&wait.topics, waiter);
                longest_sleep = if is_subscribed { Duration::MAX } else { WITHOUT_SUBSCRIPTION };
                self.send_once(envelope)
            };
            match self.settle(envelope, caller_probes, answer, &mut None) {
                // A wait outlasts an outage. A start does not: one that went unanswered may have been recorded.
                Err(error) if error.code.is_retryable() && envelope.request.method().access().only_reads() => {
                    tracing::debug!("still waiting: {}", error.message);
                    longest_sleep = WITHOUT_SUBSCRIPTION;
                }
                answer => result = answer,
            }
        }
        result
    }

    /// Has the service do the pause. `None` if the wait is cancelled meanwhile.
    fn long_poll(&self, envelope: &Envelope, pause: Duration, waiter: &Arc<Waiter>) -> Option<Result<Reply>> {
        let mut envelope = envelope.clone();
        set_wait(&mut envelope.request, pause);
        // A start cannot be left behind, since it may begin a run. Its pauses are short.
        if !envelope.request.method().access().only_reads() {
            return Some(self.send_once(&envelope));
        }
        let (answer, answered) = mpsc::channel();
        let (backend, sleeper) = (Arc::clone(&self.backend), Arc::clone(waiter));
        let ask = move || {
            _ = answer.send(backend.send(&[envelope]).remove(0));
            sleeper.wake();
        };
        if let Err(cause) = std::thread::Builder::new().spawn(ask) {
            return Some(Err(Error::io("starting a thread to wait on", cause)));
        }
        while !waiter.is_cancelled() {
            match answered.try_recv() {
                Err(mpsc::TryRecvError::Empty) => waiter.sleep(pause.max(WITHOUT_SUBSCRIPTION)),
                answer => return answer.ok(),
            }
        }
        None
    }
}
