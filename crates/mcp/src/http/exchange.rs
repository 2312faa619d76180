//! One message on its way to the server, with a connection of its own.
//!
//! A kept connection may have been closed at the other end, which would leave a write in doubt for nothing.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ledger_core::json::tokens::{elements, member};
use ureq::Agent;

use crate::message::{Id, Message, id_of};
use crate::routing::{self, Headers};
use crate::wire::ToServer;

pub struct Exchange {
    pub body: Vec<u8>,
    pub method: String,
    /// The requests in it, each with its id as it is spelled.
    pub requests: Vec<(Id, String)>,
    /// The request that it cancels.
    pub cancels: Option<Id>,
    /// In the stateless revision, where each request names its own.
    pub version: Option<String>,
    pub headers: Headers,
    pub may_write: bool,
    /// The transport asks, and nobody else needs the answer.
    pub is_own: bool,
    pub agent: Agent,
    is_sent: AtomicBool,
    is_cancelled: AtomicBool,
}

impl Exchange {
    pub fn new(ToServer { line, headers, may_write }: ToServer, agent: Agent) -> Self {
        let body = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii().to_vec();
        let text = String::from_utf8_lossy(&body);
        let message = Message::read(&text, &body);
        let parts: Vec<_> = elements(&text).map_or_else(|| vec![&*text], Iterator::collect);
        let requests = parts.iter().map(|part| Message::read(part, b"")).filter(|part| part.method.is_some());
        let method = message.method.as_deref().unwrap_or_default().to_owned();
        Self {
            requests: requests.filter_map(|part| part.key().zip(part.id.map(str::to_owned))).collect(),
            cancels: member(message.params, "requestId")
                .filter(|_| method == "notifications/cancelled")
                .and_then(id_of),
            version: message.stateless_version().map(|version| routing::encoded(&version)),
            headers: [routing::of_message(&message), headers].concat(),
            method,
            may_write,
            is_own: false,
            agent,
            is_sent: AtomicBool::new(false),
            is_cancelled: AtomicBool::new(false),
            body,
        }
    }

    /// The body, as a reader that notes when it is first asked for.
    pub fn sending(&self) -> impl Read {
        Sending { exchange: self, rest: &self.body }
    }

    pub fn is_sent(&self) -> bool {
        self.is_sent.load(SeqCst)
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(SeqCst)
    }

    /// Returns whether the server may have the message. If not, it never will.
    pub fn cancel(&self) -> bool {
        self.is_cancelled.store(true, SeqCst);
        self.is_sent()
    }

    pub fn disconnect(&self) {
        self.agent.clone().shutdown();
    }
}

struct Sending<'a> {
    exchange: &'a Exchange,
    rest: &'a [u8],
}

impl Read for Sending<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.exchange.is_sent.store(true, SeqCst);
        if self.exchange.is_cancelled() && !self.rest.is_empty() {
            return Err(std::io::ErrorKind::ConnectionAborted.into());
        }
        self.rest.read(buffer)
    }
}
