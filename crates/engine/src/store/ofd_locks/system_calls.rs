//! The `open`, `close` and `fcntl` that SQLite is given.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use parking_lot::RwLock;
use rusqlite::ffi;

use super::LEDGERS;

/// For each descriptor that SQLite has of a ledger's files, the description that holds its locks.
static HOLDERS: RwLock<BTreeMap<RawFd, Arc<Holder>>> = RwLock::new(BTreeMap::new());

/// One for each file: SQLite may lock through one connection's descriptor and unlock through another's.
struct Holder {
    file: File,
    device_and_inode: (u64, u64),
    /// A forked child shares the description, and must not release or upgrade its parent's locks.
    pid: u32,
}

pub fn replace() {
    let calls = [(c"close", close as *const ()), (c"fcntl", fcntl as *const ()), (c"open", open as *const ())];
    for (name, call) in calls {
        // SAFETY: a built-in VFS lives as long as the process, and SQLite casts each pointer back to
        // the signature of the call that it names. The replacements act like the originals on every
        // file that is already open, so connections in other threads are not disturbed.
        let status = unsafe {
            let vfs = ffi::sqlite3_vfs_find(c"unix".as_ptr());
            let set = vfs.as_ref().and_then(|vfs| vfs.xSetSystemCall);
            set.map(|set| set(vfs, name.as_ptr(), std::mem::transmute::<*const (), ffi::sqlite3_syscall_ptr>(call)))
        };
        assert_eq!(status, Some(ffi::SQLITE_OK), "the bundled SQLite lets {name:?} be replaced");
    }
}

fn is_ledger_file(path: &[u8]) -> bool {
    let without_suffix = path.strip_suffix(b"-shm").unwrap_or(path);
    LEDGERS.read().iter().any(|ledger| ledger == path || ledger == without_suffix)
}

fn attach_holder(descriptor: BorrowedFd) -> std::io::Result<()> {
    let file = File::from(descriptor.try_clone_to_owned()?);
    let metadata = file.metadata()?;
    let new = Holder { file, device_and_inode: (metadata.dev(), metadata.ino()), pid: std::process::id() };
    let mut holders = HOLDERS.write();
    let existing = holders.values().find(|old| (old.device_and_inode, old.pid) == (new.device_and_inode, new.pid));
    let holder = existing.cloned().unwrap_or_else(|| Arc::new(new));
    holders.insert(descriptor.as_raw_fd(), holder);
    Ok(())
}

unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: SQLite passes a C string, and the new descriptor stays open until it is returned or closed here.
    unsafe {
        let descriptor = libc::open(path, flags, mode);
        if descriptor >= 0
            && is_ledger_file(CStr::from_ptr(path).to_bytes())
            && let Err(cause) = attach_holder(BorrowedFd::borrow_raw(descriptor))
        {
            libc::close(descriptor);
            *libc::__errno_location() = cause.raw_os_error().unwrap_or(libc::EIO);
            return -1;
        }
        descriptor
    }
}

unsafe extern "C" fn close(descriptor: c_int) -> c_int {
    HOLDERS.write().remove(&descriptor);
    // SAFETY: SQLite owns the descriptor, and is done with it.
    unsafe { libc::close(descriptor) }
}

/// SQLite calls this as a variadic function. On 64-bit Linux, that passes `argument` in the same register.
unsafe extern "C" fn fcntl(descriptor: c_int, command: c_int, argument: *mut libc::flock) -> c_int {
    let ofd_command = match command {
        libc::F_GETLK => Some(libc::F_OFD_GETLK),
        libc::F_SETLK => Some(libc::F_OFD_SETLK),
        libc::F_SETLKW => Some(libc::F_OFD_SETLKW),
        _ => None,
    };
    let holder = HOLDERS.read().get(&descriptor).map(|holder| (holder.file.as_raw_fd(), holder.pid));
    // SAFETY: with a lock command, `argument` points to SQLite's own `flock`; with any other it is only
    // passed on. The holder stays open for as long as `descriptor` does.
    unsafe {
        if let (Some(ofd_command), Some((holder, pid))) = (ofd_command, holder)
            && pid == std::process::id()
        {
            (*argument).l_pid = 0;
            let status = libc::fcntl(holder, ofd_command, argument);
            // EINVAL means a kernel without OFD locks, where POSIX locks are all there is.
            if status != -1 || *libc::__errno_location() != libc::EINVAL {
                return status;
            }
        }
        libc::fcntl(descriptor, command, argument)
    }
}
