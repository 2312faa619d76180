use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tracing::field::{Empty, display};

use super::{CallError, Run, ToolError};
use ledger_core::model::{CallStatus, Effect, Ending, Key, Time};
use ledger_core::protocol::{Begun, CallBegin, CallFinish, HoldReason, Verdict};
use ledger_core::{Json, Result};

/// How long a diverged call waits for other threads to ask for the older calls.
const LAPSE_WAIT_MS: u32 = 2000;
/// The same, when no other call is in flight yet.
const LONE_LAPSE_WAIT_MS: u32 = 200;

/// One call of a tool, about to be made.
///
/// ```
/// use tool_ledger::{CallError, Effect, Ledger, ToolError};
///
/// let run = Ledger::in_memory()?.start("invoice-42")?;
/// let charge = |tool: fn() -> Result<String, ToolError>| run.tool("charge").effect(Effect::Once).call(&500, |_| tool());
/// assert!(matches!(charge(|| Err(ToolError::in_doubt("timed out"))), Err(CallError::InDoubt { .. })));
/// // The card may have been charged, so the retry is held and its closure never runs.
/// assert!(matches!(charge(|| unreachable!()), Err(CallError::Held { .. })));
/// # Ok::<(), CallError>(())
/// ```
#[must_use]
pub struct Tool<'a> {
    run: &'a Run,
    begin: CallBegin,
}

/// What a tool knows about its call, and may add to the record.
#[derive(Debug)]
pub struct Executing {
    /// The same on every attempt. Pass it on as the `Idempotency-Key`.
    pub idempotency_key: Key,
    pub attempt: u32,
    pub external_id: Option<String>,
    pub cost_usd: Option<f64>,
}

/// A call's result, and where it came from.
#[derive(Debug)]
pub struct Receipt<T> {
    pub value: T,
    pub key: Key,
    /// When the call ran, if this is a replay.
    pub replay_of: Option<Time>,
}

impl<'a> Tool<'a> {
    pub(super) fn new(run: &'a Run, name: &str) -> Self {
        Self { run, begin: CallBegin { run_id: run.id().to_owned(), tool: name.to_owned(), ..CallBegin::default() } }
    }

    /// The default is [`Effect::Write`].
    pub fn effect(mut self, effect: Effect) -> Self {
        self.begin.effect = Some(effect);
        self
    }

    /// Names the call: whatever asks for that key again gets its receipt.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.begin.key = Some(key.into());
        self
    }

    /// The harness's own id for the call, as a label.
    pub fn call_id(mut self, call_id: impl Into<String>) -> Self {
        self.begin.call_id = Some(call_id.into());
        self
    }

    /// Declares a file that the tool writes, so that a resume checks or restores it.
    pub fn output(mut self, path: impl Into<String>) -> Self {
        self.begin.outputs.push(path.into());
        self
    }

    /// Runs `tool` unless the ledger has its outcome or must hold it.
    pub fn call<T: Serialize + DeserializeOwned>(
        self,
        args: &(impl Serialize + ?Sized),
        tool: impl FnOnce(&mut Executing) -> Result<T, ToolError>,
    ) -> Result<T, CallError> {
        self.receipt(args, tool).map(|receipt| receipt.value)
    }

    /// As [`Tool::call`], and says whether the result is a replay.
    pub fn receipt<T: Serialize + DeserializeOwned>(
        mut self,
        args: &(impl Serialize + ?Sized),
        tool: impl FnOnce(&mut Executing) -> Result<T, ToolError>,
    ) -> Result<Receipt<T>, CallError> {
        let (run, name) = (self.run, &self.begin.tool);
        let span = tracing::info_span!(
            "execute_tool",
            otel.name = format!("execute_tool {name}"),
            gen_ai.operation.name = "execute_tool",
            gen_ai.tool.name = name,
            gen_ai.tool.call.id = self.begin.call_id,
            "error.type" = Empty,
            job = Empty,
            run_id = Empty,
            key = Empty,
            trace_id = Empty,
            verdict = Empty,
        )
        .entered();
        if !span.is_disabled() {
            run.ledger.client.label(&span, run.id());
        }
        self.begin.args = Json::of(args)?;
        let flight = Flight::join(run);
        self.begin.wait_ms = if flight.alone { LONE_LAPSE_WAIT_MS } else { LAPSE_WAIT_MS };
        let result = run.ledger.request(self.begin).map_err(CallError::from).and_then(|begun| {
            span.record("key", display(begun.idempotency_key)).record("verdict", display(begun.verdict));
            match begun.verdict {
                Verdict::Execute => execute(run, &begun, tool),
                Verdict::Replay => replay(begun),
                Verdict::Hold => Err(CallError::Held {
                    key: begun.idempotency_key,
                    reason: begun.reason.unwrap_or(HoldReason::InDoubt),
                    message: begun.message.unwrap_or_default(),
                }),
            }
        });
        span.record("error.type", result.as_ref().err().map(error_type));
        result
    }
}

