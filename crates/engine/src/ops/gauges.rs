//! What waits for somebody, counted from indexes alone.

use crate::store::Store;
use ledger_core::Result;
use ledger_core::model::*;
use ledger_core::rules::notice::{HEARTBEAT_S, crash_counts_for_s};

#[derive(Debug, Clone, Copy)]
pub struct Backlog {
    pub count: i64,
    /// Zero if there is none.
    pub oldest_s: f64,
}

#[derive(Debug)]
pub struct Gauges {
    pub holds: Vec<(CallStatus, Backlog)>,
    pub crashes: Vec<(Option<RecoveredBy>, Backlog)>,
    pub notices: Backlog,
}

pub fn read(store: &mut Store) -> Result<Gauges> {
    let now = store.now()?;
    let backlog =
        |(count, oldest): (i64, Option<Time>)| Backlog { count, oldest_s: now.seconds_since(oldest.unwrap_or(now)) };
    let notices = backlog(store.count_deliveries(now.plus_seconds(-3.0 * HEARTBEAT_S))?);
    let mut gauges = Gauges { holds: Vec::new(), crashes: Vec::new(), notices };
    for status in [CallStatus::AwaitingApproval, CallStatus::InDoubt] {
        gauges.holds.push((status, backlog(store.count_holds(status)?)));
    }
    for by in [Some(RecoveredBy::Command), Some(RecoveredBy::Input), None] {
        gauges.crashes.push((by, backlog(store.count_crashes(by, now.plus_seconds(-crash_counts_for_s(by)))?)));
    }
    Ok(gauges)
}
