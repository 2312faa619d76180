//! A harness's own log, one JSON record a line. Its format is internal, so what is not recognised says nothing.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::event::Input;

/// How much of its end is searched: first the least, which nearly always does.
const TAILS: [u64; 3] = [32 << 10, 512 << 10, 8 << 20];

pub struct Transcript {
    file: File,
    /// Only what lies after this is searched.
    pub start: u64,
    pub size: u64,
}

impl Transcript {
    pub fn of(input: &Input) -> Option<Self> {
        let path = input.text("transcript_path");
        let file = Some(Path::new(&*path)).filter(|path| path.is_file()).and_then(|path| File::open(path).ok())?;
        Some(Self { size: file.metadata().ok()?.len(), start: 0, file })
    }

    /// What `read` makes of the latest record that holds `needle` and means something to it.
    pub fn latest<T>(&self, needle: &str, read: impl Fn(&Input) -> Option<T>) -> Option<T> {
        let length = self.size.saturating_sub(self.start);
        for tail in TAILS {
            let mut bytes = vec![0; tail.min(length) as usize];
            self.file.read_exact_at(&mut bytes, self.size - tail.min(length)).ok()?;
            let text = String::from_utf8_lossy(&bytes);
            let found =
                text.rsplit('\n').filter(|line| line.contains(needle)).find_map(|line| read(&Input::parse(line).ok()?));
            if found.is_some() || tail >= length {
                return found;
            }
        }
        None
    }
}
