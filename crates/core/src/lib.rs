//! The ledger's protocol, states, rules, identity, policy and wording.
//!
//! Nothing here does I/O or reads a clock: facts and the time are passed in. `clippy.toml` enforces that.

mod clocks;
pub mod conversation;
pub mod erasure;
pub mod error;
pub mod identity;
pub mod json;
pub mod limits;
pub mod model;
mod pattern;
pub mod policy;
pub mod protocol;
pub mod render;
pub mod rules;
pub mod secrets;
pub mod tenant;
pub mod transcript;

pub use error::{Code, Error, Result};
pub use json::Json;
