//! A layer over SQLite's default VFS that changes when bytes reach the kernel and the disk, in two cases.
//! At all other times it passes every call straight through.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use rusqlite::ffi::{self, SQLITE_OK, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

const NAME: &CStr = c"tool-ledger";
/// The default VFS takes less than 128 KiB in one write.
const MAX_BYTES: usize = 96 * 1024;
const PAGES_PER_SYNC: u32 = 64;

/// The writes held back on this thread.
#[derive(Default)]
struct Held {
    gathering: bool,
    /// Offsets, each with its part of `bytes`. SQLite writes a frame's page before the header that precedes it.
    writes: Vec<(i64, Range<usize>)>,
    bytes: Vec<u8>,
    in_order: Vec<u8>,
}

thread_local! {
    static HELD: RefCell<Held> = RefCell::default();
    /// While this thread is paced: the pages that it has written since its last sync.
    static UNSYNCED_PAGES: Cell<Option<u32>> = const { Cell::new(None) };
}

/// The default VFS's methods for a log file, and this layer's.
static LOG_METHODS: OnceLock<[sqlite3_io_methods; 2]> = OnceLock::new();
/// The same for a ledger's file.
static MAIN_METHODS: OnceLock<[sqlite3_io_methods; 2]> = OnceLock::new();
static DEFAULT_VFS: OnceLock<usize> = OnceLock::new();

/// The name under which to open a connection.
pub fn name() -> &'static CStr {
    // SAFETY: the default VFS lives as long as the process, and so does the leaked copy.
    DEFAULT_VFS.get_or_init(|| unsafe {
        let default = ffi::sqlite3_vfs_find(std::ptr::null());
        let layer = sqlite3_vfs { zName: NAME.as_ptr(), xOpen: Some(open), ..*default };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(layer)), 0);
        default.expose_provenance()
    });
    NAME
}

/// Runs a `COMMIT` under `synchronous = FULL`, and hands its log frames to the kernel in one write.
///
/// SQLite makes two system calls for each page. They are held back until the sync, which it asks for
/// before anyone can see the commit. A write that a kill cuts short is caught by the frames'
/// checksums, as after a power cut.
pub fn gathering<T>(commit: impl FnOnce() -> T) -> T {
    HELD.with_borrow_mut(|held| held.gathering = true);
    let result = commit();
    // Bytes are left only if the commit failed before its sync. The lock is gone, so they must never be written.
    HELD.with_borrow_mut(|held| {
        held.gathering = false;
        held.writes.clear();
        held.bytes.clear();
    });
    result
}

/// Syncs the ledger's file every few pages while `fold` copies the log into it. One sync of them all
/// would keep the disk, and so every commit, busy for many milliseconds.
pub fn paced<T>(fold: impl FnOnce() -> T) -> T {
    UNSYNCED_PAGES.set(Some(0));
    let result = fold();
    UNSYNCED_PAGES.set(None);
    result
}

fn inner() -> &'static sqlite3_io_methods {
    &LOG_METHODS.get().expect("set before any file uses the layer")[0]
}

unsafe extern "C" fn open(
    _: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    out: *mut c_int,
) -> c_int {
    // SAFETY: SQLite passes a file of the default VFS's size, which that VFS fills in.
    unsafe {
        let default = std::ptr::with_exposed_provenance_mut::<sqlite3_vfs>(*DEFAULT_VFS.wait());
        let status = (*default).xOpen.map_or(ffi::SQLITE_CANTOPEN, |open| open(default, name, file, flags, out));
        if status == SQLITE_OK && flags & ffi::SQLITE_OPEN_WAL != 0 {
            let own = *(*file).pMethods;
            let layer = sqlite3_io_methods { xWrite: Some(write), xRead: Some(read), xSync: Some(sync), ..own };
            (*file).pMethods = &LOG_METHODS.get_or_init(|| [own, layer])[1];
        } else if status == SQLITE_OK && flags & ffi::SQLITE_OPEN_MAIN_DB != 0 {
            let own = *(*file).pMethods;
            let layer = sqlite3_io_methods { xWrite: Some(write_page), ..own };
            (*file).pMethods = &MAIN_METHODS.get_or_init(|| [own, layer])[1];
        }
        status
    }
}

