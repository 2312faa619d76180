//! Transactions on SQLite: one writer, and a pool of readers where the process lives long enough.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::ledger_file::LedgerFile;
use super::wait_files::WaitFiles;
use super::wal_checkpointer::WalCheckpointer;
use super::writer::Writer;
use super::{Chore, Database, Weight, Work};
use crate::store::sqlite::Sqlite;
use crate::waiters::Waiter;
use ledger_core::rules::wait::Topic;
use ledger_core::{Code, Error, Result};

const READERS: u32 = 4;
/// A hook leaves its WAL to the next, since overwriting a file is quicker to sync than extending a new one.
/// Each must first read all the frames in it, so they are kept few.
const FRAMES_BEFORE_RESTART: u64 = 128;
const MOST_FRAMES_KEPT: u64 = 1000;
const WAIT_FOR_READERS: Duration = Duration::from_secs(60);

/// How a process uses the ledger, which decides what is worth setting up.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Lifespan {
    /// One request, many times a minute: a hook.
    Moment,
    /// One command, or one stream of requests.
    Command,
    /// Many threads, for long.
    #[default]
    Process,
    /// As `Process`, for callers on other machines, which a power cut here does not end.
    Service,
}

pub struct SqliteDatabase {
    // Declared first, so that the writer closes last and checkpoints the WAL.
    readers: OnceLock<r2d2::Pool<Readers>>,
    writer: Writer,
    file: Option<LedgerFile>,
    wait_files: Arc<WaitFiles>,
    lifespan: Lifespan,
}

impl SqliteDatabase {
    pub fn open(path: &Path, lifespan: Lifespan) -> Result<Self> {
        let (mut db, serves) = (Sqlite::open(path)?, lifespan == Lifespan::Service);
        let wal_checkpointer = serves.then(|| WalCheckpointer::start(path, &mut db)).transpose()?;
        if lifespan == Lifespan::Moment && db.frames_in_wal().is_ok_and(|frames| frames > FRAMES_BEFORE_RESTART) {
            // Its first write then starts the WAL over. If this fails, the frames stay for the next process.
            _ = db.checkpoint_wal();
        }
        let wait_files = Arc::new(WaitFiles::beside(path));
        let writer = Writer::new(db, wal_checkpointer, Arc::clone(&wait_files), !serves);
        Ok(Self { readers: OnceLock::new(), writer, file: Some(LedgerFile::at(path)?), wait_files, lifespan })
    }

    pub fn in_memory() -> Result<Self> {
        let wait_files = Arc::default();
        Ok(Self {
            readers: OnceLock::new(),
            writer: Writer::new(Sqlite::in_memory()?, None, Arc::clone(&wait_files), false),
            file: None,
            wait_files,
            lifespan: Lifespan::Command,
        })
    }

    fn check_file(&self) -> Result<()> {
        self.file.as_ref().map_or(Ok(()), LedgerFile::check)
    }

    /// Erased text is then in neither the file nor its log.
    fn compact(&self) -> Result<()> {
        self.writer.idle().vacuum()?;
        let deadline = Instant::now() + WAIT_FOR_READERS;
        while !self.writer.idle().try_to_empty_wal()? {
            if Instant::now() >= deadline {
                return Err(Error::new(Code::Busy, "a reader keeps the erased text in the ledger's log")
                    .hint("close other programs that read the ledger, then run the command again"));
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    fn with_reader<T>(&self, work: impl FnOnce(&mut Sqlite) -> Result<T>) -> Result<T> {
        let (Some(file), Lifespan::Process | Lifespan::Service) = (&self.file, self.lifespan) else {
            return work(&mut self.writer.idle());
        };
        // A new reader would create the file anew.
        file.check()?;
        let pool = self.readers.get_or_init(|| {
            let builder = r2d2::Pool::builder().max_size(READERS).min_idle(Some(0)).test_on_check_out(false);
            builder.connection_timeout(Duration::from_secs(20)).build_unchecked(Readers(file.path.clone()))
        });
        work(
            &mut *pool
                .get()
                .map_err(|cause| Error::new(Code::Busy, format!("no reader of the ledger is free: {cause}")))?,
        )
    }
}

impl Drop for SqliteDatabase {
    fn drop(&mut self) {
        if self.lifespan == Lifespan::Moment {
            let mut db = self.writer.idle();
            if db.frames_in_wal().is_ok_and(|frames| frames <= MOST_FRAMES_KEPT) {
                // If this fails, the close only takes longer.
                _ = db.keep_wal_on_close();
            }
        }
    }
}

impl Database for SqliteDatabase {
    fn write(&self, weight: Weight, work: Work) -> Result<()> {
        self.check_file()?;
        self.writer.write(weight, work)
    }

    fn read(&self, work: Work) -> Result<()> {
        self.with_reader(|db| {
            db.run("BEGIN")?;
            let result = work(db);
            let ended = if db.in_transaction() { db.run("ROLLBACK") } else { Ok(()) };
            result.and(ended)
        })
    }

    fn read_at_open(&self, work: Work) -> Result<()> {
        work(&mut *self.writer.idle()).map(drop)
    }

    fn maintain(&self, chore: &Chore) -> Result<Vec<String>> {
        match chore {
            Chore::Check => self.with_reader(Sqlite::structural_faults),
            Chore::Compact | Chore::Rewrite => self.compact().map(|()| Vec::new()),
            Chore::CopyInto(path) => self.with_reader(|db| db.copy_into(path)).map(|()| Vec::new()),
        }
    }

    fn subscribe(&self, topics: &[Topic], waiter: &Arc<Waiter>) -> Result<()> {
        self.check_file()?;
        self.wait_files.subscribe(topics, waiter).map_err(|cause| Error::io("watching the ledger", cause))
    }

    fn has_one_writer(&self) -> bool {
        true
    }
}

struct Readers(PathBuf);

impl r2d2::ManageConnection for Readers {
    type Connection = Sqlite;
    type Error = Error;

    fn connect(&self) -> Result<Sqlite> {
        Sqlite::open(&self.0)
    }

    fn is_valid(&self, _: &mut Sqlite) -> Result<()> {
        Ok(())
    }

    fn has_broken(&self, db: &mut Sqlite) -> bool {
        db.in_transaction()
    }
}
