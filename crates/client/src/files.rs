//! Output files on this machine: storing, watching and restoring them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufReader, Cursor, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use super::content::{Stamp, digest_chunks, digest_path, regular_file};
use super::{Client, folders};
use ledger_core::error::Doing;
use ledger_core::limits::OUTPUT_FILE_BYTES;
use ledger_core::model::{Bytes, Content, Digest, OutputFile};
use ledger_core::protocol::{Begun, BlobGet, BlobPut, CallBegin, CallFinish, Started};
use ledger_core::secrets::Trace;
use ledger_core::secrets::output::EchoSearch;
use ledger_core::{Code, Error, Result};
use ledger_engine::store::sqlite::{folder_of, sync_folder};

/// The files that a running call declared, and the recorded ones that it might change.
pub(crate) struct Watched {
    call_id: Option<String>,
    declared: Vec<String>,
    others: Vec<(String, Digest, PathBuf, Option<Stamp>)>,
}

pub fn locate(workspace: Option<&str>, path: &str) -> PathBuf {
    Path::new(workspace.unwrap_or("")).join(path)
}

/// The named folder, or else the current one.
pub(crate) fn absolute_workspace(named: Option<&str>) -> Result<Option<String>> {
    let folder = named.unwrap_or(".");
    let path = std::path::absolute(folder).doing("finding the workspace", folder)?;
    Ok(path.to_str().map(str::to_owned))
}

/// Looks before any chunk is stored, since a secret may lie across two. It reads no more than could be stored.
fn may_hold_any(path: &Path, secrets: &[Trace]) -> bool {
    if secrets.is_empty() {
        return false;
    }
    let mut search = EchoSearch::new(secrets);
    let read = match regular_file(path) {
        Ok(file) => digest_chunks(file.take(OUTPUT_FILE_BYTES), |chunk| search.read(&chunk)).map(drop),
        Err(_) => folders::read_folder(path, |piece, _| search.read(piece)).map(drop),
    };
    search.has_found() || read.is_err()
}

impl Client {
    pub fn put_chunk(&self, run_id: &str, bytes: Vec<u8>) -> Result<Digest> {
        Ok(self.call(BlobPut { run_id: run_id.to_owned(), bytes: Bytes(bytes) })?.sha256)
    }

    pub fn get_chunk(&self, run_id: &str, sha256: Digest) -> Result<Vec<u8>> {
        Ok(self.call(BlobGet { run_id: run_id.to_owned(), sha256 })?.bytes.0)
    }

    /// The file's content, stored for that run if one is given and it holds none of the secrets. No fault here may
    /// keep an outcome from being recorded, so what cannot be stored is recorded by its digest alone.
    pub(crate) fn look_at(&self, path: &Path, store_for: Option<&String>, secrets: &[Trace]) -> Option<Content> {
        let metadata = fs::metadata(path).ok()?;
        let holds_secret = may_hold_any(path, secrets);
        let store_for = store_for.filter(|_| !holds_secret);
        let mut content = Content { mode: metadata.mode() & 0o777, holds_secret, ..Content::default() };
        let Ok(file) = regular_file(path) else {
            content.is_folder = metadata.is_dir();
            match store_for {
                _ if !content.is_folder => {}
                Some(run_id) => content.chunks = folders::pack(path, |chunk| self.put_chunk(run_id, chunk).ok()),
                None => content.entries = folders::entries(path).unwrap_or_default(),
            }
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

    pub(crate) fn watch_files(&self, begin: &CallBegin, begun: &mut Begun) {
        let Begun::Execute(execution) = begun else { return };
        let watch = execution.watch.take();
        if watch.is_none() && begin.outputs.is_empty() {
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
        self.watched.lock().insert((begin.run_id.clone(), execution.idempotency_key), watched);
    }

    /// Adds the outputs that the begin declared, and returns the other files that have changed since.
    pub(crate) fn touched_files(&self, finish: &mut CallFinish) -> BTreeMap<String, Digest> {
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

    /// Writes a missing file back, whole or not at all, and never over one that has appeared. So too in a folder.
    pub(crate) fn restore(&self, started: &Started, file: &OutputFile) -> Result<()> {
        let workspace = Path::new(started.workspace.as_deref().unwrap_or("."));
        let path = workspace.join(&file.path);
        let folder = folder_of(&path);
        let refuse = |why: &str| {
            Error::new(Code::Inconsistent, format!("cannot restore {}: {why}", path.display()))
                .hint("put the file back by hand")
        };
        // What is left of a folder may itself be a link.
        let inmost = if file.content.is_folder { &path } else { folder };
        let reached = inmost.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
        if Path::new(&file.path).is_relative()
            && !reached.starts_with(workspace.canonicalize().doing("finding", workspace)?)
        {
            return Err(refuse("its path leads out of the workspace"));
        }
        fs::create_dir_all(folder).doing("creating", folder)?;
        if file.content.is_folder {
            let mut chunks = file.content.chunks.iter().flatten().skip(1);
            let next = || chunks.next().map(|&chunk| self.get_chunk(&started.run_id, chunk));
            folders::unpack(&path, BufReader::new(Chunks(Cursor::default(), next))).doing("restoring", &path)?;
            return sync_folder(folder);
        }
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

/// Reads the chunk at hand, and then those that the function fetches.
struct Chunks<F>(Cursor<Vec<u8>>, F);

impl<F: FnMut() -> Option<Result<Vec<u8>>>> Read for Chunks<F> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.0.position() == self.0.get_ref().len() as u64 {
            let Some(chunk) = self.1() else { break };
            self.0 = Cursor::new(chunk.map_err(|error| io::Error::other(error.message))?);
        }
        self.0.read(into)
    }
}
