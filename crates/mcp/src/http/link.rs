//! Posts a message, and repairs what a refusal shows to be stale: the token, the session or the address.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ledger_core::{Code, Error};
use oauth2::url::Url;
use parking_lot::Mutex;
use ureq::config::Config;
use ureq::http::{Response, StatusCode, header};
use ureq::{Agent, Body, RequestBuilder, SendBody};

use super::endpoint::{self, Endpoint};
use super::exchange::Exchange;
use super::failure;
use crate::driver::Driver;
use crate::message::{Id, with_member};
use crate::oauth::{Challenge, LoginFile};
use crate::outcome::Outcome;
use crate::wire::{ToServer, own_id};

const SESSION: &str = "mcp-session-id";
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
/// For all but the client's own requests, which may take as long as it cares to wait.
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
const END_LIMIT: Duration = Duration::from_secs(2);
/// After so long a session may have expired. A ping finds that out, so that no write has to.
const IDLE: Duration = Duration::from_secs(10);
const ERROR_BYTES: u64 = 1024 * 1024;

/// What the handshake revisions agree on. The stateless one has only a version.
#[derive(Clone, Default)]
pub struct Terms {
    pub session: Option<String>,
    pub version: Option<String>,
}

/// What a request was sent with.
pub struct Sent {
    pub terms: Terms,
    token: Option<String>,
}

pub struct Link {
    pub endpoint: Endpoint,
    pub driver: Arc<Driver>,
    config: Config,
    login: Option<LoginFile>,
    /// The endpoint's, or where that redirects to.
    url: Mutex<Url>,
    pub terms: Mutex<Terms>,
    /// The client's `initialize`, for a new session. Locked while one is being opened.
    pub greeting: Mutex<Option<Vec<u8>>>,
    answered_at: Mutex<Instant>,
    /// The advice on the last refusal, if nothing has succeeded since.
    last_advice: Mutex<Option<String>>,
    /// The requests that have no answer yet.
    pub open: Mutex<HashMap<Id, Arc<Exchange>>>,
}

pub fn header_of<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

impl Link {
    pub fn new(endpoint: Endpoint, config: Config, driver: Arc<Driver>) -> Self {
        Self {
            login: endpoint.takes_logins().then(|| LoginFile::of(&endpoint.url).ok()).flatten(),
            url: endpoint.url.clone().into(),
            endpoint,
            driver,
            config,
            terms: Mutex::default(),
            greeting: Mutex::default(),
            answered_at: Instant::now().into(),
            last_advice: Mutex::default(),
            open: Mutex::default(),
        }
    }

    pub fn agent(&self) -> Agent {
        self.config.new_agent()
    }

    /// From now on its answers are expected.
    pub fn register(&self, exchange: Exchange) -> Arc<Exchange> {
        let exchange = Arc::new(exchange);
        self.open.lock().extend(exchange.requests.iter().map(|(id, _)| (*id, Arc::clone(&exchange))));
        exchange
    }

    pub fn is_open(&self, exchange: &Exchange) -> bool {
        let open = self.open.lock();
        exchange.requests.iter().any(|(id, _)| open.get(id).is_some_and(|other| std::ptr::eq(&**other, exchange)))
    }

