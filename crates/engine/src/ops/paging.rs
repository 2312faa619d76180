//! Page sizes and cursors.

use ledger_core::limits::PAGE_ROWS;
use ledger_core::{Error, Result};

pub(super) fn page_size(limit: Option<u32>) -> Result<usize> {
    match limit {
        Some(0) => Err(Error::invalid("`limit` must be at least 1")),
        _ => Ok(limit.map_or(PAGE_ROWS, |limit| PAGE_ROWS.min(limit as usize))),
    }
}

pub(super) fn parse_cursor<T: std::str::FromStr>(cursor: Option<&String>) -> Result<Option<T>> {
    cursor.map(|cursor| cursor.parse().map_err(|_| bad_cursor())).transpose()
}

pub(super) fn bad_cursor() -> Error {
    Error::invalid("`cursor` is not one that this operation returned").hint("pass `next_cursor` back unchanged")
}
