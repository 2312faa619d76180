//! The requests of this process that wait for a change.
//!
//! A waiter subscribes to its topics, and only then looks at the ledger. A writer announces its topics only after
//! its commit. So the look sees the change, or the announcement wakes the waiter. A subscription lasts for one wake,
//! which keeps a busy ledger from paying for a waiter at every commit.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use ledger_core::rules::wait::Topic;
use parking_lot::{Condvar, Mutex};

/// The least time from one look of a waiter to its next, however often it is woken.
pub const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// The longest pause of a waiter that could not subscribe, as on a read-only ledger.
pub const WITHOUT_SUBSCRIPTION: Duration = Duration::from_millis(100);

/// Where one request sleeps, on a thread or in a task.
#[derive(Default)]
pub struct Waiter {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    woken: bool,
    cancelled: bool,
    task: Option<Waker>,
}

impl Waiter {
    pub fn wake(&self) {
        let mut state = self.state.lock();
        state.woken = true;
        self.changed.notify_all();
        if let Some(task) = state.task.take() {
            task.wake();
        }
    }

    /// Ends the wait as if its time were up, now or as soon as it begins.
    pub fn cancel(&self) {
        self.state.lock().cancelled = true;
        self.wake();
    }

    pub fn is_cancelled(&self) -> bool {
        self.state.lock().cancelled
    }

    /// Returns after `limit`, or once it has been woken since the last return.
    pub fn sleep(&self, limit: Duration) {
        let mut state = self.state.lock();
        self.changed.wait_while_until(&mut state, |state| !state.woken && !state.cancelled, Instant::now() + limit);
        state.woken = false;
    }

    /// As [`Waiter::sleep`], for a task.
    pub fn poll_woken(&self, context: &mut Context) -> Poll<()> {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.woken) {
            return Poll::Ready(());
        }
        state.task = Some(context.waker().clone());
        Poll::Pending
    }
}

/// The waiters of one open ledger, by topic.
#[derive(Default)]
pub struct Waiters(Mutex<HashMap<Topic, Vec<Weak<Waiter>>>>);

impl Waiters {
    pub fn add(&self, topics: &[Topic], waiter: &Arc<Waiter>) {
        let (mut by_topic, waiter) = (self.0.lock(), Arc::downgrade(waiter));
        for &topic in topics {
            let waiters = by_topic.entry(topic).or_default();
            waiters.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&waiter));
            waiters.push(waiter.clone());
        }
    }

    pub fn wake(&self, topic: Topic) {
        let waiters = self.0.lock().remove(&topic);
        for waiter in waiters.iter().flatten().filter_map(Weak::upgrade) {
            waiter.wake();
        }
    }

    /// For when announcements may have been missed.
    pub fn wake_all(&self) {
        let by_topic = std::mem::take(&mut *self.0.lock());
        for waiter in by_topic.values().flatten().filter_map(Weak::upgrade) {
            waiter.wake();
        }
    }
}
