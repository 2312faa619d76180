//! Runs requests on their prefetched rows, and buffers their writes so that they leave with the commit.
//!
//! Each operation runs once. A read that it did not declare goes to the server, after the writes so far.

use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::key_locks;
use super::prefetch::Prefetched;
use super::session::Session;
use super::statements::{Write, visit_row};
use crate::database::{GroupWork, Senders, Work};
use crate::store::{EachRow, Lookup, Sql, Statement, Value};
use ledger_core::model::Time;
use ledger_core::rules::wait::Topic;
use ledger_core::{Code, Error, Result};

/// Runs a request that has the transaction to itself. On an error the caller rolls back.
pub fn run_alone(session: &mut Session, prefetched: Prefetched, work: Work) -> Result<()> {
    let mut member = Member { session, prefetched, writes: Vec::new(), group: None };
    work(&mut member)?;
    member.flush()
}

/// Runs the requests in order, and says how each ended: `None` if it wrote nothing, and must be run alone.
pub fn run_together(
    session: &mut Session,
    batch: Vec<Option<Prefetched>>,
    senders: Senders,
    work: GroupWork,
) -> Result<Vec<Option<Result<()>>>> {
    let mut ends = vec![None; batch.len()];
    let mut group = Group::default();
    for (index, prefetched) in batch.into_iter().enumerate() {
        if let Some(prefetched) = prefetched {
            let mut member = Member { session, prefetched, writes: Vec::new(), group: Some(&mut group) };
            // A request that panics is left out and run again alone, so that only it fails.
            let end = catch_unwind(AssertUnwindSafe(|| work(index, &mut member).map(drop))).ok();
            let writes = member.writes;
            let end = if take(&mut group.met_locked_key) { None } else { end };
            group.end_member(session, matches!(end, Some(Ok(()))).then_some(writes))?;
            ends[index] = end;
        }
        let is_answered = match &ends[index] {
            Some(Ok(())) => true,
            Some(Err(refusal)) => refusal.code != Code::NeedsEvidence,
            None => false,
        };
        if senders == Senders::One && !is_answered {
            break;
        }
    }
    session.queue_all(group.writes)?;
    Ok(ends)
}

#[derive(Default)]
struct Group {
    /// The buffered writes of each member that has succeeded.
    writes: Vec<Vec<Write>>,
    /// The member that is running has sent writes, after a savepoint.
    has_savepoint: bool,
    /// The member that is running needs a key that another transaction has.
    met_locked_key: bool,
    /// The keys that members have locked so far.
    keys: Vec<Lookup<'static>>,
}

impl Group {
    /// Keeps the member's writes; with `None`, undoes those that it has sent.
    fn end_member(&mut self, session: &mut Session, writes: Option<Vec<Write>>) -> Result<()> {
        if take(&mut self.has_savepoint) {
            session.queue_script(match writes {
                Some(_) => "RELEASE member",
                None => "ROLLBACK TO member; RELEASE member",
            })?;
        }
        self.writes.extend(writes);
        Ok(())
    }
}

/// One request's view of the transaction.
struct Member<'a> {
    session: &'a mut Session,
    prefetched: Prefetched,
    writes: Vec<Write>,
    group: Option<&'a mut Group>,
}

impl Member<'_> {
    /// Afterwards the key's row is prefetched only if it is still current.
    fn lock_key(&mut self, keyed: &Lookup) -> Result<()> {
        let attempt = key_locks::attempt(keyed);
        let was_won = self.prefetched.iter().any(|(lookup, rows)| *lookup == attempt && key_locks::is_won(rows));
        // The lock belongs to the transaction, so it does not keep a group's members from one another.
        let is_first = self.group.as_ref().is_none_or(|group| !group.keys.contains(&keyed.to_static()));
        if !(was_won && is_first) {
            self.prefetched.retain(|(lookup, _)| lookup != keyed);
        }
        match &mut self.group {
            None if was_won => {}
            None => self.session.wait_for_key(keyed)?,
            Some(group) if was_won || self.session.try_key(keyed)? => group.keys.push(keyed.to_static()),
            Some(group) => {
                group.met_locked_key = true;
                return Err(Error::new(Code::Busy, "another transaction has the key"));
            }
        }
        Ok(())
    }

    /// Queues every buffered write, so that the next read sees it.
    fn flush(&mut self) -> Result<()> {
        if let Some(group) = &mut self.group {
            self.session.queue_all(take(&mut group.writes))?;
            if !self.writes.is_empty() && !group.has_savepoint {
                self.session.queue_script("SAVEPOINT member")?;
                group.has_savepoint = true;
            }
        }
        self.session.queue_all(vec![take(&mut self.writes)])
    }
}

impl Sql for Member<'_> {
    fn write(&mut self, sql: &str, params: &[Value]) -> Result<()> {
        // A plain statement may change any table.
        self.prefetched.clear();
        self.writes.push(Write::Plain(sql.to_owned(), params.iter().map(Value::to_static).collect()));
        Ok(())
    }

    fn execute(&mut self, statement: &'static Statement, params: &[Value]) -> Result<()> {
        self.prefetched.retain(|(lookup, _)| !statement.may_change(lookup.statement));
        self.writes.push(Write::Batchable(statement, params.iter().map(Value::to_static).collect()));
        Ok(())
    }

    fn read(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        self.flush()?;
        self.session.read(sql, params, each)
    }

    fn read_locking(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        self.flush()?;
        self.session.read_locking(sql, params, each)
    }

    fn read_unless_locked(&mut self, sql: &str, params: &[Value], each: EachRow) -> Result<()> {
        self.flush()?;
        self.session.read_unless_locked(sql, params, each)
    }

    fn look_up(&mut self, lookup: &Lookup, each: EachRow) -> Result<()> {
        if lookup.statement.locks_key() {
            self.lock_key(lookup)?;
        }
        let Some((_, rows)) = self.prefetched.iter().find(|(declared, _)| declared == lookup) else {
            self.flush()?;
            return self.session.look_up(lookup, each);
        };
        for row in rows {
            if !visit_row(row, each)? {
                break;
            }
        }
        Ok(())
    }

    fn announce(&mut self, topic: Topic) {
        self.session.announce(topic);
    }

    fn now(&mut self) -> Result<Time> {
        self.session.now()
    }
}
