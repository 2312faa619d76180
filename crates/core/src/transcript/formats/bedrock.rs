//! Amazon Bedrock's Converse API.

use super::{Format, Sign, role_among};
use crate::transcript::answer::SuppliedResult;
use crate::transcript::conversation::{Asked, Given, Message, Placement, Role};
use crate::transcript::object::Object;

pub struct Bedrock;

impl Format for Bedrock {
    fn sign(&self, _: &Object, content: &[Object]) -> Option<Sign> {
        let with = |name| content.iter().any(|block| block.has(name) && !block.has("type"));
        match ["toolUse", "toolResult"].into_iter().find(|name| with(name)) {
            Some(name) => Some(Sign::Structure(format!("a `{name}` part"))),
            None => with("text").then(|| Sign::Content("a part with `text` and no `type`".to_owned())),
        }
    }

    fn read(&self, message: &mut Message) -> Result<(), String> {
        if role_among(&message.object, &["user", "assistant", "system"])? == "user" {
            message.role = Role::User;
        }
        if !message.object.get("content").is_some_and(|content| content.starts_with('[')) {
            return Err("it has no `content` that is a list".to_owned());
        }
        for (index, block) in message.parts.iter().enumerate() {
            if let Some(call) = block.object("toolUse") {
                let is_hosted = call.is("type", "server_tool_use");
                let call = Asked::new(call.get("toolUseId"), call.text("name"), call.get("input")).identified()?;
                message.calls.push(Asked { placement: Placement::OpensUserMessage, is_hosted, ..call });
            } else if let Some(result) = block.object("toolResult") {
                message.results.push(Given { id: result.text("toolUseId"), tool: None, part: Some(index) });
            } else if block.has("type") {
                return Err("it has a part with a `type`".to_owned());
            }
        }
        Ok(())
    }

    /// It has no `status`, which many of Bedrock's models refuse. The text says as much.
    fn result(&self, call: &Asked, _: &Message, answer: &SuppliedResult) -> String {
        format!(
            r#"{{"toolResult":{{"toolUseId":{},"content":[{}]}}}}"#,
            call.quoted_id,
            self.text_part(&answer.quoted())
        )
    }

    fn text_part(&self, quoted: &str) -> String {
        format!(r#"{{"text":{quoted}}}"#)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::testing::*;

    fn call(id: &str) -> Value {
        json!({ "toolUse": { "toolUseId": id, "name": "send", "input": {} } })
    }

    fn result(id: &str, text: &str) -> Value {
        json!({ "toolResult": { "toolUseId": id, "content": [{ "text": text }] } })
    }

    #[test]
    fn a_turns_results_are_gathered_in_one_message() {
        let asks = json!({ "role": "assistant", "content": [call("a"), call("b"), call("c")] });
        let user = |parts: &[Value]| json!({ "role": "user", "content": parts });
        let text = json!({ "text": "well?" });
        let repaired =
            repair("bedrock", json!([asks, user(&[result("a", "1"), text.clone()]), user(&[result("c", "3")])]));
        assert_eq!(repaired, json!([asks, user(&[result("a", "1"), result("b", NEVER), result("c", "3"), text])]));
    }

    #[test]
    fn a_server_tool_keeps_its_result_in_the_reply() {
        let call = json!({ "toolUse": { "toolUseId": "s", "name": "search", "input": {}, "type": "server_tool_use" } });
        assert_unchanged("bedrock", json!([{ "role": "assistant", "content": [call, result("s", "found")] }]));
    }

    #[test]
    fn text_in_another_format_is_refused() {
        assert_refused("bedrock", json!({ "role": "user", "content": "go" }), "no `content` that is a list");
        assert_refused("bedrock", json!({ "role": "user", "content": [{ "type": "text", "text": "go" }] }), "`type`");
    }
}
