//! Calls that the server turns into tasks, whose outcome comes in the answer to a later request.

use std::time::{Duration, Instant};

use ledger_core::json::tokens::member;
use serde_json::json;

use super::flight::Stage;
use super::message::{Id, Message, given, text_at, with_member};
use super::outcome::{self, Outcome};
use super::proxy::{PendingRequest, Proxy};
use super::wire::INVALID_PARAMS;

/// For a task that names no interval.
const POLL: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// After so many refused polls in a row the call is in doubt, though the polls go on.
const REFUSALS: u32 = 3;
const TASKS_KEPT: usize = 256;

#[derive(PartialEq)]
pub struct Task {
    id: String,
    /// Absent while the proxy's own request is unanswered.
    poll_at: Option<Instant>,
    interval: Duration,
    refusals: u32,
    /// The server has said that it completed or failed.
    has_ended: bool,
}

fn state_in<'a>(response: &Message<'a>) -> Option<&'a str> {
    response.result.map(|result| member(result, "task").unwrap_or(result))
}

impl Task {
    pub fn new(id: String, handle: &Message, now: Instant) -> Self {
        let mut task = Self { id, poll_at: None, interval: POLL, refusals: 0, has_ended: false };
        task.learn(state_in(handle).unwrap_or_default());
        task.schedule(now);
        task
    }

    pub fn is_out_of_sight(&self) -> bool {
        self.refusals >= REFUSALS
    }

    fn learn(&mut self, state: &str) {
        let asked = ["pollIntervalMs", "pollInterval"].iter().find_map(|name| member(state, name)?.parse::<f64>().ok());
        self.interval = asked.map_or(self.interval, |ms| Duration::from_millis((ms.ceil() as u32).into()));
        self.has_ended |= matches!(text_at(state, "status").as_deref(), Some("completed" | "failed"));
    }

    fn schedule(&mut self, now: Instant) {
        let backoff = match self.refusals {
            0 => Duration::ZERO,
            refusals => (self.interval.max(POLL) * (1 << refusals.min(8))).min(LONGEST_BACKOFF),
        };
        self.poll_at = Some(now + self.interval.max(backoff));
    }
}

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
        self.flights.iter().position(|flight| matches!(&flight.stage, Stage::Task(own) if own.id == task))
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
        if let Some(index) = self.flight_of_task(&request.task)
            && self.follow_task(index, &request, response)
        {
            // A client need not ask for a failed task's result, which alone has the error.
            return self.request_task(index, "tasks/result", (!request.own).then(|| (id, response.text.to_owned())));
        }
        let tells_of_failure = response.error.is_some() || self.flight_of_task(&request.task).is_none();
        let notice = self
            .task_notices
            .iter()
            .find(|(task, _)| tells_of_failure && *task == request.task)
            .map(|(_, notice)| notice.clone());
        if let Some((id, text)) = &request.withheld {
            self.forward_response(*id, &Message::read(text, text.as_bytes()), notice.as_deref());
        } else if !request.own {
            self.forward_response(id, response, notice.as_deref());
        }
    }

    /// Records what the response shows. Returns whether the task's result must be fetched.
    fn follow_task(&mut self, index: usize, request: &TaskRequest, response: &Message) -> bool {
        let flight = &mut self.flights[index];
        let Stage::Task(task) = &mut flight.stage else { return false };
        let state = state_in(response).filter(|_| !request.for_result).unwrap_or_default();
        task.learn(state);
        let status = text_at(state, "status");
        let mut doubt = None;
        let outcome = match (outcome::of_task_state(state, flight.call.protocol_meta.is_some()), status.as_deref()) {
            _ if request.for_result && (task.has_ended || response.error.is_none()) => {
                Some(outcome::of_task_result(response))
            }
            // The error may be the task's own, or only a refusal to say.
            _ if request.for_result => {
                task.refusals = task.refusals.max(REFUSALS);
                doubt = Some(outcome::of_task_result(response));
                None
            }
            (Some(outcome), _) => Some(outcome),
            (_, Some("completed")) if request.own => return true,
            (_, Some("failed")) => return true,
            (_, Some("input_required")) if request.own && (self.client_left || flight.abandoned) => {
                Some(Outcome::unanswered("its task waits for input, and the client had given up"))
            }
            (_, None) if request.own => {
                task.refusals += 1;
                doubt =
                    (task.refusals == REFUSALS).then(|| Outcome::unanswered("the server will not say how it stands"));
                None
            }
            (_, Some(_)) if !task.is_out_of_sight() => {
                task.refusals = 0;
                None
            }
            _ => None,
        };
        if request.own || task.poll_at.is_some() {
            task.schedule(self.now);
        }
        let notice = match (outcome, doubt) {
            (Some(outcome), _) => self.complete(index, &outcome),
            (_, Some(doubt)) => self.record_doubt(index, &doubt),
            _ => return false,
        };
        self.task_notices.retain(|(other, _)| *other != request.task);
        if let Some(notice) = notice {
            self.task_notices.push_front((request.task.clone(), notice));
            self.task_notices.truncate(TASKS_KEPT);
        }
        false
    }

    pub fn cancel_task(&mut self, index: usize) {
        self.request_task(index, "tasks/cancel", None);
    }

    /// Asks about the tasks that the client may not be asking about any more.
    pub fn poll_tasks(&mut self) {
        for index in 0..self.flights.len() {
            let flight = &self.flights[index];
            let due = matches!(flight.stage, Stage::Task(Task { poll_at: Some(at), .. }) if at <= self.now);
            if due && (self.client_left || flight.needs_ticks()) {
                self.request_task(index, "tasks/get", None);
            }
        }
    }

    fn request_task(&mut self, index: usize, method: &str, withheld: Option<(Id, String)>) {
        let flight = &mut self.flights[index];
        let Stage::Task(task) = &mut flight.stage else { return };
        task.poll_at = None;
        let params = json!({ "taskId": task.id }).to_string();
        let id = self.wire.request_from_server(method, &params, flight.call.protocol_meta.as_deref());
        let request = TaskRequest { task: task.id.clone(), for_result: method == "tasks/result", own: true, withheld };
        self.awaited.insert(id, PendingRequest::Task(request));
    }
}
