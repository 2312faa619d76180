//! Sorts the messages of both sides. Whatever does not bear on a tool call passes as it came.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ledger_client::Client;
use ledger_core::Json;
use ledger_core::json::tokens::elements;
use ledger_core::model::{Digest, Process};
use ledger_core::protocol::CallFinish;

use super::catalog::Catalog;
use super::delivered::{Acknowledgement, RecentResults, SlowResults};
use super::flight::Flight;
use super::hooked::HookCalls;
use super::jobs::Jobs;
use super::message::{Id, Message, ToolCall, given, id_of, text_at, with_member};
use super::outcome::Outcome;
use super::own_tools;
use super::tasks::{OwnTask, TaskRequest};
use super::wire::{INTERNAL_ERROR, INVALID_PARAMS, Wire, error_response};
use ledger_console::out;
use ledger_core::protocol::LedgerTool;

/// How long calls wait for the list of tools. Without it they count as writes.
const LISTING_LIMIT: Duration = Duration::from_secs(10);

/// A request, other than a call, whose response matters.
pub enum PendingRequest {
    ClientList { first_page: bool },
    OwnList,
    Task(TaskRequest),
}

/// A call with its retries, which all get one answer.
pub type Requests = Vec<ToolCall>;

pub struct Proxy {
    pub client: Arc<Client>,
    pub jobs: Jobs,
    pub wire: Wire,
    pub me: Process,
    /// The time of the event at hand.
    pub now: Instant,
    pub cancel_after: Duration,
    pub catalog: Catalog,
    pub hook_calls: HookCalls,
    pub client_name: String,
    pub client_left: bool,
    /// Calls that wait, in order, for the list of tools, and when it was asked for.
    pub unlisted: VecDeque<ToolCall>,
    listing_since: Option<Instant>,
    /// Calls that wait for another process to finish their first attempt, by identity.
    pub blocked: Vec<(Digest, Requests)>,
    pub flights: Vec<Flight>,
    pub recent_results: RecentResults,
    pub slow_results: SlowResults,
    pub acknowledgement: Acknowledgement,
    /// Outcomes that the ledger has failed to take so far.
    pub unrecorded: VecDeque<CallFinish>,
    pub own_tasks: VecDeque<OwnTask>,
    /// What the ledger said of the latest tasks that failed, by their ids.
    pub task_notices: VecDeque<(String, String)>,
    pub awaited: HashMap<Id, PendingRequest>,
    /// The server's requests that the client has not answered.
    server_requests: HashMap<Id, String>,
}

impl Proxy {
    pub fn new(client: Client, jobs: Jobs, me: Process, cancel_after: Duration, now: Instant) -> Self {
        Self {
            client: client.into(),
            jobs,
            wire: Wire::default(),
            me,
            now,
            cancel_after,
            catalog: Catalog::default(),
            hook_calls: HookCalls::default(),
            client_name: String::new(),
            client_left: false,
            unlisted: VecDeque::new(),
            listing_since: None,
            blocked: Vec::new(),
            flights: Vec::new(),
            recent_results: RecentResults::default(),
            slow_results: SlowResults::default(),
            acknowledgement: Acknowledgement::default(),
            unrecorded: VecDeque::new(),
            own_tasks: VecDeque::new(),
            task_notices: VecDeque::new(),
            awaited: HashMap::new(),
            server_requests: HashMap::new(),
        }
    }

    pub fn read_client_line(&mut self, line: &[u8], arrived: Instant) {
        let text = String::from_utf8_lossy(line);
        let text = text.trim_start_matches('\u{feff}');
        let Some(batch) = read_batch(text) else { return self.take_from_client(&Message::read(text, line), arrived) };
        let matters = |method: &str| {
            method.starts_with("tools/") || method.starts_with("tasks/") || method == "notifications/cancelled"
        };
        if !batch.iter().any(|message| message.method.as_deref().is_some_and(matters)) {
            batch.iter().for_each(|message| self.note_request(message, arrived));
            return self.wire.send_to_server(line);
        }
        self.wire
            .open_batch(batch.iter().filter(|message| message.method.is_some()).filter_map(Message::key).collect());
        batch.iter().for_each(|message| self.take_from_client(message, arrived));
    }

    /// A client that goes on has the results so far, whatever becomes of this process.
    fn note_request(&mut self, message: &Message, arrived: Instant) {
        if message.method.is_some() && message.id.is_some() && self.acknowledgement.is_given_by(arrived) {
            self.jobs.note_delivery(&self.client);
        }
    }

    fn take_from_client(&mut self, message: &Message, arrived: Instant) {
        self.note_request(message, arrived);
        let mut passes = true;
        match (message.method.as_deref(), message.key().zip(message.id)) {
            (Some("tools/call"), Some((id, id_text))) => {
                return match ToolCall::read(id, id_text, message, arrived) {
                    Ok(call) => self.enqueue(call),
                    Err(error) => self.wire.refuse(id_text, INVALID_PARAMS, &error.message),
                };
            }
            (Some("tools/call"), None) => {
                return out::say("dropped a tools/call with no id: its outcome could not be recorded");
            }
            (Some("tools/list"), Some((id, _))) => {
                self.awaited
                    .insert(id, PendingRequest::ClientList { first_page: given(message.params, "cursor").is_none() });
            }
            (Some(method @ ("tasks/get" | "tasks/result" | "tasks/cancel")), Some((id, id_text))) => {
                passes = !self.take_task_request(method, id, id_text, message.params);
            }
            (Some("initialize"), _) => {
                self.client_name = text_at(message.params, "clientInfo.name").unwrap_or_default().into_owned();
            }
            (Some("notifications/cancelled"), _) => passes = !self.cancel(message),
            (None, Some((id, _))) => _ = self.server_requests.remove(&id),
            _ => {}
        }
        if passes {
            self.wire.send_to_server(message.line);
        }
    }

