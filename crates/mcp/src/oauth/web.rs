//! Requests to the addresses that a server's metadata names.

use std::time::Duration;

use ledger_client::agent_for;
use ledger_core::{Code, Error, Result};
use oauth2::url::Url;
use oauth2::{HttpRequest, HttpResponse, SyncHttpClient};
use serde::de::DeserializeOwned;
use ureq::http::{Request, header};

use crate::http::endpoint::{self, is_loopback, is_private_channel};

const LIMIT: Duration = Duration::from_secs(30);
const BODY_BYTES: u64 = 1024 * 1024;
const REDIRECTS: usize = 3;

pub struct Web {
    /// Only a server on this machine may send the proxy to other ports of it.
    allows_loopback: bool,
}

impl Web {
    pub fn for_server(url: &Url) -> Self {
        Self { allows_loopback: is_loopback(url) }
    }

    pub fn check(&self, address: &str) -> Result<Url> {
        let url = endpoint::parse_url(address).ok();
        url.filter(|url| is_private_channel(url) && (self.allows_loopback || !is_loopback(url))).ok_or_else(|| {
            Error::new(Code::Forbidden, format!("signing in needs an https:// address, and was sent to {address}"))
        })
    }

    /// The first of these addresses that has such a document.
    pub fn first_document<T: DeserializeOwned>(&self, addresses: &[String]) -> Result<Option<T>> {
        for address in addresses {
            let mut url = self.check(address)?;
            for _ in 0..=REDIRECTS {
                let request = Request::get(url.as_str()).header(header::ACCEPT, "application/json");
                let response = self.call(request.body(Vec::new()).expect("the address was checked"))?;
                let location = response.headers().get(header::LOCATION).and_then(|value| value.to_str().ok());
                match (location.and_then(|location| url.join(location).ok()), serde_json::from_slice(response.body())) {
                    (Some(target), _) if response.status().is_redirection() => url = self.check(target.as_str())?,
                    (_, Ok(document)) if response.status().is_success() => return Ok(Some(document)),
                    _ => break,
                }
            }
        }
        Ok(None)
    }

    pub fn post(&self, address: &str, json: &serde_json::Value) -> Result<HttpResponse> {
        let request = Request::post(self.check(address)?.as_str())
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "application/json, text/event-stream");
        self.call(request.body(json.to_string().into()).expect("the address was checked"))
    }
}

impl SyncHttpClient for Web {
    type Error = Error;

    fn call(&self, request: HttpRequest) -> Result<HttpResponse> {
        let url = self.check(&request.uri().to_string())?;
        let host = url.host_str().unwrap_or_default();
        let failed = |cause| Error::new(Code::Unavailable, format!("no answer came from {host}: {cause}"));
        let agent = agent_for(request.uri()).timeout_global(Some(LIMIT)).build().new_agent();
        let response = if request.body().is_empty() { agent.run(request.map(drop)) } else { agent.run(request) };
        let (head, body) = response.map_err(failed)?.into_parts();
        // A stream may never end, and holds nothing that signing in needs.
        if body.mime_type() == Some("text/event-stream") {
            return Ok(HttpResponse::from_parts(head, Vec::new()));
        }
        Ok(HttpResponse::from_parts(head, body.into_with_config().limit(BODY_BYTES).read_to_vec().map_err(failed)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_server_cannot_name_a_plain_or_local_address() {
        let web = Web::for_server(&"https://mcp.example".parse().unwrap());
        assert!(web.check("https://login.example/token").is_ok());
        for address in ["http://login.example", "http://127.0.0.1:1", "https://localhost", "file:///a", "-flag"] {
            assert!(web.check(address).is_err(), "{address}");
        }
    }
}
