//! Decides what becomes of a call: it runs, joins its first attempt, replays or is held.

use std::sync::Arc;

use ledger_core::json::canonical;
use ledger_core::model::{CallStatus, Digest, Effect};
use ledger_core::protocol::{Begun, CallBegin, CallRelease, Found, HoldReason, LedgerTool};
use ledger_core::render::mask;
use ledger_core::{Code, Error, Json, Result};

use super::flight::{Attempt, Flight, Stage};
use super::jobs::{self, Route};
use super::message::{ToolCall, with_member};
use super::proxy::{Proxy, Requests};
use super::wire::INTERNAL_ERROR;
use super::{own_tools, tool_result};

/// With this many calls in flight that no hook began, there is none. Looking would read them all each time.
const UNHOOKED: usize = 32;

enum Disposition {
    Run(Box<Found>, Attempt),
    /// It is the next round of that flight.
    Continue(usize),
    Join(usize),
    /// Another process is still at its first attempt. It holds the call's identity.
    Wait(Digest),
    Respond(String),
}

impl Proxy {
    pub fn dispatch(&mut self, mut requests: Requests) {
        let Some(call) = requests.first() else { return };
        if self.client_left {
            let why = "the proxy is shutting down, and did not run this call";
            return requests.iter().for_each(|call| self.wire.refuse(&call.id_text, INTERNAL_ERROR, why));
        }
        let disposition = self.choose(call).unwrap_or_else(|error| {
            Disposition::Respond(match error.code {
                Code::KeyConflict => tool_result::refusal(&mask::text(&error.to_string())),
                Code::ResultTooLarge => tool_result::fault("This call was not run again", &error),
                _ if self.own_tool(&call.tool).is_some() => tool_result::fault("The ledger refused", &error),
                _ => tool_result::fault("This call was not run, because the ledger could not record it", &error),
            })
        });
        match disposition {
            Disposition::Run(found, attempt) => {
                let call = requests.remove(0);
                let local = self.catalog.is_local(&call.tool);
                let mut flight = Flight::new(call, &found, attempt, local, requests);
                self.wire.send(flight.take_request(&self.catalog));
                self.flights.push(flight);
            }
            Disposition::Continue(index) => {
                let flight = &mut self.flights[index];
                flight.call = requests.remove(0);
                flight.stage = Stage::Sent;
                flight.waiters.extend(requests);
                self.wire.send(flight.take_request(&self.catalog));
            }
            Disposition::Join(flight) => self.flights[flight].waiters.extend(requests),
            Disposition::Wait(identity) => match self.blocked.iter_mut().find(|(other, _)| *other == identity) {
                Some((_, others)) => others.extend(requests),
                None => self.blocked.push((identity, requests)),
            },
            Disposition::Respond(result) => {
                self.acknowledgement.expect();
                for call in &requests {
                    self.respond(call, &result);
                }
            }
        }
    }

