//! `run.start`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::book::SCANS;
use super::divergence::WARNINGS;
use super::outputs::Survey;
use super::reconcile::Settlement;
use super::{Book, Scope, Target, check_label, check_name, check_text, check_value};
use crate::decide::retry::Review;
use crate::decide::start::{self, Admission, DEFAULT_MAX_RETRIES, Obstacles, Wish};
use crate::json::canonical;
use crate::limits::PAGE_ROWS;
use crate::model::*;
use crate::store::CallFilter;
use crate::{Error, Json, Result};

const DEFAULT_LEASE_S: f64 = 60.0;

/// Starts a run of a job: its first, a resume, or the first of a new lineage.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunStart {
    /// One piece of work, such as `report-2027-w01`.
    pub job: String,
    pub mode: Option<Mode>,
    /// Defaults to the previous run's, and at first to `replay`.
    pub style: Option<Style>,
    /// What the run remembers: `start` (nothing), `checkpoint` (the latest with state) or a checkpoint's id.
    pub from: Option<String>,
    /// Shown first in the packet. Defaults to the previous run's.
    pub goal: Option<String>,
    /// A resume is refused if this differs from the previous run's.
    pub config: Option<Json>,
    /// The folder to which output paths are relative.
    pub workspace: Option<String>,
    pub provider_session_id: Option<String>,
    pub trace_id: Option<String>,
    /// How long the run stays live without a request, where its process cannot be seen. The default is 60.
    pub lease_s: Option<f64>,
    /// How many resumed runs in a row may get nowhere. The default is 5.
    pub max_retries: Option<u32>,
    /// Makes every failure due a retry, unless the same call succeeded later.
    #[serde(default)]
    pub retry_failed: bool,
    pub if_done: Option<IfDone>,
    /// Fences off a live run.
    #[serde(default)]
    pub takeover: bool,
    #[serde(default)]
    pub force: bool,
    /// How `ledger resume` starts the job again.
    pub launch: Option<Json>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Started {
    pub run_id: String,
    pub job: String,
    pub previous_run_id: Option<String>,
    pub retry_count: u32,
    pub style: Style,
    pub provider_session_id: Option<String>,
    /// One for each call that was cut off.
    pub decisions: Vec<Decision>,
    pub checkpoint: Option<Resumed>,
    /// The id and start of the lineage's first run, which stay the same across resumes.
    pub lineage_id: String,
    pub lineage_started_at: Time,
    pub workspace: Option<String>,
    pub lease_s: Option<f64>,
    /// Missing output files, which the client restores before the run goes on.
    pub restore: Vec<OutputFile>,
    /// What a person should hear about this start.
    pub notices: Vec<String>,
}

/// The checkpoint that a run starts from.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Resumed {
    pub checkpoint_id: String,
    pub state: Json,
}

/// What an admitted start carries out.
#[derive(Default)]
struct Course {
    admission: Admission,
    checkpoint: Option<(Checkpoint, Json)>,
    survey: Survey,
    goal: Option<String>,
}

impl RunStart {
    pub fn new(job: impl Into<String>) -> Self {
        Self { job: job.into(), ..Self::default() }
    }

    fn check(&self) -> Result<()> {
        check_name("job", &self.job)?;
        check_text("goal", self.goal.as_ref())?;
        check_text("workspace", self.workspace.as_ref())?;
        check_label("provider_session_id", self.provider_session_id.as_ref())?;
        check_label("trace_id", self.trace_id.as_ref())?;
        self.from.iter().try_for_each(|from| check_name("from", from))?;
        self.config.iter().try_for_each(|config| check_value("config", config))?;
        self.launch.iter().try_for_each(|launch| check_value("launch", launch))?;
        if self.lease_s.is_some_and(|seconds| !(0.001..=604_800.0).contains(&seconds)) {
            return Err(Error::invalid("`lease_s` must be above 0 and at most 604800 (a week)"));
        }
        Ok(())
    }

    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Started> {
        self.check()?;
        scope.store.add_job(&self.job)?;
        scope.change_once(Target::Job(&self.job), self, |book| self.start(book))
    }

