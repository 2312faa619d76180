//! Calls that the server is working on, from the request to the recorded outcome.

use std::time::{Duration, Instant};

use ledger_core::json::tokens::member;
use ledger_core::model::CallStatus;
use ledger_core::model::{Digest, Ending, Key};
use ledger_core::protocol::{CallFinish, CallGet, CallRelease};
use ledger_core::{Code, Result};

use super::jobs::Ask;
use super::message::{Id, Message, ToolCall, id_of, replace};
use super::outcome::{self, News, Outcome};
use super::proxy::{Askers, Proxy};
use super::wire::INTERNAL_ERROR;
use ledger_console::out;

/// Equal calls this close together were sent as two. No client times out so soon.
const TOGETHER: Duration = Duration::from_millis(250);

/// The attempt that the ledger has for a flight.
pub struct Record {
    pub run_id: String,
    pub key: Key,
    pub attempt: u32,
    /// A hook began it, and will finish it if the client gets the answer.
    pub by_hook: bool,
}

#[derive(PartialEq)]
pub enum Stage {
    Sent,
    /// The tool has asked for input, and gave that state.
    Paused(Option<String>),
    /// `poll_at` is absent while the proxy's own question is unanswered.
    Task {
        id: String,
        poll_at: Option<Instant>,
    },
}

pub struct Flight {
    pub call: ToolCall,
    pub identity: Digest,
    pub stage: Stage,
    /// Its retries.
    pub waiters: Askers,
    /// The client gave up on the request.
    pub abandoned: bool,
    /// Nothing more is expected of the server, though an answer is still recorded.
    pub told_to_stop: bool,
    pub record: Record,
    /// The ledger has it as in doubt, so its outcome will be a late one.
    doubted: bool,
    is_write: bool,
    /// The cancellation that the server has not been shown, and since when nobody has waited.
    withheld: Option<(Vec<u8>, Instant)>,
}

impl Flight {
    pub fn new(call: ToolCall, ask: &Ask, record: Record, waiters: Askers) -> Self {
        Self {
            call,
            identity: ask.identity,
            stage: Stage::Sent,
            waiters,
            abandoned: false,
            told_to_stop: false,
            record,
            doubted: false,
            is_write: ask.terms.effect().is_write(),
            withheld: None,
        }
    }

    /// Whether an equal call at that time would be a second one, and no retry.
    pub fn is_fresh(&self, at: Instant) -> bool {
        !self.abandoned && at.duration_since(self.call.arrived) < TOGETHER
    }

    pub fn is_retried_by(&self, call: &ToolCall, ask: &Ask) -> bool {
        self.identity == ask.identity && self.is_write && self.is_working() && !self.is_fresh(call.arrived)
    }

    pub fn is_working(&self) -> bool {
        !self.told_to_stop && !matches!(self.stage, Stage::Paused(_))
    }

    pub fn needs_ticks(&self) -> bool {
        self.withheld.is_some()
            || matches!(self.stage, Stage::Task { .. }) && (self.abandoned || !self.waiters.is_empty())
    }

    fn finish(&self, outcome: &Outcome) -> CallFinish {
        let (Ok(value) | Err(value)) = &outcome.value;
        let succeeded = outcome.ending == Ending::Succeeded;
        CallFinish {
            run_id: self.record.run_id.clone(),
            idempotency_key: Some(self.record.key),
            attempt: Some(self.record.attempt),
            // A tool that is told to stop reports an error, however far it had got.
            status: Some(if self.told_to_stop && !succeeded { Ending::InDoubt } else { outcome.ending }),
            result: succeeded.then(|| value.clone()),
            error: (!succeeded).then(|| value.clone()),
            ..CallFinish::default()
        }
    }

    /// Ends the wait for an answer, and returns the cancellation to pass on.
    fn stop(&mut self) -> Option<Vec<u8>> {
        self.told_to_stop = true;
        self.withheld.take().map(|(line, _)| line)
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
        match outcome::of_call(response) {
            News::Ended(outcome) => self.land(index, &outcome),
            News::InputRequired(state) if !abandoned && !self.client_left && flight.waiters.is_empty() => {
                flight.stage = Stage::Paused(state);
            }
            News::InputRequired(_) => self.give_back(index, "the tool asked for input, and the client had given up"),
            News::Task(id) => {
                (flight.stage, flight.withheld) = (Stage::Task { id, poll_at: Some(Instant::now()) }, None)
            }
        }
        if !abandoned {
            self.wire.send_to_client(Some(id), response.line);
        }
    }

    /// Records the outcome, and answers the retries that waited for it.
    pub fn land(&mut self, index: usize, outcome: &Outcome) {
        let flight = self.flights.remove(index);
        if !flight.record.by_hook || flight.abandoned || self.client_left {
            self.unrecorded.push(flight.finish(outcome));
            if flight.record.by_hook && flight.abandoned && flight.waiters.is_empty() {
                // Sent first, so that the outcome is a late one, which the hook knows that the model has not seen.
                self.unrecorded
                    .push(flight.finish(&Outcome::without_result(Ending::InDoubt, "the client gave up on it")));
            }
            _ = self.catch_up().inspect_err(out::complain);
        }
        if flight.is_write && outcome.ending == Ending::Succeeded && !flight.record.by_hook && !flight.doubted {
            self.crossed.note_answer(flight.call.id, flight.identity, flight.record.key);
        }
        match (&outcome.value, outcome.ending) {
            // The ledger now has a receipt that the client has not seen, so asking it gets the replay.
            (_, Ending::Succeeded) if flight.doubted => self.dispatch(flight.waiters),
            (Ok(result), ending) => {
                let notice = format!(
                    "replay: this call was already running, succeeded at {} and was not run again",
                    ledger_engine::clock::now().brief()
                );
                for call in &flight.waiters {
                    let replay = (ending == Ending::Succeeded).then(|| self.replay(call, result, &notice));
                    self.answer(call, replay.as_deref().unwrap_or(result.text()));
                }
            }
            (Err(error), _) => {
                flight.waiters.iter().for_each(|call| self.wire.respond(&call.id_text, "error", error.text()))
            }
        }
    }

