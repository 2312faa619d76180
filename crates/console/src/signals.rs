//! Notes the signals that ask this process to stop, and passes signals on to its commands.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use ledger_client::Waiter;
use ledger_core::{Error, Result};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Origin;

pub const STOPPING: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
const PASSED_ON: [c_int; 6] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2];
/// One signal can arrive by two ways: sent to the group, and passed on by `ledger run`.
const ECHO: Duration = Duration::from_millis(300);

static RECEIVED: AtomicI32 = AtomicI32::new(0);
static COUNT: AtomicU32 = AtomicU32::new(0);
static FATAL: AtomicI32 = AtomicI32::new(0);
static CHILDREN: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
/// Present once this process listens.
static ALSO: Mutex<Option<Callback>> = Mutex::new(None);
static WAITER: Mutex<Option<Arc<Waiter>>> = Mutex::new(None);

type Callback = Arc<dyn Fn(c_int) + Send + Sync>;

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: with no new action, this only reads the current one into zeroed plain data.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Whether a key made the terminal send it, to every process of the foreground group.
#[cfg(target_os = "linux")]
fn is_from_terminal(origin: &Origin) -> bool {
    origin.cause == signal_hook::low_level::siginfo::Cause::Kernel && origin.signal != SIGHUP
}

/// macOS has no `SI_KERNEL`, so no signal names the kernel as its cause. A key's signal has no sender, or one outside
/// this session.
#[cfg(not(target_os = "linux"))]
fn is_from_terminal(origin: &Origin) -> bool {
    use rustix::process::{getpgrp, getsid};
    let in_foreground =
        || std::fs::File::open("/dev/tty").is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()));
    let sender = origin.process.and_then(|sender| Pid::from_raw(sender.pid));
    let is_outside = |sender| getsid(Some(sender)).is_ok_and(|session| Ok(session) != getsid(None));
    matches!(origin.signal, SIGINT | SIGQUIT) && sender.is_none_or(is_outside) && in_foreground()
}

/// Starts listening. `also` is told of each stopping signal that the terminal did not deliver to all.
/// It replaces any earlier one.
pub fn listen(also: impl Fn(c_int) + Send + Sync + 'static) -> Result<()> {
    if ALSO.lock().replace(Arc::new(also)).is_some() {
        return Ok(());
    }
    // What `nohup` or `&` made this process ignore, its commands must ignore too.
    let wanted: Vec<c_int> = PASSED_ON.into_iter().filter(|&signal| !is_ignored(signal)).collect();
    let failed = |cause| Error::io("listening for signals", cause);
    for &signal in wanted.iter().filter(|signal| STOPPING.contains(signal)) {
        let note = move || {
            RECEIVED.store(signal, Ordering::SeqCst);
            COUNT.fetch_add(1, Ordering::SeqCst);
        };
        // SAFETY: the handler only stores to atomics. It runs there so that the signal is on
        // record before this process can see a child die of it.
        unsafe { signal_hook::low_level::register(signal, note) }.map_err(failed)?;
    }
    let mut arrivals = SignalsInfo::<WithOrigin>::new(wanted).map_err(failed)?;
    std::thread::spawn(move || {
        let mut last: Option<(c_int, Instant)> = None;
        for origin in &mut arrivals {
            let (signal, stops) = (origin.signal, STOPPING.contains(&origin.signal));
            if let Some(waiter) = WAITER.lock().as_ref().filter(|_| stops) {
                waiter.cancel();
            }
            if is_from_terminal(&origin)
                || stops && last.is_some_and(|(earlier, at)| earlier == signal && at.elapsed() < ECHO)
            {
                continue;
            }
            last = Some((signal, Instant::now()));
            CHILDREN.lock().iter().for_each(|&child| send(child, signal));
            let also = ALSO.lock().clone();
            if let Some(also) = also.filter(|_| stops) {
                also(signal);
            }
        }
    });
    Ok(())
}

/// A waiter that a stopping signal cancels, even one that has come already. For a process with no command running.
pub fn waiter() -> Result<Arc<Waiter>> {
    let waiter = Arc::clone(WAITER.lock().get_or_insert_default());
    listen(drop)?;
    if received().is_some() {
        waiter.cancel();
    }
    Ok(waiter)
}

pub fn send(pid: Pid, signal: c_int) {
    // A process that has just ended needs no signal.
    _ = Signal::from_named_raw(signal).map(|signal| rustix::process::kill_process(pid, signal));
}

/// The latest signal that asked this process to stop.
pub fn received() -> Option<c_int> {
    Some(RECEIVED.load(Ordering::SeqCst)).filter(|&signal| signal != 0)
}

/// How many such signals have come.
pub fn count() -> u32 {
    COUNT.load(Ordering::SeqCst)
}

/// Passes signals on to the child, and any that it has just missed.
pub fn adopt(child: Pid) {
    CHILDREN.lock().push(child);
    if let Some(signal) = received() {
        send(child, signal);
    }
}

/// Waits for the child. It is released before it is reaped, so that no signal meets a reused pid.
pub fn wait(child: &mut std::process::Child) -> std::io::Result<std::process::ExitStatus> {
    use rustix::process::{WaitId, WaitIdOptions, waitid};
    let pid = Pid::from_child(child);
    rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT))?;
    CHILDREN.lock().retain(|&other| other != pid);
    child.wait()
}

/// In a child before its exec, where this process's handlers would otherwise still run.
pub fn restore_defaults() {
    for signal in PASSED_ON.into_iter().filter(|&signal| !is_ignored(signal)) {
        // SAFETY: `signal` is async-signal-safe, and the default action needs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

pub fn name(signal: c_int) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), str::to_owned)
}

/// As a shell reports it.
pub fn exit_code(status: std::process::ExitStatus) -> u8 {
    use std::os::unix::process::ExitStatusExt;
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Makes this process end by that signal, once it has cleaned up.
pub fn end_by(signal: c_int) {
    FATAL.store(signal, Ordering::SeqCst);
}

/// A shell stops its script on Ctrl-C only if the command died of it, not if it exited 130.
pub fn die_as_the_command_did() {
    if let signal @ (SIGINT | SIGTERM | SIGHUP) = FATAL.load(Ordering::SeqCst) {
        _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}
