//! The facts in a server's response. The core judges what they mean.

use ledger_core::Json;
use ledger_core::json::tokens::{as_text, member};
use ledger_core::model::Observed;
use serde_json::json;

use super::message::{Message, given, items, joined, replace, text_at, with_member};
use super::tool_result::text_block;

pub enum CallResponse {
    Ended(Outcome),
    /// The client is to repeat the call with more input, and that state.
    InputRequired(Option<String>),
    /// The work goes on as the task with that id.
    Task(String),
}

#[derive(Clone)]
pub struct Outcome {
    /// Absent for a success.
    pub observed: Option<Box<Observed>>,
    /// A tool result, or else a JSON-RPC error.
    pub value: Result<Json, Json>,
}

/// Some servers write `NaN`. That must not keep an outcome from being recorded.
pub fn kept(value: &str) -> Json {
    Json::parse(value).unwrap_or_else(|_| Json::string(value))
}

/// A member's text, or its JSON if it is no string.
fn plain_text(object: &str, name: &str) -> Option<String> {
    given(object, name).map(|value| as_text(value).unwrap_or(value.into()).into_owned())
}

fn result_text(result: &str) -> String {
    let blocks = items(member(result, "content"));
    let texts = blocks.filter_map(|block| text_at(block, "text").or_else(|| text_at(block, "resource.text")));
    let mut texts: Vec<_> = texts.map(Into::into).collect();
    texts.extend(plain_text(result, "structuredContent"));
    texts.join("\n")
}

fn error_text(error: &str) -> String {
    let texts: Vec<_> = ["message", "data"].into_iter().filter_map(|name| plain_text(error, name)).collect();
    if texts.is_empty() { error.to_owned() } else { texts.join("\n") }
}

impl Outcome {
    pub fn without_result(observed: Observed, why: &str) -> Self {
        let error = json!({ "code": super::wire::INTERNAL_ERROR, "message": why });
        Self { observed: Some(Observed { text: why.to_owned(), ..observed }.into()), value: Err(error.into()) }
    }

    pub fn cancelled(why: &str) -> Self {
        Self::without_result(Observed { cancelled: true, ..Observed::default() }, why)
    }

    pub fn unanswered(why: &str) -> Self {
        Self::without_result(Observed { unanswered: true, ..Observed::default() }, why)
    }

    /// The tool asked for input, which is its word that it has not acted yet.
    pub fn paused(why: &str) -> Self {
        Self::without_result(Observed { no_effect: true, ..Observed::default() }, why)
    }

    pub fn of(result: Option<&str>, error: Option<&str>) -> Self {
        match (result, error) {
            (_, Some(error)) => {
                let rpc_code = member(error, "code").and_then(|code| code.parse().ok());
                let observed = Observed { rpc_code, text: error_text(error), ..Observed::default() };
                Self { observed: Some(observed.into()), value: Err(kept(error)) }
            }
            (Some(result), None) => {
                let observed = is_error(result).then(|| Observed { text: result_text(result), ..Observed::default() });
                Self { observed: observed.map(Box::new), value: Ok(kept(result)) }
            }
            (None, None) => Self::unanswered("the server answered with neither result nor error"),
        }
    }

    pub fn is_success(&self) -> bool {
        self.observed.is_none()
    }
}

fn is_error(result: &str) -> bool {
    member(result, "isError") == Some("true")
}

/// The response to `tools/call`.
pub fn of_call(response: &Message) -> CallResponse {
    let result = response.result.unwrap_or_default();
    let kind = text_at(result, "resultType");
    let task = if kind.as_deref() == Some("task") { text_at(result, "taskId") } else { None };
    match (kind.as_deref(), task.or_else(|| text_at(result, "task.taskId"))) {
        (Some("input_required"), _) => CallResponse::InputRequired(text_at(result, "requestState").map(Into::into)),
        (_, Some(task)) => CallResponse::Task(task.into_owned()),
        _ => CallResponse::Ended(Outcome::of(response.result, response.error)),
    }
}

/// The response to `tasks/result`.
///
/// An error may be about that request and not the call: "invalid params" is also how a server says that the task has
/// expired. So the call counts as unanswered, and the code is not reported as its own.
pub fn of_task_result(response: &Message) -> Outcome {
    let mut outcome = Outcome::of(response.result, response.error);
    if let (Some(observed), Err(_)) = (&mut outcome.observed, &outcome.value) {
        observed.rpc_code = None;
        observed.unanswered = true;
    }
    outcome
}

