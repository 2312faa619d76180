//! Keeps a request until its answer is there. Meanwhile it holds no lane, thread or connection to the database.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ledger_core::protocol::{Envelope, Reply};
use ledger_core::rules::wait::Wait;
use ledger_core::{Code, Error, Result};
use ledger_engine::clock;
use ledger_engine::database::{Backend, Engine};
use ledger_engine::waiters::{BETWEEN_LOOKS, WITHOUT_SUBSCRIPTION, Waiter};
use tokio::sync::{Semaphore, watch};

use super::Service;
use super::bodies::Room;

/// Half of the connections that the service accepts, so that waiters never keep a decision out.
const MAX_WAITING: usize = 4096;

pub struct LongPolls {
    places: Semaphore,
    longest: Duration,
    stopping: watch::Receiver<bool>,
}

impl LongPolls {
    /// Each is answered well within `timeout`, and at once when `stopping` turns true.
    pub fn new(timeout: Duration, stopping: watch::Receiver<bool>) -> Self {
        Self { places: Semaphore::new(MAX_WAITING), longest: timeout.mul_f64(0.8), stopping }
    }
}

impl Service {
    pub(super) async fn long_poll(&self, mut envelope: Envelope, mut wait: Wait, _held: Room) -> Result<Reply> {
        let _place = self.long_polls.places.try_acquire().map_err(|_| {
            Error::new(Code::Busy, format!("{MAX_WAITING} requests are waiting already")).hint("send it again shortly")
        })?;
        wait.shorten_to(self.long_polls.longest);
        let (started, waiter) = (Instant::now(), Arc::new(Waiter::default()));
        let mut stopping = self.long_polls.stopping.clone();
        loop {
            let next_look = Instant::now() + BETWEEN_LOOKS;
            let (is_subscribed, mut result) = self.dispatcher.in_time(self.look(&envelope, &wait, &waiter)).await?;
            let Some(pause) = wait.next_pause(&mut envelope.request, &mut result, started.elapsed(), clock::now())
            else {
                return result;
            };
            tokio::select! {
                () = tokio::time::sleep(if is_subscribed { pause } else { pause.min(WITHOUT_SUBSCRIPTION) }) => {}
                () = poll_fn(|context| waiter.poll_woken(context)) => {}
                _ = stopping.wait_for(|&stopping| stopping) => return result,
            }
            tokio::time::sleep(next_look.saturating_duration_since(Instant::now())).await;
        }
    }

    /// Subscribes, and then performs the request. Also returns whether it could subscribe.
    async fn look(&self, envelope: &Envelope, wait: &Wait, waiter: &Arc<Waiter>) -> Result<(bool, Result<Reply>)> {
        let (topics, waiter) = (wait.topics.clone(), Arc::clone(waiter));
        let read = envelope.request.method().access().only_reads().then(|| envelope.clone());
        let work = move |engine: &Engine| {
            Ok((engine.subscribe(&topics, &waiter), read.map(|read| engine.send(&[read]).remove(0))))
        };
        Ok(match self.dispatcher.run_for_waiter(work).await? {
            (is_subscribed, Some(result)) => (is_subscribed, result),
            (is_subscribed, None) => {
                (is_subscribed, self.dispatcher.write(vec![envelope.clone()], self.bodies.no_room()?).await?.remove(0))
            }
        })
    }
}
