//! One connection and its transaction. Writes are queued, and leave together with the next read or the commit.

use std::collections::{BTreeSet, VecDeque};
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, maybe_done};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::connector::Connector;
use super::errors;
use super::link::{DriverResult, Link};
use super::statements::PreparedCache;
use ledger_core::model::Time;
use ledger_core::rules::wait::Topic;
use ledger_core::{Code, Error, Result};

/// Each with its value in SQL. Set by the session, they outlast a reload of the server's configuration.
const SETTINGS: [(&str, &str); 8] = [
    // Any level below `on` acknowledges a commit that the disk or the standby may lack.
    (
        "synchronous_commit",
        "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END",
    ),
    // A warning is the only sign that a commit did not wait for the standby.
    ("client_min_messages", "'warning'"),
    // Every statement is written for an index, whatever the statistics of a young table say, so one plan serves for good.
    ("plan_cache_mode", "'force_generic_plan'"),
    ("enable_seqscan", "'off'"),
    ("enable_bitmapscan", "'off'"),
    ("jit", "'off'"),
    // A process that stalls while it holds a job's lock is cut off.
    ("lock_timeout", "'60s'"),
    ("idle_in_transaction_session_timeout", "'20s'"),
];
static SET_FOR_SESSION: LazyLock<String> = LazyLock::new(|| settings(false));
static SET_FOR_TRANSACTION: LazyLock<String> = LazyLock::new(|| settings(true));
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
/// An import or an export goes at the pace of its file or pipe.
const UNHURRIED: &str = "SET LOCAL idle_in_transaction_session_timeout = '1h'";
/// Longer than the server's `lock_timeout`.
const ANSWER_LIMIT: Duration = Duration::from_secs(75);
const ANSWER_LIMIT_OF_LONG_WORK: Duration = Duration::from_secs(3600);
const QUEUE_STATEMENTS: usize = 256;
const QUEUE_BYTES: usize = 1024 * 1024;
pub const CLOCK: &str = "CAST(floor(date_part('epoch', clock_timestamp()) * 1000) AS BIGINT)";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Write,
    /// For several jobs, none of which may keep the others waiting.
    GroupWrite,
    HeavyWrite,
    Read,
    /// Outside any transaction.
    Vacuum,
}

pub type Request<T> = BoxFuture<'static, DriverResult<T>>;

pub struct Session {
    // In this order: the link closes politely only after the client and all that shares it.
    queued: VecDeque<Request<()>>,
    pub client: Arc<Client>,
    pub prepared: PreparedCache,
    /// Behind a pooler, no setting or prepared statement may outlast its transaction.
    pub is_pooled: bool,
    link: Link,
    queued_bytes: usize,
    transaction: Transaction,
    /// When the transaction took its snapshot, or its latest lock.
    pub now: Option<Time>,
    /// To announce after the commit.
    pub topics: BTreeSet<Topic>,
}

#[derive(Default)]
struct Transaction {
    open: bool,
    long: bool,
    /// The server has answered since it began.
    has_answered: bool,
    commit_sent: bool,
    deadlocked: bool,
    /// The first error. The server ignores all that follows it, and answers COMMIT by rolling back.
    failure: Option<Error>,
}

fn settings(is_local: bool) -> String {
    format!("SELECT {}", SETTINGS.map(|(name, value)| format!("set_config('{name}', {value}, {is_local})")).join(", "))
}

/// As text.
pub fn last_row(messages: &[SimpleQueryMessage]) -> Vec<String> {
    let last = messages.iter().rev().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    let cells = last.into_iter().flat_map(|row| (0..row.len()).map(|index| row.get(index).unwrap_or_default()));
    cells.map(str::to_owned).collect()
}

impl Session {
    pub fn connect(connector: &Connector) -> Result<Self> {
        let (client, link, is_pooled) = Link::connect(connector)?;
        let mut session = Self {
            queued: VecDeque::new(),
            now: None,
            topics: BTreeSet::new(),
            client: client.into(),
            prepared: PreparedCache::default(),
            is_pooled,
            link,
            queued_bytes: 0,
            transaction: Transaction::default(),
        };
        if !is_pooled {
            session.queue_script(SET_FOR_SESSION.as_str())?;
        }
        Ok(session)
    }

    /// For `Write` and `GroupWrite` it only queues the BEGIN. Otherwise it waits for the server.
    pub fn begin(&mut self, purpose: Purpose) -> Result<()> {
        self.transaction = Transaction { open: purpose != Purpose::Vacuum, ..Transaction::default() };
        self.now = None;
        self.topics.clear();
        let (begin, then) = match purpose {
            Purpose::Write => (BEGIN_WRITE, None),
            Purpose::GroupWrite => (BEGIN_WRITE, Some("SET LOCAL lock_timeout = '100ms'")),
            Purpose::HeavyWrite => (BEGIN_WRITE, Some(UNHURRIED)),
            Purpose::Read => ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", Some(UNHURRIED)),
            Purpose::Vacuum => ("", None),
        };
        let settings = self.is_pooled.then(|| SET_FOR_TRANSACTION.as_str());
        let start = [Some(begin), settings, then].into_iter().flatten().collect::<Vec<_>>().join("; ");
        if matches!(purpose, Purpose::Write | Purpose::GroupWrite) {
            return self.queue_script(start);
        }
        self.read_clock(&format!("{start};"))?;
        self.transaction.long = true;
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        if !self.transaction.has_answered {
            // A connection that died while it was idle must show it before the commit is in doubt.
            self.flush()?;
        }
        self.check()?;
        let mut announcement = self.announcement()?;
        // Before it is queued, since a full queue leaves at once.
        self.transaction.commit_sent = true;
        let sent = self.queue_script("COMMIT").and_then(|()| {
            // It leaves with the COMMIT, and nobody awaits its answer: a waiter that it misses looks by itself.
            announcement.take_if(|_| !self.is_pooled).map(FutureExt::now_or_never);
            self.flush()
        });
        sent.map_err(|error| match error.code {
            Code::Unavailable => error.context("the request may or may not be recorded"),
            _ => error,
        })?;
        self.transaction.open = false;
        // If this client left meanwhile, PgBouncer could give the answer to a request behind a COMMIT to the next client.
        announcement.map(|request| self.wait(request));
        Ok(())
    }

