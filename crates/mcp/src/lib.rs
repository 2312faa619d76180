//! `ledger mcp`: a proxy between an MCP client and a stdio server, which records the tool calls.

mod catalog;
mod delivered;
mod dispatch;
mod flight;
mod hooked;
mod jobs;
mod message;
mod outcome;
mod own_tools;
mod proxy;
mod schema;
mod session;
mod tasks;
mod tool_result;
mod wire;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use ledger_client::{Use, process};
use ledger_core::Result;
use ledger_core::error::Doing;
use ledger_core::model::Digest;

use jobs::Jobs;
use ledger_console::args::Options;
use proxy::Proxy;
use session::Session;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ledger mcp -- npx -y @modelcontextprotocol/server-filesystem .
  ledger mcp --job invoices-2027-01 -- python billing_server.py")]
pub struct McpArgs {
    /// One piece of work, whose writes are remembered even after a clean exit [default: named after the server]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    job: Option<String>,
    /// How long a cancelled write may go on, with no retry waiting for it, before the server is told
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    cancel_after: u32,
    /// How long calls in flight may go on after the client is gone
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    drain: u32,
    /// The server's command
    #[arg(last = true, required = true, value_name = "SERVER COMMAND")]
    command: Vec<OsString>,
}

impl McpArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let settings = options.settings()?;
        let mut client = options.open_with(&settings, Use::Recording)?;
        client.audience.reader = ledger_core::render::audience::Reader::ModelWithTools;
        let name = self.job.clone().unwrap_or_else(|| job_name(settings.home.path(), &self.command));
        let (jobs, me) = (Jobs::new(name, self.job.is_some()), process::current()?);
        let server = Command::new(&self.command[0])
            .args(&self.command[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .doing("starting the server", &self.command[0])?;
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        let session = Session::start(server, |wire| Proxy::new(client, jobs, wire, me, seconds(self.cancel_after)))?;
        session.run(seconds(self.drain))
    }
}

/// The same for the same server in the same project. Its arguments may be secret, so only their digest shows.
fn job_name(home: &Path, command: &[OsString]) -> String {
    let words = [home.as_os_str()].into_iter().chain(command.iter().map(OsString::as_os_str));
    let digest = Digest::of_parts(&words.map(|word| word.as_encoded_bytes()).collect::<Vec<_>>());
    let program = Path::new(&command[0]).file_name().unwrap_or_default().to_string_lossy();
    format!("mcp-{program}-{}", &digest.short()[..8])
}
