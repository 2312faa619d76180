//! `ledger.toml`, read again whenever it changes.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::content::Stamp;
use ledger_core::error::Doing;
use ledger_core::policy::{Policy, parse_policy};
use ledger_core::{Code, Error, Result};
use ledger_engine::settings_file::read_settings_file;

#[derive(Default)]
pub struct PolicyFile {
    path: Option<PathBuf>,
    required: bool,
    loaded: Mutex<(Option<Stamp>, Policy)>,
}

impl PolicyFile {
    pub fn optional(path: PathBuf) -> Self {
        Self { path: Some(path), ..Self::default() }
    }

    pub fn required(path: &Path) -> Result<Self> {
        Ok(Self { required: true, ..Self::optional(std::path::absolute(path).doing("finding", path)?) })
    }

    /// Its path, if the user named it.
    pub fn named(&self) -> Option<&Path> {
        self.path.as_deref().filter(|_| self.required)
    }

    /// Where its probes run.
    pub fn folder(&self) -> Option<&Path> {
        self.path.as_deref()?.parent()
    }

    pub fn rules(&self) -> Result<Policy> {
        let mut loaded = self.loaded.lock();
        let Some(path) = &self.path else { return Ok(loaded.1.clone()) };
        let stamp = Stamp::of(path);
        if stamp.is_none() && !self.required {
            *loaded = Default::default();
        } else if stamp.is_none() || stamp != loaded.0 {
            let parsed = read_settings_file(path).map_err(|error| error.message).and_then(|text| parse_policy(&text));
            let invalid = |fault| {
                Error::new(Code::InvalidPolicy, format!("the policy {} cannot be used: {fault}", path.display()))
            };
            *loaded = (
                stamp,
                parsed.map_err(|fault| invalid(fault).hint("correct the file; no call runs until then"))?.into(),
            );
        }
        Ok(loaded.1.clone())
    }
}
