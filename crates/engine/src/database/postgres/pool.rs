//! Connections that wait to be used again, and bounds on how many each kind of work may use at once.
//!
//! All kinds share the idle connections. So where the server admits no more, any work goes on with those there are.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::session::Session;
use ledger_core::{Code, Error, Result};

/// After a failed attempt to connect, callers wait so long for a connection in use before they try for a new one.
const CONNECT_PAUSE: Duration = Duration::from_millis(250);
const IDLE_LIMIT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Pool {
    state: Mutex<State>,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    /// The one that was used last is at the back.
    idle: VecDeque<(Session, Instant)>,
    paused_until: Option<Instant>,
    waiting: usize,
}

impl Pool {
    /// An idle connection, or else a new one.
    pub fn take(&self, connect: impl FnOnce() -> Result<Session>) -> Result<Session> {
        let mut state = self.state.lock();
        // Those who already wait come first.
        if let Some(until) = state.paused_until.filter(|_| state.idle.len() <= state.waiting) {
            state.waiting += 1;
            self.returned.wait_until(&mut state, until);
            state.waiting -= 1;
        }
        if let Some((session, _)) = state.idle.pop_back() {
            return Ok(session);
        }
        drop(state);
        connect().inspect_err(|_| self.state.lock().paused_until = Some(Instant::now() + CONNECT_PAUSE))
    }

    pub fn put(&self, session: Session) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.idle.push_back((session, now));
        let unused = state.idle.pop_front_if(|(_, since)| now - *since > IDLE_LIMIT);
        drop((state, unused));
        self.returned.notify_one();
    }

    /// What ended one connection, such as a failover, has usually ended the others. Each could take long to show it.
    pub fn close_idle(&self) {
        let idle = std::mem::take(&mut self.state.lock().idle);
        drop(idle);
    }
}

/// Bounds the connections that one kind of work uses at once.
pub struct Quota {
    size: u32,
    wait_limit: Duration,
    used: Mutex<u32>,
    freed: Condvar,
}

pub struct Permit<'a>(&'a Quota);

impl Quota {
    pub fn new(size: u32, wait_limit: Duration) -> Self {
        Self { size, wait_limit, used: Mutex::new(0), freed: Condvar::new() }
    }

    pub fn acquire(&self) -> Result<Permit<'_>> {
        let mut used = self.used.lock();
        self.freed.wait_while_for(&mut used, |used| *used == self.size, self.wait_limit);
        if *used == self.size {
            return Err(Error::new(Code::Busy, format!("all {} connections to the database are in use", self.size))
                .hint("try again; if it persists, look for a job that is kept locked, or raise `pool_size`"));
        }
        *used += 1;
        Ok(Permit(self))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *self.0.used.lock() -= 1;
        self.0.freed.notify_one();
    }
}
