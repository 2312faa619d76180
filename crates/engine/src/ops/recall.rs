//! `call.recall`: a framework that goes on from its own checkpoint still has the outcomes before it.

use std::collections::HashSet;

use super::{Target, Transaction};
use crate::store::CallFilter;
use ledger_core::Result;
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::protocol::{CallRecall, Recalled};
use ledger_core::rules::verdict;

pub(super) fn call_recall(op: &CallRecall, tx: &mut Transaction) -> Result<Recalled> {
    let kept: HashSet<&str> = op.origins.iter().map(String::as_str).collect();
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
                if begin.kind == EventType::CallBegin && begin.detail::<BeginDetail>()?.origin.is_some_and(is_kept) {
                    open.mark(&mut call, &[Mark::Asked, Mark::Seen])?;
                    open.account_for_children(call.seq, EventNo::MAX)?;
                    recalled.calls += 1;
                }
            }
        }
    })
}
