//! The Rust API, and properties that must hold for random jobs.

mod api;
mod crashes;
#[path = "../support/format_1.rs"]
mod format_1;
mod parsers;
mod released;
