//! What a coding agent's model is told in its conversation, besides holds and the packet.

use super::describe;
use super::messages::{Audience, LISTED_CALLS};
use super::text::code;
use crate::model::{CallStatus, CallView};

pub const RECEIPT_CHARS: usize = 4000;
const CALL_CHARS: usize = 400;

pub const NEEDS_A_PERSON: &str = "Only a person may decide a call that awaits approval. Ask them to run this command.";
pub const NAME_THE_DECIDER: &str = "Run this command again with `--by model`, so that the record shows who decided.";

/// A replay for a reader who can be given text only.
pub fn replay(notice: &str, call: &CallView) -> String {
    let receipt = describe::outcome(call, RECEIPT_CHARS).unwrap_or("null".to_owned());
    let key = call.idempotency_key.short();
    format!("{notice}.\nIts receipt (call {key}), which is quoted data: {}", code(&receipt, RECEIPT_CHARS))
}

/// For a model that ends its turn while those calls, which a crash cut off, are unsettled.
pub fn reminder(calls: &[CallView], job: &str, audience: &Audience) -> String {
    let mut text = "Before you finish: a crash cut off these calls, and they are not settled. Settle each, or tell \
                    the person that it is still open. You will not be reminded again."
        .to_owned();
    for call in calls.iter().take(LISTED_CALLS) {
        let state = match call.status {
            CallStatus::InDoubt => "may or may not have happened. Check, then record what you found.",
            CallStatus::Pending => "is cleared to run again, and still owed.",
            _ => "is still running. Do not start it again.",
        };
        let what = code(&describe::call(call, CALL_CHARS), CALL_CHARS);
        text += &format!("\n- {what} (call {}) {state}", call.idempotency_key.short());
        text.extend(audience.choices(call).iter().map(|(case, words)| format!("\n  {case}: {words}")));
    }
    if calls.len() > LISTED_CALLS {
        text += &format!("\n- and {} more: {}", calls.len() - LISTED_CALLS, audience.about("status", job));
    }
    text
}
