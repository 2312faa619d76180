//! The Rust API, and properties that must hold for random jobs.

mod api;
mod crashes;
#[path = "../support/format_1.rs"]
mod format_1;
mod nonblocking;
mod parsers;
mod released;
#[allow(dead_code, reason = "the tests of the service use the rest")]
#[path = "../service/rig.rs"]
mod rig;
#[path = "../support/mod.rs"]
mod support;
