//! One call of an async tool, whose future may be dropped at any await.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::{Instrument, Span};

use super::AsyncRun;
use super::unclaimed::{CallIdentity, Delivery, Unclaimed};
use crate::api::attempt::{self, Attempt, Step};
use crate::api::parent;
use crate::api::tool::record_error;
use crate::{CallError, Executing, Receipt, Run, Tool, ToolError};
use ledger_core::protocol::{CallBegin, Replay};
use ledger_core::{Json, Result};

impl Tool<'_, AsyncRun> {
    /// Runs `tool` unless the ledger has its outcome or must hold it.
    ///
    /// If this future is dropped while the tool runs, as by a timeout, a write is left in doubt.
    /// Dropped earlier, a retry executes. Dropped later, a retry with the same arguments gets the result.
    pub async fn call<T: Serialize + DeserializeOwned>(
        self,
        args: &(impl Serialize + ?Sized),
        tool: impl AsyncFnOnce(&mut Executing) -> Result<T, ToolError>,
    ) -> Result<T, CallError> {
        self.receipt(args, tool).await.map(|receipt| receipt.value)
    }

    /// As `call`, and says whether the result is a replay.
    pub async fn receipt<T: Serialize + DeserializeOwned>(
        mut self,
        args: &(impl Serialize + ?Sized),
        tool: impl AsyncFnOnce(&mut Executing) -> Result<T, ToolError>,
    ) -> Result<Receipt<T>, CallError> {
        let span = self.span(self.run.run.get());
        self.begin.args = Json::of(args)?;
        let steps = self.run.perform(self.begin, tool, span.clone());
        steps.instrument(span.clone()).await.inspect_err(|error| record_error(&span, error))
    }
}

enum Next {
    Execute(Attempt<Arc<Run>>, CallIdentity),
    Replay(Box<Replay>, Delivery),
    /// A dropped future has left the receipt.
    Claim(Delivery),
}

impl AsyncRun {
    async fn perform<T: Serialize + DeserializeOwned>(
        &self,
        request: CallBegin,
        tool: impl AsyncFnOnce(&mut Executing) -> Result<T, ToolError>,
        span: Span,
    ) -> Result<Receipt<T>, CallError> {
        let unclaimed = self.unclaimed.clone();
        let (mut attempt, call) = match self.on_pool(move |run| begin(run, request, unclaimed, &span)).await? {
            Next::Execute(attempt, call) => (self.run.scope.guard(attempt), call),
            Next::Replay(replay, delivery) => {
                delivery.claim();
                return attempt::replay(*replay);
            }
            Next::Claim(delivery) => {
                let Receipt { value, key, replay_of, differs } = delivery.claim().expect("it was made with a receipt");
                return Ok(Receipt { value: value.read()?, key, replay_of, differs });
            }
        };
        let outcome = {
            let executing = attempt.get_mut().start();
            let key = executing.idempotency_key;
            let mut work = pin!(parent::inside(key, move || tool(executing)));
            poll_fn(|context| parent::inside(key, || work.as_mut().poll(context))).await
        };
        let report = attempt::report(&outcome);
        let mut attempt = attempt.into_inner();
        let result = (outcome.is_ok() && attempt.is_write).then(|| report.result.clone().unwrap_or_default());
        let unclaimed = self.unclaimed.clone();
        let finish = move || -> Result<_> {
            let finished = attempt.finish(report)?;
            let replay_of = Some(ledger_engine::clock::now());
            let receipt =
                result.map(|value| Receipt { value, key: finished.idempotency_key, replay_of, differs: Vec::new() });
            Ok((finished, unclaimed.deliver(call, receipt)))
        };
        let (finished, delivery) = self.run.scope.run(finish).await?;
        delivery.claim();
        attempt::executed(outcome, &finished)
    }
}

fn begin(run: Arc<Run>, request: CallBegin, unclaimed: Unclaimed, span: &Span) -> Result<Next, CallError> {
    let call = CallIdentity::of(&request);
    if let Some(receipt) = unclaimed.take(&call) {
        return Ok(Next::Claim(unclaimed.deliver(call, Some(receipt))));
    }
    Ok(match attempt::begin(run, request, span)? {
        Step::Execute(attempt) => Next::Execute(attempt, call),
        Step::Replay(replay) => {
            let receipt = attempt::replay(Replay::clone(&replay)).ok();
            Next::Replay(replay, unclaimed.deliver(call, receipt))
        }
    })
}
