//! Who gave up on a request: a person, or a client's timer.

/// Whether the reason that a client gave for a cancellation names a timeout.
/// Any other cancellation may be a person's, and must stop the work at once.
pub fn is_timeout(reason: &str) -> bool {
    let reason = reason.to_ascii_lowercase();
    ["timed out", "timeout", "deadline exceeded"].iter().any(|sign| reason.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reason_that_says_so_is_a_timeout() {
        // From the TypeScript, Python, Rust and Go SDKs.
        for reason in [
            "McpError: MCP error -32001: Request timed out",
            "timed out after 0.5s",
            "request timeout",
            "context deadline exceeded",
        ] {
            assert!(is_timeout(reason), "{reason}");
        }
        for reason in ["", "AbortError: This operation was aborted", "caller cancelled", "context canceled"] {
            assert!(!is_timeout(reason), "{reason}");
        }
    }
}
