//! A layer under SQLite that records, and can refuse, each write and sync of a ledger's files.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, OnceLock};

use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};
use tempfile::TempDir;

use crate::Promise;

const NAMES: [&str; 2] = ["runtime_state.db", "runtime_state.db-wal"];
const SECTOR: usize = 512;

/// Files are named by their index in [`NAMES`].
#[derive(Clone)]
pub enum Entry {
    Write(usize, usize, Vec<u8>),
    Truncate(usize, usize),
    Sync(usize),
    Promised(Promise),
}

impl Entry {
    pub fn promise(&self) -> Option<Promise> {
        if let Self::Promised(promise) = self { Some(*promise) } else { None }
    }
}

struct Recording {
    journal: Vec<Entry>,
    failing: (usize, c_int),
}

#[derive(Default)]
struct State {
    homes: HashMap<PathBuf, Recording>,
    /// Each open file's home, index and own methods.
    files: HashMap<usize, (PathBuf, usize, sqlite3_io_methods)>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static REAL: OnceLock<usize> = OnceLock::new();

/// Must come before the process opens its first ledger.
pub fn install() {
    REAL.get_or_init(|| unsafe {
        let real = ffi::sqlite3_vfs_find(std::ptr::null());
        ffi::sqlite3_vfs_register(
            Box::leak(Box::new(sqlite3_vfs { zName: c"recording".as_ptr(), xOpen: Some(open), ..*real })),
            1,
        );
        real.expose_provenance()
    });
}

/// A home with a new ledger, whose files are recorded from here on.
pub struct Disk {
    folder: TempDir,
    start: Vec<u8>,
}

impl Disk {
    pub fn new() -> Self {
        install();
        let folder = tempfile::tempdir().unwrap();
        drop(tool_ledger::Ledger::open(folder.path()).unwrap());
        Self::with_file(std::fs::read(folder.path().join(NAMES[0])).unwrap())
    }

    /// With that ledger in place of a new one.
    pub fn with_file(start: Vec<u8>) -> Self {
        install();
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(NAMES[0]), &start).unwrap();
        let disk = Self { start, folder };
        STATE.lock().unwrap().homes.insert(disk.home(), Recording { journal: Vec::new(), failing: (usize::MAX, 0) });
        disk
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().canonicalize().unwrap()
    }

    fn with<T>(&self, work: impl FnOnce(&mut Recording) -> T) -> T {
        work(STATE.lock().unwrap().homes.get_mut(&self.home()).unwrap())
    }

    pub fn note(&self, promise: Promise) {
        self.with(|recording| recording.journal.push(Entry::Promised(promise)));
    }

    /// Every operation after that many fails with that status.
    pub fn fail_from(&self, operations: usize, status: c_int) {
        self.with(|recording| recording.failing = (operations, status));
    }

    /// The ledger's first bytes, and all that has happened since.
    pub fn recording(&self) -> (Vec<u8>, Vec<Entry>) {
        (self.start.clone(), self.with(|recording| recording.journal.clone()))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        STATE.lock().unwrap().homes.remove(&self.home());
    }
}

/// A home as a power cut would leave it. `survives` decides for each sector that was not synced.
pub fn after_power_cut(
    start: &[u8],
    journal: &[Entry],
    syncs_work: bool,
    mut survives: impl FnMut() -> bool,
) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    for (file, mut bytes) in [start.to_vec(), Vec::new()].into_iter().enumerate() {
        let synced = journal
            .iter()
            .rposition(|entry| syncs_work && matches!(entry, Entry::Sync(other) if *other == file))
            .unwrap_or(0);
        for (index, entry) in journal.iter().enumerate() {
            match entry {
                Entry::Truncate(other, length) if *other == file && (index < synced || survives()) => {
                    bytes.resize(*length, 0)
                }
                Entry::Write(other, offset, data) if *other == file => {
                    let (mut at, end) = (*offset, offset + data.len());
                    while at < end {
                        let next = end.min((at / SECTOR + 1) * SECTOR);
                        if index < synced || survives() {
                            bytes.resize(bytes.len().max(next), 0);
                            bytes[at..next].copy_from_slice(&data[at - offset..next - offset]);
                        }
                        at = next;
                    }
                }
                _ => {}
            }
        }
        std::fs::write(home.path().join(NAMES[file]), bytes).unwrap();
    }
    home
}

unsafe extern "C" fn open(
    _: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    out: *mut c_int,
) -> c_int {
    unsafe {
        let real = std::ptr::with_exposed_provenance_mut::<sqlite3_vfs>(*REAL.wait());
        let status = (*real).xOpen.unwrap()(real, name, file, flags, out);
        if status == ffi::SQLITE_OK && flags & (ffi::SQLITE_OPEN_WAL | ffi::SQLITE_OPEN_MAIN_DB) != 0 && !name.is_null()
        {
            let path = Path::new(CStr::from_ptr(name).to_str().unwrap());
            let (own, index) = (*(*file).pMethods, usize::from(flags & ffi::SQLITE_OPEN_WAL != 0));
            STATE.lock().unwrap().files.insert(file.addr(), (path.parent().unwrap().to_owned(), index, own));
            (*file).pMethods = Box::leak(Box::new(sqlite3_io_methods {
                xWrite: Some(write),
                xTruncate: Some(truncate),
                xSync: Some(sync),
                ..own
            }));
        }
        status
    }
}

fn record(
    file: *mut sqlite3_file,
    entry: impl FnOnce(usize) -> Entry,
    perform: impl FnOnce(&sqlite3_io_methods) -> c_int,
) -> c_int {
    let mut state = STATE.lock().unwrap();
    let (home, index, methods) = state.files[&file.addr()].clone();
    if let Some(recording) = state.homes.get_mut(&home) {
        if recording.journal.len() >= recording.failing.0 {
            return recording.failing.1;
        }
        recording.journal.push(entry(index));
    }
    drop(state);
    perform(&methods)
}

unsafe extern "C" fn write(file: *mut sqlite3_file, data: *const c_void, length: c_int, offset: i64) -> c_int {
    unsafe {
        let bytes = std::slice::from_raw_parts(data.cast::<u8>(), length as usize);
        record(
            file,
            |index| Entry::Write(index, offset as usize, bytes.to_vec()),
            |own| own.xWrite.unwrap()(file, data, length, offset),
        )
    }
}

unsafe extern "C" fn truncate(file: *mut sqlite3_file, length: i64) -> c_int {
    record(file, |index| Entry::Truncate(index, length as usize), |own| unsafe { own.xTruncate.unwrap()(file, length) })
}

/// The journal is the disk here, so the real one need not be waited for.
unsafe extern "C" fn sync(file: *mut sqlite3_file, _: c_int) -> c_int {
    record(file, Entry::Sync, |_| ffi::SQLITE_OK)
}
