//! Which job a client's calls go to.
//!
//! A job has one live run, so clients that work side by side take `NAME`, `NAME~2` and so on. A
//! restarted client may not get the job it had, so a write is looked for in the others too.

use ledger_client::Client;
use ledger_core::json::canonical;
use ledger_core::model::{CallStatus, Effect};
use ledger_core::model::{CallView, Digest, IfDone, RunStatus, Style};
use ledger_core::policy::{Subject, Terms};
use ledger_core::protocol::RunStart;
use ledger_core::protocol::{CallQuery, JobCharter, Relaunch, RunCheckpoint, RunEnd};
use ledger_core::render::mask;
use ledger_core::{Code, Result, identity};
use serde_json::json;

use super::message::ToolCall;
use ledger_console::out;

/// How many of a tool's calls in another job are compared with a write, for each status.
const COMPARED: u32 = 200;

/// What the rules make of a call.
pub struct Ask {
    pub terms: Terms,
    /// Equal for a call and its retry.
    pub identity: Digest,
}

impl Ask {
    pub fn new(client: &Client, call: &ToolCall, annotated: Effect) -> Result<Self> {
        let mut terms = Terms::of(&Subject::new(&call.tool, call.args.text(), false), &[&client.policy.rules()?], None);
        terms.effect.get_or_insert(annotated);
        Ok(Self { identity: identify(&call.tool, call.args.text(), &terms), terms })
    }
}

fn identify(tool: &str, args: &str, terms: &Terms) -> Digest {
    Digest::of_parts(&[tool.as_bytes(), &identity::of_arguments(args, terms).0])
}

pub enum Route {
    Run(String),
    /// Another client's job has this very call, and it must not be made again.
    Elsewhere(Box<CallView>),
}

struct Held {
    job: String,
    run_id: String,
    /// It has ended without this process's doing.
    lost: bool,
}

pub struct Jobs {
    name: String,
    /// The user named it, so it is one piece of work, however often its client exits.
    named: bool,
    /// The first takes all new calls.
    held: Vec<Held>,
}

impl Jobs {
    pub fn new(name: String, named: bool) -> Self {
        Self { name, named, held: Vec::new() }
    }

    fn nth(&self, number: usize) -> String {
        if number == 1 { self.name.clone() } else { format!("{}~{number}", self.name) }
    }

    pub fn includes(&self, job: &str) -> bool {
        let number = job.strip_prefix(&self.name).and_then(|rest| rest.strip_prefix('~')?.parse::<usize>().ok());
        job == self.nth(number.unwrap_or(1))
    }

    /// Those that exist, but for the one that takes this client's new calls.
    pub fn others(&self, client: &Client) -> Result<Vec<Relaunch>> {
        let mut found = Vec::new();
        for job in
            (1..).map(|number| self.nth(number)).filter(|job| self.held.first().is_none_or(|own| own.job != *job))
        {
            match client.call(JobCharter { job }) {
                Err(error) if error.code == Code::NothingToResume => break,
                other => found.push(other?),
            }
        }
        Ok(found)
    }

    /// The job for new calls, and its run. One that a client left in disorder is taken first.
    pub fn own(&mut self, client: &Client) -> Result<(String, String)> {
        while self.held.is_empty() {
            let all = self.others(client)?;
            let free = all.iter().filter(|job| job.run.status != RunStatus::Running);
            let urgency = |job: &&Relaunch| (job.counts.in_doubt + job.counts.running == 0, job.done);
            let job = free.min_by_key(urgency).map_or_else(|| self.nth(all.len() + 1), |job| job.run.job.clone());
            match self.run_of(client, &job) {
                Err(error) if error.code == Code::RunLive => {}
                started => started.map(|_| out::say(format!("recording calls in job {job}")))?,
            }
        }
        let job = self.held[0].job.clone();
        self.run_of(client, &job).map(|run_id| (job, run_id))
    }

