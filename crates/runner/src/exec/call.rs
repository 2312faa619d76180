//! Begins a command's call, runs the command if it may, and records how it ended.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use ledger_client::content::digest_path;
use ledger_client::{Client, process};
use ledger_core::model::{CallStatus, CommandResult, FileDigest, Input, Observed, Stream};
use ledger_core::policy::Policy;
use ledger_core::protocol::{Begun, CallAttach, CallBegin, CallFinish, Context, Execution, Finished, Hold, Replay};
use ledger_core::rules::judge;
use ledger_core::{Error, Json, Result};
use serde_json::json;

use super::launch::{Ended, launch};
use super::named_files::NamedFiles;
use super::record::{Recorder, Sink};
use super::stdin::Stdin;
use ledger_console::{out, signals};

pub struct CommandCall {
    pub begin: CallBegin,
    pub command: Command,
    pub rules: Policy,
    /// A guard answers by its exit code, so that non-zero is no failure.
    pub is_guard: bool,
    /// This process runs nothing else, and starts listening for signals once the call is begun.
    pub owns_signals: bool,
}

pub enum Ran {
    Executed {
        code: u8,
        signal: Option<i32>,
        finished: Finished,
        printed: CommandResult,
    },
    /// `changed` are the files that its line names, and that have changed since it ran.
    Replayed {
        replay: Replay,
        args: Json,
        printed: CommandResult,
        code: u8,
        changed: Vec<String>,
    },
    Held(Hold),
}

impl CommandCall {
    pub fn new(begin: CallBegin, command: Command) -> Self {
        Self { begin, command, rules: Policy::default(), is_guard: false, owns_signals: false }
    }

    pub fn run_without_input(self, client: &Client, sink: &mut dyn Sink) -> Result<Ran> {
        self.run(client, &mut Stdin::none(), sink)
    }

    pub(super) fn run(mut self, client: &Client, stdin: &mut Stdin, sink: &mut dyn Sink) -> Result<Ran> {
        self.begin.exec = true;
        self.begin.process = Some(process::current()?);
        let context = Context { rules: self.rules.clone(), ..Context::default() };
        let begun =
            client.call_with(self.begin.clone(), context, Some(&mut |input: &Input| stdin.starts_with(input)))?;
        match begun {
            Begun::Hold(hold) => Ok(Ran::Held(hold)),
            Begun::Execute(execution) => self.execute(client, &execution, stdin, sink),
            Begun::Replay(replay) => {
                let printed =
                    replay.result.as_ref().and_then(|result| result.read::<CommandResult>().ok()).unwrap_or_default();
                let code = match (replay.status, printed.exit_code) {
                    (CallStatus::Failed, None | Some(0)) => 1,
                    (_, code) => code.unwrap_or(0) as u8,
                };
                let changed = NamedFiles::of(&self.command).changed_since(&printed.named_files);
                Ok(Ran::Replayed { replay, args: self.begin.args, printed, code, changed })
            }
        }
    }

    fn execute(
        mut self,
        client: &Client,
        execution: &Execution,
        stdin: &mut Stdin,
        sink: &mut dyn Sink,
    ) -> Result<Ran> {
        if self.owns_signals {
            signals::listen(drop)?;
        }
        let (run_id, idempotency_key) = (&self.begin.run_id, execution.idempotency_key);
        let attach = |process, input| {
            client
                .call(CallAttach {
                    run_id: run_id.clone(),
                    idempotency_key,
                    process,
                    input,
                    lease_s: client.call_lease_s(),
                })
                .map(drop)
        };
        let program = self.command.get_program().to_string_lossy().into_owned();
        self.command.env("LEDGER_IDEMPOTENCY_KEY", idempotency_key.to_string());
        self.command.env("LEDGER_DOWNSTREAM_KEY", execution.downstream_key.to_string());
        let _lease = client.keep_call_alive(run_id, idempotency_key);
        let mut recorder = Recorder::new(client, run_id, &execution.withhold, sink);
        let named_files = NamedFiles::of(&self.command);
        let ended = launch(self.command, stdin, &mut recorder, &attach);
        let mut seen =
            Observed { text: recorder.end_of_stderr(), exit_is_answer: self.is_guard, ..Observed::default() };
        let mut printed = recorder.finish();
        let mut finish = CallFinish {
            run_id: run_id.clone(),
            idempotency_key: Some(idempotency_key),
            attempt: Some(execution.attempt),
            ..CallFinish::default()
        };
        let (code, signal, message) = match ended {
            Ok(Ended { status, offered, taken }) => {
                // A command that was asked to stop may have stopped halfway, whatever code it then exited with.
                seen.signal = status.signal().or(signals::received());
                seen.exit_code = status.code().map(Into::into);
                let cut_short =
                    judge::was_stopped(&seen) && taken.map(|input| input.bytes) < offered.map(|input| input.bytes);
                finish.input = if cut_short { offered } else { taken };
                (signals::exit_code(status), status.signal(), failure_message(&seen))
            }
            Err(cause) => {
                let (code, message) = launch_failure(&program, &cause);
                out::say(&message);
                printed.stderr = Stream::Text(format!("ledger: {message}\n"));
                seen.never_started = true;
                (code, None, Some(message))
            }
        };
        printed.exit_code = Some(code.into());
        if !self.begin.always {
            printed.named_files = named_files.left_alone();
        }
        for path in self.begin.outputs.iter().filter(|_| judge::is_success(&seen)) {
            match digest_path(path.as_ref()) {
                Ok(sha256) => printed.files.push(FileDigest { path: path.clone(), sha256 }),
                Err(error) => out::say(format!("{program} did not leave its declared output: {}", error.message)),
            }
        }
        finish.observed = Some(seen);
        finish.result = Some(Json::plain(&printed));
        finish.error = message.map(|message| json!({ "message": message }).into());
        let unrecorded =
            |error: Error| error.context(format!("{program} ran and exited {code}, but that was not recorded"));
        let finished = client.call(finish).map_err(unrecorded)?;
        Ok(Ran::Executed { code, signal, finished, printed })
    }
}

/// The exit status that a shell gives for it, and the message.
pub fn launch_failure(program: &str, cause: &std::io::Error) -> (u8, String) {
    (if cause.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }, format!("cannot run {program}: {cause}"))
}

fn failure_message(seen: &Observed) -> Option<String> {
    match seen.signal {
        Some(signal) => Some(format!("stopped by {}", signals::name(signal))),
        None => seen.exit_code.filter(|_| !judge::is_success(seen)).map(|code| format!("exit {code}")),
    }
}
