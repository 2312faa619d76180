//! Anthropic's Messages API.

use super::{Format, Sign, check_content, part_of_type, role_among};
use crate::transcript::answer::SuppliedResult;
use crate::transcript::conversation::{Asked, Given, Message, Placement, Role};
use crate::transcript::object::Object;

pub struct Anthropic;

impl Format for Anthropic {
    fn sign(&self, _: &Object, content: &[Object]) -> Option<Sign> {
        part_of_type(content, &["tool_use", "tool_result"]).map(Sign::Structure)
    }

    fn read(&self, message: &mut Message) -> Result<(), String> {
        if role_among(&message.object, &["user", "assistant", "system"])? == "user" {
            message.role = Role::User;
        }
        check_content(&message.object)?;
        for (index, block) in message.parts.iter().enumerate() {
            if block.is("type", "tool_use") {
                let call = Asked::new(block.get("id"), block.text("name"), block.get("input")).identified()?;
                message.calls.push(Asked { placement: Placement::OpensUserMessage, ..call });
            } else if block.is("type", "tool_result") {
                message.results.push(Given { id: block.text("tool_use_id"), tool: None, part: Some(index) });
            }
        }
        Ok(())
    }

    fn result(&self, call: &Asked, _: &Message, answer: &SuppliedResult) -> String {
        let (id, text, is_error) = (call.quoted_id, answer.quoted(), answer.is_error());
        format!(r#"{{"type":"tool_result","tool_use_id":{id},"content":{text},"is_error":{is_error}}}"#)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::testing::*;
    use crate::transcript::answer::RESULT_REMOVED;

    fn asks(id: &str) -> Value {
        json!({ "role": "assistant", "content": [{ "type": "tool_use", "id": id, "name": "send", "input": {} }] })
    }

    fn result(id: &str, text: &str) -> Value {
        json!({ "type": "tool_result", "tool_use_id": id, "content": text })
    }

    fn user(content: impl Into<Value>) -> Value {
        json!({ "role": "user", "content": content.into() })
    }

    #[test]
    fn stray_and_doubled_results_are_dropped() {
        let text = json!({ "type": "text", "text": "hm" });
        let given = user([result("x", "stray"), text.clone(), result("a", "first"), result("a", "second")]);
        let repaired = repair("anthropic", json!([asks("a"), given, user([result("a", "third")])]));
        assert_eq!(repaired, json!([asks("a"), user([result("a", "first"), text])]));
    }

    #[test]
    fn a_real_result_replaces_that_of_an_earlier_repair() {
        let mut messages = repair("anthropic", json!([asks("a")]));
        messages.as_array_mut().unwrap().extend([user([result("a", "sent")]), user([result("a", "again")])]);
        assert_eq!(repair("anthropic", messages), json!([asks("a"), user([result("a", "sent")])]));
    }

    #[test]
    fn the_user_keeps_a_turn_that_held_only_a_stray_result() {
        let (stray, said) = (user([result("x", "stray")]), json!({ "role": "assistant", "content": "so" }));
        let note = user([json!({ "type": "text", "text": RESULT_REMOVED })]);
        assert_eq!(repair("anthropic", json!([stray, said, stray, stray])), json!([note, said, note]));
        assert_eq!(repair("anthropic", json!([stray, user("go"), said])), json!([user("go"), said]));
    }

    #[test]
    fn a_server_tool_is_left_to_the_provider() {
        let search = json!({ "type": "server_tool_use", "id": "s", "name": "web_search", "input": {} });
        assert_unchanged("anthropic", json!([user("go"), { "role": "assistant", "content": [search] }]));
    }

    #[test]
    fn text_in_another_format_is_refused() {
        assert_refused("anthropic", json!({ "role": "developer", "content": "go" }), "its role is `developer`");
        assert_refused("anthropic", user([json!({ "text": "go" })]), "a part with `text` and no `type`");
        assert_refused("anthropic", user([json!({ "type": "input_text", "text": "go" })]), "`input_text`");
    }
}
