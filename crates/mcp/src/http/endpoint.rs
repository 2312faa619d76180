//! Where a remote server is, and the headers that its user gave. No message shows a query or a header's value.

use std::ffi::OsString;

use ledger_core::render::mask;
use ledger_core::secrets::replace_echoes;
use ledger_core::{Error, Result};
use oauth2::url::{Host, Url};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::identity::TEST_KEY;

/// The proxy sets these, and those that start with `mcp-`.
const OWN_HEADERS: [&str; 7] =
    ["accept", "content-length", "content-type", "host", "idempotency-key", "last-event-id", "transfer-encoding"];
const SHORTEST_SECRET: usize = 8;

pub struct Endpoint {
    pub url: Url,
    pub headers: HeaderMap,
    /// What the server is known by.
    pub words: Vec<OsString>,
    /// Values that a server's error must not carry into the ledger.
    secrets: Vec<String>,
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

pub fn is_private_channel(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

pub fn parse_url(text: &str) -> Result<Url> {
    let mut url =
        Url::parse(text).map_err(|cause| Error::invalid(format!("the server's address is no URL: {cause}")))?;
    url.set_fragment(None);
    if !matches!(url.scheme(), "http" | "https") || url.as_str().parse::<ureq::http::Uri>().is_err() {
        return Err(Error::invalid("the server's address must be an http:// or https:// URL"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::invalid("the server's address holds a user or a password")
            .hint("send them with --header, taking the value from the environment"));
    }
    Ok(url)
}

/// The address as OAuth names a resource, and as logins are stored.
pub fn resource(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), if url.path() == "/" { "" } else { url.path() })
}

/// Each as the server reads it, and as it was sent, which may be a spelling of the user's own.
fn secrets_in_query(url: &Url) -> Vec<String> {
    let sent = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let pairs = url.query_pairs().chain(sent.map(|(name, value)| (name.into(), value.into())));
    pairs.filter(|(name, _)| mask::is_secret_name(name)).map(|(_, value)| value.into_owned()).collect()
}

/// Fills in each `${NAME}`, and adds its value to `secrets`.
fn expand(template: &str, variable: impl Fn(&str) -> Option<String>, secrets: &mut Vec<String>) -> Result<String> {
    let mut parts = template.split("${");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}').ok_or_else(|| Error::invalid("a --header has `${` with no `}`"))?;
        let value = variable(name).filter(|value| !value.is_empty()).ok_or_else(|| {
            Error::invalid(format!("a --header needs the variable {name}, which is not set"))
                .hint("most clients pass a server only the variables in its `env` setting")
        })?;
        expanded.extend([&value, rest]);
        secrets.push(value);
    }
    Ok(expanded)
}

impl Endpoint {
    pub fn new(url: &str, headers: &[String], variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let url = parse_url(url)?;
        if !headers.is_empty() && !is_private_channel(&url) {
            return Err(Error::invalid("beyond loopback, plain HTTP would expose the headers").hint("use https://"));
        }
        let (words, secrets) = (vec![url.as_str().into()], secrets_in_query(&url));
        let mut endpoint = Self { url, headers: HeaderMap::new(), words, secrets };
        for given in headers {
            endpoint.add_header(given, &variable)?;
        }
        endpoint.words[1..].sort();
        Ok(endpoint)
    }

    fn add_header(&mut self, given: &str, variable: impl Fn(&str) -> Option<String>) -> Result<()> {
        let unfit = || Error::invalid("a --header is not of the form `Name: value`");
        let (name, template) = given.split_once(':').ok_or_else(unfit)?;
        let name = HeaderName::try_from(name.trim()).map_err(|_| unfit())?;
        if OWN_HEADERS.contains(&name.as_str()) || name.as_str().starts_with("mcp-") {
            return Err(Error::invalid(format!("the proxy sets the header {name} itself")));
        }
        let text = expand(template.trim(), variable, &mut self.secrets)?;
        let mut value = HeaderValue::try_from(&text)
            .map_err(|_| Error::invalid(format!("the value of the header {name} holds control characters")))?;
        value.set_sensitive(true);
        if mask::is_secret_name(name.as_str()) {
            self.secrets.extend(text.rsplit(' ').next().map(str::to_owned));
            self.words.extend(text.contains(TEST_KEY).then(|| TEST_KEY.into()));
        } else {
            self.words.push(format!("{name}: {}", template.trim()).into());
        }
        self.headers.append(name, value);
        Ok(())
    }

    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// Whether a token from `ledger mcp login` may be sent.
    pub fn takes_logins(&self) -> bool {
        !self.headers.contains_key(header::AUTHORIZATION) && is_private_channel(&self.url)
    }

    /// An error's text without what was sent to authenticate, which some servers quote.
    pub fn without_secrets(&self, text: &str, token: Option<&str>) -> String {
        let secrets = self.secrets.iter().map(String::as_str).chain(token);
        replace_echoes(text, secrets.filter(|secret| secret.len() >= SHORTEST_SECRET), mask::MASK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(url: &str, headers: &[&str]) -> Result<Endpoint> {
        let headers: Vec<_> = headers.iter().map(|&header| header.to_owned()).collect();
        Endpoint::new(url, &headers, |name| (name == "TOKEN").then(|| "a1b2c3d4${X}".to_owned()))
    }

    #[test]
    fn a_header_takes_its_secret_from_the_environment() {
        let found = endpoint("https://mcp.example", &["Authorization: Bearer ${TOKEN}", "X-Team: shop"]).unwrap();
        assert_eq!(found.headers["authorization"], "Bearer a1b2c3d4${X}");
        assert_eq!(found.words, ["https://mcp.example/", "x-team: shop"]);
        assert_eq!(found.without_secrets("bad a1b2c3d4${X} for shop", None), "bad [masked] for shop");
        assert!(!found.takes_logins());
    }

    #[test]
    fn a_secret_in_the_query_is_masked_as_it_was_sent_and_as_it_is_read() {
        let found = endpoint("https://mcp.example/?team=shop-floor&api_key=a1%2fb2+c3=", &[]).unwrap();
        let quoted = "shop-floor: a1%2fb2+c3= or a1/b2 c3= or a1%2Fb2%20c3%3D";
        assert_eq!(found.without_secrets(quoted, None), "shop-floor: [masked] or [masked] or [masked]");
    }

    #[test]
    fn bad_input_is_named_and_not_quoted() {
        for (url, header, fault) in [
            ("mcp.example/hunter2", "A: b", "is no URL"),
            ("ftp://mcp.example/hunter2", "A: b", "must be an http"),
            ("https://ana:hunter2@mcp.example", "A: b", "holds a user"),
            ("http://mcp.example", "A: hunter2", "plain HTTP"),
            ("https://mcp.example", "hunter2", "not of the form"),
            ("https://mcp.example", "A: hunter2\r\nB: c", "control characters"),
            ("https://mcp.example", "A: hunter2 ${OTHER}", "variable OTHER"),
            ("https://mcp.example", "A: ${hunter2", "with no `}`"),
            ("https://mcp.example", "Idempotency-Key: hunter2", "itself"),
        ] {
            let error = endpoint(url, &[header]).err().unwrap().to_string();
            assert!(error.contains(fault) && !error.contains("hunter2"), "{error}");
        }
    }
}
