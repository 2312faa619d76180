//! The transport to a server that is a child process.

use std::ffi::OsString;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use ledger_console::signals;
use ledger_core::error::Doing;
use ledger_core::{Error, Result};
use rustix::process::Pid;

use super::driver::{Driver, Transport};
use super::session::Event;
use super::wire::ToServer;

/// How long the server has to exit after its input closes, and again after SIGTERM.
const EXIT_LIMIT: Duration = Duration::from_secs(5);

pub struct StdioServer(Child);

impl StdioServer {
    pub fn spawn(command: &[OsString]) -> Result<Self> {
        let child = Command::new(&command[0]).args(&command[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        child.map(Self).doing("starting the server", &command[0])
    }
}

impl Transport for StdioServer {
    fn start(&mut self, outgoing: Receiver<ToServer>, driver: &Arc<Driver>) {
        let (mut input, output) = self.0.stdin.take().zip(self.0.stdout.take()).expect("both are piped");
        std::thread::spawn(move || outgoing.into_iter().try_for_each(|message| input.write_all(&message.line)));
        let driver = Arc::clone(driver);
        std::thread::spawn(move || {
            driver.feed_lines(output, |line, _| Event::FromServer(line));
            driver.feed(Event::ServerClosed);
        });
    }

    /// As the protocol has it: its input is closed, then comes SIGTERM, then SIGKILL.
    fn stop(&mut self, driver: &Driver) -> Result<u8> {
        let failed = |cause| Error::io("waiting for the server", cause);
        for signal in [signals::received(), Some(libc::SIGTERM), Some(libc::SIGKILL)] {
            if let Some(signal) = signal
                && self.0.try_wait().map_err(failed)?.is_none()
            {
                signals::send(Pid::from_child(&self.0), signal);
            }
            let since = Instant::now();
            while since.elapsed() < EXIT_LIMIT {
                if driver.has_server_closed() {
                    match self.0.try_wait().map_err(failed)? {
                        Some(status) => return Ok(signals::exit_code(status)),
                        None => std::thread::sleep(Duration::from_millis(2)),
                    }
                }
            }
            // A process that it started may keep its output open.
            if let Some(status) = self.0.try_wait().map_err(failed)? {
                return Ok(signals::exit_code(status));
            }
        }
        self.0.wait().map(signals::exit_code).map_err(failed)
    }
}
