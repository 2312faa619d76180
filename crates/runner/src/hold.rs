//! `--wait`: sleeps at the hold that stopped a run, until it is worth resuming.

use std::sync::Arc;

use ledger_client::{Client, Waiter};
use ledger_core::model::{CallStatus, CallView, EventType, Key, RunStatus, RunView};
use ledger_core::protocol::{CallGet, CallQuery, CallWait, Context, EventsFollow, JobGet, Started};
use ledger_core::{Code, Result};

use ledger_console::out;

/// Watches one run, from its start.
pub struct HoldWatch {
    /// Decisions after it are news to the run.
    cursor: String,
}

/// What stopped a run.
pub struct Stop {
    run: RunView,
    /// Absent if no call's record shows the hold.
    call: Option<Key>,
}

impl Stop {
    pub fn turn(&self) -> Option<String> {
        self.run.turn.clone()
    }

    /// `None` if the run was not stopped by a hold. `was_held` says that its runner met one itself.
    pub fn find(client: &Client, started: &Started, was_held: bool) -> Result<Option<Self>> {
        let runs = client.call(JobGet { job: started.job.clone(), reveal: false, max_decisions: Some(0) })?.runs;
        let run_named = |run_id: &str| runs.iter().rfind(|run| run.run_id == run_id);
        let Some(run) = run_named(&started.run_id).filter(|run| run.status != RunStatus::Succeeded) else {
            return Ok(None);
        };
        let mut call = run.held_by;
        if call.is_none() {
            let in_doubt = CallQuery {
                job: Some(started.job.clone()),
                status: Some(CallStatus::InDoubt),
                writes: true,
                current_lineage: true,
                max_value_chars: Some(0),
                ..CallQuery::default()
            };
            let is_of_turn = |call: &CallView| run_named(&call.run_id).is_some_and(|other| other.turn == run.turn);
            call = client.call(in_doubt)?.calls.into_iter().find(is_of_turn).map(|call| call.idempotency_key);
        }
        Ok((was_held || call.is_some()).then(|| Self { run: run.clone(), call }))
    }
}

impl HoldWatch {
    pub fn start(client: &Client) -> Result<Self> {
        let now = client.call(EventsFollow { cursor: Some("now".to_owned()), ..EventsFollow::default() })?;
        Ok(Self { cursor: now.next_cursor })
    }

    /// Returns early if `waiter` is cancelled.
    pub fn wait(self, client: &Client, stop: &Stop, waiter: &Arc<Waiter>) -> Result<()> {
        let what = stop.call.map(|key| format!(" about call {}", key.short())).unwrap_or_default();
        out::say(format!("waiting for a decision{what}; the job then goes on by itself"));
        let Some(key) = stop.call else { return self.wait_for_any_decision(client, &stop.run.job, waiter) };
        let get = CallGet { idempotency_key: key.to_string(), reveal: false, max_value_chars: Some(0) };
        let call = match client.call(get) {
            Err(error) if error.code == Code::NotFound => return Ok(()),
            history => history?.call,
        };
        if matches!(call.status, CallStatus::Running | CallStatus::InDoubt | CallStatus::AwaitingApproval) {
            loop {
                let wait = CallWait { idempotency_key: key.to_string(), wait_ms: u32::MAX };
                let waited = client.call_until(wait, Context::default(), waiter)?;
                // A resume runs no probe for another job's call.
                if waited.decided || waited.ask_again && call.job == stop.run.job || waiter.is_cancelled() {
                    return Ok(());
                }
            }
        }
        if call.job != stop.run.job && !call.unproven {
            return Ok(());
        }
        // It has been decided already, or it holds although it is finished, as an unproven failure does.
        // Resuming with no decision since would only meet the same hold, again and again.
        self.wait_for_any_decision(client, &call.job, waiter)
    }

    fn wait_for_any_decision(self, client: &Client, job: &str, waiter: &Arc<Waiter>) -> Result<()> {
        let follow = EventsFollow {
            cursor: Some(self.cursor),
            types: vec![EventType::CallDecision],
            job: Some(job.to_owned()),
            limit: Some(1),
            wait_ms: u32::MAX,
        };
        client.call_until(follow, Context::default(), waiter).map(drop)
    }
}
