//! `ledger run` and `ledger resume`: what to start, and how to start it again.

use std::path::PathBuf;

use jiff::tz::TimeZone;
use ledger_client::{PolicyFile, Use};
use ledger_core::error::Doing;
use ledger_core::model::{IfDone, IfLive, Mode, Style};
use ledger_core::protocol::{JobCharter, Relaunch, RunStart};
use ledger_core::{Code, Error, Result};
use serde::{Deserialize, Serialize};

use crate::interactive::Interview;
use crate::job::Job;
use crate::period::{self, Every};
use crate::plan::Plan;
use ledger_console::args::{Options, label, word};
use ledger_console::out;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ledger run release-1.4 -- sh release.sh
  ledger run nightly --every day --config settings.toml -- ./nightly.sh
  ledger run site-42 --plan plan.toml -j 4")]
pub struct RunArgs {
    /// One piece of work, such as report-2027-w01
    job: String,
    /// How to treat earlier runs [default: incremental]
    #[arg(long, value_parser = word::<Mode>())]
    mode: Option<Mode>,
    /// Code that makes the same calls again, or a model that carries on [default: as before, else replay]
    #[arg(long, value_parser = word::<Style>())]
    style: Option<Style>,
    /// If the job has succeeded: only replay it, or do it all anew
    #[arg(long, value_parser = word::<IfDone>())]
    if_done: Option<IfDone>,
    /// Make each period a job of its own, named JOB@PERIOD, in the local time zone
    #[arg(long, value_enum, value_name = "PERIOD")]
    every: Option<Every>,
    /// A file whose content must not change between resumes
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// The id of one request of a long job, such as a message. The same turn again is a resume
    #[arg(long, value_name = "ID")]
    turn: Option<String>,
    /// A label for the job, by which to find it later
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// What the job is for, shown first in the packet
    #[arg(long)]
    goal: Option<String>,
    /// The model provider's id for the conversation
    #[arg(long, value_name = "ID")]
    provider_session_id: Option<String>,
    /// The id of the trace that this run belongs to
    #[arg(long, value_name = "ID")]
    trace_id: Option<String>,
    /// Run the steps of this TOML or JSON file
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    resuming: Resuming,
    #[arg(last = true, required_unless_present = "plan")]
    command: Vec<String>,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ledger resume release-1.4
  ledger resume import-7 --from checkpoint")]
pub struct ResumeArgs {
    /// The job, or one of its runs. A job with --every means its latest period
    #[arg(value_name = "JOB|RUN_ID")]
    job: String,
    /// Only say what it would decide, replay and hold, or why it would be refused. Probes do run
    #[arg(long)]
    dry_run: bool,
    /// Ask at the terminal about each hold, then go on
    #[arg(short, long, conflicts_with_all = ["dry_run", "wait"])]
    interactive: bool,
    /// Resume that turn of the job, rather than the latest
    #[arg(long, value_name = "ID")]
    turn: Option<String>,
    /// For `ledger watch`, which has checked RUN_ID's command and entered its folder: run nothing else, nowhere else
    #[arg(long, hide = true)]
    as_checked: bool,
    #[command(flatten)]
    resuming: Resuming,
}

#[derive(Default, clap::Args)]
pub struct Resuming {
    /// What the run remembers: start, checkpoint (the latest) or a checkpoint's id [default: start;
    /// for `resume`, checkpoint if the job was started with that]
    #[arg(long, value_name = "CHECKPOINT")]
    pub from: Option<String>,
    /// Execute every failed call again, even one that a later step seemed to handle
    #[arg(long)]
    pub retry_failed: bool,
    /// Succeed without the calls that are still owed, recording that they were skipped
    #[arg(long)]
    pub skip_owed: bool,
    /// How many resumes in a row may get nowhere [default: 5]
    #[arg(long, value_name = "N")]
    pub max_retries: Option<u32>,
    /// How many steps of a plan may run at once [default: 1]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub jobs: Option<u16>,
    /// At a hold, wait for the decision and then go on, as often as needed
    #[arg(long)]
    pub wait: bool,
    /// If the job is running: refuse, or wait up to ten minutes for that run to end [default: refuse]
    #[arg(long, value_parser = word::<IfLive>(), conflicts_with = "takeover")]
    pub if_live: Option<IfLive>,
    /// Fence off a live run of the job
    #[arg(long)]
    pub takeover: bool,
    /// Start despite a refusal; this is recorded
    #[arg(long)]
    pub force: bool,
}

/// What `ledger resume` needs to start a job again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub command: Vec<String>,
    pub plan: Option<PathBuf>,
    pub config: Vec<PathBuf>,
    pub policy: Option<PathBuf>,
    pub jobs: Option<u16>,
    pub max_retries: Option<u32>,
    pub from_checkpoint: bool,
}

