//! Takes requests to the engine, in lanes, so that a query never stands in front of a write.

use std::collections::HashMap;
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use ledger_core::protocol::{Envelope, Method, Reply};
use ledger_core::{Code, Error, Result};
use ledger_engine::database::postgres::GROUPS_AT_ONCE;
use ledger_engine::database::{Backend, Engine, Senders};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::bodies::Room;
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
    answer: oneshot::Sender<HttpResult>,
    place: OwnedSemaphorePermit,
    /// It goes with the envelopes, which stay even if their caller has left.
    room: Room,
}

enum HttpResult {
    Replies(Replies),
    /// It would have held up the others, and has left nothing.
    SendAlone(Vec<Envelope>, Room),
}

struct Queue {
    places: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

pub struct Dispatcher {
    engine: Arc<Engine>,
    /// All who wait here share the next commit.
    orders: mpsc::Sender<Order>,
    /// A turn for each run whose writes go alone, so that one locked job ties up one connection.
    runs: Mutex<HashMap<String, Weak<Semaphore>>>,
    turn_of_waiters: Arc<Semaphore>,
    reads: Queue,
    writes: Queue,
    max_queue: usize,
    timeout: Duration,
}

impl Dispatcher {
    /// Also returns the writers' threads, which end once this is dropped.
    pub fn start(
        engine: &Arc<Engine>,
        metrics: &Arc<Metrics>,
        max_queue: u32,
        timeout: Duration,
    ) -> (Self, Vec<JoinHandle<()>>) {
        let (orders, waiting) = mpsc::channel();
        let waiting = Arc::new(Mutex::new(waiting));
        let start_writer = |_| {
            let (engine, metrics, waiting) = (Arc::clone(engine), Arc::clone(metrics), Arc::clone(&waiting));
            let commit = if engine.has_one_writer() { commit_in_order } else { commit_unrelated };
            std::thread::spawn(move || {
                let groups = std::iter::from_fn(|| next_group(&waiting.lock())).filter(|group| !group.is_empty());
                groups.for_each(|group| commit(&engine, &metrics, group));
            })
        };
        let writers = (0..if engine.has_one_writer() { 1 } else { GROUPS_AT_ONCE }).map(start_writer).collect();
        let max_queue = max_queue as usize;
        let queue = |at_once| Queue { places: Semaphore::new(max_queue).into(), turns: Semaphore::new(at_once).into() };
        let (reads, writes) = (queue(READS_AT_ONCE), queue(WRITES_AT_ONCE));
        (
            Self {
                engine: Arc::clone(engine),
                orders,
                runs: Mutex::default(),
                turn_of_waiters: Semaphore::new(1).into(),
                reads,
                writes,
                max_queue,
                timeout,
            },
            writers,
        )
    }

    /// Commits the writes in order, stopping after one that must be sent again.
    pub async fn write(&self, mut envelopes: Vec<Envelope>, mut room: Room) -> Result<Replies> {
        if self.engine.has_one_writer() || matches!(&envelopes[..], [one] if one.request.calling_run().is_some()) {
            let (answer, answered) = oneshot::channel();
            // If the writers are gone, so is the order, and waiting for its answer says so.
            _ = self.orders.send(Order { envelopes, answer, room, place: self.take_place(Lane::Write)? });
            match answered.await.map_err(|_| panicked())? {
                HttpResult::Replies(replies) => return Ok(replies),
                HttpResult::SendAlone(returned, its_room) => (envelopes, room) = (returned, its_room),
            }
        }
        let place = self.take_place(Lane::Write)?;
        let turn_of_run =
            self.turn_of(envelopes.first().and_then(|first| first.request.run_id())).acquire_owned().await;
        self.run_in_place(Lane::Write, (place, room, turn_of_run), move |engine| Ok(send_all(engine, &envelopes))).await
    }

