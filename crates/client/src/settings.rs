//! Which ledger to open, and how.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Client, Home, PolicyFile, process};
use ledger_core::error::Doing;
use ledger_core::model::Digest;
use ledger_core::{Code, Error, Result};
use ledger_engine::database::{Engine, Lifespan, SqliteDatabase};
use ledger_engine::store::sqlite::beside;

/// What the ledger is opened for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Use {
    /// It is created if need be.
    Recording,
    /// Nothing is created. Where there is no ledger yet, it reads as empty.
    Looking,
    /// It must exist.
    Maintaining,
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub home: Home,
    /// In place of `runtime_state.db` in the home: a file, or the URL of a database or a service.
    pub db: Option<PathBuf>,
    /// For a service.
    pub token: Option<String>,
    /// In place of `ledger.toml` beside the home. Unlike that, it must exist.
    pub policy: Option<PathBuf>,
    /// The key of a ledger that is encrypted at rest. A service has its own.
    pub key_file: Option<PathBuf>,
    pub lifespan: Lifespan,
}

#[cfg(not(all(feature = "encryption", feature = "postgres", feature = "remote")))]
fn feature_is_off(feature: &str, store: &str) -> Error {
    Error::invalid(format!("this program was built without the `{feature}` feature, so it cannot use {store}"))
        .hint(format!("add features = [\"{feature}\"] to tool-ledger in its Cargo.toml"))
}

/// For a PostgreSQL address: what a child process needs beside it to reach the same ledger.
pub fn postgres_variables(location: &Path) -> Option<String> {
    let url = location.to_str()?;
    match url.split_once("://")?.0 {
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => Some(ledger_engine::database::postgres::variables_to_hand_on(url)),
        _ => None,
    }
}

impl Settings {
    /// The key file is `LEDGER_KEY_FILE`'s, so that no program stores in clear what its user meant to be encrypted.
    pub fn new(home: Home) -> Self {
        let key_file = std::env::var_os("LEDGER_KEY_FILE").filter(|path| !path.is_empty()).map(Into::into);
        Self { key_file, home, db: None, token: None, policy: None, lifespan: Lifespan::default() }
    }

    /// The ledger's absolute address, as a child process must be given it.
    pub fn location(&self) -> Result<PathBuf> {
        match &self.db {
            Some(db) if self.url().is_some() || self.is_in_memory() => Ok(db.clone()),
            Some(db) => std::path::absolute(db).doing("finding", db),
            None => Ok(self.home.db()),
        }
    }

    /// Whether it is SQLite's `:memory:`, which lasts only while it is open.
    pub fn is_in_memory(&self) -> bool {
        self.db.as_ref().is_some_and(|db| db.as_os_str() == ":memory:")
    }

    /// The scheme, and the whole URL.
    fn url(&self) -> Option<(&str, &str)> {
        let url = self.db.as_ref()?.to_str()?;
        Some((url.split_once("://")?.0, url))
    }

    /// The database itself, as a service needs it.
    pub fn open_engine(&self, purpose: Use) -> Result<Engine> {
        match &self.key_file {
            None => self.open_database(purpose).and_then(|engine| engine.require_own_key().map(|()| engine)),
            #[cfg(not(feature = "encryption"))]
            Some(_) => Err(feature_is_off("encryption", "a key file")),
            #[cfg(feature = "encryption")]
            Some(path) => {
                let secret = crate::key_file::read(path)?;
                let mut engine = self.open_database(purpose)?;
                engine.unlock(&secret).map(|()| engine)
            }
        }
    }

    fn open_database(&self, purpose: Use) -> Result<Engine> {
        match self.url() {
            None if self.is_in_memory() && purpose == Use::Maintaining => {
                Err(Error::invalid("a `:memory:` ledger belongs to the one process that opened it")
                    .hint("name a file with --db"))
            }
            None if self.is_in_memory() => SqliteDatabase::in_memory().map(Engine::new),
            None => self.open_file(&self.location()?, purpose),
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => Err(feature_is_off("postgres", "PostgreSQL")),
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", url)) => {
                match ledger_engine::database::postgres::open(url, self.lifespan, purpose == Use::Recording)? {
                    Some(engine) => Ok(engine),
                    None if purpose == Use::Looking => SqliteDatabase::in_memory().map(Engine::new),
                    None => Err(Error::new(Code::NotFound, "that database holds no ledger")
                        .hint("check the address; the first job or token that is recorded there creates one")),
                }
            }
            Some((scheme, _)) => Err(Error::invalid(format!("a `{scheme}://` address names no database"))
                .hint("give a file or postgres://…; a client can also take a service's http(s)://…")),
        }
    }

    pub fn open(&self, purpose: Use) -> Result<Client> {
        let mut client = Client::new(match self.url() {
            #[cfg(not(feature = "remote"))]
            Some(("http" | "https", _)) => return Err(feature_is_off("remote", "a service")),
            #[cfg(feature = "remote")]
            Some(("http" | "https", url)) => crate::remote::open(url, self.token.as_deref())?,
            _ => Arc::new(self.open_engine(purpose)?),
        });
        client.ledger_id = Digest::of(self.location()?.as_os_str().as_encoded_bytes());
        client.holds_leases = self.url().is_some();
        client.serves_one_call = self.lifespan == Lifespan::Moment;
        let file = self.location()?.canonicalize().ok().filter(|_| self.url().is_none() && !self.is_in_memory());
        client.locks = file.map(|file| process::Locks::new(beside(&file, "-owners")));
        client.home = (!self.is_in_memory()).then(|| self.home.clone());
        client.policy = self.policy_file()?;
        Ok(client)
    }

    pub fn policy_file(&self) -> Result<PolicyFile> {
        match &self.policy {
            Some(path) => PolicyFile::required(path),
            None => Ok(PolicyFile::optional(self.home.policy())),
        }
    }

    pub fn is_service(&self) -> bool {
        matches!(self.url(), Some(("http" | "https", _)))
    }

    fn open_file(&self, path: &Path, purpose: Use) -> Result<Engine> {
        let found = std::fs::metadata(path);
        if found.as_ref().is_ok_and(|file| !file.is_file()) {
            return Err(Error::new(Code::ForeignFile, format!("cannot use {}: it is not a file", path.display()))
                .hint("name a file with --db"));
        }
        // The ledger links its file into place whole, so an empty one in the home has been emptied.
        if found.as_ref().is_ok_and(|file| file.len() == 0 && (path == self.home.db() || purpose != Use::Recording)) {
            return Err(Error::new(
                Code::Damaged,
                format!("cannot use {}: the file is empty, so its records are lost", path.display()),
            )
            .hint("restore a backup; to start afresh instead, remove the file"));
        }
        let missing = found.is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound);
        match purpose {
            Use::Looking if missing && self.db.is_none() => {
                return Ok(Engine::new(SqliteDatabase::in_memory()?));
            }
            Use::Looking | Use::Maintaining if missing => {
                return Err(Error::new(Code::NotFound, format!("there is no ledger at {}", path.display()))
                    .hint("run this in the job's folder, or name the ledger with --db"));
            }
            Use::Recording if path == self.home.db() => _ = self.home.ensure()?,
            _ => {}
        }
        if purpose != Use::Looking && path == self.home.db() {
            self.home.guard_from_git();
        }
        SqliteDatabase::open(path, self.lifespan).map(Engine::new)
    }
}
