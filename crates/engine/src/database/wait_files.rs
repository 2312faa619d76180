//! Wakes the waiters on a SQLite ledger, in every process.
//!
//! A waiter creates an empty file for its topic, in a folder beside the ledger. After its commit, a writer removes the
//! files of its topics, which inotify reports. The WAL itself would not do: it is written before the commit is visible,
//! and by every commit.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ledger_core::rules::wait::Topic;
use parking_lot::Mutex;

use crate::store::sqlite::beside;
use crate::waiters::{Waiter, Waiters};

#[derive(Default)]
pub struct WaitFiles {
    waiters: Arc<Waiters>,
    /// Absent for a ledger in memory, which no other process sees.
    folder: Option<PathBuf>,
    /// Started by the first waiter.
    watcher: Mutex<Option<watcher::Watcher>>,
}

impl WaitFiles {
    pub fn beside(ledger: &Path) -> Self {
        // Every process must find the same folder, through whichever link it opened the ledger.
        let ledger = ledger.canonicalize().unwrap_or_else(|_| ledger.to_owned());
        Self { folder: Some(beside(&ledger, "-waits")), ..Self::default() }
    }

    pub fn subscribe(&self, topics: &[Topic], waiter: &Arc<Waiter>) -> std::io::Result<()> {
        self.waiters.add(topics, waiter);
        let Some(folder) = &self.folder else { return Ok(()) };
        match std::fs::create_dir(folder) {
            Err(cause) if cause.kind() != std::io::ErrorKind::AlreadyExists => return Err(cause),
            _ => {}
        }
        let mut watcher = self.watcher.lock();
        let started = watcher.take().map_or_else(|| watcher::Watcher::start(Arc::clone(&self.waiters)), Ok)?;
        watcher.insert(started).watch(folder)?;
        drop(watcher);
        for topic in topics {
            std::fs::File::options().create(true).append(true).open(folder.join(topic.0.to_string()))?;
        }
        Ok(())
    }

    pub fn announce(&self, topics: &BTreeSet<Topic>) {
        match &self.folder {
            None => topics.iter().for_each(|&topic| self.waiters.wake(topic)),
            Some(folder) if !topics.is_empty() && folder.exists() => {
                for topic in topics {
                    // Most often nobody waits, and there is no such file.
                    _ = std::fs::remove_file(folder.join(topic.0.to_string()));
                }
            }
            Some(_) => {}
        }
    }
}

#[cfg(target_os = "linux")]
mod watcher {
    use std::io::{PipeReader, PipeWriter};
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;

    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

    use super::*;

    pub struct Watcher {
        inotify: Arc<OwnedFd>,
        /// Closing it ends the thread.
        _alive: PipeWriter,
    }

    impl Watcher {
        pub fn start(waiters: Arc<Waiters>) -> std::io::Result<Self> {
            let inotify = Arc::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?);
            let (closed, alive) = std::io::pipe()?;
            let source = Arc::clone(&inotify);
            std::thread::Builder::new().name("ledger-waits".into()).spawn(move || relay(&source, &closed, &waiters))?;
            Ok(Self { inotify, _alive: alive })
        }

        /// Changes nothing if that folder is watched already.
        pub fn watch(&self, folder: &Path) -> std::io::Result<()> {
            inotify::add_watch(&*self.inotify, folder, WatchFlags::DELETE)?;
            Ok(())
        }
    }

    fn relay(inotify: &OwnedFd, closed: &PipeReader, waiters: &Waiters) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let mut sources = [PollFd::new(inotify, PollFlags::IN), PollFd::new(closed, PollFlags::IN)];
        while rustix::io::retry_on_intr(|| poll(&mut sources, None)).is_ok() && sources[1].revents().is_empty() {
            while let Ok(event) = events.next() {
                match event.file_name().and_then(|name| name.to_str().ok()?.parse().ok()) {
                    Some(topic) => waiters.wake(Topic(topic)),
                    // The queue has overflowed, or the folder is gone.
                    None => waiters.wake_all(),
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod watcher {
    use super::*;

    pub enum Watcher {}

    impl Watcher {
        pub fn start(_: Arc<Waiters>) -> std::io::Result<Self> {
            Err(std::io::ErrorKind::Unsupported.into())
        }

        pub fn watch(&self, _: &Path) -> std::io::Result<()> {
            match *self {}
        }
    }
}
