//! A conversation as a job: one run for each process of the harness that carries it on.

use std::borrow::Cow;

use ledger_client::Client;
use ledger_core::model::{Action, CallStatus, CallView, Counts, Decider, DoubtCause, RunStatus, RunView, Style};
use ledger_core::protocol::{CallAttach, CallQuery, CallResolve, Context, IfUnfinished, JobCharter, RunEnd, RunStart};
use ledger_core::{Code, Error, Result};

use super::event::{Event, Input, Reply};
use super::harness::Harness;
use super::ledger_check::LedgerCheck;
use super::markers::{Marker, Markers};
use super::processes;
use super::project::Project;

/// How the summary starts for a run that the person ended, even if it cannot count as a success.
pub const CLOSED: &str = "the conversation was closed";
pub const STOPPED: &str = "the harness was stopped in the middle of its work";
/// Nobody renews a lease between events, and a person may think for long.
const LEASE_S: f64 = 86_400.0;

pub struct Conversation<'a> {
    pub harness: &'a Harness,
    pub input: &'a Input<'a>,
    pub session: Cow<'a, str>,
    pub job: String,
    pub project: Project,
    pub client: Client,
    pub markers: Markers,
    ledger_check: Option<LedgerCheck>,
    /// The latest run. Its id is empty while there is none.
    pub run: RunView,
    /// As they were when the event came.
    pub counts: Counts,
}

/// Whether the model still has all that it saw in that run.
pub fn is_unbroken(run: &RunView) -> bool {
    matches!(run.status, RunStatus::Running | RunStatus::Succeeded)
        || run.summary.as_ref().is_some_and(|summary| summary.starts_with(CLOSED))
}

/// Whether it came into doubt while the conversation went on, and so not by a crash.
pub fn ended_without_crash(call: &CallView) -> bool {
    call.doubt.is_some_and(|cause| cause != DoubtCause::CutOff)
}

/// Passes over a refusal that says that someone else has been quicker.
pub fn unless_overtaken<T>(result: Result<T>) -> Result<()> {
    result.map(drop).or_else(|error| if error.code == Code::WrongStatus { Ok(()) } else { Err(error) })
}

impl<'a> Conversation<'a> {
    pub fn open(harness: &'a Harness, input: &'a Input<'a>, project: Project) -> Result<Self> {
        let session = input.text("session_id");
        if session.is_empty() {
            return Err(Error::invalid("the harness sent no `session_id`"));
        }
        let job = harness.job(input);
        let ledger_check = project.ledger_check(&job);
        if let Some(ledger_check) = &ledger_check {
            ledger_check.check_exists()?;
        }
        let mut conversation = Self {
            harness,
            input,
            session,
            job,
            ledger_check,
            client: project.open(harness)?,
            markers: project.markers(harness, input),
            project,
            run: RunView::default(),
            counts: Counts::default(),
        };
        conversation.refresh().map(|()| conversation)
    }

    pub fn refresh(&mut self) -> Result<()> {
        match self.client.call(JobCharter { job: self.job.clone(), turn: None }) {
            Ok(latest) => (self.run, self.counts) = (latest.run, latest.counts),
            Err(error) if error.code == Code::NothingToResume => {}
            Err(error) => return Err(error),
        }
        if let Some(ledger_check) = &self.ledger_check {
            ledger_check.check_holds(self.has_run().then_some(self.counts))?;
            if self.is_live() {
                ledger_check.remember(self.counts);
            }
        }
        Ok(())
    }

    pub fn handle(mut self, event: Event) -> Result<Option<Reply>> {
        // A late outcome or farewell does not bring a conversation back to life.
        if !matches!(event, Event::After(..) | Event::End { .. }) {
            self.ensure_run(matches!(event, Event::Start { resumed: true }))?;
        }
        match event {
            Event::Start { .. } => return self.greet(),
            Event::Compacted => {
                self.compacted()?;
                // Otherwise a crash in this turn would undo it.
                if !self.markers.has_agents() {
                    self.checkpoint(None)?;
                }
                return self.greet();
            }
            Event::Prompt => return self.begin_turn(),
            Event::Before(call) => return self.before(&call),
            Event::Stop { idle, may_block } => return self.end_turn(idle, may_block),
            Event::After(call, outcome) => {
                let notice = self.after(&call, outcome)?;
                return Ok(Reply::context(notice.into_iter().chain(self.catch_up()?)));
            }
            Event::BatchEnded { calls, stored } => self.end_batch(calls, stored)?,
            Event::BackgroundEnded(calls) => return self.end_background(calls),
            Event::AgentStarted(id) => self.markers.add(Marker::AgentAtWork(&id))?,
            Event::AgentEnded(id) => _ = self.markers.take(Marker::AgentAtWork(&id)),
            Event::Interrupted => self.markers.add(Marker::Interrupted)?,
            Event::End { by_person } => self.end(by_person)?,
            Event::Other => {}
        }
        Ok(None)
    }

    pub fn has_run(&self) -> bool {
        !self.run.run_id.is_empty()
    }

    pub fn is_live(&self) -> bool {
        self.has_run() && self.run.status == RunStatus::Running
    }

