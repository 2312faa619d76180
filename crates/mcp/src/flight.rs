//! Calls that the server is working on, from the request to the recorded outcome.

use std::time::{Duration, Instant};

use ledger_core::json::tokens::member;
use ledger_core::model::{CallStatus, DecisionRule, Digest, Effect, Ending, Key, Observed};
use ledger_core::protocol::{CallFinish, CallGet, CallRelease, Found};
use ledger_core::render::messages::replay_notice;
use ledger_core::{Code, Result};

use super::catalog::Catalog;
use super::message::{Id, Message, ToolCall, id_of, replace};
use super::outcome::{self, CallResponse, Outcome};
use super::proxy::{Proxy, Requests};
use super::routing;
use super::tasks::Task;
use super::wire::{INTERNAL_ERROR, ToServer};
use ledger_console::out;

/// Equal calls this close together were sent as two. No client times out so soon.
const TOGETHER: Duration = Duration::from_millis(250);

/// The attempt that the ledger has for a flight.
#[derive(Clone, Default)]
pub struct Attempt {
    pub run_id: String,
    pub key: Key,
    pub downstream_key: Key,
    pub number: u32,
    /// A hook began it, and will finish it if the client gets the answer.
    pub by_hook: bool,
}

impl Attempt {
    pub fn finish(&self) -> CallFinish {
        CallFinish {
            run_id: self.run_id.clone(),
            idempotency_key: Some(self.key),
            attempt: Some(self.number),
            ..CallFinish::default()
        }
    }

    /// For a success that is on record, but that the client may not have.
    pub fn undelivered(&self) -> CallFinish {
        CallFinish { status: Some(Ending::Succeeded), delivered: Some(false), ..self.finish() }
    }
}

#[derive(PartialEq)]
pub enum Stage {
    Sent,
    /// The tool has asked for input, and gave that state.
    Paused(Option<String>),
    Task(Task),
}

pub struct Flight {
    pub call: ToolCall,
    pub identity: Digest,
    pub stage: Stage,
    /// Its retries.
    pub waiters: Requests,
    /// The client gave up on the request.
    pub abandoned: bool,
    /// Nothing more is expected of the server, though an answer is still recorded.
    pub told_to_stop: bool,
    pub attempt: Attempt,
    /// The ledger has it as in doubt, so its outcome will be a late one.
    in_doubt: bool,
    effect: Effect,
    /// The tool has `openWorldHint: false`.
    local: bool,
    /// The cancellation that the server has not been shown, and since when nobody has waited.
    pub withheld: Option<(Vec<u8>, Instant)>,
}

impl Flight {
    pub fn new(call: ToolCall, found: &Found, attempt: Attempt, local: bool, waiters: Requests) -> Self {
        Self {
            call,
            identity: found.identity,
            stage: Stage::Sent,
            waiters,
            abandoned: false,
            told_to_stop: false,
            attempt,
            in_doubt: false,
            effect: found.effect,
            local,
            withheld: None,
        }
    }

    /// Whether an equal call at that time would be a second one, and no retry.
    pub fn is_fresh(&self, at: Instant) -> bool {
        !self.abandoned && at.duration_since(self.call.arrived) < TOGETHER
    }

    pub fn is_retried_by(&self, call: &ToolCall, identity: Digest) -> bool {
        self.identity == identity && self.is_write() && self.is_awaited() && !self.is_fresh(call.arrived)
    }

    pub fn is_write(&self) -> bool {
        self.effect.is_write()
    }

    pub fn is_working(&self) -> bool {
        !self.told_to_stop && !matches!(self.stage, Stage::Paused(_))
    }

    /// It is working, and the server can be expected to say how it ends.
    pub fn is_awaited(&self) -> bool {
        self.is_working() && !self.is_out_of_sight()
    }

    fn is_out_of_sight(&self) -> bool {
        matches!(&self.stage, Stage::Task(task) if task.is_out_of_sight())
    }

    pub fn needs_ticks(&self) -> bool {
        self.withheld.is_some() || matches!(self.stage, Stage::Task(_)) && (self.abandoned || !self.waiters.is_empty())
    }

    /// The request for the server. A read needs no key, and passes as it came.
    pub fn take_request(&mut self, catalog: &Catalog) -> ToServer {
        let key = (self.effect != Effect::Read).then_some(self.attempt.downstream_key);
        let mut headers = routing::of_arguments(catalog.header_parameters(&self.call.tool), self.call.args.text());
        headers.extend(key.map(|key| ("idempotency-key".to_owned(), routing::encoded(&self.call.header_key(key)))));
        ToServer { line: self.call.take_line(key), headers, may_write: key.is_some() }
    }

