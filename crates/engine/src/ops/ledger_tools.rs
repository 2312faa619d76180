//! `tools.call`: answers a model's call of one of the ledger's own tools, within its job.

use super::views::Showing;
use super::{Target, Transaction, bad_cursor, query, reconcile, reports, resolve};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::render::audience::Reader;
use ledger_core::render::ledger_tools::{self, CALLS_PER_LOOKUP, LookupArgs, ResolveArgs};
use ledger_core::render::messages::LISTED_CALLS;
use ledger_core::render::text::one_line;
use ledger_core::{Code, Error, Result};

pub(super) fn tools_call(op: &ToolsCall, tx: &mut Transaction) -> Result<ToolAnswer> {
    let mut context = tx.context.clone();
    context.client.audience.reader = Reader::ModelWithTools;
    context.authority.restricted = true;
    let tx = &mut Transaction { store: tx.store.reborrow(), context: &context, evidence: tx.evidence };
    let job = tx.find_job(Target::Run(&op.run_id), false)?;
    let mut decision = None;
    let text = match op.name {
        LedgerTool::Packet => packet(op, tx, &job)?,
        LedgerTool::Lookup => lookup(op, tx, &job, op.args.read::<Option<_>>()?.unwrap_or_default())?,
        LedgerTool::Resolve => ledger_tools::resolved(decision.insert(settle(op, tx, &job, op.args.read()?)?)),
    };
    Ok(ToolAnswer { text, decision })
}

fn packet(op: &ToolsCall, tx: &mut Transaction, job: &Job) -> Result<String> {
    reconcile::run_reconcile(&RunReconcile { run_id: op.run_id.clone() }, tx)?;
    let mut text = reports::job_packet(&JobPacket { job: job.name.clone(), ..JobPacket::default() }, tx)?.markdown;
    let mut entries = Vec::new();
    for peer in &op.peers {
        let mut open = tx.view_of(Target::Job(peer))?;
        for call in open.unfinished_calls()? {
            if entries.len() < LISTED_CALLS && call.is_cut_off(open.live_run()) {
                let view = open.call_view_without_outcome(&call, Showing::BRIEF)?;
                let audience = open.audience();
                let message =
                    if view.status == CallStatus::Running { audience.running(&view) } else { audience.in_doubt(&view) };
                entries.push(format!("\n- {message}\n"));
            }
        }
    }
    if !entries.is_empty() {
        text += &format!("\n## Cut off in other sessions\n{}", entries.concat());
    }
    Ok(text)
}

/// A call of the model's own job, or a peer's that may have happened. Any other is as good as absent.
fn reachable_call(op: &ToolsCall, tx: &mut Transaction, job: &Job, prefix: &str, showing: Showing) -> Result<CallView> {
    let absent = || {
        Error::new(Code::NotFound, format!("this job has no call {}", one_line(prefix, 80)))
            .hint(format!("{} with no arguments lists its calls", LedgerTool::Lookup))
    };
    let (owner, key) =
        tx.find_call(prefix).map_err(|error| if error.code == Code::NotFound { absent() } else { error })?;
    let mut open = tx.view_of(Target::Id(owner))?;
    let call = open.call_by_key(&key)?;
    if owner == job.id {
        open.call_view(&call, showing)
    } else if op.peers.contains(&open.job.name) && (call.is_cut_off(open.live_run()) || call.state.is_unproven()) {
        open.call_view_without_outcome(&call, showing)
    } else {
        Err(absent())
    }
}

fn lookup(op: &ToolsCall, tx: &mut Transaction, job: &Job, args: LookupArgs) -> Result<String> {
    // A model that must fill in every member leaves the unused ones empty.
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let cursor = given(args.cursor);
    if let Some(prefix) = given(args.idempotency_key) {
        let from = cursor.map_or(Ok(0), |cursor| cursor.parse().map_err(|_| bad_cursor()))?;
        return Ok(ledger_tools::whole(&reachable_call(op, tx, job, &prefix, Showing::MASKED)?, from));
    }
    let search = CallQuery {
        job: Some(job.name.clone()),
        tool: given(args.tool),
        status: args.status,
        text: given(args.text),
        current_lineage: true,
        newest_first: true,
        max_value_chars: Some(4000),
        limit: Some(CALLS_PER_LOOKUP),
        cursor,
        ..CallQuery::default()
    };
    let page = query::call_query(&search, tx)?;
    Ok(ledger_tools::listing(&page.calls, page.next_cursor.as_deref()))
}

fn settle(op: &ToolsCall, tx: &mut Transaction, job: &Job, args: ResolveArgs) -> Result<Decision> {
    ledger_tools::check_action(args.action)?;
    let call = reachable_call(op, tx, job, &args.idempotency_key, Showing::BRIEF)?;
    let decision = CallResolve {
        idempotency_key: call.idempotency_key.to_string(),
        action: args.action,
        reason: args.reason,
        result: ledger_tools::adopted_result(args.action, args.result, &call),
        by: Decider::Model,
        ..CallResolve::default()
    };
    let decided = resolve::call_resolve(&decision, tx)?;
    if call.job == job.name && decided.action != Action::Rerun {
        // The model knows the outcome that it has just recorded, so that must not draw a warning.
        tx.change(Target::Id(job.id), |open| {
            let mut call = open.call_by_key(&call.idempotency_key)?;
            open.mark(&mut call, &[Mark::Warned])
        })?;
    }
    Ok(decided)
}
