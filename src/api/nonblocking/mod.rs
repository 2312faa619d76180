//! The API for async code. Each method hands the blocking one to a pool of threads.

mod pool;
mod tool;
mod unclaimed;

use std::sync::Arc;
use std::time::Duration;

use pool::{DropOnPool, Scope};
use serde::Serialize;
use serde::de::DeserializeOwned;
use unclaimed::Unclaimed;

use super::{Builder, CallError, Executing, Ledger, Probe, Run, Tool, ToolError};
use ledger_client::Waiter;
use ledger_core::model::{Action, CallView, Decision, Key, RunView};
use ledger_core::policy::Rule;
use ledger_core::protocol::{Envelope, Op, RunStart, Started};
use ledger_core::rules::wait::Wait;
use ledger_core::{Json, Result};

/// A [`Ledger`] for async code, on any runtime. Neither its methods nor its drop block the thread.
///
/// A request whose future is dropped after its first poll is still carried out. One that waits stops waiting.
///
/// ```
/// use tool_ledger::{AsyncLedger, CallError, Ledger};
///
/// # futures_lite::future::block_on(async {
/// let ledger = AsyncLedger::from(Ledger::in_memory()?); // or Ledger::builder().open_async().await?
/// let run = ledger.start("report").await?;
/// let id: String = run.call("send_mail", "ana@example.com", async |call| Ok(format!("m-{}", call.attempt))).await?;
/// assert_eq!(id, "m-1");
/// run.succeed().await?;
/// # Ok::<(), CallError>(())
/// # }).unwrap();
/// ```
pub struct AsyncLedger(DropOnPool<Ledger>);

impl Builder {
    /// As [`Builder::open`], for async code.
    pub async fn open_async(self) -> Result<AsyncLedger> {
        Scope::default().run(|| self.open()).await.map(AsyncLedger::from)
    }
}

impl From<Ledger> for AsyncLedger {
    fn from(ledger: Ledger) -> Self {
        Self(Scope::new(&ledger, None).guard(ledger))
    }
}

impl Clone for AsyncLedger {
    fn clone(&self) -> Self {
        self.ledger().into()
    }
}

impl AsyncLedger {
    fn ledger(&self) -> Ledger {
        self.0.get().clone()
    }

    async fn on_pool<T: Send + 'static>(&self, work: impl FnOnce(&Ledger) -> T + Send + 'static) -> T {
        let ledger = self.ledger();
        self.0.scope.run(move || work(&ledger)).await
    }

    /// See [`Ledger::with_rule`].
    pub fn with_rule(self, rule: Rule) -> Result<Self> {
        self.ledger().with_rule(rule).map(Self::from)
    }

    /// See [`Ledger::with_probe`]. The probe is called off the runtime, so it may block.
    #[must_use]
    pub fn with_probe(self, name: &str, probe: impl Fn(&CallView) -> Probe + Send + Sync + 'static) -> Self {
        self.ledger().with_probe(name, probe).into()
    }

    /// See [`Ledger::start`].
    pub async fn start(&self, start: impl Into<RunStart>) -> Result<AsyncRun> {
        let start = start.into();
        let ledger = self.ledger();
        let scope = Scope::new(&ledger, Some(&start.job));
        let run = Self::perform(&scope, ledger, start, Run::new).await?;
        Ok(AsyncRun { run: scope.guard(Arc::new(run)), unclaimed: Unclaimed::default() })
    }

    /// See [`Ledger::resolve`].
    pub async fn resolve(&self, key: Key, action: Action, reason: &str, result: Option<Json>) -> Result<Decision> {
        let reason = reason.to_owned();
        self.on_pool(move |ledger| ledger.resolve(key, action, &reason, result)).await
    }

    /// See [`Ledger::wait`].
    pub async fn wait(&self, key: Key, limit: Duration) -> Result<bool> {
        let ledger = self.ledger();
        self.0.scope.wait(move |waiter| ledger.client.wait_for_call(key, limit, waiter)).await
    }

    /// See [`Ledger::packet`].
    pub async fn packet(&self, job: &str) -> Result<String> {
        let job = job.to_owned();
        self.on_pool(move |ledger| ledger.packet(&job)).await
    }

    /// See [`Ledger::request`].
    pub async fn request<O: Op<Reply: Send> + Send + 'static>(&self, op: O) -> Result<O::Reply> {
        Self::perform(&self.0.scope, self.ledger(), op, |_, reply| reply).await
    }

    /// `finish` runs off the runtime too, so that what it makes is dropped there if nobody takes it.
    async fn perform<O: Op + 'static, T: Send + 'static>(
        scope: &Scope,
        ledger: Ledger,
        op: O,
        finish: fn(Ledger, O::Reply) -> T,
    ) -> Result<T> {
        let envelope = Envelope { request: op.into(), context: ledger.context() };
        let waits = Wait::of(&envelope.request).is_some();
        let work = move |waiter: &Arc<Waiter>| {
            let reply = ledger.client.send_until(envelope, waiter)?;
            Ok(finish(ledger, O::unwrap(reply).expect("a reply has the type of its request")))
        };
        if waits { scope.wait(work).await } else { scope.run(|| work(&Arc::default())).await }
    }

    /// Drops this handle, and waits until the runs and calls that were dropped are on record.
    /// A program that exits without it leaves them as a crash does.
    pub async fn close(self) {
        let scope = self.0.scope.clone();
        let ledger = self.0.into_inner();
        scope.run(|| drop(ledger)).await;
    }
}

/// A [`Run`] for async code. Tasks may share it. Dropped without an end, it counts as crashed.
pub struct AsyncRun {
    run: DropOnPool<Arc<Run>>,
    unclaimed: Unclaimed,
}

impl AsyncRun {
    async fn on_pool<T: Send + 'static>(&self, work: impl FnOnce(Arc<Run>) -> T + Send + 'static) -> T {
        let run = Arc::clone(self.run.get());
        self.run.scope.run(|| work(run)).await
    }

    pub fn id(&self) -> &str {
        self.run.get().id()
    }

    /// See [`Run::started`].
    pub fn started(&self) -> &Started {
        self.run.get().started()
    }

    /// See [`Run::state`].
    pub fn state<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.run.get().state()
    }

    /// Runs `tool` unless the ledger has its outcome or must hold it. Short for [`AsyncRun::tool`].
    pub async fn call<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        args: &(impl Serialize + ?Sized),
        tool: impl AsyncFnOnce(&mut Executing) -> Result<T, ToolError>,
    ) -> Result<T, CallError> {
        self.tool(name).call(args, tool).await
    }

    /// Prepares a call, to give it an effect, a key or output files.
    pub fn tool(&self, name: &str) -> Tool<'_, Self> {
        Tool::new(self, self.id(), name)
    }

    /// See [`Run::checkpoint`].
    pub async fn checkpoint(&self, state: &impl Serialize) -> Result<String> {
        let state = Json::of(state)?;
        self.on_pool(move |run| run.checkpoint(&state)).await
    }

    /// See [`Run::succeed`].
    pub async fn succeed(&self) -> Result<RunView> {
        self.on_pool(|run| run.succeed()).await
    }

    /// See [`Run::fail`].
    pub async fn fail(&self, message: impl ToString) -> Result<RunView> {
        let message = message.to_string();
        self.on_pool(|run| run.fail(message)).await
    }

    /// See [`Run::interrupt`].
    pub async fn interrupt(&self, reason: &str) -> Result<String> {
        let reason = reason.to_owned();
        self.on_pool(move |run| run.interrupt(&reason)).await
    }
}
