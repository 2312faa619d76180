//! Begins a command's call, runs the command if it may, and records how it ended.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use ledger_client::content::digest_path;
use ledger_client::{Client, process};
use ledger_core::model::{CallStatus, Effect};
use ledger_core::model::{CommandResult, Ending, FileDigest, Input, Stream};
use ledger_core::policy::Policy;
use ledger_core::protocol::{Begun, CallAttach, CallBegin, CallFinish, Context, Verdict};
use ledger_core::{Error, Json, Result};
use serde_json::json;

use super::launch::{Ended, launch};
use super::record::{Recorder, Sink};
use super::stdin::Stdin;
use ledger_console::{out, signals};

/// How `timeout` and shells report a command that was stopped rather than one that failed.
const STOPPED_CODES: [i32; 6] = [124, 129, 130, 131, 137, 143];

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
    Executed { code: u8, signal: Option<i32>, status: CallStatus, printed: CommandResult },
    Replayed { begun: Box<Begun>, printed: CommandResult, code: u8 },
    Held(Box<Begun>),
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
        match begun.verdict {
            Verdict::Hold => Ok(Ran::Held(begun.into())),
            Verdict::Execute => self.execute(client, &begun, stdin, sink),
            Verdict::Replay => {
                let printed =
                    begun.result.as_ref().and_then(|result| result.read::<CommandResult>().ok()).unwrap_or_default();
                let code = match (begun.status, printed.exit_code) {
                    (Some(CallStatus::Failed), None | Some(0)) => 1,
                    (_, code) => code.unwrap_or(0) as u8,
                };
                Ok(Ran::Replayed { begun: begun.into(), printed, code })
            }
        }
    }

    fn execute(mut self, client: &Client, begun: &Begun, stdin: &mut Stdin, sink: &mut dyn Sink) -> Result<Ran> {
        if self.owns_signals {
            signals::listen(drop)?;
        }
        let (run_id, idempotency_key) = (&self.begin.run_id, begun.idempotency_key);
        let attach = |process, input| {
            client.call(CallAttach { run_id: run_id.clone(), idempotency_key, process, input }).map(drop)
        };
        let program = self.command.get_program().to_string_lossy().into_owned();
        self.command.env("LEDGER_IDEMPOTENCY_KEY", idempotency_key.to_string());
        let mut recorder = Recorder::new(client, run_id, sink);
        let ended = launch(self.command, stdin, &mut recorder, &attach);
        let mut printed = recorder.finish();
        let mut finish = CallFinish {
            run_id: run_id.clone(),
            idempotency_key: Some(idempotency_key),
            attempt: begun.attempt,
            ..CallFinish::default()
        };
        let (code, signal, message) = match ended {
            Ok(Ended { status, offered, taken }) => {
                let (mut ending, message) = judge(status, self.is_guard);
                // Its reader had enough, as `head` does. What it printed until then must replay.
                if status.signal() == Some(libc::SIGPIPE) && begun.effect == Some(Effect::Read) {
                    ending = Ending::Failed;
                }
                let cut_short =
                    ending == Ending::InDoubt && taken.map(|input| input.bytes) < offered.map(|input| input.bytes);
                (finish.status, finish.input) = (ending, if cut_short { offered } else { taken });
                (signals::exit_code(status), status.signal(), message)
            }
            Err(cause) => {
                let message = format!("cannot run {program}: {cause}");
                out::say(&message);
                printed.stderr = Stream::Text(format!("ledger: {message}\n"));
                (finish.status, finish.never_started) = (Ending::Failed, true);
                (if cause.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }, None, Some(message))
            }
        };
        printed.exit_code = Some(code.into());
        for path in self.begin.outputs.iter().filter(|_| finish.status == Ending::Succeeded) {
            match digest_path(path.as_ref()) {
                Ok(sha256) => printed.files.push(FileDigest { path: path.clone(), sha256 }),
                Err(error) => out::say(format!("{program} did not leave its declared output: {}", error.message)),
            }
        }
        finish.result = Some(Json::plain(&printed));
        finish.error = message.map(|message| json!({ "message": message }).into());
        let unrecorded =
            |error: Error| error.context(format!("{program} ran and exited {code}, but that was not recorded"));
        let status = client.call(finish).map_err(unrecorded)?.status;
        Ok(Ran::Executed { code, signal, status, printed })
    }
}

/// A command that was asked to stop may have stopped halfway, whatever code it then exited with.
fn judge(status: ExitStatus, is_guard: bool) -> (Ending, Option<String>) {
    match (status.signal().or(signals::received()), status.code().unwrap_or(1)) {
        (Some(signal), _) => (Ending::InDoubt, Some(format!("stopped by {}", signals::name(signal)))),
        (None, code) if STOPPED_CODES.contains(&code) => {
            (Ending::InDoubt, Some(format!("exit {code}: timed out or stopped by a signal")))
        }
        (None, code) if code == 0 || is_guard && code < 126 => (Ending::Succeeded, None),
        (None, code) => (Ending::Failed, Some(format!("exit {code}"))),
    }
}