    fn turn_of(&self, run_id: Option<&str>) -> Arc<Semaphore> {
        let (mut runs, new) = (self.runs.lock(), Arc::new(Semaphore::new(1)));
        runs.retain(|_, turn| turn.strong_count() > 0);
        run_id.and_then(|id| runs.entry(id.to_owned()).or_insert_with(|| Arc::downgrade(&new)).upgrade()).unwrap_or(new)
    }

    /// Runs work on a thread of its own, once the lane has room.
    pub async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_in_place(lane, self.take_place(lane)?, work).await
    }

    /// As a read, for a waiter. The waiters have a bound of their own, so they take no place in the queue. They look
    /// one at a time, so that a crowd which is woken together never stands in front of a query.
    pub async fn run_for_waiter<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = Arc::clone(&self.turn_of_waiters).acquire_owned().await;
        self.run_in_place(Lane::Read, turn, work).await
    }

    /// `held` goes with the work, which goes on even if its caller has left.
    async fn run_in_place<T: Send + 'static>(
        &self,
        lane: Lane,
        held: impl Send + 'static,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = Arc::clone(&self.queue(lane).turns).acquire_owned().await;
        let engine = Arc::clone(&self.engine);
        off_thread(move || {
            let _held = (held, turn);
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
    reply.as_ref().is_err_and(|error| error.code == Code::NeedsEvidence || error.code.is_retryable())
}

fn send_all(engine: &Engine, envelopes: &[Envelope]) -> Replies {
    let mut replies = Replies::new();
    while replies.len() < envelopes.len() && !replies.last().is_some_and(is_sent_again) {
        replies.extend(engine.send(&envelopes[replies.len()..]));
    }
    replies
}

impl Order {
    /// Nobody would act on the `execute` of a caller that has given up, but an outcome still counts.
    fn is_wanted(&self) -> bool {
        !self.answer.is_closed() || self.envelopes.iter().all(|one| one.request.method() == Method::CallFinish)
    }

    fn answer(self, answer: impl FnOnce(Room) -> HttpResult) {
        drop(self.place);
        _ = self.answer.send(answer(self.room));
    }
}

/// Waits for an order, and takes those behind it too.
fn next_group(waiting: &mpsc::Receiver<Order>) -> Option<Vec<Order>> {
    let (mut group, mut requests) = (Vec::new(), 0);
    for order in std::iter::once(waiting.recv().ok()?).chain(waiting.try_iter()).filter(Order::is_wanted) {
        requests += order.envelopes.len();
        group.push(order);
        if requests >= GROUP_REQUESTS {
            break;
        }
    }
    Some(group)
}

fn commit_in_order(engine: &Engine, metrics: &Metrics, mut group: Vec<Order>) {
    let sizes: Vec<usize> = group.iter().map(|order| order.envelopes.len()).collect();
    let envelopes: Vec<Envelope> = group.iter_mut().flat_map(|order| order.envelopes.drain(..)).collect();
    let (mut start, mut committed) = (0, std::collections::VecDeque::new());
    for (order, size) in group.into_iter().zip(sizes) {
        // The engine stops early only after a request that needs evidence, which ends its caller's share.
        if committed.is_empty() {
            committed.extend(engine.send(&envelopes[start..]));
            metrics.committed(committed.len());
        }
        order.answer(|_| HttpResult::Replies(committed.drain(..committed.len().min(size)).collect()));
        start += size;
    }
}

/// Each order holds one request.
fn commit_unrelated(engine: &Engine, metrics: &Metrics, mut group: Vec<Order>) {
    let envelopes: Vec<Envelope> = group.iter_mut().flat_map(|order| order.envelopes.drain(..)).collect();
    let replies = engine.send_group(&envelopes, Senders::Many);
    metrics.committed(replies.iter().flatten().count());
    for ((order, envelope), reply) in group.into_iter().zip(envelopes).zip(replies) {
        order.answer(|room| {
            reply.map_or_else(|| HttpResult::SendAlone(vec![envelope], room), |reply| HttpResult::Replies(vec![reply]))
        });
    }
}
