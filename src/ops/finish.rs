//! `call.finish` and `call.attach`: what a caller reports about an attempt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::outputs::check_paths;
use super::payloads::command_chunks;
use super::reconcile::Settlement;
use super::{Book, Scope, Target, sought};
use crate::decide::finish::{self, Consequence, Report};
use crate::decide::resolve::not_running;
use crate::limits::NAME_BYTES;
use crate::model::*;
use crate::store::{CallFilter, Order};
use crate::{Code, Error, Json, Result};

/// How far back a finished call is still found by its `call_id`.
const RECENT_CALLS: Seq = 2000;

/// Records how an attempt ended. Sending it twice changes nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallFinish {
    pub run_id: String,
    pub idempotency_key: Option<Key>,
    /// In place of the key, if it names one running call.
    pub call_id: Option<String>,
    pub status: Ending,
    /// Defaults to this run's latest.
    pub attempt: Option<u32>,
    pub result: Option<Json>,
    pub error: Option<Json>,
    /// Paths of the files that it wrote.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// Its id in the system that it acted on.
    pub external_id: Option<String>,
    pub cost_usd: Option<f64>,
    /// With `failed`: the tool was never launched, so nothing is in doubt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub never_started: bool,
    /// What a command read from its stdin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Input>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Finished {
    pub idempotency_key: Key,
    /// The call's status now, which a late finish may have left as it was.
    pub status: CallStatus,
    pub attempt: u32,
}

impl From<&Call> for Finished {
    fn from(call: &Call) -> Self {
        Self { idempotency_key: call.key, status: call.status, attempt: call.attempt }
    }
}

impl CallFinish {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Finished> {
        check_paths(&self.outputs)?;
        scope.change_once(Target::Run(&self.run_id), self, |book| {
            let run = if book.run.run_id == self.run_id { book.run.no } else { book.run_named(&self.run_id)?.no };
            let mut call = self.find_call(book, run)?;
            let (attempt, earlier) = self.find_attempt(book, &call, run)?;
            let report = Report {
                attempt,
                ending: finish::ending(&call, self.status, self.never_started),
                earlier,
                live_run: book.live_run(),
                command_alive: attempt != call.attempt && book.live_process(&call).is_some(),
            };
            let consequence = finish::consequence(&call, &report);
            if consequence != Consequence::Nothing {
                self.record(book, &mut call, run, &report, consequence)?;
            }
            Ok(Finished::from(&call))
        })
    }

    fn find_call(&self, book: &mut Book, run: RunNo) -> Result<Call> {
        let call_id = match (&self.idempotency_key, &self.call_id) {
            (Some(key), _) => return book.call_by_key(key),
            (None, Some(call_id)) => sought(call_id),
            (None, None) => return Err(Error::invalid("call.finish needs `idempotency_key` or `call_id`")),
        };
        let filter = CallFilter { call_id: Some(&call_id), order: Order::NewestFirst, ..CallFilter::default() };
        let mut calls = book.calls(CallFilter { unfinished: true, ..filter.clone() }, usize::MAX)?;
        calls.retain(|call| call.notes.marks.made_in(Mark::Executed, run));
        if calls.iter().any(|call| call.is_running_in(run)) {
            calls.retain(|call| call.is_running_in(run));
        }
        if calls.len() > 1 {
            return Err(Error::new(Code::Ambiguous, format!("several unfinished calls have call_id {call_id}"))
                .hint("send `idempotency_key` instead"));
        }
        if !calls.first().is_some_and(|call| call.is_running_in(run)) {
            // A repeated finish must find its own call, not an older one in doubt under the same label.
            let recent = CallFilter { after: book.job.state.calls.saturating_sub(RECENT_CALLS), ..filter };
            calls.extend(
                book.calls(recent, 16)?.into_iter().filter(|call| call.notes.marks.made_in(Mark::Executed, run)),
            );
        }
        let latest = calls.into_iter().max_by_key(|call| call.begin_event);
        latest.ok_or_else(|| {
            Error::new(Code::NotFound, format!("run {} began no call with call_id {call_id}", self.run_id))
        })
    }

    /// The attempt that this finish speaks for, and what that attempt has reported so far.
    fn find_attempt(&self, book: &mut Book, call: &Call, run: RunNo) -> Result<(u32, Option<Ending>)> {
        if call.is_running_in(run)
            && call.last_event == call.begin_event
            && self.attempt.is_none_or(|attempt| attempt == call.attempt)
        {
            return Ok((call.attempt, None));
        }
        let (mut reports, mut found) = (Vec::<FinishDetail>::new(), None);
        book.walk_history(call, |event| {
            if event.kind == EventType::CallFinish {
                reports.push(event.detail()?);
            } else if event.kind == EventType::CallBegin && event.run == run {
                found = Some(event.detail::<BeginDetail>()?.attempt)
                    .filter(|&own| self.attempt.is_none_or(|attempt| attempt == own));
            }
            Ok(found.is_none())
        })?;
        let attempt = found.ok_or_else(|| {
            let which = self.attempt.map_or("an attempt".to_owned(), |attempt| format!("attempt {attempt}"));
            Error::new(
                Code::WrongStatus,
                format!("run {} did not begin {which} of call {}", self.run_id, call.key.short()),
            )
            .hint("finish only what `call.begin` answered with `execute`; settle other calls with `call.resolve`")
        })?;
        Ok((attempt, reports.iter().find(|report| report.attempt == attempt).map(|report| report.status)))
    }

