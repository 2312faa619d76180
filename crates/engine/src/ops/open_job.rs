//! One job, open for one operation. Its header, counts and hash chain stay right by construction.

use std::collections::BTreeSet;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::evidence::EvidenceLookup;
use super::secrets::JobSecrets;
use super::shared_keys::KeyClaim;
use super::sought;
use crate::store::format::{CallRecord, RunRecord};
use crate::store::{CallFilter, Store};
use ledger_core::model::*;
use ledger_core::protocol::{Context, Method, Op};
use ledger_core::render::messages::Audience;
use ledger_core::render::text::one_line;
use ledger_core::rules::recovery::is_hold;
use ledger_core::rules::transition::{Change, Moment, transition};
use ledger_core::rules::wait::Topic;
use ledger_core::{Code, Error, Json, Result};

/// What an operation is handed.
pub struct Transaction<'a> {
    pub store: Store<'a>,
    pub context: &'a Context,
    pub evidence: &'a EvidenceLookup<'a>,
}

/// How a request names its job.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Job(&'a str),
    Run(&'a str),
    Id(JobId),
}

pub struct OpenJob<'a> {
    pub store: Store<'a>,
    pub context: &'a Context,
    pub evidence: &'a EvidenceLookup<'a>,
    pub job: Job,
    /// The latest run. Its `no` is 0 while a new job has none.
    pub run: Run,
    pub now: Time,
    /// The latest run is running and has a live owner.
    live: bool,
    stored_events: EventNo,
    /// Something in the job's row has changed without an event.
    pub(super) header_changed: bool,
    /// Of the params of a request that has an id.
    params_digest: Option<ShortDigest>,
    pub(super) key_claim: Option<KeyClaim>,
    /// The runs whose calls have ceased to be holds in this operation.
    pub(super) freed_runs: BTreeSet<RunNo>,
    pub(super) secrets: JobSecrets,
}

/// What the answer to a request with that id is stored under.
pub(super) fn answer_id(request_id: &str, method: Method) -> String {
    format!("{request_id} {method}")
}

/// The answer that is stored under such an id, if this release can read it.
pub(super) fn stored_reply(id: &str, answer: &str) -> Option<ledger_core::protocol::Reply> {
    id.rsplit_once(' ')?.1.parse::<Method>().ok()?.parse_reply(answer).ok()
}