struct Flight<'a> {
    run: &'a Run,
    alone: bool,
}

impl<'a> Flight<'a> {
    fn join(run: &'a Run) -> Self {
        Self { run, alone: run.in_flight.fetch_add(1, Ordering::Relaxed) == 0 }
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.run.in_flight.fetch_sub(1, Ordering::Relaxed);
    }
}

fn error_type(error: &CallError) -> &'static str {
    match error {
        CallError::Held { .. } => "held",
        CallError::Failed { .. } => "failed",
        CallError::InDoubt { .. } => "in_doubt",
        CallError::Skipped { .. } => "skipped",
        CallError::Ledger(error) => error.code.into(),
    }
}

fn execute<T: Serialize>(
    run: &Run,
    begun: &Begun,
    tool: impl FnOnce(&mut Executing) -> Result<T, ToolError>,
) -> Result<Receipt<T>, CallError> {
    let key = begun.idempotency_key;
    let mut call =
        Executing { idempotency_key: key, attempt: begun.attempt.unwrap_or(1), external_id: None, cost_usd: None };
    let outcome = catch_unwind(AssertUnwindSafe(|| tool(&mut call)));
    let error = |message: &str| Some(Json::from(json!({ "message": message })));
    let (status, result, error) = match &outcome {
        // A result with no JSON form does not undo the success.
        Ok(Ok(value)) => Json::of(value).map_or_else(
            |fault| (Ending::Succeeded, None, error(&fault.message)),
            |json| (Ending::Succeeded, Some(json), None),
        ),
        Ok(Err(fault)) => (if fault.in_doubt { Ending::InDoubt } else { Ending::Failed }, None, error(&fault.message)),
        Err(_) => (Ending::InDoubt, None, error("the tool panicked")),
    };
    let finished = run.ledger.request(CallFinish {
        run_id: run.id().to_owned(),
        idempotency_key: Some(key),
        attempt: begun.attempt,
        external_id: call.external_id,
        cost_usd: call.cost_usd.filter(|cost| cost.is_finite()),
        error: error.clone(),
        status,
        result,
        ..CallFinish::default()
    });
    let outcome = outcome.unwrap_or_else(|panic| resume_unwind(panic));
    match (outcome, finished?.status) {
        (Ok(value), _) => Ok(Receipt { value, key, replay_of: None }),
        (Err(_), CallStatus::Failed) => {
            Err(CallError::Failed { key, error: error.unwrap_or_default(), replayed: None })
        }
        (Err(fault), _) => Err(CallError::InDoubt { key, message: fault.message }),
    }
}

fn replay<T: DeserializeOwned>(begun: Begun) -> Result<Receipt<T>, CallError> {
    let key = begun.idempotency_key;
    if begun.status == Some(CallStatus::Failed) {
        return Err(CallError::Failed { key, error: begun.error.unwrap_or_default(), replayed: begun.notice });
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
