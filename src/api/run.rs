use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CallError, Executing, Ledger, Tool, ToolError};
use ledger_core::model::{Failure, Key, RunStatus, RunView};
use ledger_core::protocol::{CallRelease, RunCheckpoint, RunEnd, RunInterrupt, Started};
use ledger_core::{Json, Result};

/// One attempt at a job. Threads may share it. Dropped without an end, it counts as crashed.
pub struct Run {
    pub(super) ledger: Ledger,
    started: Started,
    ended: AtomicBool,
    /// Calls that are being asked for or executed now.
    pub(super) in_flight: AtomicUsize,
}

impl Run {
    pub(super) fn new(ledger: Ledger, started: Started) -> Self {
        Self { ledger, started, ended: AtomicBool::new(false), in_flight: AtomicUsize::new(0) }
    }

    pub fn id(&self) -> &str {
        &self.started.run_id
    }

    /// What the start found: the previous run, the decisions about cut-off calls, the checkpoint.
    pub fn started(&self) -> &Started {
        &self.started
    }

    /// Runs `tool` unless the ledger has its outcome or must hold it. Short for [`Run::tool`].
    pub fn call<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        args: &(impl Serialize + ?Sized),
        tool: impl FnOnce(&mut Executing) -> Result<T, ToolError>,
    ) -> Result<T, CallError> {
        self.tool(name).call(args, tool)
    }

    /// Prepares a call, to give it an effect, a key or output files.
    pub fn tool(&self, name: &str) -> Tool<'_> {
        Tool::new(self, self.id(), name)
    }

    /// Stores `state`, which must reflect every call made so far. Returns the checkpoint's id.
    ///
    /// ```
    /// use tool_ledger::{Ledger, RunStart};
    ///
    /// let ledger = Ledger::in_memory()?;
    /// ledger.start("import")?.checkpoint(&500)?;
    /// let resumed = ledger.start(RunStart { from: Some("checkpoint".into()), ..RunStart::new("import") })?;
    /// assert_eq!(resumed.state::<u32>()?, Some(500));
    /// # Ok::<(), tool_ledger::Error>(())
    /// ```
    pub fn checkpoint(&self, state: &impl Serialize) -> Result<String> {
        let checkpoint =
            RunCheckpoint { run_id: self.id().to_owned(), state: Json::of(state)?, ..RunCheckpoint::default() };
        Ok(self.ledger.request(checkpoint)?.checkpoint_id)
    }

    /// The state of the checkpoint that this run started from.
    pub fn state<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.started.checkpoint.as_ref().map_or(Ok(None), |checkpoint| checkpoint.state.read())
    }

    /// Ends the run as succeeded. Refused, with the run still live, while a call is unfinished.
    pub fn succeed(&self) -> Result<RunView> {
        self.end(RunStatus::Succeeded, None)
    }

    /// Ends the run as failed, so that the next one retries the failures that nothing handled.
    pub fn fail(&self, message: impl ToString) -> Result<RunView> {
        self.end(RunStatus::Failed, Some(Failure { message: message.to_string(), ..Failure::default() }))
    }

    /// Pauses the run, for a signal or an approval. Returns the id of its one interrupt checkpoint.
    pub fn interrupt(&self, reason: &str) -> Result<String> {
        let paused = self.ledger.request(RunInterrupt {
            run_id: self.id().to_owned(),
            reason: Some(reason.to_owned()),
            state: None,
        })?;
        self.ended.store(true, Ordering::Relaxed);
        Ok(paused.checkpoint_id)
    }

    /// Hands back a call that was cleared to execute, so that a retry executes it.
    pub(super) fn release(&self, key: Key) {
        let reason = "not started: its caller was cancelled first".to_owned();
        // If this fails, the call stays running, and is in doubt once its run is over.
        _ = self.ledger.request(CallRelease {
            run_id: self.id().to_owned(),
            idempotency_key: key,
            reason,
            abandoned: true,
        });
    }

    fn end(&self, status: RunStatus, failure: Option<Failure>) -> Result<RunView> {
        let run = self.ledger.request(RunEnd { run_id: self.id().to_owned(), status, failure, ..RunEnd::default() })?;
        self.ended.store(true, Ordering::Relaxed);
        Ok(run)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if !self.ended.load(Ordering::Relaxed) {
            // If this fails, the run is over already, or is ended by this process's next start of the job, or its exit.
            _ = self.end(RunStatus::Crashed, None);
        }
    }
}
