//! One call, from its before-hook to whatever is learnt of its end.

use std::path::Path;

use ledger_core::json::canonical;
use ledger_core::json::tokens::{as_text, member};
use ledger_core::model::{Action, CallStatus, CallView, Decider, DecisionRule, Digest, Effect, Key};
use ledger_core::protocol::{Begun, CallAttach, CallBegin, CallFinish, CallGet};
use ledger_core::render::conversation::{self, RECEIPT_CHARS};
use ledger_core::render::mask;
use ledger_core::rules::prompt;
use ledger_core::{Code, Json, Result};

use super::conversation::{Conversation, unless_overtaken};
use super::event::{Reply, ToolUse, Within};
use super::markers::Marker;
use super::other_conversations::Clearance;
use super::outcome::Outcome;
use super::{effects, processes};

fn awaits_answer(call: &CallView) -> bool {
    call.decision.as_ref().is_some_and(|decision| prompt::is_open(decision, call.attempt))
}

/// Whether it is safe to repeat, and only the default rules have decided it.
pub fn needs_no_decision(call: &CallView) -> bool {
    let rule = call.decision.as_ref().map(|decision| decision.rule);
    !call.effect.is_write() && matches!(rule, Some(DecisionRule::Effect | DecisionRule::CutOffs))
}

