//! Which job a client's calls go to.
//!
//! A job has one live run, so clients that work side by side take `NAME`, `NAME~2` and so on. A
//! restarted client may not get the job it had, so a write is looked for in the others too.

use ledger_client::Client;
use ledger_core::model::{Effect, IfDone, RunStatus, Style};
use ledger_core::protocol::{
    Begun, CallFind, Context, Found, IfUnfinished, JobCharter, Relaunch, RunCheckpoint, RunEnd, RunStart,
};
use ledger_core::{Code, Result};
use serde_json::json;

use super::credentials::Credentials;
use super::former_jobs::FormerJobs;
use super::identity::ServerIdentity;
use super::message::ToolCall;
use ledger_console::out;

pub enum Route {
    /// Begin the call in that run.
    Run(String),
    /// Another client's job has this very call, and this is the ledger's verdict.
    Elsewhere(Begun),
}

/// The call's identity and effect, by the policy or else by its tool's annotations.
pub fn identify(client: &Client, call: &ToolCall, annotated: Effect) -> Result<Found> {
    client.call(find_request(call, annotated))
}

fn find_request(call: &ToolCall, effect: Effect) -> CallFind {
    CallFind { tool: call.tool.clone(), args: call.args.clone(), default_effect: Some(effect), ..CallFind::default() }
}

struct OwnRun {
    job: String,
    run_id: String,
    /// It has ended without this process's doing.
    lost: bool,
}

pub struct Jobs {
    name: String,
    /// Absent if the user named the job. It is then one piece of work, however often its client exits.
    server: Option<ServerIdentity>,
    /// Absent then too, since the user has said that it is one account's.
    credentials: Option<Credentials>,
    /// Looked for at the first call.
    former: Option<FormerJobs>,
    /// The first takes all new calls.
    runs: Vec<OwnRun>,
}

fn nth(name: &str, number: usize) -> String {
    if number == 1 { name.to_owned() } else { format!("{name}~{number}") }
}

impl Jobs {
    pub fn named(name: String) -> Self {
        Self { name, server: None, credentials: None, former: None, runs: Vec::new() }
    }

    pub fn of_server(server: ServerIdentity, credentials: Credentials) -> Self {
        let name = server.job();
        Self { server: Some(server), credentials: Some(credentials), ..Self::named(name) }
    }

    /// For each request whose answer may show a call's outcome.
    pub fn context(&self) -> Context {
        self.credentials.as_ref().map(Credentials::context).unwrap_or_default()
    }

    /// Those that exist, but for the one that takes this client's new calls.
    fn others(&self, client: &Client) -> Result<Vec<Relaunch>> {
        let mut found = Vec::new();
        for name in [&self.name].into_iter().chain(self.former.iter().flat_map(|former| &former.names)) {
            let jobs = (1..).map(|number| nth(name, number));
            for job in jobs.filter(|job| self.runs.first().is_none_or(|own| own.job != *job)) {
                match client.call(JobCharter { job, turn: None }) {
                    Err(error) if error.code == Code::NothingToResume => break,
                    other => found.push(other?),
                }
            }
        }
        Ok(found)
    }

    /// The other jobs whose calls the model may see and settle.
    pub fn peers(&self, client: &Client) -> Result<Vec<String>> {
        let claimed = self.former.iter().flat_map(|former| former.claimed.iter().cloned());
        Ok(self.other_names(client)?.into_iter().chain(claimed).collect())
    }

    /// The job for new calls, and its run. One that a client left in disorder is taken first.
    pub fn own(&mut self, client: &Client) -> Result<(String, String)> {
        if let (Some(server), None) = (&self.server, &self.former) {
            self.former = Some(FormerJobs::find(client, server)?);
        }
        while self.runs.is_empty() {
            let all = self.others(client)?;
            let free = all.iter().filter(|job| job.run.status != RunStatus::Running);
            let urgency = |job: &&Relaunch| (job.counts.in_doubt + job.counts.running == 0, job.done);
            let next = nth(&self.name, all.iter().filter(|job| job.run.job.starts_with(&self.name)).count() + 1);
            let job = free.min_by_key(urgency).map_or(next, |job| job.run.job.clone());
            match self.run_of(client, &job) {
                Err(error) if error.code == Code::RunLive => {}
                started => started.map(|_| out::say(format!("recording calls in job {job}")))?,
            }
        }
        let job = self.runs[0].job.clone();
        self.run_of(client, &job).map(|run_id| (job, run_id))
    }

