//! Finds out what a command reads, without taking from its stdin a byte that it does not.
//!
//! A file is handed over as it is, and its offset tells. A pipe is only peeked at: the command gets
//! a copy, and what it has read of that is then taken from the original.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write, pipe};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::process::Stdio;
use std::time::{Duration, Instant};

use ledger_client::content::digest_chunks;
use ledger_core::model::{Digest, Input};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::RecvFlags;
use sha2::{Digest as _, Sha256};

use super::launch::Attach;

/// A pipe this small is writable again only when it is empty, which shows when it has been read.
const PAGE: usize = 4096;
/// Little enough that any pipe can hold it unread.
const PEEK: usize = 32 * 1024;
/// How long to wait for input that the recorded command may never have read.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Stdin {
    source: Source,
    digests: HashMap<u64, Option<Digest>>,
}

enum Source {
    Null,
    /// A terminal or a device. It is passed on, and does not count.
    Opaque,
    /// `reopened`: the command opens it anew by name, so its offset says nothing.
    File {
        file: File,
        start: u64,
        reopened: bool,
    },
    Stream(Stream),
}

/// A pipe or a socket.
struct Stream {
    file: File,
    is_socket: bool,
    /// What had to be taken from it to compare a long input, and its length.
    spool: Option<File>,
    spooled: u64,
}

/// Both ends of the command's copy of a pipe.
pub struct Feeder(PipeReader, PipeWriter);

impl Stdin {
    pub fn none() -> Self {
        Self { source: Source::Null, digests: HashMap::new() }
    }

    pub fn inherit(argv: &[OsString]) -> io::Result<Self> {
        let opened = io::stdin().as_fd().try_clone_to_owned().map(File::from);
        let source = match opened.and_then(|file| Ok((file.metadata()?.file_type(), file))) {
            Ok((kind, mut file)) if kind.is_file() => {
                let reopened = argv
                    .iter()
                    .any(|word| ["/dev/stdin", "/fd/0"].iter().any(|name| word.to_string_lossy().contains(name)));
                Source::File { start: file.stream_position().unwrap_or(0), file, reopened }
            }
            // Only Linux can peek at a pipe. Elsewhere all of it is read first, and all of it counts.
            Ok((kind, mut stream)) if !cfg!(target_os = "linux") && (kind.is_fifo() || kind.is_socket()) => {
                let mut file = tempfile::tempfile()?;
                io::copy(&mut stream, &mut file).and_then(|_| file.rewind())?;
                Source::File { file, start: 0, reopened: true }
            }
            Ok((kind, file)) if kind.is_fifo() || kind.is_socket() => {
                Source::Stream(Stream { file, is_socket: kind.is_socket(), spool: None, spooled: 0 })
            }
            _ => Source::Opaque,
        };
        Ok(Self { source, digests: HashMap::new() })
    }

    /// Whether a command that read `input` would read the same now.
    pub fn starts_with(&mut self, input: &Input) -> bool {
        let source = &mut self.source;
        let digest = *self.digests.entry(input.bytes).or_insert_with(|| source.digest_of_first(input).ok().flatten());
        digest == Some(input.sha256) && (!input.ended || self.source.ends_after(input).unwrap_or(false))
    }

    /// Takes what the replayed command took, so that whatever reads next finds the same.
    pub fn skip(&mut self, input: &Input) {
        // The input was just compared, so it is there to take.
        _ = match &mut self.source {
            Source::File { file, start, .. } if input.taken => file.seek(SeekFrom::Start(*start + input.bytes)),
            Source::Stream(stream) if input.taken => {
                io::copy(&mut (&stream.file).take(input.bytes.saturating_sub(stream.spooled)), &mut io::sink())
            }
            _ => Ok(0),
        };
    }

