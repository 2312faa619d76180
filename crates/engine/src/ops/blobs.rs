//! The pieces of files and of commands' output.

use super::{Target, Transaction};
use ledger_core::limits::CHUNK_BYTES;
use ledger_core::model::{Bytes, Digest, EventNo};
use ledger_core::protocol::*;
use ledger_core::{Code, Error, Result};

pub(super) fn blob_put(op: &BlobPut, tx: &mut Transaction) -> Result<BlobStored> {
    if op.bytes.0.len() > CHUNK_BYTES {
        return Err(Error::new(Code::TooLarge, format!("a chunk holds at most {CHUNK_BYTES} bytes")));
    }
    let job = tx.find_job(Target::Run(&op.run_id), true)?;
    let sha256 = Digest::of(&op.bytes.0);
    tx.store.put_blob(job.id, EventNo::NONE, &sha256, &op.bytes.0)?;
    Ok(BlobStored { sha256 })
}

pub(super) fn blob_get(op: &BlobGet, tx: &mut Transaction) -> Result<Blob> {
    let job = tx.find_job(Target::Run(&op.run_id), false)?;
    if tx.store.first_use(job.id, &op.sha256, EventNo::NONE)?.is_none() {
        return Err(Error::new(Code::NotFound, format!("job {} has no chunk {}", job.name, op.sha256)));
    }
    let bytes = tx.store.blob(&op.sha256)?.filter(|bytes| Digest::of(bytes) == op.sha256);
    bytes
        .map(|bytes| Blob { bytes: Bytes(bytes) })
        .ok_or_else(|| Error::damaged(format_args!("chunk {} fails its digest", op.sha256)))
}
