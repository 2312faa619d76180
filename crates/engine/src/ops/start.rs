//! `run.start`.

use serde_json::json;

use super::divergence::WARNINGS;
use super::open_job::SCANS;
use super::outputs::Survey;
use super::reconcile::Settlement;
use super::{OpenJob, Target, Transaction, check_label, check_name, check_text, check_value};
use crate::store::CallFilter;
use ledger_core::json::canonical;
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::rules::retry::Review;
use ledger_core::rules::start::{self, Admission, DEFAULT_MAX_RETRIES, Obstacles, Wish};
use ledger_core::{Error, Json, Result};

const DEFAULT_LEASE_S: f64 = 60.0;

/// What an admitted start carries out.
#[derive(Default)]
struct Course {
    admission: Admission,
    checkpoint: Option<(Checkpoint, Json)>,
    survey: Survey,
    goal: Option<String>,
}

fn check(op: &RunStart) -> Result<()> {
    check_name("job", &op.job)?;
    check_text("goal", op.goal.as_ref())?;
    check_text("workspace", op.workspace.as_ref())?;
    check_label("provider_session_id", op.provider_session_id.as_ref())?;
    check_label("trace_id", op.trace_id.as_ref())?;
    op.from.iter().try_for_each(|from| check_name("from", from))?;
    op.config.iter().try_for_each(|config| check_value("config", config))?;
    op.launch.iter().try_for_each(|launch| check_value("launch", launch))?;
    if op.lease_s.is_some_and(|seconds| !(0.001..=604_800.0).contains(&seconds)) {
        return Err(Error::invalid("`lease_s` must be above 0 and at most 604800 (a week)"));
    }
    Ok(())
}

pub(super) fn run_start(op: &RunStart, tx: &mut Transaction) -> Result<Started> {
    check(op)?;
    tx.store.add_job(&op.job)?;
    tx.change_once(Target::Job(&op.job), op, |open| start(op, open))
}

fn start(op: &RunStart, open: &mut OpenJob) -> Result<Started> {
    let audience = open.audience().clone();
    let wish = Wish {
        job: &op.job,
        mode: op.mode.unwrap_or_default(),
        style: op.style.unwrap_or(open.run.facts.style),
        if_done: op.if_done,
        force: op.force,
        max_retries: op.max_retries.unwrap_or(DEFAULT_MAX_RETRIES),
        audience: &audience,
    };
    if open.live_run().is_some() {
        if !op.takeover {
            return Err(start::run_live(&wish, &open.run));
        }
        open.run.facts.summary = Some("taken over by another run".to_owned());
        let event = Event::new(EventType::RunTakeover).with(&json!({ "by": open.context.actor() }));
        open.close_run(RunStatus::Interrupted, event)?;
    }
    if op.workspace.is_some() {
        open.job.state.workspace.clone_from(&op.workspace);
    }
    let previous = (open.run.no > 0).then(|| open.run.clone());
    let resumes = start::resumes(&wish, previous.as_ref(), open.lineage())?;
    let previous = previous.filter(|_| resumes);
    let (course, mut decisions) = match &previous {
        Some(previous) => (admit_resume(op, open, &wish, previous)?, Vec::new()),
        None => close_lineage(op, open, &wish)?,
    };
    open_run(op, open, &wish, previous.as_ref(), &course)?;
    let mut notices = Vec::new();
    for refusal in &course.admission.forced {
        let detail = json!({ "code": refusal.code, "overrode": refusal.message, "by": open.context.actor() });
        open.append(
            Event { caused_by: Some(open.run.facts.start_event), ..Event::new(EventType::RunForce).with(&detail) },
            None,
        )?;
        notices.push(format!("forced, although {}", refusal.message));
    }
    if let Some(cause) = &course.admission.redo {
        notices.push(format!("{cause}; the job has made no writes, so every call executes again"));
    }
    let restore = open.settle_outputs(course.survey, course.admission.redo.is_some())?;
    if let Some(previous) = &previous {
        review_failures(op, open, previous)?;
        decisions = open.reconcile_at_start()?;
    }
    let first_run = open.lineage().first_run;
    Ok(Started {
        run_id: open.run.run_id.clone(),
        job: op.job.clone(),
        previous_run_id: open.run.facts.previous_run_id.clone(),
        retry_count: open.run.facts.retry_count,
        style: wish.style,
        provider_session_id: open.run.facts.provider_session_id.clone(),
        decisions,
        checkpoint: course
            .checkpoint
            .map(|(checkpoint, state)| Resumed { checkpoint_id: checkpoint.checkpoint_id, state }),
        lineage_id: open.lineage().id.clone(),
        lineage_started_at: open.store.run(open.job.id, first_run)?.map_or(open.now, |run| run.started_at),
        workspace: open.job.state.workspace.clone(),
        lease_s: open.run.notes.lease.map(|lease| lease.seconds),
        restore,
        notices,
    })
}

