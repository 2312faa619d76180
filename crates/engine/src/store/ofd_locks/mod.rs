//! Keeps SQLite's locks on a ledger when other code in the process opens and closes its files.
//!
//! SQLite takes POSIX record locks. Those belong to the process, and closing *any* descriptor of a
//! file releases them all. A tool that archives its workspace would then let other processes write at
//! the same time, or delete the WAL that is in use.
//!
//! Open file description (OFD) locks have no such rule, and they conflict with the POSIX locks of
//! other programs as usual. SQLite has no option for them, but lets a program replace its system
//! calls. For a ledger's file and its `-shm` file, and no others, our `fcntl` takes the lock that
//! SQLite asks for as an OFD lock. Reads, writes and syncs do not pass through this module.

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod system_calls;

use std::path::Path;

use parking_lot::RwLock;

/// The canonical path of each open ledger, once for each connection.
static LEDGERS: RwLock<Vec<Vec<u8>>> = RwLock::new(Vec::new());

/// While this lives, connections that are opened to the ledger use OFD locks.
pub struct Registration(Vec<u8>);

impl Registration {
    pub fn new(ledger: &Path) -> std::io::Result<Self> {
        #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
        {
            static INSTALL: std::sync::Once = std::sync::Once::new();
            INSTALL.call_once(system_calls::replace);
        }
        // SQLite resolves links too, before it opens a file.
        let path = ledger.canonicalize()?.into_os_string().into_encoded_bytes();
        LEDGERS.write().push(path.clone());
        Ok(Self(path))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut ledgers = LEDGERS.write();
        if let Some(index) = ledgers.iter().position(|path| *path == self.0) {
            ledgers.swap_remove(index);
        }
    }
}
