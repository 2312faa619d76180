//! The edges of a turn: checkpoints, calls left without an outcome, the packet and the reminder.

use ledger_core::model::CallStatus;
use ledger_core::model::CallView;
use ledger_core::protocol::{CallQuery, CheckpointGet, JobPacket, RunCheckpoint, RunReconcile};
use ledger_core::render::describe;
use ledger_core::render::messages::LISTED_CALLS;
use ledger_core::render::packet::{DEFAULT_MAX_CHARS, MIN_CHARS};
use ledger_core::render::text::code;
use ledger_core::{Json, Result};
use serde::{Deserialize, Serialize};

use super::calls::was_witnessed;
use super::conversation::Conversation;
use super::event::{Outcome, Reply};
use super::notes::Note;
use super::processes;
use super::transcript::Transcript;

/// Claude Code and Codex cut context at 10,000 characters and bytes.
const PACKET_BYTES: usize = 9700;
const CALL_CHARS: usize = 400;

/// A checkpoint's state. The conversation itself is the harness's to keep.
#[derive(Serialize, Deserialize)]
struct State {
    session_id: String,
    /// The last call whose result the harness had announced.
    through: Option<String>,
}

impl Conversation<'_> {
    pub fn greet(&self) -> Result<Option<Reply>> {
        if self.harness.takes_context_at_start { self.owed_packet() } else { Ok(None) }
    }

    pub fn begin_turn(&self) -> Result<Option<Reply>> {
        self.give_up_on(&self.unanswered()?)?;
        self.forget_turn();
        self.notice_compaction()?;
        self.owed_packet()
    }

    /// The packet for a model whose history was compacted in the middle of a turn, with no event.
    pub fn catch_up(&self) -> Result<Option<Reply>> {
        if self.harness.shows_compaction.is_none() {
            return Ok(None);
        }
        self.notice_compaction()?;
        // While another call runs, this one may be a subagent's.
        let is_due =
            self.notes.has(Note::PacketOwed) && self.running_here()?.iter().all(|call| self.is_background(call));
        if is_due { self.owed_packet() } else { Ok(None) }
    }

    fn notice_compaction(&self) -> Result<()> {
        let Some(shows_compaction) = self.harness.shows_compaction else { return Ok(()) };
        let Some(mut transcript) = Transcript::of(self.input) else { return Ok(()) };
        transcript.start = self.notes.number(Note::Searched).unwrap_or(transcript.size);
        if shows_compaction(&transcript) {
            self.notes.add(Note::PacketOwed)?;
        }
        self.notes.set_number(Note::Searched, transcript.size)
    }

    pub fn end_batch(&self, mut calls: Vec<(String, Outcome)>, stored: bool) -> Result<()> {
        let (mut busy, through) = (self.notes.has_agents(), calls.last().map(|(id, _)| id.clone()));
        for call in self.running_here()?.iter().filter(|call| !self.is_background(call)) {
            match calls.iter().position(|(id, _)| Some(id) == call.call_id.as_ref()) {
                Some(index) => self.infer(call, calls.swap_remove(index).1)?,
                None => busy = true,
            }
        }
        // A checkpoint would vouch for a subagent's results, which a crash loses.
        if stored && !busy { self.checkpoint(through) } else { Ok(()) }
    }

    pub fn end_background(&self, calls: Vec<(String, Outcome)>) -> Result<()> {
        for (id, outcome) in calls {
            if let Some(call) = self.open_calls(Some(&id))?.first() {
                self.finish(call, outcome)?;
            }
        }
        Ok(())
    }

    pub fn end_turn(&self, idle: Option<bool>, may_block: bool) -> Result<Option<Reply>> {
        if idle == Some(true) {
            self.notes.forget_agents();
        }
        if !self.notes.has_agents() {
            let mut calls = self.unanswered()?;
            for (call, _) in processes::survivors(self.harness, &self.session, &calls) {
                self.finish(call, Outcome::Background(None))?;
            }
            calls.retain(|call| !self.is_background(call));
            self.give_up_on(&calls)?;
            self.forget_turn();
            self.checkpoint(None)?;
        }
        if may_block && self.notes.take(Note::ReminderOwed) { self.reminder() } else { Ok(None) }
    }

    fn unanswered(&self) -> Result<Vec<CallView>> {
        let mut calls = self.settle_from_transcript(self.running_here()?)?;
        calls.retain(|call| !self.is_background(call));
        Ok(calls)
    }

    fn forget_turn(&self) {
        [Note::Interrupted, Note::InScript, Note::OutcomeLost].into_iter().for_each(|note| _ = self.notes.take(note));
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
        self.client.call(RunCheckpoint { run_id: self.run.run_id.clone(), state, label, outputs: Vec::new() }).map(drop)
    }

    fn owed_packet(&self) -> Result<Option<Reply>> {
        if !self.notes.has(Note::PacketOwed) {
            return Ok(None);
        }
        let mut max_chars = DEFAULT_MAX_CHARS;
        let mut text = loop {
            let packet = JobPacket { job: self.job.clone(), max_chars: Some(max_chars as u32), reveal: false };
            let text = self.client.call(packet)?.markdown;
            if text.len() <= PACKET_BYTES {
                break text;
            }
            max_chars = (max_chars * PACKET_BYTES / text.len() * 9 / 10).max(MIN_CHARS);
        };
        // Old packets stay in a resumed history, and Claude Code drops one that equals an earlier one.
        text += &format!("\nWritten at {}. It replaces any earlier packet.\n", ledger_engine::clock::now());
        if self.harness.escapes_context && text.contains(['<', '>']) {
            text += "Here &lt; and &gt; stand for the plain less-than and greater-than signs.\n";
        }
        Ok(self.notes.take(Note::PacketOwed).then_some(Reply::Context(text)))
    }

    fn reminder(&self) -> Result<Option<Reply>> {
        // A surviving command may have ended since, or a probe may know more.
        self.client.call(RunReconcile { run_id: self.run.run_id.clone() })?;
        let mut calls = Vec::new();
        for status in [CallStatus::InDoubt, CallStatus::Pending, CallStatus::Running] {
            calls.extend(self.all(CallQuery { status: Some(status), max_value_chars: Some(600), ..self.query() })?);
        }
        calls.retain(|call| call.run_id != self.run.run_id && call.attempt > 0 && !was_witnessed(call));
        if calls.is_empty() {
            return Ok(None);
        }
        let audience = &self.client.audience;
        let mut text =
            "Before you finish: a crash cut off these calls, and they are not settled. Settle each, or tell \
                        the person that it is still open. You will not be reminded again."
                .to_owned();
        for call in calls.iter().take(LISTED_CALLS) {
            let state = match call.status {
                CallStatus::InDoubt => "may or may not have happened. Check, then record what you found.",
                CallStatus::Pending => "is cleared to run again, and still owed.",
                _ => "is still running. Do not start it again.",
            };
            let what = code(&describe::call(call, CALL_CHARS), CALL_CHARS);
            text += &format!("\n- {what} (call {}) {state}", call.idempotency_key.short());
            text.extend(audience.choices(call).iter().map(|(case, words)| format!("\n  {case}: {words}")));
        }
        if calls.len() > LISTED_CALLS {
            text += &format!("\n- and {} more: {}", calls.len() - LISTED_CALLS, audience.about("status", &self.job));
        }
        Ok(Some(Reply::Remind(text)))
    }
}