fn config_text(op: &RunStart) -> &str {
    op.config.as_ref().map_or("null", Json::text)
}

fn admit_resume(op: &RunStart, open: &mut OpenJob, wish: &Wish, previous: &Run) -> Result<Course> {
    let charter: Charter = open.parsed(previous.facts.start_event)?.unwrap_or_default();
    let changed = canonical::digest(config_text(op)) != open.lineage().config_hash;
    let before = charter.config.unwrap_or_default();
    let config_changes = changed.then(|| canonical::differences(before.text(), config_text(op)));
    let (checkpoint, bad_checkpoint) =
        match open.checkpoint_to_resume(op.from.as_deref(), open.lineage().events_before)? {
            Ok(checkpoint) => (checkpoint, None),
            Err(refusal) => (None, Some(refusal)),
        };
    let survey = open.survey_outputs()?;
    let obstacles = Obstacles { config_changes, bad_checkpoint, drifted: survey.drifted.clone() };
    let admission = start::admit_resume(wish, previous, open.lineage(), obstacles)?;
    let checkpoint = checkpoint.filter(|_| admission.redo.is_none());
    Ok(Course { admission, checkpoint, survey, goal: charter.goal })
}

/// Leaves no call of the old lineage open, since no run will ever come back to it.
fn close_lineage(op: &RunStart, open: &mut OpenJob, wish: &Wish) -> Result<(Course, Vec<Decision>)> {
    let unfinished = open.unfinished_calls()?;
    let is_cut_off_write = |call: &Call| call.is_cut_off(None) && call.effect.is_write();
    let writes: Vec<_> =
        unfinished.iter().filter(|call| is_cut_off_write(call)).map(|call| (call.key, &*call.tool)).collect();
    let admission = start::admit_clean(wish, &writes)?;
    open.checkpoint_to_resume(op.from.as_deref(), open.job.state.events)??;
    let mut decisions = Vec::new();
    for mut call in unfinished {
        let reason = match is_cut_off_write(&call) {
            true => "cut off, skipped: a clean start was forced, though it may have happened",
            false => "skipped: a clean start left it behind",
        };
        decisions.push(open.decide(&mut call, Ruling::new(Action::Skip, "clean", reason), Settlement::Plain)?);
    }
    open.store.remove_outputs(open.job.id)?;
    Ok((Course { admission, ..Course::default() }, decisions))
}

