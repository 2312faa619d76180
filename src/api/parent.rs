//! The call inside which this thread's code is running, so that calls made there name it as their parent.

use std::cell::Cell;

use ledger_core::model::Key;

thread_local!(static CURRENT: Cell<Option<Key>> = const { Cell::new(None) });

pub fn current() -> Option<Key> {
    CURRENT.get()
}

/// Runs a tool's code, or one poll of its future.
pub fn inside<T>(call: Key, code: impl FnOnce() -> T) -> T {
    /// Restores the outer call even if the code panics.
    struct Restore(Option<Key>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }

    let _restore = Restore(CURRENT.replace(Some(call)));
    code()
}