    fn choose(&mut self, call: &ToolCall) -> Result<Disposition> {
        let client = Arc::clone(&self.client);
        if let Some(name) = self.own_tool(&call.tool) {
            return self.run_own_tool(name, call).map(|text| Disposition::Respond(tool_result::text(&text)));
        }
        let found = jobs::identify(&client, call, self.catalog.effect(&call.tool))?;
        if let Some(paused) = self.paused_twin(call, found.identity) {
            // An approval was for exactly the first round's arguments.
            if call.continues
                && canonical::digest(call.args.text()) == canonical::digest(self.flights[paused].call.args.text())
            {
                return Ok(Disposition::Continue(paused));
            }
            self.release(paused, "the tool asked for input, and the client started the call over", false);
        }
        let unhooked = self.flights.iter().filter(|flight| !flight.attempt.by_hook && flight.is_working());
        let hooked = (unhooked.count() < UNHOOKED).then(|| self.hook_calls.claim(&client, call)).flatten();
        while let Some(first) = self.flights.iter().position(|flight| flight.is_retried_by(call, found.identity)) {
            if self.record_cancellation(first, "the client asked again before it had an answer") {
                return Ok(Disposition::Join(first));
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
            let attempt = Attempt {
                run_id: begun.run_id,
                key: begun.idempotency_key,
                downstream_key: begun.downstream_key,
                number: begun.attempt,
                by_hook: true,
            };
            return Ok(Disposition::Run(found.into(), attempt));
        }
        let client_name = call.client_name().unwrap_or(self.client_name.as_str().into());
        let first = self.slow_results.retried_by(call, found.identity, &client_name);
        self.unrecorded.extend(first.as_ref().map(Attempt::undelivered));
        // Until its outcome is on record, an earlier write would not be known for what it is.
        self.flush_finishes()?;
        Ok(match self.begin(call, found)? {
            // It is a guess, and a program that means the repeat would take a replay for its success.
            Disposition::Respond(replay) if first.is_some() => Disposition::Respond(tool_result::as_error(&replay)),
            disposition => disposition,
        })
    }

    fn begin(&mut self, call: &ToolCall, found: Found) -> Result<Disposition> {
        let client = Arc::clone(&self.client);
        let mut resumed = false;
        loop {
            let run_id = match self.jobs.route(&client, call, found.effect)? {
                Route::Run(run_id) => run_id,
                Route::Elsewhere(verdict) => return Ok(self.follow(verdict, String::new(), call, found)),
            };
            let begin = CallBegin {
                run_id: run_id.clone(),
                tool: call.tool.clone(),
                args: call.args.clone(),
                effect: Some(found.effect),
                call_id: call.call_id.clone(),
                process: Some(self.me.clone()),
                ..CallBegin::default()
            };
            match client.call_with(begin, self.jobs.context(), None) {
                Err(error) if error.code == Code::RunNotLive && !std::mem::replace(&mut resumed, true) => {
                    self.jobs.lose(&run_id)
                }
                // Of two clients that begin it at once, at least one sees the other now.
                Ok(Begun::Execute(execution))
                    if execution.effect == Effect::Once && self.jobs.has_rival(&client, call).unwrap_or(true) =>
                {
                    let reason = "not run: another client began the same call".to_owned();
                    let idempotency_key = execution.idempotency_key;
                    client.call(CallRelease { run_id, idempotency_key, reason, abandoned: true })?;
                    return Ok(Disposition::Wait(found.identity));
                }
                begun => return Ok(self.follow(begun?, run_id, call, found)),
            }
        }
    }

    fn follow(&self, verdict: Begun, run_id: String, call: &ToolCall, found: Found) -> Disposition {
        Disposition::Respond(match verdict {
            Begun::Execute(execution) => {
                let attempt = Attempt {
                    run_id,
                    key: execution.idempotency_key,
                    downstream_key: execution.downstream_key,
                    number: execution.attempt,
                    by_hook: false,
                };
                return Disposition::Run(found.into(), attempt);
            }
            Begun::Hold(hold) if hold.reason == HoldReason::Running => return Disposition::Wait(found.identity),
            Begun::Hold(hold) => tool_result::refusal(&hold.message),
            Begun::Replay(replay) if replay.status == CallStatus::Succeeded && !replay.other_credentials => {
                self.replay(call, &replay.result.unwrap_or_default(), &replay.notice.unwrap_or_default())
            }
            Begun::Replay(replay) => tool_result::refusal(&replay.notice.unwrap_or_default()),
        })
    }

    /// The flight that waits for input and that this call repeats; of several, the one whose state it returns.
    fn paused_twin(&self, call: &ToolCall, identity: Digest) -> Option<usize> {
        let paused = self.flights.iter().enumerate().filter_map(|(index, flight)| match &flight.stage {
            Stage::Paused(state) if flight.identity == identity && (call.continues || !flight.is_fresh(self.now)) => {
                Some((*state != call.request_state, flight.call.call_id != call.call_id, index))
            }
            _ => None,
        });
        paused.min().map(|(.., index)| index)
    }

    fn run_own_tool(&mut self, name: LedgerTool, call: &ToolCall) -> Result<String> {
        let answer = own_tools::answer(&self.client, &mut self.jobs, name, call)?;
        let decided = answer.decision.map(|decision| decision.idempotency_key);
        if let Some(flight) =
            self.flights.iter().position(|flight| Some(flight.attempt.key) == decided && flight.is_working())
        {
            self.stop_waiting_for(flight);
        }
        Ok(answer.text)
    }

    pub fn replay(&self, call: &ToolCall, receipt: &Json, notice: &str) -> String {
        let client = call.client_name().unwrap_or(self.client_name.as_str().into());
        tool_result::replay(receipt.text(), notice, self.catalog.output_schema(&call.tool), &client)
    }

    /// Gives a result that did not come from the server, in the form that this request calls for.
    pub fn respond(&mut self, call: &ToolCall, result: &str) {
        let result = match call.protocol_meta {
            Some(_) => with_member(result, "resultType", "\"complete\""),
            None if call.as_task => self.completed_task(result),
            None => result.to_owned(),
        };
        self.wire.respond(&call.id_text, "result", &result);
    }
}
