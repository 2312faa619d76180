//! The `ledger` command: thin ways into the table of operations.

mod audit;
mod checkpoint;
mod cli;
mod decisions;
mod events;
mod filter;
mod listing;
mod query;
mod reports;
mod resolve;
mod resolve_many;
mod rpc;
mod schema;
mod status;
mod totals;

use std::process::ExitCode;

use clap::CommandFactory;
use cli::{Cli, Command};
use ledger_console::{EXIT_HELD, EXIT_USAGE, out, signals};
use ledger_core::{Code, Error, Result};

pub fn main() -> ExitCode {
    let cli = Cli::of_this_process();
    let level = if cli.options.verbose { tracing::Level::DEBUG } else { tracing::Level::WARN };
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let status = dispatch(cli).unwrap_or_else(|error| {
        out::complain(&error);
        exit_status(&error)
    });
    out::flush();
    signals::die_as_the_command_did();
    status.into()
}

fn dispatch(Cli { options, command }: Cli) -> Result<u8> {
    match command {
        Command::Run(args) => args.run(&options),
        Command::Exec(args) => args.run(&options),
        Command::Resume(args) => args.run(&options),
        Command::Watch(args) => args.run(&options),
        Command::Drill(args) => args.run(&options),
        Command::Resolve(args) => args.run(&options),
        Command::Status(args) => args.run(&options),
        Command::Packet(args) => args.run(&options),
        Command::Summary(args) => args.run(&options),
        Command::Query(args) => args.run(&options),
        Command::Decisions(args) => args.run(&options),
        Command::Events(args) => args.run(&options),
        Command::Checkpoint(args) => args.run(&options),
        Command::Verify(args) => args.run(&options),
        Command::Export(args) => args.run(&options),
        Command::Import(args) => args.run(&options),
        Command::Backup(args) => args.run(&options),
        Command::Prune(args) => args.run(&options),
        Command::Redact(args) => args.run(&options),
        Command::Forget(args) => args.run(&options),
        Command::Key(command) => command.run(&options),
        Command::Serve(args) => args.run(&options),
        Command::Token(args) => args.run(&options),
        Command::Hook(args) => args.run(&options),
        Command::Mcp(args) => args.run(&options),
        Command::Rpc => rpc::serve(&options),
        Command::Schema { name } => Ok(schema::print(name)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ledger", &mut script);
            out::line(String::from_utf8_lossy(&script).trim_end());
            Ok(0)
        }
    }
}

fn exit_status(error: &Error) -> u8 {
    match error.code {
        code if code.is_refusal() => EXIT_HELD,
        Code::InvalidParams | Code::InvalidPolicy | Code::InvalidPlan => EXIT_USAGE,
        _ => 1,
    }
}
