//! `run.update`, `run.interrupt` and `run.end`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::checkpoint::Snapshot;
use super::reconcile::Settlement;
use super::{Book, Checkpointed, Scope, Target, check_label, check_text};
use crate::model::*;
use crate::report::text::listed;
use crate::{Code, Error, Json, Result};

/// Stores ids as soon as they are known, and renews the lease.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunUpdate {
    pub run_id: String,
    pub provider_session_id: Option<String>,
    pub trace_id: Option<String>,
}

impl RunUpdate {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<RunView> {
        check_label("provider_session_id", self.provider_session_id.as_ref())?;
        check_label("trace_id", self.trace_id.as_ref())?;
        scope.change_once(Target::Run(&self.run_id), self, |book| {
            book.require_live(&self.run_id)?;
            let facts = &mut book.run.facts;
            let before = (facts.provider_session_id.clone(), facts.trace_id.clone());
            let after =
                (self.provider_session_id.clone().or(before.0.clone()), self.trace_id.clone().or(before.1.clone()));
            if after != before {
                let detail = json!({ "provider_session_id": after.0, "trace_id": after.1 });
                (facts.provider_session_id, facts.trace_id) = after;
                book.record_run(Event::new(EventType::RunUpdate).with(&detail), None)?;
            }
            Ok(book.run_view(&book.run, true))
        })
    }
}

/// Pauses a run, leaving one checkpoint however often it is sent.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunInterrupt {
    pub run_id: String,
    pub reason: Option<String>,
    pub state: Option<Json>,
}

impl RunInterrupt {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Checkpointed> {
        check_text("reason", self.reason.as_ref())?;
        scope.change_once(Target::Run(&self.run_id), self, |book| {
            if let Some(checkpoint_id) = book.run_named(&self.run_id)?.notes.interrupt_checkpoint {
                return Ok(Checkpointed { checkpoint_id });
            }
            book.require_live(&self.run_id)?;
            book.run.facts.summary.clone_from(&self.reason);
            let event = Event::new(EventType::RunInterrupt).with(&json!({ "reason": self.reason }));
            let caused_by = Some(book.close_run(RunStatus::Interrupted, event)?);
            let snapshot =
                Snapshot { state: self.state.as_ref(), label: Some("interrupt".to_owned()), outputs: &[], caused_by };
            let taken = book.take_checkpoint(snapshot)?;
            book.run.notes.interrupt_checkpoint = Some(taken.checkpoint_id.clone());
            book.save_run()?;
            Ok(taken)
        })
    }
}

/// Ends a run.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunEnd {
    pub run_id: String,
    /// `succeeded` or `failed`; `interrupted` or `crashed` from an adapter that knows so.
    pub status: RunStatus,
    pub failure: Option<Failure>,
    pub summary: Option<String>,
    /// Skips the calls that are pending or await approval, by recorded decisions.
    #[serde(default)]
    pub skip_owed: bool,
}

impl RunEnd {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<RunView> {
        check_text("summary", self.summary.as_ref())?;
        check_text("failure.message", self.failure.as_ref().map(|failure| &failure.message))?;
        if self.status == RunStatus::Running || self.status == RunStatus::Succeeded && self.failure.is_some() {
            return Err(Error::invalid("`status` must be `succeeded`, or `failed` with an optional `failure`"));
        }
        scope.change_once(Target::Run(&self.run_id), self, |book| {
            let run = book.run_named(&self.run_id)?;
            if run.status == self.status {
                return Ok(book.run_view(&run, true));
            }
            book.require_live(&self.run_id)?;
            self.account_for_unfinished(book)?;
            book.run.facts.failure.clone_from(&self.failure);
            book.run.facts.summary.clone_from(&self.summary);
            let event = Event::new(EventType::RunEnd).with(&json!({ "status": self.status, "failure": self.failure }));
            book.close_run(self.status, event)?;
            Ok(book.run_view(&book.run, true))
        })
    }

    fn account_for_unfinished(&self, book: &mut Book) -> Result<()> {
        let succeeded = self.status == RunStatus::Succeeded;
        let mut left = Vec::new();
        for mut call in book.unfinished_calls()? {
            let timed_out_read =
                call.status == CallStatus::InDoubt && call.effect == Effect::Read && call.run == book.run.no;
            let ruling = match call.status {
                CallStatus::Pending | CallStatus::AwaitingApproval if self.skip_owed => {
                    Ruling::new(Action::Skip, "skip_owed", "skipped: it was still owed when the run ended")
                }
                _ if timed_out_read && succeeded => Ruling::new(
                    Action::Fail,
                    "effect",
                    "cut off, failed: it only reads, and the run went on without it",
                ),
                _ => {
                    left.push(call);
                    continue;
                }
            };
            book.decide(&mut call, ruling, Settlement::Plain)?;
        }
        let Some(first) = left.first().filter(|_| succeeded) else { return Ok(()) };
        let calls = listed(left.iter().map(|call| format!("{} {} ({})", call.tool, call.key.short(), call.status)));
        let owed = "make each owed call, which for one behind a checkpoint takes a resume from the start (--from start); \
                    or skip them all with skip_owed (--skip-owed)";
        let hint = match left.iter().find(|call| call.is_cut_off(book.live_run())) {
            Some(call) => {
                format!("settle each call in doubt with `{}`", book.voice().resolve(&call.key, "adopt|rerun|fail|skip"))
            }
            None if first.status == CallStatus::Running => "finish each running call first".to_owned(),
            None => owed.to_owned(),
        };
        Err(Error::new(Code::Unreconciled, format!("the run cannot succeed while calls are unfinished: {calls}"))
            .hint(hint))
    }
}
