//! `ledger export`, `import` and `backup`.

use std::fs::{File, Permissions};
use std::io::{BufReader, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ledger_client::PrivateFile;
use ledger_client::Use;
use ledger_core::error::Doing;
use ledger_core::model::RunStatus;
use ledger_core::protocol::{Context, JobCharter};
use ledger_core::render::text::{counted, one_line};
use ledger_core::{Code, Error, Result};
use ledger_engine::database::Chore;
use ledger_engine::store::sqlite::{folder_of, sync_folder};

use ledger_console::args::Options;
use ledger_console::connect::current_folder;
use ledger_console::out;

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
            format!(
                "{}.bundle.jsonl",
                self.job
                    .replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "_")
                    .trim_start_matches(['.', '-'])
            )
            .into()
        };
        let head = match self.output.clone().or_else(|| (!redirected).then(default)).filter(|path| path != "-") {
            Some(path) => {
                refuse_to_replace(&path)?;
                let mut file = PrivateFile::create(path.clone())?;
                let head = export(file.writer())?;
                file.commit()?;
                out::line(path.to_string_lossy());
                if self.output.is_none() && stdout.metadata().is_ok_and(|to| to.file_type().is_fifo()) {
                    out::say("the pipe got only the bundle's name; `-o -` sends the bundle itself");
                }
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
        out::say(format!("exported job {}: {}, head {}", head.job, counted(head.events.0, "event"), head.head));
        out::say("the bundle is exact, so it holds every secret in the job's arguments and results; keep it private");
        if client
            .call(JobCharter { job: self.job, turn: None })
            .is_ok_and(|stored| stored.run.status == RunStatus::Running)
        {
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
        context.client.actor = Some(ledger_client::process::actor().to_owned());
        let head = client.backend().import(
            &context,
            &current_folder()?.to_string_lossy(),
            &mut BufReader::new(bar.wrap_read(file)),
        )?;
        bar.finish_and_clear();
        out::line(format!("Imported job {}: {}, head {}", head.job, counted(head.events.0, "event"), head.head));
        if let Some(launch) =
            client.call(JobCharter { job: head.job.clone(), turn: None }).ok().and_then(|stored| stored.charter.launch)
        {
            let launch: ledger_runner::Launch = launch.read().unwrap_or_default();
            let what = launch.plan.map_or_else(
                || ledger_core::policy::shell::join(&launch.command),
                |plan| format!("the plan {}", plan.display()),
            );
            let what = one_line(&ledger_core::render::mask::text(&what), 2000);
            out::line(format!("`{}` would run this here: {what}", client.audience.about("resume", &head.job)));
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
        let temporary = tempfile::NamedTempFile::new_in(folder).doing("creating a file in", folder)?;
        client.backend().maintain(&Chore::CopyInto(temporary.path().to_owned()))?;
        temporary.as_file().sync_all().doing("writing", &self.file)?;
        let file =
            temporary.persist_noclobber(&self.file).map_err(|failed| failed.error).doing("writing", &self.file)?;
        sync_folder(folder)?;
        out::line(format!(
            "Wrote {} ({}). It holds secrets; keep it private.",
            self.file.display(),
            out::size(file.metadata().map_or(0, |file| file.len()))
        ));
        Ok(0)
    }
}