    /// Returns the ids of its requests that were not answered.
    pub fn unregister<'a>(&self, exchange: &'a Exchange) -> Vec<&'a str> {
        let (mut open, mut unanswered) = (self.open.lock(), Vec::new());
        for (id, text) in &exchange.requests {
            if open.get(id).is_some_and(|other| std::ptr::eq(&**other, exchange)) {
                open.remove(id);
                unanswered.push(text.as_str());
            }
        }
        unanswered
    }

    /// Sends the message, and passes on what comes back until its requests are answered.
    pub fn perform(self: &Arc<Self>, exchange: &Exchange) -> Result<(), Outcome> {
        if exchange.may_write && self.terms.lock().session.is_some() && self.answered_at.lock().elapsed() > IDLE {
            self.ping();
        }
        let (response, mut sent) = self.post(exchange)?;
        *self.answered_at.lock() = Instant::now();
        *self.last_advice.lock() = None;
        match &*exchange.method {
            "initialize" => {
                sent.terms.session = header_of(&response, SESSION).map(str::to_owned);
                self.terms.lock().session.clone_from(&sent.terms.session);
            }
            "notifications/initialized" => self.listen(sent.terms.clone()),
            _ => {}
        }
        if exchange.requests.is_empty() { Ok(()) } else { self.read_answer(exchange, response, &sent.terms) }
    }

    fn ping(self: &Arc<Self>) {
        _ = self.ask(format!(r#"{{"jsonrpc":"2.0","id":{},"method":"ping"}}"#, own_id()).into());
    }

    fn ask(self: &Arc<Self>, line: Vec<u8>) -> Result<(), Outcome> {
        let mut exchange = Exchange::new(ToServer { line, ..ToServer::default() }, self.agent());
        exchange.is_own = true;
        let exchange = self.register(exchange);
        let done = self.perform(&exchange);
        self.unregister(&exchange);
        done
    }

    fn post(self: &Arc<Self>, exchange: &Exchange) -> Result<(Response<Body>, Sent), Outcome> {
        let mut repaired = Vec::new();
        loop {
            let sent = self.credentials(self.terms_for(exchange))?;
            let response = self.send(exchange, &sent)?;
            let status = response.status();
            if status.is_success() {
                return Ok((response, sent));
            }
            let is_repaired = !repaired.contains(&status) && self.repair(exchange, &response, &sent);
            // Whatever the status says, only the ledger lets a write be sent again.
            if !is_repaired || exchange.may_write {
                return Err(self.refusal(exchange, response, &sent, is_repaired));
            }
            repaired.push(status);
        }
    }

    fn terms_for(&self, exchange: &Exchange) -> Terms {
        match (&*exchange.method, &exchange.version) {
            ("initialize", _) => Terms::default(),
            (_, Some(version)) => Terms { session: None, version: Some(version.clone()) },
            _ if exchange.is_own => self.terms.lock().clone(),
            // A session that is being opened is not ready for the client's messages.
            _ => {
                let _opened = self.greeting.lock();
                self.terms.lock().clone()
            }
        }
    }

    pub fn credentials(&self, terms: Terms) -> Result<Sent, Outcome> {
        let token = self.login.as_ref().map(LoginFile::access_token).transpose();
        let failed = |error: Error| match error.code {
            Code::Unauthorized => failure::unsent(&format!("{}\n{}", error.message, self.login_advice(None))),
            _ => failure::unsent(&error.message),
        };
        Ok(Sent { terms, token: token.map_err(failed)?.flatten() })
    }

    fn with_headers<B>(&self, request: RequestBuilder<B>, sent: &Sent) -> RequestBuilder<B> {
        let request = self.endpoint.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let bearer = sent.token.as_ref().map(|token| format!("Bearer {token}"));
        [("authorization", &bearer), (SESSION, &sent.terms.session), ("mcp-protocol-version", &sent.terms.version)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)))
            .fold(request, |request, (name, value)| request.header(name, value))
    }

    fn send(&self, exchange: &Exchange, sent: &Sent) -> Result<Response<Body>, Outcome> {
        let request = self.with_headers(exchange.agent.post(self.url.lock().as_str()), sent);
        let request = exchange.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let is_limited = exchange.is_own || exchange.requests.is_empty() || exchange.method == "initialize";
        let request = request
            .header(header::ACCEPT, "application/json, text/event-stream")
            .header(header::CONTENT_LENGTH, exchange.body.len())
            .content_type("application/json");
        let request = request.config().timeout_global(is_limited.then_some(ANSWER_LIMIT)).build();
        request.send(SendBody::from_reader(&mut exchange.sending())).map_err(|cause| match exchange.is_sent() {
            true => self.lost(cause),
            false => failure::unsent(&format!("{} cannot be reached: {cause}", self.endpoint.host())),
        })
    }

    pub fn lost(&self, cause: impl std::fmt::Display) -> Outcome {
        Outcome::unanswered(&format!("no answer came from {}: {cause}", self.endpoint.host()))
    }

    /// Asks for the server's own stream of events, or for the rest of the one that had that event.
    pub fn get(&self, agent: &Agent, terms: &Terms, after: Option<&str>) -> Option<Response<Body>> {
        let sent = self.credentials(terms.clone()).ok()?;
        let request = self.with_headers(agent.get(self.url.lock().as_str()), &sent);
        let request = after.into_iter().fold(request, |request, id| request.header("last-event-id", id));
        let response = request.header(header::ACCEPT, "text/event-stream").call().ok()?;
        let is_repaired = response.status() == StatusCode::UNAUTHORIZED && self.refresh_token(&sent);
        (!is_repaired).then_some(response)
    }

    fn repair(self: &Arc<Self>, exchange: &Exchange, response: &Response<Body>, sent: &Sent) -> bool {
        match response.status() {
            StatusCode::UNAUTHORIZED => self.refresh_token(sent),
            // A response or a notification means nothing to another session.
            StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST
                if exchange.requests.is_empty() || sent.terms.session.is_none() =>
            {
                false
            }
            // Many servers answer 400 for a session that they do not know. A ping has nothing else to be wrong.
            StatusCode::BAD_REQUEST if exchange.method != "ping" => {
                self.ping();
                self.terms.lock().session != sent.terms.session
            }
            StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST => self.renew_session(&sent.terms),
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
                let mut url = self.url.lock();
                let target = header_of(response, "location").and_then(|location| url.join(location).ok());
                // The headers and the token are for this origin only.
                target.filter(|target| target.origin() == url.origin()).map(|target| *url = target).is_some()
            }
            _ => false,
        }
    }

    fn refresh_token(&self, sent: &Sent) -> bool {
        self.login.as_ref().is_some_and(|login| login.replace(sent.token.as_deref()))
    }

    /// A stdio client greets only once, so the proxy greets again in its words.
    fn renew_session(self: &Arc<Self>, ended: &Terms) -> bool {
        let greeting = self.greeting.lock();
        let Some(greeting) = greeting.as_deref() else { return false };
        if self.terms.lock().session != ended.session {
            return true;
        }
        let greeting = with_member(&String::from_utf8_lossy(greeting), "id", &own_id());
        let renewed = self.ask(greeting.into()).and_then(|()| self.ask(INITIALIZED.into())).is_ok();
        if !renewed {
            // The next request's 404 makes another attempt.
            *self.terms.lock() = ended.clone();
        }
        renewed
    }

    fn login_advice(&self, scope: Option<&str>) -> String {
        let url = endpoint::resource(&self.endpoint.url);
        let scope = scope.map(|scope| format!("--scope={scope}"));
        let command = shlex::try_join(["ledger", "mcp", "login", &url].into_iter().chain(scope.as_deref()));
        format!("A person must sign in: {}", command.unwrap_or_default())
    }

    fn refusal(&self, exchange: &Exchange, response: Response<Body>, sent: &Sent, is_repaired: bool) -> Outcome {
        let (status, challenge) = (response.status(), Challenge::of(response.headers()));
        let advice = match status {
            _ if is_repaired => Some("The connection has been renewed. This call was not sent again.".to_owned()),
            _ if status.is_redirection() => Some("Give --url the address that it redirects to.".to_owned()),
            _ if status != StatusCode::UNAUTHORIZED && !challenge.needs_scope => None,
            _ if self.endpoint.takes_logins() => Some(self.login_advice(challenge.scope.as_deref())),
            _ => Some("Check the proxy's --url and --header.".to_owned()),
        };
        // A client falls back on `initialize` when its probe is refused, and shows only the second error.
        let earlier = std::mem::replace(&mut *self.last_advice.lock(), advice.clone());
        let advice = advice.or(earlier.filter(|_| exchange.method == "initialize"));
        let body = response.into_body().into_with_config().limit(ERROR_BYTES).read_to_vec().unwrap_or_default();
        let body = self.endpoint.without_secrets(&String::from_utf8_lossy(&body), sent.token.as_deref());
        failure::refused(status, &body, advice.as_deref())
    }

    /// A server that is not told lets the session expire.
    pub fn end_session(&self) {
        let terms = std::mem::take(&mut *self.terms.lock());
        if let Some(sent) = terms.session.is_some().then(|| self.credentials(terms).ok()).flatten() {
            let request = self.with_headers(self.agent().delete(self.url.lock().as_str()), &sent);
            _ = request.config().timeout_global(Some(END_LIMIT)).build().call();
        }
    }
}
