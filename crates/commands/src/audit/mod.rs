//! Proving, moving and erasing records.

mod copies;
mod erase;
mod verify;

pub use copies::{BackupArgs, ExportArgs, ImportArgs};
pub use erase::{PruneArgs, RedactArgs};
pub use verify::VerifyArgs;
