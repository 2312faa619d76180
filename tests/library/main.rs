//! The Rust API, and properties that must hold for random jobs.

mod api;
mod crashes;
mod parsers;
mod released;
