//! `run.start`.

use serde_json::json;

use super::outputs::Survey;
use super::reconcile::Settlement;
use super::scan::SCANS;
use super::warnings::WARNINGS;
use super::{
    OpenJob, Target, Transaction, check_label, check_lease, check_name, check_name_if_given, check_text, check_value,
};
use crate::store::CallFilter;
use ledger_core::json::canonical;
use ledger_core::limits::{LABELS, PAGE_ROWS};
use ledger_core::limits::{PAYLOAD_BYTES, VALUE_BYTES};
use ledger_core::model::*;
use ledger_core::protocol::*;
use ledger_core::rules::retry::Review;
use ledger_core::rules::start::{self, Admission, Beginning, DEFAULT_MAX_RETRIES, LastRun, Obstacles, Wish};
use ledger_core::rules::transition::Change;
use ledger_core::{Code, Error, Json, Result};

const DEFAULT_LEASE_S: f64 = 60.0;

/// What an admitted start carries out.
#[derive(Default)]
struct Course {
    admission: Admission,
    checkpoint: Option<(Checkpoint, Json)>,
    survey: Survey,
    goal: Option<String>,
    input: Option<Json>,
}

fn check(op: &RunStart) -> Result<()> {
    check_name("job", &op.job)?;
    check_text("goal", op.goal.as_ref())?;
    check_text("workspace", op.workspace.as_ref())?;
    check_label("provider_session_id", op.provider_session_id.as_ref())?;
    check_label("trace_id", op.trace_id.as_ref())?;
    check_name_if_given("turn", op.turn.as_ref())?;
    check_name_if_given("from", op.from.as_ref())?;
    for (member, value) in [("config", &op.config), ("launch", &op.launch), ("input", &op.input)] {
        if let Some(value) = value {
            check_value(member, value)?;
        }
    }
    for (name, value) in &op.labels {
        check_name("labels", name)?;
        check_name(&format!("labels.{name}"), value)?;
    }
    check_lease(op.lease_s)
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
        turn: op.turn.as_deref(),
        is_launched: op.launch.is_some(),
        mode: op.mode.unwrap_or_default(),
        style: op.style.unwrap_or(open.run.style),
        if_done: op.if_done,
        force: op.force,
        max_retries: op.max_retries.unwrap_or(DEFAULT_MAX_RETRIES),
        audience: &audience,
    };
    if open.live_run().is_some() {
        if !op.takeover {
            return Err(start::run_live(&wish, &open.run));
        }
        open.run.summary = Some("taken over by another run".to_owned());
        let event = Event::new(EventType::RunTakeover).with(&json!({ "by": open.context.actor() }));
        open.close_run(RunStatus::Interrupted, event)?;
    }
    if op.workspace.is_some() {
        open.job.state.workspace.clone_from(&op.workspace);
    }
    let has_runs = open.run.no > RunNo::NONE;
    let last_run = match &op.turn {
        _ if !has_runs => None,
        Some(turn) => open.store.last_run_of_turn(&open.job, turn, open.lineage().first_run)?,
        None => Some(open.run.clone()),
    };
    let last = match &last_run {
        Some(run) => Some(LastRun { run, done: open.is_done(run)? }),
        None => None,
    };
    let beginning = start::beginning(&wish, has_runs, last)?;
    let resumed = last.filter(|_| beginning == Beginning::Resume);
    let (course, mut decisions) = match beginning {
        Beginning::NewLineage => close_lineage(op, open, &wish)?,
        Beginning::NewTurn | Beginning::Resume => (admit(op, open, &wish, resumed)?, Vec::new()),
    };
    open_run(op, open, &wish, beginning, resumed.map(|last| last.run), &course)?;
    let mut notices = Vec::new();
    for refusal in &course.admission.forced {
        let detail = json!({ "code": refusal.code, "overrode": refusal.message, "by": open.context.actor() });
        open.append(
            Event { caused_by: Some(open.run.start_event), ..Event::new(EventType::RunForce).with(&detail) },
            None,
        )?;
        notices.push(format!("forced, although {}", refusal.message));
    }
    if let Some(cause) = &course.admission.redo {
        notices.push(format!("{cause}; the job has made no writes, so every call executes again"));
    }
    let restore = open.settle_outputs(course.survey, course.admission.redo.is_some())?;
    if resumed.is_some_and(|last| last.run.status == RunStatus::Failed) {
        open.forget_fruitless_replies()?;
    }
    if beginning != Beginning::NewLineage {
        review_failures(op, open, resumed.map(|last| last.run))?;
        decisions = open.reconcile_at_start(op.retry_failed)?;
    }
    let first_run = open.lineage().first_run;
    Ok(Started {
        run_id: open.run.run_id.clone(),
        job: op.job.clone(),
        previous_run_id: open.run.previous_run_id.clone(),
        retry_count: open.run.retries_in_turn(),
        style: wish.style,
        provider_session_id: open.run.provider_session_id.clone(),
        decisions,
        checkpoint: course
            .checkpoint
            .map(|(checkpoint, state)| Resumed { checkpoint_id: checkpoint.checkpoint_id, state }),
        input: resumed.and(op.input.clone().or(course.input)),
        lineage_id: open.lineage().id.clone(),
        lineage_started_at: open.store.run(open.job.id, first_run)?.map_or(open.now, |run| run.started_at),
        workspace: open.job.state.workspace.clone(),
        lease_s: open.run.lease.map(|lease| lease.seconds),
        restore,
        notices,
    })
}

