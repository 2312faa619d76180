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
    pub turn: Option<&'a str>,
    /// `ledger run` asks, perhaps on a schedule, with nobody to notice that it only resumed.
    pub is_launched: bool,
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

/// The last run of the turn that a start names or, if it names none, of the job.
#[derive(Clone, Copy)]
pub struct LastRun<'a> {
    pub run: &'a Run,
    /// It succeeded, and none of its turn's calls is unfinished.
    pub done: bool,
}

/// How a start relates to the job's earlier runs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Beginning {
    NewLineage,
    NewTurn,
    /// Of the turn of its [`LastRun`].
    Resume,
}

pub fn run_live(wish: &Wish, live: &Run) -> Error {
    let owner = match (&live.owner, live.lease) {
        (Some(owner), _) => format!("process {} on {}", owner.pid, owner.host),
        (None, Some(lease)) => format!("a lease that lasts until {}", lease.until.brief()),
        (None, None) => "an unknown owner".to_owned(),
    };
    Error::new(Code::RunLive, format!("job {} is already running: run {} belongs to {owner}", wish.job, live.run_id))
        .hint("wait for it or stop it; or fence it off with takeover (--takeover)")
}

pub fn beginning(wish: &Wish, has_runs: bool, last: Option<LastRun>) -> Result<Beginning> {
    let is_chat = wish.turn.is_none() && wish.style == Style::Continue;
    Ok(match (wish.mode, last, wish.if_done) {
        (Mode::ResumeOnly, None, _) => return Err(nothing_to_resume(&wish.subject(), wish.audience)),
        (Mode::ResumeOnly, ..) => Beginning::Resume,
        _ if wish.mode == Mode::Clean || !has_runs => Beginning::NewLineage,
        (_, None, _) => Beginning::NewTurn,
        (_, Some(last), _) if !last.done => Beginning::Resume,
        (_, _, Some(IfDone::Again)) if wish.turn.is_some() => Beginning::NewTurn,
        (_, _, Some(IfDone::Again)) => Beginning::NewLineage,
        (_, _, None) if is_chat => Beginning::NewTurn,
        _ => Beginning::Resume,
    })
}

impl Wish<'_> {
    fn subject(&self) -> String {
        match self.turn {
            Some(turn) => format!("{} (turn {})", self.job, one_line(turn, 200)),
            None => self.job.to_owned(),
        }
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

/// The first refusal that fits, in the runbook's order. `resumed` is absent for a new turn.
pub fn admit_resume(
    wish: &Wish,
    resumed: Option<LastRun>,
    lineage: &Lineage,
    obstacles: Obstacles,
) -> Result<Admission> {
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
    if let (Mode::Incremental, Some(last)) = (wish.mode, resumed) {
        match wish.if_done {
            None if last.done => return Err(already_succeeded(wish, last.run)),
            Some(IfDone::Again) if wish.is_launched => {
                admission.refuse(wish, unfinished_before_again(wish, last.run))?
            }
            _ => {}
        }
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
                "delete a changed file to have it restored (unless it is over {} MiB or holds a secret field), \
                 or keep the files as they are with force (--force)",
                OUTPUT_FILE_BYTES >> 20
            );
            admission.refuse(wish, Error::new(Code::Inconsistent, cause).hint(hint))?;
        }
    }
    let Some(LastRun { run: previous, .. }) = resumed else { return Ok(admission) };
    if let Some(failure) = previous.failure.as_ref().filter(|_| previous.status == RunStatus::Failed) {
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

fn already_succeeded(wish: &Wish, last: &Run) -> Error {
    let when = last.ended_at.unwrap_or_default().brief();
    let hint = match wish.turn {
        Some(_) => {
            "if this request was delivered twice, set if_done to `skip`, which only replays; give a new request a new turn"
        }
        None if !wish.is_launched => {
            "if this request was delivered twice, set if_done to `skip`, which only replays; give new work a new job name"
        }
        None => {
            "give new work a new job name, or set if_done (--if-done) to `again` (do it all anew) or `skip` (only replay)"
        }
    };
    Error::new(Code::AlreadySucceeded, format!("job {} already succeeded, at {when}", wish.subject())).hint(hint)
}

/// Resuming would pass off the earlier work as today's, and starting anew would leave it half done.
fn unfinished_before_again(wish: &Wish, last: &Run) -> Error {
    let message = format!(
        "job {} cannot start again: its run of {} is unfinished, with the status {}",
        wish.job,
        last.started_at.brief(),
        last.status
    );
    let resume = wish.audience.about("resume", wish.job);
    Error::new(Code::Unreconciled, message).hint(format!(
        "finish that work with `{resume}`, or give it up and start anew with --mode clean; for scheduled work, use --every"
    ))
}

/// An outage of a model's provider fails a chat's runs before they write, and must not lock the chat.
fn went_wrong(run: &Run) -> bool {
    run.status == RunStatus::Crashed
        || run.status == RunStatus::Failed && (run.style == Style::Replay || run.began_write)
}

/// How many resumed runs of the turn in a row, up to this one, went wrong without progress.
pub fn fruitless_runs(last: &Run) -> u32 {
    match last.status {
        _ if last.progressed || last.opens_turn() => 0,
        _ if went_wrong(last) => last.fruitless_before.saturating_add(1),
        RunStatus::Failed => last.fruitless_before,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{RunNo, RunSet, Turn};

    #[test]
    fn a_start_resumes_unless_its_turn_is_new() {
        use {Beginning::*, IfDone::*, Style::*};
        let (audience, run) = (Audience::default(), Run::default());
        for (turn, style, if_done, done, expected) in [
            (None, Replay, None, Some(true), Resume),
            (None, Continue, None, Some(true), NewTurn),
            (None, Continue, None, Some(false), Resume),
            (None, Continue, Some(Skip), Some(true), Resume),
            (None, Continue, Some(Again), Some(true), NewLineage),
            (Some("m1"), Replay, None, None, NewTurn),
            (Some("m1"), Continue, None, Some(true), Resume),
            (Some("m1"), Continue, Some(Again), Some(true), NewTurn),
        ] {
            let (mode, force, is_launched) = (Mode::Incremental, false, false);
            let wish =
                Wish { job: "j", turn, is_launched, mode, style, if_done, force, max_retries: 5, audience: &audience };
            let last = done.map(|done| LastRun { run: &run, done });
            assert_eq!(beginning(&wish, true, last).unwrap(), expected, "{turn:?} {style} {if_done:?} {done:?}");
        }
    }

    #[test]
    fn a_chat_run_that_failed_before_any_write_neither_counts_nor_resets() {
        let turn = Turn { runs: RunSet::range(RunNo(1), RunNo(4)), ..Turn::default() };
        let failed = Run { no: RunNo(4), turn, status: RunStatus::Failed, fruitless_before: 2, ..Run::default() };
        assert_eq!(fruitless_runs(&failed), 3);
        assert_eq!(fruitless_runs(&Run { style: Style::Continue, ..failed.clone() }), 2);
        assert_eq!(fruitless_runs(&Run { style: Style::Continue, began_write: true, ..failed }), 3);
    }
}
