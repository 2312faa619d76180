//! OpenAI's Chat Completions messages and Responses items.

use super::{Format, Sign, part_of_type, role_among};
use crate::Json;
use crate::render::text::one_line;
use crate::transcript::answer::{Outcome, SuppliedResult};
use crate::transcript::conversation::{Asked, Given, Message, Placement, Role};
use crate::transcript::object::Object;

pub struct Openai;

/// The Responses calls that the caller runs. The item that answers one has its type and `_output`.
const CALL_ITEMS: [&str; 6] =
    ["function_call", "custom_tool_call", "shell_call", "local_shell_call", "apply_patch_call", "computer_call"];

/// One black pixel: a computer call's output must be an image.
const BLANK_SCREEN: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNgYGAAAAAEAAH2FzhVAAAAAElFTkSuQmCC";

/// The calls of a Chat Completions message.
pub fn tool_calls<'a>(message: &Object<'a>) -> Result<Vec<Asked<'a>>, String> {
    let read = |call: Object<'a>| {
        let id = call.get("id");
        let body = call.object("function").or_else(|| call.object("custom")).unwrap_or(call);
        function(id, &body).identified()
    };
    message.list("tool_calls").into_iter().map(read).collect()
}

fn function<'a>(id: Option<&'a str>, body: &Object<'a>) -> Asked<'a> {
    Asked::new(id, body.text("name"), body.get("arguments").or(body.get("input")))
}

fn call_item<'a>(kind: &str, item: &Object<'a>) -> Asked<'a> {
    let id = item.get("call_id");
    if matches!(kind, "function_call" | "custom_tool_call") {
        return function(id, item);
    }
    let args = ["action", "actions", "operation"].into_iter().find_map(|name| item.get(name));
    Asked {
        is_built_in: true,
        is_hosted: item.object("environment").is_some_and(|environment| !environment.is("type", "local")),
        ..Asked::new(id, kind.strip_suffix("_call").map(Into::into), args)
    }
}

