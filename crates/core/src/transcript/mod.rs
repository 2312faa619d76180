//! Transcript repair: read a conversation, pair its calls with the record, and give each its one result.
//!
//! It all works on JSON text, so whatever is not touched stays exactly as it was.

mod answer;
mod conversation;
mod edits;
mod formats;
mod object;
mod pairing;

pub use answer::{Record, SuppliedResult, answer};
pub use conversation::{Asked, Conversation};
pub use pairing::{Pairing, Recorded, Sought, pair};
