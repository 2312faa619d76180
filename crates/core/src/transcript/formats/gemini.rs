//! Gemini's `contents`, as the REST API spells them (`functionCall`) or as the Python SDK does (`function_call`).

use super::{Format, Sign, role_among};
use crate::Json;
use crate::transcript::answer::SuppliedResult;
use crate::transcript::conversation::{Asked, Given, Message, Placement, Role};
use crate::transcript::object::Object;

pub struct Gemini;

/// The SDKs take these in place of a user's content that holds nothing else.
const BARE_PARTS: [&str; 5] = ["text", "inlineData", "inline_data", "fileData", "file_data"];

fn is_foreign(part: &Object) -> bool {
    part.has("type") || part.has("part_kind")
}

/// An empty id is how protocol buffers write none.
fn id<'a>(of: &Object<'a>) -> Option<&'a str> {
    of.get("id").filter(|&id| id != r#""""#)
}

impl Format for Gemini {
    fn sign(&self, message: &Object, _: &[Object]) -> Option<Sign> {
        let is_own = message.has("parts") && !message.has("content") && !message.list("parts").iter().any(is_foreign);
        is_own.then(|| Sign::Structure("`parts` and no `content`".to_owned()))
    }

    fn read(&self, message: &mut Message) -> Result<(), String> {
        let content = &message.object;
        let role = if content.has("role") { role_among(content, &["user", "model", "function", "tool"])? } else { "" };
        message.is_piece = role == "model";
        message.role = if message.is_piece { Role::Other } else { Role::User };
        let is_bare = content.json.starts_with('"') || BARE_PARTS.iter().any(|name| content.has(name));
        match content.get("parts") {
            Some(parts) if parts.starts_with('[') => {}
            // A model's reply can be empty.
            None if !content.has("content") && (is_bare || message.is_piece) => {}
            _ => return Err("it has no `parts` that is a list".to_owned()),
        }
        for (index, part) in message.parts.iter().enumerate() {
            if let Some(call) = part.object("functionCall").or_else(|| part.object("function_call")) {
                let name = call.text("name").ok_or("it has a function call without a name")?;
                let call = Asked::new(id(&call), Some(name), call.get("args"));
                message.calls.push(Asked { placement: Placement::InOrder, part: Some(index), ..call });
            } else if let Some(result) = part.object("functionResponse").or_else(|| part.object("function_response")) {
                let id = id(&result).and_then(|_| result.text("id"));
                message.results.push(Given { id, tool: result.text("name"), part: Some(index) });
            } else if is_foreign(part) {
                return Err("it has a part with a `type` or a `part_kind`".to_owned());
            }
        }
        Ok(())
    }

    fn result(&self, call: &Asked, message: &Message, answer: &SuppliedResult) -> String {
        let is_snake_case = call.part.is_some_and(|part| message.parts[part].has("function_call"));
        let kind = if is_snake_case { "function_response" } else { "functionResponse" };
        let id = if call.id.is_some() { format!(r#""id":{},"#, call.quoted_id) } else { String::new() };
        let name = Json::string(&call.tool);
        let field = if answer.is_error() { "error" } else { "output" };
        format!(r#"{{"{kind}":{{{id}"name":{},"response":{{"{field}":{}}}}}}}"#, name.text(), answer.quoted())
    }

    fn parts_member(&self) -> &'static str {
        "parts"
    }

    fn text_part(&self, quoted: &str) -> String {
        format!(r#"{{"text":{quoted}}}"#)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::testing::*;

    fn model(tools: &[&str]) -> Value {
        let parts: Vec<_> = tools.iter().map(|tool| json!({ "functionCall": { "name": tool } })).collect();
        json!({ "role": "model", "parts": parts })
    }

    fn user(parts: &[Value]) -> Value {
        json!({ "role": "user", "parts": parts })
    }

    fn kept(tool: &str) -> Value {
        json!({ "functionResponse": { "name": tool, "response": { "output": "kept" } } })
    }

    fn never(tool: &str) -> Value {
        json!({ "functionResponse": { "name": tool, "response": { "error": NEVER } } })
    }

    #[test]
    fn results_stand_in_the_order_of_their_calls_and_apart_from_text() {
        let (asks, text) = (model(&["send", "pay", "send"]), json!({ "text": "well?" }));
        let repaired = repair("gemini", json!([asks, user(&[kept("pay"), kept("pay"), kept("ship"), text.clone()])]));
        assert_eq!(repaired, json!([asks, user(&[never("send"), kept("pay"), never("send")]), user(&[text])]));
    }

    #[test]
    fn a_streamed_reply_is_answered_as_one() {
        let pieces = [model(&["send"]), model(&["pay"]), json!({ "role": "model" })];
        let repaired = repair("gemini", json!(pieces));
        assert_eq!(repaired, json!([pieces[0], pieces[1], pieces[2], user(&[never("send"), never("pay")])]));
    }

    #[test]
    fn a_result_without_an_id_answers_the_latest_turn() {
        let (asks, text) = (model(&["send"]), user(&[json!({ "text": "again" })]));
        let repaired = repair("gemini", json!([asks, text, asks, user(&[kept("send")])]));
        assert_eq!(repaired, json!([asks, user(&[never("send")]), text, asks, user(&[kept("send")])]));
    }

    #[test]
    fn an_id_on_one_side_only_still_pairs() {
        let with_id = json!({ "role": "model", "parts": [{ "functionCall": { "id": "a", "name": "send" } }] });
        let invented = json!({ "functionResponse": { "id": "x", "name": "send", "response": {} } });
        assert_unchanged("gemini", json!([with_id, user(&[kept("send")]), model(&["send"]), user(&[invented])]));
    }

    #[test]
    fn the_sdks_shorthands_are_text() {
        assert_unchanged("gemini", json!(["go", { "text": "on" }, { "parts": [{ "text": "now" }] }]));
        assert_refused("gemini", json!({ "role": "user", "content": "go" }), "no `parts`");
        assert_refused("gemini", json!({ "functionCall": { "name": "send" } }), "no `parts`");
        assert_refused("gemini", user(&[json!({ "type": "text", "text": "go" })]), "a part with a `type`");
    }
}
