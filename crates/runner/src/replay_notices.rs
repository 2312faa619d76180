//! What a resumed script says of its replays. Its steps are separate processes, so they keep count in files.
//!
//! Where those files are missing, as for a model that reads each command's output, every replay is announced.

use std::fs::{self, File};
use std::io::{ErrorKind, Seek, Write};
use std::path::PathBuf;

use ledger_client::{Home, mask_with_own_secrets};
use ledger_core::model::Digest;
use ledger_core::protocol::Replay;
use ledger_core::render::messages::{self, Audience};

/// How many replays in a row get a line each.
const ANNOUNCED: u64 = 3;
/// Each has a byte for each replay: since a command last executed, and that got no line.
const IN_A_ROW: &str = "in-a-row";
const UNLISTED: &str = "unlisted";

pub struct ReplayNotices(PathBuf);

impl ReplayNotices {
    pub fn of(home: &Home, run_id: &str) -> Self {
        Self(home.path().join("run").join(run_id).join("replays"))
    }

    pub fn start_counting(home: &Home, run_id: &str) -> ledger_core::Result<()> {
        home.scratch("run", &format!("{run_id}/replays")).map(drop)
    }

    fn count(&self, name: &str) -> Option<u64> {
        let mut file = File::options().append(true).create(true).open(self.0.join(name)).ok()?;
        file.write_all(b".").and_then(|()| file.stream_position()).ok()
    }

    pub fn note_execution(&self) {
        _ = fs::remove_file(self.0.join(IN_A_ROW));
    }

    /// What to say of a replay, if anything. `changed` are the files on its line that have changed since it ran.
    pub fn notice(&self, replay: &Replay, mut changed: Vec<String>, audience: &Audience) -> Option<String> {
        changed.retain(|file| self.is_news(file));
        let (notice, place) = (replay.notice.clone().unwrap_or_default(), self.count(IN_A_ROW).unwrap_or(1));
        if !changed.is_empty() {
            let changed: Vec<String> = changed.iter().map(|file| mask_with_own_secrets(file).to_string()).collect();
            return Some(audience.replayed_despite(replay, &changed));
        }
        match place {
            ANNOUNCED => Some(notice + messages::MORE_REPLAYS),
            _ if place < ANNOUNCED || replay.unproven || !replay.differs.is_empty() => Some(notice),
            _ => self.count(UNLISTED).is_none().then_some(notice),
        }
    }

    /// A script that every row of a list goes through is named once.
    fn is_news(&self, file: &str) -> bool {
        let name = Digest::of(std::path::absolute(file).unwrap_or_default().as_os_str().as_encoded_bytes());
        !File::create_new(self.0.join(name.short())).is_err_and(|cause| cause.kind() == ErrorKind::AlreadyExists)
    }

    /// How many replays have had no line.
    pub fn unlisted(&self) -> u64 {
        fs::metadata(self.0.join(UNLISTED)).map_or(0, |found| found.len())
    }
}