    fn start(&self, book: &mut Book) -> Result<Started> {
        let voice = book.voice().clone();
        let wish = Wish {
            job: &self.job,
            mode: self.mode.unwrap_or_default(),
            style: self.style.unwrap_or(book.run.facts.style),
            if_done: self.if_done,
            force: self.force,
            max_retries: self.max_retries.unwrap_or(DEFAULT_MAX_RETRIES),
            voice: &voice,
        };
        if book.live_run().is_some() {
            if !self.takeover {
                return Err(start::run_live(&wish, &book.run));
            }
            book.run.facts.summary = Some("taken over by another run".to_owned());
            let event = Event::new(EventType::RunTakeover).with(&json!({ "by": book.context.actor() }));
            book.close_run(RunStatus::Interrupted, event)?;
        }
        if self.workspace.is_some() {
            book.job.state.workspace.clone_from(&self.workspace);
        }
        let previous = (book.run.no > 0).then(|| book.run.clone());
        let resumes = start::resumes(&wish, previous.as_ref(), book.lineage())?;
        let previous = previous.filter(|_| resumes);
        let (course, mut decisions) = match &previous {
            Some(previous) => (self.admit_resume(book, &wish, previous)?, Vec::new()),
            None => self.close_lineage(book, &wish)?,
        };
        self.open_run(book, &wish, previous.as_ref(), &course)?;
        let mut notices = Vec::new();
        for refusal in &course.admission.forced {
            let detail = json!({ "code": refusal.code, "overrode": refusal.message, "by": book.context.actor() });
            book.append(
                Event { caused_by: Some(book.run.facts.start_event), ..Event::new(EventType::RunForce).with(&detail) },
                None,
            )?;
            notices.push(format!("forced, although {}", refusal.message));
        }
        if let Some(cause) = &course.admission.redo {
            notices.push(format!("{cause}; the job has made no writes, so every call executes again"));
        }
        let restore = book.settle_outputs(course.survey, course.admission.redo.is_some())?;
        if let Some(previous) = &previous {
            self.review_failures(book, previous)?;
            decisions = book.reconcile_at_start()?;
        }
        let first_run = book.lineage().first_run;
        Ok(Started {
            run_id: book.run.run_id.clone(),
            job: self.job.clone(),
            previous_run_id: book.run.facts.previous_run_id.clone(),
            retry_count: book.run.facts.retry_count,
            style: wish.style,
            provider_session_id: book.run.facts.provider_session_id.clone(),
            decisions,
            checkpoint: course
                .checkpoint
                .map(|(checkpoint, state)| Resumed { checkpoint_id: checkpoint.checkpoint_id, state }),
            lineage_id: book.lineage().id.clone(),
            lineage_started_at: book.store.run(book.job.id, first_run)?.map_or(book.now, |run| run.started_at),
            workspace: book.job.state.workspace.clone(),
            lease_s: book.run.notes.lease.map(|lease| lease.seconds),
            restore,
            notices,
        })
    }

    fn config_text(&self) -> &str {
        self.config.as_ref().map_or("null", Json::text)
    }

    fn admit_resume(&self, book: &mut Book, wish: &Wish, previous: &Run) -> Result<Course> {
        let charter: Charter = book.parsed(previous.facts.start_event)?.unwrap_or_default();
        let changed = canonical::digest(self.config_text()) != book.lineage().config_hash;
        let before = charter.config.unwrap_or_default();
        let config_changes = changed.then(|| canonical::differences(before.text(), self.config_text()));
        let (checkpoint, bad_checkpoint) =
            match book.checkpoint_to_resume(self.from.as_deref(), book.lineage().events_before)? {
                Ok(checkpoint) => (checkpoint, None),
                Err(refusal) => (None, Some(refusal)),
            };
        let survey = book.survey_outputs()?;
        let obstacles = Obstacles { config_changes, bad_checkpoint, drifted: survey.drifted.clone() };
        let admission = start::admit_resume(wish, previous, book.lineage(), obstacles)?;
        let checkpoint = checkpoint.filter(|_| admission.redo.is_none());
        Ok(Course { admission, checkpoint, survey, goal: charter.goal })
    }

