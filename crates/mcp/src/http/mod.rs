//! The transport to a Streamable HTTP server.

pub mod endpoint;
mod exchange;
mod failure;
mod link;
mod streams;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use ledger_client::agent_for;
use ledger_console::out;
use ledger_core::Result;

use super::driver::{Driver, Transport};
use super::message::text_at;
use super::outcome::Outcome;
use super::session::Event;
use super::wire::ToServer;
use endpoint::Endpoint;
use exchange::Exchange;
use link::{Link, Terms};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
/// Each takes a thread and a connection.
const OPEN_REQUESTS: usize = 200;
/// How long a cancelled request's stream stays open for a late answer.
const LINGER: Duration = Duration::from_secs(60);
/// How long the messages that are under way get, once the session is over.
const FINISH_LIMIT: Duration = Duration::from_secs(5);

/// Each thread that is worth waiting for at the end holds a clone.
type Busy = Arc<()>;

pub struct HttpServer {
    endpoint: Option<Endpoint>,
    link: Option<Arc<Link>>,
    busy: Busy,
}

impl HttpServer {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint: Some(endpoint), link: None, busy: Busy::default() }
    }
}

impl Transport for HttpServer {
    fn start(&mut self, outgoing: Receiver<ToServer>, driver: &Arc<Driver>) {
        let endpoint = self.endpoint.take().expect("it starts once");
        let config = agent_for(&endpoint.url.as_str().parse().expect("the address was checked"))
            .max_idle_connections(0)
            .timeout_resolve(Some(CONNECT_LIMIT))
            .timeout_connect(Some(CONNECT_LIMIT));
        let link = Arc::new(Link::new(endpoint, config.build(), Arc::clone(driver)));
        self.link = Some(Arc::clone(&link));
        let busy = Arc::clone(&self.busy);
        std::thread::spawn(move || {
            for message in outgoing.into_iter().filter(|message| !message.line.trim_ascii().is_empty()) {
                link.dispatch(Exchange::new(message, link.agent()), &busy);
            }
        });
    }

    fn stop(&mut self, _: &Driver) -> Result<u8> {
        let Some(link) = &self.link else { return Ok(0) };
        let since = Instant::now();
        let only_lingers = |exchange: &&Arc<Exchange>| exchange.is_cancelled() && is_waited_for(exchange);
        while since.elapsed() < FINISH_LIMIT
            && Arc::strong_count(&self.busy) > 1 + link.open.lock().values().filter(only_lingers).count()
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        link.end_session();
        Ok(0)
    }
}

/// A subscription is answered only when it ends.
fn is_waited_for(exchange: &Exchange) -> bool {
    exchange.method != "subscriptions/listen"
}

impl Link {
    fn dispatch(self: &Arc<Self>, exchange: Exchange, busy: &Busy) {
        let cancelled = exchange.cancels.and_then(|id| self.open.lock().get(&id).cloned());
        match &cancelled {
            // In the stateless revision, closing a request's stream is its cancellation.
            Some(request) if !request.cancel() || request.version.is_some() => return request.disconnect(),
            None if exchange.cancels.is_some() => return,
            _ => {}
        }
        let exchange = self.register(exchange);
        if !exchange.requests.is_empty() && self.open.lock().len() > OPEN_REQUESTS {
            let why = format!("{OPEN_REQUESTS} requests are waiting for the server already");
            return self.report(&exchange, Err(failure::unsent(&why)));
        }
        if exchange.method == "initialize" {
            *self.greeting.lock() = Some(exchange.body.clone());
            *self.terms.lock() = Terms::default();
        } else if exchange.version.is_some() && self.terms.lock().version.is_none() {
            self.terms.lock().version.clone_from(&exchange.version);
        }
        // Whatever follows the handshake must reach the server after it.
        if matches!(&*exchange.method, "initialize" | "notifications/initialized") {
            return self.report(&exchange, self.perform(&exchange));
        }
        let (link, busy) = (Arc::clone(self), is_waited_for(&exchange).then(|| Arc::clone(busy)));
        std::thread::spawn(move || {
            link.report(&exchange, link.perform(&exchange));
            drop(busy);
            if let Some(request) = cancelled {
                std::thread::sleep(LINGER);
                request.disconnect();
            }
        });
    }

    fn report(&self, exchange: &Exchange, done: Result<(), Outcome>) {
        let unanswered = self.unregister(exchange);
        let Some(outcome) = done.err().filter(|_| !exchange.is_cancelled()) else { return };
        // A client shows little of why a server did not start, and nothing of a lost notification.
        if let Err(error) = &outcome.value
            && (exchange.requests.is_empty() || exchange.method == "initialize")
        {
            out::say(text_at(error.text(), "message").unwrap_or_default());
        }
        for id in unanswered {
            self.driver.feed(Event::RequestFailed { id: id.to_owned(), outcome: outcome.clone() });
        }
    }
}
