//! Locks on keys that may have no row yet. They last until the transaction ends.
//!
//! No transaction can deadlock on them. A group only ever tries for a key, and leaves out a member whose key is
//! taken. A request that runs alone may wait, but for one key only, and it takes no lock afterwards
//! but on its tenant's forms of that key, which nobody asks for without holding the key itself.

use std::sync::LazyLock;

use super::session::Session;
use super::statements::{OnLocked, Rows};
use crate::store::{Lookup, Sql, Statement};
use ledger_core::Result;

macro_rules! select {
    ($function:literal) => {
        concat!("SELECT ", $function, "(CAST(CAST('x' || encode(?1, 'hex') AS BIT(64)) AS BIGINT))")
    };
}

static TRY: LazyLock<Statement> = LazyLock::new(|| Statement::select(select!("pg_try_advisory_xact_lock")));

/// Tries for the key of that lookup. It is a statement of its own, so that the lookup's snapshot is taken after it.
pub fn attempt(keyed: &Lookup) -> Lookup<'static> {
    Lookup { statement: &TRY, ..keyed.to_static() }
}

pub fn is_won(attempt: &Rows) -> bool {
    attempt.first().is_some_and(|row| row.try_get(0).unwrap_or(false))
}

impl Session {
    pub fn try_key(&mut self, keyed: &Lookup) -> Result<bool> {
        Ok(self.fetch_all(&[&attempt(keyed)], OnLocked::Skip)?.iter().any(is_won))
    }

    pub fn wait_for_key(&mut self, keyed: &Lookup) -> Result<()> {
        self.write(select!("pg_advisory_xact_lock"), &keyed.params)
    }
}
