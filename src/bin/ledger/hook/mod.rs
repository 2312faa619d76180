//! `ledger hook`: records a coding agent's tool calls from the events that its harness sends.

mod calls;
mod claude;
mod codex;
mod conversation;
mod effects;
mod event;
mod gemini;
mod harness;
mod install;
mod jsonc;
mod notes;
mod place;
mod processes;
mod transcript;
mod turns;

use std::io::Read;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use conversation::Conversation;
use effects::OwnCommand;
use event::{Event, Input, Reply, ToolUse};
use harness::{Harness, Name};
use notes::Note;
use place::Place;
use tool_ledger::error::Doing;
use tool_ledger::limits::MESSAGE_BYTES;
use tool_ledger::report::mask;
use tool_ledger::{Code, Error, Result};

use crate::args::Options;
use crate::out;

/// How long a call waits for a ledger that is locked or does not answer.
const READ_PATIENCE: Duration = Duration::from_secs(2);
const WRITE_PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ledger hook install claude          record Claude Code's calls in this project
  ledger hook install codex --user    record Codex's calls in every project
  ledger status claude-SESSION_ID     a conversation's job is its harness and its session id")]
pub struct HookArgs {
    #[command(subcommand)]
    command: HookCommand,
}

#[derive(clap::Subcommand)]
enum HookCommand {
    /// Add the hooks to a harness's settings
    Install(install::InstallArgs),
    /// Remove the hooks from a harness's settings
    Uninstall(install::Target),
    /// Handle one event from Claude Code, given on stdin
    Claude,
    /// Handle one event from Codex, given on stdin
    Codex,
    /// Handle one event from Gemini CLI, given on stdin
    Gemini,
}

impl HookArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let name = match self.command {
            HookCommand::Install(args) => return args.install(options),
            HookCommand::Uninstall(target) => return target.uninstall(),
            HookCommand::Claude => Name::Claude,
            HookCommand::Codex => Name::Codex,
            HookCommand::Gemini => Name::Gemini,
        };
        // Each harness gives other exit statuses a meaning of its own, so all is said on stdout.
        if let Err(error) = serve(name.harness(), options) {
            out::complain(&error);
        }
        Ok(0)
    }
}

fn serve(harness: &'static Harness, options: &Options) -> Result<()> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MESSAGE_BYTES as u64).read_to_end(&mut bytes).doing("reading", "the event on stdin")?;
    // Leaked, because a thread that the ledger keeps waiting is left behind at exit.
    let text = String::from_utf8(bytes).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into()).leak();
    let input = &*Box::leak(Box::new(Input::parse(text)?));
    let Some(event) = (harness.read)(input) else { return Ok(()) };
    let place = Place::find(harness, input, event.tool_use().is_some(), options);
    let reply = match &event {
        Event::Before(call) => before(harness, input, call, place),
        Event::After(call, _) if effects::own_command(harness, call).is_some() => None,
        _ => record(harness, input, event, &place?),
    };
    reply.into_iter().for_each(|reply| out::json(&harness.render(reply, input)));
    Ok(())
}

/// Says nothing to let a call go on: only the harness grants a permission.
fn before(
    harness: &'static Harness,
    input: &'static Input,
    call: &ToolUse<'static>,
    place: Result<Place>,
) -> Option<Reply> {
    match effects::own_command(harness, call) {
        Some(OwnCommand::Approves) => {
            return Some(Reply::Deny("Only a person may approve a call. Ask them to run this command.".to_owned()));
        }
        Some(OwnCommand::Other) => return None,
        None => {}
    }
    let (for_work, event) = (place.clone(), Event::Before(call.clone()));
    let is_read = || effects::only_reads(harness, call, place.as_ref().ok());
    let work = move || Conversation::open(harness, input, for_work?)?.handle(event);
    patiently(work, is_read, WRITE_PATIENCE).unwrap_or_else(|error| {
        out::complain(&error);
        (!is_read()).then(|| {
            Reply::Deny(format!(
                "This call was not run, because the ledger cannot record it: {}\nReads still work. Do not work around \
                 this: tell the person, who can mend it, or remove the hooks with `ledger hook uninstall {}`.",
                explained(&error),
                harness.name
            ))
        })
    })
}

/// Nothing is left to hold back, so a failure is only shown to the person.
fn record(harness: &'static Harness, input: &'static Input, event: Event<'static>, place: &Place) -> Option<Reply> {
    let (for_work, call) = (place.clone(), event.tool_use().cloned());
    let is_read = || call.as_ref().is_some_and(|call| effects::only_reads(harness, call, Some(place)));
    let work = move || Conversation::open(harness, input, for_work)?.handle(event);
    patiently(work, is_read, Duration::MAX).unwrap_or_else(|error| {
        out::complain(&error);
        if call.is_some() {
            _ = place.notes(harness, input).add(Note::OutcomeLost);
        }
        (!is_read()).then(|| Reply::Warn(format!("tool-ledger did not record this: {}", explained(&error))))
    })
}

/// Gives up before the harness does, which would run the call unrecorded. A panic is an error too.
fn patiently(
    work: impl FnOnce() -> Result<Option<Reply>> + Send + 'static,
    is_read: impl Fn() -> bool,
    patience: Duration,
) -> Result<Option<Reply>> {
    let (sender, answer) = mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(work()).ok()).doing("starting", "a thread")?;
    let waited = match answer.recv_timeout(READ_PATIENCE) {
        Err(RecvTimeoutError::Timeout) if !is_read() => answer.recv_timeout(patience - READ_PATIENCE),
        waited => waited,
    };
    waited.map_err(|cause| match cause {
        RecvTimeoutError::Timeout => Error::new(Code::Busy, "the ledger did not answer in time")
            .hint("end the process that keeps it locked, or check its server and the policy's probes"),
        RecvTimeoutError::Disconnected => Error::new(Code::Io, "the hook failed; its stderr says why"),
    })?
}

fn explained(error: &Error) -> String {
    mask::text(&error.to_string()).into_owned()
}