    fn finish(&self, outcome: &Outcome) -> CallFinish {
        let (Ok(value) | Err(value)) = &outcome.value;
        let Some(seen) = outcome.observed.as_deref().cloned() else {
            return CallFinish {
                status: Some(Ending::Succeeded),
                result: Some(value.clone()),
                ..self.attempt.finish()
            };
        };
        // A tool that is told to stop reports an error, however far it had got.
        let observed = Observed { cancelled: seen.cancelled || self.told_to_stop, local: self.local, ..seen };
        CallFinish { observed: Some(observed), error: Some(value.clone()), ..self.attempt.finish() }
    }
}

impl Proxy {
    /// The flight that the response with this id would answer.
    pub fn flight_of(&self, id: Id) -> Option<usize> {
        self.flights.iter().position(|flight| flight.call.id == id && flight.stage == Stage::Sent)
    }

    pub fn take_call_response(&mut self, index: usize, response: &Message) {
        let flight = &mut self.flights[index];
        let (id, abandoned) = (flight.call.id, flight.abandoned);
        let mut notice = None;
        match outcome::of_call(response) {
            CallResponse::Ended(outcome) => notice = self.complete(index, &outcome),
            CallResponse::InputRequired(state) if !abandoned && !self.client_left && flight.waiters.is_empty() => {
                flight.stage = Stage::Paused(state);
            }
            CallResponse::InputRequired(_) => {
                self.release(index, "the tool asked for input, and the client had given up", false);
            }
            CallResponse::Task(id) => {
                flight.stage = Stage::Task(Task::new(id, response, self.now));
                flight.withheld = None;
                // The handle crossed the cancellation, so the client cannot cancel the task itself.
                if flight.told_to_stop {
                    self.cancel_task(index);
                }
            }
        }
        if !abandoned {
            self.forward_response(id, response, notice.as_deref());
        }
    }

    pub fn forward_response(&mut self, id: Id, response: &Message, notice: Option<&str>) {
        let amended = notice.map(|notice| outcome::with_notice(response.text, notice));
        self.wire.send_to_client(Some(id), amended.as_ref().map_or(response.line, |text| text.as_bytes()));
    }

    /// Records the outcome, and answers the retries that waited for it.
    /// Returns the ledger's notice, if a write failed but may have acted.
    pub fn complete(&mut self, index: usize, outcome: &Outcome) -> Option<String> {
        let flight = self.flights.remove(index);
        // A hook sees neither an error's code nor the tool's annotations. By its id, it finds the call finished.
        let knows_more = !outcome.is_success() && flight.call.call_id.is_some();
        let mut notice = None;
        if !flight.attempt.by_hook || flight.abandoned || self.client_left || knows_more {
            let delivered = match flight.waiters.is_empty() {
                true if flight.abandoned => Some(false),
                // The outcome is late for the ledger, but the client has just asked for it.
                true if flight.in_doubt && flight.is_out_of_sight() && !self.client_left => Some(true),
                _ => None,
            };
            if flight.is_write() {
                self.acknowledgement.expect();
            }
            notice = self.record(CallFinish { delivered, ..flight.finish(outcome) }).filter(|_| flight.is_write());
        }
        match (&outcome.value, outcome.is_success()) {
            // The ledger now has a receipt that the client has not seen, so asking it gets the replay.
            (_, true) if flight.in_doubt => self.dispatch(flight.waiters),
            (Ok(result), true) => {
                for call in &flight.waiters {
                    let notice = replay_notice(CallStatus::Succeeded, ledger_engine::clock::now());
                    self.respond(call, &self.replay(call, result, &notice));
                }
                if flight.is_write() && !flight.attempt.by_hook {
                    if flight.effect == Effect::Write && flight.stage == Stage::Sent {
                        self.slow_results.add(flight.identity, &flight.attempt, flight.call.arrived, self.now);
                    }
                    self.recent_results.add(flight.call.id, flight.attempt, self.now);
                }
            }
            (Ok(result), false) => {
                for call in &flight.waiters {
                    let amended = notice.as_ref().map(|notice| outcome::result_with_notice(result.text(), notice));
                    self.respond(call, amended.as_deref().unwrap_or(result.text()));
                }
            }
            (Err(error), _) => {
                for call in &flight.waiters {
                    let amended = notice.as_ref().map(|notice| outcome::error_with_notice(error.text(), notice));
                    self.wire.respond(&call.id_text, "error", amended.as_deref().unwrap_or(error.text()));
                }
            }
        }
        notice
    }

