//! Finds who signs a server's users in: its challenge, then RFC 9728's metadata, then RFC 8414's.

use http_auth::ChallengeParser;
use ledger_core::{Code, Error, Result};
use oauth2::url::Url;
use serde::Deserialize;
use serde_json::json;
use ureq::http::{HeaderMap, header};

use super::web::Web;
use crate::http::endpoint;

/// What `WWW-Authenticate` asks of a bearer.
#[derive(Default)]
pub struct Challenge {
    metadata: Option<String>,
    pub scope: Option<String>,
    pub needs_scope: bool,
}

impl Challenge {
    pub fn of(headers: &HeaderMap) -> Self {
        let values = headers.get_all(header::WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut challenges = values.flat_map(ChallengeParser::new).flatten();
        let Some(bearer) = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) else {
            return Self::default();
        };
        let parameter = |wanted| {
            let found = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped()).filter(|value| !value.is_empty())
        };
        Self {
            metadata: parameter("resource_metadata"),
            scope: parameter("scope"),
            needs_scope: parameter("error").is_some_and(|error| error == "insufficient_scope"),
        }
    }
}

#[derive(Deserialize)]
struct ProtectedResource {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
pub struct Authority {
    pub issuer: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    code_challenge_methods_supported: Option<Vec<String>>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

pub struct Discovered {
    pub authority: Authority,
    /// What the token is to be for.
    pub resource: String,
    pub scopes: Vec<String>,
}

pub fn lists(list: Option<&Vec<String>>, wanted: &str) -> bool {
    list.is_some_and(|list| list.iter().any(|item| item == wanted))
}

fn unfit(fault: String) -> Error {
    Error::new(Code::Unauthorized, format!("cannot sign in: {fault}"))
}

fn origin_and_path(url: &Url) -> (String, &str) {
    (url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}

/// A server that names another's resource would be handed that one's token.
fn covers(resource: &str, server: &Url) -> bool {
    let Ok(resource) = Url::parse(resource) else { return false };
    let ((origin, path), (own_origin, own_path)) = (origin_and_path(&resource), origin_and_path(server));
    origin == own_origin && format!("{own_path}/").starts_with(&format!("{path}/"))
}

fn find_authority(web: &Web, issuer: &Url) -> Result<Option<Authority>> {
    let (origin, path) = origin_and_path(issuer);
    let mut addresses = vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    addresses.dedup();
    let found: Option<Authority> = web.first_document(&addresses)?;
    match found {
        Some(found) if !lists(found.code_challenge_methods_supported.as_ref(), "S256") => {
            Err(unfit(format!("{issuer} does not offer PKCE with S256")))
        }
        found => Ok(found),
    }
}

/// In the revision 2025-03-26 a server is its own authority, at these paths unless it says otherwise.
fn own_authority(web: &Web, origin: &str) -> Result<Authority> {
    Ok(find_authority(web, &web.check(origin)?)?.unwrap_or_else(|| Authority {
        issuer: origin.to_owned(),
        authorization_endpoint: format!("{origin}/authorize"),
        token_endpoint: format!("{origin}/token"),
        registration_endpoint: Some(format!("{origin}/register")),
        ..Authority::default()
    }))
}

pub fn discover(web: &Web, server: &Url) -> Result<Discovered> {
    let probe = web.post(server.as_str(), &json!({ "jsonrpc": "2.0", "id": 0, "method": "tools/list" }))?;
    let challenge = Challenge::of(probe.headers());
    let asked = challenge.scope.map(|scope| scope.split_whitespace().map(str::to_owned).collect());
    let (origin, path) = origin_and_path(server);
    let well_known = [path, ""].map(|path| format!("{origin}/.well-known/oauth-protected-resource{path}"));
    let mut addresses: Vec<_> = challenge.metadata.into_iter().chain(well_known).collect();
    addresses.dedup();
    let Some(protected) = web.first_document::<ProtectedResource>(&addresses)? else {
        let (authority, resource) = (own_authority(web, &origin)?, endpoint::resource(server));
        if authority.code_challenge_methods_supported.is_none() && probe.status() != 401 {
            return Err(unfit(format!("the server names no authority, and answers with HTTP {}", probe.status())));
        }
        return Ok(Discovered { authority, resource, scopes: asked.unwrap_or_default() });
    };
    if !covers(&protected.resource, server) {
        return Err(unfit(format!("the server's metadata is for another resource, {}", protected.resource)));
    }
    let issuer =
        protected.authorization_servers.first().ok_or_else(|| unfit("the server names no authority".into()))?;
    let authority =
        find_authority(web, &web.check(issuer)?)?.ok_or_else(|| unfit(format!("{issuer} has no metadata")))?;
    if authority.issuer.trim_end_matches('/') != issuer.trim_end_matches('/') {
        return Err(unfit(format!("the metadata of {issuer} is that of another issuer, {}", authority.issuer)));
    }
    let scopes = asked.or(protected.scopes_supported).unwrap_or_default();
    Ok(Discovered { authority, resource: protected.resource, scopes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_the_paths_below_it() {
        let server = "https://mcp.example/v1/mcp?team=1".parse().unwrap();
        let resources =
            ["https://mcp.example", "https://mcp.example/v1/mcp/", "https://mcp.example/v1/m", "https://b.example"];
        assert_eq!(resources.map(|resource| covers(resource, &server)), [true, true, false, false]);
    }
}
