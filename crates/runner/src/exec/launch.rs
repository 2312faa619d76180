//! Starts a command only once its process is on record, and relays its streams until it exits.

use std::io::{self, PipeReader, PipeWriter, Read, Write, pipe};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};

use ledger_client::process;
use ledger_core::Result;
use ledger_core::model::{Input, Process};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, getpid, getppid};

use super::record::{Channel, Recorder};
use super::stdin::Stdin;
use ledger_console::signals;

pub struct Ended {
    pub status: ExitStatus,
    /// The start of its stdin, and what it really read.
    pub offered: Option<Input>,
    pub taken: Option<Input>,
}

/// Records the command's process, or the start of its input.
pub type Attach<'a> = &'a (dyn Fn(Option<Process>, Option<Input>) -> Result<()> + Sync);

/// An error means that the command never ran.
pub fn launch(mut command: Command, stdin: &mut Stdin, recorder: &mut Recorder, attach: Attach) -> io::Result<Ended> {
    let ((stdout, stdout_end), (stderr, stderr_end)) = (pipe()?, pipe()?);
    let ((mut pid_reader, pid_writer), (gate, mut gate_opener)) = (pipe()?, pipe()?);
    let (exited, exit_notice) = pipe()?;
    let (child_stdin, mut offered, feeder) = stdin.connect()?;
    command.stdin(child_stdin).stdout(stdout_end).stderr(stderr_end);
    let parent = getpid();
    // SAFETY: between fork and exec the closure makes only async-signal-safe calls, and allocates nothing.
    unsafe { command.pre_exec(move || wait_at_gate(parent, &pid_writer, &gate)) };
    std::thread::scope(|scope| {
        // `spawn` returns only after the exec, so the gate must be opened by another thread.
        let waiter = scope.spawn(move || {
            let _closed_on_exit = exit_notice;
            let child = command.spawn();
            drop(command);
            signals::wait(&mut child?)
        });
        let mut pid = [0; 4];
        if pid_reader.read_exact(&mut pid).is_ok() {
            let pid = i32::from_ne_bytes(pid);
            if let Some(child) = Pid::from_raw(pid) {
                signals::adopt(child);
            }
            let recorded =
                attach(process::identify(pid.cast_unsigned()), offered).inspect_err(ledger_console::out::complain);
            // A child that a signal has ended no longer listens.
            _ = gate_opener.write_all(&[recorded.is_ok().into()]);
        }
        let feeding = feeder.map(|feeder| scope.spawn(|| stdin.feed(feeder, &exited, attach)));
        relay([(Channel::Stdout, Some(stdout)), (Channel::Stderr, Some(stderr))], &exited, recorder);
        let fed = feeding.map(|thread| thread.join().expect("the feeder does not panic"));
        let status = waiter.join().expect("the waiter does not panic")?;
        offered = fed.and_then(|fed| fed.0).or(offered);
        Ok((status, fed.and_then(|fed| fed.1)))
    })
    .map(|(status, taken)| Ended { status, offered, taken: taken.or_else(|| stdin.taken_from_file()) })
}

/// In the child. Were it to run before its pid is recorded, a killed wrapper would hide a running write.
fn wait_at_gate(parent: Pid, pid_writer: &PipeWriter, gate: &PipeReader) -> io::Result<()> {
    signals::restore_defaults();
    rustix::io::write(pid_writer, &getpid().as_raw_nonzero().get().to_ne_bytes())?;
    // Siblings at their own gates hold this pipe open, so its end says nothing about the parent.
    while getppid() == Some(parent) {
        if poll(&mut [PollFd::new(gate, PollFlags::IN)], Some(&Timespec { tv_sec: 0, tv_nsec: 20_000_000 })) == Ok(1) {
            let mut open = [0];
            rustix::io::read(gate, &mut open)?;
            return if open == [1] { Ok(()) } else { Err(rustix::io::Errno::CANCELED.into()) };
        }
    }
    // SAFETY: `_exit` is async-signal-safe. Nobody is left to take an error.
    unsafe { libc::_exit(1) }
}

/// Copies output until the command exits. What a background child prints later is not the call's.
fn relay(mut streams: [(Channel, Option<PipeReader>); 2], exited: &PipeReader, recorder: &mut Recorder) {
    let mut buffer = vec![0; 64 * 1024];
    // Returns how much it copied. Closing a stream whose reader is gone gives the command its SIGPIPE.
    let mut copy = |channel: Channel, stream: &mut Option<PipeReader>| {
        let read = stream.as_mut().map_or(0, |stream| stream.read(&mut buffer).unwrap_or(0));
        if let Some(full) = stream.as_ref().filter(|_| read == buffer.len()) {
            widen(full);
        }
        if read == 0 || recorder.take(channel, &buffer[..read]).is_err() {
            *stream = None;
        }
        read as u64
    };
    loop {
        let sources = [streams[0].1.as_ref(), streams[1].1.as_ref(), Some(exited)];
        let mut watched = sources.map(|source| PollFd::new(source.unwrap_or(exited), PollFlags::IN));
        _ = poll(&mut watched, None);
        let ready = watched.map(|source| !source.revents().is_empty());
        if ready[2] {
            break;
        }
        for ((channel, stream), is_ready) in streams.iter_mut().zip(ready) {
            if is_ready {
                copy(*channel, stream);
            }
        }
    }
    for (channel, mut stream) in streams {
        let mut left = stream.as_ref().and_then(|stream| rustix::io::ioctl_fionread(stream).ok()).unwrap_or(0);
        while left > 0 && stream.is_some() {
            left = left.saturating_sub(copy(channel, &mut stream));
        }
        if let Some(stream) = stream.filter(has_writers) {
            hand_over(channel, stream);
        }
    }
}

/// Lets a command that has filled its pipe print the next chunk while the last one is stored.
#[cfg(target_os = "linux")]
fn widen(stream: &PipeReader) {
    // Past the user's quota of pipe memory, the command only waits more.
    _ = rustix::pipe::fcntl_setpipe_size(stream, ledger_core::limits::CHUNK_BYTES);
}

#[cfg(not(target_os = "linux"))]
fn widen(_: &PipeReader) {}

fn has_writers(stream: &PipeReader) -> bool {
    let mut watched = [PollFd::new(stream, PollFlags::IN)];
    poll(&mut watched, Some(&Timespec::default())).is_ok() && !watched[0].revents().contains(PollFlags::HUP)
}

/// Keeps a background child's output flowing after this process is gone, so that printing does not
/// kill it. Into a pipe it is dropped instead: whoever reads that would wait for the child.
fn hand_over(channel: Channel, stream: PipeReader) {
    let own = if channel == Channel::Stdout {
        io::stdout().as_fd().try_clone_to_owned()
    } else {
        io::stderr().as_fd().try_clone_to_owned()
    };
    let kind = |fd: &_| rustix::fs::fstat(fd).map(|stat| rustix::fs::FileType::from_raw_mode(stat.st_mode));
    let lasting =
        own.ok().filter(|fd| !matches!(kind(fd), Ok(rustix::fs::FileType::Fifo | rustix::fs::FileType::Socket)));
    let mut cat = Command::new("cat");
    // It ends when the background child does; if it cannot start, that child meets a closed pipe.
    _ = cat
        .stdin(stream)
        .stdout(lasting.map_or(Stdio::null(), Stdio::from))
        .stderr(Stdio::null())
        .current_dir("/")
        .spawn();
}
