//! What every command needs of its process: options, the environment, output and signals.

pub mod args;
pub mod connect;
pub mod input;
pub mod out;
pub mod signals;
pub mod table;

/// A hold, or a refusal to start or succeed: try again once it is settled.
pub const EXIT_HELD: u8 = 75;
pub const EXIT_USAGE: u8 = 2;