    /// Whether the failed transaction has certainly left nothing, and failed for a transient reason.
    pub fn may_try_again(&self) -> bool {
        let is_lost = self.transaction.failure.as_ref().is_some_and(|error| error.code == Code::Unavailable);
        self.transaction.deadlocked || is_lost && !self.transaction.commit_sent
    }

    /// Rolls back what is still open. Gives the session back if it can be used again.
    pub fn reset(mut self) -> Option<Self> {
        self.queued.clear();
        let ended = std::mem::take(&mut self.transaction);
        // After a failover, a new connection may lead to the server that does take writes.
        if ended.failure.is_some_and(|error| error.code == Code::ReadOnly) {
            return None;
        }
        if ended.open && !self.link.is_lost() {
            self.script("ROLLBACK").ok()?;
        }
        (!self.link.is_lost()).then_some(self)
    }

    /// Runs statements without parameters, and returns the last row as text.
    pub fn script(&mut self, sql: &str) -> Result<Vec<String>> {
        let client = Arc::clone(&self.client);
        Ok(last_row(&self.ask(client.simple_query(sql))?))
    }

    pub fn read_clock(&mut self, first: &str) -> Result<Time> {
        let now = self.script(&format!("{first} SELECT {CLOCK}"))?.pop().and_then(|text| text.parse().ok());
        let now = now.ok_or_else(|| Error::new(Code::Io, "the database did not tell the time"))?;
        Ok(*self.now.insert(Time(now)))
    }

    pub fn queue_script(&mut self, sql: impl AsRef<str> + Send + 'static) -> Result<()> {
        let client = Arc::clone(&self.client);
        self.queue(0, async move { client.batch_execute(sql.as_ref()).await }.boxed())
    }

    /// The first poll adds the request to the driver's pipeline. Nothing is sent until the link is driven.
    fn submit<T>(&mut self, mut request: Request<T>) -> Result<Request<T>> {
        self.check()?;
        // Only a refusal by the driver itself comes at once.
        request.as_mut().now_or_never().transpose().map_err(|cause| self.fail(cause))?;
        Ok(request)
    }

    pub fn queue(&mut self, bytes: usize, request: Request<()>) -> Result<()> {
        let request = self.submit(request)?;
        self.queued.push_back(request);
        self.queued_bytes += bytes;
        if self.queued.len() > QUEUE_STATEMENTS || self.queued_bytes > QUEUE_BYTES { self.flush() } else { Ok(()) }
    }

    /// One round trip for the queue and all these requests.
    pub fn ask_all<T: Send>(&mut self, requests: Vec<Request<T>>) -> Result<Vec<T>> {
        let submitted: Vec<_> = requests.into_iter().map(|request| self.submit(request)).collect::<Result<_>>()?;
        self.flush()?;
        submitted.into_iter().map(|request| self.wait(request)).collect()
    }

    fn flush(&mut self) -> Result<()> {
        self.queued_bytes = 0;
        while let Some(request) = self.queued.pop_front() {
            self.wait(request)?;
        }
        self.check()
    }

    /// One round trip for the queue and this request.
    pub fn ask<T: Send>(&mut self, request: impl Future<Output = DriverResult<T>> + Send) -> Result<T> {
        self.check()?;
        let mut request = pin!(maybe_done(request));
        request.as_mut().now_or_never();
        self.flush()?;
        self.wait(async {
            request.as_mut().await;
            request.take_output().expect("it is done")
        })
    }

    pub fn wait<T: Send>(&mut self, answer: impl Future<Output = DriverResult<T>> + Send) -> Result<T> {
        let limit = if self.transaction.long { ANSWER_LIMIT_OF_LONG_WORK } else { ANSWER_LIMIT };
        let answer =
            self.link.wait(limit, answer).inspect_err(|silence| self.transaction.failure = Some(silence.clone()));
        self.transaction.has_answered = true;
        answer?.map_err(|cause| self.fail(cause))
    }

    fn check(&self) -> Result<()> {
        self.transaction.failure.clone().map_or(Ok(()), Err)
    }

    fn fail(&mut self, cause: tokio_postgres::Error) -> Error {
        self.transaction.deadlocked = cause.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED);
        let error = errors::translate(cause);
        if error.code == Code::Unavailable {
            self.link.abandon();
        }
        self.queued.clear();
        self.transaction.failure.insert(error).clone()
    }
}
