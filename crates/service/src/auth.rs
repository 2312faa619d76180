//! Who is calling: a bearer token, or the page's cookie.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, COOKIE, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use ledger_core::model::{Digest, Time};
use ledger_core::protocol::Access;
use ledger_core::{Code, Error, Result};
use ledger_engine::database::Engine;
use ledger_engine::store::tokens::Token;
use parking_lot::Mutex;

use super::dispatch::off_thread;
use super::problem::{self, Problem};
use super::{Service, token};

/// How long a node trusts a token without reading it again. `ledger token revoke` waits this out.
pub const MEMORY: Duration = Duration::from_millis(500);
/// Another site cannot make a browser send this without a preflight, which nothing here grants.
const PAGE_HEADER: &str = "x-ledger-page";

/// Tabs share one cookie. With this, a tab says whose name it has promised that a decision will carry.
const SIGNER_HEADER: &str = "x-ledger-signer";

type Turn = tokio::sync::OwnedMutexGuard<()>;

/// The holder of a valid token.
pub struct Caller(pub Arc<Token>);

pub struct Gate {
    engine: Arc<Engine>,
    /// Valid tokens by hash, each with a moment before it was read.
    known: Mutex<HashMap<Digest, (Instant, Arc<Token>)>>,
    /// One reader of the store is kept for this, so that queries never hold up a writer's check.
    turn: Arc<tokio::sync::Mutex<()>>,
    cookie_name: String,
    behind_tls: bool,
}

impl Gate {
    pub fn new(engine: &Arc<Engine>, port: u16, behind_tls: bool) -> Self {
        // Browsers share cookies among a host's ports, while nodes behind one proxy must share the name.
        let cookie_name = if behind_tls { "__Host-ledger".to_owned() } else { format!("ledger_{port}") };
        Self { engine: Arc::clone(engine), known: Mutex::default(), turn: Arc::default(), cookie_name, behind_tls }
    }

    pub async fn admit(&self, secret: &str) -> Result<Caller> {
        let hash = Digest::of(secret);
        if let Some(caller) = self.remembered(&hash) {
            return Ok(caller);
        }
        let turn = Arc::clone(&self.turn).lock_owned().await;
        if let Some(caller) = self.remembered(&hash) {
            return Ok(caller);
        }
        let asked = Instant::now();
        let (_turn, found) = self.look_up(turn, hash).await?;
        let token = Arc::new(valid(found)?);
        self.known.lock().insert(hash, (asked, Arc::clone(&token)));
        Ok(Caller(token))
    }

    /// Fails if no token could be checked just now.
    pub async fn reach_store(&self) -> Result<()> {
        self.look_up(Arc::clone(&self.turn).lock_owned().await, Digest::default()).await.map(drop)
    }

    /// The turn goes with the read, which goes on even if its caller has left.
    async fn look_up(&self, turn: Turn, hash: Digest) -> Result<(Turn, (Option<Token>, Time))> {
        let engine = Arc::clone(&self.engine);
        let read = move || engine.transact(Access::Read, |mut store| Ok((store.token(&hash)?, store.now()?)));
        off_thread(move || read().map(|found| (turn, found))).await.map_err(|error| {
            // The caller is not known yet, so the cause goes only to the log.
            problem::log(&error);
            Error::new(Code::Unavailable, "the service cannot read its database").hint("its log has the cause")
        })
    }

    fn remembered(&self, hash: &Digest) -> Option<Caller> {
        let known = self.known.lock();
        known.get(hash).filter(|(asked, _)| asked.elapsed() < MEMORY).map(|(_, token)| Caller(Arc::clone(token)))
    }

    /// The `Set-Cookie` value that signs in with a valid secret, or with none signs out.
    pub fn cookie(&self, secret: Option<&str>) -> String {
        let secure = if self.behind_tls { "; Secure" } else { "" };
        let expiry = if secret.is_none() { "; Max-Age=0" } else { "" };
        format!(
            "{}={}; Path=/; HttpOnly; SameSite=Strict{secure}{expiry}",
            self.cookie_name,
            secret.unwrap_or_default()
        )
    }

    fn secret_in<'a>(&self, request: &'a Parts) -> Result<&'a str> {
        let headers = &request.headers;
        let bearer = text(headers, AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        if let Some((_, secret)) = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            return Ok(secret.trim());
        }
        // As bytes, since another program on this host may have set a cookie that is not ASCII.
        let cookies = headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        let mut pairs = cookies.filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='));
        let (_, secret) =
            pairs.find(|(name, _)| *name == self.cookie_name).ok_or_else(|| unauthorized("is missing"))?;
        if !matches!(request.method, Method::GET | Method::HEAD) {
            require_same_origin(headers)?;
            if !headers.contains_key(PAGE_HEADER) {
                return Err(not_from_the_page());
            }
        }
        Ok(secret)
    }
}

impl FromRequestParts<Arc<Service>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, service: &Arc<Service>) -> Result<Self, Problem> {
        let admitted = async { service.dispatcher.in_time(service.gate.admit(service.gate.secret_in(request)?)).await };
        Ok(admitted
            .await
            .and_then(|caller| caller.unless_another_was_promised(&request.headers))
            .inspect_err(|error| service.metrics.turned_away(error))?)
    }
}

impl Caller {
    /// Stands for the token's name in a header, which could not hold every name.
    pub fn signer(&self) -> String {
        Digest::of(&self.0.name).short()
    }

    fn unless_another_was_promised(self, headers: &HeaderMap) -> Result<Self> {
        if text(headers, SIGNER_HEADER).is_none_or(|signer| signer == self.signer()) {
            return Ok(self);
        }
        let message = format!("nothing was recorded, since this browser is now signed in as {}", self.0.name);
        Err(Error::new(Code::Forbidden, message).hint("send it again to record it under that name"))
    }
}

fn valid((token, now): (Option<Token>, Time)) -> Result<Token> {
    let token = token.ok_or_else(|| unauthorized("is not one of this ledger's"))?;
    token::lapse(&token, now).map_or(Ok(token), |lapse| Err(unauthorized(&format!("is {lapse}"))))
}

/// `SameSite` alone would let in a page from another port of the same host.
pub fn require_same_origin(headers: &HeaderMap) -> Result<()> {
    let same = match (text(headers, "sec-fetch-site"), headers.contains_key(ORIGIN)) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, true) => {
            let origin = text(headers, ORIGIN.as_str()).and_then(|origin| origin.split_once("://"));
            origin.is_some_and(|(_, host)| Some(host) == text(headers, HOST.as_str()))
        }
        (None, false) => true,
    };
    same.then_some(()).ok_or_else(not_from_the_page)
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn unauthorized(fault: &str) -> Error {
    Error::new(Code::Unauthorized, format!("the token {fault}"))
        .hint("`ledger token create` makes one; give it in LEDGER_TOKEN, or as `Authorization: Bearer TOKEN`")
}

fn not_from_the_page() -> Error {
    Error::new(Code::Forbidden, "the request does not come from the ledger's own page")
        .hint("a program sends `Authorization: Bearer TOKEN`")
}
