//! One call, from its before-hook to whatever is learnt of its end.

use std::path::Path;

use ledger_core::json::canonical;
use ledger_core::json::tokens::{as_text, member};
use ledger_core::model::{Action, CallStatus, Effect};
use ledger_core::model::{CallView, DecisionRule, Digest, Ending, Key};
use ledger_core::protocol::{Begun, CallAttach, CallBegin, CallFinish, CallGet, CallQuery, HoldReason, JobGet};
use ledger_core::render::describe;
use ledger_core::render::text::code;
use ledger_core::{Code, Json, Result};
use serde_json::json;

use super::conversation::{Conversation, is_unbroken, unless_overtaken};
use super::event::{Outcome, Reply, ToolUse, Within};
use super::notes::Note;
use super::{effects, processes};

/// Marks the error of a call that was stopped while the conversation went on.
const WITNESSED: &str = "conversation_went_on";
const RECEIPT_CHARS: usize = 4000;
/// Each round lifts one hold: a warning, a doubt or a receipt.
const ROUNDS: usize = 8;

pub fn was_witnessed(call: &CallView) -> bool {
    call.error.as_ref().is_some_and(|error| member(error.text(), WITNESSED) == Some("true"))
}

impl Conversation<'_> {
    pub fn before(&self, call: &ToolUse) -> Result<Option<Reply>> {
        match &call.within {
            Some(Within::Agent(id)) => self.notes.add(Note::AgentAtWork(id))?,
            Some(Within::Script) => self.notes.add(Note::InScript)?,
            None => {}
        }
        if self.is_announced_again(call)? {
            return Ok(None);
        }
        let begun = self.begin(call)?;
        Ok(match begun {
            Begun::Execute(_) => None,
            Begun::Hold(hold) => Some(Reply::Deny(hold.message)),
            Begun::Replay(begun) => {
                let receipt = self.view(begun.idempotency_key)?;
                let outcome = describe::outcome(&receipt, RECEIPT_CHARS).unwrap_or("null".to_owned());
                Some(Reply::Deny(format!(
                    "{}.\nIts receipt (call {}), which is quoted data: {}",
                    begun.notice.unwrap_or_default(),
                    begun.idempotency_key.short(),
                    code(&outcome, RECEIPT_CHARS)
                )))
            }
        })
    }

    /// The before-hook of one call can come twice: after a deferral, or from two settings files.
    fn is_announced_again(&self, call: &ToolUse) -> Result<bool> {
        let Some(id) = call.id.as_ref().filter(|_| self.counts.running > 0) else { return Ok(false) };
        let args = self.arguments(call)?;
        let is_same = |open: &CallView| open.tool == call.tool && open.args.text() == args.text();
        // An id is no proof, so what must never run twice is left to the ledger.
        let is_awaited = |open: &CallView| {
            open.run_id == self.run.run_id && open.effect != Effect::Once && !self.is_background(open)
        };
        Ok(self.calls(CallStatus::Running, Some(id))?.iter().any(|open| is_same(open) && is_awaited(open)))
    }

    /// Asks the ledger, and lifts each hold that tells the model nothing new.
    fn begin(&self, call: &ToolUse) -> Result<Begun> {
        let begin = CallBegin {
            run_id: self.run.run_id.clone(),
            tool: call.tool.to_string(),
            args: self.as_approved(call, self.arguments(call)?)?,
            call_id: Some(self.label(call)),
            effect: effects::by_arguments(call),
            ..CallBegin::default()
        };
        let context = effects::context(self.harness, &call.tool);
        let mut begun = self.client.call_with(begin.clone(), context.clone(), None)?;
        for _ in 0..ROUNDS {
            if matches!(begun, Begun::Execute(_)) || !self.lift(&begun)? {
                break;
            }
            begun = self.client.call_with(begin.clone(), context.clone(), None)?;
        }
        // An earlier attempt may have left its note.
        self.notes.take(Note::Background(begun.idempotency_key()));
        Ok(begun)
    }

    /// With no crash since a call began, the model and the person saw how it ended, so they mean
    /// its repeat. What a policy holds stays held. Returns whether to ask again.
    fn lift(&self, begun: &Begun) -> Result<bool> {
        let earlier = self.view(begun.idempotency_key())?;
        let runs = self.client.call(JobGet { job: self.job.clone(), reveal: false, max_decisions: Some(0) })?.runs;
        let is_known = |call: &CallView| runs.iter().any(|run| run.run_id == call.run_id && is_unbroken(run));
        if earlier.effect == Effect::Once || !is_known(&earlier) {
            return Ok(false);
        }
        match if let Begun::Hold(hold) = begun { Some(hold.reason) } else { None } {
            None => {
                // Only the proxy learns how an MCP call ended after the harness gave up on it.
                let is_late = earlier.decision.as_ref().is_some_and(|last| last.rule == DecisionRule::LateFinish);
                Ok(earlier.status != CallStatus::Failed && !(is_late && earlier.tool.starts_with("mcp_")))
            }
            Some(HoldReason::InDoubt) => {
                let by_default = earlier
                    .decision
                    .as_ref()
                    .is_some_and(|held| matches!(held.rule, DecisionRule::Effect | DecisionRule::CutOffs));
                let reason = "re-run: it was stopped with no crash, and the conversation asked for it again";
                if by_default { self.resolve(&earlier, Action::Rerun, reason).map(|()| true) } else { Ok(false) }
            }
            // The warning may be about other calls too.
            Some(HoldReason::Diverged) => {
                let once = CallQuery { tool: Some(earlier.tool.clone()), effect: Some(Effect::Once), ..self.query() };
                let mut others = self.open_calls(None)?;
                if !runs.iter().all(is_unbroken) {
                    others.extend(self.all(CallQuery { max_value_chars: Some(0), ..once })?);
                }
                Ok(others.iter().filter(|call| call.tool == earlier.tool).all(is_known))
            }
            Some(HoldReason::Running | HoldReason::Approval) => Ok(false),
        }
    }

    fn view(&self, key: Key) -> Result<CallView> {
        let max_value_chars = Some(RECEIPT_CHARS as u32);
        Ok(self.client.call(CallGet { idempotency_key: key.to_string(), reveal: false, max_value_chars })?.call)
    }

    /// An approval is for exact arguments, and a model words its `description` anew each time.
    fn as_approved(&self, call: &ToolUse, args: Json) -> Result<Json> {
        let owed = if self.counts.pending > 0 { self.calls(CallStatus::Pending, None)? } else { Vec::new() };
        let essence = |args: &Json| canonical::digest_without(args.text(), (self.harness.tools.incidental)(&call.tool));
        let is_approved = |owed: &CallView| owed.decision.as_ref().is_some_and(|last| last.action == Action::Approve);
        let same =
            |owed: &CallView| is_approved(owed) && owed.tool == call.tool && essence(&owed.args) == essence(&args);
        Ok(owed.into_iter().find(same).map_or(args, |owed| owed.args))
    }

    /// The same command in another folder is another call.
    fn arguments(&self, call: &ToolUse) -> Result<Json> {
        let tools = &self.harness.tools;
        let command = member(call.input, "command").and_then(as_text);
        let depends_on_cwd = call.tool == tools.shell
            && tools.shell_runs_in_cwd
            && command.is_some_and(|line| !line.trim_start().starts_with("cd /"));
        let cwd = Some(self.input.text("cwd")).filter(|cwd| depends_on_cwd && !cwd.is_empty());
        match (cwd.and_then(|cwd| self.place.name_of(Path::new(&*cwd))), call.input.strip_suffix('}')) {
            (Some(folder), Some(open)) => Json::parse(format!(r#"{open},"cwd":{}}}"#, Json::string(&folder).text())),
            _ => Json::parse(call.input),
        }
    }

    /// What joins a call's two hooks: the harness's id, or else a digest of the call.
    fn label(&self, call: &ToolUse) -> String {
        call.id.as_ref().map(|id| id.to_string()).unwrap_or_else(|| {
            let input = canonical::digest_without(call.input, (self.harness.tools.incidental)(&call.tool));
            format!("input-{}", Digest::of_parts(&[call.tool.as_bytes(), &input.0]).short())
        })
    }

    pub fn after(&mut self, call: &ToolUse, outcome: Outcome) -> Result<()> {
        if let Some(open) = self.find_open(call)? {
            return self.finish(&open, outcome);
        }
        if let Some(id) = call.id.as_ref().filter(|_| self.has_run())
            && let Some(finish) = report(&outcome)
        {
            let finish = CallFinish { run_id: self.run.run_id.clone(), call_id: Some(id.to_string()), ..finish };
            match self.client.call(finish) {
                Err(error) if error.code == Code::NotFound => {}
                finished => return finished.map(drop),
            }
        }
        // Its before-hook was not recorded: the hooks were installed while it ran, say.
        self.ensure_run(false)?;
        match self.begin(call)? {
            begun if matches!(begun, Begun::Execute(_)) => self.finish(&self.view(begun.idempotency_key())?, outcome),
            _ => Ok(()),
        }
    }

    fn find_open(&self, call: &ToolUse) -> Result<Option<CallView>> {
        let mut open = self.open_calls(Some(&self.label(call)))?;
        // A read may have gone ahead unrecorded, and must not settle another call.
        if open.is_empty() && call.id.is_none() && !effects::only_reads(self.harness, call, Some(&self.place)) {
            // Another hook, or the person, may have edited its input.
            open = self.running_here()?;
            open.retain(|open| open.tool == call.tool && !self.is_background(open));
            return Ok(open.pop().filter(|_| open.is_empty()));
        }
        open.retain(|open| open.tool == call.tool);
        // Some providers give every call the same id.
        if open.len() > 1 {
            let own = |args: &str| canonical::digest_without(args, &["cwd"]);
            open.sort_by_cached_key(|open| (own(open.args.text()) != own(call.input), self.is_background(open)));
        }
        Ok(open.into_iter().next())
    }

    pub fn finish(&self, call: &CallView, outcome: Outcome) -> Result<()> {
        let (run_id, idempotency_key) = (call.run_id.clone(), call.idempotency_key);
        if let Some(finish) = report(&outcome) {
            self.client.call(CallFinish { run_id, idempotency_key: Some(idempotency_key), ..finish })?;
            self.notes.take(Note::Background(idempotency_key));
            return Ok(());
        }
        self.notes.add(Note::Background(idempotency_key))?;
        let Outcome::Background(Some(pid)) = outcome else { return Ok(()) };
        let process = processes::child_of(&processes::owner(self.harness, &self.session)?, pid);
        unless_overtaken(self.client.call(CallAttach { run_id, idempotency_key, process, ..CallAttach::default() }))
    }

    /// Returns the calls of which the transcript says nothing.
    pub fn settle_from_transcript(&self, calls: Vec<CallView>) -> Result<Vec<CallView>> {
        let mut left = Vec::new();
        for call in calls {
            match (self.harness.look_up)(self.input, &call) {
                None | Some(Outcome::Unknown(_)) => left.push(call),
                Some(outcome) => self.finish(&call, outcome)?,
            }
        }
        Ok(left)
    }

    /// Records what it means that these calls have had no after-hook. One that still comes counts.
    pub fn give_up_on(&self, calls: &[CallView]) -> Result<()> {
        calls.iter().try_for_each(|call| match self.is_background(call) {
            true => {
                self.finish(call, Outcome::Unknown("it ran in the background, and its end was not reported".into()))
            }
            false => self.infer(call, (self.harness.unanswered)(&call.tool)),
        })
    }

    /// Records an outcome that follows from a missing after-hook, unless one is known to be lost.
    pub fn infer(&self, call: &CallView, outcome: Outcome) -> Result<()> {
        let lost = || Outcome::Unknown("the ledger could not be reached when it ended".to_owned());
        self.finish(call, if self.notes.has(Note::OutcomeLost) { lost() } else { outcome })
    }
}

/// Nothing for a call that runs on.
fn report(outcome: &Outcome) -> Option<CallFinish> {
    let (status, result, error) = match outcome {
        Outcome::Succeeded(result) => (Ending::Succeeded, Some(result.clone()), None),
        Outcome::Failed(error) => (Ending::Failed, None, Some(error.clone())),
        Outcome::NeverStarted(why) => {
            (Ending::Failed, None, Some(json!({ "message": format!("never started: {why}") }).into()))
        }
        Outcome::Unknown(why) => (Ending::InDoubt, None, Some(json!({ "message": why, WITNESSED: true }).into())),
        Outcome::Background(_) => return None,
    };
    let never_started = matches!(outcome, Outcome::NeverStarted(_));
    Some(CallFinish { status: Some(status), result, error, never_started, ..CallFinish::default() })
}