impl Transaction<'_> {
    pub fn find_job(&mut self, target: Target, lock: bool) -> Result<Job> {
        let (job, kind, name) = match target {
            Target::Job(name) => (self.store.job_named(&sought(name), lock)?, "job", name),
            Target::Run(run_id) => (self.store.job_of_run(&sought(run_id), lock)?, "run", run_id),
            Target::Id(id) => (self.store.job_by_id(id, lock)?, "job", "of that call"),
        };
        if job.is_none() {
            self.store.require_own_key()?;
        }
        job.ok_or_else(|| {
            Error::new(Code::NotFound, format!("this ledger has no {kind} {}", one_line(name, 200)))
                .hint(format!("`{} status` lists its jobs", self.context.client.audience.command))
        })
    }

    /// The job and key of the one call whose key starts with `prefix`.
    pub fn find_call(&mut self, prefix: &str) -> Result<(JobId, Key)> {
        let prefix = &ledger_core::render::text::needle(prefix);
        let bound =
            |digit: &str| format!("{prefix}{}", digit.repeat(64_usize.saturating_sub(prefix.len()))).parse::<Key>();
        let (Ok(low), Ok(high), false) = (bound("0"), bound("f"), prefix.is_empty()) else {
            return Err(Error::invalid(format!(
                "`{}` is not a call's key: that is up to 64 hex digits",
                one_line(prefix, 80)
            )));
        };
        let list = format!("`{} query` lists the calls", self.context.client.audience.command);
        match self.store.keys_between(&low, &high, 2)?[..] {
            [found] => Ok(found),
            [] => Err(Error::new(Code::NotFound, format!("this ledger has no call {prefix}")).hint(list)),
            _ => Err(Error::new(Code::Ambiguous, format!("several calls have a key that starts with {prefix}"))
                .hint("give more digits")),
        }
    }

    /// Opens a job to look at it.
    pub fn view(&mut self, job: Job) -> Result<OpenJob<'_>> {
        let run = match job.state.runs {
            RunNo::NONE => Run::default(),
            no => self
                .store
                .run(job.id, no)?
                .ok_or_else(|| Error::damaged(format_args!("job {} lacks its run {no}", job.name)))?,
        };
        let now = self.store.now()?;
        let owner = || run.owner.as_ref().map_or(Liveness::Unknown, |owner| self.evidence.liveness(owner, &run));
        let live = run.no > RunNo::NONE && run.status == RunStatus::Running && run.has_live_owner(owner(), now);
        let (context, evidence, stored_events) = (self.context, self.evidence, job.state.events);
        let mut open = OpenJob {
            store: self.store.reborrow(),
            context,
            evidence,
            job,
            run,
            now,
            live,
            stored_events,
            header_changed: false,
            params_digest: None,
            key_claim: None,
            freed_runs: BTreeSet::new(),
            secrets: JobSecrets::default(),
        };
        open.load_secrets()?;
        Ok(open)
    }

    pub fn view_of(&mut self, target: Target) -> Result<OpenJob<'_>> {
        let job = self.find_job(target, false)?;
        self.view(job)
    }

    /// Locks a job, records that its run crashed if it has, and saves what `change` does.
    pub fn change<T>(&mut self, target: Target, change: impl FnOnce(&mut OpenJob) -> Result<T>) -> Result<T> {
        let job = self.find_job(target, true)?;
        let mut open = self.view(job)?;
        if matches!(target, Target::Run(run_id) if run_id == open.run.run_id) {
            open.hear_from_owner()?;
        }
        if open.run.no > RunNo::NONE && open.run.status == RunStatus::Running && !open.live {
            open.close_run(RunStatus::Crashed, Event::new(EventType::RunCrash))?;
        }
        let result = change(&mut open)?;
        open.save()?;
        Ok(result)
    }

    /// As [`Transaction::change`], but a request that was answered before gets that answer again.
    pub fn change_once<O: Op>(
        &mut self,
        target: Target,
        op: &O,
        change: impl FnOnce(&mut OpenJob) -> Result<O::Reply>,
    ) -> Result<O::Reply> {
        self.change(target, |open| {
            if let Some(answer) = open.first_answer(op)? {
                return Ok(answer);
            }
            let answer = change(open)?;
            open.keep_answer(op, &answer)?;
            Ok(answer)
        })
    }
}

