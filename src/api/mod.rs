//! The library's front door: open a ledger, start a run, wrap a tool.

mod attempt;
mod builder;
mod errors;
#[cfg(feature = "async")]
mod nonblocking;
mod parent;
mod run;
mod tool;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use builder::Builder;
pub use errors::{CallError, ToolError};
#[cfg(feature = "async")]
pub use nonblocking::{AsyncLedger, AsyncRun};
pub use run::Run;
pub use tool::{Executing, Receipt, Tool};

use ledger_client::Client;
use ledger_core::model::{Action, CallView, Decision, Key, ProbeAnswer};
use ledger_core::policy::{Policy, Rule};
use ledger_core::protocol::{CallResolve, Context, JobPacket, Op, RunStart};
use ledger_core::{Error, Json, Result};
use ledger_engine::database::{Engine, SqliteDatabase};

/// An open ledger. Clones share it, across threads too, and their commits are grouped.
#[derive(Clone)]
pub struct Ledger {
    client: Arc<Client>,
    rules: Policy,
}

/// What a probe found out about a call that was cut off.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Probe {
    /// With the result that the call would have given.
    Happened(Json),
    DidNotHappen,
    CannotTell,
}

impl Ledger {
    /// Opens any ledger: a file, PostgreSQL or a service, for blocking or for async code.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Opens or creates the ledger in a home folder, usually `.ledger`. Its policy is the
    /// `ledger.toml` beside that folder, and packets and summaries are written into it.
    pub fn open(home: impl AsRef<Path>) -> Result<Self> {
        Self::builder().home(home).open()
    }

    /// As [`Ledger::open`], with the records kept in `db`. See [`Builder::db`].
    pub fn open_with_db(home: impl AsRef<Path>, db: impl AsRef<Path>) -> Result<Self> {
        Self::builder().home(home).db(db).open()
    }

    /// A ledger for tests: the same rules, and no files. Dropping a [`Run`] stands for a crash.
    pub fn in_memory() -> Result<Self> {
        Ok(Client::new(Arc::new(Engine::new(SqliteDatabase::in_memory()?))).into())
    }

    /// Adds a rule of the program's own. The first that fits a call counts; where the policy file
    /// has one too, the stricter does.
    ///
    /// ```
    /// use serde_json::json;
    /// use tool_ledger::{Effect, Ledger, policy::Rule};
    ///
    /// let rule = Rule { effect: Some(Effect::Once), key_fields: vec!["to".into()], ..Rule::for_tool("greet") };
    /// let ledger = Ledger::in_memory()?.with_rule(rule)?;
    /// let run = ledger.start("welcome")?;
    /// let first: u32 = run.call("greet", &json!({"to": "ana", "text": "Hello"}), |_| Ok(1))?;
    /// drop(run); // A crash.
    /// let again: u32 = ledger.start("welcome")?.call("greet", &json!({"to": "ana", "text": "Hi"}), |_| Ok(2))?;
    /// assert_eq!((first, again), (1, 1));
    /// # Ok::<(), tool_ledger::CallError>(())
    /// ```
    pub fn with_rule(mut self, rule: Rule) -> Result<Self> {
        rule.check().map_err(Error::invalid)?;
        Arc::make_mut(&mut self.rules).push(rule);
        Ok(self)
    }

    /// Provides the probe that rules call `name`.
    #[must_use]
    pub fn with_probe(self, name: &str, probe: impl Fn(&CallView) -> Probe + Send + Sync + 'static) -> Self {
        let answer = move |call: &CallView| match probe(call) {
            Probe::Happened(result) => (ProbeAnswer::Yes, result.text().to_owned()),
            Probe::DidNotHappen => (ProbeAnswer::No, String::new()),
            Probe::CannotTell => (ProbeAnswer::CannotTell, String::new()),
        };
        self.client.add_probe(name, Arc::new(answer));
        self
    }

    /// Starts the job, or resumes it. Takes its name, or a [`RunStart`] with more to say.
    pub fn start(&self, start: impl Into<RunStart>) -> Result<Run> {
        Ok(Run::new(self.clone(), self.request(start.into())?))
    }

    /// Records a decision about a call. `result` goes with [`Action::Adopt`].
    pub fn resolve(&self, key: Key, action: Action, reason: &str, result: Option<Json>) -> Result<Decision> {
        self.request(CallResolve {
            idempotency_key: key.to_string(),
            action,
            reason: reason.to_owned(),
            result,
            ..CallResolve::default()
        })
    }

    /// Blocks until a held call is decided, or `limit` is up. Returns whether it is worth asking for the call again.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tool_ledger::{Action, CallError, Ledger};
    ///
    /// let rule = serde_json::from_str(r#"{"tool": "refund", "approval": true}"#).unwrap();
    /// let ledger = Ledger::in_memory()?.with_rule(rule)?;
    /// let run = ledger.start("order-7")?;
    /// let Err(CallError::Held { key, .. }) = run.call("refund", &500, |_| Ok(())) else { panic!() };
    /// let approver = ledger.clone();
    /// std::thread::spawn(move || approver.resolve(key, Action::Approve, "agreed", None));
    /// assert!(ledger.wait(key, Duration::from_secs(60))?);
    /// run.call("refund", &500, |_| Ok(()))?;
    /// # Ok::<(), CallError>(())
    /// ```
    pub fn wait(&self, key: Key, limit: Duration) -> Result<bool> {
        self.client.wait_for_call(key, limit, &Arc::default())
    }

    /// The job's resume packet, as Markdown for a model.
    pub fn packet(&self, job: &str) -> Result<String> {
        Ok(self.request(JobPacket { job: job.to_owned(), ..JobPacket::default() })?.markdown)
    }

    /// Performs any operation in [`crate::ops`].
    ///
    /// ```
    /// use tool_ledger::{Ledger, ops::CallQuery};
    ///
    /// let ledger = Ledger::in_memory()?;
    /// ledger.start("tidy")?.call("remove", "old.log", |_| Ok(()))?;
    /// let page = ledger.request(CallQuery { text: Some("old.log".into()), ..CallQuery::default() })?;
    /// assert_eq!(page.calls[0].tool, "remove");
    /// # Ok::<(), tool_ledger::CallError>(())
    /// ```
    pub fn request<O: Op>(&self, op: O) -> Result<O::Reply> {
        self.client.call_with(op, self.context(), None)
    }

    fn context(&self) -> Context {
        Context { rules: self.rules.clone(), ..Context::default() }
    }
}

impl From<Client> for Ledger {
    fn from(client: Client) -> Self {
        Self { client: client.into(), rules: Policy::default() }
    }
}
