//! Drives a session: gives it the client's lines, signals and ticks, and sends what it has to say.

use std::io::{BufReader, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use ledger_console::input::read_line;
use ledger_console::{out, signals};
use ledger_core::Result;
use parking_lot::{Condvar, Mutex, RwLock};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::session::{Event, Session};
use super::wire::ToServer;

const TICK: Duration = Duration::from_millis(50);
/// A terminal's signal wakes nobody, so even an idle session looks for one.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// How long the last answers wait for a client that does not read.
const WRITE_LIMIT: Duration = Duration::from_secs(5);
const READ_BYTES: usize = 64 * 1024;
/// A process that dies closes both of its pipes within this time.
const DYING: Timespec = Timespec { tv_sec: 0, tv_nsec: 30_000_000 };

/// The way to a server.
pub trait Transport {
    /// Sends `outgoing` until that ends, and feeds the driver what comes back.
    fn start(&mut self, outgoing: Receiver<ToServer>, driver: &Arc<Driver>);
    /// Called once `outgoing` has ended. Returns the exit status.
    fn stop(&mut self, driver: &Driver) -> Result<u8>;
}

struct State {
    session: Session,
    /// A queue, so that a server which is busy writing cannot block the thread that reads from it.
    to_server: Option<Sender<ToServer>>,
}

pub struct Driver {
    state: Mutex<State>,
    changed: Condvar,
    /// Shared by the threads that are writing to the client.
    writing: RwLock<()>,
}

/// A client that leaves in order closes the proxy's input, and goes on reading its output.
fn client_is_dead() -> bool {
    let stdout = std::io::stdout();
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&DYING))) == Ok(1)
}

impl Driver {
    /// Returns the transport's exit status.
    pub fn run(session: Session, transport: &mut dyn Transport) -> Result<u8> {
        let (to_server, outgoing) = channel();
        let state = Mutex::new(State { session, to_server: Some(to_server) });
        let driver = Arc::new(Self { state, changed: Condvar::new(), writing: RwLock::new(()) });
        let (on_signal, reader) = (Arc::clone(&driver), Arc::clone(&driver));
        signals::listen(move |_| _ = on_signal.changed.notify_all())?;
        transport.start(outgoing, &driver);
        std::thread::spawn(move || {
            reader.feed_lines(std::io::stdin(), |line, arrived| Event::FromClient { line, arrived });
            reader.feed(Event::ClientClosed { client_died: client_is_dead() });
        });
        driver.tick_until_over();
        driver.state.lock().to_server = None;
        let status = transport.stop(&driver);
        let finished = driver.with(Session::finish);
        drop(driver.writing.try_write_for(WRITE_LIMIT));
        finished.and(status)
    }

    fn tick_until_over(&self) {
        let mut ticked_at = Instant::now();
        loop {
            let mut state = self.state.lock();
            if state.session.is_over() {
                return;
            }
            let pause = if state.session.needs_ticks() { TICK } else { IDLE_TICK };
            self.changed.wait_for(&mut state, pause);
            drop(state);
            if ticked_at.elapsed() >= TICK {
                ticked_at = Instant::now();
                self.feed(Event::Tick);
            } else {
                // A signal does not wait for the next tick.
                self.with(|_| ());
            }
        }
    }

    pub fn feed(&self, event: Event) {
        self.with(|session| session.take(event, Instant::now()));
    }

    pub fn feed_lines(&self, from: impl Read, event: fn(Vec<u8>, Instant) -> Event) {
        let mut from = BufReader::with_capacity(READ_BYTES, from);
        let (mut arrived, mut was_buffered) = (Instant::now(), false);
        while let Some(line) = read_line(&mut from) {
            if !std::mem::replace(&mut was_buffered, from.buffer().contains(&b'\n')) {
                arrived = Instant::now();
            }
            self.feed(line.inspect_err(out::complain).map_or_else(Event::Unreadable, |line| event(line, arrived)));
        }
    }

    /// Lets `work` have the session. The client is written to afterwards, since it may be slow to read.
    fn with<T>(&self, work: impl FnOnce(&mut Session) -> T) -> T {
        let mut state = self.state.lock();
        // Before all else, so that no call begins after a signal, and a server that dies of it is no failure.
        if state.session.signalled_at.is_none() && signals::received().is_some() {
            state.session.take(Event::Signal { client_died: client_is_dead() }, Instant::now());
        }
        let done = work(&mut state.session);
        let output = state.session.take_output(Instant::now());
        for message in output.to_server {
            // That the server is gone shows where its output ends.
            _ = state.to_server.as_ref().map(|server| server.send(message));
        }
        if state.session.needs_ticks() {
            self.changed.notify_all();
        }
        let _writing = self.writing.read_recursive();
        drop(state);
        if !output.to_client.is_empty() {
            // A client that is gone takes no answers; they are on record all the same.
            _ = std::io::stdout().write_all(&output.to_client);
        }
        done
    }

    /// Whether the server's output has ended. If not, waits a moment for that.
    pub fn has_server_closed(&self) -> bool {
        let mut state = self.state.lock();
        if !state.session.server_closed {
            self.changed.wait_for(&mut state, TICK);
        }
        state.session.server_closed
    }
}
