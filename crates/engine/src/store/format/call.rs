use ledger_core::model::*;
use ledger_core::policy::Glob;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::store::json_text;

/// One row of `tool_calls`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRecord {
    pub seq: CallNo,
    pub key: Key,
    pub run_id: String,
    pub run: RunNo,
    pub tool: String,
    pub status: CallStatus,
    pub effect: Effect,
    pub attempt: u32,
    pub occurrence: u32,
    pub call_id: Option<String>,
    pub started_at: Time,
    pub finished_at: Option<Time>,
    pub args_event: EventNo,
    pub begin_event: EventNo,
    pub outcome_event: Option<EventNo>,
    pub last_event: EventNo,
    pub facts: SealedCallFields,
    pub fingerprint: ShortDigest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<CallNo>,
    pub notes: UnsealedCallFields,
}

/// The column `facts`. Like the other columns, it changes only together with an event.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SealedCallFields {
    #[serde(skip_serializing_if = "is_default")]
    caller_key: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    program: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    exec: bool,
    #[serde(skip_serializing_if = "is_default")]
    caller_probe: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    caller_on_interrupt: Option<OnInterrupt>,
    #[serde(skip_serializing_if = "is_default")]
    receipt_erased: bool,
    #[serde(skip_serializing_if = "is_default")]
    decision: Option<EventNo>,
    #[serde(skip_serializing_if = "is_default")]
    cut_offs: u32,
    #[serde(skip_serializing_if = "is_default")]
    cut_off_at: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    late_success: Option<EventNo>,
    #[serde(skip_serializing_if = "is_default")]
    approved: Option<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    denied: bool,
    #[serde(skip_serializing_if = "is_default")]
    diverged: Option<Divergence>,
    #[serde(skip_serializing_if = "is_default")]
    loose_fields: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    external_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    cost_micros: i64,
    #[serde(skip_serializing_if = "is_default")]
    unproven: bool,
    #[serde(skip_serializing_if = "is_default")]
    doubt: DoubtCause,
    #[serde(skip_serializing_if = "is_default")]
    released: bool,
    #[serde(skip_serializing_if = "is_default")]
    set_aside: bool,
    #[serde(skip_serializing_if = "is_default")]
    no_effect: Vec<Glob>,
    #[serde(skip_serializing_if = "is_default")]
    downstream_generation: u32,
    #[serde(skip_serializing_if = "is_default")]
    downstream_may_be_used: bool,
    #[serde(skip_serializing_if = "is_default")]
    downstream_spent: bool,
    #[serde(skip_serializing_if = "is_default")]
    downstream_base: Option<Key>,
    #[serde(skip_serializing_if = "is_default")]
    expires_at: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    disclosure: Option<EventNo>,
    #[serde(skip_serializing_if = "is_default")]
    gone_since: Option<RunNo>,
    #[serde(skip_serializing_if = "is_default")]
    caller_require: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    inner_programs: Vec<ShortDigest>,
    #[serde(skip_serializing_if = "is_default")]
    always: bool,
}

/// The column `notes`: working state, which changes without an event.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UnsealedCallFields {
    marks: Marks,
    #[serde(skip_serializing_if = "is_default")]
    retry_due: bool,
    #[serde(skip_serializing_if = "is_default")]
    retry_offered: bool,
    #[serde(skip_serializing_if = "is_default")]
    retry_ordered: bool,
    #[serde(skip_serializing_if = "is_default")]
    processes: Vec<Process>,
    #[serde(skip_serializing_if = "is_default")]
    lease_until: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    input: Option<Input>,
    #[serde(skip_serializing_if = "is_default")]
    loosely_asked_as: Option<ShortDigest>,
    /// Each failure's event, whether it is unproven, and its parent.
    #[serde(skip_serializing_if = "is_default")]
    history: Vec<(EventNo, bool, Option<CallNo>)>,
    /// Entries of run, epoch and the latest of those events that it had.
    #[serde(skip_serializing_if = "is_default")]
    history_seen: Vec<(RunNo, u32, EventNo)>,
}

impl CallRecord {
    /// What the call's latest event commits to, so that an edit of the row shows.
    pub fn seal(&self) -> ShortDigest {
        let columns = (
            (self.seq, self.key, &self.run_id, self.run, &self.tool, self.status, self.effect),
            (self.attempt, self.occurrence, &self.call_id, self.started_at.0, self.finished_at.map(|at| at.0)),
            (self.args_event, self.begin_event, self.outcome_event, self.last_event, &self.facts),
        );
        Digest::of(json_text(&columns)).shortened()
    }

    pub fn is_unproven(&self) -> bool {
        self.facts.unproven
    }

    fn state(&self) -> CallState {
        let Self { facts, notes, .. } = self;
        let settled = Settled {
            at: self.finished_at.unwrap_or(self.started_at),
            outcome: self.outcome_event.unwrap_or_default(),
        };
        let (approved, late_success) = (facts.approved, facts.late_success);
        match self.status {
            CallStatus::Running => CallState::Running { lease_until: notes.lease_until, late_success },
            CallStatus::InDoubt => CallState::InDoubt(Doubt {
                since: facts.cut_off_at.unwrap_or(self.started_at),
                cause: if facts.receipt_erased { DoubtCause::ErasedReceipt } else { facts.doubt },
                reported: self.outcome_event,
                late_success,
            }),
            CallStatus::Pending => CallState::Pending { approved, released: facts.released },
            CallStatus::AwaitingApproval => {
                CallState::AwaitingApproval { approved, diverged: facts.diverged.clone(), expires_at: facts.expires_at }
            }
            CallStatus::Succeeded => CallState::Succeeded(settled),
            CallStatus::Skipped if facts.set_aside => CallState::SetAside { settled, approved },
            CallStatus::Skipped => CallState::Skipped(settled),
            CallStatus::Failed => {
                let kind = match (facts.denied, facts.unproven) {
                    (true, _) => FailureKind::Denied,
                    (_, true) => FailureKind::Unproven,
                    _ => FailureKind::Proven,
                };
                let retry = match (notes.retry_ordered, notes.retry_due, notes.retry_offered) {
                    (true, ..) => Retry::Ordered,
                    (_, true, _) => Retry::Due,
                    (.., true) => Retry::Lapsed,
                    _ => Retry::No,
                };
                CallState::Failed(settled, kind, retry)
            }
        }
    }
}

