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
    /// One that was cancelled, or has calls inside it, was taken not to have.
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

    pub fn settle_holds(&mut self) -> Result<()> {
        self.held_since = None;
        self.person.settles_at = None;
        for view in self.calls_that_are(CallStatus::InDoubt)? {
            let grounds = view.decision.as_ref().map(|decision| &decision.evidence);
            match grounds.and_then(|grounds| grounds.settles_at) {
                Some(at) => self.person.settles_at = self.person.settles_at.max(Some(at)),
                None => self.settle_doubt(view.idempotency_key)?,
            }
            if grounds.is_some_and(|grounds| grounds.probe == Some(ProbeAnswer::CannotTell)) {
                self.person.unanswered_probes.push(view.tool);
            }
        }
        for view in self.calls_that_are(CallStatus::AwaitingApproval)? {
            self.settle_divergence(&view)?;
        }
        Ok(())
    }

    fn settle_doubt(&mut self, key: Key) -> Result<()> {
        let Some(call) = self.latest(key).map(|index| &self.calls[index]) else { return Ok(()) };
        let original = call.original.map(|index| &self.unbroken[index]);
        let has_children = |parent: &Call| self.unbroken.iter().any(|other| other.begin.parent == Some(parent.key));
        match (call.fate(), original.filter(|original| !has_children(original)).and_then(Call::fate)) {
            (Some(Fate::Recorded(finish)), _) if finish.observed.as_ref().is_some_and(|seen| seen.cancelled) => {
                self.person.guessed_rerun = true;
                self.decide(key, Action::Rerun)?;
            }
            // The tool's own error left it in doubt, and the drill knows no more than the ledger.
            (None | Some(Fate::Recorded(_)), _) => return Ok(()),
            (Some(Fate::NotRun | Fate::Halfway), _) => self.decide(key, Action::Rerun)?,
            (Some(Fate::Unrecorded(finish)), _) => report_outcome(self, call, finish)?,
            (Some(Fate::Unknown), Some(Fate::Recorded(finish))) => {
                self.person.guessed_adopt = true;
                report_outcome(self, call, finish)?;
            }
            (Some(Fate::Unknown), _) => {
                self.person.guessed_rerun = true;
                self.decide(key, Action::Rerun)?;
            }
        }
        self.person.decisions += 1;
        Ok(())
    }

    fn settle_divergence(&mut self, view: &CallView) -> Result<()> {
        let Some(asked) = self.held.remove(&view.idempotency_key) else { return Ok(()) };
        let older = view.diverged_from.and_then(|key| self.latest(key)).map(|index| &self.calls[index]);
        // Otherwise it is a new call that merely came before the older ones.
        let same = older.filter(|older| older.original.is_some() && older.original == asked.original);
        self.decide(view.idempotency_key, if same.is_some() { Action::Same } else { Action::Approve })?;
        self.person.reworded.extend(same.map(|older| (older.clone(), asked.differences(older))));
        self.person.decisions += 1;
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