/// The members of an output item, other than its type and its call.
fn output_members(kind: &str, call: &Asked, item: &Object, answer: &SuppliedResult) -> String {
    let text = answer.quoted();
    match kind {
        "shell_call" => {
            let (stdout, stderr) = if answer.is_error() { (r#""""#, &*text) } else { (&*text, r#""""#) };
            let outcome = match answer.outcome {
                Outcome::Succeeded => r#"{"type":"exit","exit_code":0}"#,
                Outcome::Undone | Outcome::Denied => r#"{"type":"exit","exit_code":1}"#,
                // The only outcome that claims no exit code.
                Outcome::Unknown => r#"{"type":"timeout"}"#,
            };
            let limit = item.object("action").map(|action| echoed(&action, "max_output_length")).unwrap_or_default();
            format!(r#""output":[{{"stdout":{stdout},"stderr":{stderr},"outcome":{outcome}}}]{limit}"#)
        }
        "local_shell_call" => format!(r#""id":{},"output":{text}"#, call.quoted_id),
        "apply_patch_call" => {
            format!(r#""status":"{}","output":{text}"#, if answer.is_error() { "failed" } else { "completed" })
        }
        "computer_call" => format!(r#""output":{{"type":"computer_screenshot","image_url":"{BLANK_SCREEN}"}}"#),
        _ => format!(r#""output":{text}"#),
    }
}

/// A member of the call that its output repeats, with a comma before it.
fn echoed(from: &Object, name: &str) -> String {
    from.get(name).map(|value| format!(r#","{name}":{value}"#)).unwrap_or_default()
}

impl Format for Openai {
    fn sign(&self, message: &Object, content: &[Object]) -> Option<Sign> {
        let has = |name: &&str| message.get(name).is_some_and(|value| value != "[]");
        if let Some(name) = ["tool_calls", "tool_call_id", "call_id"].into_iter().find(has) {
            return Some(Sign::Structure(format!("`{name}`")));
        }
        if message.has("role") && message.has("function_call") {
            return Some(Sign::Structure("`function_call`".to_owned()));
        }
        part_of_type(content, &["input_text", "output_text", "input_image", "image_url"]).map(Sign::Content)
    }

    fn read(&self, message: &mut Message) -> Result<(), String> {
        let object = &message.object;
        let kind = object.text("type").unwrap_or_default();
        if CALL_ITEMS.contains(&&*kind) {
            message.is_piece = true;
            message.calls.push(Asked { placement: Placement::Item, ..call_item(&kind, object).identified()? });
        } else if kind.strip_suffix("_output").is_some_and(|call| CALL_ITEMS.contains(&call)) {
            message.role = Role::Tool;
            // A local shell's output may name its call in `id` alone.
            let id = object.text("call_id").or_else(|| object.text("id"));
            message.results.push(Given { id, ..Given::default() });
        } else if kind == "item_reference" || kind.is_empty() && !object.has("role") && object.has("id") {
            message.is_reference = true;
        } else if object.has("callId") {
            return Err(format!("its `{}` has `callId` for `call_id`", one_line(&kind, 40)));
        } else if object.has("role") || kind.is_empty() {
            let role = role_among(object, &["system", "developer", "user", "assistant", "tool", "function"])?;
            if object.has("parts") && !object.has("content") {
                return Err("it has `parts` and no `content`".to_owned());
            }
            message.calls = tool_calls(object)?;
            // The older form of a call has no id, and its result names the function.
            message.calls.extend(object.object("function_call").map(|call| function(None, &call)));
            if matches!(role, "tool" | "function") {
                message.role = Role::Tool;
                let tool = object.text("name").filter(|_| role == "function");
                message.results.push(Given { id: object.text("tool_call_id"), tool, part: None });
            }
        }
        Ok(())
    }

    fn result(&self, call: &Asked, message: &Message, answer: &SuppliedResult) -> String {
        let (id, item) = (call.quoted_id, &message.object);
        if call.placement == Placement::Item {
            let kind = item.text("type").unwrap_or_default();
            let members = output_members(&kind, call, item, answer);
            format!(r#"{{"type":"{kind}_output","call_id":{id},{members}{}}}"#, echoed(item, "caller"))
        } else if call.id.is_some() {
            format!(r#"{{"role":"tool","tool_call_id":{id},"content":{}}}"#, answer.quoted())
        } else {
            format!(r#"{{"role":"function","name":{},"content":{}}}"#, Json::string(&call.tool).text(), answer.quoted())
        }
    }

    /// In the user's role, the least trusted that takes text, since it can quote a tool's result.
    fn note(&self, call: &Asked, message: &Message, answer: &SuppliedResult) -> Option<String> {
        message.object.is("type", "computer_call").then(|| {
            let text = Json::string(&answer.beside_blank_screen(call.id.as_deref().unwrap_or_default()));
            format!(r#"{{"role":"user","content":{}}}"#, text.text())
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::testing::*;

    fn output(id: &str, text: &str) -> Value {
        json!({ "type": "function_call_output", "call_id": id, "output": text })
    }

    #[test]
    fn stray_and_doubled_results_are_dropped_in_both_apis() {
        let call = json!({ "type": "function_call", "call_id": "a", "name": "send", "arguments": "{}" });
        let repaired = repair("openai", json!([output("x", "stray"), call, output("a", "1"), output("a", "2")]));
        assert_eq!(repaired, json!([call, output("a", "1")]));

        let asks = json!({ "role": "assistant", "tool_calls": [{ "id": "a", "function": { "name": "send" } }] });
        let tool = |id, text| json!({ "role": "tool", "tool_call_id": id, "content": text });
        let repaired = repair("openai", json!([asks, tool("x", "stray"), tool("a", "1"), tool("a", "2")]));
        assert_eq!(repaired, json!([asks, tool("a", "1")]));
    }

    #[test]
    fn an_output_may_answer_an_item_that_the_provider_keeps() {
        let reference = json!({ "type": "item_reference", "id": "fc_1" });
        let repaired = repair("openai", json!([reference, output("a", "1"), output("a", "2")]));
        assert_eq!(repaired, json!([reference, output("a", "1")]));
    }

    #[test]
    fn a_built_in_call_with_no_record_is_in_doubt() {
        let call = json!({ "type": "shell_call", "call_id": "a", "action": { "commands": ["make"], "max_output_length": 99 } });
        let output = &repair("openai", json!([call]))[1];
        assert!(output["output"][0]["stderr"].as_str().unwrap().starts_with("in doubt"));
        assert_eq!(
            (&output["output"][0]["outcome"]["type"], &output["max_output_length"]),
            (&json!("timeout"), &json!(99))
        );
    }

    #[test]
    fn a_computer_calls_words_follow_the_outputs_and_no_check_is_acknowledged() {
        let call = |id| json!({ "type": "computer_call", "call_id": id, "pending_safety_checks": [{ "id": "s" }] });
        let repaired = repair("openai", json!([call("a"), call("b")]));
        assert_eq!((&repaired[2]["call_id"], &repaired[3]["type"]), (&json!("a"), &json!("computer_call_output")));
        assert!(repaired[2].get("acknowledged_safety_checks").is_none());
        assert!(repaired[5]["content"].as_str().unwrap().contains("call b"));
    }

    #[test]
    fn what_the_provider_runs_is_left_to_it() {
        let environment = json!({ "type": "container_reference", "container_id": "c" });
        let shell = |id| json!({ "type": "shell_call", "call_id": id, "environment": environment });
        let done = json!({ "type": "shell_call_output", "call_id": "a", "output": [] });
        assert_unchanged("openai", json!([{ "type": "web_search_call", "id": "w" }, shell("a"), done, shell("b")]));
    }

    #[test]
    fn a_local_shells_output_is_known_by_either_id() {
        let call = |id| json!({ "type": "local_shell_call", "call_id": id });
        let by = |name: &str, id| json!({ "type": "local_shell_call_output", name: id, "output": "" });
        assert_unchanged("openai", json!([call("a"), call("b"), by("id", "a"), by("call_id", "b")]));
    }

    #[test]
    fn the_older_function_call_is_answered_by_name() {
        let asks = json!({ "role": "assistant", "function_call": { "name": "send", "arguments": "{}" } });
        assert_eq!(repair("openai", json!([asks]))[1], json!({ "role": "function", "name": "send", "content": NEVER }));
    }
}
