//! Which results the harness has announced since the last checkpoint, so that most batches need no ledger.
//!
//! Every call adds to it, and appending a line costs far less than creating a marker. Like a marker, it is not
//! the record: losing it only makes the hook more careful.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use ledger_core::model::{Digest, Key};

use super::markers::Markers;

/// `ended ID [KEY]`: that call leaves its batch nothing to record. Only a write has a key.
const ENDED: &str = "ended";
/// `batched ID`: its batch is over. Some providers give the next call the same id.
const BATCHED: &str = "batched";
/// `announced KEY` and `withdrawn KEY`: whether the result of that write's latest attempt was announced.
const ANNOUNCED: &str = "announced";
const WITHDRAWN: &str = "withdrawn";
/// No batch before this line will end.
const RUN_OVER: &str = "over";

pub struct ResultLog<'a> {
    pub(super) markers: &'a Markers,
    pub(super) path: PathBuf,
}

/// By a write's short key, whether the result of its latest attempt was announced.
pub struct Announced(HashMap<String, bool>);

impl Announced {
    pub fn includes(&self, key: Key) -> bool {
        self.0.get(&key.short()) == Some(&true)
    }
}

impl ResultLog<'_> {
    pub fn note_ended(&self, id: &str, write: Option<Key>) {
        self.append(&format!(
            "{ENDED} {} {}\n",
            Digest::of(id).short(),
            write.map(|key| key.short()).unwrap_or_default()
        ));
    }

    /// Ends a batch of calls with those ids, if that needs no ledger. Its writes then count as a checkpoint's would.
    pub fn end_plain_batch(&self, ids: &[&str], is_stored: bool) -> bool {
        let (log, ids): (_, Vec<String>) = (self.read(), ids.iter().map(|id| Digest::of(id).short()).collect());
        let keys: Option<Vec<&str>> = ids.iter().map(|id| ended_with(&log, id)).collect();
        let writes = keys.iter().flatten().filter(|key| is_stored && !key.is_empty());
        let lines =
            ids.iter().map(|id| format!("{BATCHED} {id}\n")).chain(writes.map(|key| format!("{ANNOUNCED} {key}\n")));
        !log.is_empty() && self.append(&lines.collect::<String>()) && !ids.is_empty() && keys.is_some()
    }

    pub fn announced(&self) -> Announced {
        let mut latest = HashMap::new();
        for (word, key, _) in newest_first(&self.read()).filter(|(word, ..)| [ANNOUNCED, WITHDRAWN].contains(word)) {
            latest.entry(key.to_owned()).or_insert(word == ANNOUNCED);
        }
        Announced(latest)
    }

    pub fn withdraw(&self, key: Key) {
        self.append(&format!("{WITHDRAWN} {}\n", key.short()));
    }

    pub fn forget_open_batches(&self) {
        if self.path.exists() {
            self.append(&format!("{RUN_OVER}\n"));
        }
    }

    pub fn clear(&self) {
        _ = fs::remove_file(&self.path);
    }

    fn read(&self) -> String {
        fs::read_to_string(&self.path).unwrap_or_default()
    }

    /// One write, so that the lines of parallel hooks do not mix. Returns whether it could.
    fn append(&self, lines: &str) -> bool {
        let open = || fs::File::options().append(true).create(true).mode(0o600).open(&self.path);
        let file = open().ok().or_else(|| self.markers.create_folder().ok().and_then(|_| open().ok()));
        let is_written = file.is_some_and(|mut file| file.write_all(lines.as_bytes()).is_ok());
        if !is_written {
            // Without those lines, earlier ones may say too much.
            self.clear();
        }
        is_written
    }
}

fn newest_first(log: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    log.lines().rev().map(|line| {
        let mut words = line.split(' ').chain(std::iter::repeat(""));
        [(); 3].map(|()| words.next().unwrap_or_default()).into()
    })
}

/// The key of the call with that id, which is empty for a read, if it has ended and its batch has not.
fn ended_with<'a>(log: &'a str, id: &str) -> Option<&'a str> {
    let mut lines = newest_first(log).take_while(|(word, ..)| *word != RUN_OVER);
    let (word, _, key) = lines.find(|(word, subject, _)| [ENDED, BATCHED].contains(word) && *subject == id)?;
    (word == ENDED).then_some(key)
}

#[cfg(test)]
mod tests {
    use ledger_client::Home;

    use super::*;

    #[test]
    fn a_write_is_announced_only_by_a_stored_batch_in_which_every_call_has_just_ended() {
        let folder = tempfile::tempdir().unwrap();
        let markers = Markers::of(&Home::at(folder.path().join(".ledger")).unwrap(), "job");
        let (log, key) = (markers.results(), Digest::of("write"));
        assert!(!log.end_plain_batch(&["a"], true));

        log.note_ended("a", Some(key));
        assert!(!log.end_plain_batch(&["a", "refused"], true) && !log.announced().includes(key));
        assert!(!log.end_plain_batch(&["a"], true), "its id has been used up");

        log.note_ended("a", Some(key));
        assert!(
            log.end_plain_batch(&["a"], false) && !log.announced().includes(key),
            "a subagent's results are lost in a crash"
        );

        log.note_ended("a", Some(key));
        log.note_ended("b", None);
        log.note_ended("late", None);
        assert!(log.end_plain_batch(&["a", "b"], true) && log.announced().includes(key));

        markers.forget_run();
        assert!(!log.end_plain_batch(&["late"], true) && log.announced().includes(key));
        log.withdraw(key);
        assert!(!log.announced().includes(key));
    }
}
