//! Large values and chunks, each stored once and kept while some event uses it.

use super::{Store, Value, last_id, params, position, row_id};
use ledger_core::Result;
use ledger_core::model::*;

impl Store<'_> {
    pub fn blob(&mut self, digest: &Digest) -> Result<Option<Vec<u8>>> {
        self.one("SELECT bytes FROM blobs WHERE sha256 = ?1", params![digest], |row| row.take_private())
    }

    pub fn blob_size(&mut self, digest: &Digest) -> Result<Option<u64>> {
        self.one("SELECT CAST(length(bytes) AS BIGINT) FROM blobs WHERE sha256 = ?1", params![digest], |row| row.take())
    }

    /// Stores a blob for that event. Position 0 holds it until an event claims it.
    pub fn put_blob(&mut self, job: JobId, event: EventNo, digest: &Digest, bytes: &[u8]) -> Result<()> {
        // The comparison mends a damaged copy, which every later use would otherwise inherit.
        let sql = "INSERT INTO blobs (sha256, bytes) VALUES (?1, ?2)
                   ON CONFLICT (sha256) DO UPDATE SET bytes = ?2 WHERE blobs.bytes <> ?2";
        self.sql.write(sql, params![digest, Value::private(job, bytes)])?;
        self.use_blob(job, event, digest)
    }

    pub fn use_blob(&mut self, job: JobId, event: EventNo, digest: &Digest) -> Result<()> {
        let sql = "INSERT INTO blob_uses (event_id, sha256) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        self.sql.write(sql, params![row_id(job, event), digest])
    }

    pub fn unuse_blob(&mut self, job: JobId, event: EventNo, digest: &Digest) -> Result<()> {
        self.sql.write("DELETE FROM blob_uses WHERE event_id = ?1 AND sha256 = ?2", params![row_id(job, event), digest])
    }

    /// Takes the blob from the jobs that were only lent it, with the receipt of a ledger-wide key.
    pub fn unshare_blob(&mut self, digest: &Digest) -> Result<()> {
        let sql = "DELETE FROM blob_uses
                   WHERE sha256 = ?1 AND (SELECT type FROM events WHERE id = blob_uses.event_id) = 'call.shared'";
        self.sql.write(sql, params![digest])
    }

    /// Removes the blob if nothing uses it, and says whether it is gone.
    pub fn drop_unused_blob(&mut self, digest: &Digest) -> Result<bool> {
        // Locked first, so that the check sees the use that another job is adding just now.
        self.one_locked("SELECT sha256 FROM blobs WHERE sha256 = ?1", params![digest], |_| Ok(()))?;
        let sql = "DELETE FROM blobs WHERE sha256 = ?1 AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE sha256 = ?1)";
        self.sql.write(sql, params![digest])?;
        Ok(self.blob_size(digest)?.is_none())
    }

    /// The blobs that the events in that range use, with the event of each.
    pub fn blob_uses(&mut self, job: JobId, first: EventNo, last: EventNo) -> Result<Vec<(EventNo, Digest)>> {
        let sql = "SELECT event_id, sha256 FROM blob_uses WHERE event_id BETWEEN ?1 AND ?2 ORDER BY event_id, sha256";
        self.all(sql, params![row_id(job, first), row_id(job, last)], |row| Ok((position(row.take()?), row.take()?)))
    }

    /// The first event of the job that uses the blob, counting from position `from`.
    pub fn first_use(&mut self, job: JobId, digest: &Digest, from: EventNo) -> Result<Option<EventNo>> {
        let sql =
            "SELECT event_id FROM blob_uses WHERE sha256 = ?1 AND event_id BETWEEN ?2 AND ?3 ORDER BY event_id LIMIT 1";
        self.one(sql, params![digest, row_id(job, from), last_id(job)], |row| row.take().map(position))
    }

    /// The keys of some calls, in any job, that use the blob.
    pub fn calls_using(&mut self, digest: &Digest) -> Result<Vec<Digest>> {
        let sql = "SELECT c.idempotency_key FROM blob_uses u JOIN events e ON e.id = u.event_id
                   JOIN tool_calls c ON c.id = ((e.id >> 32) << 32) + e.call WHERE u.sha256 = ?1";
        let (reached, params) = self.and_reached("c.id >> 32", params![digest]);
        self.all(&format!("{sql}{reached} LIMIT 20"), &params, |row| row.take())
    }
}
