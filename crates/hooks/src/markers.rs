//! Marker files: the state that one event's process leaves for the next. Each is a file, so parallel hooks need no lock.
//!
//! None of it is the record. A marker that is lost costs a message, or makes the hook more careful.

use std::fs;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use ledger_client::Home;
use ledger_core::Result;
use ledger_core::error::Doing;
use ledger_core::model::{Digest, Key};

use super::result_log::ResultLog;

const FOLDER: &str = "hook";
const AGENT: &str = "agent-";
const RESULTS: &str = "results";
const KNOWN: &str = "known-";
const OWED: &str = "-owed";

#[derive(Clone, Copy)]
pub enum Marker<'a> {
    PacketOwed,
    ReminderOwed,
    /// The model is to be told of its open calls, and after a compaction of the writes that are done.
    OpenCallsOwed,
    WritesOwed,
    /// An after-hook could not be recorded, so silence about a call proves nothing.
    OutcomeLost,
    Interrupted,
    InScript,
    /// The model has ended its turn, and has made no call since.
    BetweenTurns,
    /// How long the transcript was when it was last searched.
    Searched,
    AgentAtWork(&'a str),
    Background(Key),
    /// The model knows of that call of another conversation.
    Known(Key),
    /// It was denied the request with that digest on account of that call, and may ask again.
    DeniedOnce(Key, Digest),
    /// It has gone ahead after a warning of that call.
    Heeded(Key),
}

impl Marker<'_> {
    fn name(self) -> String {
        match self {
            Self::PacketOwed => "packet-owed".to_owned(),
            Self::ReminderOwed => "reminder-owed".to_owned(),
            Self::OpenCallsOwed => "open-calls-owed".to_owned(),
            Self::WritesOwed => "writes-owed".to_owned(),
            Self::Known(key) => format!("{KNOWN}{key}"),
            Self::DeniedOnce(key, request) => format!("denied-{}-{}", key.short(), request.short()),
            Self::Heeded(key) => format!("heeded-{}", key.short()),
            Self::OutcomeLost => "outcome-lost".to_owned(),
            Self::Interrupted => "interrupted".to_owned(),
            Self::Searched => "searched".to_owned(),
            Self::BetweenTurns => "between-turns".to_owned(),
            Self::InScript => "in-script".to_owned(),
            Self::AgentAtWork(id) => format!("{AGENT}{}", Digest::of(id).short()),
            Self::Background(key) => format!("background-{}", key.short()),
        }
    }
}

pub struct Markers {
    home: Home,
    name: String,
}

impl Markers {
    pub fn of(home: &Home, job: &str) -> Self {
        Self { home: home.clone(), name: Digest::of(job).to_string() }
    }

    fn folder(&self) -> PathBuf {
        self.home.path().join(FOLDER).join(&self.name)
    }

    pub fn results(&self) -> ResultLog<'_> {
        ResultLog { markers: self, path: self.folder().join(RESULTS) }
    }

    pub fn create_folder(&self) -> Result<PathBuf> {
        self.home.scratch(FOLDER, &self.name)
    }

    pub fn has(&self, marker: Marker) -> bool {
        self.folder().join(marker.name()).exists()
    }

    pub fn add(&self, marker: Marker) -> Result<()> {
        self.write(marker, &[])
    }

    pub fn number(&self, marker: Marker) -> Option<u64> {
        Some(u64::from_le_bytes(fs::read(self.folder().join(marker.name())).ok()?.try_into().ok()?))
    }

    pub fn set_number(&self, marker: Marker, number: u64) -> Result<()> {
        self.write(marker, &number.to_le_bytes())
    }

    fn write(&self, marker: Marker, bytes: &[u8]) -> Result<()> {
        let path = self.create_folder()?.join(marker.name());
        let file = fs::File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
        file.and_then(|file| file.write_all_at(bytes, 0)).doing("writing", &path)
    }

    /// Removes it. Of two processes that try, one gets `true`.
    pub fn take(&self, marker: Marker) -> bool {
        fs::remove_file(self.folder().join(marker.name())).is_ok()
    }

    fn names(&self) -> impl Iterator<Item = String> {
        fs::read_dir(self.folder())
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
    }

    pub fn has_agents(&self) -> bool {
        self.names().any(|name| name.starts_with(AGENT))
    }

    pub fn known_calls(&self) -> Vec<Key> {
        self.names().filter_map(|name| name.strip_prefix(KNOWN)?.parse().ok()).collect()
    }

    pub fn forget_agents(&self) {
        self.remove(|name| name.starts_with(AGENT));
    }

    /// Keeps only what the model is still owed, and what it knows.
    pub fn forget_run(&self) {
        self.results().forget_open_batches();
        self.remove(|name| !name.ends_with(OWED) && !name.starts_with(KNOWN) && name != RESULTS);
        _ = fs::remove_dir(self.folder());
    }

    fn remove(&self, doomed: impl Fn(&str) -> bool) {
        for name in self.names().filter(|name| doomed(name)) {
            _ = fs::remove_file(self.folder().join(name));
        }
    }
}