    /// A client may call a tool that it has not listed, or not through this process.
    fn enqueue(&mut self, call: ToolCall) {
        let known = self.catalog.complete || self.catalog.lists(&call.tool) || self.own_tool(&call.tool).is_some();
        if self.listing_since.is_none() && known {
            return self.dispatch(vec![call]);
        }
        self.unlisted.push_back(call);
        if self.listing_since.is_none() {
            self.listing_since = Some(self.now);
            self.request_tools("{}");
        }
    }

    pub fn own_tool(&self, tool: &str) -> Option<LedgerTool> {
        tool.parse().ok().filter(|_| !self.catalog.lists(tool))
    }

    fn request_tools(&mut self, params: &str) {
        let meta = self.unlisted.front().and_then(|call| call.protocol_meta.as_deref());
        self.awaited.insert(self.wire.request_from_server("tools/list", params, meta), PendingRequest::OwnList);
    }

    fn end_listing(&mut self) {
        // With no call left to take the protocol's `_meta` from, a page may have been refused.
        self.catalog.complete = !self.unlisted.is_empty();
        self.listing_since = None;
        while let Some(call) = self.unlisted.pop_front() {
            self.dispatch(vec![call]);
        }
    }

    pub fn read_server_line(&mut self, line: &[u8]) {
        let text = String::from_utf8_lossy(line);
        let text = text.trim_start_matches('\u{feff}');
        if !line.ends_with(b"\n") && Json::parse(text).is_err() {
            return out::say("the server's last message was cut short");
        }
        let Some(batch) = read_batch(text) else { return self.take_from_server(&Message::read(text, line)) };
        let matters = |message: &Message| {
            message.method.is_some()
                || message.key().is_some_and(|id| self.awaited.contains_key(&id) || self.flight_of(id).is_some())
        };
        if batch.iter().any(matters) {
            batch.iter().for_each(|message| self.take_from_server(message));
        } else {
            self.wire.send_to_client(None, line);
        }
    }

    fn take_from_server(&mut self, message: &Message) {
        match (message.method.as_deref(), message.key().zip(message.id)) {
            (None, Some((id, _))) => return self.take_response(id, message),
            (Some(_), Some((id, id_text))) => {
                self.server_requests.insert(id, id_text.to_owned());
                if self.client_left {
                    return self.decline_server_requests();
                }
            }
            (Some("notifications/tools/list_changed"), _) => self.catalog = Catalog::default(),
            (Some("notifications/progress"), _) if self.redirect_progress(message) => return,
            _ => {}
        }
        self.wire.send_to_client(None, message.line);
    }

    fn take_response(&mut self, id: Id, response: &Message) {
        if let Some(flight) = self.flight_of(id) {
            return self.take_call_response(flight, response);
        }
        let page = response.result.unwrap_or_default();
        match self.awaited.remove(&id) {
            Some(PendingRequest::ClientList { first_page }) => {
                self.catalog.learn(page);
                if first_page && let Some(amended) = own_tools::added_to(response, &self.catalog) {
                    return self.wire.send_to_client(Some(id), amended.as_bytes());
                }
            }
            Some(PendingRequest::OwnList) => {
                self.catalog.learn(page);
                return match given(page, "nextCursor") {
                    _ if self.listing_since.is_none() => {}
                    Some(cursor) => self.request_tools(&with_member("{}", "cursor", cursor)),
                    None => self.end_listing(),
                };
            }
            Some(PendingRequest::Task(request)) => return self.take_task_response(id, request, response),
            None => {}
        }
        self.wire.send_to_client(Some(id), response.line);
    }

    /// The client gets the outcome's error in place of the server's response.
    pub fn take_failure(&mut self, id_text: &str, outcome: &Outcome) {
        let (Some(id), Err(error)) = (id_of(id_text), &outcome.value) else { return };
        let text = format!(r#"{{"jsonrpc":"2.0","id":{id_text},"error":{}}}"#, error.text().replace(['\r', '\n'], " "));
        let response = Message::read(&text, text.as_bytes());
        if let Some(index) = self.flight_of(id) {
            let abandoned = self.flights[index].abandoned;
            let notice = self.complete(index, outcome);
            if !abandoned {
                self.forward_response(id, &response, notice.as_deref());
            }
            return;
        }
        let was_listing = matches!(self.awaited.get(&id), Some(PendingRequest::OwnList));
        self.take_response(id, &response);
        // The next call asks again, or every read would count as a write from now on.
        self.catalog.complete &= !was_listing;
    }

    /// A tool that waits for a client which is gone would never finish.
    pub fn decline_server_requests(&mut self) {
        for (_, id) in self.server_requests.drain() {
            self.wire.send_to_server(error_response(&id, INTERNAL_ERROR, "the client is gone"));
        }
    }

    pub fn needs_ticks(&self) -> bool {
        self.listing_since.is_some()
            || !self.blocked.is_empty()
            || !self.unrecorded.is_empty()
            || self.flights.iter().any(Flight::needs_ticks)
    }

    /// Does what is due by now.
    pub fn tick(&mut self) {
        if self.listing_since.is_some_and(|since| self.now > since + LISTING_LIMIT) {
            self.end_listing();
        }
        _ = self.flush_finishes();
        for (_, requests) in std::mem::take(&mut self.blocked) {
            self.dispatch(requests);
        }
        self.pass_on_cancellations();
        self.poll_tasks();
    }
}

fn read_batch(text: &str) -> Option<Vec<Message<'_>>> {
    Some(elements(text)?.map(|element| Message::read(element, element.as_bytes())).collect())
}
