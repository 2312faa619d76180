//! `call.finish` and `call.attach`: what a caller reports about an attempt.

use serde::Serialize;

use super::outputs::check_paths;
use super::payloads::command_chunks;
use super::reconcile::Settlement;
use super::secrets::without_echoes;
use super::{OpenJob, Target, Transaction, check_lease, sought};
use crate::store::{CallFilter, Order, json_text};
use ledger_core::limits::NAME_BYTES;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::rules::finish::{self, Consequence, Report};
use ledger_core::rules::resolve::not_running;
use ledger_core::rules::transition::{Change, Moment, transition};
use ledger_core::rules::{judge, prompt};
use ledger_core::secrets::withhold_from_text;
use ledger_core::{Code, Error, Json, Result};

/// How far back a finished call is still found by its `call_id`.
const RECENT_CALLS: u32 = 2000;

pub(super) fn call_finish(op: &CallFinish, tx: &mut Transaction) -> Result<Finished> {
    check_paths(&op.outputs)?;
    tx.change_once(Target::Run(&op.run_id), op, |open| {
        let run = if open.run.run_id == op.run_id { open.run.no } else { open.run_named(&op.run_id)?.no };
        let mut call = find_call(op, open, run)?;
        let (attempt, earlier) = find_attempt(op, open, &call, run)?;
        let report = Report {
            attempt,
            judgement: judgement(op, open, &call)?,
            earlier,
            live_run: open.live_run(),
            command_alive: attempt != call.attempt && open.live_process(&call).is_some(),
        };
        let consequence = finish::consequence(&call, &report);
        if let Some(approved) = op.approved.filter(|_| attempt == call.attempt && !open.context.authority.restricted)
            && open.current_decision(&call)?.is_some_and(|decision| prompt::is_open(&decision, attempt))
        {
            open.decide(&mut call, prompt::answer(approved), Settlement::By(Change::Note))?;
        }
        if consequence != Consequence::Nothing {
            record(op, open, &mut call, run, &report, consequence)?;
        }
        if let Some(delivered) = op.delivered.filter(|_| attempt == call.attempt) {
            note_delivery(open, &mut call, delivered)?;
        }
        Ok(Finished::from(&call))
    })
}

fn judgement(op: &CallFinish, open: &mut OpenJob, call: &Call) -> Result<Judgement> {
    match (op.status, &op.observed) {
        (Some(status), None) => Ok(judge::of_status(call, status, op.never_started)),
        (None, Some(seen)) if judge::is_success(seen) => Ok(Judgement::Succeeded),
        (None, Some(seen)) => Ok(judge::judge(call, &open.args_of(call)?.unwrap_or_default(), seen)),
        _ => Err(Error::invalid("call.finish needs either `status` or `observed`")
            .hint("send `observed` for an error, so that the ledger can judge whether the tool may have acted")),
    }
}

fn note_delivery(open: &mut OpenJob, call: &mut Call, delivered: bool) -> Result<()> {
    if delivered {
        return open.mark(call, finish::marks_of_delivery(call));
    }
    if !call.status().is_finished() {
        return Ok(());
    }
    call.marks.erase(Mark::Seen);
    open.store.require_sync();
    open.store.save_working_state(open.job.id, call)?;
    open.note_no_longer_seen(call)
}

fn find_call(op: &CallFinish, open: &mut OpenJob, run: RunNo) -> Result<Call> {
    let call_id = match (&op.idempotency_key, &op.call_id) {
        (Some(key), _) => return open.call_by_key(key),
        (None, Some(call_id)) => sought(call_id),
        (None, None) => return Err(Error::invalid("call.finish needs `idempotency_key` or `call_id`")),
    };
    let filter = CallFilter { call_id: Some(&call_id), order: Order::NewestFirst, ..CallFilter::default() };
    let mut calls = running_among_latest(open)?.unwrap_or_default();
    calls.retain(|call| call.is_running_in(run) && call.call_id.as_deref() == filter.call_id);
    if calls.is_empty() {
        calls = open.calls(CallFilter { unfinished: true, ..filter.clone() }, usize::MAX)?;
    }
    calls.retain(|call| call.marks.made_in(Mark::Executed, run));
    if calls.iter().any(|call| call.is_running_in(run)) {
        calls.retain(|call| call.is_running_in(run));
    }
    if calls.len() > 1 {
        return Err(Error::new(Code::Ambiguous, format!("several unfinished calls have call_id {call_id}"))
            .hint("send `idempotency_key` instead"));
    }
    if !calls.first().is_some_and(|call| call.is_running_in(run)) {
        // A repeated finish must find its own call, not an older one in doubt under the same label.
        let recent = CallFilter { after: CallNo(open.job.state.calls.0.saturating_sub(RECENT_CALLS)), ..filter };
        calls.extend(open.calls(recent, 16)?.into_iter().filter(|call| call.marks.made_in(Mark::Executed, run)));
    }
    let latest = calls.into_iter().max_by_key(|call| call.begin_event);
    latest.ok_or_else(|| Error::new(Code::NotFound, format!("run {} began no call with call_id {call_id}", op.run_id)))
}

/// All the running calls, if they are among the job's latest, and that is fewer to look at than its unfinished ones.
fn running_among_latest(open: &mut OpenJob) -> Result<Option<Vec<Call>>> {
    const LATEST: u32 = 64;
    let counts = open.lineage().counts;
    if counts.unfinished() <= LATEST {
        return Ok(None);
    }
    let after = CallNo(open.job.state.calls.0.saturating_sub(LATEST));
    let filter = CallFilter { after, status: Some(CallStatus::Running), ..CallFilter::default() };
    Ok(Some(open.calls(filter, usize::MAX)?).filter(|calls| calls.len() == counts.running as usize))
}

