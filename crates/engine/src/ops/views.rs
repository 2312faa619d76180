//! Turns stored rows into what users see, masked unless they ask otherwise.

use super::OpenJob;
use super::payloads::{self, Loss};
use ledger_core::json::tokens::members;
use ledger_core::model::*;
use ledger_core::render::abridge::abridge;
use ledger_core::render::text::cut;
use ledger_core::render::{describe, mask::Masker};
use ledger_core::{Json, Result};

/// Of a larger value, a brief view shows only the start.
const ABRIDGED_BYTES: u64 = 256 * 1024;
const WITHHELD: &str = "[not shown: it was made under other credentials]";

/// How values are shown.
#[derive(Debug, Clone, Copy)]
pub struct Showing {
    pub reveal: bool,
    /// A longer value is replaced by a text with its start.
    pub max_chars: Option<usize>,
    /// A longer object or array keeps its shape and its ids instead.
    pub abridged: bool,
}

impl Showing {
    pub const EXACT: Self = Self { reveal: true, ..Self::MASKED };
    pub const MASKED: Self = Self { reveal: false, max_chars: None, abridged: false };
    pub const BRIEF: Self = Self { reveal: false, max_chars: Some(600), abridged: true };

    pub fn of(reveal: bool, max_value_chars: Option<u32>) -> Self {
        Self { reveal, max_chars: max_value_chars.map(|chars| chars as usize), abridged: false }
    }

    /// `text` is all of a value, or its start if `bytes` is larger.
    fn value(self, masker: Masker, text: &str, bytes: u64) -> (Json, bool) {
        let whole = bytes <= text.len() as u64;
        let shown = match (self.reveal, whole) {
            (true, _) => text.into(),
            (false, true) => masker.json(text),
            (false, false) => masker.start_of_json(text).into(),
        };
        let start = cut(&shown, self.max_chars.unwrap_or(usize::MAX));
        if self.abridged
            && whole
            && start.len() < shown.len()
            && shown.starts_with(['{', '['])
            && let Ok(value) = Json::parse(abridge(&shown, start.chars().count()))
        {
            return (value, true);
        }
        match (whole && start.len() == shown.len()).then(|| Json::parse(start)) {
            Some(Ok(value)) => (value, false),
            _ => (Json::string(&format!("{start}… [cut: {bytes} bytes in all]")), true),
        }
    }

    pub fn decision(self, masker: Masker, mut decision: Decision) -> Decision {
        if !self.reveal {
            decision.reason = masker.text(&decision.reason).into_owned();
        }
        decision
    }
}

/// A payload's text as far as it is to be shown, and its full size; or why there is none.
type Text = std::result::Result<(String, u64), &'static str>;

