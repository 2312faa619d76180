//! `ledger mcp`: a proxy between an MCP client and a stdio server, which records the tool calls.

mod cancelling;
mod catalog;
mod delivered;
mod dispatch;
mod driver;
mod flight;
mod former_jobs;
mod hooked;
mod identity;
mod jobs;
mod message;
mod outcome;
mod own_tools;
mod proxy;
mod schema;
mod session;
mod stdio;
mod tasks;
mod tool_result;
mod wire;

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use ledger_client::{Use, process};
use ledger_core::Result;

use driver::Driver;
use identity::ServerIdentity;
use jobs::Jobs;
use ledger_console::args::Options;
use proxy::Proxy;
use session::Session;
use stdio::StdioServer;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ledger mcp -- npx -y @modelcontextprotocol/server-filesystem .
  ledger mcp --job invoices-2027-01 -- python billing_server.py")]
pub struct McpArgs {
    /// One piece of work, whose writes are remembered even after a clean exit [default: named after the server]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    job: Option<String>,
    /// How long a write that the client timed out on may go on, with no retry waiting for it, before the server is told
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
        let program = Path::new(&self.command[0]).file_name().unwrap_or_default().to_string_lossy();
        let server = ServerIdentity::new(settings.home.path(), &program, &self.command);
        let jobs = self.job.map_or_else(|| Jobs::of_server(server), Jobs::named);
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        let proxy = Proxy::new(client, jobs, process::current()?, seconds(self.cancel_after), Instant::now());
        Driver::run(Session::new(proxy, seconds(self.drain)), &mut StdioServer::spawn(&self.command)?)
    }
}
