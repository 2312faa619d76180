//! The command line's outline. Each command's own arguments stand beside its code.

use clap::{Parser, Subcommand};
use ledger_console::args::Options;

use crate::{audit, checkpoint, decisions, events, query, reports, resolve, schema, status};

/// A ledger of tool calls: a killed job resumes, repeats no write, and accounts for every cut-off call.
#[derive(Parser)]
#[command(
    name = "ledger",
    version,
    after_help = "\
Examples:
  ledger run release-1.4 -- sh release.sh     start a job whose steps are `ledger exec -- COMMAND`
  ledger resume release-1.4                   carry on after a crash, Ctrl-C or a failed step
  ledger status release-1.4                   see where it stands and what to do next
  ledger query --since 2h --status failed     search the record

Exit status: 75 after a hold or a refusal, 2 for bad usage, 1 for other errors."
)]
pub struct Cli {
    #[command(flatten)]
    pub options: Options,
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// A hook starts up to three times for each call of a tool, so its usual line is known without building the parser.
    pub fn of_this_process() -> Self {
        let hook = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
            [command, harness] if command == "hook" => harness.to_str().and_then(ledger_hooks::HookArgs::for_event_of),
            _ => None,
        };
        hook.map_or_else(Self::parse, |hook| Self { options: Options::default(), command: Command::Hook(hook) })
    }
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Start or resume a job: a command, or a plan of steps
    Run(ledger_runner::RunArgs),
    /// Run one command as a call of the current run, or replay its output
    Exec(ledger_runner::ExecArgs),
    /// Start a job's stored command again, in its folder
    Resume(ledger_runner::ResumeArgs),
    /// Resume the jobs that crashed or are no longer held, and deliver notices
    Watch(ledger_runner::WatchArgs),
    /// Kill a job at each boundary of each call, and check that no effect is repeated or lost
    Drill(ledger_drill::DrillArgs),
    /// Record a decision about a call, or about all that fit a filter
    Resolve(resolve::ResolveArgs),
    /// List the jobs, or show where one stands
    Status(status::StatusArgs),
    /// Print the resume packet that tells a model where a job stands
    Packet(reports::PacketArgs),
    /// Print the completion summary: the runs, the decisions and each write's receipt
    Summary(reports::SummaryArgs),
    /// Search or count the calls, or show one call's whole history
    Query(query::QueryArgs),
    /// List who decided what, and why
    Decisions(decisions::DecisionsArgs),
    /// List or follow the events of a job, or of all
    Events(events::EventsArgs),
    /// Save, list, show and prune checkpoints
    #[command(subcommand)]
    Checkpoint(checkpoint::CheckpointCommand),
    /// Check that nothing was edited, removed or corrupted
    Verify(audit::VerifyArgs),
    /// Write a job to a bundle, secrets included
    Export(audit::ExportArgs),
    /// Verify a bundle and add its job, to resume in this folder
    Import(audit::ImportArgs),
    /// Write a consistent copy of the ledger, even while it is in use
    Backup(audit::BackupArgs),
    /// Erase old results and give the space back; finished writes stay finished
    Prune(audit::PruneArgs),
    /// Erase one call's values, or all that holds a text, from the files
    Redact(audit::RedactArgs),
    /// Erase all that users and tools wrote in the jobs that have a label
    Forget(audit::ForgetArgs),
    /// Make a key, encrypt the ledger at rest, or change its key
    #[command(subcommand)]
    Key(audit::KeyCommand),
    /// Serve the operations as JSON-RPC 2.0 on stdin and stdout, one message a line
    Rpc,
    /// Serve the operations over HTTP, with a page for the people on call
    Serve(ledger_service::ServeArgs),
    /// Create, list and revoke a service's tokens
    Token(ledger_service::TokenArgs),
    /// Record a coding agent's tool calls: Claude Code, Codex or Gemini CLI
    Hook(ledger_hooks::HookArgs),
    /// Sit between an MCP client and a server, and record its tool calls
    Mcp(ledger_mcp::McpArgs),
    /// Print a JSON Schema
    Schema { name: schema::Name },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}