    /// A resume ends the last run even if its owner lives: a daemon or a shell outlives many sessions.
    pub fn ensure_run(&mut self, resumed: bool) -> Result<()> {
        if self.is_live() && !resumed {
            return Ok(());
        }
        let broken = self.has_run() && (self.is_live() || !is_unbroken(&self.run));
        if broken {
            self.account_for_crash()?;
            // Without it the model is still held back from every repeat.
            _ = self.markers.add(Marker::PacketOwed);
        }
        let mut context = Context::default();
        context.client.owner = Some(processes::owner(self.harness, &self.session)?.into());
        let start = |from: &str| RunStart {
            style: Some(Style::Continue),
            from: Some(from.to_owned()),
            workspace: Some(self.project.root.to_string_lossy().into_owned()),
            provider_session_id: Some(self.session.to_string()),
            lease_s: self.project.is_shared().then_some(LEASE_S),
            max_retries: Some(u32::MAX),
            takeover: resumed,
            ..RunStart::new(&self.job)
        };
        self.markers.forget_run();
        let from = if !broken || self.checkpoint_holds().unwrap_or(false) { "checkpoint" } else { "start" };
        let started = match self.client.call_with(start(from), context.clone(), None) {
            Err(error) if error.code == Code::Inconsistent => self.client.call_with(start("start"), context, None),
            started => started,
        };
        match started {
            // The hook of a parallel call has just started it.
            Err(error) if error.code != Code::RunLive => Err(error),
            _ if broken => self.review_crash(),
            _ => self.refresh(),
        }
    }

    /// Adds what can still be learnt, before the new run decides the calls that were cut off.
    fn account_for_crash(&self) -> Result<()> {
        let mut open = self.settle_from_transcript(self.open_calls(None)?)?;
        // A server that has survived holds nothing back: starting it again does no harm.
        open.retain(|call| call.effect.is_write());
        self.attach_survivors(self.harness, &self.session, &open).map(drop)
    }

    /// Returns whether the command of any of those calls, which that session made, is still alive.
    pub fn attach_survivors(&self, harness: &Harness, session: &str, calls: &[CallView]) -> Result<bool> {
        let survivors = processes::survivors(harness, session, calls);
        for (call, process) in &survivors {
            unless_overtaken(self.client.call(CallAttach {
                run_id: call.run_id.clone(),
                idempotency_key: call.idempotency_key,
                process: Some(process.clone()),
                ..CallAttach::default()
            }))?;
        }
        Ok(!survivors.is_empty())
    }

    fn end(&self, by_person: bool) -> Result<()> {
        if !self.is_live() {
            return Ok(());
        }
        let running = self.settle_from_transcript(self.running_here()?)?;
        let lost_results =
            self.markers.has_agents() || self.markers.has(Marker::Interrupted) && self.markers.has(Marker::InScript);
        let is_idle = self.markers.has(Marker::BetweenTurns);
        let is_cut_off = |call: &CallView| match self.is_background(call) {
            true => call.effect.is_write() && !is_idle,
            false => call.effect.is_write() || self.harness.loses_unfinished_batch,
        };
        let is_clean = by_person || !lost_results && !running.iter().any(is_cut_off);
        if is_clean {
            // Closing a terminal between turns is no crash, but nobody chose to stop what ran in the background.
            let is_unmeant = |call: &CallView| !by_person && self.harness.names_exit_reason && call.effect.is_write();
            for call in running.iter().filter(|call| is_unmeant(call)) {
                self.markers.take(Marker::Background(call.idempotency_key));
                self.markers.add(Marker::OpenCallsOwed)?;
            }
            self.give_up_on(&running)?;
            self.checkpoint(None)?;
        }
        let (status, summary) =
            if is_clean { (RunStatus::Succeeded, CLOSED) } else { (RunStatus::Interrupted, STOPPED) };
        self.client.call(RunEnd {
            run_id: self.run.run_id.clone(),
            status,
            summary: Some(summary.to_owned()),
            if_unfinished: IfUnfinished::SkipRepeatable,
            ..RunEnd::default()
        })?;
        if let Some(check) = self.ledger_check.as_ref().filter(|_| is_clean) {
            check.forget();
        }
        self.markers.forget_run();
        Ok(())
    }

    /// Takes a call out of the way by a decision of the hook's own, or of the model's.
    pub fn skip(&self, call: &CallView, by: Decider, why: &str) -> Result<()> {
        unless_overtaken(self.client.call(CallResolve {
            idempotency_key: call.idempotency_key.to_string(),
            action: Action::Skip,
            reason: format!("skipped: {why}"),
            by,
            adapter: (by == Decider::Adapter).then(|| format!("{} hook", self.harness.name)),
            ..CallResolve::default()
        }))
    }

    /// Newest first, to be compared and never shown. An agent's token may not see secrets, so in a
    /// shared ledger a call that holds one equals no other, which is the careful side.
    pub fn calls(&self, status: CallStatus, id: Option<&str>) -> Result<Vec<CallView>> {
        let reveal = !self.project.is_shared();
        let query = CallQuery { status: Some(status), call_id: id.map(Into::into), reveal, ..self.query() };
        self.all(query)
    }

    pub fn query(&self) -> CallQuery {
        CallQuery { job: Some(self.job.clone()), current_lineage: true, newest_first: true, ..CallQuery::default() }
    }

    pub fn all(&self, query: CallQuery) -> Result<Vec<CallView>> {
        let mut calls = Vec::new();
        self.client.pages(query).try_for_each(|page| page.map(|page| calls.extend(page.calls)))?;
        Ok(calls)
    }

    /// The calls whose outcome may still come, running ones first.
    pub fn open_calls(&self, id: Option<&str>) -> Result<Vec<CallView>> {
        let statuses =
            [CallStatus::Running, CallStatus::InDoubt].into_iter().filter(|&status| self.counts.of(status) > 0);
        Ok(statuses.map(|status| self.calls(status, id)).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn running_here(&self) -> Result<Vec<CallView>> {
        let mut calls = if self.counts.running > 0 { self.calls(CallStatus::Running, None)? } else { Vec::new() };
        calls.retain(|call| call.run_id == self.run.run_id);
        Ok(calls)
    }

    pub fn is_background(&self, call: &CallView) -> bool {
        self.markers.has(Marker::Background(call.idempotency_key))
    }
}
