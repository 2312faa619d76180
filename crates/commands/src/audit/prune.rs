//! `ledger prune`.

use ledger_client::{Client, Use};
use ledger_core::Result;
use ledger_core::model::Time;
use ledger_core::protocol::{JobList, JobPrune, Pruned};
use ledger_core::render::text::counted;
use ledger_engine::database::Chore;
use serde_json::json;

use ledger_console::args::{Format, Options, moment};
use ledger_console::out;

#[derive(clap::Args)]
#[command(after_help = "\
It erases results, stored files and checkpoints of jobs that have been idle that long, and of
lineages that a clean start has closed. A job with a live run is left whole, and so is one with an
unfinished call, unless it is a conversation.
Keys, statuses, decisions and digests stay, so a pruned write is never executed again.")]
pub struct PruneArgs {
    /// An age (30d), or a local date or time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    older_than: Time,
    /// Only this job
    #[arg(long)]
    job: Option<String>,
    /// Say what would be erased, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl PruneArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let client = options.open(Use::Maintaining)?;
        let (mut total, verb) = (Pruned::default(), if self.dry_run { "Would erase" } else { "Erased" });
        let amount = |pruned: &Pruned| {
            format!(
                "{} ({}) and {}",
                counted(pruned.payloads, "payload"),
                out::size(pruned.bytes),
                counted(pruned.checkpoints, "checkpoint")
            )
        };
        let jobs = self.job.clone().map_or_else(|| job_names(&client), |job| Ok(vec![job]))?;
        let bar = out::progress(Some(jobs.len() as u64), "pruning [{bar:24}] {pos}/{len} jobs");
        let mut affected = Vec::new();
        for job in bar.wrap_iter(jobs.into_iter()) {
            let pruned = client.call(JobPrune { job: job.clone(), before: self.older_than, dry_run: self.dry_run })?;
            (total.payloads, total.bytes, total.checkpoints) =
                (total.payloads + pruned.payloads, total.bytes + pruned.bytes, total.checkpoints + pruned.checkpoints);
            affected.extend((pruned.payloads + pruned.checkpoints > 0).then_some((job, pruned)));
        }
        if !self.dry_run {
            client.backend().maintain(&Chore::Compact)?;
        }
        if self.format == Format::Json {
            let jobs: Vec<&String> = affected.iter().map(|(job, _)| job).collect();
            out::json(
                &json!({ "dry_run": self.dry_run, "jobs": jobs, "payloads": total.payloads, "bytes": total.bytes, "checkpoints": total.checkpoints }),
            );
        } else {
            affected.iter().for_each(|(job, pruned)| out::line(format!("{job}: {}", amount(pruned))));
            out::line(format!("{verb} {} in {}", amount(&total), counted(affected.len() as u64, "job")));
        }
        Ok(0)
    }
}

fn job_names(client: &Client) -> Result<Vec<String>> {
    let pages: Vec<_> = client.pages(JobList::default()).collect::<Result<_>>()?;
    Ok(pages.into_iter().flat_map(|page| page.jobs).map(|job| job.job).collect())
}
