//! `ledger status`.

use ledger_client::{Client, Use};
use ledger_core::Result;
use ledger_core::model::{CallStatus, CallView, Labels, RunStatus};
use ledger_core::protocol::{JobCharter, JobGet, JobInfo, JobList, JobPacket};
use ledger_core::render::describe;
use ledger_core::render::text::{counted, one_line};

use ledger_runner::{job_meant, report_open_periods};

use ledger_console::args::{Format, Options};
use ledger_console::out::{self, JsonList};
use ledger_console::table::{self, local};

use crate::filter::JobOptions;

const RECENT: usize = 20;
/// A packet of this size has that many unfinished calls, and wastes little on the writes that are not shown.
const PACKET_CHARS: u32 = 1200;
const RECENT_JOBS: u32 = 50;

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Leave it out to list the jobs, newest first
    #[arg(conflicts_with_all = JobOptions::IDS)]
    job: Option<String>,
    /// List all jobs as text, not only the newest 50
    #[arg(long)]
    all: bool,
    /// List only jobs with a call that is in doubt or awaits approval
    #[arg(long, conflicts_with = "job")]
    needs_person: bool,
    /// List the jobs that changed last first
    #[arg(long, conflicts_with = "job")]
    by_update: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Show secrets
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    filter: JobOptions,
}

impl StatusArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let client = options.open(Use::Looking)?;
        match &self.job {
            None => self.list_jobs(&client)?,
            Some(job) => {
                let job = job_meant(&client, job)?;
                let info = client.call(JobGet { job: job.clone(), reveal: self.reveal, max_decisions: None })?;
                if self.format == Format::Json {
                    out::json(&info)
                } else {
                    self.describe_job(&client, &info)?
                }
                report_open_periods(&client, &job)?;
            }
        }
        Ok(0)
    }

    fn list_jobs(&self, client: &Client) -> Result<()> {
        let all = self.all || self.format == Format::Json;
        let request = JobList {
            labels: self.filter.labels()?,
            actor: self.filter.actor.clone(),
            since: self.filter.since(),
            needs_person: self.needs_person,
            by_update: self.by_update,
            reveal: self.reveal,
            limit: (!all).then_some(RECENT_JOBS),
            ..JobList::default()
        };
        let (mut list, mut has_more) = (JsonList::new("jobs"), false);
        for page in client.pages(request).take(if all { usize::MAX } else { 1 }) {
            let page = page?;
            has_more = page.next_cursor.is_some();
            match self.format {
                Format::Json => page.jobs.iter().for_each(|job| list.item(job)),
                Format::Text if page.jobs.is_empty() && (self.needs_person || self.filter != JobOptions::default()) => {
                    out::say("no job fits")
                }
                Format::Text if page.jobs.is_empty() => {
                    out::say("no jobs yet; start one with `ledger run JOB -- COMMAND`")
                }
                Format::Text => {
                    let has_labels = page.jobs.iter().any(|job| !job.labels.is_empty());
                    let rows = page.jobs.into_iter().map(|job| {
                        [
                            job.job,
                            job.status.to_string(),
                            job.runs.to_string(),
                            local(job.updated_at),
                            job.counts.to_string(),
                            spelt(&job.labels),
                        ]
                    });
                    let header @ [without_labels @ .., _] = ["JOB", "STATUS", "RUNS", "UPDATED", "CALLS", "LABELS"];
                    if has_labels {
                        table::print(header, 4, rows);
                    } else {
                        table::print(without_labels, 4, rows.map(|[rest @ .., _]| rest));
                    }
                }
            }
        }
        match self.format {
            Format::Json => list.end(None),
            Format::Text if has_more => out::line("Older jobs are left out; --all lists them."),
            Format::Text => {}
        }
        Ok(())
    }

    fn describe_job(&self, client: &Client, info: &JobInfo) -> Result<()> {
        out::line(format!("Job {}: {}", info.job, info.status));
        info.goal.iter().for_each(|goal| out::line(format!("Goal: {}", one_line(goal, 400))));
        if !info.labels.is_empty() {
            out::line(format!("Labels: {}", spelt(&info.labels)));
        }
        let cost = if info.cost_usd == 0.0 { String::new() } else { format!(", ${}", info.cost_usd) };
        if info.model.calls > 0 {
            out::line(format!("Model: {}", info.model));
        }
        out::line(format!("Calls: {}; {:.1} s{cost}", info.counts, info.elapsed_s));
        if info.earlier_runs > 0 {
            out::line(format!(
                "Before the clean start: {}; {}",
                counted(info.earlier_runs, "run"),
                info.earlier_counts
            ));
        }
        out::line("");
        let runs = latest(&info.runs, "runs").iter().map(|run| {
            let note = run
                .failure
                .as_ref()
                .map(|failure| format!("{}: {}", failure.class, failure.message))
                .or(run.summary.clone());
            [run.run_id.clone(), run.status.to_string(), local(run.started_at), note.unwrap_or_default()]
        });
        table::print(["RUN", "STATUS", "STARTED", "NOTE"], 3, runs);
        if !info.decisions.is_empty() {
            out::line("");
            let decisions = latest(&info.decisions, "decisions").iter();
            let rows = decisions.map(|d| {
                [d.idempotency_key.short(), d.tool.clone(), d.action.to_string(), local(d.decided_at), d.reason.clone()]
            });
            table::print(["CALL", "TOOL", "DECISION", "AT", "REASON"], 4, rows);
        }
        let packet = JobPacket { job: info.job.clone(), max_chars: Some(PACKET_CHARS), reveal: self.reveal };
        let packet = client.call(packet)?.packet;
        if !packet.files.is_empty() {
            out::line("");
            table::print(
                ["SHA-256", "OUTPUT FILE"],
                1,
                packet.files.iter().map(|file| [file.sha256.short(), file.path.clone()]),
            );
        }
        for call in packet.failures.iter().filter(|_| info.status == RunStatus::Failed) {
            out::line(format!("\nCall {} failed: {}", call.idempotency_key.short(), describe::call(call, 400)));
            describe::outcome(call, 400).iter().for_each(|outcome| out::line(format!("  {outcome}")));
        }
        packet.unfinished.iter().take(RECENT).for_each(|call| describe_unfinished(client, call));
        let resumable = client
            .call(JobCharter { job: info.job.clone(), turn: None })
            .is_ok_and(|stored| !stored.done && stored.charter.launch.is_some());
        if resumable && info.status != RunStatus::Running {
            out::line(format!("\nTo carry on: {}", client.audience.about("resume", &info.job)));
        }
        Ok(())
    }
}

fn spelt(labels: &Labels) -> String {
    labels.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

fn latest<'a, T>(all: &'a [T], noun: &str) -> &'a [T] {
    let older = all.len().saturating_sub(RECENT);
    if older > 0 {
        out::line(format!("({older} older {noun} are left out; --format json has them.)"));
    }
    &all[older..]
}

pub fn describe_unfinished(client: &Client, call: &CallView) {
    out::line(format!("\nCall {} is {}: {}", call.idempotency_key.short(), call.status, describe::call(call, 400)));
    if call.status == CallStatus::InDoubt || call.unproven {
        out::line(format!("  {}", describe::known(call)));
    }
    client
        .audience
        .choices(call)
        .iter()
        .for_each(|(case, words)| out::line(format!("  {:<18}{words}", format!("{case}: "))));
}
