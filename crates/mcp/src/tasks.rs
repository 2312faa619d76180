//! Calls that the server turns into tasks, whose outcome comes in the answer to a later request.

use std::time::{Duration, Instant};

use ledger_core::json::tokens::member;
use serde_json::json;

use super::flight::Stage;
use super::message::{Id, Message, given, text_at, with_member};
use super::outcome::{self, Outcome};
use super::proxy::{PendingRequest, Proxy};
use super::wire::INVALID_PARAMS;

const POLL: Duration = Duration::from_millis(200);
const TASKS_KEPT: usize = 256;

pub struct TaskRequest {
    task: String,
    for_result: bool,
    /// The proxy asked, not the client.
    own: bool,
    /// The response that tells the client of the task's failure. It waits until that is on record.
    withheld: Option<(Id, String)>,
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
        self.own_tasks.truncate(TASKS_KEPT);
        json!({ "task": state }).to_string()
    }

    /// Returns whether the proxy has answered the request itself.
    pub fn take_task_request(&mut self, method: &str, id: Id, id_text: &str, params: &str) -> bool {
        let task = text_at(params, "taskId").unwrap_or_default().into_owned();
        let Some(own) = self.own_tasks.iter().find(|own| own.id == task) else {
            let request = TaskRequest { task, for_result: method == "tasks/result", own: false, withheld: None };
            self.awaited.insert(id, PendingRequest::Task(request));
            return false;
        };
        match method {
            "tasks/get" => self.wire.respond(id_text, "result", &own.state),
            "tasks/result" => self.wire.respond(id_text, "result", &own.result),
            _ => self.wire.refuse(id_text, INVALID_PARAMS, "the task has already completed"),
        }
        true
    }

    pub fn take_task_response(&mut self, id: Id, request: TaskRequest, response: &Message) {
        if let Some(index) = self.flight_of_task(&request.task) {
            let flight = &mut self.flights[index];
            let state = response.result.map(|result| member(result, "task").unwrap_or(result));
            let status = state.and_then(|state| text_at(state, "status"));
            let stated = state.and_then(|state| outcome::of_task_state(state, flight.call.protocol_meta.is_some()));
            let outcome = match (stated, status.as_deref()) {
                _ if request.for_result => Some(outcome::of_task_result(response)),
                (Some(outcome), _) => Some(outcome),
                (_, Some("completed" | "failed")) if request.own => return self.request_task(index, true, None),
                // A client need not ask for a failed task's result, which alone has the error.
                (_, Some("failed")) => return self.request_task(index, true, Some((id, response.text.to_owned()))),
                _ if !request.own => None,
                (_, Some("input_required")) if self.client_left || flight.abandoned => {
                    Some(Outcome::unanswered("its task waits for input, and the client had given up"))
                }
                (_, None) => Some(Outcome::unanswered("the server no longer knows its task")),
                _ => None,
            };
            match (outcome, &mut flight.stage) {
                (Some(outcome), _) => self.complete_task(index, &request.task, &outcome),
                (None, Stage::Task { poll_at, .. }) if request.own => *poll_at = Some(Instant::now() + POLL),
                _ => {}
            }
        }
        let has_ended = self.flight_of_task(&request.task).is_none();
        let notice = self
            .task_notices
            .iter()
            .find(|(task, _)| has_ended && *task == request.task)
            .map(|(_, notice)| notice.clone());
        if let Some((id, text)) = &request.withheld {
            self.forward_response(*id, &Message::read(text, text.as_bytes()), notice.as_deref());
        } else if !request.own {
            self.forward_response(id, response, notice.as_deref());
        }
    }

    fn complete_task(&mut self, index: usize, task: &str, outcome: &Outcome) {
        self.task_notices.retain(|(other, _)| other != task);
        if let Some(notice) = self.complete(index, outcome) {
            self.task_notices.push_front((task.to_owned(), notice));
            self.task_notices.truncate(TASKS_KEPT);
        }
    }

    /// Asks about the tasks that the client may not be asking about any more.
    pub fn poll_tasks(&mut self) {
        for index in 0..self.flights.len() {
            let flight = &self.flights[index];
            let due = matches!(flight.stage, Stage::Task { poll_at: Some(at), .. } if at <= Instant::now());
            if due && (self.client_left || flight.needs_ticks()) {
                self.request_task(index, false, None);
            }
        }
    }

    fn request_task(&mut self, index: usize, for_result: bool, withheld: Option<(Id, String)>) {
        let flight = &mut self.flights[index];
        let Stage::Task { id: task, poll_at } = &mut flight.stage else { return };
        *poll_at = None;
        let method = if for_result { "tasks/result" } else { "tasks/get" };
        let id = self.wire.request_from_server(
            method,
            &json!({ "taskId": task }).to_string(),
            flight.call.protocol_meta.as_deref(),
        );
        self.awaited
            .insert(id, PendingRequest::Task(TaskRequest { task: task.clone(), for_result, own: true, withheld }));
    }
}
