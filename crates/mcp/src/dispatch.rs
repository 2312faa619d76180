//! Decides what becomes of a call: it runs, joins its first attempt, replays or is held.

use std::sync::Arc;
use std::time::Instant;

use ledger_core::json::canonical;
use ledger_core::model::CallView;
use ledger_core::model::{CallStatus, Effect};
use ledger_core::protocol::{Begun, CallBegin, CallGet, CallRelease, HoldReason};
use ledger_core::{Code, Error, Json, Result};

use super::flight::{Flight, Record, Stage};
use super::jobs::{Ask, Route, exact_or_masked};
use super::message::{ToolCall, with_member};
use super::proxy::{Askers, Proxy};
use super::wire::INTERNAL_ERROR;
use super::{answer, own_tools};

/// With this many calls in flight that no hook began, there is none. Looking would read them all each time.
const UNHOOKED: usize = 32;

enum Course {
    Run(Box<Ask>, Record),
    /// It is the next round of that flight.
    Continue(usize),
    Join(usize),
    /// Another process is still at its first attempt.
    Wait,
    Answer(String),
}

impl Proxy {
    pub fn dispatch(&mut self, mut askers: Askers) {
        let Some(call) = askers.first() else { return };
        if self.client_left || ledger_console::signals::received().is_some() {
            let why = "the proxy is shutting down, and did not run this call";
            return askers.iter().for_each(|call| self.wire.refuse(&call.id_text, INTERNAL_ERROR, why));
        }
        let course = self.choose(call).unwrap_or_else(|error| {
            Course::Answer(match error.code {
                Code::ResultTooLarge => answer::fault("This call was not run again", &error),
                _ if self.is_own_tool(&call.tool) => answer::fault("The ledger refused", &error),
                _ => answer::fault("This call was not run, because the ledger could not record it", &error),
            })
        });
        match course {
            Course::Run(ask, record) => {
                let mut call = askers.remove(0);
                self.wire.send_to_server(std::mem::take(&mut call.line));
                self.flights.push(Flight::new(call, &ask, record, askers));
            }
            Course::Continue(flight) => {
                let mut call = askers.remove(0);
                self.wire.send_to_server(std::mem::take(&mut call.line));
                (self.flights[flight].call, self.flights[flight].stage) = (call, Stage::Sent);
                self.flights[flight].waiters.extend(askers);
            }
            Course::Join(flight) => self.flights[flight].waiters.extend(askers),
            Course::Wait => match self.blocked.iter().position(|others| self.are_twins(&others[0], call)) {
                Some(place) => self.blocked[place].extend(askers),
                None => self.blocked.push(askers),
            },
            Course::Answer(result) => askers.iter().for_each(|call| self.answer(call, &result)),
        }
    }

    fn ask(&self, call: &ToolCall) -> Result<Ask> {
        Ask::new(&self.client, call, self.catalog.effect(&call.tool))
    }

    fn are_twins(&self, one: &ToolCall, other: &ToolCall) -> bool {
        matches!((self.ask(one), self.ask(other)), (Ok(one), Ok(other)) if one.identity == other.identity)
    }

    fn choose(&mut self, call: &ToolCall) -> Result<Course> {
        let client = Arc::clone(&self.client);
        if self.is_own_tool(&call.tool) {
            return self.run_own_tool(call).map(|text| Course::Answer(answer::text(&text)));
        }
        let ask = self.ask(call)?;
        if let Some(paused) = self.paused_twin(call, &ask) {
            // An approval was for exactly the first round's arguments.
            if call.continues
                && canonical::digest(call.args.text()) == canonical::digest(self.flights[paused].call.args.text())
            {
                return Ok(Course::Continue(paused));
            }
            self.give_back(paused, "the tool asked for input, and the client started the call over");
        }
        let unhooked = self.flights.iter().filter(|flight| !flight.record.by_hook && flight.is_working());
        let hooked = (unhooked.count() < UNHOOKED).then(|| self.hooked.claim(&client, call)).flatten();
        while let Some(first) = self.flights.iter().position(|flight| flight.is_retried_by(call, &ask)) {
            if self.doubt(first, "the client asked again before it had an answer") {
                return Ok(Course::Join(first));
            }
            self.stop_waiting_for(first);
        }
        if let Some(other) = self.flight_of(call.id) {
            if !self.flights[other].told_to_stop {
                let why = format!("request id {} is still in use", call.id_text);
                return Err(Error::new(Code::InvalidRequest, why));
            }
            self.flights.remove(other);
        }
        if let Some(begun) = hooked {
            let record =
                Record { run_id: begun.run_id, key: begun.idempotency_key, attempt: begun.attempt, by_hook: true };
            return Ok(Course::Run(ask.into(), record));
        }
        // Until its outcome is on record, an earlier write would not be known for what it is.
        self.catch_up()?;
        if let Some(key) = self.crossed.missed(ask.identity) {
            let get = |reveal| client.call(CallGet { idempotency_key: key.to_string(), reveal, max_value_chars: None });
            let first = exact_or_masked(get)?.call;
            self.crossed.forget(ask.identity);
            if first.status == CallStatus::Succeeded {
                return Ok(self.defer_to(&first, call));
            }
        }
        self.begin(call, ask)
    }