    /// Leaves no call of the old lineage open, since no run will ever come back to it.
    fn close_lineage(&self, book: &mut Book, wish: &Wish) -> Result<(Course, Vec<Decision>)> {
        let unfinished = book.unfinished_calls()?;
        let is_cut_off_write = |call: &Call| call.is_cut_off(None) && call.effect.is_write();
        let writes: Vec<_> =
            unfinished.iter().filter(|call| is_cut_off_write(call)).map(|call| (call.key, &*call.tool)).collect();
        let admission = start::admit_clean(wish, &writes)?;
        book.checkpoint_to_resume(self.from.as_deref(), book.job.state.events)??;
        let mut decisions = Vec::new();
        for mut call in unfinished {
            let reason = match is_cut_off_write(&call) {
                true => "cut off, skipped: a clean start was forced, though it may have happened",
                false => "skipped: a clean start left it behind",
            };
            decisions.push(book.decide(&mut call, Ruling::new(Action::Skip, "clean", reason), Settlement::Plain)?);
        }
        book.store.remove_outputs(book.job.id)?;
        Ok((Course { admission, ..Course::default() }, decisions))
    }

    fn open_run(&self, book: &mut Book, wish: &Wish, previous: Option<&Run>, course: &Course) -> Result<()> {
        let owner = book.context.client.owner.as_deref().cloned();
        let lease_s = self.lease_s.or(owner.is_none().then_some(DEFAULT_LEASE_S));
        let state = &mut book.job.state;
        state.runs += 1;
        let mut run =
            Run { no: state.runs, run_id: uuid::Uuid::now_v7().to_string(), started_at: book.now, ..Run::default() };
        run.notes.owner = owner;
        run.notes.lease = lease_s.map(|seconds| Lease { seconds, until: book.now.plus_seconds(seconds) });
        run.facts = RunFacts {
            style: wish.style,
            start_event: state.events + 1,
            calls_before: state.calls,
            provider_session_id: self.provider_session_id.clone(),
            trace_id: self.trace_id.clone(),
            ..RunFacts::default()
        };
        let mut event = Event::new(EventType::RunStart);
        if let Some(previous) = previous {
            run.facts.previous_run_id = Some(previous.run_id.clone());
            run.facts.retry_count = previous.facts.retry_count.saturating_add(1);
            run.facts.provider_session_id =
                run.facts.provider_session_id.or(previous.facts.provider_session_id.clone());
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
            run.facts.remembers = book.memory_at(checkpoint)?;
        }
        let state = &mut book.job.state;
        state.lineage.config_hash = canonical::digest(self.config_text());
        if course.admission.redo.is_some() {
            state.lineage.void_through = state.events;
        }
        let detail = json!({
            "mode": wish.mode,
            "style": wish.style,
            "config_hash": state.lineage.config_hash,
            "checkpoint_id": course.checkpoint.as_ref().map(|(checkpoint, _)| &checkpoint.checkpoint_id),
            "by": book.context.actor(),
        });
        let charter = Charter {
            goal: self.goal.clone().or(course.goal.clone()),
            config: self.config.clone(),
            launch: self.launch.clone(),
        };
        book.run = run;
        book.record_run(event.with(&detail), Some(Json::plain(&charter).text()))?;
        [SCANS, WARNINGS].into_iter().try_for_each(|kind| book.store.remove_bookmarks(book.job.id, kind))
    }

    fn review_failures(&self, book: &mut Book, previous: &Run) -> Result<()> {
        if book.lineage().counts.failed == 0 {
            return Ok(());
        }
        let review = Review {
            follows_failed_run: previous.status == RunStatus::Failed,
            retry_failed: self.retry_failed,
            last_begin_with_effect: book.store.last_begin_with_effect(book.job.id, book.lineage().calls_before)?,
        };
        let mut last_successes = std::collections::HashMap::new();
        let mut filter = CallFilter { status: Some(CallStatus::Failed), ..CallFilter::default() };
        while let failures @ [.., _] = &mut book.calls(filter.clone(), PAGE_ROWS)?[..] {
            for failure in failures {
                filter.after = failure.seq;
                if self.retry_failed && !last_successes.contains_key(&failure.fingerprint.0) {
                    last_successes
                        .insert(failure.fingerprint.0, book.store.last_success(book.job.id, &failure.fingerprint)?);
                }
                let succeeded_later = last_successes.get(&failure.fingerprint.0).copied().flatten() > Some(failure.seq);
                let due = review.is_due(failure, succeeded_later);
                if due != failure.notes.retry_due {
                    failure.notes.retry_due = due;
                    failure.notes.retry_offered |= due;
                    book.store.save_call_notes(book.job.id, failure)?;
                }
            }
        }
        Ok(())
    }
}

impl From<&str> for RunStart {
    fn from(job: &str) -> Self {
        Self::new(job)
    }
}