    fn record(
        &self,
        book: &mut Book,
        call: &mut Call,
        run: RunNo,
        report: &Report,
        consequence: Consequence,
    ) -> Result<()> {
        let event = book.next_event();
        let in_lineage = call.seq > book.lineage().calls_before;
        let mut outputs = Vec::new();
        if report.attempt == call.attempt {
            call.notes.processes.clear();
            call.notes.input = self.input;
            if in_lineage {
                outputs = book.capture_outputs(&self.outputs, Some(call.seq))?;
            }
            if !call.status.is_finished() {
                call.outcome_event = Some(event);
            }
        }
        if call.facts.exec {
            book.claim(event, &command_chunks(self.result.as_ref()))?;
        }
        let cost = (self.cost_usd.unwrap_or(0.0) * 1e6).round() as i64;
        call.facts.cost_micros = call.facts.cost_micros.saturating_add(cost);
        if in_lineage {
            book.job.state.lineage.cost_micros = book.lineage().cost_micros.saturating_add(cost);
        }
        // It comes from the tool's answer, so it must not cost the outcome its record.
        let external_id = self.external_id.as_deref().map(|id| id[..id.floor_char_boundary(NAME_BYTES)].to_owned());
        call.facts.external_id = external_id.or(call.facts.external_id.take());
        match consequence {
            Consequence::Outcome => take_outcome(book, call, report.ending),
            Consequence::Deferred => call.facts.late_success = Some(event),
            _ => {}
        }
        let detail = FinishDetail {
            attempt: report.attempt,
            status: report.ending,
            late: consequence != Consequence::Outcome,
            outputs,
        };
        let outcome = Json::plain(&OutcomeRef { result: self.result.as_ref(), error: self.error.as_ref() });
        book.record(call, Event { run, ..Event::new(EventType::CallFinish).with(&detail) }, Some(outcome.text()))?;
        let deferred = call.facts.late_success.filter(|_| report.attempt == call.attempt);
        let settlement = match (consequence, deferred) {
            (Consequence::Settles(Action::Adopt), _) => Some((Action::Adopt, event)),
            (_, Some(late)) => Some((Action::Adopt, late)),
            (Consequence::Settles(action), None) => Some((action, event)),
            _ => None,
        };
        if let Some((action, event)) = settlement {
            book.decide(call, finish::late_ruling(action), Settlement::Event(event))?;
        }
        Ok(())
    }
}

/// An [`Outcome`] that borrows its values, which may be large.
#[derive(Serialize)]
struct OutcomeRef<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Json>,
}

fn take_outcome(book: &Book, call: &mut Call, ending: Ending) {
    call.status = ending.into();
    match ending {
        Ending::InDoubt => {
            // The decision that led to this attempt says nothing about how it ended.
            call.facts.decision = None;
            return call.note_cut_off(book.now);
        }
        Ending::Succeeded => call.note_success(),
        Ending::Failed => {}
    }
    call.finished_at = Some(book.now);
    call.notes.marks.add(Mark::Seen, book.run.position());
}

/// Adds to a running call what is learnt only after its begin.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallAttach {
    pub run_id: String,
    pub idempotency_key: Key,
    /// The command's own process. While it lives, the call is waited for.
    pub process: Option<Process>,
    /// The start of what the command is offered on stdin.
    pub input: Option<Input>,
}

impl CallAttach {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Finished> {
        let job = scope.find_job(Target::Run(&self.run_id), true)?;
        let call = scope.store.call_by_key(job.id, &self.idempotency_key)?;
        let running = call.filter(|call| call.is_running_for(&self.run_id));
        let mut call = running.ok_or_else(|| not_running(&self.run_id, &self.idempotency_key))?;
        call.notes.input = self.input.or(call.notes.input);
        if let Some(process) = self.process.clone().filter(|process| !call.notes.processes.contains(process)) {
            call.notes.processes.truncate(3);
            call.notes.processes.push(process);
        }
        // After a power cut no process lives, but what the command was fed still tells calls apart.
        if self.input.is_some() {
            scope.store.require_sync();
        }
        scope.store.save_call_notes(job.id, &call)?;
        Ok(Finished::from(&call))
    }
}