    /// After a clean exit a named job is resumed, and so replays. Any other begins a new turn.
    fn start_request(&self, job: &str) -> RunStart {
        let is_claimed = self.former.as_ref().is_some_and(|former| former.claimed.iter().any(|other| other == job));
        RunStart {
            // One equal call does not show that the whole job is this server's.
            labels: self.server.as_ref().filter(|_| !is_claimed).map(ServerIdentity::labels).unwrap_or_default(),
            style: Some(Style::Continue),
            from: self.server.is_some().then(|| "checkpoint".to_owned()),
            if_done: self.server.is_none().then_some(IfDone::Skip),
            // A person starts the client, so there is no loop of retries to break.
            max_retries: Some(u32::MAX),
            ..RunStart::new(job)
        }
    }

    fn run_of(&mut self, client: &Client, job: &str) -> Result<String> {
        let index = self.runs.iter().position(|run| run.job == job);
        if let Some(run) = index.map(|index| &self.runs[index]).filter(|run| !run.lost) {
            return Ok(run.run_id.clone());
        }
        let started = client.call(self.start_request(job))?;
        let run = OwnRun { job: job.to_owned(), run_id: started.run_id.clone(), lost: false };
        match index {
            Some(index) => self.runs[index] = run,
            None => self.runs.push(run),
        }
        Ok(started.run_id)
    }

    /// The next call resumes that run's job, unless it was taken over.
    pub fn lose(&mut self, run_id: &str) {
        for run in &mut self.runs {
            run.lost |= run.run_id == run_id;
        }
    }

    pub fn route(&mut self, client: &Client, call: &ToolCall, effect: Effect) -> Result<Route> {
        let (own, run_id) = self.own(client)?;
        let mut others = if effect.is_write() { self.other_names(client)? } else { Vec::new() };
        if let Some(former) = self.former.as_mut().filter(|_| effect.is_write()) {
            others.extend(former.claim(client, call)?);
        }
        if others.is_empty() {
            return Ok(Route::Run(run_id));
        }
        match self.find_in(client, call, effect, [vec![own], others].concat())? {
            Found { verdict: Some(verdict), .. } => Ok(Route::Elsewhere(verdict)),
            Found { job: Some(job), .. } => self.run_of(client, &job).map(Route::Run),
            _ => Ok(Route::Run(run_id)),
        }
    }

    /// Whether another client is making that `once` call, or has made it.
    pub fn has_rival(&self, client: &Client, call: &ToolCall) -> Result<bool> {
        let mut jobs = self.other_names(client)?;
        jobs.retain(|job| self.runs.iter().all(|run| run.job != *job));
        Ok(!jobs.is_empty() && self.find_in(client, call, Effect::Once, jobs)?.job.is_some())
    }

    fn other_names(&self, client: &Client) -> Result<Vec<String>> {
        Ok(self.others(client)?.into_iter().map(|other| other.run.job).collect())
    }

    fn find_in(&self, client: &Client, call: &ToolCall, effect: Effect, jobs: Vec<String>) -> Result<Found> {
        let RunStart { from, if_done, .. } = self.start_request(&self.name);
        let own_runs = self.runs.iter().map(|run| run.run_id.clone()).collect();
        client.call_with(CallFind { jobs, own_runs, from, if_done, ..find_request(call, effect) }, self.context(), None)
    }

    /// Records that the client has every result so far, so that the next session replays none of them.
    pub fn note_delivery(&self, client: &Client) {
        for run in self.runs.iter().filter(|run| !run.lost && self.server.is_some()) {
            let state = json!({ "answers": "delivered" }).into();
            let checkpoint = RunCheckpoint { run_id: run.run_id.clone(), state, ..RunCheckpoint::default() };
            _ = client.call(checkpoint).inspect_err(out::complain);
        }
    }

    /// Ends the runs. `succeeded` means that the client left in order, with every answer in hand.
    pub fn end(&mut self, client: &Client, status: RunStatus, summary: Option<&str>) {
        // A call left in doubt keeps the turn open. The next session must still know what this one has seen.
        if status == RunStatus::Succeeded {
            self.note_delivery(client);
        }
        for OwnRun { run_id, .. } in self.runs.drain(..).filter(|run| !run.lost) {
            let (summary, if_unfinished) = (summary.map(str::to_owned), IfUnfinished::SkipRepeatable);
            let end = RunEnd { run_id, status, summary, if_unfinished, ..RunEnd::default() };
            _ = client.call(end).inspect_err(out::complain);
        }
    }
}
