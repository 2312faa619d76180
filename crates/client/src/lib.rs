//! What only the caller's machine can do: the policy file, probes, processes and files.
//!
//! A [`Client`] sends requests to a backend, answers what the backend needs to know, and does the
//! local part of each operation.

pub mod content;
pub mod drill;
mod erased_reports;
mod files;
mod folders;
mod git_guard;
mod home;
pub mod key_file;
mod lease;
mod notify;
mod own_secrets;
mod policy_file;
mod private_file;
mod probe;
pub mod process;
#[cfg(feature = "remote")]
mod remote;
mod reports;
pub mod retention;
mod settings;
mod shell_line;
mod sweeper;
mod unended;
mod waiting;
pub mod wire;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use home::Home;
pub use lease::Keeper;
pub use ledger_engine::settings_file::read_settings_file;
pub use ledger_engine::waiters::Waiter;
pub use notify::Deliverer;
pub use own_secrets::mask_with_own_secrets;
use parking_lot::Mutex;
pub use policy_file::PolicyFile;
pub use private_file::PrivateFile;
#[cfg(feature = "remote")]
pub use remote::agent_for;
pub use settings::{Settings, Use, postgres_variables};
pub use sweeper::Sweeper;

use ledger_core::model::*;
use ledger_core::protocol::{Access, Context, Envelope, Op, Paged, Reply, Request, Started};
use ledger_core::render::messages::Audience;
use ledger_core::rules::wait::Wait;
use ledger_core::{Code, Error, Result};
use ledger_engine::database::Backend;

/// Each round answers every need that the last one raised, so a few always do.
const MAX_ROUNDS: usize = 16;
const LAPSE_POLL: Duration = Duration::from_millis(20);
const MAX_LAPSE_WAIT_MS: u32 = 60_000;

/// A probe that lives in the calling program: its answer, and with `yes` the result.
pub type ProbeFn = Arc<dyn Fn(&CallView) -> (ProbeAnswer, String) + Send + Sync>;

/// Says whether the caller's stdin starts with that input.
pub type InputCheck<'a> = Option<&'a mut dyn FnMut(&Input) -> bool>;

pub struct Client {
    backend: Arc<dyn Backend>,
    /// Where reports are written.
    pub home: Option<Home>,
    pub policy: PolicyFile,
    pub audience: Audience,
    /// For a sidecar: the process whose runs it keeps. They lose their leases while that is frozen.
    pub program: Option<u32>,
    locks: Option<process::Locks>,
    /// Other machines share the ledger, and can tell that a run is live only by its lease.
    holds_leases: bool,
    me: OnceLock<Arc<Process>>,
    /// The other process last found alive, which the next request most likely asks about too.
    last_alive: Mutex<Option<Process>>,
    probes: Mutex<HashMap<String, ProbeFn>>,
    watched: Mutex<HashMap<(String, Key), files::Watched>>,
    runs: Mutex<HashMap<String, OwnRun>>,
    /// Tells apart the ledgers that one home is used with.
    ledger_id: Digest,
    erasures_looked_at: Mutex<Option<Instant>>,
    /// It lives for one call of a run, as a hook does, so its reads are that call's and nobody's query.
    serves_one_call: bool,
    is_encrypted: OnceLock<bool>,
}

/// What [`Client::prepare`] has found in a request, for [`Client::conclude`].
pub struct Prepared {
    /// The caller has offered to answer probes itself.
    caller_probes: bool,
    wait: Option<(Wait, Arc<Waiter>)>,
}

impl Prepared {
    /// For a request that may wait: what can cancel that.
    pub fn waiter(&self) -> Option<&Arc<Waiter>> {
        self.wait.as_ref().map(|(_, waiter)| waiter)
    }
}

/// A run that this client started and has not ended.
struct OwnRun {
    job: String,
    trace_id: Option<String>,
    _lease: Option<Keeper>,
}