    /// The command's stdin, the start of it if that is known already, and what must be fed.
    pub fn connect(&mut self) -> io::Result<(Stdio, Option<Input>, Option<Feeder>)> {
        Ok(match &self.source {
            Source::Null => (Stdio::null(), None, None),
            Source::Opaque => (Stdio::inherit(), None, None),
            Source::File { file, start, .. } => {
                (file.try_clone()?.into(), Some(file_input(file, *start, CHECKED_FILE_BYTES, false)?), None)
            }
            Source::Stream(_) => {
                let (reader, writer) = pipe()?;
                #[cfg(target_os = "linux")]
                rustix::pipe::fcntl_setpipe_size(&writer, PAGE)?;
                (reader.try_clone()?.into(), None, Some(Feeder(reader, writer)))
            }
        })
    }

    /// After the command has exited: what it read of a file.
    pub fn taken_from_file(&mut self) -> Option<Input> {
        let Source::File { file, start, reopened } = &mut self.source else { return None };
        let read = if *reopened { u64::MAX } else { file.stream_position().ok()?.saturating_sub(*start) };
        file_input(file, *start, read, !*reopened).ok().filter(|input| input.bytes > 0 || input.ended)
    }

    /// Feeds the command until `exited` closes. Returns what it was first offered and what it read.
    pub fn feed(
        &mut self,
        Feeder(unread, mut copy): Feeder,
        exited: &PipeReader,
        attach: Attach,
    ) -> (Option<Input>, Option<Input>) {
        let Source::Stream(stream) = &mut self.source else { return (None, None) };
        let (mut hasher, mut bytes, mut offered, mut ended) = (Sha256::new(), 0, None, false);
        let mut running = true;
        while running && (bytes < stream.spooled || until(&stream.file, PollFlags::IN, exited)) {
            let piece = match stream.piece_at(bytes) {
                // Another reader of the same pipe was quicker.
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => continue,
                piece => piece.unwrap_or_default(),
            };
            if piece.is_empty() {
                ended = true;
                break;
            }
            if bytes == 0 {
                offered =
                    Some(Input { bytes: piece.len() as u64, sha256: Digest::of(&piece), ended: false, taken: false });
                _ = attach(None, offered).inspect_err(ledger_console::out::complain);
            }
            let mut written = 0;
            for page in piece.chunks(PAGE) {
                running = copy.write_all(page).inspect(|()| written += page.len()).is_ok()
                    && until(&copy, PollFlags::OUT, exited);
                if !running {
                    break;
                }
            }
            let read = written - if running { 0 } else { rustix::io::ioctl_fionread(&unread).unwrap_or(0) as usize };
            hasher.update(&piece[..read]);
            stream.take(bytes, read as u64);
            bytes += read as u64;
        }
        (offered, (bytes > 0 || ended).then(|| Input { bytes, sha256: hasher.into(), ended, taken: true }))
    }
}

/// Of a file, this much tells a cut-off command's input from another.
const CHECKED_FILE_BYTES: u64 = 1024 * 1024;

/// Waits until `source` is ready; `false` if the command exits first.
fn until(source: &impl AsFd, ready: PollFlags, exited: &PipeReader) -> bool {
    let mut watched = [PollFd::new(source, ready), PollFd::new(exited, PollFlags::IN)];
    while poll(&mut watched, None).is_err() {}
    watched[1].revents().is_empty()
}

/// Reads a file from an offset without moving its own.
struct At<'a>(&'a File, u64);

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&read| self.1 += read as u64)
    }
}

fn file_input(file: &File, start: u64, limit: u64, taken: bool) -> io::Result<Input> {
    let (sha256, bytes) = digest_chunks(At(file, start).take(limit), drop)?;
    Ok(Input { bytes, sha256, ended: start + bytes >= file.metadata()?.len(), taken })
}

impl Source {
    fn digest_of_first(&mut self, input: &Input) -> io::Result<Option<Digest>> {
        let (sha256, bytes) = match self {
            Self::Null | Self::Opaque => (Digest::of([]), 0),
            Self::File { file, start, .. } => digest_chunks(At(file, *start).take(input.bytes), drop)?,
            Self::Stream(stream) => stream.digest_of_first(input)?,
        };
        Ok((bytes == input.bytes).then_some(sha256))
    }

