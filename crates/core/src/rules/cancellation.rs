//! Who gave up on a request: a person, or a client's timer.

use std::time::Duration;

/// MCP clients that cancel each request that they give up on, by the names that they give themselves.
const CANCELLING_CLIENTS: [&str; 3] = ["claude-code", "codex-mcp-client", "gemini-cli-mcp-client"];
/// No client is taken to give up sooner.
pub const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);
/// A repeat that comes this soon after an answer was prompted by it.
const REACTION: Duration = Duration::from_millis(50);

/// Whether a write that is repeated so long after its answer may be the retry of a client that had timed out in silence.
///
/// `took` is how long the answer took, and `patience` how long the client is known to wait for one.
pub fn may_be_retry(client: &str, took: Duration, patience: Duration, since_answer: Duration) -> bool {
    !CANCELLING_CLIENTS.contains(&client) && took > patience && since_answer > REACTION
}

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
