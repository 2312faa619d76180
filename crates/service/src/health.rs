//! `/healthz`: whether this node could record a call now. Callers' own writes answer that where they can.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use ledger_core::protocol::{Access, Begun, Reply};
use ledger_core::{Code, Error, Result};
use ledger_engine::database::Engine;
use parking_lot::Mutex;
use serde_json::json;

use super::Shared;
use super::dispatch::{Lane, off_thread};
use super::problem::{self, HttpResult};

/// For so long a finding stands, so that no flood of polls can keep the writer busy.
const FRESH: Duration = Duration::from_secs(1);
/// An idle node that is polled syncs a write so often.
const SYNC_INTERVAL: Duration = Duration::from_secs(30);
/// A trial may find room or rights that a call does not, so for so long only a call clears such a failure.
const REFUSAL_STANDS: Duration = Duration::from_secs(5);
const ANSWER_LIMIT: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
enum Step {
    /// With the code of the failure, if there is one.
    Answer(Option<Code>),
    Try {
        synced: bool,
    },
}

#[derive(Default)]
struct Findings {
    /// When a write was last synced, unless one has failed since.
    synced: Option<Instant>,
    /// When a call was last refused for want of room or rights, unless one has been recorded since.
    refused: Option<(Instant, Code)>,
    /// The outcome of the latest trial or recorded call, unless a write has failed since.
    latest: Option<(Instant, Option<Code>)>,
}

impl Findings {
    fn next_step(&self, now: Instant, writes_wait: bool) -> Step {
        match (self.refused, self.latest) {
            (Some((at, code)), _) if now - at < REFUSAL_STANDS => Step::Answer(Some(code)),
            (_, Some((at, failure))) if now - at < FRESH => Step::Answer(failure),
            // Writes that wait while none is recorded may be stuck in their commits.
            _ => Step::Try { synced: writes_wait || self.synced.is_none_or(|at| now - at >= SYNC_INTERVAL) },
        }
    }

    fn note_call(&mut self, now: Instant) {
        *self = Self { synced: Some(now), refused: None, latest: Some((now, None)) };
    }

    fn note_error(&mut self, now: Instant, code: Code) {
        match code {
            Code::DiskFull | Code::ReadOnly => *self = Self { refused: Some((now, code)), ..Self::default() },
            // These may concern only that request or its job, so a trial decides.
            Code::Unavailable | Code::Io | Code::Damaged | Code::NewerFormat => {
                (self.synced, self.latest) = (None, None)
            }
            _ => {}
        }
    }

    fn note_trial(&mut self, now: Instant, synced: bool, failure: Option<Code>) {
        self.latest = Some((now, failure));
        self.synced = if synced { Some(now) } else { self.synced }.filter(|_| failure.is_none());
    }
}

pub struct Health {
    engine: Arc<Engine>,
    findings: Arc<Mutex<Findings>>,
    /// One trial at a time, however long it is stuck.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Health {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self { engine: Arc::clone(engine), findings: Arc::default(), turn: Arc::default() }
    }

    /// Takes note of how a caller's write ended. Many succeed with nothing to write, and show nothing.
    pub fn note(&self, result: &Result<Reply>) {
        let now = Instant::now();
        match result {
            Ok(Reply::CallFinish(_)) => self.findings.lock().note_call(now),
            Ok(Reply::CallBegin(begun)) if matches!(**begun, Begun::Execute(_)) => self.findings.lock().note_call(now),
            Ok(_) => {}
            Err(error) => self.findings.lock().note_error(now, error.code),
        }
    }

    /// The code with which a write would fail.
    async fn failure(&self, writes_wait: bool) -> Option<Code> {
        let next_step = || self.findings.lock().next_step(Instant::now(), writes_wait);
        if let Step::Answer(failure) = next_step() {
            return failure;
        }
        let turn = Arc::clone(&self.turn).lock_owned().await;
        let synced = match next_step() {
            Step::Answer(failure) => return failure,
            Step::Try { synced } => synced,
        };
        let (engine, findings) = (Arc::clone(&self.engine), Arc::clone(&self.findings));
        let trial =
            off_thread(move || {
                let _turn = turn;
                let result = engine.transact(Access::Write, |mut store| {
                    if synced { store.write_and_remove() } else { store.write_nothing() }
                });
                findings.lock().note_trial(Instant::now(), synced, result.as_ref().err().map(|error| error.code));
                result.inspect_err(problem::log)
            });
        trial.await.err().map(|error| error.code)
    }
}

pub async fn show(State(service): Shared) -> HttpResult {
    let check = async {
        service.gate.reach_store().await?;
        match service.health.failure(service.dispatcher.depth(Lane::Write) > 0).await {
            // The caller is not known, so the cause goes only to the log.
            Some(code) => Err(cannot_write(&format!("a write failed as {code}"))),
            None => Ok(()),
        }
    };
    let late = |_| Err(cannot_write(&format!("no answer in {} s", ANSWER_LIMIT.as_secs())));
    tokio::time::timeout(ANSWER_LIMIT, check).await.unwrap_or_else(late)?;
    Ok(problem::json(&json!({ "status": "ok" })))
}

fn cannot_write(why: &str) -> Error {
    Error::new(Code::Unavailable, format!("the service cannot write to its database ({why})")).hint("see its log")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_of_a_sound_node_sync_once_an_interval_and_never_beside_calls() {
        let (start, mut findings, mut trials) = (Instant::now(), Findings::default(), Vec::new());
        for tenths in 0..1200 {
            let now = start + Duration::from_millis(tenths * 100);
            if tenths >= 600 && tenths % 5 == 0 {
                findings.note_call(now);
            }
            if let Step::Try { synced } = findings.next_step(now, false) {
                findings.note_trial(now, synced, None);
                trials.push(synced);
            }
        }
        assert_eq!((trials.len(), trials.iter().filter(|&&synced| synced).count()), (60, 2));
    }

    #[test]
    fn only_a_synced_write_clears_a_failure() {
        let (now, mut findings) = (Instant::now(), Findings::default());
        findings.note_call(now);
        findings.note_error(now, Code::Busy);
        assert_eq!(findings.next_step(now, true), Step::Answer(None));
        assert_eq!(findings.next_step(now + FRESH, true), Step::Try { synced: true });

        findings.note_error(now, Code::Io);
        assert_eq!(findings.next_step(now, false), Step::Try { synced: true });
        findings.note_trial(now, true, Some(Code::Io));
        assert_eq!(findings.next_step(now, false), Step::Answer(Some(Code::Io)));
        assert_eq!(findings.next_step(now + FRESH, false), Step::Try { synced: true });

        findings.note_error(now, Code::DiskFull);
        findings.note_trial(now, true, None);
        assert_eq!(findings.next_step(now + FRESH, false), Step::Answer(Some(Code::DiskFull)));
        findings.note_error(now, Code::DiskFull);
        assert_eq!(findings.next_step(now + REFUSAL_STANDS, false), Step::Try { synced: true });
        findings.note_call(now);
        assert_eq!(findings.next_step(now, false), Step::Answer(None));
    }
}