impl From<CallRecord> for Call {
    fn from(record: CallRecord) -> Self {
        let state = record.state();
        let CallRecord { facts, notes, .. } = record;
        Self {
            seq: record.seq,
            key: record.key,
            tool: record.tool,
            effect: record.effect,
            fingerprint: record.fingerprint,
            occurrence: record.occurrence,
            caller_key: facts.caller_key,
            program: facts.program,
            inner_programs: facts.inner_programs,
            always: facts.always,
            exec: facts.exec,
            parent: record.parent,
            state,
            attempt: record.attempt,
            run: record.run,
            run_id: record.run_id,
            call_id: record.call_id,
            started_at: record.started_at,
            args_event: record.args_event,
            begin_event: record.begin_event,
            disclosure: facts.disclosure,
            processes: notes.processes,
            input: notes.input,
            caller_probe: facts.caller_probe,
            caller_on_interrupt: facts.caller_on_interrupt,
            no_effect: facts.no_effect,
            caller_require: facts.caller_require,
            last_event: record.last_event,
            decision: facts.decision,
            cut_offs: facts.cut_offs,
            downstream: Downstream {
                base: facts.downstream_base,
                generation: facts.downstream_generation,
                // Format 1 says only that the call was cut off.
                may_be_used: facts.downstream_may_be_used || facts.cut_offs > 0 && facts.downstream_generation == 0,
                spent: facts.downstream_spent,
            },
            history: History {
                failures: notes
                    .history
                    .into_iter()
                    .map(|(outcome, unproven, parent)| PastFailure { outcome, unproven, parent })
                    .collect(),
                seen: notes
                    .history_seen
                    .into_iter()
                    .map(|(run, epoch, event)| (Position { run, epoch }, event))
                    .collect(),
            },
            marks: notes.marks,
            loose_fields: facts.loose_fields,
            loosely_asked_as: notes.loosely_asked_as,
            gone_since: facts.gone_since,
            external_id: facts.external_id,
            cost_micros: facts.cost_micros,
            stored_as: Some((record.status, record.effect)),
        }
    }
}

impl From<&Call> for CallRecord {
    fn from(call: &Call) -> Self {
        let (state, doubt) = (&call.state, call.state.doubt());
        let facts = SealedCallFields {
            caller_key: call.caller_key.clone(),
            program: call.program.clone(),
            exec: call.exec,
            caller_probe: call.caller_probe.clone(),
            caller_on_interrupt: call.caller_on_interrupt,
            receipt_erased: doubt.is_some_and(|doubt| doubt.cause == DoubtCause::ErasedReceipt),
            decision: call.decision,
            cut_offs: call.cut_offs,
            cut_off_at: doubt.map(|doubt| doubt.since),
            late_success: state.late_success(),
            approved: state.approved(),
            denied: state.is_denied(),
            diverged: state.diverged().cloned(),
            loose_fields: call.loose_fields.clone(),
            external_id: call.external_id.clone(),
            cost_micros: call.cost_micros,
            unproven: state.is_unproven(),
            doubt: doubt.unwrap_or_default().cause,
            released: matches!(state, CallState::Pending { released: true, .. }),
            set_aside: matches!(state, CallState::SetAside { .. }),
            no_effect: call.no_effect.clone(),
            caller_require: call.caller_require.clone(),
            downstream_generation: call.downstream.generation,
            downstream_may_be_used: call.downstream.may_be_used,
            downstream_spent: call.downstream.spent,
            downstream_base: call.downstream.base,
            expires_at: state.approval_expires_at(),
            disclosure: call.disclosure,
            gone_since: call.gone_since,
            inner_programs: call.inner_programs.clone(),
            always: call.always,
        };
        Self {
            seq: call.seq,
            key: call.key,
            run_id: call.run_id.clone(),
            run: call.run,
            tool: call.tool.clone(),
            status: state.status(),
            effect: call.effect,
            attempt: call.attempt,
            occurrence: call.occurrence,
            call_id: call.call_id.clone(),
            started_at: call.started_at,
            finished_at: state.settled().map(|settled| settled.at),
            args_event: call.args_event,
            begin_event: call.begin_event,
            outcome_event: state.outcome_event(),
            last_event: call.last_event,
            facts,
            fingerprint: call.fingerprint,
            parent: call.parent,
            notes: call.into(),
        }
    }
}

impl From<&Call> for UnsealedCallFields {
    fn from(call: &Call) -> Self {
        let retry = call.state.retry();
        Self {
            marks: call.marks.clone(),
            retry_due: retry >= Retry::Due,
            retry_offered: retry >= Retry::Lapsed,
            retry_ordered: retry == Retry::Ordered,
            processes: call.processes.clone(),
            lease_until: call.state.lease_until(),
            input: call.input,
            loosely_asked_as: call.loosely_asked_as,
            history: call
                .history
                .failures
                .iter()
                .map(|failure| (failure.outcome, failure.unproven, failure.parent))
                .collect(),
            history_seen: call.history.seen.iter().map(|&(at, event)| (at.run, at.epoch, event)).collect(),
        }
    }
}
