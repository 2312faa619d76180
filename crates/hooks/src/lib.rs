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
mod ledger_check;
mod markers;
mod other_conversations;
mod outcome;
mod own_commands;
mod processes;
mod project;
mod recollection;
mod repeatable;
mod result_log;
mod transcript;
mod turns;
mod unreadable;

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::time::Duration;

use conversation::Conversation;
use event::{Event, Input, Reply, ToolUse};
use harness::{Harness, Name};
use ledger_client::Client;
use ledger_core::error::Doing;
use ledger_core::limits::MESSAGE_BYTES;
use ledger_core::render::conversation::{NAME_THE_DECIDER, NEEDS_A_PERSON};
use ledger_core::render::mask;
use ledger_core::{Code, Error, Result};
use markers::Marker;
use own_commands::OwnCommand;
use project::Project;

use ledger_console::args::Options;
use ledger_console::out;

/// How long a call waits for a ledger that is locked or does not answer.
const READ_PATIENCE: Duration = Duration::from_secs(5);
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
    /// As `ledger hook HARNESS` is parsed.
    pub fn for_event_of(harness: &str) -> Option<Self> {
        let command = match harness {
            "claude" => HookCommand::Claude,
            "codex" => HookCommand::Codex,
            "gemini" => HookCommand::Gemini,
            _ => return None,
        };
        Some(Self { command })
    }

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

fn serve(harness: &Harness, options: &Options) -> Result<()> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MESSAGE_BYTES as u64).read_to_end(&mut bytes).doing("reading", "the event on stdin")?;
    let text = String::from_utf8_lossy(&bytes);
    let input = Input::parse(&text);
    let (input, event) = match unreadable::check(harness, input.as_ref()) {
        Ok((_, Event::Other)) => return Ok(()),
        Ok(read) => read,
        Err(cause) => {
            unreadable::answer(harness, &text, input.as_ref().ok(), &cause);
            return Ok(());
        }
    };
    let (call, is_before) = (event.tool_use().cloned(), matches!(event, Event::Before(_)));
    let hook =
        Hook { harness, input, project: Project::find(harness, input, call.is_some(), options), call, is_before };
    hook.say(match hook.call.as_ref().and_then(|call| own_commands::own_command(harness, call)) {
        Some(OwnCommand::Approves) if is_before => Some(Reply::Deny(NEEDS_A_PERSON.to_owned())),
        Some(OwnCommand::DecidesAsPerson) if is_before => Some(Reply::Deny(NAME_THE_DECIDER.to_owned())),
        Some(_) => hook.grant(),
        None if hook.has_nothing_to_record(&event) => None,
        None => hook.handle(event),
    });
    Ok(())
}

/// One event on its way to an answer.
struct Hook<'a> {
    harness: &'a Harness,
    input: &'a Input<'a>,
    project: Result<Project>,
    call: Option<ToolUse<'a>>,
    is_before: bool,
}

impl Hook<'_> {
    /// Saying nothing lets a call go on to the harness's own permission check.
    fn say(&self, reply: Option<Reply>) {
        if let Some(reply) = reply {
            out::json(&self.harness.render(reply, self.input));
        }
    }

    fn grant(&self) -> Option<Reply> {
        let (call, project) = (self.call.as_ref()?, self.project.as_ref().ok()?);
        let is_granted =
            self.is_before && self.harness.takes_grants && own_commands::needs_no_permission(call, project);
        is_granted.then_some(Reply::Grant)
    }

    /// Opening the ledger costs more than all else, and most batches can do without.
    fn has_nothing_to_record(&self, event: &Event) -> bool {
        let (Event::BatchEnded { calls, stored }, Ok(project)) = (event, &self.project) else { return false };
        let ids: Vec<&str> = calls.iter().map(|(id, _)| id.as_str()).collect();
        project.markers(self.harness, self.input).results().end_plain_batch(&ids, *stored)
    }

    fn is_read(&self) -> bool {
        self.call.as_ref().is_some_and(|call| effects::only_reads(self.harness, call, self.project.as_ref().ok()))
    }

    fn handle(&self, event: Event) -> ! {
        let work = || Conversation::open(self.harness, self.input, self.project.clone()?)?.handle(event);
        std::thread::scope(|scope| {
            let watching =
                std::thread::Builder::new().spawn_scoped(scope, || self.watch()).doing("starting", "a thread");
            // A harness runs the call of a hook that crashes.
            let reply = watching.and_then(|_| {
                catch_unwind(AssertUnwindSafe(work))
                    .unwrap_or_else(|_| Err(Error::new(Code::Io, "the hook failed; its stderr says why")))
            });
            self.answer_and_exit(reply)
        })
    }

    /// Answers if the ledger keeps a call waiting. An outcome waits as long as the ledger lets it.
    fn watch(&self) {
        // While the other thread opens the ledger, this one loads what that needs next, the shell's grammar too.
        Client::warm_up();
        if self.is_before {
            self.is_read();
        }
        std::thread::sleep(READ_PATIENCE);
        if !self.is_read() {
            if !self.is_before {
                return;
            }
            std::thread::sleep(WRITE_PATIENCE - READ_PATIENCE);
        }
        self.answer_and_exit(Err(Error::new(Code::Busy, "the ledger did not answer in time")
            .hint("end the process that keeps it locked, or check its server and the policy's probes")));
    }

    /// Only the first of the two threads answers, and neither waits for the other.
    fn answer_and_exit(&self, reply: Result<Option<Reply>>) -> ! {
        static ANSWER: Once = Once::new();
        ANSWER.call_once(|| {
            self.say(reply.unwrap_or_else(|error| self.failed(&error)));
            out::flush();
        });
        std::process::exit(0)
    }

    fn failed(&self, error: &Error) -> Option<Reply> {
        out::complain(error);
        if let (Ok(project), Some(_), false) = (&self.project, &self.call, self.is_before) {
            _ = project.markers(self.harness, self.input).add(Marker::OutcomeLost);
        }
        let cause = mask::text(&error.to_string()).into_owned();
        (!self.is_read()).then(|| match self.is_before {
            true => Reply::Deny(format!(
                "This call was not run, because the ledger cannot record it: {cause}\nReads still work. Do not work \
                 around this: tell the person, who can mend it, or remove the hooks with `ledger hook uninstall {}`.",
                self.harness.name
            )),
            false => Reply::Warn(format!("tool-ledger did not record this: {cause}")),
        })
    }
}
