//! The credentials with which the server acts. The ledger gets only a short digest of them.

use std::ffi::OsString;

use ledger_core::model::Digest;
use ledger_core::protocol::Context;
use ledger_core::rules::credentials;

use super::http::endpoint::Endpoint;
use super::oauth::LoginFile;

pub struct Credentials {
    /// Of all that stays the same while this process lives.
    fixed: Digest,
    login: Option<LoginFile>,
}

impl Credentials {
    pub fn of_command(command: &[OsString]) -> Self {
        let mut variables: Vec<_> = std::env::vars_os()
            .filter(|(name, value)| credentials::includes_variable(&name.to_string_lossy(), &value.to_string_lossy()))
            .collect();
        variables.sort();
        let words = command.iter().chain(variables.iter().flat_map(|(name, value)| [name, value]));
        Self { fixed: Digest::of_parts(&words.map(|word| word.as_encoded_bytes()).collect::<Vec<_>>()), login: None }
    }

    pub fn of_endpoint(endpoint: &Endpoint) -> Self {
        let mut parts: Vec<_> = endpoint.headers.values().map(|value| value.as_bytes()).collect();
        parts.sort();
        parts.push(endpoint.url.as_str().as_bytes());
        let login = endpoint.takes_logins().then(|| LoginFile::of(&endpoint.url).ok()).flatten();
        Self { fixed: Digest::of_parts(&parts), login }
    }

    /// For a request to the ledger. The login is read each time, since a running proxy takes up a new one.
    pub fn context(&self) -> Context {
        let login = self.login.as_ref().and_then(|file| file.read().ok()?).map(|login| login.id).unwrap_or_default();
        let mut context = Context::default();
        context.client.credentials = Some(Digest::of_parts(&[&self.fixed.0, login.as_bytes()]).short()[..8].to_owned());
        context
    }
}
