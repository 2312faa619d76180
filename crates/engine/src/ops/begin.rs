//! `call.begin`: the request and its answer.

use super::matching::Ask;
use super::outputs::check_paths;
use super::payloads::Loss;
use super::{OpenJob, Target, Transaction, check_label, check_name, check_value};
use ledger_core::protocol::*;
use ledger_core::{Error, Result};

pub(super) fn call_begin(op: &CallBegin, tx: &mut Transaction) -> Result<Begun> {
    check_name("tool", &op.tool)?;
    check_value("args", &op.args)?;
    check_label("key", op.key.as_ref())?;
    op.call_id.iter().filter(|id| !id.is_empty()).try_for_each(|id| check_name("call_id", id))?;
    check_paths(&op.outputs)?;
    if op.key.as_ref().is_some_and(String::is_empty) {
        return Err(Error::invalid("`key` is empty, which would make all such calls one")
            .hint("leave it out, or name the call"));
    }
    tx.change(Target::Run(&op.run_id), |open| {
        if let Some(first) = open.first_answer(op)? {
            return repeat(op, open, first);
        }
        open.require_live(&op.run_id)?;
        let ask = Ask::new(open, op)?;
        let answer = match open.find_match(&ask)? {
            Some(call) => open.answer_match(&ask, call)?,
            None => open.answer_new(&ask)?,
        };
        if open.context.request_id.is_some() && !(op.wait_ms > 0 && answer.may_lapse()) {
            // Without the receipt, which must exist in one place only, where it can be erased.
            open.keep_answer(op, &Begun { result: None, error: None, ..answer.clone() })?;
        }
        Ok(answer)
    })
}

/// The answer to a request that is sent again. `execute` stands only while its attempt does.
fn repeat(op: &CallBegin, open: &mut OpenJob, first: Begun) -> Result<Begun> {
    if first.verdict == Verdict::Hold {
        return Ok(first);
    }
    let mut call = open.call_by_key(&first.idempotency_key)?;
    if first.verdict == Verdict::Execute {
        open.require_live(&op.run_id)?;
        if call.is_running_in(open.run.no) && Some(call.attempt) == first.attempt {
            return Ok(first);
        }
    }
    match call.status.is_finished().then(|| open.receipt(&call)).transpose()? {
        Some(Ok(outcome)) => Ok(open.replayed(&call, outcome, op.style.unwrap_or(open.run.facts.style))),
        Some(Err(Loss::TooLarge)) => Err(open.too_large(&call)),
        _ => open.held(&mut call),
    }
}