/// A task's state, if it holds the outcome. In the handshake revisions only `tasks/result` has that.
pub fn of_task_state(task: &str, stateless: bool) -> Option<Outcome> {
    let (status, result, error) = (text_at(task, "status")?, given(task, "result"), given(task, "error"));
    let message = || text_at(task, "statusMessage").map_or(format!("the task is {status}"), Into::into);
    match &*status {
        "completed" | "failed" if result.or(error).is_some() => Some(Outcome::of(result, error)),
        "failed" if stateless => Some(Outcome::without_result(Observed::default(), &message())),
        "cancelled" => Some(Outcome::cancelled(&message())),
        _ => None,
    }
}

/// The tool's error result, with the notice as its last block.
pub fn result_with_notice(result: &str, notice: &str) -> String {
    with_member(result, "content", &joined(items(member(result, "content")).chain([&*text_block(notice)])))
}

/// The object, with the notice as the last line of that member.
fn with_line(object: &str, name: &str, notice: &str) -> String {
    let text = text_at(object, name).map_or(notice.to_owned(), |text| format!("{text}\n{notice}"));
    with_member(object, name, Json::string(&text).text())
}

pub fn error_with_notice(error: &str, notice: &str) -> String {
    if error.starts_with('{') { with_line(error, "message", notice) } else { error.to_owned() }
}

/// A response, or a task's state, with the notice wherever it tells of the failure.
pub fn with_notice(whole: &str, notice: &str) -> String {
    let is_task = |value: &str| member(value, "taskId").is_some() && member(value, "status").is_some();
    let amend = |part: &str, by: String| replace(whole, part, &by);
    match (given(whole, "error"), given(whole, "result")) {
        (Some(error), _) => amend(error, error_with_notice(error, notice)),
        (_, Some(result)) if is_error(result) => amend(result, result_with_notice(result, notice)),
        _ if is_task(whole) => with_line(whole, "statusMessage", notice),
        (_, Some(result)) => match Some(member(result, "task").unwrap_or(result)).filter(|state| is_task(state)) {
            Some(state) => amend(state, with_notice(state, notice)),
            None => whole.to_owned(),
        },
        (None, None) => whole.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(outcome: &Outcome) -> serde_json::Value {
        json!(outcome.observed)
    }

    #[test]
    fn all_of_an_errors_text_is_reported() {
        let result = r#"{"isError":true,"structuredContent":{"n":1},"content":[
            {"type":"text","text":"a"},{"type":"image"},{"type":"resource","resource":{"text":"b"}}]}"#;
        assert_eq!(facts(&Outcome::of(Some(result), None)), json!({ "text": "a\nb\n{\"n\":1}" }));
        let error = r#"{"code":-32603,"message":"a","data":"b"}"#;
        assert_eq!(facts(&Outcome::of(None, Some(error))), json!({ "rpc_code": -32603, "text": "a\nb" }));
        assert!(Outcome::of(Some(r#"{"isError":false}"#), None).is_success());
    }

    #[test]
    fn an_expired_task_is_not_reported_as_a_rejected_call() {
        let response = Message::read(r#"{"id":1,"error":{"code":-32602,"message":"no such task"}}"#, b"");
        assert_eq!(facts(&of_task_result(&response)), json!({ "unanswered": true, "text": "no such task" }));
    }

    #[test]
    fn the_notice_goes_where_the_failure_is_told() {
        for (response, expected) in [
            (r#"{"error":{"message":"no"}}"#, r#"{"error":{"message":"no\nN"}}"#),
            (r#"{"result":{"isError":true}}"#, r#"{"result":{"content":[{"type":"text","text":"N"}],"isError":true}}"#),
            (r#"{"result":{"taskId":1,"status":1}}"#, r#"{"result":{"statusMessage":"N","taskId":1,"status":1}}"#),
            (
                r#"{"result":{"taskId":1,"status":1,"error":{}}}"#,
                r#"{"result":{"taskId":1,"status":1,"error":{"message":"N"}}}"#,
            ),
            (r#"{"result":{"content":[]}}"#, r#"{"result":{"content":[]}}"#),
        ] {
            let read = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
            assert_eq!(read(&with_notice(response, "N")), read(expected));
        }
    }
}
