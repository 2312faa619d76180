//! What a server's response says about a call.

use std::borrow::Cow;

use ledger_core::Json;
use ledger_core::json::tokens::member;
use ledger_core::model::Ending;
use serde_json::json;

use super::message::{Message, given, items, text_at};
use ledger_core::rules::unanswered::says_unanswered;

/// The errors by which SDKs report a timeout and a cancellation.
const INCONCLUSIVE_CODES: [&str; 2] = ["-32001", "-32800"];

pub enum News {
    Ended(Outcome),
    /// The client is to repeat the call with more input, and that state.
    InputRequired(Option<String>),
    /// The work goes on as the task with that id.
    Task(String),
}

pub struct Outcome {
    pub ending: Ending,
    /// A tool result, or else a JSON-RPC error.
    pub value: Result<Json, Json>,
}

/// Some servers write `NaN`. That must not keep an outcome from being recorded.
fn kept(value: &str) -> Json {
    Json::parse(value).unwrap_or_else(|_| Json::string(value))
}

fn ending_of_error(message: Option<Cow<str>>) -> Ending {
    if message.is_some_and(|message| says_unanswered(&message)) { Ending::InDoubt } else { Ending::Failed }
}

impl Outcome {
    pub fn without_result(ending: Ending, message: &str) -> Self {
        Self { ending, value: Err(json!({ "code": super::wire::INTERNAL_ERROR, "message": message }).into()) }
    }

    fn of(result: Option<&str>, error: Option<&str>) -> Self {
        match (result, error) {
            (_, Some(error)) => {
                let inconclusive = member(error, "code").is_some_and(|code| INCONCLUSIVE_CODES.contains(&code));
                let ending = if inconclusive { Ending::InDoubt } else { ending_of_error(text_at(error, "message")) };
                Self { ending, value: Err(kept(error)) }
            }
            (Some(result), None) => {
                let failed = member(result, "isError") == Some("true");
                let said = || items(member(result, "content")).find_map(|block| text_at(block, "text"));
                Self {
                    ending: if failed { ending_of_error(said()) } else { Ending::Succeeded },
                    value: Ok(kept(result)),
                }
            }
            (None, None) => Self::without_result(Ending::InDoubt, "the server answered with neither result nor error"),
        }
    }
}

/// The response to `tools/call`.
pub fn of_call(response: &Message) -> News {
    let result = response.result.unwrap_or_default();
    let kind = text_at(result, "resultType");
    let task = if kind.as_deref() == Some("task") { text_at(result, "taskId") } else { None };
    match (kind.as_deref(), task.or_else(|| text_at(result, "task.taskId"))) {
        (Some("input_required"), _) => News::InputRequired(text_at(result, "requestState").map(Into::into)),
        (_, Some(task)) => News::Task(task.into_owned()),
        _ => News::Ended(Outcome::of(response.result, response.error)),
    }
}

/// The response to `tasks/result`. An error may be the tool's, or say that the task has expired.
pub fn of_task_result(response: &Message) -> Outcome {
    let outcome = Outcome::of(response.result, response.error);
    if outcome.value.is_err() { Outcome { ending: Ending::InDoubt, ..outcome } } else { outcome }
}

/// A task's state, if it holds the outcome. In the handshake revisions a success needs `tasks/result`.
pub fn of_task_state(task: &str) -> Option<Outcome> {
    let (status, result, error) = (text_at(task, "status")?, given(task, "result"), given(task, "error"));
    let said = || text_at(task, "statusMessage").map_or(format!("the task is {status}"), Into::into);
    match &*status {
        "completed" | "failed" if result.or(error).is_some() => Some(Outcome::of(result, error)),
        "failed" => Some(Outcome::without_result(Ending::Failed, &said())),
        "cancelled" => Some(Outcome::without_result(Ending::InDoubt, &said())),
        _ => None,
    }
}
