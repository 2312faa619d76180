//! The files that a command line names. They are no part of the call's identity, but a replay says which have changed.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use ledger_client::content::{Stamp, digest_path};
use ledger_core::model::{Digest, ShortDigest};

/// How many of a line's words are looked up.
const MAX_WORDS: usize = 128;
const MAX_WORD_BYTES: usize = 1024;
/// A larger file is known by its size and time, so that no step waits for it to be read.
const MAX_READ_BYTES: u64 = 1024 * 1024;

pub struct NamedFiles(Vec<(String, Option<Stamp>)>);

impl NamedFiles {
    /// Each word counts whole, and so does each piece of one that is a shell line or an `--option=file`.
    pub fn of(command: &Command) -> Self {
        let program = command.get_program().to_str().filter(|program| program.contains('/'));
        let words = Vec::from_iter(program.into_iter().chain(command.get_args().filter_map(|word| word.to_str())));
        let is_separator = |c: char| c.is_whitespace() || "=@<>|&;()'\"`".contains(c);
        let pieces = words.iter().flat_map(|word| word.split(is_separator).chain(word.split(['\'', '"'])));
        let names = words.iter().copied().chain(pieces).filter(|name| (1..=MAX_WORD_BYTES).contains(&name.len()));
        let mut known = BTreeSet::new();
        let is_file = |name: &&str| {
            !["/dev/", "/proc/", "/sys/"].iter().any(|special| name.starts_with(special)) && Path::new(name).is_file()
        };
        let files = names.filter(|name| known.insert(*name)).take(MAX_WORDS).filter(is_file);
        Self(files.map(|name| (name.to_owned(), Stamp::of(name.as_ref()))).collect())
    }

    /// For the receipt, once the command has ended. A file that it wrote is none of its inputs.
    pub fn left_alone(self) -> Vec<(ShortDigest, ShortDigest)> {
        let unchanged = self.0.into_iter().filter(|(name, stamp)| Stamp::of(name.as_ref()) == *stamp);
        unchanged.filter_map(|(name, _)| Some((Digest::of(&name).shortened(), version(name.as_ref())?))).collect()
    }

    pub fn changed_since(self, recorded: &[(ShortDigest, ShortDigest)]) -> Vec<String> {
        let has_changed = |name: &String| {
            let digest = Digest::of(name).shortened();
            let then = recorded.iter().find(|(other, _)| *other == digest);
            then.is_some_and(|(_, then)| version(name.as_ref()).is_some_and(|now| now != *then))
        };
        let changed: BTreeSet<String> = self.0.into_iter().map(|(name, _)| name).filter(has_changed).collect();
        changed.into_iter().collect()
    }
}

fn version(path: &Path) -> Option<ShortDigest> {
    let found = fs::metadata(path).ok()?;
    // A private file may hold a password, which could be guessed from its digest.
    let digest = if found.len() > MAX_READ_BYTES || found.mode() & 0o044 == 0 {
        Digest::of(format!("{} {} {}", found.len(), found.mtime(), found.mtime_nsec()))
    } else {
        digest_path(path).ok()?
    };
    Some(digest.shortened())
}
