//! The rows that a connection has just used, so that a job's next operation need not read them again.

use std::collections::HashMap;
use std::hash::Hash;

use super::Store;
use super::format::CallRecord;
use ledger_core::Result;
use ledger_core::model::*;

/// Of each kind. Past that they are all dropped, and read again as they are needed.
const MAX_ROWS: usize = 512;

/// A driver must empty it after any rollback, and whenever another connection has written.
#[derive(Default)]
pub struct Recent {
    pub(super) jobs: HashMap<JobId, Job>,
    pub(super) job_of_run: HashMap<String, JobId>,
    pub(super) runs: HashMap<i64, Run>,
    pub(super) narrowings: HashMap<(JobId, String), i64>,
    /// Calls that were added and not changed since.
    pub(super) new_calls: HashMap<(JobId, Key), CallRecord>,
}

type Shelf<K, V> = fn(&mut Recent) -> &mut HashMap<K, V>;

impl Store<'_> {
    pub(super) fn recall<K: Hash + Eq, V: Clone>(&mut self, shelf: Shelf<K, V>, key: &K) -> Option<V> {
        shelf(self.sql.recent()?).get(key).cloned()
    }

    pub(super) fn remember<K: Hash + Eq, V: Clone>(&mut self, shelf: Shelf<K, V>, key: K, row: &V) {
        let Some(rows) = self.sql.recent().map(shelf) else { return };
        if rows.len() >= MAX_ROWS {
            rows.clear();
        }
        rows.insert(key, row.clone());
    }

    pub(super) fn forget<K: Hash + Eq, V>(&mut self, shelf: Shelf<K, V>, key: &K) {
        self.sql.recent().and_then(|recent| shelf(recent).remove(key));
    }

    pub(super) fn forget_all<K, V>(&mut self, shelf: Shelf<K, V>) {
        self.sql.recent().map(shelf).into_iter().for_each(HashMap::clear);
    }

    pub(super) fn recall_or_load<K: Hash + Eq, V: Clone>(
        &mut self,
        shelf: Shelf<K, V>,
        key: K,
        load: impl FnOnce(&mut Self) -> Result<Option<V>>,
    ) -> Result<Option<V>> {
        match self.recall(shelf, &key) {
            None => Ok(load(self)?.inspect(|row| self.remember(shelf, key, row))),
            recalled => Ok(recalled),
        }
    }
}
