//! Proving, moving and erasing records.

mod copies;
mod erase;
mod key;
mod prune;
mod verify;

pub use copies::{BackupArgs, ExportArgs, ImportArgs};
pub use erase::{ForgetArgs, RedactArgs};
pub use key::KeyCommand;
pub use prune::PruneArgs;
pub use verify::VerifyArgs;
