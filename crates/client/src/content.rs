//! What a file or a folder holds: its digest, and a quick sign of any change.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use ledger_core::Result;
use ledger_core::error::Doing;
use ledger_core::limits::CHUNK_BYTES;
use ledger_core::model::Digest;

/// Changes whenever a file does, or anything in a folder.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stamp(u64);

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        stamp(path, &[], &mut hasher).map(|()| Self(hasher.finish()))
    }
}

fn stamp(path: &Path, outer: &[PathBuf], hasher: &mut DefaultHasher) -> Option<()> {
    let found = fs::metadata(path).ok()?;
    (found.ino(), found.len(), found.ctime(), found.ctime_nsec()).hash(hasher);
    if found.is_dir() {
        let (entries, outer) = enter(path, outer).ok()?;
        entries
            .iter()
            .filter(|entry| !leads_nowhere_new(entry, &outer))
            .for_each(|entry| _ = stamp(entry, &outer, hasher));
    }
    Some(())
}

/// A folder's entries in order, and the real paths of the folders that they lie in.
fn enter(folder: &Path, outer: &[PathBuf]) -> std::io::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let mut entries: Vec<PathBuf> =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    entries.retain(|entry| !entry.ends_with(".ledger") && !entry.ends_with(".git"));
    entries.sort();
    Ok((entries, [outer, &[folder.canonicalize()?]].concat()))
}

/// Whether it is a link to no file or folder, or back to one that it lies in.
fn leads_nowhere_new(entry: &Path, outer: &[PathBuf]) -> bool {
    let is_new_folder = |real: PathBuf| real.is_dir() && !outer.iter().any(|folder| folder.starts_with(&real));
    entry.is_symlink() && !entry.is_file() && !entry.canonicalize().is_ok_and(is_new_folder)
}

/// Feeds a reader to `each` in chunks, and returns its digest and length.
pub fn digest_chunks(mut reader: impl Read, mut each: impl FnMut(Vec<u8>)) -> std::io::Result<(Digest, u64)> {
    let (mut hasher, mut bytes) = (Sha256::new(), 0);
    loop {
        let mut chunk = Vec::new();
        if (&mut reader).take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? == 0 {
            return Ok((hasher.into(), bytes));
        }
        hasher.update(&chunk);
        bytes += chunk.len() as u64;
        each(chunk);
    }
}

/// Of a file's content, or of the names and contents in a folder. Links are followed.
pub fn digest_path(path: &Path) -> Result<Digest> {
    digest_within(path, &[])
}

fn digest_within(path: &Path, outer: &[PathBuf]) -> Result<Digest> {
    if !path.is_dir() {
        let file = regular_file(path).doing("reading", path)?;
        return Ok(digest_chunks(file, drop).doing("reading", path)?.0);
    }
    let ((entries, outer), mut hasher) = (enter(path, outer).doing("reading", path)?, Sha256::new());
    for entry in entries {
        let digest = match leads_nowhere_new(&entry, &outer) {
            true => Digest::of(fs::read_link(&entry).doing("reading", &entry)?.as_os_str().as_encoded_bytes()),
            false => digest_within(&entry, &outer)?,
        };
        hasher.update(Digest::of_parts(&[entry.file_name().unwrap_or_default().as_encoded_bytes(), &digest.0]).0);
    }
    Ok(hasher.into())
}

/// Never a pipe or a device, which could block or not end.
pub(crate) fn regular_file(path: &Path) -> std::io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(std::io::Error::other("it is not an ordinary file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}
