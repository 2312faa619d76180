//! A private file that appears whole, when it is committed, or not at all.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use ledger_core::Result;
use ledger_core::error::Doing;
use ledger_engine::store::sqlite::{folder_of, sync_folder};

pub struct PrivateFile {
    path: PathBuf,
    writer: BufWriter<NamedTempFile>,
}

impl PrivateFile {
    pub fn create(path: PathBuf) -> Result<Self> {
        Self::drafted_in(folder_of(&path.clone()), path)
    }

    /// A kill leaves its draft in `folder`, under a name that holds the file's own.
    pub fn drafted_in(folder: &Path, path: PathBuf) -> Result<Self> {
        let suffix = path.file_name().unwrap_or_default();
        let draft = tempfile::Builder::new().suffix(suffix).tempfile_in(folder).doing("writing", &path)?;
        Ok(Self { path, writer: BufWriter::with_capacity(64 * 1024, draft) })
    }

    pub fn writer(&mut self) -> &mut dyn Write {
        &mut self.writer
    }

    pub fn put(&mut self, text: &str) -> Result<()> {
        self.writer.write_all(text.as_bytes()).doing("writing", &self.path)
    }

    pub fn commit(self) -> Result<()> {
        let draft = self.writer.into_inner().map_err(|failed| failed.into_error()).doing("writing", &self.path)?;
        draft.as_file().sync_all().doing("writing", &self.path)?;
        draft.persist(&self.path).map_err(|failed| failed.error).doing("writing", &self.path)?;
        sync_folder(folder_of(&self.path))
    }
}
