//! A write in doubt guards the whole project: every other conversation in it is told of it, and held to it.

use ledger_core::json::canonical;
use ledger_core::model::{CallStatus, CallView, Decider, DoubtCause, Effect, Key, RunStatus, Style};
use ledger_core::protocol::{CallGet, CallQuery, JobCharter, RunEnd, RunStart};
use ledger_core::render::{conversation, messages};
use ledger_core::rules::project::{self, Guard};
use ledger_core::{Code, Result, identity};

use super::conversation::{CLOSED, Conversation, STOPPED, is_unbroken};
use super::event::ToolUse;
use super::markers::Marker;
use super::{effects, harness};

/// A person saw it stop, and seldom settles it. After a day it is still held, but no longer news.
const STOP_IS_NEWS_S: f64 = 86_400.0;
/// Any error of an MCP tool is unproven, and finding them means a look at every conversation of that time.
const UNPROVEN_SINCE: &str = "7d";

pub enum Clearance {
    Denied(String),
    Cleared(Cleared),
}

/// What it means for the other conversations' calls if this one executes.
#[derive(Default)]
pub struct Cleared {
    /// It takes their place.
    replaced: Vec<CallView>,
    /// The model goes ahead after a warning of them, or after their receipt.
    pub told_of: Vec<Key>,
}

/// An edit shows in its file whether it happened.
fn is_guarded(tool: &str, effect: Effect) -> bool {
    effect == Effect::Once || effect.is_write() && !harness::is_local(tool)
}

