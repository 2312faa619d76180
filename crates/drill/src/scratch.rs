//! The scratch ledger of one trial. It notes each call, and at the kill point it stops answering.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ledger_client::Client;
use ledger_core::model::{Action, Key, ProbeAnswer, RunStatus};
use ledger_core::policy::{Policy, Rule};
use ledger_core::protocol::{
    Begun, CallFinish, Context, Envelope, Hold, HoldReason, Method, Reply, Request, RunEnd, Started,
};
use ledger_core::{Code, Result};
use ledger_engine::database::{Engine, SqliteDatabase};

use crate::calls::{Attempt, Call, Fate};
use crate::person::Person;
use crate::points::{Boundary, Point};

/// How long a parallel tool gets to end before the kill, beyond twice the time that it took unbroken.
const GRACE: Duration = Duration::from_millis(150);

pub struct Scratch {
    /// The drill's own way in.
    pub client: Client,
    /// For a caller over plain HTTP, which brings no policy.
    policy: Policy,
    pub unbroken: Arc<[Call]>,
    /// `None` once it is past.
    point: Option<Point>,
    /// When the job reached the kill point. From then until the kill, it is not answered.
    frozen_at: Option<Instant>,
    /// The start of the job that is under way; `None` while `--reset` or `--effects` runs.
    pub launch: Option<usize>,
    pub calls: Vec<Call>,
    /// Each run, with its launch.
    pub runs: Vec<(usize, Started)>,
    pub run_ends: usize,
    /// The begins that await a person, and since when one has.
    pub held: HashMap<Key, Call>,
    pub held_since: Option<Instant>,
    /// The begins that were refused for using an earlier call's key with other arguments.
    pub conflicts: Vec<Call>,
    pub person: Person,
}

impl Scratch {
    pub fn new(policy: Policy, unbroken: Arc<[Call]>, point: Option<Point>) -> Result<Self> {
        Ok(Self {
            client: Client::new(Arc::new(Engine::new(SqliteDatabase::in_memory()?))),
            policy,
            unbroken,
            point,
            frozen_at: None,
            launch: None,
            calls: Vec::new(),
            runs: Vec::new(),
            run_ends: 0,
            held: HashMap::new(),
            held_since: None,
            conflicts: Vec::new(),
            person: Person::default(),
        })
    }

    /// Answers requests that came together, up to one that must be sent again. `None` leaves them all unanswered.
    pub fn answer(&mut self, batch: Vec<Envelope>) -> Option<Vec<Result<Reply>>> {
        let (known, mut replies, mut withheld) = (self.calls.len(), Vec::new(), false);
        for envelope in batch {
            match self.answer_one(envelope) {
                None => withheld = true,
                Some(Err(error)) if error.code == Code::NeedsEvidence && !withheld => {
                    replies.push(Err(error));
                    break;
                }
                Some(reply) => replies.push(reply),
            }
        }
        if withheld {
            for index in known..self.calls.len() {
                self.calls[index].set_fate(Fate::NotRun);
                self.note_waiting(self.calls[index].begin.parent);
            }
        }
        (!withheld).then_some(replies)
    }

    fn answer_one(&mut self, mut envelope: Envelope) -> Option<Result<Reply>> {
        let client = &envelope.context.client;
        if client.actor.is_none() && client.policy.is_empty() {
            envelope.context.authority.policy = self.policy.clone();
        }
        let Some(launch) = self.launch else { return Some(self.send(&envelope)) };
        self.skip_settling(&mut envelope.context);
        let method = envelope.request.method();
        match &envelope.request {
            Request::CallBegin(begin) => return self.begin(Call::new(begin, &envelope.context, launch), envelope),
            Request::CallFinish(finish) => return self.finish(finish, &envelope),
            Request::RunEnd(_) => self.reach(Point::RunEnd(self.run_ends)),
            _ => {}
        }
        // A parallel tool needs these to reach its end.
        let serves_a_tool = matches!(method, Method::CallAttach | Method::BlobPut | Method::RunUpdate);
        if self.frozen_at.is_some() && !serves_a_tool && !method.access().only_reads() {
            return None;
        }
        let reply = self.send(&envelope);
        match (&envelope.request, &reply) {
            (_, Ok(Reply::RunStart(started))) => self.runs.push((launch, Started::clone(started))),
            (_, Ok(Reply::RunEnd(_))) => self.run_ends += 1,
            (Request::CallWait(_), _) => _ = self.held_since.get_or_insert_with(Instant::now),
            (Request::CallRelease(release), Ok(_)) => {
                if let Some(index) = self.latest(release.idempotency_key) {
                    self.calls[index].set_fate(Fate::NotRun);
                }
            }
            _ => {}
        }
        Some(reply)
    }

