//! `ledger.toml`, read again whenever it changes.

use std::io::Read;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::content::Stamp;
use crate::error::Doing;
use crate::limits::SETTINGS_FILE_BYTES;
use crate::policy::{Policy, parse_policy};
use crate::{Code, Error, Result};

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

/// The text of a file that a person typed, without its byte-order mark.
pub fn read_settings_file(path: &Path) -> Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(SETTINGS_FILE_BYTES + 1).read_to_string(&mut text))
        .doing("reading", path)?;
    if text.len() as u64 > SETTINGS_FILE_BYTES {
        return Err(Error::new(
            Code::TooLarge,
            format!("{} is larger than {SETTINGS_FILE_BYTES} bytes", path.display()),
        ));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
