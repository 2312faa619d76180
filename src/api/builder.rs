use std::path::{Path, PathBuf};

use super::Ledger;
use ledger_client::{Home, Settings, Use};
use ledger_core::Result;

/// Says which ledger to open. It reads no `LEDGER_` variable but `LEDGER_KEY_FILE`, and those by
/// which `ledger drill` gives it a scratch ledger.
///
/// ```no_run
/// # let token = String::new();
/// let ledger = tool_ledger::Ledger::builder().db("https://ledger.example").token(token).policy("rules.toml").open()?;
/// # Ok::<(), tool_ledger::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    home: Option<PathBuf>,
    db: Option<PathBuf>,
    token: Option<String>,
    policy: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

impl Builder {
    /// The folder for packets and summaries, and for the records unless [`Builder::db`] is given.
    /// The default is `.ledger`.
    pub fn home(mut self, folder: impl AsRef<Path>) -> Self {
        self.home = Some(folder.as_ref().to_owned());
        self
    }

    /// Where the records are kept: a SQLite file, `postgres://…`, or a service's `http(s)://…`.
    pub fn db(mut self, file_or_url: impl AsRef<Path>) -> Self {
        self.db = Some(file_or_url.as_ref().to_owned());
        self
    }

    /// For a service: what `ledger token create` printed.
    pub fn token(mut self, token: impl AsRef<str>) -> Self {
        self.token = Some(token.as_ref().trim().to_owned());
        self
    }

    /// A policy file, which must exist. The default is `ledger.toml` beside the home, if there is one.
    pub fn policy(mut self, file: impl AsRef<Path>) -> Self {
        self.policy = Some(file.as_ref().to_owned());
        self
    }

    /// The key of a ledger that is encrypted at rest. The default is `LEDGER_KEY_FILE`.
    pub fn key_file(mut self, file: impl AsRef<Path>) -> Self {
        self.key_file = Some(file.as_ref().to_owned());
        self
    }

    /// Opens the ledger, and creates it if need be.
    pub fn open(self) -> Result<Ledger> {
        let home = Home::at(self.home.unwrap_or_else(|| ".ledger".into()))?;
        let mut settings = Settings { db: self.db, token: self.token, policy: self.policy, ..Settings::new(home) };
        settings.key_file = self.key_file.or(settings.key_file);
        ledger_client::drill::redirect(settings)?.open(Use::Recording).map(Ledger::from)
    }
}

#[cfg(all(test, not(any(feature = "postgres", feature = "remote"))))]
mod tests {
    #[test]
    fn an_address_whose_feature_is_off_names_the_feature() {
        for (url, feature) in [("postgres://localhost/ledger", "`postgres`"), ("https://localhost", "`remote`")] {
            let error = crate::Ledger::builder().db(url).open().err().unwrap();
            assert!(error.message.contains(feature), "{error}");
        }
    }
}
