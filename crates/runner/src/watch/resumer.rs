//! Chooses the jobs that a watcher may resume, claims them, and runs `ledger resume` for each.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use ledger_client::{Client, Home, Settings};
use ledger_console::{out, signals};
use ledger_core::error::Doing;
use ledger_core::model::{Labels, RecoveredBy, StopCause};
use ledger_core::protocol::{JobCharter, JobClaim, JobRecoverable, Recoverable};
use ledger_core::rules::recovery::MAX_CLAIMS;
use ledger_core::{Code, Error, Result};
use rustix::process::Pid;

use super::{POLL, WatchArgs};
use crate::witness::Witness;

const OVERTAKEN: &str = "another run of it has started since";

pub struct Resumer {
    client: Arc<Client>,
    settings: Settings,
    program: PathBuf,
    limit: usize,
    labels: Labels,
    any_starter: bool,
    children: Vec<(Recoverable, Child)>,
    /// The runs that are due but not for this watcher, so that each is looked at and reported once.
    passed_over: HashSet<String>,
    /// The variables that hold the addresses and secrets of `[[notify]]`, which no job is to see.
    hidden: BTreeSet<String>,
    /// Some resume started no run.
    pub was_refused: bool,
}

enum Choice {
    /// This user started it, with that home.
    Own(Home),
    Others,
    PassOver(&'static str),
}

impl Resumer {
    pub fn new(client: &Arc<Client>, settings: Settings, args: &WatchArgs) -> Result<Self> {
        Ok(Self {
            client: Arc::clone(client),
            settings,
            program: std::env::current_exe().doing("finding", "this program")?,
            limit: args.jobs.into(),
            labels: args.label.iter().cloned().collect(),
            any_starter: args.any_starter,
            children: Vec::new(),
            passed_over: HashSet::new(),
            hidden: BTreeSet::new(),
            was_refused: false,
        })
    }

    pub fn running(&self) -> usize {
        self.children.len()
    }

    fn has_room(&self) -> bool {
        self.children.len() < self.limit && signals::received().is_none()
    }

    pub fn start_due(&mut self) -> Result<()> {
        if !self.has_room() {
            return Ok(());
        }
        for entry in self.client.policy.notify().unwrap_or_default().iter() {
            self.hidden.extend(entry.variables().map(str::to_owned));
        }
        let (client, mut listed) = (Arc::clone(&self.client), HashSet::new());
        let list =
            JobRecoverable { by: RecoveredBy::Command, labels: self.labels.clone(), ..JobRecoverable::default() };
        for page in client.pages(list) {
            for due in page?.runs {
                if !self.has_room() {
                    return Ok(());
                }
                listed.insert(due.run_id.clone());
                if !self.passed_over.contains(&due.run_id) {
                    self.take(due)?;
                }
            }
        }
        self.passed_over.retain(|run_id| listed.contains(run_id));
        Ok(())
    }

    fn choose(&self, due: &Recoverable) -> Result<Choice> {
        let stored = match self.client.call(charter_of(due)) {
            Err(error) if error.code == Code::Damaged => return Ok(Choice::PassOver("its stored command is damaged")),
            Err(error) if error.code == Code::NothingToResume => return Ok(Choice::PassOver(OVERTAKEN)),
            stored => stored?,
        };
        let (Some(launch), Some(workspace), true) =
            (&stored.charter.launch, &due.workspace, stored.run.run_id == due.run_id)
        else {
            return Ok(Choice::PassOver(OVERTAKEN));
        };
        if !Path::new(workspace).is_dir() {
            return Ok(Choice::PassOver("its folder is not on this machine"));
        }
        let witness = Witness::of(&due.job, workspace, launch);
        let homes = [Some(self.settings.home.clone()), Home::find(Path::new(workspace)).ok()];
        Ok(match homes.into_iter().flatten().find(|home| witness.is_in(home)) {
            Some(home) => Choice::Own(home),
            None if self.any_starter => Choice::Others,
            None => Choice::PassOver("this user did not start its command here; see --any-starter"),
        })
    }

    fn take(&mut self, due: Recoverable) -> Result<()> {
        let mut command = Command::new(&self.program);
        command
            .args(["resume", "--as-checked", &due.run_id])
            .args(due.turn.iter().map(|turn| format!("--turn={turn}")));
        command.current_dir(due.workspace.as_deref().unwrap_or(".")).env("LEDGER_DB", self.settings.location()?);
        match self.choose(&due)? {
            // It resumes under the policy that it started with, and not the watcher's.
            Choice::Own(home) => _ = command.env("LEDGER_HOME", home.path()).env_remove("LEDGER_POLICY"),
            Choice::Others => {
                command.env("LEDGER_HOME", self.settings.home.path());
                command.envs(self.client.policy.named().map(|path| ("LEDGER_POLICY", path)));
            }
            Choice::PassOver(why) => {
                out::say(format!("leaving job {}: {why}", due.job));
                self.passed_over.insert(due.run_id);
                return Ok(());
            }
        }
        for name in &self.hidden {
            command.env_remove(name);
        }
        match self.client.call(JobClaim { run_id: due.run_id.clone() }) {
            Err(error) if error.code == Code::WrongStatus => return Ok(()),
            claimed => claimed?,
        };
        let why = if due.cause == StopCause::Crashed { "crashed" } else { "is no longer held" };
        out::say(format!("job {} {why}", due.job));
        // In a group of its own, so that Ctrl-C does not interrupt it: an interrupted job is never resumed unasked.
        let child = command.stdin(Stdio::null()).process_group(0).spawn();
        self.children.push((due, child.map_err(|cause| Error::io("starting `ledger resume`", cause))?));
        Ok(())
    }

    /// Returns whether any job has ended.
    pub fn reap(&mut self) -> bool {
        let ended: Vec<_> = self.children.extract_if(.., |(_, child)| !matches!(child.try_wait(), Ok(None))).collect();
        let has_ended = !ended.is_empty();
        for (due, mut child) in ended {
            if child.wait().is_ok_and(|status| status.success()) {
                continue;
            }
            let latest = self.client.call(charter_of(&due));
            if latest.is_ok_and(|latest| latest.run.run_id == due.run_id) {
                self.was_refused = true;
                let next = match due.claims + 1 {
                    claims if claims < MAX_CLAIMS => format!("try {claims} of {MAX_CLAIMS}; it is tried again later"),
                    _ => format!("the last try; now it needs `{}`", self.client.audience.about("resume", &due.job)),
                };
                out::say(format!("job {} did not start ({next})", due.job));
            }
        }
        has_ended
    }

    /// Passes on each signal after the first.
    pub fn wait_for_all(&mut self) {
        let mut signals_handled = 1;
        while !self.children.is_empty() {
            if let Some(signal) = signals::received().filter(|_| signals::count() > signals_handled) {
                signals_handled = signals::count();
                for (_, child) in &self.children {
                    signals::send(Pid::from_child(child), signal);
                }
            }
            std::thread::sleep(POLL);
            self.reap();
        }
    }
}

fn charter_of(due: &Recoverable) -> JobCharter {
    JobCharter { job: due.run_id.clone(), turn: due.turn.clone() }
}
