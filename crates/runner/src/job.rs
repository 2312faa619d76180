//! Owns a run for as long as its command or plan lasts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ledger_client::PrivateFile;
use ledger_client::content::digest_path;
use ledger_client::{Client, Home, Waiter, process};
use ledger_core::error::Doing;
use ledger_core::model::{Decision, Failure, FailureClass, IfLive, Mode, RunStatus, Style};
use ledger_core::protocol::RunStart;
use ledger_core::protocol::{Context, JobPacket, Reconciled, RunEnd, RunInterrupt, RunReconcile, Started};
use ledger_core::{Code, Json, Result};
use serde_json::json;

use crate::exec::launch_failure;
use crate::hold::{HoldWatch, Stop};
use crate::plan::Plan;
use crate::replay_notices::ReplayNotices;
use crate::run::{Launch, Resuming, say_done};
use crate::unnamed_file::UnnamedFile;
use crate::witness::Witness;
use crate::{period, rescue};
use ledger_console::connect::{current_folder, variable};
use ledger_console::{EXIT_HELD, out, signals};
use parking_lot::Mutex;

const POLL: Duration = Duration::from_millis(25);
/// How long commands get to record their end after a signal.
const GRACE: Duration = Duration::from_secs(3);

/// A run that this process owns.
pub struct Job {
    pub client: Arc<Client>,
    pub started: Started,
    pub home: Home,
    location: PathBuf,
    launch: Launch,
    trace_id: Option<String>,
    skip_owed: bool,
    /// At a hold, it waits for the decision and resumes.
    waits: bool,
    /// To remove when the job succeeds. That of a named turn stays, since other turns may share it.
    witness: Option<Witness>,
    /// The packet and the state that an encrypted ledger's job is given.
    unnamed_files: Mutex<Vec<UnnamedFile>>,
}

/// How a job's command or plan ended.
pub enum Ending {
    Succeeded,
    Failed { code: u8, failure: Failure },
    Signalled { code: u8, signal: i32 },
    Held(String),
}

impl Job {
    pub fn start(
        client: Client,
        home: Home,
        location: PathBuf,
        start: RunStart,
        mut launch: Launch,
        resuming: Resuming,
    ) -> Result<Self> {
        let trace_id = start.trace_id.clone();
        let request = Self::request(start, &mut launch, &resuming)?;
        let witness = Witness::of(&request.job, &current_folder()?.to_string_lossy(), &Json::of(&launch)?);
        if let Err(error) = witness.leave(&home) {
            out::say(format!("`ledger watch` will not know this job as yours: {}", error.message));
        }
        let witness = request.turn.is_none().then_some(witness);
        let started = start_run(&client, request, &Arc::default())?;
        let skip_owed = resuming.skip_owed || launch.plan.is_some();
        Ok(Self {
            client: client.into(),
            started,
            home,
            location,
            launch,
            trace_id,
            skip_owed,
            waits: resuming.wait,
            witness,
            unnamed_files: Mutex::default(),
        })
    }

    /// The whole start, with the options stored in `launch` for the next one.
    pub fn request(start: RunStart, launch: &mut Launch, resuming: &Resuming) -> Result<RunStart> {
        launch.jobs = resuming.jobs.or(launch.jobs);
        launch.max_retries = resuming.max_retries.or(launch.max_retries);
        let from = resuming.from.clone().or(launch.from_checkpoint.then(|| "checkpoint".to_owned()));
        launch.from_checkpoint = from.as_ref().is_some_and(|from| from != "start");
        let files = launch.config.iter().map(|path| Ok((path.to_string_lossy(), digest_path(path)?)));
        let config = json!({ "command": launch.command, "plan": launch.plan.as_ref().map(|path| path.to_string_lossy()), "files": files.collect::<Result<BTreeMap<_, _>>>()? });
        Ok(RunStart {
            config: Some(config.into()),
            launch: Some(Json::of(&launch)?),
            retry_failed: resuming.retry_failed || launch.plan.is_some(),
            max_retries: launch.max_retries,
            if_live: resuming.if_live.unwrap_or(start.if_live),
            takeover: resuming.takeover,
            force: resuming.force,
            from,
            ..start
        })
    }

    pub fn replay_notices(&self) -> ReplayNotices {
        ReplayNotices::of(&self.home, &self.started.run_id)
    }

    pub fn parallelism(&self) -> usize {
        self.launch.jobs.unwrap_or(1).clamp(1, 256).into()
    }

