//! The harness's process, and the commands that outlive it.

use std::collections::HashMap;
use std::ffi::OsString;

use ledger_client::process::identify;
use ledger_core::model::{CallView, Process, Time};
use ledger_core::policy::shell::base_name;
use ledger_core::{Code, Error, Result};

use super::harness::Harness;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "fish"];
/// The kernel counts a process's age in hundredths of a second.
const CLOCK_SLACK_MS: i64 = 50;

/// A live process, as far as this user may see it.
#[derive(Default)]
pub struct Candidate {
    parent: u32,
    argv: Vec<String>,
    environment: HashMap<OsString, OsString>,
    started_at: Time,
    shares_stdin: bool,
}

impl Candidate {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(std::ffi::OsStr::new(name))?.to_str()
    }

    fn runs(&self, programs: &[&str]) -> bool {
        self.argv.first().is_some_and(|program| programs.contains(&base_name(program)))
    }

    /// The line that a shell was given with `-c`.
    pub fn script(&self) -> Option<&str> {
        let (flags, rest) =
            self.argv.get(1..)?.split_at(self.argv[1..].iter().take_while(|arg| arg.starts_with('-')).count());
        let has_line = self.runs(&SHELLS) && flags.iter().any(|flag| !flag.starts_with("--") && flag.contains('c'));
        rest.first().map(String::as_str).filter(|_| has_line)
    }

    /// It lives for this one event: it has one command to run, or it was handed the event itself.
    fn only_starts_the_hook(&self) -> bool {
        self.script().is_some_and(|line| !line.trim().contains([';', '\n']))
            || self.shares_stdin && (self.runs(&SHELLS) || self.runs(&["timeout", "time"]))
    }
}

fn ancestors(first: u32) -> impl Iterator<Item = (u32, Candidate)> {
    let look = |pid| Some((pid, system::look_at(pid)?));
    std::iter::successors(look(first), move |(_, process)| look(process.parent))
}

/// The process whose death is the conversation's crash. It is never known by its name.
pub fn owner(harness: &Harness, session: &str) -> Result<Process> {
    let parent = std::os::unix::process::parent_id();
    let starter =
        || ancestors(parent).find(|(_, process)| !process.only_starts_the_hook()).map_or(parent, |(pid, _)| pid);
    (harness.own_pid)(session).and_then(identify).or_else(|| identify(starter())).ok_or_else(|| {
        Error::new(Code::Io, "the harness's process cannot be seen")
            .hint("run the hook on the harness's machine, with /proc")
    })
}

/// The process with a pid that the harness has just reported, if the harness really started it.
pub fn child_of(owner: &Process, pid: u32) -> Option<Process> {
    identify(pid).filter(|_| ancestors(pid).skip(1).any(|(above, _)| above == owner.pid))
}

/// For each of the shell calls, the oldest process that still carries it out.
pub fn survivors<'a>(harness: &Harness, session: &str, calls: &'a [CallView]) -> Vec<(&'a CallView, Process)> {
    let calls: Vec<&CallView> = calls.iter().filter(|call| call.tool == harness.tools.shell).collect();
    let Some(since) = calls.iter().map(|call| call.started_at.0 - CLOCK_SLACK_MS).min() else { return Vec::new() };
    let young: Vec<(u32, Candidate)> = system::started_since(Time(since));
    let survivor = |call: &'a CallView| {
        let fits = |process: &Candidate| {
            process.started_at.0 >= call.started_at.0 - CLOCK_SLACK_MS && (harness.carries_out)(process, session, call)
        };
        let fitting: Vec<_> = young.iter().filter(|(_, process)| fits(process)).collect();
        let topmost = fitting.iter().filter(|(_, process)| fitting.iter().all(|(pid, _)| *pid != process.parent));
        let found = topmost.filter_map(|(pid, _)| identify(*pid));
        Some((call, found.min_by_key(|process| process.started)?))
    };
    calls.into_iter().filter_map(survivor).collect()
}

#[cfg(target_os = "linux")]
mod system {
    use ledger_core::model::Time;
    use procfs::Current;

    use super::Candidate;

    fn started_at(process: &procfs::process::Process) -> Option<Time> {
        let after_boot = process.stat().ok()?.starttime as f64 / procfs::ticks_per_second() as f64;
        let age = procfs::Uptime::current().ok()?.uptime - after_boot;
        Some(ledger_engine::clock::now().plus_seconds(-age))
    }

    pub fn look_at(pid: u32) -> Option<Candidate> {
        let process = procfs::process::Process::new(pid.try_into().ok()?).ok()?;
        let stdin = |of: &str| std::fs::read_link(format!("/proc/{of}/fd/0")).ok();
        Some(Candidate {
            parent: process.stat().ok()?.ppid.unsigned_abs(),
            argv: process.cmdline().unwrap_or_default(),
            environment: process.environ().unwrap_or_default(),
            started_at: started_at(&process)?,
            shares_stdin: stdin(&pid.to_string()).is_some_and(|theirs| Some(theirs) == stdin("self")),
        })
    }

    /// Only this user's processes.
    pub fn started_since(moment: Time) -> Vec<(u32, Candidate)> {
        let (me, all) = (rustix::process::geteuid().as_raw(), procfs::process::all_processes());
        let mine = all.into_iter().flatten().flatten().filter(|process| process.uid().is_ok_and(|uid| uid == me));
        let pids = mine.filter(|process| started_at(process) >= Some(moment)).map(|process| process.pid.unsigned_abs());
        pids.filter_map(|pid| Some((pid, look_at(pid)?))).collect()
    }
}

/// The owner is the hook's parent, and no command is known to have survived.
#[cfg(not(target_os = "linux"))]
mod system {
    use super::{Candidate, Time};

    pub fn look_at(_: u32) -> Option<Candidate> {
        None
    }

    pub fn started_since(_: Time) -> Vec<(u32, Candidate)> {
        Vec::new()
    }
}
