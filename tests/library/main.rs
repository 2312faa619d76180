//! The Rust API, its parsers, and the files of earlier releases.

mod api;
#[path = "../support/format_1.rs"]
mod format_1;
mod growth;
mod meter;
mod nonblocking;
mod parsers;
mod released;
#[allow(dead_code, reason = "the tests of the service use the rest")]
#[path = "../service/rig.rs"]
mod rig;
#[path = "../support/mod.rs"]
mod support;