    pub fn carry_out(mut self, plan: Option<Plan>) -> Result<u8> {
        loop {
            let watch = self.waits.then(|| HoldWatch::start(&self.client)).transpose()?;
            let (result, was_held) = self.carry_out_run(plan.as_ref());
            let is_fault = result.as_ref().is_err_and(|error| error.code != Code::Unreconciled);
            let Some(watch) = watch.filter(|_| !is_fault && signals::received().is_none()) else { return result };
            let Some(stop) = Stop::find(&self.client, &self.started, was_held)? else { return result };
            if let Err(refusal) = &result {
                out::complain(refusal);
            }
            let waiter = signals::waiter()?;
            watch.wait(&self.client, &stop, &waiter)?;
            let resumed = (!waiter.is_cancelled()).then(|| self.resume(stop.turn(), &waiter));
            match (resumed, signals::received()) {
                (Some(Ok(started)), _) => self.started = started,
                // `ledger watch`, or a person, was quicker.
                (Some(Err(error)), _) if error.code == Code::AlreadySucceeded => {
                    return Ok(say_done(&self.started.job));
                }
                (Some(Err(error)), None) => return Err(error),
                (_, signal) => {
                    let resume = self.client.audience.about("resume", &self.started.job);
                    out::say(format!("stopped waiting; to carry on: {resume}"));
                    return Ok(signal.map_or(EXIT_HELD, |signal| 128 + signal as u8));
                }
            }
        }
    }

    fn resume(&mut self, turn: Option<String>, waiter: &Arc<Waiter>) -> Result<Started> {
        let start = RunStart {
            mode: Some(Mode::ResumeOnly),
            turn,
            trace_id: self.trace_id.clone(),
            if_live: IfLive::Wait,
            wait_ms: Some(u32::MAX),
            ..RunStart::new(&self.started.job)
        };
        start_run(&self.client, Self::request(start, &mut self.launch, &Resuming::default())?, waiter)
    }

    /// Also returns whether it ended at a hold that the runner itself met.
    fn carry_out_run(&self, plan: Option<&Plan>) -> (Result<u8>, bool) {
        if self.started.previous_run_id.is_some() {
            out::say(format!("resuming job {} (run {})", self.started.job, self.started.retry_count + 1));
        }
        self.started.notices.iter().for_each(out::say);
        self.started.decisions.iter().for_each(announce);
        if self.started.previous_run_id.is_some() && self.started.style == Style::Replay {
            // If this fails, each replay is announced.
            _ = ReplayNotices::start_counting(&self.home, &self.started.run_id);
        }
        let ending = self.listen().and_then(|()| match (self.clear_the_way()?, plan) {
            (Some(ending), _) => Ok(ending),
            (None, Some(plan)) => plan.carry_out(self),
            (None, None) => self.run_command(),
        });
        if let unlisted @ 1.. = self.replay_notices().unlisted() {
            out::say(self.client.audience.unlisted_replays(&self.started.job, unlisted));
        }
        _ = std::fs::remove_dir_all(self.home.path().join("run").join(&self.started.run_id));
        let was_held = matches!(ending, Ok(Ending::Held(_)));
        let result = match ending.and_then(|ending| self.conclude(ending)) {
            Err(error) if error.code == Code::Vanished => {
                Err(rescue::after(error, &self.client, &self.home, &self.location, &self.started.job))
            }
            Err(error) => {
                // The first fault is the one to report, whether or not this can be recorded.
                _ = self.interrupt(&error.message);
                Err(error)
            }
            code => code,
        };
        (result, was_held)
    }

    /// A shell does not pass signals on, so this sends them to the run's commands itself.
    fn listen(&self) -> Result<()> {
        let (client, run_id) = (Arc::downgrade(&self.client), self.started.run_id.clone());
        signals::listen(move |signal| {
            let found = client.upgrade().and_then(|client| client.call(RunReconcile { run_id: run_id.clone() }).ok());
            let others =
                found.unwrap_or_default().processes.into_iter().filter(|process| process.pid != std::process::id());
            // Those that an earlier run left behind are only waited for.
            let mine = others.filter(|other| process::current().is_ok_and(|me| other.started >= me.started));
            mine.filter_map(|process| process::pid_of(&process)).for_each(|pid| signals::send(pid, signal));
        })
    }

    fn reconcile(&self) -> Result<Reconciled> {
        let found = self.client.call(RunReconcile { run_id: self.started.run_id.clone() })?;
        found.decisions.iter().for_each(announce);
        Ok(found)
    }

