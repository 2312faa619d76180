//! What the searches of calls, decisions and jobs have in common.

use super::{OpenJob, Target, Transaction, check_name, check_name_if_given};
use crate::store::JobFilter;
use crate::store::format::DecisionRecord;
use ledger_core::model::*;
use ledger_core::render::mask;
use ledger_core::{Code, Error, Json, Result};

/// A page ends after looking at this many rows, so that no search holds a snapshot for long.
pub(super) const EXAMINED_PER_PAGE: usize = 50_000;

/// When, and by whom.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub actor: Option<&'a str>,
}

impl<'a> Window<'a> {
    pub fn new(
        tx: &mut Transaction,
        since: Option<&String>,
        until: Option<&String>,
        actor: Option<&'a String>,
    ) -> Result<Self> {
        check_name_if_given("actor", actor)?;
        let now = tx.store.now()?;
        let time = |text: &String| TypedTime::parse(text, now, &jiff::tz::TimeZone::UTC).map_err(Error::invalid);
        let since = since.map(time).transpose()?;
        Ok(Self {
            since: since.map(|since| since.start),
            until: until.map(time).transpose()?.map(|until| until.as_until(since)),
            actor: actor.map(String::as_str),
        })
    }

    pub fn holds(&self, at: Time) -> bool {
        self.since.is_none_or(|since| at >= since) && self.until.is_none_or(|until| at < until)
    }

    pub fn admits(&self, actor: &str) -> bool {
        self.actor.is_none_or(|sought| is_actor(sought, actor))
    }

    /// The events that put a call into the window. A search by actor also finds what that actor decided.
    pub fn event_types(&self) -> &'static [EventType] {
        const ALL: [EventType; 3] = [EventType::CallBegin, EventType::CallHold, EventType::CallDecision];
        if self.actor.is_some() { &ALL } else { &ALL[..2] }
    }
}

/// A tool's name, or a glob.
pub(super) enum ToolPattern<'a> {
    Any,
    Name(&'a str),
    Glob(glob::Pattern),
}

impl<'a> ToolPattern<'a> {
    pub fn new(tool: Option<&'a String>) -> Result<Self> {
        check_name_if_given("tool", tool)?;
        let Some(tool) = tool else { return Ok(Self::Any) };
        Ok(glob::Pattern::new(tool).ok().filter(|_| tool.contains(['*', '?'])).map_or(Self::Name(tool), Self::Glob))
    }

    pub fn name(&self) -> Option<&'a str> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }

    pub fn matches(&self, tool: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Name(name) => *name == tool,
            Self::Glob(glob) => glob.matches(tool),
        }
    }
}

impl Transaction<'_> {
    /// The jobs that have those labels, and may have been at work in the window.
    pub(super) fn job_filter<'a>(&self, labels: &'a Labels, window: Window<'a>) -> Result<JobFilter<'a>> {
        for (name, value) in labels {
            check_name("labels", name)?;
            check_name(&format!("labels.{name}"), value)?;
        }
        // Whether a guess finds a job would tell of the secret.
        if self.context.authority.restricted && masked_labels(labels)? != *labels {
            return Err(Error::new(Code::Forbidden, "only an operator may search by a label that is masked"));
        }
        Ok(JobFilter {
            labels: Some(labels),
            updated_since: window.since,
            mentions: window.actor,
            ..JobFilter::default()
        })
    }

    /// A search finds nothing in a job that does not exist.
    pub(super) fn job_if_any(&mut self, target: Target) -> Result<Option<Job>> {
        match self.find_job(target, false) {
            Err(error) if error.code == Code::NotFound => Ok(None),
            job => job.map(Some),
        }
    }
}

pub(super) fn masked_labels(labels: &Labels) -> Result<Labels> {
    mask::value(&Json::plain(labels)).read()
}

/// Whom the event itself names. If nobody, it is the doing of whoever started its run.
pub(super) fn own_actor(event: &Event) -> Result<Option<String>> {
    #[derive(serde::Deserialize)]
    struct Detail {
        by: Option<String>,
    }
    match event.kind {
        EventType::CallDecision => Ok(Some(actor_in(&DecisionRecord::of_event(event)?.decided_by).to_owned())),
        _ => Ok(event.detail::<Detail>()?.by),
    }
}

impl OpenJob<'_> {
    pub(super) fn starter_of(&mut self, run: &Run) -> Result<Option<String>> {
        own_actor(&self.event(run.start_event)?)
    }

    pub(super) fn actor_of(&mut self, event: &Event) -> Result<Option<String>> {
        if let Some(actor) = own_actor(event)? {
            return Ok(Some(actor));
        }
        let run =
            if event.run == self.run.no { Some(self.run.clone()) } else { self.store.run(self.job.id, event.run)? };
        Ok(run.map(|run| self.starter_of(&run)).transpose()?.flatten())
    }
}
