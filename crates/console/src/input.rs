//! Reads messages, one a line.

use std::io::{BufRead, Read, Write};
use std::time::{Duration, Instant};

use ledger_core::limits::MESSAGE_BYTES;
use ledger_core::{Code, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Asks the person at the terminal for one line. `None` at the end of the input.
pub fn ask(question: &str) -> Option<String> {
    crate::out::flush();
    write!(std::io::stderr(), "{question} ").ok()?;
    std::io::stdin().lines().next()?.ok()
}

/// `None` at the end of the input.
pub fn read_line(input: &mut impl BufRead) -> Option<Result<Vec<u8>>> {
    let mut line = Vec::new();
    input.by_ref().take(MESSAGE_BYTES as u64).read_until(b'\n', &mut line).ok().filter(|&read| read > 0)?;
    if line.len() < MESSAGE_BYTES || line.ends_with(b"\n") {
        return Some(Ok(line));
    }
    input.skip_until(b'\n').ok()?;
    Some(Err(Error::new(Code::TooLarge, format!("a message is longer than {MESSAGE_BYTES} bytes"))
        .hint("keep large data in a file and send its path")))
}

/// Stays awake for a moment, or until stdin has more. A caller in a loop sends its next request
/// within microseconds, and to wake a sleeping process for it takes about as long as to answer it.
pub fn linger() {
    const MOMENT: Duration = Duration::from_micros(100);
    let (began, stdin) = (Instant::now(), std::io::stdin());
    let is_idle = || poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())) == Ok(0);
    while is_idle() && began.elapsed() < MOMENT {
        std::thread::yield_now();
    }
}