    fn begin(&mut self, call: &ToolCall, ask: Ask) -> Result<Course> {
        let client = Arc::clone(&self.client);
        let mut resumed = false;
        loop {
            let run_id = match self.jobs.route(&client, call, &ask)? {
                Route::Run(run_id) => run_id,
                Route::Elsewhere(twin) => return Ok(self.defer_to(&twin, call)),
            };
            let begin = CallBegin {
                run_id: run_id.clone(),
                tool: call.tool.clone(),
                args: call.args.clone(),
                effect: ask.terms.effect,
                call_id: call.call_id.clone(),
                process: Some(self.me.clone()),
                ..CallBegin::default()
            };
            match client.call(begin) {
                Err(error) if error.code == Code::RunNotLive && !std::mem::replace(&mut resumed, true) => {
                    self.jobs.lose(&run_id)
                }
                // Of two clients that begin it at once, at least one sees the other now.
                Ok(Begun::Execute(ledger_core::protocol::Execution {
                    effect: Effect::Once, idempotency_key, ..
                })) if !matches!(self.jobs.route(&client, call, &ask), Ok(Route::Run(_))) => {
                    let reason = "not run: another client began the same call".to_owned();
                    return client
                        .call(CallRelease { run_id, idempotency_key, reason, abandoned: false })
                        .map(|_| Course::Wait);
                }
                begun => return Ok(self.follow(begun?, run_id, call, ask)),
            }
        }
    }

    fn follow(&self, begun: Begun, run_id: String, call: &ToolCall, ask: Ask) -> Course {
        Course::Answer(match begun {
            Begun::Execute(execution) => {
                let record =
                    Record { run_id, key: execution.idempotency_key, attempt: execution.attempt, by_hook: false };
                return Course::Run(ask.into(), record);
            }
            Begun::Hold(hold) if hold.reason == HoldReason::Running => return Course::Wait,
            Begun::Hold(hold) => answer::refusal(&hold.message),
            Begun::Replay(replay) if replay.status == CallStatus::Succeeded => {
                self.replay(call, &replay.result.unwrap_or_default(), &replay.notice.unwrap_or_default())
            }
            Begun::Replay(replay) => answer::refusal(&replay.notice.unwrap_or_default()),
        })
    }

    fn defer_to(&self, twin: &CallView, call: &ToolCall) -> Course {
        let when = twin.finished_at.unwrap_or_default().brief();
        let notice = format!("replay: this call already succeeded at {when} and was not run again");
        match twin.status {
            CallStatus::Running => Course::Wait,
            CallStatus::Succeeded if twin.cut => Course::Answer(answer::refusal(&notice)),
            CallStatus::Succeeded => {
                Course::Answer(self.replay(call, &twin.result.clone().unwrap_or_default(), &notice))
            }
            _ => {
                let args = ledger_core::render::mask::value(&twin.args);
                Course::Answer(answer::refusal(&self.client.audience.in_doubt(&CallView {
                    args,
                    decision: None,
                    ..twin.clone()
                })))
            }
        }
    }

    /// The flight that waits for input and that this call repeats; of several, the one whose state it returns.
    fn paused_twin(&self, call: &ToolCall, ask: &Ask) -> Option<usize> {
        let paused = self.flights.iter().enumerate().filter_map(|(index, flight)| match &flight.stage {
            Stage::Paused(state)
                if flight.identity == ask.identity && (call.continues || !flight.is_fresh(Instant::now())) =>
            {
                Some((*state != call.request_state, flight.call.call_id != call.call_id, index))
            }
            _ => None,
        });
        paused.min().map(|(.., index)| index)
    }

    fn run_own_tool(&mut self, call: &ToolCall) -> Result<String> {
        if call.tool == own_tools::PACKET {
            return own_tools::packet(&self.client, &mut self.jobs);
        }
        let decision = own_tools::resolve(&self.client, &self.jobs, &call.args)?;
        let (key, action) = (decision.idempotency_key, decision.action);
        if let Some(flight) = self.flights.iter().position(|flight| flight.record.key == key && flight.is_working()) {
            self.stop_waiting_for(flight);
        }
        Ok(format!("Recorded `{action}` for call {}, which is now {}.", key.short(), action.status()))
    }

    pub fn replay(&self, call: &ToolCall, receipt: &Json, notice: &str) -> String {
        let client = call.client_name().unwrap_or(self.client_name.as_str().into());
        answer::replay(receipt.text(), notice, self.catalog.output_schema(&call.tool), &client)
    }

    /// Gives a result that did not come from the server, in the form that this request calls for.
    pub fn answer(&mut self, call: &ToolCall, result: &str) {
        let result = match call.protocol_meta {
            Some(_) => with_member(result, "resultType", "\"complete\""),
            None if call.as_task => self.completed_task(result),
            None => result.to_owned(),
        };
        self.wire.respond(&call.id_text, "result", &result);
    }
}
