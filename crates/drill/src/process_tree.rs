//! A command with all that it starts, even in sessions of their own, as a sidecar is.

use std::collections::HashSet;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

/// A process that outlasts this is stuck in the kernel, or is another user's.
const DYING: Duration = Duration::from_secs(5);

/// While it exists, this process must have no other child. Dropping it kills them all.
pub struct ProcessTree {
    pub root: Child,
}

impl ProcessTree {
    pub fn spawn(command: &mut Command) -> std::io::Result<Self> {
        system::adopt_orphans(true);
        command.spawn().map(|root| Self { root }).inspect_err(|_| system::adopt_orphans(false))
    }

    /// Those that have not ended.
    pub fn members(&mut self) -> Vec<Pid> {
        _ = self.root.try_wait();
        let all = system::parents();
        let mut found = vec![rustix::process::getpid()];
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(all.iter().filter(|(_, its_parent)| *its_parent == parent).map(|(pid, _)| *pid));
            next += 1;
        }
        let root = Pid::from_child(&self.root);
        // Reaps the orphans. The root's status is left for its `Child`.
        let has_ended = |pid| pid != root && matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(Some(_)));
        found.into_iter().skip(1).filter(|&pid| !has_ended(pid)).collect()
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let began = Instant::now();
        // All are stopped before any is killed, so that none acts on another's death, as in a power cut.
        let mut stopped = HashSet::new();
        while began.elapsed() < DYING {
            let new: Vec<Pid> = self.members().into_iter().filter(|&pid| stopped.insert(pid)).collect();
            if new.is_empty() {
                break;
            }
            signal_all(&new, Signal::STOP);
        }
        if matches!(self.root.try_wait(), Ok(None)) {
            // Where orphans cannot be adopted, this reaches those that stayed in the group.
            _ = kill_process_group(Pid::from_child(&self.root), Signal::KILL);
        }
        let mut left: Vec<Pid> = stopped.into_iter().collect();
        while !left.is_empty() && began.elapsed() < 2 * DYING {
            signal_all(&left, Signal::KILL);
            std::thread::sleep(Duration::from_millis(1));
            left = self.members();
        }
        system::adopt_orphans(false);
    }
}

fn signal_all(pids: &[Pid], signal: Signal) {
    for &pid in pids {
        // One that has just ended needs no signal.
        _ = kill_process(pid, signal);
    }
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::process::{Pid, getpid, set_child_subreaper};

    /// Only while the job runs, so that a server which `--reset` leaves behind is not taken for the job's.
    pub fn adopt_orphans(adopt: bool) {
        _ = set_child_subreaper(adopt.then(getpid));
    }

    /// Each process with its parent.
    pub fn parents() -> Vec<(Pid, Pid)> {
        let all = procfs::process::all_processes().into_iter().flatten();
        let stats = all.filter_map(|process| process.ok()?.stat().ok());
        stats.filter_map(|stat| Pid::from_raw(stat.pid).zip(Pid::from_raw(stat.ppid))).collect()
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use rustix::process::Pid;
    use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

    pub fn adopt_orphans(_: bool) {}

    pub fn parents() -> Vec<(Pid, Pid)> {
        let Ok(mut system) = System::new() else { return Vec::new() };
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing());
        let pid = |pid: sysinfo::Pid| Pid::from_raw(pid.as_u32().try_into().ok()?);
        system.processes().values().filter_map(|process| pid(process.pid()).zip(pid(process.parent()?))).collect()
    }
}