impl Conversation<'_> {
    fn in_other_conversations(&self, query: CallQuery) -> Result<Vec<CallView>> {
        let workspace = Some(self.project.root.to_string_lossy().into_owned());
        let mut calls = self.all(CallQuery { workspace, writes: true, current_lineage: true, ..query })?;
        calls.retain(|call| call.job != self.job && harness::of_job(&call.job).is_some());
        calls.retain(|call| is_guarded(&call.tool, call.effect));
        Ok(calls)
    }

    /// The writes in doubt of which the model has not been told; with `again`, all of them.
    pub fn news_of_others(&self, again: bool) -> Result<Option<String>> {
        let in_doubt = CallQuery { status: Some(CallStatus::InDoubt), ..CallQuery::default() };
        let (mut calls, now) = (self.in_other_conversations(in_doubt)?, ledger_engine::clock::now());
        calls.retain(|call| again || !self.markers.has(Marker::Known(call.idempotency_key)));
        calls.retain(|call| {
            call.doubt != Some(DoubtCause::Stopped)
                || call.effect == Effect::Once
                || now < call.started_at.plus_seconds(STOP_IS_NEWS_S) && effects::reaches_beyond(call, &self.project)
        });
        calls.sort_by_key(|call| (call.doubt == Some(DoubtCause::Stopped), std::cmp::Reverse(call.started_at)));
        calls.iter().try_for_each(|call| self.markers.add(Marker::Known(call.idempotency_key)))?;
        let calls = calls.into_iter().map(|call| self.with_its_survivor(call)).collect::<Result<Vec<_>>>()?;
        Ok(conversation::left_by_others(&calls, &self.client.audience))
    }

    /// The calls that may bear on one of that tool.
    fn candidates(&self, tool: &str) -> Result<Vec<CallView>> {
        let mut calls = self.in_other_conversations(CallQuery { unfinished: true, ..CallQuery::default() })?;
        if tool.starts_with("mcp_") {
            let since = Some(UNPROVEN_SINCE.to_owned());
            calls.extend(self.in_other_conversations(CallQuery { unproven: true, since, ..CallQuery::default() })?);
        }
        // Somebody may have adopted one since the model heard of it.
        for key in self.markers.known_calls() {
            if !calls.iter().any(|call| call.idempotency_key == key) {
                match self.whole_call(key)?.filter(|call| call.status == CallStatus::Succeeded) {
                    Some(call) => calls.push(call),
                    None => _ = self.markers.take(Marker::Known(key)),
                }
            }
        }
        Ok(calls)
    }

    fn whole_call(&self, key: Key) -> Result<Option<CallView>> {
        match self.client.call(CallGet { idempotency_key: key.to_string(), ..CallGet::default() }) {
            Err(error) if error.code == Code::NotFound => Ok(None),
            found => Ok(Some(found?.call)),
        }
    }

    pub fn check_other_conversations(&self, call: &ToolUse) -> Result<Clearance> {
        let mut terms = effects::terms(self.harness, call, Some(&self.project));
        let candidates = if is_guarded(&call.tool, terms.effect()) { self.candidates(&call.tool)? } else { Vec::new() };
        if candidates.is_empty() {
            return Ok(Clearance::Cleared(Cleared::default()));
        }
        let args = canonical::conceal(&self.arguments(call)?, &terms.secret_fields);
        let request = identity::of_request(&call.tool, args.text(), &terms);
        let family = project::family(&call.tool, args.text());
        let mut guards = Vec::new();
        for mut other in
            candidates.into_iter().filter(|other| project::family(&other.tool, other.args.text()) == family)
        {
            let Some((theirs, _)) = harness::of_job(&other.job) else { continue };
            if other.status == CallStatus::Running && self.is_in_live_run(&other)? {
                continue;
            }
            terms.ignore_fields.extend((theirs.tools.incidental)(&other.tool).iter().map(|&field| field.to_owned()));
            let is_same = project::is_same(args.text(), other.args.text(), &family, &terms);
            if is_same {
                other = self.with_its_survivor(other)?;
            }
            if is_same && other.status == CallStatus::InDoubt && project::is_settled_by_rule(&terms) {
                other = self.let_its_rule_decide(other)?;
            }
            guards.extend(project::guard(&other, is_same, &terms).map(|guard| (guard, other)));
        }
        guards
            .retain(|(guard, other)| *guard != Guard::Warn || !self.markers.has(Marker::Heeded(other.idempotency_key)));
        guards.sort_by_key(|&(guard, _)| guard);

        let audience = &self.client.audience;
        let was_denied = |other: &CallView| self.markers.has(Marker::DeniedOnce(other.idempotency_key, request));
        let stands = |(guard, other): &&(Guard, CallView)| match guard {
            Guard::Hold | Guard::HoldFamily => true,
            Guard::Receipt => other.effect == Effect::Once || !was_denied(other),
            Guard::DenyOnce | Guard::Warn => !was_denied(other),
            Guard::TakeOver => false,
        };
        let Some((guard, other)) = guards.iter().find(stands) else {
            let mut cleared = Cleared::default();
            for (guard, other) in guards {
                match guard {
                    Guard::Warn => cleared.told_of.push(other.idempotency_key),
                    Guard::Receipt => {
                        self.markers.take(Marker::Known(other.idempotency_key));
                        cleared.told_of.push(other.idempotency_key);
                    }
                    _ => cleared.replaced.push(other),
                }
            }
            return Ok(Clearance::Cleared(cleared));
        };
        // One denial speaks for all the calls of its kind.
        let alike: Vec<CallView> =
            guards.iter().filter(|(kind, _)| kind == guard).map(|(_, other)| other.clone()).collect();
        for other in &alike {
            self.markers.add(Marker::Known(other.idempotency_key))?;
            if !matches!(guard, Guard::Hold | Guard::HoldFamily) {
                self.markers.add(Marker::DeniedOnce(other.idempotency_key, request))?;
            }
        }
        Ok(Clearance::Denied(match guard {
            Guard::HoldFamily => audience.tool_held(other),
            Guard::Warn => audience.may_repeat(&alike[..alike.len().min(messages::WARNED_CALLS)], alike.len()),
            Guard::Receipt => conversation::receipt_of_other(other),
            Guard::DenyOnce => messages::in_job(&other.job, &audience.stopped(other)),
            _ if other.status == CallStatus::Running => messages::in_job(&other.job, &audience.running(other)),
            _ if other.unproven => audience.unproven_elsewhere(other),
            _ => messages::in_job(&other.job, &audience.in_doubt(other)),
        }))
    }

    fn is_in_live_run(&self, call: &CallView) -> Result<bool> {
        let last = self.client.call(JobCharter { job: call.job.clone(), turn: None })?.run;
        Ok(last.status == RunStatus::Running && last.run_id == call.run_id)
    }

    /// A command may outlive a conversation that nobody resumes. While it does, nobody may say that it did nothing.
    fn with_its_survivor(&self, call: CallView) -> Result<CallView> {
        let is_undecided = call.status == CallStatus::InDoubt && call.doubt.is_none();
        match harness::of_job(&call.job).filter(|_| is_undecided) {
            Some((harness, session)) if self.attach_survivors(harness, session, std::slice::from_ref(&call))? => {
                Ok(self.whole_call(call.idempotency_key)?.unwrap_or(call))
            }
            _ => Ok(call),
        }
    }

    /// A probe or `on_interrupt` is followed when a run starts, so the conversation gets a run that does only that.
    fn let_its_rule_decide(&self, call: CallView) -> Result<CallView> {
        let last = self.client.call(JobCharter { job: call.job.clone(), turn: None })?.run;
        let start = RunStart {
            style: Some(Style::Continue),
            from: Some("checkpoint".to_owned()),
            max_retries: Some(u32::MAX),
            ..RunStart::new(&call.job)
        };
        let run_id = match self.client.call(start) {
            Err(error) if matches!(error.code, Code::RunLive | Code::Inconsistent) => return Ok(call),
            started => started?.run_id,
        };
        let summary = Some(if is_unbroken(&last) { CLOSED } else { STOPPED }.to_owned());
        self.client.call(RunEnd { run_id, status: RunStatus::Interrupted, summary, ..RunEnd::default() })?;
        Ok(self.whole_call(call.idempotency_key)?.unwrap_or(call))
    }

    /// Keeps the other conversation from making the replaced calls as well, if it is ever resumed.
    pub fn go_ahead(&self, cleared: &Cleared) -> Result<()> {
        cleared.told_of.iter().try_for_each(|&key| self.markers.add(Marker::Heeded(key)))?;
        for call in &cleared.replaced {
            let (by, why) = match call.status {
                CallStatus::Pending => (Decider::Adapter, "has made it instead"),
                _ => (Decider::Model, "was told of its stop, and made it again"),
            };
            match self.skip(call, by, &format!("job {} {why}", self.job)) {
                // It needed approval, so it is an operator's to settle, who has also approved the new call.
                Err(error) if error.code == Code::Forbidden => {}
                skipped => skipped?,
            }
        }
        Ok(())
    }
}
