//! Finds a call that a coding agent's hook has already begun, so that it is recorded once.

use std::collections::VecDeque;

use ledger_client::Client;
use ledger_core::model::CallStatus;
use ledger_core::model::{CallView, Key};
use ledger_core::protocol::CallQuery;
use ledger_core::render::mask;

use super::message::ToolCall;

/// A hook runs before the permission prompt, which may stay open for long.
const OLDEST: &str = "1d";
const REMEMBERED: usize = 256;

#[derive(Default)]
pub struct HookCalls {
    /// An attempt that the hook began stands for one call only.
    used: VecDeque<(Key, u32)>,
}

impl HookCalls {
    pub fn claim(&mut self, client: &Client, call: &ToolCall) -> Option<CallView> {
        let running = CallQuery {
            status: Some(CallStatus::Running),
            tool: Some("mcp_*".to_owned()),
            call_id: call.call_id.clone(),
            since: Some(OLDEST.to_owned()),
            open_jobs: true,
            ..CallQuery::default()
        };
        // If the ledger cannot be read, the begin that follows says so.
        let mut begun = client.call(running).ok()?.calls.into_iter();
        let found =
            begun.find(|begun| !self.used.contains(&(begun.idempotency_key, begun.attempt)) && is_same(begun, call))?;
        self.used.push_front((found.idempotency_key, found.attempt));
        self.used.truncate(REMEMBERED);
        Some(found)
    }
}

/// A harness prefixes the tool's name, replaces odd characters in it, and shortens a long one.
fn is_same(begun: &CallView, call: &ToolCall) -> bool {
    let plain = |name: &str| name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    let same_tool = plain(&begun.tool).ends_with(&format!("_{}", plain(&call.tool)));
    let same_args = || mask::may_stand_for(begun.args.text(), call.args.text());
    match &call.call_id {
        _ if begun.tool == call.tool => false,
        Some(_) => same_tool || same_args(),
        // The harnesses that name tools `mcp__…` always send an id.
        None => !begun.tool.starts_with("mcp__") && same_tool && same_args(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hooks_call_is_known_by_its_prefixed_name() {
        for (tool, to, meta, expected) in [
            ("mcp_mail_send_mail", "ana", "{}", true),
            ("mcp_mail_send_mail", "bo", "{}", false),
            ("mcp__mail__send-mail", "ana", "{}", false),
            ("mcp__mail__send-mail", "bo", r#"{"callId":"c"}"#, true),
            ("mcp__mail__shortened", "ana", r#"{"callId":"c"}"#, true),
            ("send-mail", "ana", r#"{"callId":"c"}"#, false),
        ] {
            let begun =
                CallView { tool: tool.into(), args: serde_json::json!({ "to": to }).into(), ..CallView::default() };
            let call =
                ToolCall::sample(&format!(r#"{{"name":"send-mail","arguments":{{"to":"ana"}},"_meta":{meta}}}"#));
            assert_eq!(is_same(&begun, &call), expected, "{tool} {to} {meta}");
        }
    }
}
