//! Whether a run may start, and whether it resumes.

use crate::limits::OUTPUT_FILE_BYTES;
use crate::model::{FailureClass, IfDone, Key, Lineage, Mode, Run, RunStatus, Style};
use crate::render::mask;
use crate::render::messages::Audience;
use crate::render::text::{listed, one_line};
use crate::{Code, Error, Result};

pub const DEFAULT_MAX_RETRIES: u32 = 5;

/// What the caller asks for.
pub struct Wish<'a> {
    pub job: &'a str,
    pub mode: Mode,
    pub style: Style,
    pub if_done: Option<IfDone>,
    pub force: bool,
    pub max_retries: u32,
    pub audience: &'a Audience,
}

/// What stands in the way of a resume.
#[derive(Default)]
pub struct Obstacles {
    /// The config's fields that differ, if its hash does.
    pub config_changes: Option<Vec<String>>,
    pub bad_checkpoint: Option<Error>,
    /// Output files that were changed, or lost beyond restoring.
    pub drifted: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Admission {
    /// The refusals that `force` overrode.
    pub forced: Vec<Error>,
    /// Why every call executes again.
    pub redo: Option<String>,
}

impl Admission {
    fn refuse(&mut self, wish: &Wish, refusal: Error) -> Result<()> {
        if !wish.force {
            return Err(refusal);
        }
        self.forced.push(refusal);
        Ok(())
    }
}

pub fn is_done(previous: &Run, lineage: &Lineage) -> bool {
    previous.status == RunStatus::Succeeded && lineage.counts.unfinished() == 0
}

pub fn run_live(wish: &Wish, live: &Run) -> Error {
    let owner = match (&live.notes.owner, live.notes.lease) {
        (Some(owner), _) => format!("process {} on {}", owner.pid, owner.host),
        (None, Some(lease)) => format!("a lease that lasts until {}", lease.until.brief()),
        (None, None) => "an unknown owner".to_owned(),
    };
    Error::new(Code::RunLive, format!("job {} is already running: run {} belongs to {owner}", wish.job, live.run_id))
        .hint("wait for it or stop it; or fence it off with takeover (--takeover)")
}

/// Whether the start continues the lineage, rather than beginning one.
pub fn resumes(wish: &Wish, previous: Option<&Run>, lineage: &Lineage) -> Result<bool> {
    match (wish.mode, previous) {
        (Mode::ResumeOnly, None) => Err(nothing_to_resume(wish.job, wish.audience)),
        (Mode::Clean, _) | (_, None) => Ok(false),
        (Mode::ResumeOnly, Some(_)) => Ok(true),
        (Mode::Incremental, Some(previous)) => Ok(!(is_done(previous, lineage) && wish.if_done == Some(IfDone::Again))),
    }
}

pub fn nothing_to_resume(job: &str, audience: &Audience) -> Error {
    Error::new(Code::NothingToResume, format!("job {job} has no earlier run to resume"))
        .hint(format!("start it in the default mode; `{} status` lists the jobs", audience.command))
}

pub fn admit_clean(wish: &Wish, cut_off_writes: &[(Key, &str)]) -> Result<Admission> {
    let mut admission = Admission::default();
    if let Some((first, _)) = cut_off_writes.first() {
        let calls = listed(cut_off_writes.iter().map(|(key, tool)| format!("{tool} {}", key.short())));
        let refusal =
            Error::new(Code::Unreconciled, format!("a clean start would forget writes that were cut off: {calls}"));
        let settle = wish.audience.resolve(first, "adopt|rerun|fail|skip");
        admission.refuse(wish, refusal.hint(format!("settle each with `{settle}`, or start with force (--force)")))?;
    }
    Ok(admission)
}

/// The first refusal that fits, in the contract's order.
pub fn admit_resume(wish: &Wish, previous: &Run, lineage: &Lineage, obstacles: Obstacles) -> Result<Admission> {
    let mut admission = Admission::default();
    let may_redo = wish.mode == Mode::Incremental && !lineage.has_writes;
    if let Some(fields) = obstacles.config_changes {
        let fields = listed(fields.iter().map(|field| if field == "*" { "all of it" } else { field }));
        let refusal =
            Error::new(Code::ConfigMismatch, format!("the config differs from the previous run's in: {fields}"));
        admission.refuse(
            wish,
            refusal.hint("put it back, resume under the new one with force (--force), or start over in mode clean"),
        )?;
    }
    if wish.mode == Mode::Incremental
        && wish.style == Style::Replay
        && wish.if_done.is_none()
        && is_done(previous, lineage)
    {
        let when = previous.ended_at.unwrap_or_default().brief();
        return Err(Error::new(Code::AlreadySucceeded, format!("job {} already succeeded, at {when}", wish.job))
            .hint("give new work a new job name, or set if_done (--if-done) to `again` (do it all anew) or `skip` (only replay)"));
    }
    if let Some(refusal) = obstacles.bad_checkpoint {
        return Err(refusal);
    }
    if !obstacles.drifted.is_empty() {
        let cause = format!("output files differ from how the job left them: {}", listed(&obstacles.drifted));
        if may_redo && !wish.force {
            admission.redo = Some(cause);
        } else {
            let hint = format!(
                "delete a changed file to have it restored (a folder, or a file over {} MiB, cannot be), \
                 or keep the files as they are with force (--force)",
                OUTPUT_FILE_BYTES >> 20
            );
            admission.refuse(wish, Error::new(Code::Inconsistent, cause).hint(hint))?;
        }
    }
    if let Some(failure) = previous.facts.failure.as_ref().filter(|_| previous.status == RunStatus::Failed) {
        let cause = format!(
            "the last run failed with class {}: {}",
            failure.class,
            one_line(&mask::text(&failure.message), 300)
        );
        match (failure.class, failure.retryable) {
            (FailureClass::Workspace, _) if may_redo => admission.redo = Some(cause),
            (FailureClass::Graph | FailureClass::Workspace, _) | (FailureClass::Execution, Some(false)) => {
                let hint = "that failure is not retried by itself: mend the cause, then resume with force (--force)";
                admission.refuse(wish, Error::new(Code::NotResumable, cause).hint(hint))?;
            }
            _ => {}
        }
    }
    let fruitless = fruitless_runs(previous);
    if fruitless >= wish.max_retries && went_wrong(previous) {
        let cause = format!(
            "{fruitless} resumed runs in a row crashed or failed without one call succeeding (max_retries is {})",
            wish.max_retries
        );
        let hint = format!(
            "find the cause with `{}`, then resume with force (--force)",
            wish.audience.about("status", wish.job)
        );
        admission.refuse(wish, Error::new(Code::RetriesExhausted, cause).hint(hint))?;
    }
    Ok(admission)
}

fn went_wrong(run: &Run) -> bool {
    matches!(run.status, RunStatus::Crashed | RunStatus::Failed)
}

/// How many resumed runs in a row, up to this one, went wrong without progress.
pub fn fruitless_runs(last: &Run) -> u32 {
    let fruitless = went_wrong(last) && last.facts.retry_count > 0 && !last.notes.progressed;
    if fruitless { last.notes.fruitless_before.saturating_add(1) } else { 0 }
}
