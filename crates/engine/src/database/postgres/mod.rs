//! Transactions on PostgreSQL. A writer locks the row of its job, and nothing wider.

mod address;
mod batch;
mod chores;
mod connector;
mod environment;
mod errors;
mod group;
mod key_locks;
mod link;
mod listener;
mod parameters;
mod password_file;
mod pool;
mod prefetch;
mod prepared;
mod schema;
mod session;
mod statements;
mod tls;
mod values;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use address::Address;
use connector::Connector;
use environment::Environment;
pub use environment::variables_to_hand_on;
use listener::Listener;
use pool::{Pool, Quota};
use prefetch::{Scopes, prefetch};
use session::{Purpose, Session};
use statements::OnLocked;

use super::{Chore, Database, Engine, GroupWork, Lifespan, Senders, Weight, Work};
use crate::store::cipher::Cipher;
use crate::waiters::{Waiter, Waiters};
use ledger_core::protocol::Envelope;
use ledger_core::rules::wait::Topic;
use ledger_core::{Code, Error, Result};

const READERS: u32 = 4;
/// While one group waits for its commit, the other is made ready.
pub const GROUPS_AT_ONCE: u32 = 2;
/// How long to wait for a server that does not answer at first: the address may simply be wrong.
const RETRY_AT_OPEN: Duration = Duration::from_secs(3);
/// How long to wait for a server that has gone away, as in a restart.
const RETRY_LIMIT: Duration = Duration::from_secs(15);
/// A service refuses sooner, since its clients send again.
const RETRY_IN_SERVICE: Duration = Duration::from_secs(3);
/// How long work waits for its turn at a connection. A command's few threads wait for as long as a request may take.
const QUOTA_WAIT: Duration = Duration::from_secs(30);
const QUOTA_WAIT_IN_COMMAND: Duration = Duration::from_secs(3600);

struct PostgresDatabase {
    connector: Arc<Connector>,
    pool: Pool,
    writers: Quota,
    /// A separate quota, so that long queries never take all the connections.
    readers: Option<Quota>,
    /// A separate quota, so that requests which wait for one locked job never hold up the calls of others.
    groups: Option<Quota>,
    /// Not behind a pooler, where waiters poll.
    can_listen: bool,
    retry_limit: Duration,
    scopes: Scopes,
    waiters: Arc<Waiters>,
    /// Started by the first waiter.
    listener: OnceLock<Listener>,
}

/// Opens the ledger at a `postgres://` address, migrating its tables as needed. `None` if there is none, and none may be created.
pub fn open(url: &str, lifespan: Lifespan, may_create: bool) -> Result<Option<Engine>> {
    let connector = Arc::new(Connector::new(Address::parse(url, &Environment::of_process(url))?));
    let connect = || Session::connect(&connector).map_err(|error| Failure::transient_if(Code::Unavailable, error));
    let first = retry(RETRY_AT_OPEN, connect)
        .and_then(|mut session| schema::migrate(&mut session, may_create).map(|exists| exists.then_some(session)))
        .map_err(|error| connector.address.blame(error))?;
    let Some(first) = first else { return Ok(None) };
    let (pool, can_listen) = (Pool::default(), !first.is_pooled);
    pool.put(first);
    let is_lasting = matches!(lifespan, Lifespan::Process | Lifespan::Service);
    let writers = match is_lasting {
        true => Quota::new(connector.address.pool_size, QUOTA_WAIT),
        false => Quota::new(1, QUOTA_WAIT_IN_COMMAND),
    };
    let [readers, groups] = [READERS, GROUPS_AT_ONCE].map(|size| is_lasting.then(|| Quota::new(size, QUOTA_WAIT)));
    let retry_limit = if lifespan == Lifespan::Service { RETRY_IN_SERVICE } else { RETRY_LIMIT };
    Ok(Some(Engine::new(PostgresDatabase {
        connector,
        pool,
        can_listen,
        writers,
        readers,
        groups,
        retry_limit,
        scopes: Scopes::default(),
        waiters: Arc::default(),
        listener: OnceLock::new(),
    })))
}

enum Failure {
    /// Nothing was committed, and another try may succeed.
    Transient(Error),
    Final(Error),
}

impl Failure {
    fn transient_if(code: Code, error: Error) -> Self {
        if error.code == code { Self::Transient(error) } else { Self::Final(error) }
    }
}

/// Tries until a failure is final, or `retry_limit` has gone by since the first.
fn retry<T>(retry_limit: Duration, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    let mut failing_since = None;
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Final(error)) => return Err(error),
            Err(Failure::Transient(error)) => {
                let waited = failing_since.get_or_insert_with(Instant::now).elapsed();
                if waited >= retry_limit {
                    return Err(error);
                }
                tracing::debug!("trying again: {}", error.message);
                std::thread::sleep((waited / 2).clamp(Duration::from_millis(2), Duration::from_millis(250)));
            }
        }
    }
}