impl Client {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            home: None,
            policy: PolicyFile::default(),
            audience: Audience::default(),
            program: None,
            locks: None,
            holds_leases: false,
            me: OnceLock::new(),
            last_alive: Mutex::default(),
            probes: Mutex::default(),
            watched: Mutex::default(),
            runs: Mutex::default(),
            ledger_id: Digest::default(),
            erasures_looked_at: Mutex::default(),
            serves_one_call: false,
            is_encrypted: OnceLock::new(),
        }
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// One that delivers this ledger's notices, by that policy.
    pub fn deliverer(&self, policy: PolicyFile) -> Result<Deliverer> {
        Deliverer::new(Arc::clone(&self.backend), policy, None)
    }

    pub fn add_probe(&self, name: &str, probe: ProbeFn) {
        self.probes.lock().insert(name.to_owned(), probe);
    }

    /// The ids of the runs that it started and has not ended.
    pub fn open_runs(&self) -> Vec<String> {
        self.runs.lock().keys().cloned().collect()
    }

    /// The lease that a running command needs, where other machines cannot see its process.
    pub fn call_lease_s(&self) -> Option<f64> {
        self.holds_leases.then_some(lease::SECONDS)
    }

    /// Keeps that lease, even once the call's run is over.
    pub fn keep_call_alive(&self, run_id: &str, key: Key) -> Option<Keeper> {
        self.call_lease_s().map(|seconds| Keeper::of_call(&self.backend, run_id, key, seconds))
    }

    /// Performs one operation.
    pub fn call<O: Op>(&self, op: O) -> Result<O::Reply> {
        self.call_with(op, Context::default(), None)
    }

    /// Performs a paged operation, asking for each page as it is needed.
    pub fn pages<O: Paged>(&self, op: O) -> impl Iterator<Item = Result<O::Reply>> {
        op.pages(|op| self.call(op))
    }

    /// As [`Client::call`]. Rules in `context.client.policy` apply where the policy file has none,
    /// and `context.client.owner` may name another process than this one.
    pub fn call_with<O: Op>(&self, op: O, context: Context, input: InputCheck) -> Result<O::Reply> {
        let reply = self.send(Envelope { request: op.into(), context }, input)?;
        Ok(O::unwrap(reply).expect("a reply has the type of its request"))
    }

    /// As [`Client::call_with`], for a request that waits. Once `waiter` is cancelled, it answers as if its time were up.
    pub fn call_until<O: Op>(&self, op: O, context: Context, waiter: &Arc<Waiter>) -> Result<O::Reply> {
        let reply = self.send_until(Envelope { request: op.into(), context }, waiter)?;
        Ok(O::unwrap(reply).expect("a reply has the type of its request"))
    }

    pub fn send_until(&self, mut envelope: Envelope, waiter: &Arc<Waiter>) -> Result<Reply> {
        let mut prepared = self.prepare(&mut envelope)?;
        prepared.wait = prepared.wait.map(|(wait, _)| (wait, Arc::clone(waiter)));
        self.send_prepared(envelope, prepared, None)
    }

    pub fn send(&self, mut envelope: Envelope, input: InputCheck) -> Result<Reply> {
        let prepared = self.prepare(&mut envelope)?;
        self.send_prepared(envelope, prepared, input)
    }

    fn send_prepared(&self, envelope: Envelope, prepared: Prepared, input: InputCheck) -> Result<Reply> {
        let _span = self.span(&envelope).entered();
        let result = self.send_once(&envelope);
        self.conclude(envelope, prepared, result, input)
    }

    fn send_once(&self, envelope: &Envelope) -> Result<Reply> {
        self.backend.send(std::slice::from_ref(envelope)).pop().expect("a backend answers at least one request")
    }

    /// Adds what this side knows.
    pub fn prepare(&self, envelope: &mut Envelope) -> Result<Prepared> {
        let Envelope { request, context } = envelope;
        let names_its_attempt = matches!(request, Request::CallFinish(finish) if finish.idempotency_key.is_some() && finish.attempt.is_some());
        if self.backend.resends() && request.method().access() == Access::Write && !names_its_attempt {
            // Given here, so that it stays the same through every round of evidence.
            context.request_id.get_or_insert_with(|| uuid::Uuid::now_v7().to_string());
        }
        let caller_probes = context.evidence.is_some();
        context.client.secrets = own_secrets::held_by(request);
        context.client.audience.clone_from(&self.audience);
        context.follow_reader();
        let evidence = context.evidence.get_or_insert_default();
        match request {
            Request::RunStart(start) => {
                self.end_unended_runs(&start.job)?;
                if context.client.owner.is_none() {
                    context.client.owner = Some(self.me()?);
                }
                start.lease_s = start.lease_s.or(self.holds_leases.then_some(lease::SECONDS));
                start.workspace = files::absolute_workspace(start.workspace.as_deref())?;
            }
            Request::RunPreview(op) => op.start.workspace = files::absolute_workspace(op.start.workspace.as_deref())?,
            Request::CallFinish(finish) => evidence.touched = self.touched_files(finish),
            _ => {}
        }
        if request.method().follows_policy() {
            let (rules, fallback) = (self.policy.rules()?, &context.client.policy);
            context.client.policy = if fallback.is_empty() { rules } else { Arc::new([&rules[..], fallback].concat()) };
        } else if request.method().consults_policy() {
            context.client.policy = self.policy.rules().unwrap_or_default();
        }
        if !request.method().access().only_reads() {
            context.client.actor = Some(process::actor().to_owned());
        }
        self.add_known_processes(evidence);
        Ok(Prepared { caller_probes, wait: Wait::take_from(request).map(|wait| (wait, Arc::default())) })
    }

    /// What was found out before a pause may no longer hold.
    fn renew_evidence(&self, envelope: &mut Envelope) {
        let evidence = envelope.context.evidence.get_or_insert_default();
        evidence.processes.clear();
        evidence.files.clear();
        self.add_known_processes(evidence);
    }

    fn add_known_processes(&self, evidence: &mut Evidence) {
        evidence.processes.extend(self.me.get().map(|me| (Process::clone(me), Liveness::Alive)));
        let mut last_alive = self.last_alive.lock();
        *last_alive = last_alive.take().filter(|other| self.liveness(other) == Liveness::Alive);
        evidence.processes.extend(last_alive.clone().map(|other| (other, Liveness::Alive)));
    }

    /// Looks up what every request says of this process. A short-lived one can have an idle thread do that.
    pub fn warm_up() {
        _ = process::current();
        process::actor();
        own_secrets::own();
    }

    fn me(&self) -> Result<Arc<Process>> {
        if let Some(me) = self.me.get() {
            return Ok(Arc::clone(me));
        }
        let me = Process { lock: self.locks.as_ref().and_then(process::Locks::acquire), ..process::current()? };
        Ok(Arc::clone(self.me.get_or_init(|| me.into())))
    }

    pub fn liveness(&self, process: &Process) -> Liveness {
        match (process::liveness(process), &self.locks, process.lock) {
            (Liveness::Unknown, Some(locks), Some(lock)) => locks.holder(lock),
            (known, ..) => known,
        }
    }

    /// Whether concluding this result may take long: it runs a probe, or waits.
    pub fn is_slow(envelope: &Envelope, prepared: &Prepared, result: &Result<Reply>) -> bool {
        match (result, &envelope.request) {
            _ if prepared.wait.is_some() => true,
            (Err(error), _) => error.needs.iter().any(|need| matches!(need, Need::Probe { .. })),
            (Ok(Reply::CallBegin(begun)), Request::CallBegin(begin)) => begin.wait_ms > 0 && begun.may_lapse(),
            _ => false,
        }
    }

    /// Takes a prepared request from its first result to its answer.
    pub fn conclude(
        &self,
        mut envelope: Envelope,
        prepared: Prepared,
        result: Result<Reply>,
        mut input: InputCheck,
    ) -> Result<Reply> {
        let mut result = self.settle(&mut envelope, prepared.caller_probes, result, &mut input);
        if let Some((wait, waiter)) = prepared.wait {
            result = self.wait_out(&mut envelope, prepared.caller_probes, result, wait, &waiter);
        }
        let result = result.inspect_err(|error| self.note_if_unended(&envelope.request, error));
        let followed = self.follow_erasures(&envelope.request, result.is_ok());
        let result = followed.and(result).and_then(|reply| self.follow_up(&envelope, reply));
        match &result {
            Ok(Reply::CallBegin(begun)) => tracing::debug!(verdict = begun.verdict(), key = %begun.idempotency_key()),
            Ok(_) => tracing::debug!("done"),
            Err(error) => tracing::debug!(error.type = %error.code, "refused"),
        }
        result
    }

    /// Sends the request again for as long as it needs evidence, or its hold is about to lapse.
    fn settle(
        &self,
        envelope: &mut Envelope,
        caller_probes: bool,
        mut result: Result<Reply>,
        input: &mut InputCheck,
    ) -> Result<Reply> {
        let (mut rounds, mut waiting_since) = (0, None);
        loop {
            match (&result, &envelope.request) {
                (Err(error), _) if error.code == Code::NeedsEvidence => {
                    rounds += 1;
                    if rounds > MAX_ROUNDS {
                        return Err(Error::new(
                            Code::Busy,
                            "the job kept changing while the request was being checked",
                        )
                        .hint("send it again"));
                    }
                    self.gather(envelope, &error.needs, caller_probes, input)?;
                }
                (Ok(Reply::CallBegin(begun)), Request::CallBegin(begin))
                    if begun.may_lapse()
                        && waiting_since.get_or_insert_with(Instant::now).elapsed().as_millis()
                            < begin.wait_ms.min(MAX_LAPSE_WAIT_MS).into() =>
                {
                    std::thread::sleep(LAPSE_POLL);
                }
                _ => return result,
            }
            result = self.send_once(envelope);
        }
    }

    fn gather(
        &self,
        envelope: &mut Envelope,
        needs: &[Need],
        caller_probes: bool,
        input: &mut InputCheck,
    ) -> Result<()> {
        let run_id = envelope.request.run_id().unwrap_or_default().to_owned();
        let evidence = envelope.context.evidence.get_or_insert_default();
        let mut probes = Vec::new();
        for need in needs {
            match need {
                Need::Liveness(process) if evidence.processes.iter().any(|(known, _)| known == process) => {}
                Need::Liveness(process) => {
                    let liveness = self.liveness(process);
                    if liveness == Liveness::Alive {
                        *self.last_alive.lock() = Some(process.clone());
                    }
                    evidence.processes.push((process.clone(), liveness));
                }
                Need::Input(start) => evidence.inputs.push((*start, input.as_mut().is_some_and(|check| check(start)))),
                Need::Files { workspace, paths, store, withhold } => {
                    for path in paths {
                        let (at, store_for) = (files::locate(workspace.as_deref(), path), store.then_some(&run_id));
                        evidence.files.insert(path.clone(), self.look_at(&at, store_for, withhold));
                    }
                }
                Need::Probe { .. } => probes.push(need),
            }
        }
        evidence.probes.extend(self.run_probes(&probes, caller_probes)?);
        Ok(())
    }

    /// The local part of an operation that has been committed.
    fn follow_up(&self, envelope: &Envelope, mut reply: Reply) -> Result<Reply> {
        match (&envelope.request, &mut reply) {
            (Request::RunStart(start), Reply::RunStart(started)) => {
                self.after_start(envelope, start.trace_id.clone(), started)?
            }
            (Request::CallBegin(begin), Reply::CallBegin(begun)) => self.watch_files(begin, begun),
            (Request::CallFinish(finish), Reply::CallFinish(finished)) => {
                self.watched.lock().remove(&(finish.run_id.clone(), finished.idempotency_key));
            }
            (_, Reply::RunUpdate(run)) => {
                self.runs.lock().entry(run.run_id.clone()).and_modify(|own| own.trace_id.clone_from(&run.trace_id));
            }
            (Request::RunInterrupt(interrupt), _) => _ = self.runs.lock().remove(&interrupt.run_id),
            (_, Reply::RunEnd(run)) => {
                self.runs.lock().remove(&run.run_id);
                if run.status != RunStatus::Crashed {
                    reports::or_warn(self.write_summary(&run.run_id));
                }
                if let Err(error) = self.apply_retention() {
                    tracing::warn!("old jobs were not pruned: {}", error.message);
                }
            }
            (Request::JobPrune(prune), Reply::JobPrune(pruned)) if !prune.dry_run => {
                self.home.iter().try_for_each(|home| home.forget_runs(&pruned.run_ids, true))?;
            }
            _ => {}
        }
        Ok(reply)
    }

    fn after_start(&self, envelope: &Envelope, trace_id: Option<String>, started: &mut Started) -> Result<()> {
        for file in std::mem::take(&mut started.restore) {
            if let Err(error) = self.restore(started, &file) {
                let reason = Some(format!("an output file could not be restored: {}", error.message));
                self.call(ledger_core::protocol::RunInterrupt { run_id: started.run_id.clone(), reason, state: None })?;
                return Err(error);
            }
            let what = if file.content.is_folder {
                "what was missing of the output folder"
            } else {
                "the missing output file"
            };
            started.notices.push(format!("restored {what} {}", file.path));
        }
        if envelope.context.client.owner.as_ref().is_some_and(|owner| Some(owner) == self.me.get()) {
            let lease = started
                .lease_s
                .filter(|_| self.holds_leases || self.program.is_some())
                .map(|seconds| Keeper::of_run(&self.backend, &started.run_id, seconds, self.program));
            self.runs
                .lock()
                .insert(started.run_id.clone(), OwnRun { job: started.job.clone(), trace_id, _lease: lease });
        }
        if started.previous_run_id.is_some() {
            reports::or_warn(self.write_packet(&started.job, &started.run_id));
        }
        Ok(())
    }

    /// The span of one operation.
    pub fn span(&self, envelope: &Envelope) -> tracing::Span {
        use tracing::field::Empty;
        let method: &str = envelope.request.method().into();
        let span = tracing::info_span!(
            "ledger",
            otel.name = method,
            rpc.method = method,
            job = Empty,
            run_id = Empty,
            key = Empty,
            trace_id = Empty
        );
        if span.is_disabled() {
            return span;
        }
        match &envelope.request {
            Request::RunStart(start) => _ = span.record("job", &start.job).record("trace_id", &start.trace_id),
            Request::CallFinish(finish) => _ = span.record("key", finish.idempotency_key.map(|key| key.to_string())),
            Request::CallResolve(resolve) => _ = span.record("key", &resolve.idempotency_key),
            _ => {}
        }
        if let Some(run_id) = envelope.request.run_id() {
            self.label(&span, run_id);
        }
        span
    }

    /// Fills in a span's `run_id`, `job` and `trace_id`.
    pub fn label(&self, span: &tracing::Span, run_id: &str) {
        span.record("run_id", run_id);
        if let Some(run) = self.runs.lock().get(run_id) {
            span.record("job", &run.job).record("trace_id", &run.trace_id);
        }
    }
}
