//! `call.recall` and `call.forget`: a caller says which outcomes it still has, and which it has lost.

use std::collections::HashSet;

use super::{Target, Transaction};
use crate::store::CallFilter;
use ledger_core::Result;
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::protocol::{CallForget, CallRecall, Forgotten, Recalled};
use ledger_core::rules::verdict;

pub(super) fn call_recall(op: &CallRecall, tx: &mut Transaction) -> Result<Recalled> {
    let kept: HashSet<&str> = op.origins.iter().map(String::as_str).collect();
    let keys: HashSet<&Key> = op.keys.iter().collect();
    let is_kept = |origin: String| verdict::is_kept(&origin, &kept);
    tx.change(Target::Run(&op.run_id), |open| {
        open.require_live(&op.run_id)?;
        let memory = open.memory();
        let mut recalled = Recalled { calls: 0 };
        let mut filter = CallFilter { after: open.lineage().closed_through, ..CallFilter::default() };
        loop {
            let page = open.calls(filter.clone(), PAGE_ROWS)?;
            let Some(last) = page.last() else { return Ok(recalled) };
            filter.after = last.seq;
            for mut call in page.into_iter().filter(|call| verdict::can_be_recalled(call, &memory)) {
                let begin = open.event(call.begin_event)?;
                if keys.contains(&call.key)
                    || begin.kind == EventType::CallBegin && begin.detail::<BeginDetail>()?.origin.is_some_and(is_kept)
                {
                    open.mark(&mut call, &[Mark::Asked, Mark::Seen])?;
                    open.account_for_children(call.seq, EventNo::MAX)?;
                    recalled.calls += 1;
                }
            }
        }
    })
}

pub(super) fn call_forget(op: &CallForget, tx: &mut Transaction) -> Result<Forgotten> {
    tx.change(Target::Run(&op.run_id), |open| {
        open.require_live(&op.run_id)?;
        let mut forgotten = Forgotten { calls: 0 };
        for key in &op.keys {
            let mut call = open.call_by_key(key)?;
            if call.status() == CallStatus::Succeeded {
                call.marks.erase(Mark::Seen);
                call.marks.add(Mark::Warned, open.run.position());
                open.store.require_sync();
                open.store.save_working_state(open.job.id, &call)?;
                open.note_no_longer_seen(&call)?;
                forgotten.calls += 1;
            }
        }
        Ok(forgotten)
    })
}
