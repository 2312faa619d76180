//! Output folders: packing one into chunks, and putting back what it has lost.
//!
//! The archive is a line of JSON for each entry, in order of their paths, and after a file's line its bytes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::content::{digest_chunks, regular_file};
use ledger_core::Json;
use ledger_core::limits::{CHUNK_BYTES, OUTPUT_FILE_BYTES, OUTPUT_FOLDER_ENTRIES};
use ledger_core::model::{Bytes, Digest, ShortDigest};

/// One in so many entries ends a chunk, by its name. So a change of one file leaves most chunks as they were.
const ENTRIES_PER_CHUNK: u8 = 32;
const HEADER_BYTES: u64 = 64 * 1024;

#[derive(Serialize, Deserialize)]
struct Entry {
    /// Inside the folder; empty for the folder itself.
    path: Bytes,
    mode: u32,
    kind: Kind,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Folder,
    File { bytes: u64 },
    Link { target: Bytes },
}

impl Entry {
    fn path(&self) -> &Path {
        OsStr::from_bytes(&self.path.0).as_ref()
    }

    /// The repository that it belongs to. Git changes that at any time, so it is stored but never compared.
    fn git_folder(&self) -> Option<&Path> {
        self.path().ancestors().find(|path| path.ends_with(".git"))
    }
}

