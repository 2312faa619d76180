//! The steps of one call, which blocking and async tools share: begin, then finish or replay.

use std::ops::Deref;
use std::sync::atomic::Ordering;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tracing::Span;
use tracing::field::display;

use super::{CallError, Executing, Receipt, Run, ToolError};
use ledger_core::model::{CallStatus, Effect, Ending, Key};
use ledger_core::protocol::{Begun, CallBegin, CallFinish, Finished, HoldReason, Verdict};
use ledger_core::{Json, Result};

/// How long a diverged call waits for other threads to ask for the older calls.
const LAPSE_WAIT_MS: u32 = 2000;
/// The same, when no other call is in flight yet.
const LONE_LAPSE_WAIT_MS: u32 = 200;

/// What is left to do for a call that is not held.
pub enum Step<R: Deref<Target = Run>> {
    Execute(Attempt<R>),
    Replay(Box<Begun>),
}

/// Asks the ledger whether the tool may run. This blocks.
pub fn begin<R: Deref<Target = Run>>(run: R, mut request: CallBegin, span: &Span) -> Result<Step<R>, CallError> {
    let is_alone = run.in_flight.fetch_add(1, Ordering::Relaxed) == 0;
    let run = InFlight(run);
    request.wait_ms = if is_alone { LONE_LAPSE_WAIT_MS } else { LAPSE_WAIT_MS };
    let begun = run.0.ledger.request(request)?;
    let key = begun.idempotency_key;
    run.0.released.lock().remove(&key);
    span.record("key", display(key)).record("verdict", display(begun.verdict));
    match begun.verdict {
        Verdict::Execute => {
            let number = begun.attempt.unwrap_or(1);
            let call = Executing { idempotency_key: key, attempt: number, external_id: None, cost_usd: None };
            Ok(Step::Execute(Attempt {
                run,
                key,
                number,
                is_write: begun.effect != Some(Effect::Read),
                call,
                stage: Stage::NotStarted,
            }))
        }
        Verdict::Replay => Ok(Step::Replay(Box::new(begun))),
        Verdict::Hold => Err(CallError::Held {
            key,
            reason: begun.reason.unwrap_or(HoldReason::InDoubt),
            message: begun.message.unwrap_or_default(),
        }),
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
        _ = self.finish(without_result(Ending::InDoubt, message));
    }
}

/// What the ledger is told about a tool's outcome.
pub fn report<T: Serialize>(outcome: &Result<T, ToolError>) -> CallFinish {
    match outcome.as_ref().map(Json::of) {
        Ok(Ok(result)) => CallFinish { status: Ending::Succeeded, result: Some(result), ..CallFinish::default() },
        // A result with no JSON form does not undo the success.
        Ok(Err(fault)) => without_result(Ending::Succeeded, &fault.message),
        Err(fault) => without_result(if fault.in_doubt { Ending::InDoubt } else { Ending::Failed }, &fault.message),
    }
}

fn without_result(status: Ending, message: &str) -> CallFinish {
    CallFinish { status, error: Some(error_json(message)), ..CallFinish::default() }
}

fn error_json(message: &str) -> Json {
    json!({ "message": message }).into()
}

/// What the caller gets for a tool that has just run.
pub fn executed<T>(outcome: Result<T, ToolError>, finished: &Finished) -> Result<Receipt<T>, CallError> {
    let key = finished.idempotency_key;
    match outcome {
        Ok(value) => Ok(Receipt { value, key, replay_of: None }),
        Err(ToolError { message, source, .. }) if finished.status == CallStatus::Failed => {
            Err(CallError::Failed { key, error: error_json(&message), replayed: None, source })
        }
        Err(ToolError { message, source, .. }) => Err(CallError::InDoubt { key, message, source }),
    }
}

/// What the caller gets for a tool that ran earlier.
pub fn replay<T: DeserializeOwned>(begun: Begun) -> Result<Receipt<T>, CallError> {
    let key = begun.idempotency_key;
    if begun.status == Some(CallStatus::Failed) {
        return Err(CallError::Failed {
            key,
            error: begun.error.unwrap_or_default(),
            replayed: begun.notice,
            source: None,
        });
    }
    if let (Some(fault), Some(CallStatus::Succeeded)) = (&begun.error, begun.status) {
        return Err(ledger_core::Error::invalid(format!(
            "call {} succeeded, but its result was not stored: {fault:?}",
            key.short()
        ))
        .into());
    }
    match begun.result.unwrap_or_default().read() {
        Ok(value) => Ok(Receipt { value, key, replay_of: begun.finished_at }),
        Err(_) if begun.status == Some(CallStatus::Skipped) => Err(CallError::Skipped { key }),
        Err(fault) => Err(fault
            .hint(format!("call {} succeeded; read its receipt as the type that it was stored with", key.short()))
            .into()),
    }
}