    /// Returns the finish's notice. If the ledger cannot take it now, it is sent again later.
    pub fn record(&mut self, finish: CallFinish) -> Option<String> {
        self.unrecorded.push_back(finish);
        self.flush_finishes().inspect_err(out::complain).ok().flatten()
    }

    /// Sends the finishes that are not on record yet, and returns the last one's notice.
    /// One that the ledger can never take is dropped.
    pub fn flush_finishes(&mut self) -> Result<Option<String>> {
        let mut notice = None;
        while let Some(finish) = self.unrecorded.front() {
            notice = match self.client.call(finish.clone()) {
                Err(error) if matches!(error.code, Code::NotFound | Code::WrongStatus) => {
                    out::complain(&error);
                    None
                }
                finished => finished?.notice,
            };
            self.unrecorded.pop_front();
        }
        Ok(notice)
    }

    /// Records that the client stopped waiting. Returns whether no person or model has settled the call yet.
    pub fn record_cancellation(&mut self, index: usize, why: &str) -> bool {
        let flight = &mut self.flights[index];
        if flight.attempt.by_hook {
            return true;
        }
        let finished = self.client.call(flight.finish(&Outcome::cancelled(why)));
        flight.in_doubt |= finished.is_ok();
        let Ok(call) = finished.inspect_err(out::complain) else { return true };
        // A probe or a rule may clear it to run again, not knowing that the server is still at it.
        let history =
            CallGet { idempotency_key: call.idempotency_key.to_string(), reveal: false, max_value_chars: Some(1) };
        call.status == CallStatus::InDoubt
            || !self
                .client
                .call(history)
                .is_ok_and(|history| history.call.decision.is_some_and(|last| last.rule == DecisionRule::Resolve))
    }

    /// Records that the server will not say how the call stands. It may still be at it, so the flight stays.
    pub fn record_doubt(&mut self, index: usize, outcome: &Outcome) -> Option<String> {
        self.free_waiters(index);
        let flight = &mut self.flights[index];
        flight.in_doubt = true;
        let (finish, is_write) = (flight.finish(outcome), flight.is_write());
        self.record(finish).filter(|_| is_write)
    }

    /// Ends an attempt in which the tool only asked for input. The call stays owed, unless it is `abandoned`.
    pub fn release(&mut self, index: usize, reason: &str, abandoned: bool) {
        let flight = self.flights.remove(index);
        if flight.in_doubt {
            self.record(flight.finish(&Outcome::paused(reason)));
        } else if !flight.attempt.by_hook {
            let Attempt { run_id, key, .. } = flight.attempt;
            let release = CallRelease { run_id, idempotency_key: key, reason: reason.to_owned(), abandoned };
            _ = self.client.call(release).inspect_err(out::complain);
        }
        self.dispatch(flight.waiters);
    }

    /// Reports an abandoned call's progress to its retry. Returns whether the message is dealt with.
    pub fn redirect_progress(&mut self, message: &Message) -> bool {
        let Some(token) = member(message.params, "progressToken") else { return false };
        let has_token = |call: &ToolCall| call.progress_token.as_deref().is_some_and(|own| id_of(own) == id_of(token));
        let Some(flight) =
            self.flights.iter().find(|flight| flight.abandoned && !flight.told_to_stop && has_token(&flight.call))
        else {
            return false;
        };
        for waiting in flight.waiters.iter().filter_map(|call| call.progress_token.as_deref()) {
            self.wire.send_to_client(None, replace(message.text, token, waiting).as_bytes());
        }
        true
    }

    /// Turns away whatever has not reached the server, and ends the attempts that wait for input.
    /// A client that left `in_order` wants those no more.
    pub fn stop_taking_calls(&mut self, in_order: bool) {
        self.client_left = true;
        let waiters = self.flights.iter_mut().flat_map(|flight| std::mem::take(&mut flight.waiters));
        for call in waiters.chain(self.blocked.drain(..).flat_map(|(_, requests)| requests)) {
            self.wire.refuse(
                &call.id_text,
                INTERNAL_ERROR,
                "the proxy is shutting down; an earlier attempt is still running",
            );
        }
        let unlisted = self.unlisted.drain(..).collect();
        self.dispatch(unlisted);
        while let Some(paused) = self.flights.iter().position(|flight| matches!(flight.stage, Stage::Paused(_))) {
            self.release(paused, "the tool asked for input, and the client left", in_order);
        }
        self.decline_server_requests();
    }
}
