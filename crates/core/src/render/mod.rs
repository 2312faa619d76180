//! Everything that people and models read: packets, summaries and messages, with text made safe.

pub mod conversation;
pub mod describe;
pub mod mask;
pub mod messages;
pub mod packet;
pub mod summary;
pub mod text;

/// Of the packet's and the summary's JSON forms.
pub const SCHEMA_VERSION: u32 = 1;
