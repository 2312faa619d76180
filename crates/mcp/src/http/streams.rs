//! Reads what the server sends: a JSON body, or a stream of events that is resumed when it breaks.

use std::io::Read;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ledger_core::Json;
use ledger_core::json::tokens::elements;
use ledger_core::limits::MESSAGE_BYTES;
use sse_core::{PayloadTooLargeError, SseDecoder, SseEvent};
use ureq::Body;
use ureq::http::{Response, StatusCode};

use super::exchange::Exchange;
use super::link::{Link, Terms, header_of};
use crate::message::{Message, text_at, with_member};
use crate::outcome::Outcome;
use crate::routing;
use crate::session::Event;

/// Until the server names another.
const RETRY: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// So many attempts in a row that bring nothing end the wait for an answer.
const ATTEMPTS: u32 = 7;
/// A stream that stayed open so long was a live one, though it had nothing to say.
const LIVE: Duration = Duration::from_secs(5);

struct Stream {
    decoder: SseDecoder,
    retry: Duration,
    fruitless: u32,
}

impl Stream {
    fn new() -> Self {
        let limit = NonZeroUsize::new(MESSAGE_BYTES).expect("the limit is not zero");
        Self { decoder: SseDecoder::with_limit(limit), retry: RETRY, fruitless: 0 }
    }

    fn last_id(&self) -> Option<Arc<str>> {
        self.decoder.last_event_id().cloned()
    }

    /// Waits for the time of the next attempt, which is fruitless until it shows otherwise.
    fn pause(&mut self) {
        std::thread::sleep(self.retry.max(FIRST_BACKOFF * (1 << self.fruitless.min(9))));
        self.fruitless += 1;
        self.decoder.reconnect();
    }
}

fn is_stream(response: &Response<Body>) -> bool {
    let kind = response.body().mime_type();
    response.status().is_success() && kind.is_some_and(|kind| kind.eq_ignore_ascii_case("text/event-stream"))
}

fn may_pass(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status.as_u16(), 408 | 409 | 429)
}

impl Link {
    pub fn read_answer(&self, exchange: &Exchange, response: Response<Body>, terms: &Terms) -> Result<(), Outcome> {
        if is_stream(&response) {
            return self.follow(exchange, response, terms);
        }
        let (status, is_whole) = (response.status(), header_of(&response, "content-length").is_some());
        let body = response.into_body().into_with_config().limit(MESSAGE_BYTES as u64).read_to_vec();
        let body = body.map_err(|cause| self.lost(cause))?;
        let text = String::from_utf8_lossy(&body);
        if is_whole || Json::parse(&*text).is_ok() {
            self.deliver(&text, Some(exchange));
        }
        if self.is_open(exchange) { Err(self.lost(format!("HTTP {status} held no response"))) } else { Ok(()) }
    }

    /// Resuming asks only for the rest of the stream, so the server does not get the request again.
    fn follow(&self, exchange: &Exchange, first: Response<Body>, terms: &Terms) -> Result<(), Outcome> {
        let (mut stream, mut next) = (Stream::new(), Some(first));
        loop {
            match next {
                Some(response) if is_stream(&response) => self
                    .read_events(response, &mut stream, Some(exchange))
                    .map_err(|_| self.lost(format!("its message is longer than {MESSAGE_BYTES} bytes")))?,
                Some(response) if !may_pass(response.status()) => {
                    return Err(self.lost(format!("its stream broke, and resuming got HTTP {}", response.status())));
                }
                _ => {}
            }
            if !self.is_open(exchange) || exchange.is_cancelled() {
                return Ok(());
            }
            let after = stream.last_id().filter(|_| exchange.version.is_none() && stream.fruitless < ATTEMPTS);
            let after = after.ok_or_else(|| self.lost("its stream ended early"))?;
            stream.pause();
            next = self.get(&exchange.agent, terms, Some(&after));
        }
    }

    /// Keeps the server's own stream open, if it offers one, for as long as that session lasts.
    pub fn listen(self: &Arc<Self>, terms: Terms) {
        let link = Arc::clone(self);
        std::thread::spawn(move || {
            let (mut stream, agent) = (Stream::new(), link.agent());
            while link.terms.lock().session == terms.session {
                match link.get(&agent, &terms, stream.last_id().as_deref()) {
                    Some(response) if is_stream(&response) => {
                        // Resuming after a message that is too long would only bring it again.
                        link.read_events(response, &mut stream, None).unwrap_or_else(|_| stream = Stream::new());
                    }
                    Some(response) if !may_pass(response.status()) => return,
                    _ => {}
                }
                stream.pause();
            }
        });
    }

    /// Until the stream ends or breaks, or the exchange is answered.
    fn read_events(
        &self,
        response: Response<Body>,
        stream: &mut Stream,
        exchange: Option<&Exchange>,
    ) -> Result<(), PayloadTooLargeError> {
        let (mut from, mut buffer) = (response.into_body().into_reader(), vec![0; 64 * 1024]);
        let (since, before) = (Instant::now(), stream.last_id());
        while exchange.is_none_or(|exchange| self.is_open(exchange))
            && let Ok(length @ 1..) = from.read(&mut buffer)
        {
            let mut unread = &buffer[..length];
            while let Some(event) = stream.decoder.next(&mut unread) {
                match event? {
                    SseEvent::Retry(ms) => stream.retry = Duration::from_millis(ms.into()),
                    SseEvent::Message(event) if event.event == "message" => self.deliver(&event.data, exchange),
                    SseEvent::Message(_) => {}
                }
            }
        }
        if stream.last_id() != before || since.elapsed() > LIVE {
            stream.fruitless = 0;
        }
        Ok(())
    }

    /// Gives the session a message, as one line. It came in answer to that exchange.
    fn deliver(&self, text: &str, exchange: Option<&Exchange>) {
        let mut line = text.trim_start_matches('\u{feff}').trim().replace(['\r', '\n'], " ");
        let message = Message::read(&line, b"");
        let is_response = |message: &Message| message.method.is_none() && message.result.or(message.error).is_some();
        if !(line.starts_with('[') || message.method.is_some() || is_response(&message) && message.is_json_rpc()) {
            return;
        }
        // An error may have no id, and a gateway that honours `Idempotency-Key` answers with the first attempt's.
        if let Some(exchange @ Exchange { requests, .. }) = exchange
            && let [(_, id)] = &requests[..]
            && is_response(&message)
            && self.is_open(exchange)
            && message.key().is_none_or(|key| !self.open.lock().contains_key(&key))
        {
            line = with_member(&line, "id", id);
        }
        let parts: Vec<_> = elements(&line).map_or_else(|| vec![&*line], Iterator::collect);
        let mut answered = Vec::new();
        for response in parts.into_iter().map(|part| Message::read(part, b"")).filter(is_response) {
            let Some(exchange) = response.key().and_then(|id| self.open.lock().remove(&id)) else { continue };
            if exchange.method == "initialize" {
                let version = response.result.and_then(|result| text_at(result, "protocolVersion"));
                self.terms.lock().version = version.map(|version| routing::encoded(&version));
            }
            answered.push(exchange);
        }
        if !answered.iter().any(|exchange| exchange.is_own) {
            self.driver.feed(Event::FromServer((line + "\n").into()));
        }
        // An answer that came by another stream leaves its own with nothing to wait for.
        for other in answered.iter().filter(|other| exchange.is_none_or(|own| !std::ptr::eq(own, &***other))) {
            if !self.is_open(other) {
                other.disconnect();
            }
        }
    }
}
