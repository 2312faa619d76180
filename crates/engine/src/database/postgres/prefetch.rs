//! Locks the jobs of some requests and fetches the reads that they declare, usually in one round trip.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::RwLock;

use super::key_locks;
use super::session::Session;
use super::statements::{OnLocked, Rows};
use crate::ops::reads::{self, RunScope};
use crate::store::cipher::Cipher;
use crate::store::{Lookup, Row, decode_job, decode_run};
use ledger_core::protocol::Envelope;
use ledger_core::{Error, Result};

/// Past this the cache is emptied, which costs each live run one more round trip.
const MAX_SCOPES: usize = 8192;

/// One request's lookups with their rows. The lock of its job comes first.
pub type Prefetched = Vec<(Lookup<'static>, Rows)>;

/// The scope of each run that this process has served. With it, the reads need not wait for the job's row.
///
/// It only chooses which rows to fetch, so it needs no invalidation.
#[derive(Default)]
pub struct Scopes {
    of_runs: RwLock<HashMap<String, Arc<RunScope>>>,
    pub cipher: Option<Arc<dyn Cipher>>,
}

impl Scopes {
    fn get(&self, run_id: &str) -> Option<Arc<RunScope>> {
        self.of_runs.read().get(run_id).cloned()
    }

    fn insert(&self, run_id: &str, scope: RunScope) {
        let mut scopes = self.of_runs.write();
        if scopes.len() >= MAX_SCOPES {
            scopes.clear();
        }
        scopes.insert(run_id.to_owned(), Arc::new(scope));
    }
}

/// The rows for each request. `None` if its job was not locked for it: it names no run or an unknown one, its
/// job was skipped, or an earlier request of the batch has the same job and would make its rows stale.
pub fn prefetch(
    session: &mut Session,
    scopes: &Scopes,
    batch: &[Envelope],
    on_locked: OnLocked,
) -> Result<Vec<Option<Prefetched>>> {
    let mut wanted = Vec::new();
    let mut without_scope = Vec::new();
    for (index, envelope) in batch.iter().enumerate() {
        // PostgreSQL would refuse the whole batch for a NUL.
        let Some(run_id) = envelope.request.run_id().filter(|run_id| !run_id.contains('\0')) else { continue };
        wanted.push((index, Lookup::locked_job_of_run(run_id).to_static()));
        if let Some(scope) = scopes.get(run_id) {
            wanted.extend(scopes.declared(envelope, &scope).map(|lookup| (index, lookup)));
        } else {
            wanted.push((index, Lookup::run_by_id(run_id).to_static()));
            without_scope.push((index, run_id));
        }
    }
    let mut fetched: Vec<Prefetched> = batch.iter().map(|_| Vec::new()).collect();
    fetch(session, wanted, on_locked, &mut fetched)?;

    let mut wanted = Vec::new();
    for (index, run_id) in without_scope {
        let Some(scope) = scopes.scope_in(&fetched[index]) else { continue };
        wanted.extend(scopes.declared(&batch[index], &scope).map(|lookup| (index, lookup)));
        scopes.insert(run_id, scope);
    }
    fetch(session, wanted, on_locked, &mut fetched)?;

    let mut jobs = HashSet::new();
    let claim_job = |rows: Prefetched| {
        let job: i64 = rows.first()?.1.first()?.try_get("id").ok()?;
        jobs.insert(job).then_some(rows)
    };
    Ok(fetched.into_iter().map(claim_job).collect())
}

impl Scopes {
    /// The request's reads, with an attempt at each key before the read that needs it.
    fn declared(&self, envelope: &Envelope, scope: &RunScope) -> impl Iterator<Item = Lookup<'static>> {
        let with_attempt =
            |read: Lookup<'static>| [read.statement.locks_key().then(|| key_locks::attempt(&read)), Some(read)];
        let as_stored = |read| match &self.cipher {
            Some(cipher) => cipher.protect_lookup(&read).ok(),
            None => Some(read),
        };
        reads::declared(envelope, scope).into_iter().filter_map(as_stored).flat_map(with_attempt).flatten()
    }

    /// `None` also for a row that cannot be decoded, which the operation itself reports.
    fn scope_in(&self, fetched: &Prefetched) -> Option<RunScope> {
        let [(_, jobs), (_, runs)] = &fetched[..] else { return None };
        Some(RunScope::new(&self.first(jobs, decode_job)?, &self.first(runs, decode_run)?))
    }

    fn first<T>(&self, rows: &Rows, decode: fn(&mut Row) -> Result<T>) -> Option<T> {
        let row = rows.first()?;
        decode(Row::new(&|index| row.try_get(index).map_err(Error::damaged)).restoring_with(self.cipher.as_ref())).ok()
    }
}

/// Adds each lookup, with its rows, to the request of that index.
fn fetch(
    session: &mut Session,
    wanted: Vec<(usize, Lookup<'static>)>,
    on_locked: OnLocked,
    fetched: &mut [Prefetched],
) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let found = session.fetch_all(&wanted.iter().map(|(_, lookup)| lookup).collect::<Vec<_>>(), on_locked)?;
    for ((index, lookup), rows) in wanted.into_iter().zip(found) {
        fetched[index].push((lookup, rows));
    }
    Ok(())
}
