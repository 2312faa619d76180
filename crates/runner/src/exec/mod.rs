//! `ledger exec`: one command as a call.

mod call;
pub mod environment;
mod launch;
mod named_files;
mod record;
mod stdin;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

pub use call::{CommandCall, Ran, launch_failure};
use ledger_client::content::digest_path;
use ledger_client::{Client, Use, mask_with_own_secrets};
use ledger_core::model::{Digest, Effect, output_path};
use ledger_core::policy::shell;
use ledger_core::protocol::{CallBegin, JobCharter, RunInterrupt};
use ledger_core::render::text;
use ledger_core::{Error, Json, Result};
pub use record::{Channel, Sink, Terminal, play};
use serde::Serialize;
use stdin::Stdin;

use crate::replay_notices::ReplayNotices;
use ledger_console::args::{Options, word};
use ledger_console::connect::{current_folder, current_run, is_off, variable};
use ledger_console::{EXIT_HELD, out, signals};

/// How long a diverged command waits for commands beside it to claim the older calls.
const LAPSE_WAIT_MS: u32 = 1500;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ledger exec -- git push origin v1.4
  ledger exec --effect idempotent --input src --output app.tgz -- make package
  ledger exec --always -- make
  ledger exec --effect once --key announce -- ./send-mail.sh < notes.txt

Outside a run, LEDGER_OFF=1 makes it simply run the command.")]
pub struct ExecArgs {
    /// What repeating it would do [default: read for a known harmless command, else write]
    #[arg(long, value_parser = word::<Effect>())]
    effect: Option<Effect>,
    /// Know the call by this name alone, whatever its command line
    #[arg(long)]
    key: Option<String>,
    /// Never replay it: run it on every resume, as suits a build. The effect defaults to idempotent
    #[arg(long, conflicts_with = "key")]
    always: bool,
    /// The tool's name [default: the program's]
    #[arg(long)]
    tool: Option<String>,
    /// A file or folder whose content is part of the call's identity
    #[arg(long, value_name = "PATH")]
    input: Vec<String>,
    /// A variable whose value is part of the call's identity, beside those that its shell line names
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// A file or folder that it writes: stored, and checked or restored on a resume
    #[arg(long, value_name = "PATH")]
    output: Vec<String>,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The arguments by which a command is known.
#[derive(Default, Serialize)]
pub struct CommandArgs {
    pub argv: Vec<String>,
    pub cwd: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, Digest>,
    /// Those that its text names. Format 1 did not record them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: environment::Values,
    /// Those that the caller listed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: environment::Values,
    /// In a plan: what each step that it needs produced.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub needs: BTreeMap<String, Digest>,
    /// Tells apart command lines that are not UTF-8, and so read alike above.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argv_sha256: Option<Digest>,
}

impl ExecArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        if is_off() {
            let (code, message) = launch_failure(&self.command[0].to_string_lossy(), &self.command().exec());
            out::say(message);
            return Ok(code);
        }
        let (run_id, settings) = (current_run("exec")?, options.settings()?);
        let client = options.open_with(&settings, Use::Maintaining)?;
        let notices = ReplayNotices::of(&settings.home, &run_id);
        let mut stdin = Stdin::inherit(&self.command).map_err(|cause| Error::io("reading stdin", cause))?;
        let ran = self.call(&run_id).and_then(|call| call.run(&client, &mut stdin, &mut Terminal));
        match ran {
            Ok(Ran::Executed { code, signal, finished, .. }) => {
                notices.note_execution();
                if let Some(notice) = finished.notice.filter(|_| signal.or(signals::received()).is_none()) {
                    out::say(format!("it exited with {code}, and {notice}"));
                }
                if let Some(signal) = signal {
                    signals::end_by(signal);
                }
                Ok(code)
            }
            Ok(Ran::Replayed { replay, args, printed, code, changed }) => {
                if let Some(notice) = notices.notice(&replay, changed, &client.audience) {
                    let line = shell::join(&self.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>());
                    out::say(format!("{}: {notice}", text::one_line(&mask_with_own_secrets(&line), 100)));
                }
                play(&client, &run_id, &args, &printed, &mut Terminal)
                    .inspect_err(|error| _ = stop_run(&client, &run_id, &error.message))?;
                if let Some(input) = &replay.input {
                    stdin.skip(input);
                }
                Ok(code)
            }
            // A model's warning is lifted by asking again in the same run, so that run must stay live.
            Ok(Ran::Held(hold)) if hold.is_warning() => {
                out::say(format!("held: {}", hold.message));
                Ok(EXIT_HELD)
            }
            Ok(Ran::Held(hold)) => {
                let job = stop_run(&client, &run_id, &format!("call {} is held", hold.idempotency_key.short()));
                let then = job.map(|job| format!("\n  {:<18}{}", "Then:", client.audience.about("resume", &job)));
                out::say(format!("held: {}{}", hold.message, then.unwrap_or_default()));
                Ok(EXIT_HELD)
            }
            Err(error) => {
                stop_run(&client, &run_id, &format!("a step could not be recorded: {}", error.code));
                Err(error)
            }
        }
    }

    fn call(&self, run_id: &str) -> Result<CommandCall> {
        let here = current_folder()?;
        let workspace = variable("LEDGER_WORKSPACE").unwrap_or(here.clone());
        let in_workspace = |path: &Path| output_path(workspace.to_str(), &here.join(path).to_string_lossy());
        let words: Vec<&[u8]> = self.command.iter().map(|word| word.as_encoded_bytes()).collect();
        let inputs =
            self.input.iter().map(|path| Ok((portable(&in_workspace(path.as_ref())), input_digest(path.as_ref())?)));
        for name in &self.env {
            environment::check_name(name).map_err(|fault| Error::invalid(format!("--env {fault}")))?;
        }
        let argv: Vec<String> = self.command.iter().map(|word| portable(&word.to_string_lossy())).collect();
        let args = CommandArgs {
            variables: environment::named_in(&argv),
            env: environment::values_of(self.env.clone()),
            argv,
            cwd: Some(portable(&in_workspace(Path::new("."))))
                .filter(|folder| !folder.is_empty())
                .unwrap_or(".".to_owned()),
            // With a key they do not count, and a later step may have removed them.
            inputs: inputs.filter(|input: &Result<_>| input.is_ok() || self.key.is_none()).collect::<Result<_>>()?,
            argv_sha256: self.command.iter().any(|word| word.to_str().is_none()).then(|| Digest::of_parts(&words)),
            ..CommandArgs::default()
        };
        let begin = CallBegin {
            run_id: run_id.to_owned(),
            tool: self.tool.clone().unwrap_or_else(|| shell::base_name(&args.argv[0]).to_owned()),
            args: Json::plain(&args),
            effect: self.effect,
            key: self.key.clone(),
            always: self.always,
            outputs: self.output.iter().map(|path| here.join(path).to_string_lossy().into_owned()).collect(),
            // Set by the `ledger exec` inside which this one runs.
            parent: std::env::var("LEDGER_IDEMPOTENCY_KEY").ok().and_then(|key| key.parse().ok()),
            wait_ms: LAPSE_WAIT_MS,
            ..CallBegin::default()
        };
        Ok(CommandCall { owns_signals: true, ..CommandCall::new(begin, self.command()) })
    }

    fn command(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        command
    }
}