impl PostgresDatabase {
    /// Never migrates: a database that has lost its tables must not pass for an empty ledger.
    fn reconnect(&self) -> Result<Session> {
        Session::connect(&self.connector)
            .and_then(|mut session| schema::require_current(&mut session).map(|()| session))
            .map_err(|error| self.connector.address.blame(error))
    }

    fn with_session<T>(&self, quota: &Quota, mut attempt: impl FnMut(&mut Session) -> Result<T, Failure>) -> Result<T> {
        let _permit = quota.acquire()?;
        retry(self.retry_limit, || {
            let taken = self.pool.take(|| self.reconnect());
            let mut session = taken.map_err(|error| Failure::transient_if(Code::Unavailable, error))?;
            let result = attempt(&mut session);
            match session.reset() {
                Some(session) => self.pool.put(session),
                None => self.pool.close_idle(),
            }
            result
        })
    }

    fn run_repeatably<T>(
        &self,
        quota: &Quota,
        purpose: Purpose,
        mut work: impl FnMut(&mut Session) -> Result<T>,
    ) -> Result<T> {
        self.with_session(quota, |session| {
            let result = session.begin(purpose).and_then(|()| work(session));
            result.map_err(
                |error| if session.may_try_again() { Failure::Transient(error) } else { Failure::Final(error) },
            )
        })
    }

    /// For work that cannot be repeated: it starts only once the connection has proved alive.
    fn run_once<T>(&self, purpose: Purpose, mut work: impl FnMut(&mut Session) -> Result<T>) -> Result<T> {
        let quota = self.readers.as_ref().filter(|_| purpose != Purpose::HeavyWrite).unwrap_or(&self.writers);
        self.with_session(quota, |session| {
            session.begin(purpose).map_err(|error| Failure::transient_if(Code::Unavailable, error))?;
            work(session).map_err(Failure::Final)
        })
    }
}

impl Database for PostgresDatabase {
    fn write(&self, weight: Weight, work: Work) -> Result<()> {
        if weight == Weight::Heavy {
            return self.run_once(Purpose::HeavyWrite, |session| work(session).and_then(|_| session.commit()));
        }
        self.run_repeatably(&self.writers, Purpose::Write, |session| work(session).and_then(|_| session.commit()))
    }

    fn write_request(&self, envelope: &Envelope, _: Weight, work: Work) -> Result<()> {
        self.run_repeatably(&self.writers, Purpose::Write, |session| {
            let prefetched = prefetch(session, &self.scopes, std::slice::from_ref(envelope), OnLocked::Wait)?;
            group::run_alone(session, prefetched.into_iter().flatten().flatten().collect(), work)?;
            session.commit()
        })
    }

    fn write_group(&self, batch: &[Envelope], senders: Senders, work: GroupWork) -> Vec<Option<Result<()>>> {
        let ends = self.run_repeatably(self.groups.as_ref().unwrap_or(&self.writers), Purpose::GroupWrite, |session| {
            let prefetched = prefetch(session, &self.scopes, batch, OnLocked::Skip)?;
            let ends = group::run_together(session, prefetched, senders, work)?;
            session.commit().map(|()| ends)
        });
        // After any other error the server has rolled back. Run alone, only the request that caused it fails.
        ends.unwrap_or_else(|error| vec![(error.code == Code::Unavailable).then_some(Err(error)); batch.len()])
    }

    fn read(&self, work: Work) -> Result<()> {
        self.run_once(Purpose::Read, |session| work(session).map(drop))
    }

    fn maintain(&self, chore: &Chore) -> Result<Vec<String>> {
        match chore {
            Chore::Check => self.run_once(Purpose::Read, chores::missing_parts),
            Chore::Compact => self.run_once(Purpose::Vacuum, chores::vacuum).map(|()| Vec::new()),
            Chore::Rewrite => self.run_once(Purpose::Vacuum, chores::rewrite).map(|()| Vec::new()),
            Chore::CopyInto(path) => {
                self.run_once(Purpose::Read, |session| chores::copy_into(session, path)).map(|()| Vec::new())
            }
        }
    }

    fn subscribe(&self, topics: &[Topic], waiter: &Arc<Waiter>) -> Result<()> {
        if !self.can_listen {
            return Err(errors::unavailable("a pooler passes on no notifications"));
        }
        self.waiters.add(topics, waiter);
        if self.listener.get_or_init(|| Listener::start(&self.connector, &self.waiters)).is_down() {
            return Err(errors::unavailable("it cannot be listened to"));
        }
        self.with_session(self.readers.as_ref().unwrap_or(&self.writers), |session| {
            listener::add_waits(session, topics).map_err(|error| Failure::transient_if(Code::Unavailable, error))
        })
    }

    fn use_cipher(&mut self, cipher: &Arc<dyn Cipher>) {
        self.scopes.cipher = Some(Arc::clone(cipher));
    }

    fn has_one_writer(&self) -> bool {
        false
    }
}