impl Resuming {
    fn has_nothing_to_do(&self, stored: &Relaunch) -> bool {
        stored.done && !(self.retry_failed && stored.counts.failed > 0)
    }
}

/// Returns the exit status.
pub fn say_done(job: &str) -> u8 {
    out::say(format!("job {job} has succeeded and nothing is owed, so nothing was started"));
    0
}

impl RunArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let settings = options.settings()?;
        let launch = Launch {
            command: self.command,
            plan: self.plan,
            config: self.config,
            policy: settings.policy.clone(),
            ..Launch::default()
        };
        let plan = launch.plan.as_deref().map(Plan::load).transpose()?;
        let job = match self.every {
            Some(_) if self.job.is_empty() => return Err(Error::invalid("the job's name is empty")),
            Some(every) => format!("{}@{}", self.job, every.period(ledger_engine::clock::now(), TimeZone::system())),
            None => self.job,
        };
        let start = RunStart {
            mode: self.mode,
            style: self.style,
            if_done: self.if_done,
            turn: self.turn,
            labels: self.labels.into_iter().collect(),
            goal: self.goal,
            provider_session_id: self.provider_session_id,
            trace_id: self.trace_id,
            ..RunStart::new(&job)
        };
        let client = options.open_with(&settings, Use::Recording)?;
        if self.every.is_some() {
            period::report_open_periods(&client, &job)?;
            let wants_more = self.if_done.is_some() || self.mode == Some(Mode::Clean);
            match client.call(JobCharter { job: job.clone(), turn: None }) {
                Ok(stored) if !wants_more && self.resuming.has_nothing_to_do(&stored) => return Ok(say_done(&job)),
                Err(error) if error.code != Code::NothingToResume => return Err(error),
                _ => {}
            }
        }
        Job::start(client, settings.home.clone(), settings.location()?, start, launch, self.resuming)?.carry_out(plan)
    }
}

impl ResumeArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let settings = options.settings()?;
        let interview = self.interactive.then(Interview::new).transpose()?;
        let (mut client, location) = (options.open_with(&settings, Use::Looking)?, settings.location()?);
        let stored = client.call(JobCharter { job: period::job_meant(&client, &self.job)?, turn: self.turn })?;
        let job = stored.run.job.clone();
        if self.as_checked && stored.run.run_id != self.job {
            return Err(Error::new(Code::WrongStatus, format!("another run of job {job} has started meanwhile")));
        }
        period::report_open_periods(&client, &job)?;
        if self.resuming.has_nothing_to_do(&stored) {
            return Ok(say_done(&job));
        }
        let launch = stored.charter.launch.and_then(|launch| launch.read::<Launch>().ok());
        let mut launch =
            launch.filter(|launch| !launch.command.is_empty() || launch.plan.is_some()).ok_or_else(|| {
                Error::invalid(format!("job {job} was not started by `ledger run`, so it has no stored command"))
                    .hint("start its harness again with the same job name, and it resumes by itself")
            })?;
        if let Some(folder) = stored.workspace.as_ref().filter(|_| !self.as_checked) {
            std::env::set_current_dir(folder).doing("entering the job's folder", folder)?;
        }
        match (client.policy.named(), &launch.policy) {
            (Some(given), _) => launch.policy = Some(given.to_owned()),
            (None, Some(stored)) => client.policy = PolicyFile::required(stored)?,
            (None, None) => {}
        }
        let plan = launch.plan.as_deref().map(Plan::load).transpose()?;
        let (turn, trace_id) = (stored.run.turn, stored.run.trace_id);
        let start = RunStart { mode: Some(Mode::ResumeOnly), turn, trace_id, ..RunStart::new(job) };
        if interview.is_none() && !self.dry_run {
            return Job::start(client, settings.home, location, start, launch, self.resuming)?.carry_out(plan);
        }
        let request = Job::request(start.clone(), &mut launch, &self.resuming)?;
        let begin = |client| Job::start(client, settings.home, location, start, launch, self.resuming);
        match interview {
            Some(interview) => interview.resume(client, request, begin, plan),
            None => crate::preview::print(&client, request),
        }
    }
}
