//! The threads around the proxy, and how a session ends.

use std::io::{BufReader, Read, Write};
use std::process::{Child, ChildStdin};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use ledger_core::model::RunStatus;
use ledger_core::{Error, Result};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;

use super::flight::Flight;
use super::outcome::Outcome;
use super::proxy::Proxy;
use super::wire::{INVALID_PARAMS, Wire};
use ledger_console::input::read_line;
use ledger_console::{out, signals};

const TICK: Duration = Duration::from_millis(50);
const READ_BYTES: usize = 64 * 1024;
/// Whoever sends a signal will not wait as long as a dead client can.
const DRAIN_AFTER_SIGNAL: Duration = Duration::from_secs(10);
/// How long the server has to exit after its input closes, and again after SIGTERM.
const EXIT_LIMIT: Duration = Duration::from_secs(5);
/// A process that dies closes both of its pipes within this time.
const DYING: Timespec = Timespec { tv_sec: 0, tv_nsec: 30_000_000 };

enum Event {
    ClientClosed,
    ServerClosed,
    Signal,
    /// Something will be due soon.
    Wake,
}

pub struct Session {
    proxy: Arc<Mutex<Proxy>>,
    server: Child,
    events: Receiver<Event>,
    client_closed: bool,
    server_closed: bool,
    signalled_at: Option<Instant>,
}

/// Lets `work` have the proxy, then writes what it left for the client. Returns whether it needs ticks.
fn with(proxy: &Mutex<Proxy>, work: impl FnOnce(&mut Proxy)) -> bool {
    let mut held = proxy.lock();
    work(&mut held);
    let (output, needs_ticks) = (held.wire.take_for_client(), held.needs_ticks());
    drop(held);
    if !output.is_empty() {
        // A client that is gone takes no answers; they are on record all the same.
        _ = std::io::stdout().write_all(&output);
    }
    needs_ticks
}

fn pump(from: impl Read, proxy: &Mutex<Proxy>, handle: fn(&mut Proxy, &[u8], Instant), events: &Sender<Event>) {
    let mut from = BufReader::with_capacity(READ_BYTES, from);
    let (mut arrived, mut was_buffered) = (Instant::now(), false);
    while let Some(line) = read_line(&mut from) {
        if !std::mem::replace(&mut was_buffered, from.buffer().contains(&b'\n')) {
            arrived = Instant::now();
        }
        let needs_ticks = with(proxy, |proxy| match line.inspect_err(out::complain) {
            Ok(line) => handle(proxy, &line, arrived),
            Err(error) => proxy.wire.refuse("null", INVALID_PARAMS, &error.message),
        });
        if needs_ticks {
            _ = events.send(Event::Wake);
        }
    }
}

fn feed(mut server: ChildStdin, lines: Receiver<Vec<u8>>) {
    _ = lines.into_iter().try_for_each(|line| server.write_all(&line));
}

/// A client that leaves in order closes the proxy's input, and goes on reading its output.
fn client_is_dead() -> bool {
    let stdout = std::io::stdout();
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&DYING))) == Ok(1)
}

impl Session {
    pub fn start(mut server: Child, proxy: impl FnOnce(Wire) -> Proxy) -> Result<Self> {
        let (input, output) = server.stdin.take().zip(server.stdout.take()).expect("both are piped");
        let ((to_server, lines), (notify, events)) = (channel(), channel());
        let proxy = Arc::new(Mutex::new(proxy(Wire::new(to_server))));
        let on_signal = notify.clone();
        signals::listen(move |_| _ = on_signal.send(Event::Signal))?;
        std::thread::spawn(move || feed(input, lines));
        let listen = |from: Box<dyn Read + Send>, handle: fn(&mut Proxy, &[u8], Instant), closed| {
            let (proxy, notify) = (Arc::clone(&proxy), notify.clone());
            std::thread::spawn(move || {
                pump(from, &proxy, handle, &notify);
                _ = notify.send(closed);
            });
        };
        listen(Box::new(std::io::stdin()), Proxy::read_client_line, Event::ClientClosed);
        listen(Box::new(output), |proxy, line, _| proxy.read_server_line(line), Event::ServerClosed);
        Ok(Self { proxy, server, events, client_closed: false, server_closed: false, signalled_at: None })
    }