    /// Waits until none of the calls' processes lives, or `give_up` says so.
    fn wait_for_commands(&self, mut found: Reconciled, give_up: impl Fn() -> bool) -> Result<Reconciled> {
        while !found.processes.is_empty() && !give_up() {
            std::thread::sleep(POLL);
            if found
                .processes
                .iter()
                .any(|process| self.client.liveness(process) != ledger_core::model::Liveness::Alive)
            {
                found = self.reconcile()?;
            }
        }
        Ok(found)
    }

    /// Code that replays starts only when every cut-off call is settled.
    fn clear_the_way(&self) -> Result<Option<Ending>> {
        let open = |decision: &Decision| {
            !decision.action.status().is_finished() && decision.action != ledger_core::model::Action::Rerun
        };
        if self.started.style != Style::Replay || !self.started.decisions.iter().any(open) {
            return Ok(None);
        }
        let stopped = || signals::received().is_some();
        let mut found = self.wait_for_commands(self.reconcile()?, stopped)?;
        while let Some(settles_at) = found.settles_at.filter(|_| !stopped()) {
            let wait = Duration::from_secs_f64(settles_at.seconds_since(ledger_engine::clock::now())) + POLL;
            out::say(format!(
                "waiting {:.0} s to learn what became of a call that was cut off",
                wait.as_secs_f64().ceil()
            ));
            let began = Instant::now();
            while began.elapsed() < wait && !stopped() {
                std::thread::sleep(POLL);
            }
            found = self.reconcile()?;
        }
        self.client.write_packet(&self.started.job, &self.started.run_id)?;
        if let Some(signal) = signals::received() {
            return Ok(Some(Ending::Signalled { code: 128 + signal as u8, signal }));
        }
        found.in_doubt.iter().for_each(|message| out::say(format!("held: {message}")));
        Ok((!found.in_doubt.is_empty()).then(|| Ending::Held("a call is in doubt, so nothing was started".to_owned())))
    }

    /// What the job's commands are told. `None` removes what an outer run has set.
    pub fn environment(&self) -> Result<Vec<(&'static str, Option<OsString>)>> {
        let started = &self.started;
        let resumed = started.previous_run_id.is_some();
        let (mut state, mut packet) = (None, resumed.then(|| self.home.packet(&started.run_id, "md")));
        if self.client.home_for_reports()?.is_none() {
            let hand_over =
                |text: &str| UnnamedFile::holding(text).map(|file| self.unnamed_files.lock().push_mut(file).path());
            let markdown = || self.client.call(JobPacket { job: started.job.clone(), ..JobPacket::default() });
            packet = resumed.then(|| hand_over(&markdown()?.markdown)).transpose()?;
            state = started.checkpoint.as_ref().map(|checkpoint| hand_over(checkpoint.state.text())).transpose()?;
        } else if let Some(checkpoint) = &started.checkpoint {
            let path = self.home.scratch("run", &started.run_id)?.join("state.json");
            let mut file = PrivateFile::create(path.clone())?;
            file.put(checkpoint.state.text()).and_then(|()| file.commit())?;
            state = Some(path);
        }
        Ok(vec![
            ("LEDGER_DB", Some(self.location.clone().into())),
            ("LEDGER_PG_VARIABLES", ledger_client::postgres_variables(&self.location).map(Into::into)),
            ("LEDGER_HOME", Some(self.home.path().into())),
            ("LEDGER_POLICY", self.client.policy.named().map(Into::into)),
            ("LEDGER_JOB", Some(started.job.clone().into())),
            ("LEDGER_PERIOD", period::split(&started.job).map(|(_, period)| period.into())),
            ("LEDGER_RUN_ID", Some(started.run_id.clone().into())),
            ("LEDGER_WORKSPACE", started.workspace.clone().map(Into::into)),
            ("LEDGER_TMP", Some(self.home.scratch("tmp", &started.lineage_id)?.into())),
            ("LEDGER_STARTED_AT", Some(started.lineage_started_at.brief().into())),
            ("LEDGER_PACKET", packet.map(Into::into)),
            (
                "LEDGER_KEY_FILE",
                variable("LEDGER_KEY_FILE").and_then(|path| std::path::absolute(path).ok()).map(Into::into),
            ),
            ("LEDGER_PROVIDER_SESSION_ID", started.provider_session_id.clone().map(Into::into)),
            ("LEDGER_STATE", state.map(Into::into)),
        ])
    }

