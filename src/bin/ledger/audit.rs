//! Proving, moving and erasing records: `verify`, `export`, `import`, `backup`, `prune` and `redact`.

use std::fs::{File, Permissions};
use std::io::{BufReader, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use tool_ledger::client::files::PrivateFile;
use tool_ledger::client::{Client, Use};
use tool_ledger::engine::Chore;
use tool_ledger::error::Doing;
use tool_ledger::model::{Digest, RunStatus, Time};
use tool_ledger::ops::{CallRedact, ChainHead, Context, Fault, JobCharter, JobList, JobPrune, LedgerVerify, Pruned};
use tool_ledger::report::text::{counted, listed, one_line};
use tool_ledger::store::sqlite::{folder_of, sync_folder};
use tool_ledger::{Code, Error, Result};

use crate::args::{Format, Options, moment};
use crate::connect::current_folder;
use crate::out;

/// More faults than this are counted, not listed.
const LISTED_FAULTS: usize = 200;

#[derive(clap::Args)]
#[command(after_help = "\
A chain shows edits by someone who did not rewrite it. It cannot show that a tool told the truth,
that a whole job was removed, or that the file was rewritten or rolled back. For that, keep the
printed heads elsewhere and pass them back with --head.")]
pub struct VerifyArgs {
    /// Only this job
    job: Option<String>,
    /// A head noted earlier, which must still be in a chain
    #[arg(long, value_name = "HASH")]
    head: Vec<Digest>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl VerifyArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let client = options.open(Use::Maintaining)?;
        let bar = out::progress(None, "{spinner} verifying: {human_pos} events");
        bar.enable_steady_tick(std::time::Duration::from_millis(200));
        let of_ledger = |message| Fault { job: String::new(), message };
        let structural = match self.job.is_none().then(|| client.backend().maintain(&Chore::Check)) {
            Some(Err(error)) if error.code == Code::Damaged => vec![error.message],
            checked => checked.transpose()?.unwrap_or_default(),
        };
        let mut faults: Vec<Fault> =
            structural.into_iter().map(|fault| of_ledger(format!("the file is corrupted: {fault}"))).collect();
        let mut request = LedgerVerify { job: self.job, heads: self.head.clone(), cursor: None };
        let (mut jobs, mut unlisted) = (Vec::new(), 0);
        loop {
            let page = client.call(request.clone())?;
            bar.inc(page.events);
            jobs.extend(page.jobs);
            faults.extend(page.faults);
            unlisted += faults.drain(faults.len().min(LISTED_FAULTS)..).count();
            request.heads.retain(|head| !page.found.contains(head));
            request.cursor = page.next_cursor;
            if request.cursor.is_none() {
                break;
            }
        }
        bar.finish_and_clear();
        faults.extend(request.heads.iter().map(|head| {
            of_ledger(format!("the head {head} is in no chain: its job was removed, rolled back or rewritten"))
        }));
        if self.format == Format::Json {
            out::json(
                &json!({ "sound": faults.is_empty(), "faults": faults, "unlisted_faults": unlisted, "jobs": jobs }),
            );
        } else {
            print_verdict(&jobs, &faults, unlisted);
        }
        Ok((!faults.is_empty()).into())
    }
}

fn print_verdict(jobs: &[ChainHead], faults: &[Fault], unlisted: usize) {
    jobs.iter().for_each(|job| {
        out::line(format!("head {}  {} ({})", job.head, one_line(&job.job, 200), counted(job.events, "event")))
    });
    for Fault { job, message } in faults {
        let place = if job.is_empty() { String::new() } else { format!("job {}: ", one_line(job, 200)) };
        out::line(format!("FAULT {place}{}", one_line(message, 1000)));
    }
    out::line(match faults.len() + unlisted {
        0 => format!(
            "Sound: {} checked. Keep the heads elsewhere, and pass them to --head to show later that nothing was rewritten.",
            counted(jobs.len() as u64, "job")
        ),
        count => format!("Not sound: {}.", counted(count as u64, "fault")),
    });
}

fn refuse_to_replace(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(_) => Err(Error::new(Code::AlreadyExists, format!("{} already exists", path.display()))
            .hint("name another file, or remove that one")),
        Err(_) => Ok(()),
    }
}