    /// Takes the events so far; if there are none, waits for one, or with `briefly` for a tick.
    fn wait(&mut self, briefly: bool) {
        let first = if briefly { self.events.recv_timeout(TICK).ok() } else { self.events.recv().ok() };
        for event in first.into_iter().chain(self.events.try_iter()) {
            match event {
                Event::ClientClosed => self.client_closed = true,
                Event::ServerClosed => self.server_closed = true,
                Event::Signal | Event::Wake => {}
            }
        }
        self.signalled_at = self.signalled_at.or(signals::received().map(|_| Instant::now()));
    }

    /// Returns the server's exit status.
    pub fn run(mut self, drain: Duration) -> Result<u8> {
        let (mut ticking, mut ticked_at) = (false, Instant::now());
        while !(self.server_closed
            || self.signalled_at.is_some()
            || self.client_closed && self.proxy.lock().unlisted.is_empty())
        {
            self.wait(ticking || self.client_closed);
            ticking = ticked_at.elapsed() < TICK || {
                ticked_at = Instant::now();
                with(&self.proxy, Proxy::tick)
            };
        }
        self.end_runs();
        let left_at = Instant::now();
        while !self.server_closed
            && self.proxy.lock().flights.iter().any(Flight::is_working)
            && left_at.elapsed() < drain
            && self.signalled_at.is_none_or(|at| at.elapsed() < DRAIN_AFTER_SIGNAL)
        {
            with(&self.proxy, Proxy::tick);
            self.wait(true);
        }
        let status = self.stop_server();
        self.record_unanswered("the server was stopped before it answered");
        self.proxy.lock().flush_finishes().and(status)
    }

    fn record_unanswered(&self, why: &str) {
        with(&self.proxy, |proxy| {
            while !proxy.flights.is_empty() {
                proxy.complete(0, &Outcome::unanswered(why));
            }
        });
    }

    /// At once, so that a restarted client gets the job while its calls are still being waited for.
    fn end_runs(&self) {
        with(&self.proxy, |proxy| {
            let failure = match proxy.jobs.holds_any() {
                true if self.server_closed => Some((RunStatus::Interrupted, "the server exited")),
                true if client_is_dead() => Some((RunStatus::Crashed, "the client died")),
                _ => None,
            };
            proxy.stop_taking_calls(failure.is_none());
            let is_working = proxy.flights.iter().any(Flight::is_working);
            let failure = failure
                .or(is_working.then_some((RunStatus::Interrupted, "the client left without some of its answers")));
            let (status, why) = failure.unzip();
            _ = proxy.flush_finishes();
            proxy.jobs.end(&proxy.client, status.unwrap_or(RunStatus::Succeeded), why);
        });
    }

    /// As the protocol has it: close its input, then SIGTERM, then SIGKILL.
    fn stop_server(&mut self) -> Result<u8> {
        self.proxy.lock().wire.close_server();
        let failed = |cause| Error::io("waiting for the server", cause);
        for signal in [signals::received(), Some(libc::SIGTERM), Some(libc::SIGKILL)] {
            if let Some(signal) = signal
                && self.server.try_wait().map_err(failed)?.is_none()
            {
                signals::send(Pid::from_child(&self.server), signal);
            }
            let since = Instant::now();
            while since.elapsed() < EXIT_LIMIT {
                match self.server.try_wait().map_err(failed)? {
                    Some(status) if self.server_closed => return Ok(signals::exit_code(status)),
                    None if self.server_closed => std::thread::sleep(Duration::from_millis(2)),
                    _ => self.wait(true),
                }
            }
            // A process that it started may keep its output open.
            if let Some(status) = self.server.try_wait().map_err(failed)? {
                return Ok(signals::exit_code(status));
            }
        }
        self.server.wait().map(signals::exit_code).map_err(failed)
    }
}
