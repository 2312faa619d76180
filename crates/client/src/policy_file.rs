//! `ledger.toml`, read again whenever it changes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::content::Stamp;
use ledger_core::error::Doing;
use ledger_core::limits::POLICY_FILE_BYTES;
use ledger_core::policy::{Notify, Policy, PolicyText, Retention};
use ledger_core::{Code, Error, Result};
use ledger_engine::settings_file::read_settings_file;

#[derive(Default)]
pub struct PolicyFile {
    path: Option<PathBuf>,
    required: bool,
    loaded: Mutex<(Option<Stamp>, PolicyText)>,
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
        self.read(|text| Arc::clone(&text.rules))
    }

    pub fn notify(&self) -> Result<Arc<Vec<Notify>>> {
        self.read(|text| Arc::clone(&text.notify))
    }

    pub fn retention(&self) -> Result<Option<Retention>> {
        self.read(|text| text.retention)
    }

    pub(crate) fn invalid(&self, fault: &str) -> Error {
        let path = self.path.as_deref().unwrap_or(Path::new(""));
        Error::new(Code::InvalidPolicy, format!("the policy {} cannot be used: {fault}", path.display()))
    }

    fn read<T>(&self, part: impl Fn(&PolicyText) -> T) -> Result<T> {
        let mut loaded = self.loaded.lock();
        let Some(path) = &self.path else { return Ok(part(&loaded.1)) };
        let stamp = Stamp::of(path);
        if stamp.is_none() && !self.required {
            *loaded = Default::default();
        } else if stamp.is_none() || stamp != loaded.0 {
            let text = read_settings_file(path, POLICY_FILE_BYTES).map_err(|error| error.message);
            let parsed = text.and_then(|text| PolicyText::parse(&text));
            let hint = "correct the file; no call runs until then";
            *loaded = (stamp, parsed.map_err(|fault| self.invalid(&fault).hint(hint))?);
        }
        Ok(part(&loaded.1))
    }
}
