//! A login on disk: in a private file of the user's, outside every project and ledger.

use std::fs::{DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ledger_client::PrivateFile;
use ledger_core::error::Doing;
use ledger_core::model::Digest;
use ledger_core::{Code, Error, Json, Result};
use oauth2::basic::{BasicClient, BasicRequestTokenError, BasicTokenResponse};
use oauth2::url::Url;
use oauth2::{AuthType, ClientId, ClientSecret, EndpointNotSet, EndpointSet, RefreshToken, TokenResponse, TokenUrl};
use serde::{Deserialize, Serialize};

use super::web::Web;
use crate::http::endpoint;

/// Clients pass `HOME` on to their servers, but not `XDG_CONFIG_HOME`.
const FOLDER: &str = ".config/tool-ledger/mcp-logins";
/// A token is replaced this long before it expires, so that no write meets its end.
const MARGIN: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Registration {
    pub client_id: ClientId,
    pub client_secret: Option<ClientSecret>,
    pub token_endpoint_auth_method: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Login {
    /// New with each sign-in, which may be another account's. A refresh keeps it.
    #[serde(default)]
    pub id: String,
    pub issuer: String,
    pub resource: String,
    pub token_endpoint: TokenUrl,
    pub registration: Registration,
    pub scopes: Vec<String>,
    pub tokens: Tokens,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tokens {
    access: String,
    refresh: Option<RefreshToken>,
    refresh_at: Option<SystemTime>,
    expires_at: Option<SystemTime>,
}

impl Login {
    pub fn client(&self) -> BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet> {
        let Registration { client_id, client_secret, token_endpoint_auth_method: method } = &self.registration;
        let client = BasicClient::new(client_id.clone()).set_token_uri(self.token_endpoint.clone());
        match (client_secret.clone(), method.as_deref()) {
            (None, _) | (_, Some("none")) => client,
            (Some(secret), Some("client_secret_post")) => {
                client.set_client_secret(secret).set_auth_type(AuthType::RequestBody)
            }
            (Some(secret), _) => client.set_client_secret(secret),
        }
    }

    /// Takes the token endpoint's answer. A refresh token stays unless it is replaced.
    pub fn accept(&mut self, answer: Result<BasicTokenResponse, BasicRequestTokenError<Error>>) -> Result<()> {
        let refused = |why: &str| Error::new(Code::Unauthorized, format!("{} gave no token: {why}", self.issuer));
        let answer = answer.map_err(|failure| match failure {
            BasicRequestTokenError::Request(error) => error,
            // Only its code, since a description may quote the token.
            BasicRequestTokenError::ServerResponse(refusal) => refused(refusal.error().as_ref()),
            _ => refused("its answer cannot be read"),
        })?;
        let (now, lifetime) = (SystemTime::now(), answer.expires_in());
        self.tokens = Tokens {
            access: answer.access_token().secret().clone(),
            refresh: answer.refresh_token().cloned().or(self.tokens.refresh.take()),
            refresh_at: lifetime.and_then(|lifetime| now.checked_add(lifetime - MARGIN.min(lifetime / 2))),
            expires_at: lifetime.and_then(|lifetime| now.checked_add(lifetime)),
        };
        Ok(())
    }
}

fn has_come(time: Option<SystemTime>) -> bool {
    time.is_some_and(|time| time <= SystemTime::now())
}

pub struct LoginFile {
    folder: PathBuf,
    path: PathBuf,
    web: Web,
}

impl LoginFile {
    pub fn of(server: &Url) -> Result<Self> {
        let home = std::env::var_os("HOME").filter(|home| !home.is_empty());
        let folder = PathBuf::from(home.ok_or_else(|| Error::invalid("HOME is not set"))?).join(FOLDER);
        let name = Digest::of(endpoint::resource(server).trim_end_matches('/'));
        Ok(Self { path: folder.join(format!("{name}.json")), folder, web: Web::for_server(server) })
    }

    pub fn read(&self) -> Result<Option<Login>> {
        let text = match std::fs::read(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.doing("reading", &self.path)?,
        };
        let damaged = |_| Error::new(Code::Unauthorized, format!("the login in {} is damaged", self.path.display()));
        serde_json::from_slice(&text).map(Some).map_err(damaged)
    }

    /// A refresh token may be good for one use, so only one process at a time changes a login.
    fn lock(&self) -> Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder).doing("creating", &self.folder)?;
        let path = self.path.with_extension("lock");
        let file = File::options().create(true).append(true).mode(0o600).open(&path);
        file.and_then(|file| file.lock().map(|()| file)).doing("locking", &path)
    }

    fn write(&self, login: &Login) -> Result<()> {
        let mut file = PrivateFile::create(self.path.clone())?;
        file.put(Json::plain(login).text())?;
        file.commit()
    }

    pub fn save(&self, login: &Login) -> Result<()> {
        let _lock = self.lock()?;
        self.write(login)
    }

    /// Returns whether there was one.
    pub fn remove(&self) -> Result<bool> {
        let _lock = self.lock()?;
        match std::fs::remove_file(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).doing("removing", &self.path),
        }
    }

    /// Read each time, so that a running proxy takes up a new login.
    pub fn access_token(&self) -> Result<Option<String>> {
        let Some(Login { tokens, .. }) = self.read()? else { return Ok(None) };
        match has_come(tokens.refresh_at).then(|| self.refresh(&tokens.access)) {
            Some(refreshed) if refreshed.is_ok() || has_come(tokens.expires_at) => refreshed,
            _ => Ok(Some(tokens.access)),
        }
    }

    /// The server has refused a request with that token. Returns whether there is another one now.
    pub fn replace(&self, refused: Option<&str>) -> bool {
        let token = refused.map_or_else(|| self.access_token(), |refused| self.refresh(refused));
        token.is_ok_and(|token| token.is_some())
    }

    fn refresh(&self, stale: &str) -> Result<Option<String>> {
        let _lock = self.lock()?;
        let Some(mut login) = self.read()? else { return Ok(None) };
        if login.tokens.access == stale {
            let token = login.tokens.refresh.as_ref();
            let token = token.ok_or_else(|| Error::new(Code::Unauthorized, "the login has expired"))?;
            let client = login.client();
            let answer =
                client.exchange_refresh_token(token).add_extra_param("resource", &login.resource).request(&self.web);
            login.accept(answer)?;
            self.write(&login)?;
        }
        Ok(Some(login.tokens.access))
    }
}