fn config_text(op: &RunStart) -> &str {
    op.config.as_ref().map_or("null", Json::text)
}

impl OpenJob<'_> {
    /// Whether it succeeded, and no decision has left a call of its turn unfinished since.
    pub(super) fn is_done(&mut self, run: &Run) -> Result<bool> {
        Ok(run.status == RunStatus::Succeeded && self.unfinished_in_turn(&run.turn.runs)?.is_empty())
    }
}

/// `resumed` is absent for a new turn, which may have another config.
fn admit(op: &RunStart, open: &mut OpenJob, wish: &Wish, resumed: Option<LastRun>) -> Result<Course> {
    let previous = resumed.map_or(open.run.start_event, |last| last.run.start_event);
    let charter: Charter = open.parsed(previous)?.unwrap_or_default();
    let before = charter.config.unwrap_or_default();
    let config = canonical::digest(config_text(op));
    let is_known = config == open.lineage().config_hash
        || previous != open.run.start_event && config == canonical::digest(before.text());
    let config_changes =
        (resumed.is_some() && !is_known).then(|| canonical::differences(before.text(), config_text(op)));
    let (checkpoint, bad_checkpoint) =
        match open.checkpoint_to_resume(op.from.as_deref(), open.lineage().events_before)? {
            Ok(checkpoint) => (checkpoint, None),
            Err(refusal) => (None, Some(refusal)),
        };
    let survey = open.survey_outputs()?;
    let obstacles = Obstacles { config_changes, bad_checkpoint, drifted: survey.drifted.clone() };
    let admission = start::admit_resume(wish, resumed, open.lineage(), obstacles)?;
    let checkpoint = checkpoint.filter(|_| admission.redo.is_none());
    Ok(Course { admission, checkpoint, survey, goal: charter.goal, input: charter.input.filter(|_| resumed.is_some()) })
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
        decisions.push(open.decide(
            &mut call,
            Ruling::new(Action::Skip, DecisionRule::Clean, reason),
            Settlement::Plain,
        )?);
    }
    open.store.remove_outputs(open.job.id)?;
    Ok((Course { admission, ..Course::default() }, decisions))
}