impl OpenJob<'_> {
    pub fn run_status(&self, run: &Run) -> RunStatus {
        if run.status == RunStatus::Running && self.live_run() != Some(run.no) {
            RunStatus::Crashed
        } else {
            run.status
        }
    }

    pub fn run_view(&self, run: &Run, reveal: bool) -> RunView {
        let mut view = RunView {
            run_id: run.run_id.clone(),
            job: self.job.name.clone(),
            status: self.run_status(run),
            style: run.style,
            turn: run.turn.name.clone(),
            new_turn: run.previous_run_id.is_none() && run.retry_count > 0,
            previous_run_id: run.previous_run_id.clone(),
            retry_count: run.retries_in_turn(),
            started_by: None,
            started_at: run.started_at,
            ended_at: run.ended_at,
            provider_session_id: run.provider_session_id.clone(),
            trace_id: run.trace_id.clone(),
            failure: run.failure.clone(),
            summary: run.summary.clone(),
            held_by: run.last_hold.filter(|_| run.status != RunStatus::Succeeded),
        };
        if !reveal {
            self.masker().in_place(&mut view.summary);
            if let Some(failure) = &mut view.failure {
                failure.message = self.masker().text(&failure.message).into_owned();
            }
        }
        view
    }

    pub fn call_status(&self, call: &Call) -> CallStatus {
        match call.status() {
            CallStatus::Running if call.is_cut_off(self.live_run()) && self.live_process(call).is_none() => {
                CallStatus::InDoubt
            }
            status => status,
        }
    }

    /// The lineage's calls by the status that users see.
    pub fn counts(&mut self) -> Result<Counts> {
        let mut counts = self.lineage().counts;
        if counts.running > 0 && (self.live_run().is_none() || self.run.waits) {
            for call in self.unfinished_calls()? {
                counts.add(call.status(), -1);
                counts.add(self.call_status(&call), 1);
            }
        }
        Ok(counts)
    }

    fn text_of(&mut self, payload: Option<Payload>, showing: Showing) -> Result<Text> {
        let Some(payload) = payload else { return Ok(Err("[missing]")) };
        let bytes = payload.bytes;
        let worth_loading = showing.abridged && bytes <= ABRIDGED_BYTES;
        let preview_will_do = payload.is_cut()
            || !payload.is_inline()
                && !worth_loading
                && showing.max_chars.is_some_and(|chars| bytes > 4 * chars as u64);
        Ok(match payload.text {
            Some(start) if preview_will_do => Ok((start, bytes)),
            _ => match payloads::load(&mut self.store, payload)? {
                Ok(text) => Ok((text, bytes)),
                Err(Loss::Erased) => Err("[erased]"),
                Err(_) => Err("[damaged: it fails its digest]"),
            },
        })
    }

    fn text_at(&mut self, event: EventNo, showing: Showing) -> Result<Text> {
        let payload = self.store.event(self.job.id, event)?.and_then(|event| event.payload);
        self.text_of(payload, showing)
    }

    fn key_of(&mut self, seq: Option<CallNo>) -> Result<Option<Key>> {
        Ok(seq.map(|seq| self.store.call(self.job.id, seq)).transpose()?.flatten().map(|call| call.key))
    }

    pub fn call_view_without_outcome(&mut self, call: &Call, showing: Showing) -> Result<CallView> {
        let args = self.text_at(call.disclosure.filter(|_| showing.reveal).unwrap_or(call.args_event), showing)?;
        let (args, cut) = shown(args, self.masker(), showing);
        let mut view = CallView {
            idempotency_key: call.key,
            downstream_key: call.downstream_key(),
            job: self.job.name.clone(),
            run_id: call.run_id.clone(),
            tool: call.tool.clone(),
            status: self.call_status(call),
            effect: call.effect,
            attempt: call.attempt,
            args,
            cut,
            started_at: call.started_at,
            finished_at: call.state.settled().map(|settled| settled.at),
            key: call.caller_key.clone(),
            call_id: call.call_id.clone(),
            external_id: call.external_id.clone(),
            cost_usd: (call.cost_micros != 0).then(|| dollars(call.cost_micros)),
            decision: self.current_decision(call)?.map(|decision| showing.decision(self.masker(), decision)),
            exec: call.exec,
            retry_due: call.state.retry() >= Retry::Due,
            unproven: call.state.is_unproven(),
            expires_at: call.state.approval_expires_at(),
            doubt: call.state.doubt().map(|doubt| doubt.cause),
            parent: self.key_of(call.parent)?,
            diverged_from: self.key_of(call.state.diverged().map(|divergence| divergence.from))?,
            may_be_gone: call.state.diverged().is_some_and(|divergence| !divergence.is_lasting),
            other_credentials: self.has_other_credentials(call)?,
            ..CallView::default()
        };
        if call.status() == CallStatus::AwaitingApproval {
            let hold = self.event(call.begin_event)?.detail;
            let resembles = view.diverged_from.zip(call.state.diverged().map(|divergence| &divergence.fields[..]));
            view.approval_reason = describe::approval_reason(&hold, resembles);
        }
        if !showing.reveal {
            [&mut view.key, &mut view.external_id].into_iter().for_each(|id| self.masker().in_place(id));
        }
        for at in call.marks.positions(Mark::Replayed) {
            let run_id = if at.run == self.run.no {
                Some(self.run.run_id.clone())
            } else {
                self.store.run(self.job.id, at.run)?.map(|run| run.run_id)
            };
            view.replayed_in.extend(run_id);
        }
        Ok(view)
    }

    pub fn call_view(&mut self, call: &Call, showing: Showing) -> Result<CallView> {
        let mut view = self.call_view_without_outcome(call, showing)?;
        let outcome = |event| if view.other_credentials { Ok(Err(WITHHELD)) } else { self.text_at(event, showing) };
        match call.state.outcome_event().map(outcome).transpose()? {
            None => {}
            Some(Err(why)) => (view.result, view.cut) = (Some(Json::string(why)), true),
            Some(Ok((text, bytes))) => {
                for (name, value) in members(&text).into_iter().flatten() {
                    let is_open_ended = bytes > text.len() as u64 && text.ends_with(value);
                    let (value, cut) =
                        showing.value(self.masker(), value, if is_open_ended { bytes } else { value.len() as u64 });
                    *if name == "error" { &mut view.error } else { &mut view.result } = Some(value);
                    view.cut |= cut;
                }
            }
        }
        Ok(view)
    }

    /// `payloads` says how to show the value that the event brought, if at all.
    pub fn event_view(&mut self, event: Event, payloads: Option<Showing>) -> Result<EventView> {
        let call = event.call.map(|seq| self.store.call(self.job.id, seq)).transpose()?.flatten();
        let run_id = if event.run == self.run.no {
            Some(self.run.run_id.clone())
        } else {
            self.store.run(self.job.id, event.run)?.map(|run| run.run_id)
        };
        let payload = match payloads
            .filter(|showing| event.payload.is_some() && (showing.reveal || event.kind != EventType::CallDisclose))
        {
            Some(showing) => Some(shown(self.text_of(event.payload.clone(), showing)?, self.masker(), showing).0),
            None => None,
        };
        let masker = Some(self.masker()).filter(|_| !payloads.is_some_and(|showing| showing.reveal));
        let view = bare_event_view(&event, run_id, call.map(|call| (call.key, call.tool)), masker);
        Ok(EventView { payload, ..view })
    }
}

/// Without its payload. `call` is the key and the tool of its call.
pub fn bare_event_view(
    event: &Event,
    run_id: Option<String>,
    call: Option<(Key, String)>,
    masker: Option<Masker>,
) -> EventView {
    let detail = Json::parse(if event.detail.is_empty() { "{}" } else { &event.detail }).unwrap_or_default();
    let (idempotency_key, tool) = call.unzip();
    EventView {
        seq: event.seq,
        kind: event.kind,
        run_id: run_id.unwrap_or_default(),
        caused_by: event.caused_by,
        at: event.at,
        idempotency_key,
        tool,
        detail: masker.map_or_else(|| detail.clone(), |masker| masker.value(&detail)),
        payload_sha256: event.payload.as_ref().map(|payload| payload.digest),
        payload: None,
        decision: None,
        hash: event.hash,
    }
}

fn shown(text: Text, masker: Masker, showing: Showing) -> (Json, bool) {
    text.map_or_else(|why| (Json::string(why), true), |(text, bytes)| showing.value(masker, &text, bytes))
}
