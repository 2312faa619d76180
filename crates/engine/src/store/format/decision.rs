use ledger_core::erasure::{ERASED, is_erased};
use ledger_core::model::*;
use serde::{Deserialize, Serialize};

/// The detail of a `call.decision` event.
#[derive(Serialize, Deserialize)]
pub struct DecisionRecord {
    idempotency_key: Key,
    tool: String,
    action: Action,
    reason: String,
    rule: DecisionRule,
    evidence: Grounds,
    /// Absent in format 1.
    decider: Option<Decider>,
    decided_by: String,
    decided_at: Time,
}

impl DecisionRecord {
    pub fn of_event(event: &Event) -> ledger_core::Result<Decision> {
        event.detail::<Self>().map(Decision::from)
    }
}

impl From<Decision> for DecisionRecord {
    fn from(decision: Decision) -> Self {
        let Decision { idempotency_key, tool, action, reason, rule, evidence, decider, decided_by, decided_at } =
            decision;
        Self { idempotency_key, tool, action, reason, rule, evidence, decider: Some(decider), decided_by, decided_at }
    }
}

impl From<DecisionRecord> for Decision {
    fn from(record: DecisionRecord) -> Self {
        let DecisionRecord { idempotency_key, tool, action, reason, rule, evidence, decider, decided_by, decided_at } =
            record;
        let reason = if is_erased(&reason) { ERASED.to_owned() } else { reason };
        let decider = decider.unwrap_or(if rule == DecisionRule::Resolve { Decider::Person } else { Decider::Rule });
        Self { idempotency_key, tool, action, reason, rule, evidence, decider, decided_by, decided_at }
    }
}