    fn run_command(&self) -> Result<Ending> {
        let program = &self.launch.command[0];
        let mut command = command_in(program, &self.environment()?);
        let failed =
            |code, class, message| Ending::Failed { code, failure: Failure { class, message, retryable: None } };
        let mut child = match command.args(&self.launch.command[1..]).spawn() {
            Ok(child) => child,
            Err(cause) => {
                let (code, message) = launch_failure(program, &cause);
                return Ok(failed(code, FailureClass::Execution, message));
            }
        };
        signals::adopt(rustix::process::Pid::from_child(&child));
        let status = signals::wait(&mut child).doing("waiting for", Path::new(program))?;
        let code = signals::exit_code(status);
        Ok(
            match (
                signals::received().or(status.signal().filter(|signal| signals::STOPPING.contains(signal))),
                status.signal(),
            ) {
                (Some(signal), _) if code != 0 || self.started.style == Style::Replay => {
                    Ending::Signalled { code, signal }
                }
                _ if code == 0 => Ending::Succeeded,
                (_, Some(signal)) => {
                    failed(code, FailureClass::System, format!("{program} was killed by {}", signals::name(signal)))
                }
                (_, None) => failed(code, FailureClass::Execution, format!("{program} exited with status {code}")),
            },
        )
    }

    fn interrupt(&self, reason: &str) -> Result<()> {
        let run_id = self.started.run_id.clone();
        self.client.call(RunInterrupt { run_id, reason: Some(reason.to_owned()), state: None })?;
        self.client.write_summary(&self.started.run_id)
    }

    fn end(&self, status: RunStatus, failure: Option<Failure>) -> Result<()> {
        let skip_owed = self.skip_owed && status == RunStatus::Succeeded;
        self.client
            .call(RunEnd { run_id: self.started.run_id.clone(), status, failure, skip_owed, ..RunEnd::default() })
            .map(drop)
    }

    fn conclude(&self, ending: Ending) -> Result<u8> {
        let resume = self.client.audience.about("resume", &self.started.job);
        let stopped = |how: &str, code| {
            out::say(format!("job {} {how}; to carry on: {resume}", self.started.job));
            code
        };
        let concluded = match ending {
            Ending::Succeeded => self.succeed().map(|()| 0),
            Ending::Failed { code, failure } => {
                let how = format!("failed: {}", failure.message);
                self.end(RunStatus::Failed, Some(failure)).map(|()| stopped(&how, code))
            }
            Ending::Signalled { code, signal } => {
                let began = Instant::now();
                _ = self.reconcile().and_then(|found| self.wait_for_commands(found, || began.elapsed() > GRACE));
                self.interrupt(&signals::name(signal))
                    .map(|()| stopped(&format!("was interrupted by {}", signals::name(signal)), code))
            }
            Ending::Held(why) => self.interrupt(&why).map(|()| stopped(&format!("is held: {why}"), EXIT_HELD)),
        };
        match concluded {
            // A held `ledger exec` has interrupted the run, and said why.
            Err(error) if error.code == Code::RunNotLive && self.interrupt("").is_ok() => Ok(EXIT_HELD),
            other => other,
        }
    }

    fn succeed(&self) -> Result<()> {
        match self.end(RunStatus::Succeeded, None) {
            Err(refusal) if refusal.code == Code::Unreconciled => {
                let found = self.reconcile()?;
                if !found.processes.is_empty() {
                    out::say("the job's command has ended; waiting for the calls that it left running");
                }
                let found = self.wait_for_commands(found, || signals::received().is_some())?;
                found.in_doubt.iter().for_each(|message| out::say(format!("held: {message}")));
                self.end(RunStatus::Succeeded, None)?;
            }
            ended => ended?,
        }
        if let Some(witness) = &self.witness {
            witness.remove(&self.home);
        }
        if self.started.previous_run_id.is_some() && self.client.home_for_reports()?.is_some() {
            out::say(format!(
                "job {} succeeded; summary: {}",
                self.started.job,
                self.home.summary(&self.started.run_id, "md").display()
            ));
        }
        Ok(())
    }
}

fn start_run(client: &Client, start: RunStart, waiter: &Arc<Waiter>) -> Result<Started> {
    match client.call(RunStart { if_live: IfLive::Refuse, ..start.clone() }) {
        Err(live) if live.code == Code::RunLive && start.if_live == IfLive::Wait => {
            out::say(format!("{}; waiting for it to end", live.message));
            client.call_until(start, Context::default(), waiter)
        }
        started => started,
    }
}

pub fn command_in(program: &str, environment: &[(&str, Option<OsString>)]) -> std::process::Command {
    let mut command = std::process::Command::new(program);
    for (name, value) in environment {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

fn announce(decision: &Decision) {
    out::say(format!("{} (call {}): {}", decision.tool, decision.idempotency_key.short(), decision.reason));
}
