//! Writes a deleted ledger out again, from the connection that `ledger run` still has to it.

use std::path::{Path, PathBuf};

use ledger_client::{Client, Home};
use ledger_core::error::Doing;
use ledger_core::policy::shell::quote;
use ledger_core::{Error, Result};
use ledger_engine::database::Chore;
use ledger_engine::store::sqlite::{beside, folder_of, sync_folder};

/// Gives `vanished` the way out that the rescue has opened. Without a rescue it stays as it is.
pub fn after(vanished: Error, client: &Client, home: &Home, location: &Path, job: &str) -> Error {
    match write_back(client, home, location) {
        Ok(path) if path == location => vanished.hint(format!(
            "this process still had it open, and has put it back; keep the job from deleting it, then: {}",
            client.audience.about("resume", job)
        )),
        Ok(path) => vanished.hint(format!(
            "this process still had it open, and has saved a copy; to carry on from that: ledger --db {} resume {}",
            quote(&path.to_string_lossy()),
            quote(job)
        )),
        Err(_) => vanished,
    }
}

fn write_back(client: &Client, home: &Home, location: &Path) -> Result<PathBuf> {
    // A project that was removed whole stays removed.
    if location == home.db() && folder_of(home.path()).exists() {
        home.ensure()?;
    }
    let folder = folder_of(location);
    let temporary =
        tempfile::Builder::new().prefix("rescued-").suffix(".db").tempfile_in(folder).doing("writing in", folder)?;
    client.backend().maintain(&Chore::CopyInto(temporary.path().to_owned()))?;
    temporary.as_file().sync_all().doing("writing", temporary.path())?;
    // The WAL of the old file, or of a new one, would damage the copy.
    let is_free = ["", "-wal", "-shm"].iter().all(|suffix| !beside(location, suffix).exists());
    let path = if is_free && std::fs::hard_link(temporary.path(), location).is_ok() {
        location.to_owned()
    } else {
        temporary.keep().map_err(|failed| failed.error).doing("writing in", folder)?.1
    };
    sync_folder(folder)?;
    Ok(path)
}
