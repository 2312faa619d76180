//! `call.begin`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::divergence::Finding;
use super::matching::Ask;
use super::outputs::check_paths;
use super::payloads::Loss;
use super::reconcile::Settlement;
use super::views::Showing;
use super::{Book, Scope, Target, check_label, check_name, check_value};
use crate::decide::retry;
use crate::decide::verdict::{self, Step};
use crate::identity;
use crate::json::canonical;
use crate::model::*;
use crate::policy::{Subject, Terms};
use crate::report::text::listed;
use crate::{Code, Error, Json, Result};

/// Asks whether a tool may run. On `execute`, the intent is on disk.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallBegin {
    pub run_id: String,
    pub tool: String,
    pub args: Json,
    /// Where a rule names one too, the stricter counts.
    pub effect: Option<Effect>,
    /// The caller's own name for the call, which then is its identity.
    pub key: Option<String>,
    /// The harness's id for the call: a label, never identity.
    pub call_id: Option<String>,
    /// Who asks for this call, if not the run's usual caller: `continue` for a model inside a script.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub style: Option<Style>,
    /// Paths of files that the call will write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// The call is a command: `args` holds its `argv`, and its result is what it printed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exec: bool,
    /// The process that will record the outcome even if the run's owner dies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    /// For a caller with calls in parallel: how long its client waits for a `diverged` hold to lapse.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait_ms: u32,
}

word_enum! {
    #[derive(Default)]
    Verdict {
        /// Run the tool, then send `call.finish`.
        Execute,
        /// Do not run it: here is its recorded outcome.
        Replay,
        /// Do not run it: something must be decided first.
        #[default]
        Hold,
    }
}

word_enum! {
    HoldReason { InDoubt, Running, Approval, Diverged }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Begun {
    pub verdict: Verdict,
    /// With a hold: the key of the call that must be decided.
    pub idempotency_key: Key,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<CallStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    #[serde(default, deserialize_with = "null_too", skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    #[serde(default, deserialize_with = "null_too", skip_serializing_if = "Option::is_none")]
    pub error: Option<Json>,
    /// With a replay: says that it is one, and when the call ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<HoldReason>,
    /// With a hold: the cause, and the exact way out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// With a replayed command: how much of its stdin it read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Input>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<Watch>,
}

/// Recorded output files. The client reports those that the call changes, so that they are not drift.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Watch {
    pub workspace: Option<String>,
    pub files: BTreeMap<String, Digest>,
}

fn null_too<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(from).map(Some)
}

impl Begun {
    pub(super) fn hold(call: &Call, reason: HoldReason, message: String) -> Self {
        Self {
            idempotency_key: call.key,
            status: Some(call.status),
            reason: Some(reason),
            message: Some(message),
            ..Self::default()
        }
    }

    /// A hold that ends by itself once the run has asked for the older calls.
    pub fn may_lapse(&self) -> bool {
        self.reason == Some(HoldReason::Diverged) && self.status == Some(CallStatus::AwaitingApproval)
    }
}

impl CallBegin {
    pub(super) fn apply(&self, scope: &mut Scope) -> Result<Begun> {
        check_name("tool", &self.tool)?;
        check_value("args", &self.args)?;
        check_label("key", self.key.as_ref())?;
        self.call_id.iter().filter(|id| !id.is_empty()).try_for_each(|id| check_name("call_id", id))?;
        check_paths(&self.outputs)?;
        if self.key.as_ref().is_some_and(String::is_empty) {
            return Err(Error::invalid("`key` is empty, which would make all such calls one")
                .hint("leave it out, or name the call"));
        }
        scope.change(Target::Run(&self.run_id), |book| {
            if let Some(first) = book.first_answer(self)? {
                return self.repeat(book, first);
            }
            book.require_live(&self.run_id)?;
            let ask = Ask::new(book, self)?;
            let answer = match book.find_match(&ask)? {
                Some(call) => book.answer_match(&ask, call)?,
                None => book.answer_new(&ask)?,
            };
            if book.context.request_id.is_some() && !(self.wait_ms > 0 && answer.may_lapse()) {
                // Without the receipt, which must exist in one place only, where it can be erased.
                book.keep_answer(self, &Begun { result: None, error: None, ..answer.clone() })?;
            }
            Ok(answer)
        })
    }

    /// The answer to a request that is sent again. `execute` stands only while its attempt does.
    fn repeat(&self, book: &mut Book, first: Begun) -> Result<Begun> {
        if first.verdict == Verdict::Hold {
            return Ok(first);
        }
        let mut call = book.call_by_key(&first.idempotency_key)?;
        if first.verdict == Verdict::Execute {
            book.require_live(&self.run_id)?;
            if call.is_running_in(book.run.no) && Some(call.attempt) == first.attempt {
                return Ok(first);
            }
        }
        match call.status.is_finished().then(|| book.receipt(&call)).transpose()? {
            Some(Ok(outcome)) => Ok(book.replayed(&call, outcome, self.style.unwrap_or(book.run.facts.style))),
            Some(Err(Loss::TooLarge)) => Err(book.too_large(&call)),
            _ => book.held(&mut call),
        }
    }
}

