//! A session as a state machine. It is given events and the time, and asks only the ledger.
//! Whoever drives it owns the pipes, sockets, threads and timers.

use std::time::{Duration, Instant};

use ledger_core::model::RunStatus;
use ledger_core::{Error, Result};

use super::flight::Flight;
use super::outcome::Outcome;
use super::proxy::Proxy;
use super::wire::{INVALID_PARAMS, Output};

/// Whoever sends a signal will not wait as long as a dead client can.
const DRAIN_AFTER_SIGNAL: Duration = Duration::from_secs(10);

pub enum Event {
    FromClient {
        line: Vec<u8>,
        arrived: Instant,
    },
    FromServer(Vec<u8>),
    /// The transport has no answer to the request with that id, only what it saw instead.
    RequestFailed {
        id: String,
        outcome: Outcome,
    },
    /// A line of either side was too long to be read.
    Unreadable(Error),
    ClientClosed {
        client_died: bool,
    },
    Signal {
        client_died: bool,
    },
    ServerClosed,
    Tick,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Open,
    /// The runs have ended, and the calls in flight have until then.
    Draining(Instant),
    /// The server can be stopped. What it still answers is recorded.
    Over,
}

pub struct Session {
    proxy: Proxy,
    drain: Duration,
    phase: Phase,
    client_closed: bool,
    client_died: bool,
    pub server_closed: bool,
    pub signalled_at: Option<Instant>,
}

impl Session {
    pub fn new(proxy: Proxy, drain: Duration) -> Self {
        Self {
            proxy,
            drain,
            phase: Phase::Open,
            client_closed: false,
            client_died: false,
            server_closed: false,
            signalled_at: None,
        }
    }

    pub fn take(&mut self, event: Event, now: Instant) {
        self.proxy.now = now;
        match event {
            Event::FromClient { line, arrived } => self.proxy.read_client_line(&line, arrived),
            Event::FromServer(line) => self.proxy.read_server_line(&line),
            Event::RequestFailed { id, outcome } => self.proxy.take_failure(&id, &outcome),
            Event::Unreadable(error) => self.proxy.wire.refuse("null", INVALID_PARAMS, &error.message),
            Event::ClientClosed { client_died } => {
                self.client_closed = true;
                self.client_died |= client_died;
            }
            Event::Signal { client_died } => {
                self.signalled_at = Some(now);
                self.client_died |= client_died;
            }
            Event::ServerClosed => self.server_closed = true,
            Event::Tick if self.is_over() => {}
            Event::Tick => self.proxy.tick(),
        }
        self.advance(now);
    }

    fn advance(&mut self, now: Instant) {
        let client_is_done = self.client_closed && self.proxy.unlisted.is_empty();
        if self.phase == Phase::Open && (client_is_done || self.server_closed || self.signalled_at.is_some()) {
            self.end_runs();
            self.phase = Phase::Draining(now + self.drain);
        }
        if let Phase::Draining(until) = self.phase
            && (self.server_closed
                || !self.proxy.flights.iter().any(Flight::is_working)
                || now >= until
                || self.signalled_at.is_some_and(|at| now >= at + DRAIN_AFTER_SIGNAL))
        {
            self.phase = Phase::Over;
        }
    }

    /// At once, so that a restarted client gets the job while its calls are still being waited for.
    fn end_runs(&mut self) {
        let proxy = &mut self.proxy;
        let failure = match (self.server_closed, self.client_died) {
            (true, _) => Some((RunStatus::Interrupted, "the server exited")),
            (_, true) => Some((RunStatus::Crashed, "the client died")),
            _ => None,
        };
        proxy.stop_taking_calls(failure.is_none());
        let is_awaited = proxy.flights.iter().any(Flight::is_awaited);
        let failure =
            failure.or(is_awaited.then_some((RunStatus::Interrupted, "the client left without some of its answers")));
        let (status, why) = failure.unzip();
        _ = proxy.flush_finishes();
        proxy.jobs.end(&proxy.client, status.unwrap_or(RunStatus::Succeeded), why);
    }

    /// What is to be sent. `now` is just before it is.
    pub fn take_output(&mut self, now: Instant) -> Output {
        self.proxy.acknowledgement.sending(now);
        self.proxy.wire.take_output()
    }

    pub fn needs_ticks(&self) -> bool {
        self.phase != Phase::Open || self.proxy.needs_ticks()
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// The server is gone, so what it has not answered is in doubt.
    pub fn finish(&mut self) -> Result<()> {
        while !self.proxy.flights.is_empty() {
            self.proxy.complete(0, &Outcome::unanswered("the server was stopped before it answered"));
        }
        self.proxy.flush_finishes().map(drop)
    }
}
