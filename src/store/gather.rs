//! Hands the log frames of one synced commit to the kernel in one write.
//!
//! SQLite makes two system calls for each page. This layer over its default VFS holds them back
//! until the sync, which SQLite asks for before anyone can see the commit. A write that a kill cuts
//! short is caught by the frames' checksums, as after a power cut. At all other times the layer
//! passes every call straight through.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use rusqlite::ffi::{self, SQLITE_OK, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

const NAME: &CStr = c"tool-ledger";
/// The default VFS takes less than 128 KiB in one write.
const MAX_BYTES: usize = 96 * 1024;

/// The writes held back on this thread.
#[derive(Default)]
struct Held {
    gathering: bool,
    /// Offsets with their bytes. SQLite writes a frame's page before the header that precedes it.
    writes: Vec<(i64, Vec<u8>)>,
    bytes: usize,
}

thread_local! {
    static HELD: RefCell<Held> = RefCell::default();
}

/// The default VFS's methods for a log file, and this layer's.
static METHODS: OnceLock<[sqlite3_io_methods; 2]> = OnceLock::new();
static DEFAULT_VFS: OnceLock<usize> = OnceLock::new();

/// The name under which to open a connection.
pub fn vfs() -> &'static CStr {
    // SAFETY: the default VFS lives as long as the process, and so does the leaked copy.
    DEFAULT_VFS.get_or_init(|| unsafe {
        let default = ffi::sqlite3_vfs_find(std::ptr::null());
        let layer = sqlite3_vfs { zName: NAME.as_ptr(), xOpen: Some(open), ..*default };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(layer)), 0);
        default.expose_provenance()
    });
    NAME
}

/// Runs a `COMMIT` under `synchronous = FULL`, gathering its writes.
pub fn during<T>(commit: impl FnOnce() -> T) -> T {
    HELD.with_borrow_mut(|held| held.gathering = true);
    let result = commit();
    // Bytes are left only if the commit failed before its sync. The lock is gone, so they must never be written.
    HELD.with_borrow_mut(|held| {
        held.gathering = false;
        held.writes.clear();
        held.bytes = 0;
    });
    result
}

fn inner() -> &'static sqlite3_io_methods {
    &METHODS.get().expect("set before any file uses the layer")[0]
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
            (*file).pMethods = &METHODS.get_or_init(|| [own, layer])[1];
        }
        status
    }
}

impl Held {
    /// One commit writes to one log, so `file` is the one that the bytes were meant for.
    unsafe fn flush(&mut self, file: *mut sqlite3_file) -> c_int {
        let mut writes = std::mem::take(&mut self.writes);
        self.bytes = 0;
        writes.sort_by_key(|&(offset, _)| offset);
        for run in writes.chunk_by(|(offset, bytes), (next, _)| offset + bytes.len() as i64 == *next) {
            let bytes = run.iter().map(|(_, bytes)| &bytes[..]).collect::<Vec<_>>().concat();
            // SAFETY: the caller passes an open log file, and the bytes outlive the call.
            let status = inner()
                .xWrite
                .map(|write| unsafe { write(file, bytes.as_ptr().cast(), bytes.len() as c_int, run[0].0) });
            if status != Some(SQLITE_OK) {
                return status.unwrap_or(ffi::SQLITE_IOERR);
            }
        }
        SQLITE_OK
    }

    /// Writes that overlap must keep their order, so they never wait together.
    fn has_room(&self, offset: i64, length: usize) -> bool {
        let is_apart =
            |(other, bytes): &(i64, Vec<u8>)| other + bytes.len() as i64 <= offset || offset + length as i64 <= *other;
        self.bytes + length <= MAX_BYTES && self.writes.iter().all(is_apart)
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
        held.writes.push((offset, bytes.to_vec()));
        held.bytes += bytes.len();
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
