//! `ledger serve`: the table of operations over HTTP, and the page.

mod answers;
mod auth;
mod background;
mod bodies;
mod bulk;
mod dispatch;
mod health;
mod listen;
mod long_poll;
mod metrics;
mod openapi;
mod operations;
mod page;
mod permit;
mod problem;
mod read_log;
mod signin;
mod token;

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::{get, post};
use ledger_client::{Deliverer, PolicyFile, Settings, Use};
use ledger_core::error::Doing;
use ledger_core::limits::MESSAGE_BYTES;
use ledger_core::{Error, Result};
use ledger_engine::database::{Engine, Lifespan};
pub use problem::Problem;
pub use token::TokenArgs;

use ledger_console::args::Options;
use ledger_console::out;

const LAST_COMMIT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "\
Every request needs a token from `ledger token create`. The first start prints a link that signs
an operator in to the page. SIGTERM answers the requests under way, then exits.")]
pub struct ServeArgs {
    /// The address; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7431")]
    listen: String,
    /// Says that callers come through a proxy that provides TLS, which an address beyond loopback needs
    #[arg(long)]
    behind_tls_proxy: bool,
    /// How many requests may be under way or waiting
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_queue: u32,
    /// The largest request
    #[arg(long, value_name = "BYTES", default_value_t = MESSAGE_BYTES as u32, value_parser = clap::value_parser!(u32).range(1024..=MESSAGE_BYTES as i64))]
    max_body: u32,
    /// How long a request may take to arrive, and then to be answered
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,
}

/// What the handlers share.
struct Service {
    dispatcher: dispatch::Dispatcher,
    gate: auth::Gate,
    health: health::Health,
    bodies: bodies::Bodies,
    answers: answers::Answers,
    long_polls: long_poll::LongPolls,
    policy: PolicyFile,
    read_log: read_log::ReadLog,
    metrics: Arc<metrics::Metrics>,
}

type Shared = axum::extract::State<Arc<Service>>;

impl ServeArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let listener = TcpListener::bind(&self.addresses()?[..]).doing("listening on", &self.listen)?;
        let address = listener.local_addr().doing("listening on", &self.listen)?;
        let settings = Settings { lifespan: Lifespan::Service, ..options.settings()? };
        let policy = settings.policy_file()?;
        policy.rules()?;
        let engine = Arc::new(open_database(&settings, Use::Recording)?);
        let page = (!self.behind_tls_proxy).then(|| format!("http://{address}"));
        let deliverer = Deliverer::new(engine.clone(), settings.policy_file()?, page)?;
        let first_token = token::for_first_start(&engine)?;

        let (timeout, metrics) = (Duration::from_secs(self.timeout), Arc::new(metrics::Metrics::new()));
        let (dispatcher, mut writers) = dispatch::Dispatcher::start(&engine, &metrics, self.max_queue, timeout);
        let gate = auth::Gate::new(&engine, address.port(), self.behind_tls_proxy);
        let bodies = bodies::Bodies::new(self.max_body as usize, timeout);
        let stopping = tokio::sync::watch::Sender::new(false);
        let long_polls = long_poll::LongPolls::new(timeout, stopping.subscribe());
        let answers = answers::Answers::default();
        let routes = routes(Service {
            dispatcher,
            gate,
            health: health::Health::new(&engine),
            bodies,
            answers,
            long_polls,
            policy,
            read_log: Default::default(),
            metrics,
        });
        let (stop_background, background) = background::start(engine.clone(), deliverer);
        let (stop_retention, retention) = background::start_retention(engine.clone(), settings.policy_file()?);
        listen::serve(listener, routes, timeout, &stopping, || self.announce(address, first_token))
            .doing("serving on", &self.listen)?;
        drop((stop_background, stop_retention));
        writers.extend([background, retention]);
        // They end with their queue, and the engine then closes here, outside the runtime. One that is stuck is left.
        let deadline = Instant::now() + LAST_COMMIT;
        while !writers.iter().all(JoinHandle::is_finished) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(0)
    }

    fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let addresses: Vec<SocketAddr> = self.listen.to_socket_addrs().map(Iterator::collect).map_err(|cause| {
            Error::invalid(format!("cannot listen on `{}`: {cause}", self.listen))
                .hint("write a host and a port, such as 127.0.0.1:7431")
        })?;
        if !self.behind_tls_proxy && addresses.iter().any(|address| !address.ip().is_loopback()) {
            return Err(Error::invalid(format!(
                "{} is beyond loopback, where plain HTTP would expose tokens and arguments",
                self.listen
            ))
            .hint("put a proxy that provides TLS in front, and say so with --behind-tls-proxy"));
        }
        Ok(addresses)
    }

    fn announce(&self, address: SocketAddr, first_token: Option<String>) {
        out::line(format!("Listening on http://{address}"));
        if let Some(token) = first_token {
            out::line(format!("Sign in as an operator: http://{address}/login?token={token}"));
            if self.behind_tls_proxy {
                out::line("Open it under the proxy's https address.");
            }
            out::line("The link is shown once and works for a day. `ledger token create` makes lasting tokens.");
        }
        out::flush();
    }
}

/// A service and its tokens live in a database, never behind another service.
fn open_database(settings: &Settings, purpose: Use) -> Result<Engine> {
    if settings.is_service() {
        return Err(Error::invalid("this command needs the database itself, but the ledger given is a service")
            .hint("run it where the service runs, with --db FILE or --db postgres://…"));
    }
    settings.open_engine(purpose)
}

fn routes(service: Service) -> Router {
    Router::new()
        .route("/v1/{method}", post(operations::one))
        .route("/v1/batch", post(operations::batch))
        .merge(bulk::routes())
        .merge(signin::routes())
        .route("/openapi.json", get(openapi::show))
        .route("/healthz", get(health::show))
        .route("/metrics", get(metrics::show))
        .fallback(problem::no_such_path)
        .method_not_allowed_fallback(problem::wrong_verb)
        .with_state(Arc::new(service))
}