fn open_run(
    op: &RunStart,
    open: &mut OpenJob,
    wish: &Wish,
    beginning: Beginning,
    resumed: Option<&Run>,
    course: &Course,
) -> Result<()> {
    let owner = open.context.client.owner.as_deref().cloned();
    let lease_s = op.lease_s.or(owner.is_none().then_some(DEFAULT_LEASE_S));
    let state = &mut open.job.state;
    state.runs = state.runs.next();
    let mut run = Run {
        no: state.runs,
        run_id: uuid::Uuid::now_v7().to_string(),
        started_at: open.now,
        owner,
        lease: lease_s.map(|seconds| Lease { seconds, until: open.now.plus_seconds(seconds) }),
        style: wish.style,
        turn: Turn { name: op.turn.clone(), runs: RunSet::range(state.runs, state.runs) },
        start_event: state.events.next(),
        calls_before: state.calls,
        provider_session_id: op.provider_session_id.clone(),
        trace_id: op.trace_id.clone(),
        ..Run::default()
    };
    if beginning == Beginning::NewLineage {
        state.earlier_counts = state.earlier_counts.plus(state.lineage.counts);
        let (id, first_run, calls_before, events_before) = (run.run_id.clone(), run.no, state.calls, state.events);
        state.lineage = Lineage { id, first_run, calls_before, events_before, ..Lineage::default() };
    } else {
        run.retry_count = open.run.retry_count.saturating_add(1);
        run.provider_session_id = run.provider_session_id.or(resumed.unwrap_or(&open.run).provider_session_id.clone());
        if open.run.status == RunStatus::Succeeded {
            state.lineage.succeeded_turns.add(&open.run.turn.runs);
        }
    }
    let mut event = Event::new(EventType::RunStart);
    if let Some(previous) = resumed {
        run.previous_run_id = Some(previous.run_id.clone());
        run.turn.name.clone_from(&previous.turn.name);
        run.turn.runs.add(&previous.turn.runs);
        run.fruitless_before = start::fruitless_runs(previous);
        let interrupt = previous.interrupt_checkpoint.as_ref().map(|id| open.store.checkpoint(id)).transpose();
        let stopped_by =
            interrupt.ok().flatten().flatten().map_or(previous.last_event, |(_, checkpoint)| checkpoint.event);
        event = Event { caused_by: Some(stopped_by), ..Event::new(EventType::RunResume) };
    } else {
        run.sees_all = open.pass_closed_calls()?;
    }
    if let Some((checkpoint, _)) = &course.checkpoint {
        event.caused_by = Some(checkpoint.event);
        run.remembers = open.memory_at(checkpoint)?;
    }
    let state = &mut open.job.state;
    state.lineage.config_hash = canonical::digest(config_text(op));
    if course.admission.redo.is_some() {
        state.lineage.void_through = state.events;
    }
    let mut detail = json!({ "mode": wish.mode,
        "style": wish.style,
        "config_hash": state.lineage.config_hash,
        "checkpoint_id": course.checkpoint.as_ref().map(|(checkpoint, _)| &checkpoint.checkpoint_id),
        "by": open.context.actor(),
    });
    if let Some(turn) = &run.turn.name {
        detail["turn"] = json!(turn);
    }
    let charter = Charter {
        goal: op.goal.clone().or(course.goal.clone()),
        config: op.config.clone(),
        launch: op.launch.clone(),
        input: op.input.clone().or(course.input.clone()),
    };
    run.recovered_by =
        charter.launch.as_ref().map(|_| RecoveredBy::Command).or(charter.input.as_ref().map(|_| RecoveredBy::Input));
    if beginning != Beginning::NewTurn && run.no > RunNo::FIRST {
        open.store.remove_recoveries(open.job.id, resumed.map(|previous| previous.no))?;
    }
    if !op.labels.is_empty() {
        detail["labels"] = json!(op.labels);
        add_labels(open, &op.labels)?;
    }
    open.run = run;
    let charter = Json::plain(&charter);
    // They are stored as one value, and of a larger one only the start would be kept.
    if charter.text().len() > PAYLOAD_BYTES {
        let message = format!("`config`, `input`, `launch` and `goal` together are longer than {VALUE_BYTES} bytes");
        return Err(Error::new(Code::TooLarge, message).hint("keep large data in a file and pass its path or digest"));
    }
    open.record_run(event.with(&detail), Some(charter.text()))?;
    // Code that was warned goes ahead by being resumed. A model that is resumed may have forgotten the warning.
    if resumed.is_none() || wish.style == Style::Continue {
        open.store.remove_bookmarks(open.job.id, WARNINGS)?;
    }
    if open.run.no > RunNo::FIRST {
        open.forget_concerns()?;
    }
    open.store.remove_bookmarks(open.job.id, SCANS)
}

fn add_labels(open: &mut OpenJob, labels: &Labels) -> Result<()> {
    let mut all = open.store.labels(open.job.id)?;
    for (name, value) in labels {
        if all.insert(name.clone(), value.clone()).as_ref() != Some(value) {
            open.store.save_label(open.job.id, name, value)?;
        }
        if all.len() > LABELS {
            return Err(Error::new(Code::TooLarge, format!("a job can have at most {LABELS} labels")));
        }
    }
    Ok(())
}

fn review_failures(op: &RunStart, open: &mut OpenJob, resumed: Option<&Run>) -> Result<()> {
    let failed_run = resumed.filter(|previous| previous.status == RunStatus::Failed);
    if open.lineage().counts.failed == 0 || failed_run.is_none() && !op.retry_failed {
        return Ok(());
    }
    let review = Review {
        failed_turn: failed_run.map(|run| run.turn.runs.clone()).unwrap_or_default(),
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
            let retry = review.retry(failure, succeeded_later);
            if retry > failure.state.retry() {
                open.apply(failure, Change::AllowRetry(retry));
                review.supersede_history(failure);
                open.store.save_working_state(open.job.id, failure)?;
            }
        }
    }
    Ok(())
}
