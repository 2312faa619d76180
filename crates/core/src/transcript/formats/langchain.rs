//! LangChain's messages, as `model_dump`, `messages_to_dict` and `dumpd` write them.

use super::{Format, Sign, check_content, part_of_type};
use crate::Json;
use crate::json::tokens::as_text;
use crate::transcript::answer::SuppliedResult;
use crate::transcript::conversation::{Asked, Given, Message, Role};
use crate::transcript::object::Object;

pub struct Langchain;

const KINDS: [&str; 7] = ["human", "ai", "tool", "system", "chat", "function", "remove"];

/// `ai` for all of `ai`, `AIMessage` and `AIMessageChunk`.
fn kind(name: &str) -> Option<&'static str> {
    let name = name.trim_end_matches("Chunk").trim_end_matches("Message");
    KINDS.into_iter().find(|kind| kind.eq_ignore_ascii_case(name))
}

/// The kind of a message in one of the three stored forms, and the member that holds its fields, if one does.
fn stored(message: &Object) -> Option<(&'static str, Option<&'static str>)> {
    if message.has("lc") {
        return Some((kind(&as_text(message.list("id").last()?.json)?)?, Some("kwargs")));
    }
    Some((kind(&message.text("type")?)?, message.has("data").then_some("data")))
}

/// A result as a plain dict, which people mix with LangChain's own messages.
pub fn is_tool_dict(message: &Object) -> bool {
    message.is("role", "tool") && message.has("tool_call_id")
}

fn calls<'a>(fields: &Object<'a>) -> Result<Vec<Asked<'a>>, String> {
    let own = |call: &Object<'a>| Asked::new(call.get("id"), call.text("name"), call.get("args"));
    let mut calls =
        fields.list("tool_calls").iter().map(|call| own(call).identified()).collect::<Result<Vec<_>, _>>()?;
    // Calls whose arguments did not parse are sent to the provider too, which wants their results.
    calls.extend(fields.list("invalid_tool_calls").iter().map(own).filter(|call| call.id.is_some()));
    match fields.object("additional_kwargs") {
        // Early versions kept the calls only there.
        Some(more) if calls.is_empty() => super::openai::tool_calls(&more),
        _ => Ok(calls),
    }
}

impl Format for Langchain {
    fn sign(&self, message: &Object, _: &[Object]) -> Option<Sign> {
        let words = match stored(message) {
            Some((_, Some("kwargs"))) => "`lc` and `kwargs`".to_owned(),
            Some(_) => format!("the type `{}`", message.text("type")?),
            None if message.list("tool_calls").iter().any(|call| call.has("args")) => "a call with `args`".to_owned(),
            None => return None,
        };
        Some(Sign::Structure(words))
    }

    fn read(&self, message: &mut Message) -> Result<(), String> {
        let object = &message.object;
        let (kind, fields) = match stored(object) {
            Some((kind, None)) => (kind, object.clone()),
            Some((kind, Some(name))) => (kind, object.object(name).ok_or(format!("it has no `{name}`"))?),
            // LangChain also takes a string, a role with its content as a pair, and a dict with a role.
            None if object.json.starts_with(['"', '[']) => return Ok(()),
            None if object.has("role") => {
                if !object.has("tool_calls") {
                    check_content(object)?;
                }
                (if is_tool_dict(object) { "tool" } else { "ai" }, object.clone())
            }
            None => return Err("it has neither a `role` nor the `type` of a message".to_owned()),
        };
        match kind {
            "ai" => message.calls = calls(&fields)?,
            "tool" => {
                message.role = Role::Tool;
                message.results.push(Given { id: fields.text("tool_call_id"), ..Given::default() });
            }
            _ if part_of_type(&fields.list("content"), &["tool_result"]).is_some() => {
                return Err("it has a `tool_result` part, where a `ToolMessage` belongs".to_owned());
            }
            _ => {}
        }
        Ok(())
    }

    /// In the form of the message that made the call.
    fn result(&self, call: &Asked, message: &Message, answer: &SuppliedResult) -> String {
        let status = if answer.is_error() { "error" } else { "success" };
        let (id, name, text) = (call.quoted_id, Json::string(&call.tool), answer.quoted());
        let fields = format!(r#""content":{text},"tool_call_id":{id},"name":{},"status":"{status}""#, name.text());
        match stored(&message.object) {
            Some((_, Some("kwargs"))) => {
                // Python and JavaScript keep the class under different paths.
                let path = message.object.list("id");
                let module: String = path[..path.len() - 1].iter().flat_map(|name| [name.json, ","]).collect();
                format!(r#"{{"lc":1,"type":"constructor","id":[{module}"ToolMessage"],"kwargs":{{{fields}}}}}"#)
            }
            Some((_, Some(_))) => format!(r#"{{"type":"tool","data":{{{fields}}}}}"#),
            Some((_, None)) => format!(r#"{{"type":"tool",{fields}}}"#),
            None => format!(r#"{{"role":"tool",{fields}}}"#),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::testing::*;

    fn calls() -> Value {
        json!([{ "id": "a", "name": "send", "args": {} }])
    }

    #[test]
    fn a_result_takes_the_form_of_its_call() {
        let asks = json!({ "content": "", "tool_calls": calls() });
        let result = json!({ "content": NEVER, "tool_call_id": "a", "name": "send", "status": "error" });
        let dumped = |class, fields| json!({ "lc": 1, "type": "constructor", "id": ["langchain_core", "messages", class], "kwargs": fields });
        assert_eq!(repair("langchain", json!([dumped("AIMessageChunk", &asks)]))[1], dumped("ToolMessage", &result));
        let repaired = repair("langchain", json!([{ "type": "ai", "data": asks }]));
        assert_eq!(repaired[1], json!({ "type": "tool", "data": result }));
        let repaired = repair("langchain", json!([{ "role": "assistant", "content": "", "tool_calls": calls() }]));
        assert_eq!(repaired[1]["role"], "tool");
    }

    #[test]
    fn a_call_that_is_also_a_providers_block_is_answered_once() {
        let block = json!({ "type": "tool_use", "id": "a", "name": "send", "input": {} });
        let raw = json!({ "tool_calls": [{ "id": "a", "function": { "name": "send", "arguments": "{}" } }] });
        for calls in [calls(), json!([])] {
            let asks = json!({ "type": "ai", "content": [block], "tool_calls": calls, "additional_kwargs": raw });
            let result =
                json!({ "type": "tool", "content": NEVER, "tool_call_id": "a", "name": "send", "status": "error" });
            assert_eq!(repair("langchain", json!([asks])), json!([asks, result]));
        }
    }

    #[test]
    fn a_call_whose_arguments_did_not_parse_is_answered() {
        let invalid = json!([{ "id": "a", "name": "send", "args": "{\"to" }, { "id": null, "name": "send" }]);
        let repaired = repair("langchain", json!([{ "type": "ai", "content": "", "invalid_tool_calls": invalid }]));
        assert_eq!((repaired.as_array().unwrap().len(), &repaired[1]["tool_call_id"]), (2, &json!("a")));
    }

    #[test]
    fn shorthands_may_stand_among_the_messages() {
        let image = json!({ "role": "user", "content": [{ "type": "image_url", "image_url": { "url": "u" } }] });
        let asks = json!({ "type": "ai", "content": "", "tool_calls": calls() });
        let result = json!({ "role": "tool", "tool_call_id": "a", "content": "sent" });
        assert_unchanged("langchain", json!(["go", ["user", "on"], image, asks, result]));
    }
}
