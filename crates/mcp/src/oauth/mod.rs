//! `ledger mcp login`: OAuth's authorization code flow with PKCE, as MCP's specification has it.

mod callback;
mod discovery;
mod store;
mod web;

use std::process::{Command, Stdio};

use ledger_console::out;
use ledger_core::render::text::one_line;
use ledger_core::{Code, Error, Result};
use oauth2::{
    AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, PkceCodeChallenge, RedirectUrl, Scope, TokenUrl,
};
use serde_json::json;

use crate::http::endpoint;
use callback::{Answer, Callback};
pub use discovery::Challenge;
use discovery::{Authority, Discovered, lists};
pub use store::LoginFile;
use store::{Login, Registration, Tokens};
use web::Web;

const CLIENT_SECRET: &str = "LEDGER_MCP_CLIENT_SECRET";
/// Some authorities give a refresh token only with this scope.
const OFFLINE: &str = "offline_access";

#[derive(clap::Args)]
pub struct LoginArgs {
    /// The server's address
    url: String,
    /// Scopes to ask for, beside those of the last login [default: those that the server names]
    #[arg(long, value_name = "SCOPES")]
    scope: Vec<String>,
    /// A registered client, with any secret in LEDGER_MCP_CLIENT_SECRET, or the URL of a client's metadata [default: register one]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The port of the redirect address, http://127.0.0.1:PORT/callback [default: any free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

impl LoginArgs {
    pub fn run(self) -> Result<u8> {
        let server = endpoint::parse_url(&self.url)?;
        if !endpoint::is_private_channel(&server) {
            return Err(Error::invalid("beyond loopback, plain HTTP would expose the token").hint("use https://"));
        }
        let (file, web) = (LoginFile::of(&server)?, Web::for_server(&server));
        let Discovered { authority, resource, scopes } = discovery::discover(&web, &server)?;
        let (page, token_endpoint) =
            (web.check(&authority.authorization_endpoint)?, web.check(&authority.token_endpoint)?);
        let callback = Callback::listen(self.port)?;
        let earlier = file.read().ok().flatten().filter(|login| login.issuer == authority.issuer);
        let mut login = Login {
            id: CsrfToken::new_random().into_secret(),
            issuer: authority.issuer.clone(),
            resource,
            token_endpoint: TokenUrl::from_url(token_endpoint),
            registration: self.registration(&web, &authority, &callback.url)?,
            scopes: self.scopes(scopes, earlier, &authority),
            tokens: Tokens::default(),
        };
        let redirect = RedirectUrl::new(callback.url.clone()).expect("it is a loopback address");
        let client = login.client().set_auth_uri(AuthUrl::from_url(page)).set_redirect_uri(redirect);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (page, state) = client
            .authorize_url(CsrfToken::new_random)
            .add_scopes(login.scopes.iter().cloned().map(Scope::new))
            .add_extra_param("resource", &login.resource)
            .set_pkce_challenge(challenge)
            .url();
        out::say(format!("sign in at {page}"));
        open_browser(page.as_str());
        let code = code_in(callback.wait(state.secret())?, &authority)?;
        let request = client.exchange_code(code).set_pkce_verifier(verifier);
        let answer = request.add_extra_param("resource", &login.resource).request(&web);
        login.accept(answer)?;
        file.save(&login)?;
        out::say(format!("signed in to {}", endpoint::resource(&server)));
        Ok(0)
    }

    fn scopes(&self, named: Vec<String>, earlier: Option<Login>, authority: &Authority) -> Vec<String> {
        let given = self.scope.iter().flat_map(|scopes| scopes.split_whitespace().map(str::to_owned));
        let mut scopes = if self.scope.is_empty() { named } else { given.collect() };
        scopes.extend(earlier.into_iter().flat_map(|login| login.scopes));
        // Alone it would replace the authority's default scopes.
        if !scopes.is_empty() && lists(authority.scopes_supported.as_ref(), OFFLINE) {
            scopes.push(OFFLINE.to_owned());
        }
        scopes.sort();
        scopes.dedup();
        scopes
    }

    fn registration(&self, web: &Web, authority: &Authority, redirect: &str) -> Result<Registration> {
        let offered = authority.token_endpoint_auth_methods_supported.as_ref();
        let first_offered =
            |methods: &[&str]| methods.iter().find(|method| lists(offered, method)).map(|&method| method.to_owned());
        if let Some(id) = &self.client_id {
            return Ok(Registration {
                client_id: ClientId::new(id.clone()),
                client_secret: std::env::var(CLIENT_SECRET)
                    .ok()
                    .filter(|secret| !secret.is_empty())
                    .map(ClientSecret::new),
                token_endpoint_auth_method: first_offered(&["client_secret_basic", "client_secret_post"]),
            });
        }
        let unregistered = |why: String| {
            Error::new(Code::Unauthorized, format!("{} {why}", authority.issuer))
                .hint("register a client with it yourself, and give --client-id and --port")
        };
        let address =
            authority.registration_endpoint.as_ref().ok_or_else(|| unregistered("registers no clients".into()))?;
        let method = first_offered(&["none", "client_secret_basic", "client_secret_post"]);
        let request = json!({
            "client_name": "tool-ledger",
            "application_type": "native",
            "redirect_uris": [redirect],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method.as_deref().unwrap_or("none"),
        });
        let response = web.post(address, &request)?;
        match serde_json::from_slice::<Registration>(response.body()) {
            Ok(given) if response.status().is_success() => {
                Ok(Registration { token_endpoint_auth_method: given.token_endpoint_auth_method.or(method), ..given })
            }
            _ => Err(unregistered(format!("did not register a client: HTTP {}", response.status()))),
        }
    }
}

/// The address is on the terminal too, so a missing browser is no error.
fn open_browser(page: &str) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let program = std::env::var_os("BROWSER").unwrap_or(usual.into());
    _ = Command::new(program).arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}

fn code_in(mut answer: Answer, authority: &Authority) -> Result<AuthorizationCode> {
    let refused = |why: String| Error::new(Code::Unauthorized, format!("not signed in: {}", one_line(&why, 300)));
    // RFC 9207: another authority's code must not be sent to this one.
    match answer.get("iss") {
        Some(issuer) if *issuer != authority.issuer => return Err(refused(format!("the answer is from {issuer}"))),
        None if authority.authorization_response_iss_parameter_supported == Some(true) => {
            return Err(refused("the answer does not name its issuer".into()));
        }
        _ => {}
    }
    answer.remove("code").map(AuthorizationCode::new).ok_or_else(|| {
        let told: Vec<_> = ["error", "error_description"].iter().filter_map(|&name| answer.remove(name)).collect();
        refused(if told.is_empty() { "the answer holds no code".into() } else { told.join(": ") })
    })
}

pub fn log_out(url: &str) -> Result<u8> {
    let server = endpoint::parse_url(url)?;
    let what = if LoginFile::of(&server)?.remove()? { "forgot the login to" } else { "there is no login to" };
    out::say(format!("{what} {}", endpoint::resource(&server)));
    Ok(0)
}