pub fn input_digest(path: &Path) -> Result<Digest> {
    digest_path(path).map_err(|error| {
        Error::invalid(format!("an input cannot be read: {}", error.message))
            .hint("correct its path, or produce it first")
    })
}

/// The scratch folder moves with the home, and a job keeps its keys on another machine.
fn portable(text: &str) -> String {
    let scratch: Option<PathBuf> = variable("LEDGER_TMP");
    let in_workspace = scratch
        .as_ref()
        .zip(variable("LEDGER_WORKSPACE"))
        .and_then(|(scratch, workspace)| scratch.strip_prefix(workspace).ok());
    let spellings = [scratch.as_deref(), in_workspace]
        .into_iter()
        .flatten()
        .filter_map(Path::to_str)
        .filter(|path| !path.is_empty());
    spellings.fold(text.to_owned(), |text, path| text.replace(path, "$LEDGER_TMP"))
}

/// Keeps a script without `set -e` from going on to later steps. Returns the job's name if its run was stopped.
fn stop_run(client: &Client, run_id: &str, reason: &str) -> Option<String> {
    client.call(RunInterrupt { run_id: run_id.to_owned(), reason: Some(reason.to_owned()), state: None }).ok()?;
    Some(client.call(JobCharter { job: run_id.to_owned(), turn: None }).ok()?.run.job)
}