/// The attempt that this finish speaks for, and what that attempt has reported so far.
fn find_attempt(op: &CallFinish, open: &mut OpenJob, call: &Call, run: RunNo) -> Result<(u32, Option<Ending>)> {
    if call.is_running_in(run)
        && call.last_event == call.begin_event
        && op.attempt.is_none_or(|attempt| attempt == call.attempt)
    {
        return Ok((call.attempt, None));
    }
    let (mut reports, mut found) = (Vec::<FinishDetail>::new(), None);
    open.walk_history(call, |event| {
        if event.kind == EventType::CallFinish {
            reports.push(event.detail()?);
        } else if event.kind == EventType::CallBegin && event.run == run {
            found = Some(event.detail::<BeginDetail>()?.attempt)
                .filter(|&own| op.attempt.is_none_or(|attempt| attempt == own));
        }
        Ok(found.is_none())
    })?;
    let attempt = found.ok_or_else(|| {
        let which = op.attempt.map_or("an attempt".to_owned(), |attempt| format!("attempt {attempt}"));
        Error::new(Code::WrongStatus, format!("run {} did not begin {which} of call {}", op.run_id, call.key.short()))
            .hint("finish only what `call.begin` answered with `execute`; settle other calls with `call.resolve`")
    })?;
    Ok((attempt, reports.iter().find(|report| report.attempt == attempt).map(|report| report.status)))
}

fn record(
    op: &CallFinish,
    open: &mut OpenJob,
    call: &mut Call,
    run: RunNo,
    report: &Report,
    consequence: Consequence,
) -> Result<()> {
    let event = open.next_event();
    let in_lineage = call.seq > open.lineage().calls_before;
    let deferred = call.state.late_success().filter(|_| report.attempt == call.attempt);
    let secrets = open.secret_fields_of(call)?;
    let mut outputs = Vec::new();
    if report.attempt == call.attempt {
        call.processes.clear();
        call.input = op.input;
        if in_lineage {
            outputs = open.capture_outputs(&op.outputs, Some(call.seq), &secrets)?;
        }
    }
    if call.exec {
        open.claim(event, &command_chunks(op.result.as_ref()))?;
    }
    let cost = micros(op.cost_usd);
    call.cost_micros = call.cost_micros.saturating_add(cost);
    if in_lineage {
        open.job.state.lineage.cost_micros = open.lineage().cost_micros.saturating_add(cost);
    }
    // It comes from the tool's answer, so it must not cost the outcome its record.
    let external_id = op.external_id.as_deref().map(|id| withhold_from_text(id, &secrets));
    let external_id = external_id.map(|id| id[..id.floor_char_boundary(NAME_BYTES)].to_owned());
    call.external_id = external_id.or(call.external_id.take());
    match consequence {
        Consequence::Outcome => open.apply(call, Change::Finish(report.judgement)),
        Consequence::Deferred => open.apply(call, Change::LateSuccess),
        Consequence::Kept if report.attempt == call.attempt => open.apply(call, Change::LateReport),
        _ => {}
    }
    let late = consequence != Consequence::Outcome;
    let unproven = report.judgement == Judgement::Failed(Proof::Unproven);
    let detail = FinishDetail {
        attempt: report.attempt,
        // A late error that proves nothing leaves the call as much in doubt as it was.
        status: if late && unproven { Ending::InDoubt } else { report.judgement.into() },
        unproven: unproven && !late,
        late,
        outputs,
    };
    let [result, error] = [&op.result, &op.error].map(|part| Some(without_echoes(part.as_ref()?, call, &secrets)));
    let outcome = json_text(&OutcomeRef { result: result.as_deref(), error: error.as_deref() });
    open.record(call, Event { run, ..Event::new(EventType::CallFinish).with(&detail) }, Some(&outcome))?;

    let settlement = match (consequence, deferred) {
        (Consequence::Settles(Action::Adopt), _) => Some((Action::Adopt, event)),
        (_, Some(late)) if call.status() != CallStatus::Succeeded => Some((Action::Adopt, late)),
        (Consequence::Settles(action), None) => Some((action, event)),
        _ => None,
    };
    if let Some((action, event)) = settlement {
        open.decide(call, finish::late_ruling(action), Settlement::Event(event))?;
    }
    Ok(())
}

/// An [`Outcome`] that borrows its values, which may be large.
#[derive(Serialize)]
struct OutcomeRef<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Json>,
}

pub(super) fn call_attach(op: &CallAttach, tx: &mut Transaction) -> Result<Finished> {
    check_lease(op.lease_s)?;
    let job = tx.find_job(Target::Run(&op.run_id), true)?;
    let call = tx.store.call_by_key(job.id, &op.idempotency_key)?;
    let running = call.filter(|call| call.is_running_for(&op.run_id));
    let mut call = running.ok_or_else(|| not_running(&op.run_id, &op.idempotency_key))?;
    call.input = op.input.or(call.input);
    if let Some(process) = op.process.clone().filter(|process| !call.processes.contains(process)) {
        call.processes.truncate(3);
        call.processes.push(process);
    }
    if let Some(seconds) = op.lease_s {
        let now = tx.store.now()?;
        let renewal = Change::Renew { lease_until: now.plus_seconds(seconds) };
        transition(&mut call, renewal, &Moment { event: EventNo::NONE, now, memory: &Memory::default() });
    }
    // After a power cut no process here lives, but one elsewhere may, and its input still tells calls apart.
    if op.input.is_some() || call.state.lease_until().is_some() {
        tx.store.require_sync();
    }
    tx.store.save_working_state(job.id, &call)?;
    Ok(Finished::from(&call))
}