    /// Sends the outcomes that are not on record yet. One that the ledger can never take is dropped.
    pub fn catch_up(&mut self) -> Result<()> {
        while let Some(finish) = self.unrecorded.last() {
            match self.client.call(finish.clone()) {
                Err(error) if matches!(error.code, Code::NotFound | Code::WrongStatus) => out::complain(&error),
                finished => _ = finished?,
            }
            self.unrecorded.pop();
        }
        Ok(())
    }

    /// Records that the client stopped waiting. Returns whether no person or model has settled the call yet.
    pub fn doubt(&mut self, index: usize, why: &str) -> bool {
        let flight = &mut self.flights[index];
        if flight.record.by_hook {
            return true;
        }
        let finished = self.client.call(flight.finish(&Outcome::without_result(Ending::InDoubt, why)));
        flight.doubted |= finished.is_ok();
        let Ok(call) = finished.inspect_err(out::complain) else { return true };
        // A probe or a rule may clear it to run again, not knowing that the server is still at it.
        let history =
            CallGet { idempotency_key: call.idempotency_key.to_string(), reveal: false, max_value_chars: Some(1) };
        call.status == CallStatus::InDoubt
            || !self.client.call(history).is_ok_and(|history| {
                history.call.decision.is_some_and(|last| last.rule == ledger_core::model::DecisionRule::Resolve)
            })
    }

    /// Ends an attempt in which the tool only asked for input.
    pub fn give_back(&mut self, index: usize, reason: &str) {
        let flight = self.flights.remove(index);
        if flight.doubted {
            self.unrecorded.push(flight.finish(&Outcome::without_result(Ending::Failed, reason)));
        } else if !flight.record.by_hook {
            let release = CallRelease {
                run_id: flight.record.run_id,
                idempotency_key: flight.record.key,
                reason: reason.to_owned(),
                abandoned: false,
            };
            _ = self.client.call(release).inspect_err(out::complain);
        }
        self.dispatch(flight.waiters);
    }

    /// Returns whether the server is to be spared the cancellation, at least for now.
    ///
    /// The SDKs' servers never answer a cancelled request, though its work may well go on. So a
    /// write's cancellation is held back: that is the only way to learn how it ends.
    pub fn cancel(&mut self, id: Id, line: &[u8]) -> bool {
        self.wire.stop_awaiting(id);
        if let Some(index) = self.flight_of(id).filter(|&index| !self.flights[index].abandoned) {
            self.doubt(index, "the client cancelled it");
            let flight = &mut self.flights[index];
            if !flight.is_write {
                self.flights.remove(index);
                return false;
            }
            (flight.abandoned, flight.withheld) = (true, Some((line.to_vec(), Instant::now())));
            self.pass_on_cancellations();
            return true;
        }
        self.crossed.note_cancellation(id);
        let waiting = |proxy: &Self| {
            let waiters = proxy.flights.iter().map(|flight| &flight.waiters);
            proxy.unlisted.len() + waiters.chain(&proxy.blocked).map(Vec::len).sum::<usize>()
        };
        let before = waiting(self);
        self.unlisted.retain(|call| call.id != id);
        let waiters = self.flights.iter_mut().map(|flight| &mut flight.waiters);
        waiters.chain(&mut self.blocked).for_each(|askers| askers.retain(|call| call.id != id));
        self.blocked.retain(|askers| !askers.is_empty());
        waiting(self) < before || self.flight_of(id).is_some()
    }

    /// Lets the server know of each cancellation that no retry has followed.
    pub fn pass_on_cancellations(&mut self) {
        for flight in &mut self.flights {
            match &mut flight.withheld {
                Some((_, since)) if !flight.waiters.is_empty() => *since = Instant::now(),
                Some((_, since)) if since.elapsed() >= self.cancel_after => {
                    flight.stop().into_iter().for_each(|line| self.wire.send_to_server(line));
                }
                _ => {}
            }
        }
    }

    /// Someone has decided what became of the call, so its retries wait no longer.
    pub fn stop_waiting_for(&mut self, index: usize) {
        let flight = &mut self.flights[index];
        flight.stop().into_iter().for_each(|line| self.wire.send_to_server(line));
        self.blocked.extend(Some(std::mem::take(&mut flight.waiters)).filter(|waiters| !waiters.is_empty()));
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
    pub fn stop_taking_calls(&mut self) {
        self.client_left = true;
        let waiters = self.flights.iter_mut().flat_map(|flight| std::mem::take(&mut flight.waiters));
        for call in waiters.chain(self.blocked.drain(..).flatten()) {
            self.wire.refuse(
                &call.id_text,
                INTERNAL_ERROR,
                "the proxy is shutting down; an earlier attempt is still running",
            );
        }
        let unlisted = self.unlisted.drain(..).collect();
        self.dispatch(unlisted);
        while let Some(paused) = self.flights.iter().position(|flight| matches!(flight.stage, Stage::Paused(_))) {
            self.give_back(paused, "the tool asked for input, and the client left");
        }
        self.decline_questions();
    }
}
