//! Output files on this machine: digesting, storing, watching and restoring them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use super::Client;
use crate::error::Doing;
use crate::limits::{CHUNK_BYTES, OUTPUT_FILE_BYTES};
use crate::model::{Bytes, Content, Digest, OutputFile};
use crate::ops::{Begun, BlobGet, BlobPut, CallBegin, CallFinish, Started};
use crate::store::sqlite::{folder_of, sync_folder};
use crate::{Code, Error, Result};

/// Changes whenever a file does.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stamp([i64; 4]);

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self([file.ino().cast_signed(), file.len().cast_signed(), file.ctime(), file.ctime_nsec()]))
    }
}

/// The files that a running call declared, and the recorded ones that it might change.
pub(super) struct Watched {
    call_id: Option<String>,
    declared: Vec<String>,
    others: Vec<(String, Digest, PathBuf, Option<Stamp>)>,
}

pub fn locate(workspace: Option<&str>, path: &str) -> PathBuf {
    Path::new(workspace.unwrap_or("")).join(path)
}

/// The named folder, or else the current one.
pub(super) fn absolute_workspace(named: Option<&str>) -> Result<Option<String>> {
    let folder = named.unwrap_or(".");
    let path = std::path::absolute(folder).doing("finding the workspace", folder)?;
    Ok(path.to_str().map(str::to_owned))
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

/// Of a file's content, or of the names and contents in a folder.
pub fn digest_path(path: &Path) -> Result<Digest> {
    if !path.is_dir() {
        let file = regular_file(path).doing("reading", path)?;
        return Ok(digest_chunks(file, drop).doing("reading", path)?.0);
    }
    let mut entries: Vec<_> = fs::read_dir(path).and_then(Iterator::collect).doing("reading", path)?;
    entries.retain(|entry: &fs::DirEntry| entry.file_name() != ".ledger" && entry.file_name() != ".git");
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut hasher = Sha256::new();
    for entry in entries {
        let link = fs::read_link(entry.path()).ok().filter(|_| !entry.path().is_file());
        let digest = link.map_or_else(
            || digest_path(&entry.path()),
            |target| Ok(Digest::of(target.as_os_str().as_encoded_bytes())),
        )?;
        hasher.update(Digest::of_parts(&[entry.file_name().as_encoded_bytes(), &digest.0]).0);
    }
    Ok(hasher.into())
}

/// Never a pipe or a device, which could block or not end; and never a ledger, since closing it
/// would drop this process's SQLite locks.
fn regular_file(path: &Path) -> std::io::Result<File> {
    let name = path.as_os_str().to_string_lossy();
    let stem = name.strip_suffix("-shm").unwrap_or(&name);
    if !fs::metadata(path)?.is_file() || Path::new(&format!("{stem}-owners")).exists() {
        return Err(std::io::Error::other("it is not an ordinary file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

impl Client {
    pub fn put_chunk(&self, run_id: &str, bytes: Vec<u8>) -> Result<Digest> {
        Ok(self.call(BlobPut { run_id: run_id.to_owned(), bytes: Bytes(bytes) })?.sha256)
    }

    pub fn get_chunk(&self, run_id: &str, sha256: Digest) -> Result<Vec<u8>> {
        Ok(self.call(BlobGet { run_id: run_id.to_owned(), sha256 })?.bytes.0)
    }

    /// The file's content, stored for that run if one is given. No fault here may keep an outcome
    /// from being recorded, so what cannot be stored is recorded by its digest alone.
    pub(super) fn look_at(&self, path: &Path, store_for: Option<&String>) -> Option<Content> {
        let metadata = fs::metadata(path).ok()?;
        let mut content = Content { mode: metadata.mode() & 0o777, ..Content::default() };
        let Ok(file) = regular_file(path) else {
            return Some(Content { sha256: digest_path(path).unwrap_or_default(), ..content });
        };
        let mut chunks = store_for.filter(|_| metadata.len() <= OUTPUT_FILE_BYTES).map(|run_id| (run_id, Vec::new()));
        let digested = digest_chunks(file, |chunk| {
            chunks = chunks.take().and_then(|(run_id, mut stored)| {
                stored.push(self.put_chunk(run_id, chunk).ok()?);
                Some((run_id, stored))
            });
        });
        if let Ok(whole) = digested {
            ((content.sha256, content.bytes), content.chunks) = (whole, chunks.map(|(_, stored)| stored));
        }
        Some(content)
    }

    pub(super) fn watch_files(&self, begin: &CallBegin, begun: &mut Begun) {
        let watch = begun.watch.take();
        if begun.verdict != crate::ops::Verdict::Execute || watch.is_none() && begin.outputs.is_empty() {
            return;
        }
        let stamped = |workspace: Option<String>, files: BTreeMap<String, Digest>| {
            files.into_iter().map(move |(name, digest)| {
                let path = locate(workspace.as_deref(), &name);
                let stamp = Stamp::of(&path);
                (name, digest, path, stamp)
            })
        };
        let others = watch.into_iter().flat_map(|watch| stamped(watch.workspace, watch.files)).collect();
        let watched = Watched { call_id: begin.call_id.clone(), declared: begin.outputs.clone(), others };
        self.watched.lock().insert((begin.run_id.clone(), begun.idempotency_key), watched);
    }

    /// Adds the outputs that the begin declared, and returns the other files that have changed since.
    pub(super) fn touched_files(&self, finish: &mut CallFinish) -> BTreeMap<String, Digest> {
        let all = self.watched.lock();
        let watched = match finish.idempotency_key {
            _ if all.is_empty() => None,
            Some(key) => all.get(&(finish.run_id.clone(), key)),
            None => all
                .iter()
                .find(|((run_id, _), watched)| *run_id == finish.run_id && watched.call_id == finish.call_id)
                .map(|(_, watched)| watched),
        };
        let Some(watched) = watched else { return BTreeMap::new() };
        finish.outputs.extend(watched.declared.iter().cloned());
        let changed = watched.others.iter().filter(|(_, _, path, stamp)| Stamp::of(path) != *stamp);
        changed.map(|(name, digest, ..)| (name.clone(), *digest)).collect()
    }

    /// Writes a missing file back, whole or not at all, and never over one that has appeared.
    pub(super) fn restore(&self, started: &Started, file: &OutputFile) -> Result<()> {
        let workspace = Path::new(started.workspace.as_deref().unwrap_or("."));
        let path = workspace.join(&file.path);
        let folder = folder_of(&path);
        let refuse = |why: &str| {
            Error::new(Code::Inconsistent, format!("cannot restore {}: {why}", path.display()))
                .hint("put the file back by hand")
        };
        let reached = folder.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
        if Path::new(&file.path).is_relative()
            && !reached.starts_with(workspace.canonicalize().doing("finding", workspace)?)
        {
            return Err(refuse("its path leads out of the workspace"));
        }
        fs::create_dir_all(folder).doing("creating", folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder).doing("creating a file in", folder)?;
        let mut hasher = Sha256::new();
        for &chunk in file.content.chunks.iter().flatten() {
            let bytes = self.get_chunk(&started.run_id, chunk)?;
            hasher.update(&bytes);
            draft.write_all(&bytes).doing("restoring", &path)?;
        }
        if Digest::from(hasher) != file.content.sha256 {
            return Err(refuse("its stored content fails its digest"));
        }
        let permissions = fs::Permissions::from_mode(file.content.mode & 0o777);
        draft
            .as_file()
            .set_permissions(permissions)
            .and_then(|()| draft.as_file().sync_all())
            .doing("restoring", &path)?;
        draft.persist_noclobber(&path).map_err(|failed| failed.error).doing("restoring", &path)?;
        sync_folder(folder)
    }
}
