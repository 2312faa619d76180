//! Settles holds as an honest person would, who knows where the job was killed.

use ledger_core::Result;
use ledger_core::model::{Action, CallStatus, CallView, Decider, Ending, Key, ProbeAnswer, Time};
use ledger_core::protocol::{CallFinish, CallQuery, CallResolve};
use ledger_core::rules::judge;

use crate::calls::{Call, Fate};
use crate::scratch::Scratch;

/// What a person did in one trial.
#[derive(Default)]
pub struct Person {
    pub decisions: usize,
    /// Writes that were asked for again in other words, each with the fields that differed.
    pub reworded: Vec<(Call, Vec<String>)>,
    /// Tools whose probe could not tell.
    pub unanswered_probes: Vec<String>,
    /// A parallel write, still running at the kill, was taken to have happened.
    pub guessed_adopt: bool,
    /// The same, where it was taken to be waiting for a call inside it.
    pub guessed_rerun: bool,
    /// When the last "no" of a probe will count. Until then the call is the probe's to settle.
    pub settles_at: Option<Time>,
}

impl Scratch {
    pub fn decide(&self, key: Key, action: Action) -> Result<()> {
        let resolve = CallResolve {
            idempotency_key: key.to_string(),
            action,
            reason: "the drill knows where it killed the job".to_owned(),
            by: Decider::Adapter,
            adapter: Some("drill".to_owned()),
            ..CallResolve::default()
        };
        self.client.call(resolve).map(drop)
    }

    fn calls_that_are(&self, status: CallStatus) -> Result<Vec<CallView>> {
        let mut calls = Vec::new();
        for page in self.client.pages(CallQuery { status: Some(status), ..CallQuery::default() }) {
            calls.extend(page?.calls);
        }
        Ok(calls)
    }
}

impl Person {
    pub fn settle_all(&mut self, scratch: &mut Scratch) -> Result<()> {
        scratch.held_since = None;
        self.settles_at = None;
        for view in scratch.calls_that_are(CallStatus::InDoubt)? {
            let grounds = view.decision.as_ref().map(|decision| &decision.evidence);
            match grounds.and_then(|grounds| grounds.settles_at) {
                Some(at) => self.settles_at = self.settles_at.max(Some(at)),
                None => self.settle_doubt(scratch, view.idempotency_key)?,
            }
            if grounds.is_some_and(|grounds| grounds.probe == Some(ProbeAnswer::CannotTell)) {
                self.unanswered_probes.push(view.tool);
            }
        }
        for view in scratch.calls_that_are(CallStatus::AwaitingApproval)? {
            self.settle_divergence(scratch, &view)?;
        }
        Ok(())
    }

    fn settle_doubt(&mut self, scratch: &Scratch, key: Key) -> Result<()> {
        let Some(call) = scratch.latest(key).map(|index| &scratch.calls[index]) else { return Ok(()) };
        let original = call.original.map(|index| &scratch.unbroken[index]);
        let has_children = |parent: &Call| scratch.unbroken.iter().any(|other| other.begin.parent == Some(parent.key));
        match (call.fate(), original.filter(|original| !has_children(original)).and_then(Call::fate)) {
            // The tool's own error left it in doubt, and the drill knows no more than the ledger.
            (None | Some(Fate::Recorded(_)), _) => return Ok(()),
            (Some(Fate::NotRun | Fate::Halfway), _) => scratch.decide(key, Action::Rerun)?,
            (Some(Fate::Unrecorded(finish)), _) => report_outcome(scratch, call, finish)?,
            (Some(Fate::Unknown), Some(Fate::Recorded(finish))) => {
                self.guessed_adopt = true;
                report_outcome(scratch, call, finish)?;
            }
            (Some(Fate::Unknown), _) => {
                self.guessed_rerun = true;
                scratch.decide(key, Action::Rerun)?;
            }
        }
        self.decisions += 1;
        Ok(())
    }

    fn settle_divergence(&mut self, scratch: &mut Scratch, view: &CallView) -> Result<()> {
        let Some(asked) = scratch.held.remove(&view.idempotency_key) else { return Ok(()) };
        let older = view.diverged_from.and_then(|key| scratch.latest(key)).map(|index| &scratch.calls[index]);
        // Otherwise it is a new call that merely came before the older ones.
        let same = older.filter(|older| older.original.is_some() && older.original == asked.original);
        scratch.decide(view.idempotency_key, if same.is_some() { Action::Same } else { Action::Approve })?;
        self.reworded.extend(same.map(|older| (older.clone(), asked.differences(older))));
        self.decisions += 1;
        Ok(())
    }
}

/// As a late finish, which unlike `adopt` or `fail` keeps the exact result or error for the code that replays it.
fn report_outcome(scratch: &Scratch, call: &Call, finish: &CallFinish) -> Result<()> {
    let succeeded = finish.observed.as_ref().map_or(finish.status == Some(Ending::Succeeded), judge::is_success);
    let late = CallFinish {
        run_id: call.begin.run_id.clone(),
        idempotency_key: Some(call.key),
        call_id: None,
        attempt: call.attempt.as_ref().map(|attempt| attempt.number),
        status: Some(if succeeded { Ending::Succeeded } else { Ending::Failed }),
        observed: None,
        delivered: Some(false),
        never_started: !succeeded,
        ..finish.clone()
    };
    scratch.client.call(late).map(drop)
}
