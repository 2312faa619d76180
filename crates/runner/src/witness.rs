//! Shows that this user has started a stored command on this machine.
//!
//! A stored command is whatever its starter sent, and on a shared ledger that may be anyone with a token. So each
//! start leaves an empty file in the home, named by a digest of the job, its folder and its command.

use std::fs;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use ledger_client::Home;
use ledger_core::error::Doing;
use ledger_core::json::canonical;
use ledger_core::model::Digest;
use ledger_core::{Json, Result};
use ledger_engine::store::sqlite::{folder_of, sync_folder};

const FOLDER: &str = "started";

pub struct Witness(Digest);

impl Witness {
    pub fn of(job: &str, workspace: &str, launch: &Json) -> Self {
        Self(Digest::of_parts(&[job.as_bytes(), workspace.as_bytes(), &canonical::digest(launch.text()).0]))
    }

    /// The name depends on the very folder, so a file that was made elsewhere and came with a checkout shows nothing.
    fn path(&self, home: &Home) -> Option<PathBuf> {
        let folder = home.path().join(FOLDER);
        let found = fs::symlink_metadata(&folder).ok()?;
        let is_private = found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0;
        let born = found.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        let place = format!("{} {}", found.ino(), born.unwrap_or_default().as_nanos());
        is_private.then(|| folder.join(Digest::of_parts(&[&self.0.0, place.as_bytes()]).to_string()))
    }

    /// It is on disk before the run starts, so that no crash can come between the two.
    pub fn leave(&self, home: &Home) -> Result<()> {
        home.subfolder(FOLDER)?;
        let Some(path) = self.path(home).filter(|path| !path.exists()) else { return Ok(()) };
        fs::File::options().append(true).create(true).mode(0o600).open(&path).doing("writing", &path)?;
        sync_folder(folder_of(&path))
    }

    pub fn is_in(&self, home: &Home) -> bool {
        self.path(home).is_some_and(|path| path.is_file())
    }

    pub fn remove(&self, home: &Home) {
        if let Some(path) = self.path(home) {
            _ = fs::remove_file(path);
        }
    }
}
