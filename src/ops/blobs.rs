//! The pieces of files and of commands' output.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Scope, Target};
use crate::limits::CHUNK_BYTES;
use crate::model::{Bytes, Digest};
use crate::{Code, Error, Result};

/// Stores one chunk, for a finish or a checkpoint of that run to refer to.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlobPut {
    pub run_id: String,
    pub bytes: Bytes,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BlobStored {
    pub sha256: Digest,
}

impl BlobPut {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<BlobStored> {
        if self.bytes.0.len() > CHUNK_BYTES {
            return Err(Error::new(Code::TooLarge, format!("a chunk holds at most {CHUNK_BYTES} bytes")));
        }
        let job = scope.find_job(Target::Run(&self.run_id), true)?;
        let sha256 = Digest::of(&self.bytes.0);
        scope.store.put_blob(job.id, 0, &sha256, &self.bytes.0)?;
        Ok(BlobStored { sha256 })
    }
}

/// Fetches one chunk of that run's job.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlobGet {
    pub run_id: String,
    pub sha256: Digest,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Blob {
    pub bytes: Bytes,
}

impl BlobGet {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Blob> {
        let job = scope.find_job(Target::Run(&self.run_id), false)?;
        if scope.store.first_use(job.id, &self.sha256, 0)?.is_none() {
            return Err(Error::new(Code::NotFound, format!("job {} has no chunk {}", job.name, self.sha256)));
        }
        let bytes = scope.store.blob(&self.sha256)?.filter(|bytes| Digest::of(bytes) == self.sha256);
        bytes
            .map(|bytes| Blob { bytes: Bytes(bytes) })
            .ok_or_else(|| Error::damaged(format_args!("chunk {} fails its digest", self.sha256)))
    }
}