impl Conversation<'_> {
    pub fn before(&self, call: &ToolUse) -> Result<Option<Reply>> {
        match &call.within {
            Some(Within::Agent(id)) => self.markers.add(Marker::AgentAtWork(id))?,
            Some(Within::Script) => self.markers.add(Marker::InScript)?,
            None => {}
        }
        self.markers.take(Marker::BetweenTurns);
        if self.harness.look_up.is_some() && call.tool != self.harness.tools.shell {
            // An error may have had no after-hook, and this call may be its retry.
            let mut earlier = self.running_here()?;
            earlier.retain(|earlier| earlier.tool == call.tool);
            self.settle_from_transcript(earlier)?;
        }
        self.notice_compaction()?;
        if let Some(open) = self.announced_before(call)? {
            return Ok(awaits_answer(&open).then(|| Reply::Ask(conversation::ask_person(&open))));
        }
        let cleared = match self.check_other_conversations(call)? {
            Clearance::Denied(reason) => return Ok(Some(Reply::Deny(reason))),
            Clearance::Cleared(cleared) => cleared,
        };
        let reason = match self.begin_afresh(call, &cleared.told_of) {
            Ok(Begun::Execute(execution)) => {
                self.go_ahead(&cleared)?;
                let asked = execution.needs_approval.then(|| self.view(execution.idempotency_key)).transpose()?;
                return Ok(asked.map(|call| Reply::Ask(conversation::ask_person(&call))));
            }
            Ok(Begun::Hold(hold)) => hold.message,
            Ok(Begun::Replay(replay)) => {
                conversation::replay(&replay.notice.unwrap_or_default(), &self.view(replay.idempotency_key)?)
            }
            Err(error) if error.code == Code::KeyConflict => mask::text(&error.to_string()).into_owned(),
            Err(error) => return Err(error),
        };
        Ok(Some(Reply::Deny(reason)))
    }

    /// What became of an earlier read or build never answers a new one, unless a rule or a person said so.
    fn begin_afresh(&self, call: &ToolUse, told_of: &[Key]) -> Result<Begun> {
        let can_prompt = (self.harness.can_prompt)(self.input);
        let begin = || self.begin(call, CallBegin { can_prompt, told_of: told_of.to_vec(), ..CallBegin::default() });
        let begun = begin()?;
        let is_read = || effects::only_reads(self.harness, call, Some(&self.project));
        match &begun {
            Begun::Replay(_) if is_read() => {}
            Begun::Hold(hold) if hold.status == CallStatus::InDoubt => {
                let earlier = self.view(hold.idempotency_key)?;
                if !(needs_no_decision(&earlier) || is_read()) {
                    return Ok(begun);
                }
                self.skip(&earlier, Decider::Adapter, "it is safe to repeat, and was asked for anew")?;
            }
            _ => return Ok(begun),
        }
        begin()
    }

    /// The before-hook of one call can come twice: after a deferral, or from two settings files.
    ///
    /// The id cannot serve as the call's `origin`, since some providers give every call the same one.
    fn announced_before(&self, call: &ToolUse) -> Result<Option<CallView>> {
        let Some(id) = call.id.as_ref().filter(|_| self.counts.running > 0) else { return Ok(None) };
        let args = self.arguments(call)?;
        let is_same = |open: &CallView| open.tool == call.tool && open.args.text() == args.text();
        // An id is no proof, so what must never run twice is left to the ledger.
        let is_awaited = |open: &CallView| {
            open.run_id == self.run.run_id && open.effect != Effect::Once && !self.is_background(open)
        };
        Ok(self.calls(CallStatus::Running, Some(id))?.into_iter().find(|open| is_same(open) && is_awaited(open)))
    }

    /// `more` has the members that do not follow from the call.
    fn begin(&self, call: &ToolUse, more: CallBegin) -> Result<Begun> {
        let begin = CallBegin {
            run_id: self.run.run_id.clone(),
            tool: call.tool.to_string(),
            args: self.as_approved(call, self.arguments(call)?)?,
            call_id: Some(self.label(call)),
            effect: effects::by_arguments(call),
            attended: true,
            ..more
        };
        let begun = self.client.call_with(begin, effects::context(self.harness, call), None)?;
        if let Begun::Execute(execution) = &begun
            && execution.attempt > 1
        {
            // An earlier attempt may have left its markers.
            self.markers.results().withdraw(execution.idempotency_key);
            self.markers.take(Marker::Background(execution.idempotency_key));
        }
        Ok(begun)
    }

    pub fn view(&self, key: Key) -> Result<CallView> {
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
    pub fn arguments(&self, call: &ToolUse) -> Result<Json> {
        let tools = &self.harness.tools;
        let command = member(call.input, "command").and_then(as_text);
        let depends_on_cwd = call.tool == tools.shell
            && tools.shell_runs_in_cwd
            && command.is_some_and(|line| !line.trim_start().starts_with("cd /"));
        let cwd = Some(self.input.text("cwd")).filter(|cwd| depends_on_cwd && !cwd.is_empty());
        match (cwd.and_then(|cwd| self.project.name_of(Path::new(&*cwd))), call.input.strip_suffix('}')) {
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

    /// Returns the ledger's notice, if the call may have acted though it ended badly.
    pub fn after(&mut self, call: &ToolUse, outcome: Outcome) -> Result<Option<String>> {
        if let Some(open) = self.find_open(call)? {
            let is_plain = matches!(outcome, Outcome::Succeeded(_)) && open.decision.is_none();
            let notice = self.finish_permitted(&open, outcome, awaits_answer(&open).then_some(true))?;
            if let Some(id) = call.id.as_ref().filter(|_| self.harness.ends_batches()) {
                match open.effect {
                    Effect::Read => self.markers.results().note_ended(id, None),
                    // The result of any other stands for a subagent's calls, or follows what the model was told.
                    Effect::Write | Effect::Once if is_plain => {
                        self.markers.results().note_ended(id, Some(open.idempotency_key));
                    }
                    _ => {}
                }
            }
            return Ok(notice);
        }
        if let Some(id) = call.id.as_ref().filter(|_| self.has_run())
            && let Some(finish) = self.to_finish(&call.tool, &self.run.run_id, &outcome)
        {
            match self.client.call(CallFinish { call_id: Some(id.to_string()), ..finish }) {
                Err(error) if error.code == Code::NotFound => {}
                finished => return Ok(finished?.notice),
            }
        }
        // Its before-hook was not recorded: the hooks were installed while it ran, say.
        self.ensure_run(false)?;
        let earlier = match self.begin(call, CallBegin::default())? {
            Begun::Execute(execution) => return self.finish(&self.view(execution.idempotency_key)?, outcome),
            denial => self.view(denial.idempotency_key())?,
        };
        if !earlier.effect.is_write() && earlier.status != CallStatus::AwaitingApproval {
            return Ok(None);
        }
        // It would have been denied, but it has run. Under a key of its own, it is taken for no earlier call.
        let key = Some(format!("unchecked-{}", ledger_engine::clock::now().0));
        if earlier.status != CallStatus::AwaitingApproval
            && let Begun::Execute(execution) = self.begin(call, CallBegin { key, ..CallBegin::default() })?
        {
            self.finish(&self.view(execution.idempotency_key)?, outcome)?;
        }
        Ok(Some(conversation::ran_unchecked(&earlier)))
    }

    fn find_open(&self, call: &ToolUse) -> Result<Option<CallView>> {
        let mut open = self.open_calls(Some(&self.label(call)))?;
        // A read may have gone ahead unrecorded, and must not settle another call.
        if open.is_empty() && call.id.is_none() && !effects::only_reads(self.harness, call, Some(&self.project)) {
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

    /// Nothing for a call that runs on.
    fn to_finish(&self, tool: &str, run_id: &str, outcome: &Outcome) -> Option<CallFinish> {
        let finish = outcome.to_finish(self.harness.tools.local.contains(&tool))?;
        // The harness that began a call gives the model its outcome, however late. It tells too little of a stop.
        let delivered = self.is_live() && run_id == self.run.run_id && !outcome.was_stopped();
        Some(CallFinish { run_id: run_id.to_owned(), delivered: delivered.then_some(true), ..finish })
    }

    pub fn finish(&self, call: &CallView, outcome: Outcome) -> Result<Option<String>> {
        let answer =
            || if self.is_background(call) { Some(true) } else { (self.harness.was_permitted)(self.input, call) };
        self.finish_permitted(call, outcome, awaits_answer(call).then(answer).flatten())
    }

    /// `approved` is the person's answer, if the hook had a question put to them.
    fn finish_permitted(&self, call: &CallView, outcome: Outcome, approved: Option<bool>) -> Result<Option<String>> {
        let idempotency_key = call.idempotency_key;
        if let Some(mut finish) = self.to_finish(&call.tool, &call.run_id, &outcome) {
            finish.idempotency_key = Some(idempotency_key);
            finish.approved = approved;
            // The model left it running, so it has lost track of nothing, however it ends.
            if self.is_background(call) {
                finish.delivered = Some(true);
            }
            let finished = self.client.call(finish)?;
            self.markers.take(Marker::Background(idempotency_key));
            return Ok(finished.notice.filter(|_| call.effect.is_write()));
        }
        self.markers.add(Marker::Background(idempotency_key))?;
        if let Outcome::Background(Some(pid)) = outcome {
            let process = processes::child_of(&processes::owner(self.harness, &self.session)?, pid);
            let attach = CallAttach { run_id: call.run_id.clone(), idempotency_key, process, ..CallAttach::default() };
            unless_overtaken(self.client.call(attach))?;
        }
        Ok(None)
    }

    pub fn finish_in_background(&self, call: &CallView, outcome: Outcome) -> Result<Option<String>> {
        self.markers.add(Marker::Background(call.idempotency_key))?;
        self.finish(call, outcome)
    }

    pub fn look_up(&self, call: &CallView) -> Option<Outcome> {
        let is_refused = || {
            call.doubt.is_none()
                && !self.is_background(call)
                && (self.harness.was_permitted)(self.input, call) == Some(false)
        };
        let found = self.harness.look_up.and_then(|look_up| look_up(self.input, call));
        found.or_else(|| is_refused().then(|| Outcome::never_started("its permission was refused")))
    }

    /// Returns the calls of which the transcript says nothing, or only that they were stopped, as a crash does too.
    pub fn settle_from_transcript(&self, calls: Vec<CallView>) -> Result<Vec<CallView>> {
        let mut left = Vec::new();
        for call in calls {
            match self.look_up(&call).filter(|outcome| !outcome.was_stopped()) {
                Some(outcome) => _ = self.finish(&call, outcome)?,
                None => left.push(call),
            }
        }
        Ok(left)
    }

    /// Records what it means that these calls have had no after-hook. One that still comes counts.
    pub fn give_up_on(&self, calls: &[CallView]) -> Result<()> {
        for call in calls {
            if self.is_background(call) {
                self.finish(call, Outcome::cancelled("it ran in the background, and the session ended first"))?;
            } else {
                self.infer(call, (self.harness.without_after_hook)(&call.tool))?;
            }
        }
        Ok(())
    }

    /// Records an outcome that follows from a missing after-hook, unless one is known to be lost.
    pub fn infer(&self, call: &CallView, outcome: Outcome) -> Result<()> {
        let lost = || Outcome::unanswered("the ledger could not be reached when it ended");
        self.finish(call, if self.markers.has(Marker::OutcomeLost) { lost() } else { outcome }).map(drop)
    }
}
