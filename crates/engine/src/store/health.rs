//! Writes that leave nothing, by which a service learns whether it could record a call.

use super::{Store, params};
use ledger_core::Result;
use ledger_core::model::Digest;

/// More than the rows of an ordinary call take.
const TRIAL_BYTES: usize = 64 * 1024;
const REMOVE: &str = "DELETE FROM blobs WHERE sha256 = ?1";

impl Store<'_> {
    /// Needs the right to write, but changes no row, so that its commit syncs nothing.
    pub fn write_nothing(&mut self) -> Result<()> {
        self.sql.write(REMOVE, params![&Digest::default()])?;
        self.require_own_key()
    }

    /// Adds a row and removes it. Its commit needs room, a sync and the synchronous standby, as a call's does.
    pub fn write_and_remove(&mut self) -> Result<()> {
        // Random, so that it is not compressed and no other node writes the same row.
        let bytes: Vec<u8> =
            std::iter::repeat_with(uuid::Uuid::new_v4).flat_map(|id| id.into_bytes()).take(TRIAL_BYTES).collect();
        let digest = &Digest::of(&bytes);
        self.sql.write("INSERT INTO blobs (sha256, bytes) VALUES (?1, ?2)", params![digest, &bytes[..]])?;
        // On PostgreSQL, a lock is what checks the format.
        self.one_locked("SELECT sha256 FROM blobs WHERE sha256 = ?1", params![digest], |_| Ok(()))?;
        self.sql.write(REMOVE, params![digest])?;
        self.require_sync();
        self.require_own_key()
    }
}
