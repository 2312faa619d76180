//! Calls that the server turns into tasks, whose outcome comes in the answer to a later request.

use std::time::{Duration, Instant};

use ledger_core::json::tokens::member;
use ledger_core::model::Ending;
use serde_json::json;

use super::flight::Stage;
use super::message::{Id, Message, given, text_at, with_member};
use super::outcome::{self, Outcome};
use super::proxy::{Awaited, Proxy};
use super::wire::INVALID_PARAMS;

const POLL: Duration = Duration::from_millis(200);
const OWN_TASKS_KEPT: usize = 256;

pub struct TaskQuestion {
    task: String,
    for_result: bool,
    /// The proxy asked, not the client.
    pub own: bool,
}

/// A replay or a hold, for a client that asked for a task.
pub struct OwnTask {
    id: String,
    state: String,
    result: String,
}

impl Proxy {
    fn flight_of_task(&self, task: &str) -> Option<usize> {
        self.flights.iter().position(|flight| matches!(&flight.stage, Stage::Task { id, .. } if id == task))
    }

    /// The handle of a task that has already ended with that result.
    pub fn completed_task(&mut self, result: &str) -> String {
        let (id, now) = (format!("ledger-{}", uuid::Uuid::new_v4().simple()), ledger_engine::clock::now());
        let state = json!({ "taskId": id, "status": "completed", "createdAt": now, "lastUpdatedAt": now, "ttl": null });
        let related = json!({ "taskId": id }).to_string();
        let meta =
            with_member(given(result, "_meta").unwrap_or("{}"), "io.modelcontextprotocol/related-task", &related);
        self.own_tasks.push_front(OwnTask {
            id,
            state: state.to_string(),
            result: with_member(result, "_meta", &meta),
        });
        self.own_tasks.truncate(OWN_TASKS_KEPT);
        json!({ "task": state }).to_string()
    }

    /// Returns whether the proxy has answered the request itself.
    pub fn take_task_request(&mut self, method: &str, id: Id, id_text: &str, params: &str) -> bool {
        let task = text_at(params, "taskId").unwrap_or_default().into_owned();
        let Some(own) = self.own_tasks.iter().find(|own| own.id == task) else {
            self.awaited
                .insert(id, Awaited::Task(TaskQuestion { task, for_result: method == "tasks/result", own: false }));
            return false;
        };
        match method {
            "tasks/get" => self.wire.respond(id_text, "result", &own.state),
            "tasks/result" => self.wire.respond(id_text, "result", &own.result),
            _ => self.wire.refuse(id_text, INVALID_PARAMS, "the task has already completed"),
        }
        true
    }

    pub fn take_task_response(&mut self, question: &TaskQuestion, response: &Message) {
        let Some(index) = self.flight_of_task(&question.task) else { return };
        let state = response.result.map(|result| member(result, "task").unwrap_or(result));
        let status = state.and_then(|state| text_at(state, "status"));
        let unknown = |why| Some(Outcome::without_result(Ending::InDoubt, why));
        let outcome = match (state.and_then(outcome::of_task_state), status.as_deref()) {
            _ if question.for_result => Some(outcome::of_task_result(response)),
            (Some(outcome), _) => Some(outcome),
            _ if !question.own => None,
            (_, Some("completed")) => return self.ask_about_task(index, true),
            (_, Some("input_required")) if self.client_left || self.flights[index].abandoned => {
                unknown("its task waits for input, and the client had given up")
            }
            (_, None) => unknown("the server no longer knows its task"),
            _ => None,
        };
        match (outcome, &mut self.flights[index].stage) {
            (Some(outcome), _) => self.land(index, &outcome),
            (None, Stage::Task { poll_at, .. }) if question.own => *poll_at = Some(Instant::now() + POLL),
            _ => {}
        }
    }

    /// Asks about the tasks that the client may not be asking about any more.
    pub fn poll_tasks(&mut self) {
        for index in 0..self.flights.len() {
            let flight = &self.flights[index];
            let due = matches!(flight.stage, Stage::Task { poll_at: Some(at), .. } if at <= Instant::now());
            if due && (self.client_left || flight.needs_ticks()) {
                self.ask_about_task(index, false);
            }
        }
    }

    fn ask_about_task(&mut self, index: usize, for_result: bool) {
        let flight = &mut self.flights[index];
        let Stage::Task { id: task, poll_at } = &mut flight.stage else { return };
        *poll_at = None;
        let method = if for_result { "tasks/result" } else { "tasks/get" };
        let id =
            self.wire.ask_server(method, &json!({ "taskId": task }).to_string(), flight.call.protocol_meta.as_deref());
        self.awaited.insert(id, Awaited::Task(TaskQuestion { task: task.clone(), for_result, own: true }));
    }
}