    fn send(&self, envelope: &Envelope) -> Result<Reply> {
        self.client.backend().send(std::slice::from_ref(envelope)).remove(0)
    }

    fn begin(&mut self, mut call: Call, mut envelope: Envelope) -> Option<Result<Reply>> {
        let asked = self.calls.iter().filter(|other| other.launch == call.launch);
        let taken: HashSet<usize> = asked.filter_map(|other| other.original).collect();
        call.original = call.find_in(&self.unbroken, |index| taken.contains(&index));
        self.reach_call(call.original, Boundary::BeforeIntent);
        if self.frozen_at.is_some() {
            self.note_waiting(call.begin.parent);
            return None;
        }
        let mut reply = self.send(&envelope);
        if let Ok(Reply::CallBegin(begun)) = &reply
            && let Begun::Hold(hold) = &**begun
            && let Some(settled) = self.settle_unheard(hold)
        {
            envelope.context.request_id = None;
            reply = settled.and_then(|()| self.send(&envelope));
        }
        match &reply {
            Ok(Reply::CallBegin(begun)) => self.note_verdict(call, begun),
            Err(error) if error.code == Code::KeyConflict => self.conflicts.push(call),
            _ => {}
        }
        self.frozen_at.is_none().then_some(reply)
    }

    /// Settles the holds of which the job should not hear. `None` for the others.
    fn settle_unheard(&mut self, hold: &Hold) -> Option<Result<()>> {
        match hold.reason {
            // So that the unbroken run is indeed unbroken.
            HoldReason::Approval => Some(self.decide(hold.idempotency_key, Action::Approve)),
            // A job that stops at a hold cancels its parallel calls, and nobody could tell how far they had got.
            HoldReason::InDoubt if self.unbroken.iter().any(|call| call.is_parallel) => Some(self.settle_holds()),
            _ => None,
        }
    }

    fn note_verdict(&mut self, mut call: Call, begun: &Begun) {
        call.key = begun.idempotency_key();
        match begun {
            Begun::Hold(_) => {
                self.held_since.get_or_insert_with(Instant::now);
                self.held.insert(call.key, call);
                return;
            }
            Begun::Replay(_) => {}
            Begun::Execute(execution) => {
                let is_running = |other: &Call| matches!(other.fate(), Some(Fate::Unknown));
                call.is_parallel =
                    self.calls.iter().any(|other| is_running(other) && other.begin.parent == call.begin.parent);
                let (number, began) = (execution.attempt, Instant::now());
                call.attempt = Some(Attempt { number, began, took: Duration::ZERO, fate: Fate::Unknown });
                self.reach_call(call.original, Boundary::BeforeTool);
            }
        }
        if let Some(earlier) = self.latest(call.key).map(|index| &self.calls[index])
            && earlier.launch < call.launch
        {
            call.original = earlier.original;
        }
        self.calls.push(call);
    }

