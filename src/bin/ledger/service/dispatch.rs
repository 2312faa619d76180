//! Takes requests to the engine, in lanes, so that a query never stands in front of a write.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tool_ledger::engine::{Backend, Engine};
use tool_ledger::ops::{Envelope, Reply};
use tool_ledger::{Code, Error, Result};

use super::metrics::Metrics;

/// One fewer than the store has readers: the last is for checking tokens.
const READS_AT_ONCE: usize = 3;
/// Where each job has its own lock.
const WRITES_AT_ONCE: usize = 32;
/// Bounds how long the first of a group waits for its answer.
const GROUP_REQUESTS: usize = 256;

pub type Replies = Vec<Result<Reply>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Read,
    Write,
}

/// One caller's writes, waiting for the next commit.
struct Order {
    envelopes: Vec<Envelope>,
    answer: oneshot::Sender<Replies>,
    _place: OwnedSemaphorePermit,
}

struct Queue {
    places: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

pub struct Dispatcher {
    engine: Arc<Engine>,
    /// Present where the store has one writer, so that all who wait share its next commit.
    orders: Option<mpsc::Sender<Order>>,
    reads: Queue,
    writes: Queue,
    max_queue: usize,
    timeout: Duration,
}

impl Dispatcher {
    /// Also returns the writer's thread, which ends once this is dropped.
    pub fn start(
        engine: &Arc<Engine>,
        metrics: &Arc<Metrics>,
        max_queue: u32,
        timeout: Duration,
    ) -> (Self, Option<JoinHandle<()>>) {
        let (orders, waiting) = mpsc::channel();
        let writer = engine.groups_jobs().then(|| {
            let (engine, metrics) = (Arc::clone(engine), Arc::clone(metrics));
            std::thread::spawn(move || write_in_groups(&engine, &metrics, &waiting))
        });
        let max_queue = max_queue as usize;
        let queue = |at_once| Queue { places: Semaphore::new(max_queue).into(), turns: Semaphore::new(at_once).into() };
        let (reads, writes) = (queue(READS_AT_ONCE), queue(WRITES_AT_ONCE));
        let orders = writer.is_some().then_some(orders);
        (Self { engine: Arc::clone(engine), orders, reads, writes, max_queue, timeout }, writer)
    }

    /// Commits the writes in order, stopping after one that must be sent again.
    pub async fn write(&self, envelopes: Vec<Envelope>) -> Result<Replies> {
        let Some(orders) = &self.orders else {
            return self.run(Lane::Write, move |engine| Ok(send_all(engine, &envelopes))).await;
        };
        let (answer, answered) = oneshot::channel();
        // If the writer is gone, so is the order, and waiting for its answer says so.
        _ = orders.send(Order { envelopes, answer, _place: self.take_place(Lane::Write)? });
        answered.await.map_err(|_| panicked())
    }

    /// Runs work on a thread of its own, once the lane has room.
    pub async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = self.take_place(lane)?;
        let turn = Arc::clone(&self.queue(lane).turns).acquire_owned().await;
        let engine = Arc::clone(&self.engine);
        off_thread(move || {
            // Held by the work, which goes on even if its caller has left.
            let _held = (place, turn);
            work(&engine)
        })
        .await
    }

    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.timeout, work).await.unwrap_or_else(|_| {
            Err(Error::new(Code::Unavailable, format!("the ledger did not answer within {} s", self.timeout.as_secs()))
                .hint("a write may still be recorded; send it again with the same request_id"))
        })
    }

    /// How many requests are under way or waiting.
    pub fn depth(&self, lane: Lane) -> usize {
        self.max_queue - self.queue(lane).places.available_permits()
    }

    fn queue(&self, lane: Lane) -> &Queue {
        if lane == Lane::Read { &self.reads } else { &self.writes }
    }

    fn take_place(&self, lane: Lane) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.queue(lane).places).try_acquire_owned().map_err(|_| {
            Error::new(Code::Busy, format!("the service's queue is full: it holds {} requests", self.max_queue))
                .hint("nothing was changed; send it again shortly")
        })
    }
}

pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(panicked()))
}

fn panicked() -> Error {
    Error::new(Code::Io, "the operation panicked").hint("please report this")
}

/// Whether the caller will send that request again, so that its later ones must not overtake it.
fn is_sent_again(reply: &Result<Reply>) -> bool {
    reply.as_ref().is_err_and(|error| matches!(error.code, Code::NeedsEvidence | Code::Busy | Code::Unavailable))
}

fn send_all(engine: &Engine, envelopes: &[Envelope]) -> Replies {
    let mut replies = Replies::new();
    while replies.len() < envelopes.len() && !replies.last().is_some_and(is_sent_again) {
        replies.extend(engine.send(&envelopes[replies.len()..]));
    }
    replies
}

fn write_in_groups(engine: &Engine, metrics: &Metrics, waiting: &mpsc::Receiver<Order>) {
    while let Ok(first) = waiting.recv() {
        let (mut envelopes, mut callers) = (Vec::new(), Vec::new());
        // One whose caller has given up is dropped: nobody would act on its `execute`.
        for mut order in std::iter::once(first).chain(waiting.try_iter()).filter(|order| !order.answer.is_closed()) {
            envelopes.append(&mut order.envelopes);
            callers.push((envelopes.len(), order));
            if envelopes.len() >= GROUP_REQUESTS {
                break;
            }
        }
        let (mut start, mut committed) = (0, std::collections::VecDeque::new());
        for (end, Order { answer, _place: place, .. }) in callers {
            // The engine stops early only after a request that needs evidence, which ends its caller's share.
            if committed.is_empty() {
                committed.extend(engine.send(&envelopes[start..]));
                metrics.committed(committed.len());
            }
            let replies = committed.drain(..committed.len().min(end - start)).collect();
            drop(place);
            _ = answer.send(replies);
            start = end;
        }
    }
}
