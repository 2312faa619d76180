//! Spares parsing the JSON columns that every operation on a job reads again.
//!
//! The row is still read, and a memo is used only if its text is the row's. So nothing has to be invalidated.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::thread::LocalKey;

/// Past this many rows a memo starts afresh.
const ROWS: usize = 256;
const LONGEST_TEXT: usize = 4096;

/// For each row's id, one column's text and what that reads as.
pub struct Memo<T>(RefCell<BTreeMap<i64, (Vec<u8>, T)>>);

impl<T: Clone> Memo<T> {
    pub const fn new() -> Self {
        Self(RefCell::new(BTreeMap::new()))
    }

    // A thread that is ending has no memo any more, and goes without.
    pub fn recall(memo: &'static LocalKey<Self>, id: i64, text: &[u8]) -> Option<T> {
        let recall =
            |memo: &Self| memo.0.borrow().get(&id).filter(|(known, _)| known == text).map(|(_, value)| value.clone());
        memo.try_with(recall).ok()?
    }

    pub fn keep(memo: &'static LocalKey<Self>, id: i64, text: Vec<u8>, value: T) {
        if text.len() <= LONGEST_TEXT {
            _ = memo.try_with(|memo| {
                let mut rows = memo.0.borrow_mut();
                if rows.len() >= ROWS {
                    rows.clear();
                }
                rows.insert(id, (text, value));
            });
        }
    }
}