unsafe extern "C" fn write_page(file: *mut sqlite3_file, data: *const c_void, length: c_int, offset: i64) -> c_int {
    let own = &MAIN_METHODS.wait()[0];
    UNSYNCED_PAGES.set(UNSYNCED_PAGES.get().map(|pages| (pages + 1) % PAGES_PER_SYNC));
    // SAFETY: the arguments are SQLite's own, passed on unchanged.
    let status = match own.xWrite.map(|write| unsafe { write(file, data, length, offset) }) {
        Some(SQLITE_OK) if UNSYNCED_PAGES.get() == Some(0) => {
            own.xSync.map(|sync| unsafe { sync(file, ffi::SQLITE_SYNC_NORMAL) })
        }
        status => status,
    };
    status.unwrap_or(ffi::SQLITE_IOERR)
}

impl Held {
    /// One commit writes to one log, so `file` is the one that the bytes were meant for.
    unsafe fn flush(&mut self, file: *mut sqlite3_file) -> c_int {
        self.writes.sort_by_key(|&(offset, _)| offset);
        let write_run = |run: &[(i64, Range<usize>)]| {
            self.in_order.clear();
            run.iter().for_each(|(_, part)| self.in_order.extend_from_slice(&self.bytes[part.clone()]));
            let (data, length) = (self.in_order.as_ptr().cast(), self.in_order.len() as c_int);
            // SAFETY: the caller passes an open log file, and the bytes outlive the call.
            inner().xWrite.map_or(ffi::SQLITE_IOERR, |write| unsafe { write(file, data, length, run[0].0) })
        };
        let runs = self.writes.chunk_by(|(offset, part), (next, _)| offset + part.len() as i64 == *next);
        let failed = runs.map(write_run).find(|&status| status != SQLITE_OK);
        self.writes.clear();
        self.bytes.clear();
        failed.unwrap_or(SQLITE_OK)
    }

    /// Writes that overlap must keep their order, so they never wait together.
    fn has_room(&self, offset: i64, length: usize) -> bool {
        let is_apart = |(other, part): &(i64, Range<usize>)| {
            other + part.len() as i64 <= offset || offset + length as i64 <= *other
        };
        self.bytes.len() + length <= MAX_BYTES && self.writes.iter().all(is_apart)
    }
}

unsafe extern "C" fn write(file: *mut sqlite3_file, data: *const c_void, length: c_int, offset: i64) -> c_int {
    // SAFETY: SQLite passes an open log file and `length` readable bytes. A thread that is ending has nothing held.
    let gathered = HELD.try_with(|held| unsafe {
        let mut held = held.borrow_mut();
        if !held.gathering {
            return None;
        }
        let bytes = std::slice::from_raw_parts(data.cast(), length as usize);
        let status = if held.has_room(offset, bytes.len()) { SQLITE_OK } else { held.flush(file) };
        let start = held.bytes.len();
        held.writes.push((offset, start..start + bytes.len()));
        held.bytes.extend_from_slice(bytes);
        Some(status)
    });
    gathered
        .ok()
        .flatten()
        .or_else(|| inner().xWrite.map(|write| unsafe { write(file, data, length, offset) }))
        .unwrap_or(ffi::SQLITE_IOERR)
}

/// Writes what is held and gathers no more, then makes the call.
unsafe fn after_flush(file: *mut sqlite3_file, call: impl FnOnce() -> Option<c_int>) -> c_int {
    let flushed = HELD.try_with(|held| {
        let mut held = held.borrow_mut();
        held.gathering = false;
        // SAFETY: as for the caller.
        unsafe { held.flush(file) }
    });
    match flushed.unwrap_or(SQLITE_OK) {
        SQLITE_OK => call().unwrap_or(ffi::SQLITE_IOERR),
        failed => failed,
    }
}

unsafe extern "C" fn read(file: *mut sqlite3_file, data: *mut c_void, length: c_int, offset: i64) -> c_int {
    // SAFETY: the arguments are SQLite's own, passed on unchanged.
    unsafe { after_flush(file, || inner().xRead.map(|read| read(file, data, length, offset))) }
}

unsafe extern "C" fn sync(file: *mut sqlite3_file, flags: c_int) -> c_int {
    // SAFETY: the arguments are SQLite's own, passed on unchanged.
    unsafe { after_flush(file, || inner().xSync.map(|sync| sync(file, flags))) }
}
