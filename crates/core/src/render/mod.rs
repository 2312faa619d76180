//! Everything that people and models read: packets, summaries and messages, with text made safe.

pub mod abridge;
pub mod audience;
pub mod conversation;
pub mod describe;
pub mod ledger_tools;
pub mod mask;
pub mod messages;
pub mod notice;
pub mod packet;
pub mod summary;
pub mod text;

/// Of the packet's and the summary's JSON forms.
pub const SCHEMA_VERSION: u32 = 1;