#[derive(clap::Args)]
pub struct ExportArgs {
    job: String,
    /// The bundle, or - for stdout [default: the file that stdout is redirected to, else JOB.bundle.jsonl]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl ExportArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let client = options.open(Use::Maintaining)?;
        let bar = out::progress(None, "{spinner} exporting: {decimal_bytes}");
        let export = |to: &mut dyn Write| client.backend().export(&self.job, &mut bar.wrap_write(to));
        let stdout = File::from(std::io::stdout().as_fd().try_clone_to_owned().doing("using", "stdout")?);
        let redirected = stdout.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
        let default = || {
            format!("{}.bundle.jsonl", self.job.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "_"))
                .into()
        };
        let head = match self.output.clone().or_else(|| (!redirected).then(default)).filter(|path| path != "-") {
            Some(path) => {
                refuse_to_replace(&path)?;
                let mut file = PrivateFile::create(path.clone())?;
                let head = export(file.writer())?;
                file.commit()?;
                out::line(path.to_string_lossy());
                head
            }
            None => {
                if redirected {
                    stdout.set_permissions(Permissions::from_mode(0o600)).doing("making private", "the bundle")?;
                }
                let mut writer = BufWriter::new(stdout);
                let head = export(&mut writer)?;
                writer.flush().doing("writing", "the bundle")?;
                head
            }
        };
        bar.finish_and_clear();
        out::say(format!("exported job {}: {}, head {}", head.job, counted(head.events, "event"), head.head));
        out::say("the bundle is exact, so it holds every secret in the job's arguments and results; keep it private");
        if client.call(JobCharter { job: self.job }).is_ok_and(|stored| stored.run.status == RunStatus::Running) {
            out::say("the job is still running here: a copy that is resumed will not know of its later writes");
        }
        Ok(0)
    }
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// The bundle, or - for stdin
    file: PathBuf,
}

impl ImportArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let file = File::open(if self.file == Path::new("-") { Path::new("/dev/stdin") } else { &self.file })
            .doing("reading", &self.file)?;
        let bar = out::progress(
            file.metadata().ok().map(|file| file.len()).filter(|&bytes| bytes > 0),
            "importing [{bar:24}] {decimal_bytes}",
        );
        let client = options.open(Use::Recording)?;
        let mut context = Context::default();
        context.client.actor = Some(client.actor().to_owned());
        let head = client.backend().import(
            &context,
            &current_folder()?.to_string_lossy(),
            &mut BufReader::new(bar.wrap_read(file)),
        )?;
        bar.finish_and_clear();
        out::line(format!("Imported job {}: {}, head {}", head.job, counted(head.events, "event"), head.head));
        if let Some(launch) = client
            .call(JobCharter { job: head.job.clone() })
            .ok()
            .filter(|stored| !stored.done)
            .and_then(|stored| stored.charter.launch)
        {
            let launch: crate::run::Launch = launch.read().unwrap_or_default();
            let what = launch.plan.map_or_else(
                || tool_ledger::policy::shell::join(&launch.command),
                |plan| format!("the plan {}", plan.display()),
            );
            let what = one_line(&tool_ledger::report::mask::text(&what), 2000);
            out::line(format!("`{}` would run this here: {what}", client.voice.about("resume", &head.job)));
        }
        Ok(0)
    }
}

#[derive(clap::Args)]
pub struct BackupArgs {
    /// A new file. To restore it, use it with --db, or put it in the ledger's place
    file: PathBuf,
}

impl BackupArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        refuse_to_replace(&self.file)?;
        let (client, folder) = (options.open(Use::Maintaining)?, folder_of(&self.file));
        let draft = tempfile::NamedTempFile::new_in(folder).doing("creating a file in", folder)?;
        client.backend().maintain(&Chore::CopyInto(draft.path().to_owned()))?;
        draft.as_file().sync_all().doing("writing", &self.file)?;
        let file = draft.persist_noclobber(&self.file).map_err(|failed| failed.error).doing("writing", &self.file)?;
        sync_folder(folder)?;
        out::line(format!(
            "Wrote {} ({}). It holds secrets; keep it private.",
            self.file.display(),
            out::size(file.metadata().map_or(0, |file| file.len()))
        ));
        Ok(0)
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
It erases results, stored files and checkpoints of jobs that have been idle that long, and of
lineages that a clean start has closed. A job with a live run or an unfinished call is left whole.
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
    let (mut request, mut names) = (JobList::default(), Vec::new());
    loop {
        let page = client.call(request.clone())?;
        names.extend(page.jobs.into_iter().map(|job| job.job));
        request.cursor = page.next_cursor;
        if request.cursor.is_none() {
            return Ok(names);
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
Find the calls that hold a leaked value with `ledger query --text VALUE`. Backups and bundles made
earlier still hold it, so revoke it as well.")]
pub struct RedactArgs {
    /// The call's key, or a prefix that only it has
    key: String,
    /// Recorded with the event; do not repeat the secret here
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl RedactArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let client = options.open(Use::Maintaining)?;
        let redacted = client.call(CallRedact { idempotency_key: self.key, reason: self.reason })?;
        if !redacted.shared_with.is_empty() {
            out::say(format!(
                "other calls hold the same large value, which stays until they are redacted too: {}",
                listed(redacted.shared_with.iter().map(Digest::short))
            ));
        }
        match self.format {
            Format::Json => out::json(&redacted),
            Format::Text => out::line(format!(
                "Erased {} of call {}, and removed job {}'s packets and summaries. The digests stay.",
                counted(redacted.payloads, "payload"),
                redacted.idempotency_key.short(),
                redacted.job
            )),
        }
        Ok(0)
    }
}