impl OpenJob<'_> {
    pub fn audience(&self) -> &Audience {
        &self.context.client.audience
    }

    pub fn lineage(&self) -> &Lineage {
        &self.job.state.lineage
    }

    pub fn memory(&self) -> Memory {
        Memory {
            now: self.run.position(),
            earlier: self.run.remembers.clone(),
            turn: self.run.turn.runs.clone(),
            succeeded_turns: self.lineage().succeeded_turns.clone(),
        }
    }

    pub fn live_run(&self) -> Option<RunNo> {
        self.live.then_some(self.run.no)
    }

    /// Refuses unless `run_id` is the job's live run.
    pub fn require_live(&mut self, run_id: &str) -> Result<()> {
        if self.live && self.run.run_id == run_id {
            return Ok(());
        }
        let run = self.run_named(run_id)?;
        let why = run.summary.map(|why| format!(" ({})", one_line(&self.masker().text(&why), 200)));
        let message = format!("run {run_id} is over: its status is {}{}", run.status, why.unwrap_or_default());
        Err(Error::new(Code::RunNotLive, message).hint(match self.live {
            true => format!("run {} has the job now; stop here", self.run.run_id),
            false => format!("resume job {} to go on", self.job.name),
        }))
    }

    pub fn run_named(&mut self, run_id: &str) -> Result<Run> {
        if self.run.run_id == run_id {
            return Ok(self.run.clone());
        }
        self.store.run_by_id(run_id)?.ok_or_else(|| Error::damaged(format_args!("run {run_id} is missing")))
    }

    pub fn call(&mut self, seq: CallNo) -> Result<Call> {
        self.store
            .call(self.job.id, seq)?
            .ok_or_else(|| Error::damaged(format_args!("call {seq} of job {} is missing", self.job.name)))
    }

    pub fn call_by_key(&mut self, key: &Key) -> Result<Call> {
        let call = self.store.call_by_key(self.job.id, key)?;
        call.ok_or_else(|| Error::new(Code::NotFound, format!("job {} has no call {key}", self.job.name)))
    }

    pub fn event(&mut self, seq: EventNo) -> Result<Event> {
        self.store
            .event(self.job.id, seq)?
            .ok_or_else(|| Error::damaged(format_args!("event {seq} of job {} is missing", self.job.name)))
    }

    /// The events of a call, newest first, for as long as `each` returns `true`.
    pub fn walk_history(&mut self, call: &Call, mut each: impl FnMut(Event) -> Result<bool>) -> Result<()> {
        let mut next = Some(call.last_event);
        while let Some(seq) = next {
            let event = self.event(seq)?;
            next = event.caused_by.filter(|&earlier| earlier < seq);
            if !each(event)? {
                break;
            }
        }
        Ok(())
    }

    /// The lineage's calls that pass the filter.
    pub fn calls(&mut self, filter: CallFilter, limit: usize) -> Result<Vec<Call>> {
        let after = filter.after.max(self.lineage().calls_before);
        self.store.calls(self.job.id, &CallFilter { after, ..filter }, limit)
    }

    pub fn unfinished_calls(&mut self) -> Result<Vec<Call>> {
        if self.lineage().counts.unfinished() == 0 {
            return Ok(Vec::new());
        }
        self.calls(CallFilter { unfinished: true, ..CallFilter::default() }, usize::MAX)
    }

    /// The unfinished calls of that run's turn.
    pub fn unfinished_in_turn(&mut self, turn: &RunSet) -> Result<Vec<Call>> {
        let mut calls = self.unfinished_calls()?;
        calls.retain(|call| turn.contains(call.run));
        Ok(calls)
    }

    /// The process that still carries out the call's latest attempt. One that cannot be seen lives by the call's lease.
    pub fn live_process(&self, call: &Call) -> Option<u32> {
        let is_leased = call.state.lease_until().is_some_and(|until| self.now < until);
        let alive = call.processes.iter().filter(|process| match self.evidence.liveness(process, &self.run) {
            Liveness::Alive => true,
            Liveness::Dead => false,
            Liveness::Unknown => is_leased,
        });
        alive.map(|process| process.pid).reduce(|_, command| command)
    }

    /// Makes the change, for the next event to record.
    pub fn apply(&self, call: &mut Call, change: Change) {
        transition(call, change, &Moment { event: self.next_event(), now: self.now, memory: &self.memory() });
    }

    pub fn next_event(&self) -> EventNo {
        self.job.state.events.next()
    }

    /// Adds an event to the chain, with the value that it brings.
    pub fn append(&mut self, mut event: Event, payload: Option<&str>) -> Result<EventNo> {
        event.seq = self.next_event();
        event.at = self.now;
        if event.run == RunNo::NONE {
            event.run = self.run.no;
        }
        payload.inspect(|text| self.secrets.note_stored(text));
        event.payload = payload.map(|text| self.stow(event.seq, text)).transpose()?;
        event.hash = event.hash_after(if event.seq == EventNo::FIRST {
            Event::genesis(&self.job.name)
        } else {
            self.job.state.head
        });
        self.store.add_event(self.job.id, &event)?;
        self.job.state.events = event.seq;
        self.job.state.head = event.hash;
        Ok(event.seq)
    }

    /// Saves a call together with the event that changed it.
    pub fn record(&mut self, call: &mut Call, event: Event, payload: Option<&str>) -> Result<()> {
        let caused_by = call.stored_as.map(|_| call.last_event);
        call.last_event = self.next_event();
        let row = CallRecord::from(&*call);
        self.append(Event { call: Some(call.seq), caused_by, seal: Some(row.seal()), ..event }, payload)?;
        self.store.save_call(self.job.id, &row, call.stored_as.is_none())?;
        let before = call.stored_as.replace((row.status, call.effect));
        if let Some(before) = before {
            self.store.announce(Topic::call(&call.key));
            self.count(call, before, -1);
        }
        self.count(call, (row.status, call.effect), 1);
        self.track_hold(call, before)?;
        self.list_concerns(call)?;
        if before.map(|(status, _)| status) == Some(row.status) {
            return Ok(());
        }
        self.reopen(call)?;
        if is_hold(row.status, call.effect) && self.live && self.run.turn.runs.contains(call.run) {
            self.note_hold(Some(call.key))?;
        } else if before.is_some_and(|(status, effect)| is_hold(status, effect)) {
            self.freed_runs.insert(call.run);
        }
        if row.status.is_finished() && !call.marks.made_in(Mark::Seen, self.run.no) {
            self.note_unseen()?;
        }
        if row.status == CallStatus::Succeeded && !self.run.progressed && !call.is_routine() {
            self.run.progressed = true;
            self.save_run()?;
        }
        Ok(())
    }

    /// Removes the row of a call that was only ever held. Its events stay.
    pub fn remove(&mut self, call: &Call) -> Result<()> {
        let event = Event::new(EventType::CallRemove)
            .with(&serde_json::json!({ "idempotency_key": call.key, "tool": call.tool }));
        self.append(Event { call: Some(call.seq), caused_by: Some(call.last_event), ..event }, None)?;
        if let Some(stored) = call.stored_as {
            self.count(call, stored, -1);
        }
        self.store.announce(Topic::call(&call.key));
        self.store.set_hold_status(self.job.id, &call.key, None)?;
        self.store.remove_call(self.job.id, call.seq)
    }

    fn count(&mut self, call: &Call, (status, effect): (CallStatus, Effect), change: i32) {
        let state = &mut self.job.state;
        if !state.effects.contains(&effect) {
            state.effects.push(effect);
        }
        if call.seq <= state.lineage.calls_before {
            return state.earlier_counts.add(status, change.into());
        }
        state.lineage.counts.add(status, change.into());
        state.lineage.has_writes |= effect.is_write() && call.attempt > 0;
        state.lineage.has_unproven |= call.state.is_unproven();
        state.lineage.has_children |= call.parent.is_some();
        if status == CallStatus::Succeeded && effect.is_write() {
            state.lineage.writes_done = state.lineage.writes_done.saturating_add_signed(change);
        }
    }

    /// Notes what this run now knows of a call, without an event.
    pub fn mark(&mut self, call: &mut Call, marks: &[Mark]) -> Result<()> {
        if marks.iter().all(|&mark| call.marks.made_in(mark, self.run.no)) {
            return Ok(());
        }
        for &mark in marks {
            call.marks.add(mark, self.run.position());
        }
        self.store.save_working_state(self.job.id, call)
    }

    pub fn save_run(&mut self) -> Result<()> {
        self.store.save_run(&self.job, &RunRecord::from(&self.run))
    }

    /// Saves the latest run together with the event that changed it.
    pub fn record_run(&mut self, event: Event, payload: Option<&str>) -> Result<EventNo> {
        self.run.last_event = self.next_event();
        self.live = self.run.status == RunStatus::Running;
        self.job.status = self.run.status;
        if !self.live {
            self.store.announce(Topic::end_of_run(&self.job.name));
        }
        self.save_run()?;
        self.append(Event { seal: Some(RunRecord::from(&self.run).seal()), ..event }, payload)
    }

    pub fn close_run(&mut self, status: RunStatus, event: Event) -> Result<EventNo> {
        let ended_at = if status == RunStatus::Crashed { self.last_sign_of_life() } else { self.now };
        self.run.status = status;
        self.run.ended_at = Some(ended_at);
        let lineage = &mut self.job.state.lineage;
        lineage.elapsed_ms = lineage.elapsed_ms.saturating_add(ended_at.0.saturating_sub(self.run.started_at.0).max(0));
        let event = self.record_run(event, None)?;
        self.announce_end(event)?;
        self.plan_recovery(&self.run.clone(), false)?;
        Ok(event)
    }

    fn last_sign_of_life(&self) -> Time {
        self.job.updated_at.max(self.run.started_at)
    }

    /// Time spent in the lineage's runs, not counting the gaps between them.
    pub fn elapsed_s(&self) -> f64 {
        let until = if self.live { self.now } else { self.last_sign_of_life() };
        let ongoing =
            if self.run.status == RunStatus::Running { until.seconds_since(self.run.started_at) } else { 0.0 };
        (self.lineage().elapsed_ms as f64 + ongoing * 1000.0).round() / 1000.0
    }

    /// A request that names the run renews its lease, even a lapsed one that nobody has acted on.
    fn hear_from_owner(&mut self) -> Result<()> {
        let Some(lease) = self.run.lease.filter(|_| self.run.status == RunStatus::Running) else { return Ok(()) };
        self.live |=
            self.run.owner.as_ref().is_none_or(|owner| self.evidence.liveness(owner, &self.run) != Liveness::Dead);
        if self.live && lease.until < self.now.plus_seconds(lease.seconds * 0.9) {
            self.run.lease = Some(Lease { until: self.now.plus_seconds(lease.seconds), ..lease });
            self.store.require_sync();
            self.save_run()?;
        }
        Ok(())
    }

    pub(super) fn save(&mut self) -> Result<()> {
        for run in std::mem::take(&mut self.freed_runs) {
            self.replan_recovery(run)?;
        }
        // A power cut here does not end a run elsewhere, so even its marks must survive one.
        if self.run.lease.is_some() {
            self.store.require_sync();
        }
        if self.job.state.events != self.stored_events {
            self.save_secrets()?;
            self.job.updated_at = self.now;
        } else if !self.header_changed {
            return Ok(());
        }
        self.store.save_job(&self.job)
    }

    fn request<O: Op>(&mut self, op: &O) -> Option<(String, ShortDigest)> {
        let id = self.context.request_id.as_ref()?;
        let params = *self.params_digest.get_or_insert_with(|| Digest::of(Json::plain(op).text()).shortened());
        Some((answer_id(id, O::METHOD), params))
    }

    pub fn first_answer<O: Op, T: DeserializeOwned>(&mut self, op: &O) -> Result<Option<T>> {
        let Some((id, params)) = self.request(op) else { return Ok(None) };
        match self.store.answer(self.job.id, &id)? {
            None => Ok(None),
            Some((_, answer)) if answer.is_empty() => Err(Error::new(
                Code::RequestConflict,
                "that request was answered, and the answer has been erased since",
            )
            .hint("look at the job before you send it with a new request_id")),
            Some((first, answer)) if first == params => serde_json::from_str(&answer).map(Some).map_err(Error::damaged),
            Some(_) => Err(Error::new(Code::RequestConflict, "that request_id was used before, with other params")
                .hint("give each request its own request_id, and reuse it only to send the same request again")),
        }
    }

    pub fn keep_answer<O: Op>(&mut self, op: &O, answer: &impl Serialize) -> Result<()> {
        let Some((id, params)) = self.request(op) else { return Ok(()) };
        self.store.add_answer(self.job.id, &id, &params, Json::plain(answer).text())
    }
}
