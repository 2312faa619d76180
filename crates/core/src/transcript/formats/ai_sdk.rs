//! The Vercel AI SDK's `ModelMessage`.

use std::collections::HashMap;

use super::{Format, Sign, check_content, part_of_type, role_among};
use crate::Json;
use crate::transcript::answer::{Outcome, SuppliedResult};
use crate::transcript::conversation::{Approval, Asked, Given, Message, Placement, Role};
use crate::transcript::object::Object;

pub struct AiSdk;

impl Format for AiSdk {
    fn sign(&self, _: &Object, content: &[Object]) -> Option<Sign> {
        part_of_type(content, &["tool-call", "tool-result", "tool-approval-response"]).map(Sign::Structure)
    }

    fn read(&self, message: &mut Message) -> Result<(), String> {
        let role = role_among(&message.object, &["system", "user", "assistant", "tool"])?;
        if message.object.has("parts") || message.object.has("toolInvocations") {
            return Err("it is a `UIMessage`, which `convertToModelMessages` turns into model messages".to_owned());
        }
        check_content(&message.object)?;
        if role == "tool" {
            message.role = Role::Tool;
            if message.object.text("content").is_some() {
                return Err("it is a tool message whose `content` is not a list".to_owned());
            }
        }
        for (index, part) in message.parts.iter().enumerate() {
            if part.is("type", "tool-call") {
                if part.has("args") && !part.has("input") {
                    return Err("its call has `args` for `input`, as before version 5 of the SDK".to_owned());
                }
                let call = Asked::new(part.get("toolCallId"), part.text("toolName"), part.get("input")).identified()?;
                let is_hosted = part.get("providerExecuted") == Some("true");
                message.calls.push(Asked { placement: Placement::InToolMessage, is_hosted, ..call });
            } else if part.is("type", "tool-result") {
                message.results.push(Given { id: part.text("toolCallId"), tool: None, part: Some(index) });
            }
        }
        Ok(())
    }

    /// The SDK acts on the approvals in the last message, for the calls that have no result there.
    fn review(&self, messages: &[Message], calls: &mut [Asked]) {
        let mut requests = HashMap::new();
        let mut responses = HashMap::new();
        for (at, message) in messages.iter().enumerate() {
            for (index, part) in message.parts.iter().enumerate() {
                let Some(approval) = part.text("approvalId") else { continue };
                if part.is("type", "tool-approval-response") {
                    responses.insert(approval, ((at, Some(index)), part.get("approved") == Some("true")));
                } else if let Some(call) = part.text("toolCallId") {
                    requests.insert((at, call.into_owned()), approval);
                }
            }
        }
        let last_spoken = messages.iter().rposition(|message| message.role != Role::Tool);
        for call in calls {
            let Some(request) = call.id.clone().and_then(|id| requests.get(&(call.message, id))) else { continue };
            let response = responses.remove(request);
            let is_latest = last_spoken == Some(call.message);
            call.approval_at = response.map(|(place, _)| place);
            call.approval = match response {
                None if is_latest => Some(Approval::Underway),
                Some(((at, _), _)) if is_latest && at + 1 == messages.len() => Some(Approval::Underway),
                Some((_, false)) => Some(Approval::Refused),
                _ => None,
            };
        }
    }

    fn result(&self, call: &Asked, _: &Message, answer: &SuppliedResult) -> String {
        let (kind, field) = match answer.outcome {
            Outcome::Succeeded => ("text", "value"),
            Outcome::Denied => ("execution-denied", "reason"),
            Outcome::Undone | Outcome::Unknown => ("error-text", "value"),
        };
        let output = format!(r#"{{"type":"{kind}","{field}":{}}}"#, answer.quoted());
        let (id, name) = (call.quoted_id, Json::string(&call.tool));
        format!(r#"{{"type":"tool-result","toolCallId":{id},"toolName":{},"output":{output}}}"#, name.text())
    }

    fn message(&self, parts: &str) -> String {
        format!(r#"{{"role":"tool","content":[{parts}]}}"#)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::testing::*;

    fn call(id: &str) -> Value {
        json!({ "type": "tool-call", "toolCallId": id, "toolName": "send", "input": {} })
    }

    fn result(id: &str, kind: &str, text: &str) -> Value {
        json!({ "type": "tool-result", "toolCallId": id, "toolName": "send", "output": { "type": kind, "value": text } })
    }

    fn tool(parts: &[Value]) -> Value {
        json!({ "role": "tool", "content": parts })
    }

    fn asks_approval() -> Value {
        let request = json!({ "type": "tool-approval-request", "approvalId": "p", "toolCallId": "a" });
        json!({ "role": "assistant", "content": [call("a"), request] })
    }

    fn approval(approved: bool) -> Value {
        json!({ "type": "tool-approval-response", "approvalId": "p", "approved": approved })
    }

    #[test]
    fn results_join_the_tool_message_before_the_user_speaks() {
        let asks = json!({ "role": "assistant", "content": [call("a"), call("b"), call("c")] });
        let (a, c, user) =
            (result("a", "text", "1"), result("c", "text", "3"), json!({ "role": "user", "content": "hm" }));
        let messages = json!([asks, { "role": "tool", "content": [a] }, user, tool(&[c.clone(), a.clone()])]);
        assert_eq!(repair("ai-sdk", messages), json!([asks, tool(&[a, result("b", "error-text", NEVER), c]), user]));
    }

    #[test]
    fn what_the_provider_runs_is_left_to_it() {
        let hosted =
            |id| json!({ "type": "tool-call", "toolCallId": id, "toolName": "send", "providerExecuted": true });
        let content = [hosted("a"), result("a", "text", "found"), hosted("b")];
        assert_unchanged("ai-sdk", json!([{ "role": "assistant", "content": content }]));
    }

    #[test]
    fn an_approval_that_the_sdk_is_about_to_act_on_stays_open() {
        assert_unchanged("ai-sdk", json!([asks_approval()]));
        assert_unchanged("ai-sdk", json!([asks_approval(), tool(&[approval(true)])]));
    }

    #[test]
    fn a_refusal_that_the_conversation_has_passed_is_a_denial() {
        let messages = json!([asks_approval(), tool(&[approval(false)]), { "role": "user", "content": "no" }]);
        assert_eq!(repair("ai-sdk", messages)[1]["content"][1]["output"]["type"], "execution-denied");
    }

    #[test]
    fn an_approval_is_never_left_last_without_its_result() {
        let (sent, user) = (result("a", "text", "sent"), json!({ "role": "user", "content": "hm" }));
        let (late, together) = (tool(&[approval(true), sent.clone()]), tool(&[sent.clone(), approval(true)]));
        assert_eq!(repair("ai-sdk", json!([asks_approval(), user, late])), json!([asks_approval(), together, user]));
        assert_eq!(repair("ai-sdk", json!([asks_approval(), tool(&[sent]), late])), json!([asks_approval(), together]));
    }

    #[test]
    fn the_sdks_other_messages_are_refused() {
        assert_refused("ai-sdk", json!({ "role": "user", "parts": [{ "type": "text", "text": "go" }] }), "`UIMessage`");
        let old = json!({ "type": "tool-call", "toolCallId": "a", "toolName": "send", "args": {} });
        assert_refused("ai-sdk", json!({ "role": "assistant", "content": [old] }), "before version 5");
    }
}