/// Links are not followed, and pipes and sockets are left out. It fails past the limits.
fn walk(root: &Path) -> io::Result<Vec<Entry>> {
    let (mut entries, mut pending, mut total) = (Vec::new(), vec![PathBuf::new()], 0);
    while let Some(relative) = pending.pop() {
        let path = root.join(&relative);
        let found = fs::symlink_metadata(&path)?;
        let kind = if found.is_dir() {
            let mut names = fs::read_dir(&path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
            names.sort();
            pending
                .extend(names.iter().rev().filter(|&name| name != crate::home::NAME).map(|name| relative.join(name)));
            Kind::Folder
        } else if found.is_symlink() {
            Kind::Link { target: Bytes(fs::read_link(&path)?.into_os_string().into_encoded_bytes()) }
        } else if found.is_file() {
            total += found.len();
            Kind::File { bytes: found.len() }
        } else {
            continue;
        };
        let path = Bytes(relative.into_os_string().into_encoded_bytes());
        entries.push(Entry { path, mode: found.mode() & 0o777, kind });
        if total > OUTPUT_FILE_BYTES || entries.len() > OUTPUT_FOLDER_ENTRIES {
            return Err(io::Error::other("it is too large to store"));
        }
    }
    Ok(entries)
}

/// Hands the archive to `put`, piece by piece, with whether a chunk should end there. Returns the entries' digests.
pub(crate) fn read_folder(root: &Path, mut put: impl FnMut(&[u8], bool)) -> io::Result<Vec<ShortDigest>> {
    let mut digests = Vec::new();
    for entry in walk(root)? {
        put(format!("{}\n", Json::plain(&entry).text()).as_bytes(), false);
        let (kind, content) = match &entry.kind {
            Kind::Folder => (0, Digest::default()),
            Kind::Link { target } => (1, Digest::of(&target.0)),
            &Kind::File { bytes } => {
                let file = regular_file(&root.join(entry.path()))?.take(bytes);
                let (digest, read) = digest_chunks(file, |piece| put(&piece, false))?;
                if read != bytes {
                    return Err(io::Error::other("a file shrank while it was read"));
                }
                (2, digest)
            }
        };
        put(&[], Digest::of(&entry.path.0).0[0].is_multiple_of(ENTRIES_PER_CHUNK));
        if entry.git_folder().is_none() {
            digests.push(Digest::of_parts(&[&entry.path.0, &[kind], &content.0]).shortened());
        }
    }
    Ok(digests)
}

pub(crate) fn entries(root: &Path) -> io::Result<Vec<ShortDigest>> {
    read_folder(root, |_, _| {})
}

/// The folder's chunks, each of which `store` has taken. Nothing if it cannot be stored.
pub(crate) fn pack(root: &Path, store: impl Fn(Vec<u8>) -> Option<Digest>) -> Option<Vec<Digest>> {
    let (mut chunks, mut pending) = (Vec::new(), Vec::new());
    let digests = read_folder(root, |piece, ends_chunk| {
        if !pending.is_empty() && (ends_chunk || pending.len() + piece.len() > CHUNK_BYTES) {
            let chunk = std::mem::take(&mut pending);
            chunks.push(if chunks.last() == Some(&None) { None } else { store(chunk) });
        }
        pending.extend_from_slice(piece);
    });
    let listing = store(digests.ok()?.iter().flat_map(|digest| digest.0).collect());
    chunks.extend((!pending.is_empty()).then(|| store(pending)));
    [listing].into_iter().chain(chunks).collect()
}

/// Creates the entries that `root` lacks, each whole or not at all, and gives its folders their permissions.
///
/// An archive may come from a bundle, so no path in it may lead out of `root`, by itself or through a link.
pub(crate) fn unpack(root: &Path, mut archive: impl BufRead) -> io::Result<()> {
    let unsound = || io::Error::other("its stored archive is unsound");
    let (mut modes, mut entered) = (Vec::new(), HashSet::new());
    loop {
        let mut line = String::new();
        if (&mut archive).take(HEADER_BYTES).read_line(&mut line)? == 0 {
            break;
        }
        let entry: Entry = Json::parse(line).and_then(|line| line.read()).map_err(|_| unsound())?;
        let is_inside = entry.path().components().all(|part| matches!(part, Component::Normal(_)));
        // A path that ends in `/` or `/.` would be followed if it is a link.
        if !is_inside || entry.path().components().collect::<PathBuf>().as_os_str() != entry.path().as_os_str() {
            return Err(unsound());
        }
        let (path, permissions) = (root.join(entry.path()), fs::Permissions::from_mode(entry.mode & 0o777));
        let is_reachable = entry.path().parent().is_none_or(|parent| entered.contains(parent));
        let found = fs::symlink_metadata(&path).ok();
        let is_missing = is_reachable && found.is_none();
        match &entry.kind {
            Kind::Folder => {
                if is_missing {
                    fs::create_dir(&path)?;
                }
                // Two states of one repository must not be mixed.
                let is_open = is_reachable && found.is_some_and(|found| found.is_dir()) && entry.git_folder().is_none();
                if is_missing || is_open {
                    entered.insert(entry.path().to_owned());
                    modes.push((path, permissions));
                }
            }
            Kind::Link { target } if is_missing => std::os::unix::fs::symlink(OsStr::from_bytes(&target.0), &path)?,
            Kind::Link { .. } => {}
            &Kind::File { bytes } if is_missing => {
                let mut draft = draft_for(root)?;
                if io::copy(&mut (&mut archive).take(bytes), &mut draft)? != bytes {
                    return Err(unsound());
                }
                draft.as_file().set_permissions(permissions)?;
                draft.as_file().sync_all()?;
                draft.persist_noclobber(&path)?;
            }
            &Kind::File { bytes } => _ = io::copy(&mut (&mut archive).take(bytes), &mut io::sink())?,
        }
    }
    // Last, since a folder may be read-only. One that was there may have been made for a file that came back first.
    modes.into_iter().rev().try_for_each(|(path, permissions)| fs::set_permissions(path, permissions))
}

/// Beside the folder where that can be, since a draft that a kill left inside it would count as a change.
fn draft_for(root: &Path) -> io::Result<tempfile::NamedTempFile> {
    let outer = root.join("..");
    let is_same_disk = fs::metadata(&outer)?.dev() == fs::metadata(root)?.dev();
    let beside = is_same_disk.then(|| tempfile::NamedTempFile::new_in(outer).ok()).flatten();
    beside.map_or_else(|| tempfile::NamedTempFile::new_in(root), Ok)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(entries: Vec<(&str, Kind)>) -> Vec<u8> {
        let line = |(path, kind): (&str, Kind)| {
            format!("{}\n", Json::plain(&Entry { path: Bytes(path.into()), mode: 0o700, kind }).text())
        };
        entries.into_iter().map(line).collect::<String>().into()
    }

    #[test]
    fn no_archive_writes_outside_its_folder() {
        let outer = tempfile::tempdir().unwrap();
        let (root, file) = (outer.path().join("root"), || Kind::File { bytes: 0 });
        let up = Kind::Link { target: Bytes("..".into()) };
        let through_link = archive(vec![("", Kind::Folder), ("up", up), ("up", Kind::Folder), ("up/out", file())]);
        unpack(&root, &through_link[..]).unwrap();
        for path in ["../out", outer.path().join("out").to_str().unwrap()] {
            assert!(unpack(&root, &archive(vec![("", Kind::Folder), (path, file())])[..]).is_err());
        }
        assert!(root.join("up").is_symlink() && !outer.path().join("out").exists());
    }

    #[test]
    fn one_changed_file_changes_few_chunks() {
        let root = tempfile::tempdir().unwrap();
        (0..600).for_each(|number| fs::write(root.path().join(number.to_string()), "x").unwrap());
        let chunks = || pack(root.path(), |chunk| Some(Digest::of(chunk))).unwrap();
        let before = chunks();
        fs::write(root.path().join("1"), "longer").unwrap();
        assert!(before.len() > 8);
        assert_eq!(chunks().iter().filter(|chunk| !before.contains(chunk)).count(), 2);
    }
}
