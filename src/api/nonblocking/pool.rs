//! Moves blocking work, and drops that block, to a pool of threads that belongs to no runtime.
//!
//! Nobody awaits a drop, yet a program that drops a run and starts its job again expects the run to
//! be over. So later work waits for the drops that concern it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};

use blocking::{Task, unblock};
use ledger_client::Waiter;
use parking_lot::Mutex;

use crate::Ledger;

/// The drops that are under way. For the whole process, which may open a ledger twice.
static DROPS: Mutex<Vec<(Scope, Arc<OnceLock<()>>)>> = Mutex::new(Vec::new());

/// What a piece of work concerns.
#[derive(Clone, Default)]
pub struct Scope {
    /// The address of the ledger's client.
    ledger: usize,
    job: Option<Arc<str>>,
}

impl Scope {
    pub fn new(ledger: &Ledger, job: Option<&str>) -> Self {
        Self { ledger: Arc::as_ptr(&ledger.client).addr(), job: job.map(Arc::from) }
    }

    fn waits_for(&self, dropped: &Self) -> bool {
        match (&self.job, &dropped.job) {
            (_, None) => false,
            (None, Some(_)) => self.ledger == dropped.ledger,
            (Some(job), Some(other)) => job == other,
        }
    }

    /// Runs `work` on the pool. If the future is dropped, the work still ends, and its value is dropped there.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.run_on(unblock, work).await
    }

    /// As [`Scope::run`], for work that waits. Dropping the future cancels the wait.
    pub async fn wait<T: Send + 'static>(&self, work: impl FnOnce(&Arc<Waiter>) -> T + Send + 'static) -> T {
        let waiter = CancelOnDrop(Arc::default());
        let its_waiter = Arc::clone(&waiter.0);
        self.run_on(on_own_thread, move || work(&its_waiter)).await
    }

    async fn run_on<T: Send + 'static>(
        &self,
        spawn: fn(Job<Outcome<T>>) -> Task<Outcome<T>>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let earlier: Vec<_> =
            DROPS.lock().iter().filter(|(scope, _)| self.waits_for(scope)).map(|(_, done)| Arc::clone(done)).collect();
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        let span = tracing::Span::current();
        let task = spawn(Box::new(move || {
            for done in earlier {
                done.wait();
            }
            catch_unwind(AssertUnwindSafe(|| tracing::dispatcher::with_default(&subscriber, || span.in_scope(work))))
        }));
        let mut guard = self.guard(JoinOnDrop(Some(task)));
        let outcome = guard.get_mut().0.as_mut().expect("it was just put there").await;
        guard.into_inner().0 = None;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    pub fn guard<T: Send + 'static>(&self, value: T) -> DropOnPool<T> {
        DropOnPool { value: Some(value), scope: self.clone() }
    }
}

type Job<T> = Box<dyn FnOnce() -> T + Send>;
type Outcome<T> = std::thread::Result<T>;

/// The pool's threads are limited, and waiters must leave some for the work that they wait for.
fn on_own_thread<T: Send + 'static>(work: Job<T>) -> Task<T> {
    let schedule = |runnable: async_task::Runnable| _ = std::thread::spawn(|| runnable.run());
    let (runnable, task) = async_task::spawn(async { work() }, schedule);
    runnable.schedule();
    task
}

struct CancelOnDrop(Arc<Waiter>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// A task by itself would be cancelled by a drop.
struct JoinOnDrop<T>(Option<Task<T>>);

impl<T> Drop for JoinOnDrop<T> {
    fn drop(&mut self) {
        if let Some(task) = self.0.take() {
            futures_lite::future::block_on(task);
        }
    }
}

/// Holds a value whose drop may block.
pub struct DropOnPool<T: Send + 'static> {
    value: Option<T>,
    pub scope: Scope,
}

const HELD: &str = "the value is there until the guard is gone";

impl<T: Send + 'static> DropOnPool<T> {
    pub fn get(&self) -> &T {
        self.value.as_ref().expect(HELD)
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.as_mut().expect(HELD)
    }

    pub fn into_inner(mut self) -> T {
        self.value.take().expect(HELD)
    }
}

impl<T: Send + 'static> Drop for DropOnPool<T> {
    fn drop(&mut self) {
        let Some(value) = self.value.take() else { return };
        let done = Arc::new(OnceLock::new());
        // Queued under the lock, so that work which waits for it is queued later and cannot starve it of a thread.
        let mut drops = DROPS.lock();
        drops.push((self.scope.clone(), Arc::clone(&done)));
        unblock(move || {
            _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
            DROPS.lock().retain(|(_, other)| !Arc::ptr_eq(other, &done));
            _ = done.set(());
        })
        .detach();
    }
}
