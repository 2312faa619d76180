//! Names processes exactly, and tells whether they still live.

use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;

use ledger_core::model::{Liveness, Process};
use ledger_core::{Code, Error, Result};

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The OS user and host.
pub fn actor() -> &'static str {
    static ACTOR: OnceLock<String> = OnceLock::new();
    ACTOR.get_or_init(|| format!("{}@{}", user_name(), host_name()))
}

pub fn user_name() -> String {
    whoami::fallible::username().unwrap_or_else(|_| format!("uid {}", rustix::process::geteuid().as_raw()))
}

/// This machine, boot and pid namespace, with no process filled in.
fn here() -> &'static Process {
    static HERE: OnceLock<Process> = OnceLock::new();
    HERE.get_or_init(|| Process { host: host_name(), ..system::place() })
}

/// The process that has this pid now.
pub fn identify(pid: u32) -> Option<Process> {
    Some(Process { pid, started: system::start_time(pid)?, ..here().clone() })
}

pub fn current() -> Result<Process> {
    identify(std::process::id())
        .ok_or_else(|| Error::new(Code::Io, "this process cannot read its own start time").hint("mount /proc"))
}

pub fn liveness(process: &Process) -> Liveness {
    let here = here();
    if process.boot != here.boot {
        let rebooted = !here.machine.is_empty() && (&process.machine, &process.host) == (&here.machine, &here.host);
        return if rebooted { Liveness::Dead } else { Liveness::Unknown };
    }
    if process.namespace != here.namespace || here.boot.is_empty() {
        return Liveness::Unknown;
    }
    // Another user's processes may be hidden from this one.
    let hidden =
        || pid_of(process).is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::PERM));
    // One that cannot see itself, say for want of a file descriptor, cannot tell that another is gone.
    let blind = || system::start_time(std::process::id()).is_none();
    match system::start_time(process.pid) {
        Some(started) if started == process.started => Liveness::Alive,
        None if hidden() || blind() => Liveness::Unknown,
        _ => Liveness::Dead,
    }
}

/// Whether a signal has stopped the process.
pub fn is_stopped(pid: u32) -> bool {
    system::is_stopped(pid)
}

pub fn pid_of(process: &Process) -> Option<rustix::process::Pid> {
    rustix::process::Pid::from_raw(process.pid.try_into().ok()?)
}

/// One byte of a file beside the ledger for each owner. The kernel frees it when the owner dies,
/// which tells other containers what a pid cannot.
pub struct Locks {
    path: PathBuf,
    held: OnceLock<Option<(File, u32)>>,
}

impl Locks {
    pub fn new(path: PathBuf) -> Self {
        Self { path, held: OnceLock::new() }
    }

    pub fn acquire(&self) -> Option<u32> {
        use std::os::unix::fs::OpenOptionsExt;
        let take = || {
            let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.path).ok()?;
            let byte = uuid::Uuid::new_v4().as_u128() as u32;
            system::lock_byte(&file, byte, true)?;
            Some((file, byte))
        };
        self.held.get_or_init(take).as_ref().map(|&(_, byte)| byte)
    }

    pub fn holder(&self, byte: u32) -> Liveness {
        match File::open(&self.path).ok().and_then(|file| system::lock_byte(&file, byte, false)) {
            Some(true) => Liveness::Alive,
            Some(false) => Liveness::Dead,
            None => Liveness::Unknown,
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    use procfs::FromRead;

    use ledger_core::model::{Digest, Process};

    pub fn place() -> Process {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        let machine = read("/etc/machine-id");
        Process {
            // The id itself is not meant to leave the machine.
            machine: if machine.is_empty() { machine } else { Digest::of(format!("tool-ledger {machine}")).short() },
            boot: read("/proc/sys/kernel/random/boot_id"),
            namespace: std::fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()),
            ..Process::default()
        }
    }

    /// In clock ticks since boot. A zombie has none: it will never act again.
    pub fn start_time(pid: u32) -> Option<u64> {
        let stat = procfs::process::Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
        (!matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1).then_some(stat.starttime)
    }

    pub fn is_stopped(pid: u32) -> bool {
        procfs::process::Stat::from_file(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.state == 'T')
    }

    /// Takes the lock, or only tests it. Returns whether it is held.
    pub fn lock_byte(file: &std::fs::File, byte: u32, take: bool) -> Option<bool> {
        // SAFETY: `flock` is plain data for which zero is valid, and it outlives the call.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        (lock.l_type, lock.l_start, lock.l_len) = (libc::F_WRLCK as _, byte.into(), 1);
        let result = unsafe {
            libc::fcntl(file.as_raw_fd(), if take { libc::F_OFD_SETLK } else { libc::F_OFD_GETLK }, &raw mut lock)
        };
        (result == 0).then_some(i32::from(lock.l_type) != libc::F_UNLCK)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

    use ledger_core::model::Process;

    /// Start times are wall-clock here, so they tell boots apart by themselves.
    pub fn place() -> Process {
        Process { boot: super::host_name(), ..Process::default() }
    }

    fn status_and_start_time(pid: u32) -> Option<(ProcessStatus, u64)> {
        let (mut system, pid) = (System::new().ok()?, Pid::from_u32(pid));
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, ProcessRefreshKind::nothing());
        // Another user's process is listed with a start time of 0, which would pass for a reused pid.
        let process = system.process(pid).filter(|process| process.start_time() != 0)?;
        Some((process.status(), process.start_time()))
    }

    pub fn start_time(pid: u32) -> Option<u64> {
        status_and_start_time(pid).filter(|&(status, _)| status != ProcessStatus::Zombie).map(|(_, started)| started)
    }

    pub fn is_stopped(pid: u32) -> bool {
        status_and_start_time(pid).is_some_and(|(status, _)| status == ProcessStatus::Stop)
    }

    pub fn lock_byte(_: &std::fs::File, _: u32, _: bool) -> Option<bool> {
        None
    }
}