fn open_run(op: &RunStart, open: &mut OpenJob, wish: &Wish, previous: Option<&Run>, course: &Course) -> Result<()> {
    let owner = open.context.client.owner.as_deref().cloned();
    let lease_s = op.lease_s.or(owner.is_none().then_some(DEFAULT_LEASE_S));
    let state = &mut open.job.state;
    state.runs += 1;
    let mut run =
        Run { no: state.runs, run_id: uuid::Uuid::now_v7().to_string(), started_at: open.now, ..Run::default() };
    run.notes.owner = owner;
    run.notes.lease = lease_s.map(|seconds| Lease { seconds, until: open.now.plus_seconds(seconds) });
    run.facts = RunFacts {
        style: wish.style,
        start_event: state.events + 1,
        calls_before: state.calls,
        provider_session_id: op.provider_session_id.clone(),
        trace_id: op.trace_id.clone(),
        ..RunFacts::default()
    };
    let mut event = Event::new(EventType::RunStart);
    if let Some(previous) = previous {
        run.facts.previous_run_id = Some(previous.run_id.clone());
        run.facts.retry_count = previous.facts.retry_count.saturating_add(1);
        run.facts.provider_session_id = run.facts.provider_session_id.or(previous.facts.provider_session_id.clone());
        run.notes.fruitless_before = start::fruitless_runs(previous);
        // An interrupt's checkpoint is the event right after it.
        let stopped_by = previous.last_event + Seq::from(previous.notes.interrupt_checkpoint.is_some());
        event = Event { caused_by: Some(stopped_by), ..Event::new(EventType::RunResume) };
    } else {
        state.earlier_counts = state.earlier_counts.plus(state.lineage.counts);
        let (id, first_run, calls_before, events_before) = (run.run_id.clone(), run.no, state.calls, state.events);
        state.lineage = Lineage { id, first_run, calls_before, events_before, ..Lineage::default() };
    }
    if let Some((checkpoint, _)) = &course.checkpoint {
        event.caused_by = Some(checkpoint.event);
        run.facts.remembers = open.memory_at(checkpoint)?;
    }
    let state = &mut open.job.state;
    state.lineage.config_hash = canonical::digest(config_text(op));
    if course.admission.redo.is_some() {
        state.lineage.void_through = state.events;
    }
    let detail = json!({
        "mode": wish.mode,
        "style": wish.style,
        "config_hash": state.lineage.config_hash,
        "checkpoint_id": course.checkpoint.as_ref().map(|(checkpoint, _)| &checkpoint.checkpoint_id),
        "by": open.context.actor(),
    });
    let charter =
        Charter { goal: op.goal.clone().or(course.goal.clone()), config: op.config.clone(), launch: op.launch.clone() };
    open.run = run;
    open.record_run(event.with(&detail), Some(Json::plain(&charter).text()))?;
    [SCANS, WARNINGS].into_iter().try_for_each(|kind| open.store.remove_bookmarks(open.job.id, kind))
}

fn review_failures(op: &RunStart, open: &mut OpenJob, previous: &Run) -> Result<()> {
    if open.lineage().counts.failed == 0 {
        return Ok(());
    }
    let review = Review {
        follows_failed_run: previous.status == RunStatus::Failed,
        retry_failed: op.retry_failed,
        last_begin_with_effect: open.store.last_begin_with_effect(open.job.id, open.lineage().calls_before)?,
    };
    let mut last_successes = std::collections::HashMap::new();
    let mut filter = CallFilter { status: Some(CallStatus::Failed), ..CallFilter::default() };
    while let failures @ [.., _] = &mut open.calls(filter.clone(), PAGE_ROWS)?[..] {
        for failure in failures {
            filter.after = failure.seq;
            if op.retry_failed && !last_successes.contains_key(&failure.fingerprint.0) {
                last_successes
                    .insert(failure.fingerprint.0, open.store.last_success(open.job.id, &failure.fingerprint)?);
            }
            let succeeded_later = last_successes.get(&failure.fingerprint.0).copied().flatten() > Some(failure.seq);
            let due = review.is_due(failure, succeeded_later);
            if due != failure.notes.retry_due {
                failure.notes.retry_due = due;
                failure.notes.retry_offered |= due;
                open.store.save_call_notes(open.job.id, failure)?;
            }
        }
    }
    Ok(())
}
