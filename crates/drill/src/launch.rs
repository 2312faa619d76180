//! Runs the job, `--reset` or `--effects` with the scratch ledger in place of any other.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ledger_client::{PolicyFile, Settings, drill};
use ledger_console::signals;
use ledger_core::error::Doing;
use ledger_core::policy::Policy;
use ledger_core::render::{mask, text};
use ledger_core::{Error, Result};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::http::{self, Shared};
use crate::process_tree::ProcessTree;

const POLL: Duration = Duration::from_millis(2);
/// How long what a job leaves running, such as its sidecar, gets to end by itself.
const LINGER: Duration = Duration::from_secs(2);
const TAIL_LINES: usize = 8;

pub struct Launcher {
    folder: tempfile::TempDir,
    /// Otherwise each program finds its policy as it always does.
    named_policy: Option<PathBuf>,
    pub policy: Policy,
    timeout: Duration,
}

/// How a command ended.
pub struct Exit {
    /// Absent if it was killed.
    pub code: Option<u8>,
    timed_out_after: Option<Duration>,
    output: String,
}

impl Exit {
    /// What went wrong, with the end of what it printed.
    pub fn fault(&self) -> Option<String> {
        let how = match (self.timed_out_after, self.code) {
            (Some(limit), _) => format!("did not end within {} s (--timeout)", limit.as_secs()),
            (None, Some(0) | None) => return None,
            (None, Some(code)) => format!("exited with status {code}"),
        };
        let output = mask::text(&self.output);
        let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].iter();
        Some(tail.fold(how, |all, line| format!("{all}\n    | {}", text::one_line(line, 300))))
    }
}

impl Launcher {
    pub fn new(settings: &Settings, timeout: Duration) -> Result<Self> {
        let file = match &settings.policy {
            Some(path) => PolicyFile::required(path)?,
            None => PolicyFile::optional(settings.home.policy()),
        };
        let mut folder = tempfile::Builder::new();
        folder.prefix("ledger-drill-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = folder.tempdir().doing("creating a folder in", std::env::temp_dir())?;
        Ok(Self { folder, named_policy: file.named().map(Into::into), policy: file.rules()?, timeout })
    }

    /// Empties the home that stands in for the job's.
    pub fn clear_home(&self) -> Result<()> {
        let home = drill::home_in(self.folder.path())?;
        _ = std::fs::remove_dir_all(home.path());
        home.ensure().map(drop)
    }

    /// Runs the job until it ends, or `should_kill` says so. None of its processes is left.
    pub fn job(
        &self,
        argv: &[String],
        scratch: &Shared,
        mut should_kill: impl FnMut() -> Result<bool>,
    ) -> Result<Exit> {
        let output = temporary_file()?;
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).stdout(copy(&output)?).stderr(copy(&output)?);
        let server = self.serve(scratch, &mut command)?;
        let mut tree = ProcessTree::spawn(&mut command)
            .map_err(|cause| Error::invalid(format!("cannot run {}: {cause}", argv[0])))?;
        let mut ended = None;
        let in_time = self.wait(&server, || {
            if let Some(status) = tree.root.try_wait().doing("waiting for", &argv[0])? {
                let (_, at) = ended.get_or_insert_with(|| (signals::exit_code(status), Instant::now()));
                if at.elapsed() > LINGER || tree.members().is_empty() {
                    return Ok(true);
                }
            }
            should_kill()
        })?;
        // Before the server, whose end a live job would notice.
        drop(tree);
        self.exit(ended.map(|(code, _)| code), in_time, output)
    }

    /// Runs the shell line that was given as `option`, and returns what it printed. It may leave a server running.
    pub fn shell(&self, option: &str, line: &str, scratch: &Shared) -> Result<String> {
        let (stdout, stderr) = (temporary_file()?, temporary_file()?);
        let mut command = Command::new("sh");
        command.args(["-c", line]).stdout(copy(&stdout)?).stderr(copy(&stderr)?);
        let server = self.serve(scratch, &mut command)?;
        let mut child = command.spawn().doing("running", "sh")?;
        let in_time = self.wait(&server, || Ok(child.try_wait().doing("waiting for", option)?.is_some()));
        if !matches!(in_time, Ok(true)) {
            _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        let code = signals::exit_code(child.wait().doing("waiting for", option)?);
        match self.exit(Some(code), in_time?, stderr)?.fault() {
            Some(fault) => Err(Error::invalid(format!("{option} {fault}\n"))
                .hint("it must also succeed where the job has done nothing, or only a part")),
            None => read(stdout),
        }
    }

    /// A new port each time, so that no request of a killed job can arrive during its resume.
    fn serve(&self, scratch: &Shared, command: &mut Command) -> Result<tokio::runtime::Runtime> {
        let failed = |cause| Error::io("serving the scratch ledger", cause);
        let server = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).map_err(failed)?;
        let url = format!("http://{}", listener.local_addr().map_err(failed)?);
        let token = format!("ldg_{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple());
        server.spawn(axum::serve(listener, http::routes(scratch.clone(), &token)).into_future());
        command.env(drill::FOLDER, self.folder.path()).env(drill::URL, &url).env(drill::TOKEN, &token);
        command.env("LEDGER_DB", url).env("LEDGER_TOKEN", token);
        command.envs(self.named_policy.iter().map(|path| ("LEDGER_POLICY", path)));
        // A drill that is itself a step of a job must not hand that run on.
        command.env_remove("LEDGER_RUN_ID").env_remove("LEDGER_JOB").env_remove("LEDGER_IDEMPOTENCY_KEY");
        command.stdin(Stdio::null()).process_group(0);
        Ok(server)
    }

    /// Serves until `is_over` says so. Returns whether that was in time.
    fn wait(&self, server: &tokio::runtime::Runtime, mut is_over: impl FnMut() -> Result<bool>) -> Result<bool> {
        let began = Instant::now();
        while !is_over()? {
            if signals::received().is_some() {
                return Err(Error::invalid("the drill was stopped"));
            }
            if began.elapsed() > self.timeout {
                return Ok(false);
            }
            server.block_on(async { tokio::time::sleep(POLL).await });
        }
        Ok(true)
    }

    fn exit(&self, code: Option<u8>, in_time: bool, output: File) -> Result<Exit> {
        Ok(Exit { code, timed_out_after: (!in_time).then_some(self.timeout), output: read(output)? })
    }
}

fn temporary_file() -> Result<File> {
    tempfile::tempfile().doing("creating a file in", std::env::temp_dir())
}

fn copy(file: &File) -> Result<File> {
    file.try_clone().map_err(|cause| Error::io("capturing a command's output", cause))
}

fn read(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    let read = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
    read.map_err(|cause| Error::io("reading a command's output", cause))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
