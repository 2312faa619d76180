//! What a model is told of what it has lost, by a crash or a compaction. With nothing at stake, it is told nothing.

use ledger_core::Result;
use ledger_core::model::{CallStatus, CallView, Decider, Decision, Key};
use ledger_core::protocol::{CallForget, CallQuery, CallRecall, JobPacket, RunReconcile};
use ledger_core::render::conversation;
use ledger_core::render::packet::{DEFAULT_MAX_CHARS, MIN_CHARS};

use super::calls::needs_no_decision;
use super::conversation::{Conversation, ended_without_crash};
use super::effects::reaches_beyond;
use super::event::Reply;
use super::markers::Marker;
use super::result_log::Announced;
use super::transcript::Transcript;

/// Claude Code and Codex cut context at 10,000 characters and bytes.
const PACKET_BYTES: usize = 9700;
/// Each is one search of the transcript. Older ones stay lost, which is the careful side.
const SOUGHT_RESULTS: usize = 200;
/// A harness writes results a moment after it has announced them, so only the newest can be missing.
const UNWRITTEN_RESULTS: usize = 50;

fn keys(calls: &[CallView]) -> Vec<Key> {
    calls.iter().map(|call| call.idempotency_key).collect()
}

impl Conversation<'_> {
    /// Finds out what a crash has really cost, once the new run has decided the calls that were cut off.
    pub fn review_crash(&mut self) -> Result<()> {
        let crashed_run_began = self.run.started_at;
        self.refresh()?;
        let unfinished = self.all(CallQuery { unfinished: true, max_value_chars: Some(0), ..self.query() })?;
        for call in unfinished.iter().filter(|call| needs_no_decision(call)) {
            self.skip(call, Decider::Adapter, "it is safe to repeat, and the conversation went on without it")?;
        }
        let mut lost = self.all(CallQuery { lost: true, writes: true, ..self.query() })?;
        lost.retain(|call| !ended_without_crash(call));
        let (transcript, announced, mut age) = (Transcript::of(self.input), self.markers.results().announced(), 0);
        let is_stored = |call: &mut CallView| {
            age += 1;
            call.status.is_finished() && self.has_result(call, age, &announced, transcript.as_ref())
        };
        let stored: Vec<CallView> = lost.extract_if(.., is_stored).collect();
        if !stored.is_empty() {
            self.client.call(CallRecall {
                run_id: self.run.run_id.clone(),
                keys: keys(&stored),
                origins: Vec::new(),
            })?;
        }
        // A person, or another conversation, may have taken a write out of its hands since.
        let skipped =
            CallQuery { status: Some(CallStatus::Skipped), writes: true, max_value_chars: Some(0), ..self.query() };
        let is_news =
            |decision: &Decision| decision.decider != Decider::Model && decision.decided_at >= crashed_run_began;
        lost.extend(self.all(skipped)?.into_iter().filter(|call| call.decision.as_ref().is_some_and(is_news)));
        if lost.iter().all(|call| call.status == CallStatus::Succeeded && !reaches_beyond(call, &self.project)) {
            self.forget(&lost)?;
            self.markers.take(Marker::PacketOwed);
        } else {
            _ = self.markers.add(Marker::ReminderOwed);
        }
        self.refresh()
    }

    /// Whether the harness has kept the result of a call that no checkpoint vouches for. The newest has the `age` 1.
    fn has_result(&self, call: &CallView, age: usize, announced: &Announced, transcript: Option<&Transcript>) -> bool {
        let Some(id) = &call.call_id else { return false };
        if announced.includes(call.idempotency_key) {
            return age > UNWRITTEN_RESULTS || transcript.is_none_or(|log| (self.harness.has_stored)(log, id));
        }
        age <= SOUGHT_RESULTS && transcript.is_some_and(|log| (self.harness.holds_result)(log, call))
    }

    /// The model may no longer know what it did beyond the workspace, so repeating that draws the receipt.
    pub fn compacted(&self) -> Result<()> {
        self.forget(&self.writes_beyond()?)?;
        self.markers.add(Marker::WritesOwed).and_then(|()| self.markers.add(Marker::OpenCallsOwed))
    }

    fn forget(&self, calls: &[CallView]) -> Result<()> {
        if !calls.is_empty() {
            self.client.call(CallForget { run_id: self.run.run_id.clone(), keys: keys(calls) })?;
        }
        Ok(())
    }

    fn writes_beyond(&self) -> Result<Vec<CallView>> {
        let mut calls = Vec::new();
        for page in self.client.pages(CallQuery { status: Some(CallStatus::Succeeded), writes: true, ..self.query() }) {
            let beyond = page?.calls.into_iter().filter(|call| reaches_beyond(call, &self.project));
            calls.extend(beyond.map(|call| CallView { result: None, ..call }));
        }
        Ok(calls)
    }

    /// All that the model is owed at the start of a session or a turn.
    pub fn news(&self) -> Result<Vec<String>> {
        let (audience, mut texts) = (&self.client.audience, Vec::from_iter(self.owed_packet()?));
        let (has_packet, was_compacted) = (!texts.is_empty(), self.markers.take(Marker::WritesOwed));
        if self.markers.take(Marker::OpenCallsOwed) && !has_packet {
            let mut open = self.all(CallQuery { unfinished: true, writes: true, ..self.query() })?;
            open.retain(|call| {
                call.status != CallStatus::Running || call.run_id != self.run.run_id || self.is_background(call)
            });
            texts.extend(conversation::open_calls(&open, &self.job, audience));
        }
        if was_compacted && !has_packet {
            texts.extend(conversation::done_before_compaction(&self.writes_beyond()?, &self.job, audience));
        }
        // Beside a packet there is no room for it, so it comes with the next prompt.
        if !has_packet {
            texts.extend(self.news_of_others(was_compacted)?);
        }
        if self.harness.escapes_context && texts.iter().any(|text| text.contains(['<', '>'])) {
            texts.push("Here &lt; and &gt; stand for the plain less-than and greater-than signs.".to_owned());
        }
        Ok(texts)
    }

    /// For a model whose history was compacted in the middle of a turn, with no event.
    pub fn catch_up(&self) -> Result<Vec<String>> {
        if self.harness.shows_compaction.is_none() {
            return Ok(Vec::new());
        }
        self.notice_compaction()?;
        // While another call runs, this one may be a subagent's.
        let is_due =
            self.markers.has(Marker::WritesOwed) && self.running_here()?.iter().all(|call| self.is_background(call));
        if is_due { self.news() } else { Ok(Vec::new()) }
    }

    pub fn notice_compaction(&self) -> Result<()> {
        let Some(shows_compaction) = self.harness.shows_compaction else { return Ok(()) };
        let Some(mut transcript) = Transcript::of(self.input) else { return Ok(()) };
        transcript.start = self.markers.number(Marker::Searched).unwrap_or(transcript.size);
        if shows_compaction(&transcript) {
            self.compacted()?;
        }
        self.markers.set_number(Marker::Searched, transcript.size)
    }

    fn owed_packet(&self) -> Result<Option<String>> {
        if !self.markers.has(Marker::PacketOwed) {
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
        text += &format!("\nWritten at {}. It replaces any earlier packet.", ledger_engine::clock::now());
        Ok(self.markers.take(Marker::PacketOwed).then_some(text))
    }

    pub fn reminder(&self) -> Result<Option<Reply>> {
        // A surviving command may have ended since, or a probe may know more.
        self.client.call(RunReconcile { run_id: self.run.run_id.clone() })?;
        let mut calls = Vec::new();
        for status in [CallStatus::InDoubt, CallStatus::Pending, CallStatus::Running] {
            calls.extend(self.all(CallQuery { status: Some(status), max_value_chars: Some(600), ..self.query() })?);
        }
        calls.retain(|call| {
            call.effect.is_write() && call.run_id != self.run.run_id && call.attempt > 0 && !ended_without_crash(call)
        });
        Ok((!calls.is_empty()).then(|| Reply::Remind(conversation::reminder(&calls, &self.job, &self.client.audience))))
    }
}
