//! `job.outlook`: whether anything will resume a job.

use super::{OpenJob, Target, Transaction, sought};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::rules::outlook::{Standing, outlook};
use ledger_core::rules::recovery::is_hold;
use ledger_core::{Code, Error, Result};

pub(super) fn job_outlook(op: &JobOutlook, tx: &mut Transaction) -> Result<Outlook> {
    let mut open = tx.view_of(Target::Job(&op.job))?;
    let asked = match &op.run_id {
        Some(run_id) => run_of_job(&mut open, run_id)?,
        None => open.run.clone(),
    };
    let is_closed = asked.no < open.lineage().first_run;
    let run = open.last_run_of_turn_of(asked.no)?.filter(|_| !is_closed).unwrap_or(asked);
    let unfinished = open.unfinished_in_turn(&run.turn.runs)?;
    let mut holds = unfinished.iter().filter(|call| is_hold(open.call_status(call), call.effect)).count() as u64;
    let recovery = open.store.recovery(open.job.id, run.no)?;
    if let Some((job, seq)) = recovery.as_ref().and_then(|recovery| recovery.waits_for) {
        holds += u64::from(open.store.call(job, seq)?.is_some_and(|call| call.status() == CallStatus::InDoubt));
    }
    let is_latest = run.no == open.run.no;
    let status = if is_latest { open.run_status(&run) } else { run.status };
    let standing = Standing {
        job: &open.job.name,
        run: &run,
        status,
        is_latest,
        is_closed,
        unfinished: unfinished.len() as u64,
        holds,
        // A crash that nobody has recorded yet falls due with the next sweep.
        is_due: recovery.as_ref().map_or(status != run.status, |recovery| recovery.due_at.is_some()),
        claims: recovery.map_or(0, |recovery| recovery.claims),
    };
    Ok(outlook(&standing, open.audience()))
}

fn run_of_job(open: &mut OpenJob, run_id: &str) -> Result<Run> {
    let named = open.store.run_by_id(&sought(run_id))?;
    let own = named.map(|run| open.store.run(open.job.id, run.no)).transpose()?.flatten();
    own.filter(|run| run.run_id == run_id)
        .ok_or_else(|| Error::new(Code::NotFound, format!("job {} has no such run", open.job.name)))
}
