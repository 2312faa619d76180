//! Which calls the requests of each origin have meant.

use ledger_core::Result;
use ledger_core::model::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::statement::{lookup, statements};
use super::{Lookup, Row, Statement, Store, params};

/// One row of `origins`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// A digest of the lineage, the tool and the request's `origin`.
    pub origin: ShortDigest,
    pub call: CallNo,
    /// The call's failures up to this event answered other requests.
    pub asked_after: EventNo,
    /// That request made the call, and did not merely meet another's.
    pub is_own: bool,
}

statements! {
    BY_ORIGIN = Statement::select(
        "SELECT origin, call, asked_after, is_own FROM origins WHERE job_id = ?1 AND origin = ?2 ORDER BY call",
    );
    SAVE = Statement::upsert(
        "origins",
        &["job_id", "origin", "call", "asked_after", "is_own"],
        "ON CONFLICT (job_id, origin, call) DO UPDATE SET is_own = excluded.is_own",
    );
}

impl<'a> Lookup<'a> {
    pub fn origins(job: JobId, origin: &'a ShortDigest) -> Self {
        lookup!(BY_ORIGIN, job, origin)
    }
}

fn decode(row: &mut Row) -> Result<Origin> {
    Ok(Origin { origin: row.take()?, call: row.take()?, asked_after: row.take()?, is_own: row.take()? })
}

impl Store<'_> {
    pub fn origins(&mut self, job: JobId, origin: &ShortDigest) -> Result<Vec<Origin>> {
        self.look_up_all(Lookup::origins(job, origin), decode)
    }

    pub fn each_origin(&mut self, job: JobId, mut each: impl FnMut(Origin) -> Result<()>) -> Result<()> {
        let sql = "SELECT origin, call, asked_after, is_own FROM origins WHERE job_id = ?1 ORDER BY origin, call";
        self.sql.read(sql, params![job], &mut |row| each(decode(row)?).map(|()| true))
    }

    pub fn save_origin(&mut self, job: JobId, origin: &Origin) -> Result<()> {
        self.require_sync();
        self.sql.execute(&SAVE, params![job, &origin.origin, origin.call, origin.asked_after, origin.is_own])
    }
}
