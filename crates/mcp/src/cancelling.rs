//! What a client's cancellation does: a person's stops a write, and a timeout's lets it finish for the retry.

use ledger_core::json::tokens::member;
use ledger_core::rules::cancellation::is_timeout;

use super::flight::{Flight, Stage};
use super::message::{Id, Message, id_of, text_at};
use super::proxy::Proxy;
use super::wire::INTERNAL_ERROR;

impl Proxy {
    /// Returns whether the proxy has dealt with the cancellation, so that it is not to be passed on as it is.
    ///
    /// The SDKs' servers never answer a cancelled request, though its work may well go on. So after
    /// a timeout a write's cancellation is held back: that is the only way to learn how it ends.
    pub fn cancel(&mut self, cancellation: &Message) -> bool {
        let Some(id) = member(cancellation.params, "requestId").and_then(id_of) else { return false };
        let by_person = !text_at(cancellation.params, "reason").is_some_and(|reason| is_timeout(&reason));
        if !by_person {
            self.slow_results.patience = std::time::Duration::MAX;
        }
        self.wire.stop_awaiting(id);
        if let Some(index) = self.flight_of(id).filter(|&index| !self.flights[index].abandoned) {
            self.record_cancellation(index, "the client cancelled it");
            let flight = &mut self.flights[index];
            if !flight.is_write() {
                self.flights.remove(index);
                return false;
            }
            flight.abandoned = true;
            flight.withheld = Some((cancellation.line.to_vec(), self.now));
            if by_person {
                self.stop_waiting_for(index);
            }
            self.pass_on_cancellations();
            return true;
        }
        // The result was already on its way, and the client will throw it away.
        if let Some(attempt) = self.recent_results.take(id, self.now) {
            self.record(attempt.undelivered());
        }
        let was_for = |flight: &Flight| match &flight.waiters[..] {
            [] => flight.abandoned && flight.call.id == id,
            [retry] => retry.id == id,
            _ => false,
        };
        let unwanted = self.flights.iter().position(|flight| by_person && flight.is_working() && was_for(flight));
        let was_waiting = self.forget_waiting(id);
        if let Some(index) = unwanted {
            self.stop_first_attempt(index);
        }
        was_waiting || self.flight_of(id).is_some()
    }

    /// Returns whether the request was one that had not reached the server.
    fn forget_waiting(&mut self, id: Id) -> bool {
        let mut found = self.unlisted.iter().any(|call| call.id == id);
        self.unlisted.retain(|call| call.id != id);
        let waiters = self.flights.iter_mut().map(|flight| &mut flight.waiters);
        for requests in waiters.chain(self.blocked.iter_mut().map(|(_, requests)| requests)) {
            found |= requests.extract_if(.., |call| call.id == id).count() > 0;
        }
        self.blocked.retain(|(_, requests)| !requests.is_empty());
        found
    }

    /// A person has cancelled the retry, and means the write that it was waiting for.
    fn stop_first_attempt(&mut self, index: usize) {
        let flight = &mut self.flights[index];
        match (&flight.stage, flight.abandoned) {
            // The client has its handle, and can cancel it by that.
            (Stage::Task(_), false) => return,
            (Stage::Task(_), true) => self.cancel_task(index),
            (_, false) => {
                let id = &flight.call.id_text;
                let line =
                    format!(r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{{"requestId":{id}}}}}"#);
                self.wire.refuse(id, INTERNAL_ERROR, "its retry was cancelled; it may have taken effect");
                flight.abandoned = true;
                flight.withheld = Some((line.into(), self.now));
            }
            (_, true) => {}
        }
        self.stop_waiting_for(index);
    }

    /// Lets the server know of each timeout that no retry has followed.
    pub fn pass_on_cancellations(&mut self) {
        for index in 0..self.flights.len() {
            let flight = &mut self.flights[index];
            match &mut flight.withheld {
                Some((_, since)) if !flight.waiters.is_empty() => *since = self.now,
                Some((_, since)) if self.now >= *since + self.cancel_after => self.stop_waiting_for(index),
                _ => {}
            }
        }
    }

    /// Passes on the cancellation, if one is held back. The call's retries are decided anew.
    pub fn stop_waiting_for(&mut self, index: usize) {
        let flight = &mut self.flights[index];
        flight.told_to_stop = true;
        if let Some((line, _)) = flight.withheld.take() {
            self.wire.send_to_server(line);
        }
        self.free_waiters(index);
    }

    pub fn free_waiters(&mut self, index: usize) {
        let flight = &mut self.flights[index];
        if !flight.waiters.is_empty() {
            self.blocked.push((flight.identity, std::mem::take(&mut flight.waiters)));
        }
    }
}
