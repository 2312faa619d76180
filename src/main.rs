//! The `ledger` command.

fn main() -> std::process::ExitCode {
    ledger_commands::main()
}