    fn ends_after(&mut self, input: &Input) -> io::Result<bool> {
        match self {
            Self::Null | Self::Opaque => Ok(true),
            Self::File { file, start, .. } => Ok(*start + input.bytes >= file.metadata()?.len()),
            Self::Stream(stream) if stream.spooled > input.bytes => Ok(false),
            Self::Stream(stream) => {
                let wanted = (input.bytes - stream.spooled) as usize;
                let (seen, closed) = stream.peek_at_least(wanted + 1, input.bytes > 0)?;
                Ok(closed && seen.len() == wanted)
            }
        }
    }
}

impl Stream {
    fn digest_of_first(&mut self, input: &Input) -> io::Result<(Digest, u64)> {
        let missing = input.bytes.saturating_sub(self.spooled);
        let mut peeked = Vec::new();
        if missing > PEEK as u64 {
            let spool = self.spool.take().map_or_else(tempfile::tempfile, Ok)?;
            self.spooled += io::copy(&mut (&self.file).take(missing), self.spool.insert(spool))?;
        } else if missing > 0 {
            peeked = self.peek_at_least(missing as usize, input.taken)?.0;
        }
        match &self.spool {
            Some(spool) => digest_chunks(At(spool, 0).chain(&peeked[..]).take(input.bytes), drop),
            None => digest_chunks(peeked.take(input.bytes), drop),
        }
    }

    /// Waits for that many bytes or the end, and says whether the writer has closed. The recorded
    /// command's own waiting is `endless`; any other wait is bounded.
    fn peek_at_least(&self, wanted: usize, endless: bool) -> io::Result<(Vec<u8>, bool)> {
        let began = Instant::now();
        loop {
            let mut watched = [PollFd::new(&self.file, PollFlags::IN | HUNG_UP)];
            let ready = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: 100_000_000 })) == Ok(1);
            let closed = watched[0].revents().intersects(PollFlags::HUP | HUNG_UP);
            let seen = if ready { self.peek(wanted)? } else { Vec::new() };
            // A writer whose pipe is full of small pieces cannot add to it, however long this waits.
            let stuck = began.elapsed() > if endless { PATIENCE * 200 } else { PATIENCE };
            if closed || seen.len() >= wanted || stuck {
                return Ok((seen, closed));
            }
            std::thread::sleep(Duration::from_micros(200).max(began.elapsed() / 16).min(Duration::from_millis(50)));
        }
    }

    /// The bytes at that offset, without taking them. Empty at the end.
    fn piece_at(&self, offset: u64) -> io::Result<Vec<u8>> {
        let Some(spool) = self.spool.as_ref().filter(|_| offset < self.spooled) else { return self.peek(PEEK) };
        let mut piece = Vec::new();
        At(spool, offset).take(PEEK as u64).read_to_end(&mut piece).map(|_| piece)
    }

    fn take(&self, offset: u64, bytes: u64) {
        if offset >= self.spooled {
            _ = io::copy(&mut (&self.file).take(bytes), &mut io::sink());
        }
    }

    fn peek(&self, limit: usize) -> io::Result<Vec<u8>> {
        let mut piece = vec![0; limit];
        let length = match self.is_socket {
            true => rustix::net::recv(&self.file, &mut piece[..], RecvFlags::PEEK | RecvFlags::DONTWAIT)?.0,
            false => peek_pipe(&self.file, &mut piece)?,
        };
        piece.truncate(length);
        Ok(piece)
    }
}

#[cfg(target_os = "linux")]
const HUNG_UP: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const HUNG_UP: PollFlags = PollFlags::HUP;

#[cfg(target_os = "linux")]
fn peek_pipe(source: &File, piece: &mut [u8]) -> io::Result<usize> {
    let (mut reader, writer) = pipe()?;
    let length = rustix::io::retry_on_intr(|| {
        rustix::pipe::tee(source, &writer, piece.len(), rustix::pipe::SpliceFlags::NONBLOCK)
    })?;
    reader.read_exact(&mut piece[..length]).map(|()| length)
}

#[cfg(not(target_os = "linux"))]
fn peek_pipe(_: &File, _: &mut [u8]) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
