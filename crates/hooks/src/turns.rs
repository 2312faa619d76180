//! The edges of a turn: checkpoints, and calls left without an outcome.

use ledger_core::model::CallView;
use ledger_core::protocol::{CheckpointGet, JobPacket, RunCheckpoint};
use ledger_core::render::packet::MIN_CHARS;
use ledger_core::{Json, Result};
use serde::{Deserialize, Serialize};

use super::conversation::Conversation;
use super::event::Reply;
use super::markers::Marker;
use super::outcome::Outcome;
use super::processes;
use super::transcript::Transcript;

/// A checkpoint's state. The conversation itself is the harness's to keep.
#[derive(Serialize, Deserialize)]
struct State {
    session_id: String,
    /// The last call whose result the harness had announced.
    through: Option<String>,
}

impl Conversation<'_> {
    pub fn greet(&self) -> Result<Option<Reply>> {
        if self.harness.takes_context_at_start { self.news().map(Reply::context) } else { Ok(None) }
    }

    pub fn begin_turn(&self) -> Result<Option<Reply>> {
        let mut calls = self.unanswered()?;
        // A subagent in the background works on while the person speaks.
        if self.markers.has_agents() {
            let survivors = processes::survivors(self.harness, &self.session, &calls);
            let alive: Vec<_> = survivors.iter().map(|(call, _)| call.idempotency_key).collect();
            calls.retain(|call| !alive.contains(&call.idempotency_key));
        }
        self.give_up_on(&calls)?;
        self.forget_turn();
        self.notice_compaction()?;
        self.news().map(Reply::context)
    }

    pub fn end_batch(&self, mut calls: Vec<(String, Outcome)>, stored: bool) -> Result<()> {
        let (mut busy, through) = (self.markers.has_agents(), calls.last().map(|(id, _)| id.clone()));
        for call in self.running_here()?.iter().filter(|call| !self.is_background(call)) {
            match calls.iter().position(|(id, _)| Some(id) == call.call_id.as_ref()) {
                Some(index) => self.infer(call, calls.swap_remove(index).1)?,
                None => busy |= !self.settle_from_transcript(vec![call.clone()])?.is_empty(),
            }
        }
        // A checkpoint would vouch for a subagent's results, which a crash loses.
        if stored && !busy { self.checkpoint(through) } else { Ok(()) }
    }

    pub fn end_background(&self, calls: Vec<(String, Outcome)>) -> Result<Option<Reply>> {
        let mut notices = Vec::new();
        for (id, outcome) in calls {
            if let Some(call) = self.open_calls(Some(&id))?.first() {
                notices.extend(self.finish_in_background(call, outcome)?);
            }
        }
        Ok(Reply::context(notices))
    }

    pub fn end_turn(&self, idle: Option<bool>, may_block: bool) -> Result<Option<Reply>> {
        if idle == Some(true) {
            self.markers.forget_agents();
        }
        if !self.markers.has_agents() {
            let calls = self.unanswered()?;
            for (call, _) in processes::survivors(self.harness, &self.session, &calls) {
                self.finish(call, Outcome::Background(None))?;
            }
            for call in calls.iter().filter(|call| !self.is_background(call)) {
                // No Esc has ended this turn, so a command that was stopped with no after-hook had been left running.
                match self.look_up(call) {
                    Some(outcome) => _ = self.finish_in_background(call, outcome)?,
                    None => self.infer(call, (self.harness.without_after_hook)(&call.tool))?,
                }
            }
            self.forget_turn();
            self.checkpoint(None)?;
            self.markers.add(Marker::BetweenTurns)?;
        }
        if may_block && self.markers.take(Marker::ReminderOwed) { self.reminder() } else { Ok(None) }
    }

    fn unanswered(&self) -> Result<Vec<CallView>> {
        let mut calls = self.settle_from_transcript(self.running_here()?)?;
        calls.retain(|call| !self.is_background(call));
        Ok(calls)
    }

    fn forget_turn(&self) {
        for marker in [Marker::Interrupted, Marker::InScript, Marker::OutcomeLost] {
            self.markers.take(marker);
        }
    }

    /// Whether the harness really kept all that the latest checkpoint vouches for.
    pub fn checkpoint_holds(&self) -> Result<bool> {
        let Some(transcript) = Transcript::of(self.input) else { return Ok(true) };
        let packet = JobPacket { job: self.job.clone(), max_chars: Some(MIN_CHARS as u32), reveal: false };
        let Some(checkpoint_id) = self.client.call(packet)?.packet.checkpoint_id else { return Ok(true) };
        let latest = self.client.call(CheckpointGet { checkpoint_id, reveal: false })?;
        let through = latest.state.and_then(|state| state.read::<State>().ok()?.through);
        Ok(through.is_none_or(|id| (self.harness.has_stored)(&transcript, &id)))
    }

    pub fn checkpoint(&self, through: Option<String>) -> Result<()> {
        let state = Json::plain(&State { session_id: self.session.to_string(), through });
        let label = Some(self.input.text("hook_event_name").into_owned());
        self.client.call(RunCheckpoint { run_id: self.run.run_id.clone(), state, label, outputs: Vec::new() })?;
        self.markers.results().clear();
        Ok(())
    }
}
