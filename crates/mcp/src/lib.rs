//! `ledger mcp`: a proxy between an MCP client and a server, which records the tool calls.

mod cancelling;
mod catalog;
mod credentials;
mod delivered;
mod dispatch;
mod driver;
mod flight;
mod former_jobs;
mod hooked;
mod http;
mod identity;
mod jobs;
mod message;
mod oauth;
mod outcome;
mod own_tools;
mod proxy;
mod routing;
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
use ledger_console::args::Options;
use ledger_core::Result;

use credentials::Credentials;
use driver::Driver;
use http::HttpServer;
use http::endpoint::Endpoint;
use identity::ServerIdentity;
use jobs::Jobs;
use proxy::Proxy;
use session::Session;
use stdio::StdioServer;

#[derive(clap::Args)]
#[command(
    subcommand_negates_reqs = true,
    disable_help_subcommand = true,
    after_help = "\
Examples:
  ledger mcp -- npx -y @modelcontextprotocol/server-filesystem .
  ledger mcp --job invoices-2027-01 -- python billing_server.py
  ledger mcp --url https://mcp.example.com/mcp --header 'Authorization: Bearer ${API_TOKEN}'
  ledger mcp login https://mcp.example.com/mcp"
)]
pub struct McpArgs {
    #[command(subcommand)]
    account: Option<Account>,
    /// The address of a Streamable HTTP server, in place of a command
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,
    /// A header for each request to --url. ${VARIABLE} is taken from the environment
    #[arg(long, value_name = "NAME: VALUE", requires = "url", conflicts_with = "command")]
    header: Vec<String>,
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
    #[arg(last = true, required_unless_present = "url", value_name = "SERVER COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Subcommand)]
enum Account {
    /// Sign in to a remote server with OAuth, in the browser
    Login(oauth::LoginArgs),
    /// Forget the tokens for a remote server
    Logout {
        /// The server's address
        url: String,
    },
}

impl McpArgs {
    pub fn run(mut self, options: &Options) -> Result<u8> {
        match self.account.take() {
            Some(Account::Login(login)) => login.run(),
            Some(Account::Logout { url }) => oauth::log_out(&url),
            None => self.proxy(options),
        }
    }

    fn proxy(self, options: &Options) -> Result<u8> {
        let endpoint =
            self.url.map(|url| Endpoint::new(&url, &self.header, |name| std::env::var(name).ok())).transpose()?;
        let settings = options.settings()?;
        let mut client = options.open_with(&settings, Use::Recording)?;
        client.audience.reader = ledger_core::render::audience::Reader::ModelWithTools;
        let (program, words) = match &endpoint {
            Some(endpoint) => (endpoint.host().into(), &endpoint.words),
            None => (Path::new(&self.command[0]).file_name().unwrap_or_default().to_string_lossy(), &self.command),
        };
        let server = ServerIdentity::new(settings.home.path(), &program, words);
        let credentials = endpoint.as_ref().map_or_else(|| Credentials::of_command(words), Credentials::of_endpoint);
        let jobs = self.job.map_or_else(|| Jobs::of_server(server, credentials), Jobs::named);
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        let proxy = Proxy::new(client, jobs, process::current()?, seconds(self.cancel_after), Instant::now());
        let session = Session::new(proxy, seconds(self.drain));
        match endpoint {
            Some(endpoint) => Driver::run(session, &mut HttpServer::new(endpoint)),
            None => Driver::run(session, &mut StdioServer::spawn(&self.command)?),
        }
    }
}
