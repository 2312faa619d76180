//! Lists of calls, by which a begin finds the few that matter to it. A call that goes well is on none.

use super::calls::{decode, select};
use super::statement::{lookup, statements};
use super::{Lookup, Order, Statement, Store, params, position, row_id};
use ledger_core::Result;
use ledger_core::model::*;

statements! {
    AFTER = Statement::select(select!(
        "JOIN call_lists l ON l.call = id WHERE l.job_id = ?1 AND l.kind = ?2 AND l.name = ?3 AND l.call > ?4
         ORDER BY l.call LIMIT ?5"
    ));
    BEFORE = Statement::select(select!(
        "JOIN call_lists l ON l.call = id WHERE l.job_id = ?1 AND l.kind = ?2 AND l.name = ?3 AND l.call < ?4
         ORDER BY l.call DESC LIMIT ?5"
    ));
    ADD = Statement::upsert("call_lists", &["job_id", "kind", "name", "call"], "ON CONFLICT DO NOTHING");
}

#[derive(Debug, Clone, Copy)]
pub enum ListKind {
    /// Writes that may hold up a new one of the live run.
    Concerns,
    /// Writes of earlier turns that may still draw a warning.
    Lingering,
    Denied,
    Loose,
}

impl ListKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Concerns => "concern",
            Self::Lingering => "lingering",
            Self::Denied => "denied",
            Self::Loose => "loose",
        }
    }
}

/// It may hold calls that no longer belong there, so its reader checks each.
#[derive(Debug, Clone, Copy)]
pub struct CallList {
    pub job: JobId,
    pub kind: ListKind,
    pub name: ShortDigest,
}

impl<'a> Lookup<'a> {
    /// The calls that follow `past` in that order, or else the first.
    pub fn listed_calls(list: &'a CallList, order: Order, past: Option<CallNo>, limit: usize) -> Self {
        let CallList { job, kind, ref name } = *list;
        match order {
            Order::OldestFirst => {
                lookup!(AFTER, job, kind.as_str(), name, row_id(job, past.unwrap_or_default()), limit)
            }
            Order::NewestFirst => {
                lookup!(BEFORE, job, kind.as_str(), name, row_id(job, past.unwrap_or(CallNo::MAX)), limit)
            }
        }
    }
}

impl Store<'_> {
    pub fn listed_calls(
        &mut self,
        list: &CallList,
        order: Order,
        past: Option<CallNo>,
        limit: usize,
    ) -> Result<Vec<Call>> {
        self.look_up_all(Lookup::listed_calls(list, order, past, limit), decode)
    }

    /// The positions after `after` that are on any list of that kind.
    pub fn listed_positions(&mut self, job: JobId, kind: ListKind, after: CallNo) -> Result<Vec<CallNo>> {
        let sql = "SELECT DISTINCT call FROM call_lists WHERE job_id = ?1 AND kind = ?2 AND call > ?3 ORDER BY call";
        self.all(sql, params![job, kind.as_str(), row_id(job, after)], |row| row.take().map(position))
    }

    pub fn list_call(&mut self, list: &CallList, seq: CallNo) -> Result<()> {
        self.sql.execute(&ADD, params![list.job, list.kind.as_str(), &list.name, row_id(list.job, seq)])
    }

    pub fn unlist_call(&mut self, list: &CallList, seq: CallNo) -> Result<()> {
        let sql = "DELETE FROM call_lists WHERE job_id = ?1 AND kind = ?2 AND name = ?3 AND call = ?4";
        self.sql.write(sql, params![list.job, list.kind.as_str(), &list.name, row_id(list.job, seq)])
    }

    pub fn remove_lists(&mut self, job: JobId, kind: ListKind) -> Result<()> {
        self.sql.write("DELETE FROM call_lists WHERE job_id = ?1 AND kind = ?2", params![job, kind.as_str()])
    }
}
