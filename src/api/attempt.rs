//! The steps of one call, which blocking and async tools share: begin, then finish or replay.

use std::ops::Deref;
use std::sync::atomic::Ordering;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tracing::Span;
use tracing::field::display;

use super::errors::message_of;
use super::{CallError, Executing, Receipt, Run, ToolError};
use ledger_core::model::{CallStatus, Effect, Ending, Key, Observed};
use ledger_core::protocol::{Begun, CallBegin, CallFinish, Finished, Replay};
use ledger_core::{Json, Result};

/// How long a diverged call waits for other threads to ask for the older calls.
const LAPSE_WAIT_MS: u32 = 2000;
/// The same, when no other call is in flight yet.
const LONE_LAPSE_WAIT_MS: u32 = 200;

/// What is left to do for a call that is not held.
pub enum Step<R: Deref<Target = Run>> {
    Execute(Attempt<R>),
    Replay(Box<Replay>),
}

/// Asks the ledger whether the tool may run. This blocks.
pub fn begin<R: Deref<Target = Run>>(run: R, mut request: CallBegin, span: &Span) -> Result<Step<R>, CallError> {
    let is_alone = run.in_flight.fetch_add(1, Ordering::Relaxed) == 0;
    let run = InFlight(run);
    request.wait_ms = if is_alone { LONE_LAPSE_WAIT_MS } else { LAPSE_WAIT_MS };
    let begun = run.0.ledger.request(request)?;
    let key = begun.idempotency_key();
    span.record("key", display(key)).record("verdict", begun.verdict());
    match begun {
        Begun::Execute(execution) => {
            let number = execution.attempt;
            let call = Executing {
                idempotency_key: key,
                downstream_key: execution.downstream_key,
                attempt: number,
                external_id: None,
                cost_usd: None,
            };
            Ok(Step::Execute(Attempt {
                run,
                key,
                number,
                is_write: execution.effect != Effect::Read,
                call,
                stage: Stage::NotStarted,
            }))
        }
        Begun::Replay(replay) => Ok(Step::Replay(Box::new(replay))),
        Begun::Hold(hold) => Err(CallError::Held { key, reason: hold.reason, message: hold.message }),
    }
}

/// Takes its call off the run's count when it is dropped.
struct InFlight<R: Deref<Target = Run>>(R);

impl<R: Deref<Target = Run>> Drop for InFlight<R> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A call that is cleared to execute. Dropped before its finish, it records how far it got, which blocks.
pub struct Attempt<R: Deref<Target = Run>> {
    run: InFlight<R>,
    key: Key,
    number: u32,
    #[cfg_attr(not(feature = "async"), expect(dead_code))]
    pub is_write: bool,
    call: Executing,
    stage: Stage,
}

enum Stage {
    NotStarted,
    Started,
    Reported,
}

impl<R: Deref<Target = Run>> Attempt<R> {
    /// From here on, the tool may have taken effect.
    pub fn start(&mut self) -> &mut Executing {
        self.stage = Stage::Started;
        &mut self.call
    }

    /// Records a [`report`]. This blocks.
    pub fn finish(&mut self, report: CallFinish) -> Result<Finished> {
        self.stage = Stage::Reported;
        self.run.0.ledger.request(CallFinish {
            run_id: self.run.0.id().to_owned(),
            idempotency_key: Some(self.key),
            attempt: Some(self.number),
            external_id: self.call.external_id.take(),
            cost_usd: self.call.cost_usd.filter(|cost| cost.is_finite()),
            ..report
        })
    }
}

impl<R: Deref<Target = Run>> Drop for Attempt<R> {
    fn drop(&mut self) {
        let message = match self.stage {
            Stage::Reported => return,
            Stage::NotStarted => return self.run.0.release(self.key),
            Stage::Started if std::thread::panicking() => "the tool panicked",
            Stage::Started => "the tool's future was dropped, or it panicked",
        };
        // If this fails, the call stays running, and is in doubt once its run is over.
        _ = self.finish(report_of(Observed { cancelled: true, text: message.to_owned(), ..Observed::default() }));
    }
}

/// What the ledger is told about a tool's outcome.
pub fn report<T: Serialize>(outcome: &Result<T, ToolError>) -> CallFinish {
    match outcome.as_ref().map(Json::of) {
        Ok(Ok(result)) => CallFinish { status: Some(Ending::Succeeded), result: Some(result), ..CallFinish::default() },
        // A result with no JSON form does not undo the success.
        Ok(Err(fault)) => CallFinish {
            status: Some(Ending::Succeeded),
            error: Some(error_json(&fault.message)),
            ..CallFinish::default()
        },
        Err(fault) => report_of(*fault.seen.clone()),
    }
}

fn report_of(seen: Observed) -> CallFinish {
    CallFinish { error: Some(error_json(&seen.text)), observed: Some(seen), ..CallFinish::default() }
}

fn error_json(message: &str) -> Json {
    json!({ "message": message }).into()
}

/// What the caller gets for a tool that has just run.
pub fn executed<T>(outcome: Result<T, ToolError>, finished: &Finished) -> Result<Receipt<T>, CallError> {
    let key = finished.idempotency_key;
    match outcome {
        Ok(value) => Ok(Receipt { value, key, replay_of: None, differs: Vec::new() }),
        Err(ToolError { seen, source }) if finished.status == CallStatus::Failed && !finished.unproven => {
            Err(CallError::Failed { key, error: error_json(&seen.text), replayed: None, source })
        }
        Err(ToolError { seen, source }) => Err(CallError::InDoubt { key, message: seen.text, source }),
    }
}

/// What the caller gets for a tool that ran earlier.
pub fn replay<T: DeserializeOwned>(replay: Replay) -> Result<Receipt<T>, CallError> {
    let key = replay.idempotency_key;
    if replay.unproven {
        // The same variant as when it ran, so that the caller takes the same branch.
        let message = message_of(&replay.error.unwrap_or_default()).into_owned();
        return Err(CallError::InDoubt { key, message, source: None });
    }
    if replay.status == CallStatus::Failed {
        return Err(CallError::Failed {
            key,
            error: replay.error.unwrap_or_default(),
            replayed: replay.notice,
            source: None,
        });
    }
    if let (Some(fault), CallStatus::Succeeded) = (&replay.error, replay.status) {
        return Err(ledger_core::Error::invalid(format!(
            "call {} succeeded, but its result was not stored: {fault:?}",
            key.short()
        ))
        .into());
    }
    match replay.result.unwrap_or_default().read() {
        Ok(value) => Ok(Receipt { value, key, replay_of: Some(replay.finished_at), differs: replay.differs }),
        Err(_) if replay.status == CallStatus::Skipped => Err(CallError::Skipped { key }),
        Err(fault) => Err(fault
            .hint(format!("call {} succeeded; read its receipt as the type that it was stored with", key.short()))
            .into()),
    }
}