    fn run_of(&mut self, client: &Client, job: &str) -> Result<String> {
        let place = self.held.iter().position(|held| held.job == job);
        if let Some(held) = place.map(|place| &self.held[place]).filter(|held| !held.lost) {
            return Ok(held.run_id.clone());
        }
        let started = client.call(RunStart {
            style: Some(Style::Continue),
            from: (!self.named).then(|| "checkpoint".to_owned()),
            if_done: Some(IfDone::Skip),
            // A person starts the client, so there is no loop of retries to break.
            max_retries: Some(u32::MAX),
            ..RunStart::new(job)
        })?;
        let held = Held { job: job.to_owned(), run_id: started.run_id.clone(), lost: false };
        match place {
            Some(place) => self.held[place] = held,
            None => self.held.push(held),
        }
        Ok(started.run_id)
    }

    /// The next call resumes that run's job, unless it was taken over.
    pub fn lose(&mut self, run_id: &str) {
        self.held.iter_mut().for_each(|held| held.lost |= held.run_id == run_id);
    }

    pub fn route(&mut self, client: &Client, call: &ToolCall, ask: &Ask) -> Result<Route> {
        let (_, own) = self.own(client)?;
        let once = ask.terms.effect() == Effect::Once;
        for other in if ask.terms.effect().is_write() { self.others(client)? } else { Vec::new() } {
            let job = &other.run.job;
            let taken = other.run.status == RunStatus::Running && self.held.iter().all(|held| held.job != *job);
            let forgotten = !taken && (self.named || !other.done);
            for (status, matters) in [
                (CallStatus::InDoubt, true),
                (CallStatus::Running, once || !taken),
                (CallStatus::Pending, !taken),
                (CallStatus::Succeeded, once || forgotten),
            ] {
                if matters
                    && other.counts.of(status) > 0
                    && let Some(twin) = find_twin(client, job, status, call, ask)?
                {
                    return if taken {
                        Ok(Route::Elsewhere(twin.into()))
                    } else {
                        self.run_of(client, job).map(Route::Run)
                    };
                }
            }
        }
        Ok(Route::Run(own))
    }

    /// Ends the runs. `succeeded` means that the client left in order, with every answer in hand.
    pub fn end(&mut self, client: &Client, status: RunStatus, summary: &str) {
        for Held { run_id, .. } in self.held.drain(..).filter(|held| !held.lost) {
            let end = |status| {
                client.call(RunEnd {
                    run_id: run_id.clone(),
                    status,
                    summary: Some(summary.to_owned()),
                    ..RunEnd::default()
                })
            };
            if status == RunStatus::Succeeded && !self.named {
                let state = json!({ "answers": "delivered" }).into();
                _ = client
                    .call(RunCheckpoint { run_id: run_id.clone(), state, ..RunCheckpoint::default() })
                    .inspect_err(out::complain);
            }
            let ended = match end(status) {
                Err(error) if error.code == Code::Unreconciled => end(RunStatus::Interrupted),
                ended => ended,
            };
            _ = ended.inspect_err(out::complain);
        }
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }
}

/// A service shows an agent's token no secrets, so then the masked form must do.
pub fn exact_or_masked<T>(read: impl Fn(bool) -> Result<T>) -> Result<T> {
    match read(true) {
        Err(error) if error.code == Code::Forbidden => read(false),
        exact => exact,
    }
}

fn find_twin(client: &Client, job: &str, status: CallStatus, call: &ToolCall, ask: &Ask) -> Result<Option<CallView>> {
    let compares_all = ask.terms.effect() == Effect::Once || !status.is_finished();
    exact_or_masked(|reveal| {
        let masked = || mask::value(&canonical::conceal(&call.args, &ask.terms.secret_fields));
        let sought = if reveal { ask.identity } else { identify(&call.tool, masked().text(), &ask.terms) };
        let query = CallQuery {
            job: Some(job.to_owned()),
            tool: Some(glob::Pattern::escape(&call.tool)),
            status: Some(status),
            current_lineage: true,
            newest_first: true,
            reveal,
            limit: Some(COMPARED),
            ..CallQuery::default()
        };
        let mut compared = 0;
        for page in client.pages(query) {
            let calls = page?.calls;
            compared += calls.len();
            let twin = calls.into_iter().find(|other| identify(&other.tool, other.args.text(), &ask.terms) == sought);
            if twin.is_some() || !compares_all && compared >= COMPARED as usize {
                return Ok(twin);
            }
        }
        Ok(None)
    })
}
