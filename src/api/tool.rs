use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::Span;
use tracing::field::Empty;

use super::attempt::{self, Step};
use super::{CallError, Run, ToolError, parent};
use ledger_core::model::{Effect, Key, Time};
use ledger_core::protocol::CallBegin;
use ledger_core::{Json, Result};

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
pub struct Tool<'a, R = Run> {
    pub(super) run: &'a R,
    pub(super) begin: CallBegin,
}

/// What a tool knows about its call, and may add to the record.
#[derive(Debug)]
#[non_exhaustive]
pub struct Executing {
    /// What the ledger knows the call by.
    pub idempotency_key: Key,
    /// Pass it on as the `Idempotency-Key`. It changes only when nothing can have happened under it.
    pub downstream_key: Key,
    pub attempt: u32,
    pub external_id: Option<String>,
    pub cost_usd: Option<f64>,
}

/// A call's result, and where it came from.
#[derive(Debug)]
#[non_exhaustive]
pub struct Receipt<T> {
    pub value: T,
    pub key: Key,
    /// When the call ran, if this is a replay.
    pub replay_of: Option<Time>,
    /// In a replay by `key_fields`: the fields whose new values were not applied.
    pub differs: Vec<String>,
}

impl<'a, R> Tool<'a, R> {
    pub(super) fn new(run: &'a R, run_id: &str, name: &str) -> Self {
        Self {
            run,
            begin: CallBegin {
                run_id: run_id.to_owned(),
                tool: name.to_owned(),
                parent: parent::current(),
                ..CallBegin::default()
            },
        }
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

    /// Names the very request, as `REPLY/CALL`. The same origin, tool and arguments are the same call, in any run.
    pub fn origin(mut self, origin: impl Into<String>) -> Self {
        self.begin.origin = Some(origin.into());
        self
    }

    /// The call inside which this one is made. It is known by itself, except on a thread or task that the tool starts.
    pub fn parent(mut self, parent: Key) -> Self {
        self.begin.parent = Some(parent);
        self
    }

    /// Declares a file that the tool writes, so that a resume checks or restores it.
    pub fn output(mut self, path: impl Into<String>) -> Self {
        self.begin.outputs.push(path.into());
        self
    }

    pub(super) fn span(&self, run: &Run) -> Span {
        let name = &self.begin.tool;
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
        );
        if !span.is_disabled() {
            run.ledger.client.label(&span, run.id());
        }
        span
    }
}

impl Tool<'_> {
    /// Runs `tool` unless the ledger has its outcome or must hold it.
    pub fn call<T: Serialize + DeserializeOwned>(
        self,
        args: &(impl Serialize + ?Sized),
        tool: impl FnOnce(&mut Executing) -> Result<T, ToolError>,
    ) -> Result<T, CallError> {
        self.receipt(args, tool).map(|receipt| receipt.value)
    }

    /// As `call`, and says whether the result is a replay.
    pub fn receipt<T: Serialize + DeserializeOwned>(
        mut self,
        args: &(impl Serialize + ?Sized),
        tool: impl FnOnce(&mut Executing) -> Result<T, ToolError>,
    ) -> Result<Receipt<T>, CallError> {
        let span = self.span(self.run);
        self.begin.args = Json::of(args)?;
        let steps = || match attempt::begin(self.run, self.begin, &span)? {
            Step::Execute(mut attempt) => {
                let call = attempt.start();
                let outcome = parent::inside(call.idempotency_key, || tool(call));
                let finished = attempt.finish(attempt::report(&outcome))?;
                attempt::executed(outcome, &finished)
            }
            Step::Replay(replay) => attempt::replay(*replay),
        };
        span.in_scope(steps).inspect_err(|error| record_error(&span, error))
    }
}

pub(super) fn record_error(span: &Span, error: &CallError) {
    let kind = match error {
        CallError::Held { .. } => "held",
        CallError::Failed { .. } => "failed",
        CallError::InDoubt { .. } => "in_doubt",
        CallError::Skipped { .. } => "skipped",
        CallError::Ledger(error) => error.code.into(),
    };
    span.record("error.type", kind);
}