impl Book<'_> {
    fn answer_new(&mut self, ask: &Ask) -> Result<Begun> {
        let diverged = match self.find_divergence(ask)? {
            Finding::Hold(answer) => return Ok(*answer),
            Finding::Resembles(divergence) => Some(divergence),
            Finding::New => None,
        };
        let mut occurrence = ask.last_occurrence.map_or(0, |last| last.saturating_add(1));
        // A change of policy can leave a key with a call that has another fingerprint now.
        while self.store.call_by_key(self.job.id, &identity::key(ask.fingerprint, occurrence))?.is_some() {
            occurrence = occurrence.wrapping_add(1);
        }
        self.job.state.calls += 1;
        let mut call = Call {
            seq: self.job.state.calls,
            key: identity::key(ask.fingerprint, occurrence),
            run_id: self.run.run_id.clone(),
            run: self.run.no,
            tool: ask.begin.tool.clone(),
            effect: ask.terms.effect(),
            occurrence,
            started_at: self.now,
            fingerprint: ask.fingerprint.half(),
            facts: CallFacts {
                caller_key: ask.begin.key.clone(),
                program: ask.program.clone(),
                exec: ask.begin.exec,
                ..CallFacts::default()
            },
            ..Call::default()
        };
        match diverged {
            Some(divergence) => self.await_approval(ask, &mut call, Some(divergence)),
            None => self.execute(ask, &mut call),
        }
    }

    fn answer_match(&mut self, ask: &Ask, mut call: Call) -> Result<Begun> {
        let mut decided = false;
        loop {
            match verdict::step(&call, ask.style, &ask.memory, self.lineage().void_through) {
                Step::Execute => return self.execute(ask, &mut call),
                Step::Review => return self.review(ask, &mut call),
                Step::HoldRunning => return self.held(&mut call),
                Step::Reconcile if decided => return self.held(&mut call),
                Step::Reconcile => _ = self.reconsider(&mut call)?,
                Step::Redo => {
                    let ruling = Ruling::new(
                        Action::Rerun,
                        "workspace",
                        "re-run: the workspace changed, and the job has made no writes",
                    );
                    self.decide(&mut call, ruling, Settlement::Plain)?;
                }
                Step::Retry => {
                    let terms = self.terms_of(&call)?;
                    let said = self.probe(&call, &terms)?;
                    let ruling = retry::ruling(said.as_ref().map(|said| said.probed));
                    if ruling.action == Action::Hold {
                        call.note_cut_off(self.now);
                    }
                    self.decide(&mut call, ruling, said.map_or(Settlement::Plain, |said| said.result))?;
                }
                Step::Replay => match self.replay(ask, &mut call)? {
                    Ok(answer) => return Ok(answer),
                    Err(fault) if decided && call.facts.decision == call.outcome_event => {
                        return Err(Error::damaged(fault));
                    }
                    Err(fault) => {
                        let (ruling, settlement) = self.weigh(&mut call, &fault)?;
                        self.decide(&mut call, ruling, settlement)?;
                    }
                },
            }
            decided = true;
        }
    }

    /// The receipt, or what is wrong with it.
    fn replay(&mut self, ask: &Ask, call: &mut Call) -> Result<Result<Begun, String>> {
        let outcome = match self.receipt(call)? {
            Ok(outcome) => outcome,
            Err(Loss::TooLarge) => return Err(self.too_large(call)),
            Err(_) if call.status == CallStatus::Skipped => Outcome::default(),
            Err(_) if call.facts.denied => Outcome::of_error("denied"),
            Err(Loss::Erased) if call.status == CallStatus::Failed => {
                Outcome::of_error("it failed; the details were erased")
            }
            Err(Loss::Erased) => {
                call.facts.receipt_erased = true;
                return Ok(Err("its receipt was erased".to_owned()));
            }
            Err(Loss::Corrupt) => return Ok(Err("its receipt fails its digest".to_owned())),
        };
        let missing = verdict::missing_fields(outcome.result.as_ref().map_or("null", Json::text), &ask.terms.require);
        if call.status == CallStatus::Succeeded && !missing.is_empty() {
            return Ok(Err(format!("its receipt lacks {}", listed(missing))));
        }
        self.mark(call, &[Mark::Asked, Mark::Seen, Mark::Replayed])?;
        Ok(Ok(self.replayed(call, outcome, ask.style)))
    }

    fn replayed(&self, call: &Call, outcome: Outcome, style: Style) -> Begun {
        let failed = call.status == CallStatus::Failed;
        Begun {
            verdict: Verdict::Replay,
            idempotency_key: call.key,
            effect: Some(call.effect),
            status: Some(call.status),
            finished_at: call.finished_at,
            result: outcome.result.or((!failed).then(Json::null)),
            error: outcome.error.or(failed.then(Json::null)),
            notice: Some(self.voice().replayed(call, style)),
            input: call.notes.input,
            ..Begun::default()
        }
    }

    fn too_large(&self, call: &Call) -> Error {
        let message = format!(
            "call {} {}, but its output was too large to keep whole, so it cannot be replayed",
            call.key.short(),
            call.status
        );
        Error::new(Code::ResultTooLarge, message).hint(format!(
            "have it write to a file in future; to execute it again: {}",
            self.voice().resolve(&call.key, "invalidate")
        ))
    }

    /// An awaiting call: approved for these very arguments, no longer diverged, or still held.
    fn review(&mut self, ask: &Ask, call: &mut Call) -> Result<Begun> {
        if call.facts.diverged.is_none() {
            return if ask.is_approved(call) { self.execute(ask, call) } else { self.held(call) };
        }
        match self.find_divergence(ask)? {
            Finding::Hold(answer) => Ok(*answer),
            Finding::New => self.execute(ask, call),
            Finding::Resembles(divergence) if Some(&divergence) == call.facts.diverged.as_ref() => self.held(call),
            Finding::Resembles(divergence) => self.await_approval(ask, call, Some(divergence)),
        }
    }

    fn execute(&mut self, ask: &Ask, call: &mut Call) -> Result<Begun> {
        if ask.terms.approval && !ask.is_approved(call) {
            return self.await_approval(ask, call, None);
        }
        let own = Terms::of(&Subject { tool: &call.tool, command: None }, &[&self.context.rules], None);
        (call.run_id, call.run) = (self.run.run_id.clone(), self.run.no);
        (call.status, call.attempt, call.started_at) = (CallStatus::Running, call.attempt + 1, self.now);
        (call.facts.caller_probe, call.facts.caller_on_interrupt) = (own.probe, own.on_interrupt);
        (call.facts.approved, call.facts.diverged, call.facts.cut_off_at) = (None, None, None);
        call.facts.receipt_erased = false;
        call.notes.marks.erase(Mark::Warned);
        call.notes.marks.add(Mark::Executed, self.run.position());
        call.notes = CallNotes {
            marks: std::mem::take(&mut call.notes.marks),
            processes: ask.begin.process.clone().into_iter().collect(),
            ..CallNotes::default()
        };
        let detail =
            BeginDetail { attempt: call.attempt, call_id: ask.begin.call_id.clone().filter(|_| call.attempt > 1) };
        self.record_ask(ask, call, Event::new(EventType::CallBegin).with(&detail))?;
        Ok(Begun {
            verdict: Verdict::Execute,
            idempotency_key: call.key,
            effect: Some(call.effect),
            attempt: Some(call.attempt),
            watch: self.announce_outputs(call, &ask.begin.outputs)?,
            ..Begun::default()
        })
    }

    fn await_approval(&mut self, ask: &Ask, call: &mut Call, diverged: Option<Divergence>) -> Result<Begun> {
        let reason = if diverged.is_some() { HoldReason::Diverged } else { HoldReason::Approval };
        let detail = json!({ "reason": reason, "idempotency_key": call.key, "tool": call.tool, "diverged": diverged });
        (call.status, call.facts.diverged) = (CallStatus::AwaitingApproval, diverged);
        self.record_ask(ask, call, Event::new(EventType::CallHold).with(&detail))?;
        self.held(call)
    }

    /// Saves the call with the arguments now asked for, which may differ where its identity allows.
    fn record_ask(&mut self, ask: &Ask, call: &mut Call, event: Event) -> Result<()> {
        (call.args_event, call.begin_event) = (self.next_event(), self.next_event());
        (call.outcome_event, call.finished_at) = (None, None);
        call.effect = ask.terms.effect();
        call.call_id.clone_from(&ask.begin.call_id);
        call.notes.marks.erase(Mark::Seen);
        call.notes.marks.add(Mark::Asked, self.run.position());
        if call.fingerprint != ask.fingerprint.half() {
            call.fingerprint = ask.fingerprint.half();
            self.store.save_fingerprint(self.job.id, call.seq, &call.fingerprint)?;
        }
        self.record(call, event, Some(ask.args.text()))
    }

    /// The hold that an unfinished call causes.
    fn held(&mut self, call: &mut Call) -> Result<Begun> {
        self.mark(call, &[Mark::Asked])?;
        let view = self.call_view(call, Showing::BRIEF)?;
        let (reason, message) = match (call.status, &call.facts.diverged) {
            (CallStatus::AwaitingApproval, Some(divergence)) => {
                let older = self.call(divergence.from)?;
                let older = self.call_view(&older, Showing::BRIEF)?;
                (HoldReason::Diverged, self.voice().diverged(&view, &older, &divergence.fields))
            }
            (CallStatus::AwaitingApproval, None) => (HoldReason::Approval, self.voice().approval(&view)),
            (CallStatus::Running, _) => (HoldReason::Running, self.voice().running(&view)),
            _ => (HoldReason::InDoubt, self.voice().in_doubt(&view)),
        };
        Ok(Begun::hold(call, reason, message))
    }
}

impl Ask<'_> {
    fn is_approved(&self, call: &Call) -> bool {
        call.facts.approved.is_some_and(|approved| approved == canonical::digest(self.args.text()))
    }
}
