//! One exchange with a service, and what its failure means.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ureq::config::ConfigBuilder;
use ureq::http::{HeaderValue, Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::{AgentScope, WithBody};
use ureq::{Agent, Body, RequestBuilder};

use ledger_core::limits::MESSAGE_BYTES;
use ledger_core::protocol::{PROTOCOL, protocol_mismatch};
use ledger_core::render::text::one_line;
use ledger_core::{Code, Error, Result};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// Longer than a service takes, by default, to say that it is out of time.
const SILENCE_LIMIT: Duration = Duration::from_secs(40);
/// A longer body waits for the service's consent, or its refusal would arrive as a broken pipe.
const UNANNOUNCED_BYTES: usize = 256 * 1024;

pub struct Http {
    agent: Agent,
    /// Without a slash at the end.
    base: String,
    authorization: HeaderValue,
}

impl Http {
    pub fn new(url: &str, token: Option<&str>) -> Result<Self> {
        let uri = check_address(url)?;
        let authorization = authorization(token)?;
        let config = agent_for(&uri)
            .max_idle_connections(64)
            .max_idle_connections_per_host(64)
            .timeout_connect(Some(CONNECT_LIMIT))
            .timeout_per_read(Some(SILENCE_LIMIT))
            .timeout_per_write(Some(SILENCE_LIMIT));
        Ok(Self { agent: config.build().new_agent(), base: url.trim_end_matches('/').to_owned(), authorization })
    }

    /// With `may_take_long`, it waits for as long as the service works.
    pub fn request(&self, path: &str, may_take_long: bool) -> RequestBuilder<WithBody> {
        let request = self.agent.post(format!("{}{path}", self.base)).header("authorization", &self.authorization);
        if may_take_long { request.config().timeout_per_read(None).build() } else { request }
    }

    pub fn post(&self, path: &str, json: &str, may_take_long: bool) -> Result<Response<Body>> {
        let mut request = self.request(path, may_take_long).content_type("application/json");
        if json.len() > UNANNOUNCED_BYTES {
            request = request.header("expect", "100-continue");
        }
        self.accepted(request.send(json))
    }

    /// The response if it is a success, else the error that it stands for.
    pub fn accepted(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
        let response = sent.map_err(|cause| self.failed(cause))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        // Whatever is not the ledger's own error comes from a proxy, or from another program.
        Err(serde_json::from_str(&self.text(response)?).unwrap_or_else(|_| {
            let message = format!("{} answered {status}", self.base);
            match status.as_u16() {
                408 | 429 | 502..=504 => Error::new(Code::Unavailable, message).hint("check the service behind it"),
                413 => Error::new(Code::TooLarge, message).hint("raise the proxy's limit on a request's size"),
                _ => Error::new(Code::Io, message).hint("check that this is the address of `ledger serve`"),
            }
        }))
    }

    pub fn text(&self, response: Response<Body>) -> Result<String> {
        let body = response.into_body().into_with_config().limit(MESSAGE_BYTES as u64);
        body.read_to_string().map_err(|cause| self.failed(cause))
    }

    pub fn unreadable(&self, cause: impl ToString) -> Error {
        Error::new(
            Code::Io,
            format!("the answer of {} cannot be read: {}", self.base, one_line(&cause.to_string(), 300)),
        )
        .hint("check that this is the address of `ledger serve`, in the same release")
    }

    /// A service of protocol 1 has no check of versions, but refuses the member `protocol` or a later method.
    pub fn name_old_protocol(&self, refusal: Error) -> Error {
        let is_old = match refusal.code {
            Code::InvalidParams => refusal.message.contains("unknown field `protocol`"),
            code => code == Code::UnknownMethod,
        };
        if is_old { protocol_mismatch(&format!("the service at {}", self.base), 1, PROTOCOL) } else { refusal }
    }

    pub fn failed(&self, cause: ureq::Error) -> Error {
        let message = format!("no answer from the service at {}: {cause}", self.base);
        let error = match &cause {
            ureq::Error::Io(io) if io.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => untrusted(message),
            ureq::Error::Rustls(_) | ureq::Error::Tls(_) => untrusted(message),
            ureq::Error::BodyExceedsLimit(_) => self.unreadable(&cause),
            _ => Error::new(Code::Unavailable, message).hint("check the address, and that `ledger serve` is running"),
        };
        error.caused_by(cause)
    }
}

/// What holds for every request, to a service or to a receiver of notices.
pub fn agent_for(uri: &Uri) -> ConfigBuilder<AgentScope> {
    // A redirect could lead anywhere, and turns a POST into a GET.
    let mut config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("tool-ledger/", env!("CARGO_PKG_VERSION")));
    if is_loopback(uri) {
        // HTTP_PROXY would take the request off this machine.
        config = config.proxy(None);
    }
    if uri.scheme_str() == Some("https") {
        config = config.tls_config(system_trust());
    }
    config
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default();
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || ip.is_ok_and(|ip| ip.is_loopback())
}

fn untrusted(message: String) -> Error {
    Error::new(Code::Io, message).hint("its certificate must be one that this machine trusts; SSL_CERT_FILE names a CA")
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the other provider needs a far larger C build"
)]
fn system_trust() -> TlsConfig {
    let roots = rustls_native_certs::load_native_certs().certs;
    TlsConfig::builder()
        .root_certs(RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned())))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build()
}

fn authorization(token: Option<&str>) -> Result<HeaderValue> {
    let unfit = |fault| {
        Error::new(Code::Unauthorized, format!("the ledger is a service, and LEDGER_TOKEN {fault}"))
            .hint("set it to a token that `ledger token create` printed; a Rust program gives that to `Builder::token`")
    };
    let token = token.filter(|token| !token.is_empty()).ok_or_else(|| unfit("is not set"))?;
    let mut value = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| unfit("holds control characters"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// No message repeats the address, as it may hold a secret.
fn check_address(url: &str) -> Result<Uri> {
    let uri: Uri = url.parse().map_err(|cause| Error::invalid(format!("the service's address is no URL: {cause}")))?;
    if url.contains(['@', '?', '#']) {
        return Err(Error::invalid("a service's address holds no user, query or fragment")
            .hint("write http(s)://HOST:PORT, and put the token in LEDGER_TOKEN"));
    }
    let host = uri.host().unwrap_or_default();
    if uri.scheme_str() != Some("https") && !is_loopback(&uri) {
        return Err(Error::invalid(format!("{host} is beyond loopback, where plain HTTP would expose the token"))
            .hint("use the https:// address of a proxy in front of the service, or a tunnel to 127.0.0.1"));
    }
    Ok(uri)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_stays_on_this_machine() {
        for url in ["http://127.0.0.1:7431", "http://localhost/", "http://[::1]:1/ledger", "https://ledger.example"] {
            assert!(check_address(url).is_ok(), "{url}");
        }
        for url in [
            "http://ledger.example",
            "http://192.0.2.1:7431",
            "http://localhost.example",
            "http://127.0.0.1.example",
            "http://127.0.0.1@ledger.example",
            "http://127.0.0.1/login?token=x",
            "http://",
        ] {
            assert!(check_address(url).is_err(), "{url}");
        }
    }
}
