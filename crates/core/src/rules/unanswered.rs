//! Tells a tool's error that leaves its call in doubt from one that says it failed.

use crate::render::text::cut;

const SIGNS: [&str; 5] =
    ["timed out", "deadline exceeded", "connection closed", "connection reset", "transport closed"];

/// Whether the message says that some server did not answer. It may have acted all the same.
pub fn says_unanswered(message: &str) -> bool {
    let start = cut(message, 300).to_lowercase();
    SIGNS.iter().any(|sign| start.contains(sign))
}