    fn finish(&mut self, finish: &CallFinish, envelope: &Envelope) -> Option<Result<Reply>> {
        let is_meant = |call: &Call| match finish.idempotency_key {
            Some(key) => call.key == key,
            None => call.begin.call_id == finish.call_id,
        };
        let running = self.calls.iter().rposition(|call| {
            call.begin.run_id == finish.run_id && is_meant(call) && matches!(call.fate(), Some(Fate::Unknown))
        });
        let Some(index) = running else { return self.frozen_at.is_none().then(|| self.send(envelope)) };
        let original = self.calls[index].original;
        self.reach_call(original, Boundary::AfterTool);
        let mut reply = None;
        if self.frozen_at.is_some() {
            self.calls[index].set_fate(Fate::Unrecorded(finish.clone().into()));
        } else if reply.insert(self.send(envelope)).is_ok() {
            self.calls[index].set_fate(Fate::Recorded(finish.clone().into()));
            self.reach_call(original, Boundary::AfterReceipt);
        }
        if self.frozen_at.is_some() {
            self.note_waiting(self.calls[index].begin.parent);
            return None;
        }
        reply
    }

    fn reach_call(&mut self, original: Option<usize>, boundary: Boundary) {
        if let Some(index) = original {
            self.reach(Point::Call(index, boundary));
        }
    }

    fn reach(&mut self, point: Point) {
        if self.point.take_if(|wanted| *wanted == point).is_some() {
            self.frozen_at = Some(Instant::now());
        }
    }

    /// The calls around one that is left unanswered cannot end.
    fn note_waiting(&mut self, mut parent: Option<Key>) {
        while let Some(call) = parent.and_then(|key| self.latest(key)).map(|index| &mut self.calls[index])
            && matches!(call.fate(), Some(Fate::Unknown))
        {
            call.set_fate(Fate::Halfway);
            parent = call.begin.parent;
        }
    }

    /// A probe's "no" waits for a request that may be on its way. Where the tool never ran, none is.
    fn skip_settling(&self, context: &mut Context) {
        let reports = context.evidence.iter().flat_map(|evidence| &evidence.probes);
        let denied = reports.filter(|report| report.answer == ProbeAnswer::No);
        let mut fates = denied.map(|report| self.calls[self.latest(report.idempotency_key)?].fate()).peekable();
        if fates.peek().is_none() || !fates.all(|fate| matches!(fate, Some(Fate::NotRun))) {
            return;
        }
        for policy in [&mut context.rules, &mut context.client.policy, &mut context.authority.policy] {
            *policy = Arc::new(policy.iter().map(|rule| Rule { settle_s: Some(0.0), ..rule.clone() }).collect());
        }
    }

    /// The index of that call's latest execution.
    pub fn latest(&self, key: Key) -> Option<usize> {
        self.calls.iter().rposition(|call| call.key == key && call.attempt.is_some())
    }

    /// Whether the job is at its kill point, and its parallel writes have had time to end, so that their fate is known.
    pub fn is_ready_for_kill(&self, patience: u32) -> bool {
        let Some(frozen_at) = self.frozen_at else { return false };
        let running = self.calls.iter().filter(|call| matches!(call.fate(), Some(Fate::Unknown)));
        let time_needed = |call: &Call| {
            let unbroken = call.original.and_then(|index| self.unbroken[index].attempt.as_ref());
            (GRACE + 2 * unbroken.map_or(GRACE, |attempt| attempt.took)) * patience
        };
        running.filter(|call| call.terms.effect().is_write()).all(|call| frozen_at.elapsed() >= time_needed(call))
    }

    /// Once all the job's processes are gone. Returns whether it had reached the kill point.
    pub fn end_launch(&mut self) -> bool {
        let launch = self.launch.take();
        for (_, run) in self.runs.iter().filter(|(of, _)| Some(*of) == launch) {
            // This stands for the lapse of its lease. A run that has ended refuses it.
            _ = self.client.call(RunEnd {
                run_id: run.run_id.clone(),
                status: RunStatus::Crashed,
                ..RunEnd::default()
            });
        }
        self.point = None;
        self.held_since = None;
        self.frozen_at.take().is_some()
    }
}
