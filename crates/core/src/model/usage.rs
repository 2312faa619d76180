//! What a job's model calls have used.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::render::text::counted;

/// The tokens of one model call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    /// All of the input, whether or not it came from a cache.
    pub input_tokens: u64,
    pub output_tokens: u64,
}

/// Of the replies that were paid for. A replay adds nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ModelTotals {
    pub calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl ModelTotals {
    pub fn add(&mut self, usage: Usage) {
        self.calls += 1;
        self.input_tokens = self.input_tokens.saturating_add(usage.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(usage.output_tokens);
    }
}

impl std::ops::Sub for ModelTotals {
    type Output = Self;

    fn sub(self, later: Self) -> Self {
        Self {
            calls: self.calls.saturating_sub(later.calls),
            input_tokens: self.input_tokens.saturating_sub(later.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(later.output_tokens),
        }
    }
}

impl std::fmt::Display for ModelTotals {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(to, "{}, {} tokens in and {} out", counted(self.calls, "call"), self.input_tokens, self.output_tokens)
    }
}
