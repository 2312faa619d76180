//! Records a command's output in flat memory, and plays it back.

use std::io;
use std::os::fd::AsFd;

use ledger_client::Client;
use ledger_core::limits::{CHUNK_BYTES, COMMAND_OUTPUT_BYTES};
use ledger_core::model::{Bytes, CommandResult, Digest, Stream};
use ledger_core::secrets::{Trace, output};
use ledger_core::{Error, Json, Result};
use rustix::event::{PollFd, PollFlags, poll};
use sha2::{Digest as _, Sha256};

/// A stream up to this size stands in the result itself, where a search finds it.
const INLINE_BYTES: usize = 256 * 1024;
/// How much of the end of stderr the ledger gets to judge by.
const END_BYTES: usize = 8192;
const START_BYTES: usize = 512;
/// Past this many changes between the streams, the rest of each is replayed in one piece.
const MAX_TURNS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Channel {
    Stdout = 0,
    Stderr = 1,
}

/// Where a command's output goes.
pub trait Sink {
    fn write(&mut self, channel: Channel, bytes: &[u8]) -> io::Result<()>;
}

/// This process's own stdout and stderr, unbuffered.
pub struct Terminal;

impl Sink for Terminal {
    fn write(&mut self, channel: Channel, mut bytes: &[u8]) -> io::Result<()> {
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let to = if channel == Channel::Stdout { stdout.as_fd() } else { stderr.as_fd() };
        while !bytes.is_empty() {
            match rustix::io::write(to, bytes) {
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {
                    _ = poll(&mut [PollFd::new(&to, PollFlags::OUT)], None)
                }
                written => bytes = &bytes[written?..],
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Tape {
    pending: Vec<u8>,
    chunks: Vec<Digest>,
    start: String,
    hasher: Sha256,
    bytes: u64,
}

pub struct Recorder<'a> {
    client: &'a Client,
    run_id: &'a str,
    /// The secret fields whose echoes are not stored.
    withhold: &'a [Trace],
    sink: &'a mut dyn Sink,
    tapes: [Tape; 2],
    turns: Vec<u64>,
    end_of_stderr: Vec<u8>,
    /// Past the limit, or the store failed: only the start and digest are kept.
    incomplete: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(client: &'a Client, run_id: &'a str, withhold: &'a [Trace], sink: &'a mut dyn Sink) -> Self {
        Self {
            client,
            run_id,
            withhold,
            sink,
            tapes: Default::default(),
            turns: vec![0],
            end_of_stderr: Vec::new(),
            incomplete: false,
        }
    }

    /// Passes the bytes on, and records them even if that fails.
    pub fn take(&mut self, channel: Channel, bytes: &[u8]) -> io::Result<()> {
        let passed = self.sink.write(channel, bytes);
        if self.turns.len() <= MAX_TURNS {
            if self.turns.len() % 2 == channel as usize {
                self.turns.push(0);
            }
            if let Some(turn) = self.turns.last_mut() {
                *turn += bytes.len() as u64;
            }
        }
        if channel == Channel::Stderr {
            self.end_of_stderr.extend_from_slice(&bytes[bytes.len().saturating_sub(END_BYTES)..]);
            self.end_of_stderr.drain(..self.end_of_stderr.len().saturating_sub(END_BYTES));
        }
        let tape = &mut self.tapes[channel as usize];
        tape.hasher.update(bytes);
        tape.bytes += bytes.len() as u64;
        tape.pending.extend_from_slice(bytes);
        self.incomplete |= self.tapes[0].bytes + self.tapes[1].bytes > COMMAND_OUTPUT_BYTES;
        while self.tapes[channel as usize].pending.len() >= CHUNK_BYTES + output::lookahead(self.withhold) {
            self.store(channel);
        }
        passed
    }

    fn store(&mut self, channel: Channel) {
        let tape = &mut self.tapes[channel as usize];
        let chunk = output::take_chunk(&mut tape.pending, CHUNK_BYTES, self.withhold);
        if tape.start.is_empty() {
            tape.start = String::from_utf8_lossy(&chunk[..chunk.len().min(START_BYTES)]).into_owned();
        }
        if !self.incomplete {
            let stored = self.client.put_chunk(self.run_id, chunk).inspect_err(ledger_console::out::complain);
            self.incomplete = stored.is_err();
            tape.chunks.extend(stored);
        }
    }

    fn stream(&mut self, channel: Channel) -> Stream {
        if self.tapes[channel as usize].bytes <= INLINE_BYTES as u64 {
            let text = String::from_utf8(std::mem::take(&mut self.tapes[channel as usize].pending));
            // The ledger takes the echoes out of a text itself.
            return text.map(Stream::Text).unwrap_or_else(|binary| Stream::Binary {
                base64: Bytes(output::take_chunk(&mut binary.into_bytes(), usize::MAX, self.withhold)),
            });
        }
        while !self.tapes[channel as usize].pending.is_empty() {
            self.store(channel);
        }
        let Tape { chunks, start, hasher, bytes, .. } = std::mem::take(&mut self.tapes[channel as usize]);
        Stream::Large { start, bytes, sha256: hasher.into(), chunks: (!self.incomplete).then_some(chunks) }
    }

    pub fn end_of_stderr(&self) -> String {
        String::from_utf8_lossy(&self.end_of_stderr).into_owned()
    }

    pub fn finish(mut self) -> CommandResult {
        let both = self.tapes.iter().all(|tape| tape.bytes > 0);
        let (stdout, stderr) = (self.stream(Channel::Stdout), self.stream(Channel::Stderr));
        CommandResult { stdout, stderr, turns: if both { self.turns } else { Vec::new() }, ..CommandResult::default() }
    }
}

/// Writes recorded output again, byte for byte and in its order. `args` hold the secrets that were withheld from it.
pub fn play(client: &Client, run_id: &str, args: &Json, printed: &CommandResult, sink: &mut dyn Sink) -> Result<()> {
    let mut players = [&printed.stdout, &printed.stderr].map(|stream| {
        let inline = match stream {
            Stream::Text(text) => text.clone().into_bytes(),
            Stream::Binary { base64 } => output::restore(base64.0.clone(), args),
            Stream::Large { .. } => Vec::new(),
        };
        (inline, 0, stream.chunks().iter())
    });
    let channels = [Channel::Stdout, Channel::Stderr].into_iter().cycle();
    for (channel, mut left) in channels.zip(printed.turns.iter().copied().chain([u64::MAX; 2])) {
        let (piece, played, chunks) = &mut players[channel as usize];
        while left > 0 {
            if *played == piece.len() {
                let Some(&chunk) = chunks.next() else { break };
                (*piece, *played) = (output::restore(client.get_chunk(run_id, chunk)?, args), 0);
            }
            let length = left.min((piece.len() - *played) as u64) as usize;
            match sink.write(channel, &piece[*played..][..length]) {
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => break,
                written => written.map_err(|cause| Error::io("replaying the output", cause))?,
            }
            (*played, left) = (*played + length, left - length as u64);
        }
    }
    Ok(())
}
