//! A call as it stood after some of its events, for a report that is made again.

use serde::Deserialize;

use super::transition::{Change, Moment, transition};
use crate::Result;
use crate::model::*;

#[derive(Deserialize)]
struct HoldDetail {
    diverged: Option<Divergence>,
}

#[derive(Deserialize)]
struct DecisionDetail {
    action: Action,
    rule: DecisionRule,
}

/// `events` are the call's first ones, oldest first. `run_id` is left for the caller to look up.
pub fn rewound(call: &Call, events: &[Event]) -> Result<Call> {
    let mut then = Call {
        state: CallState::default(),
        attempt: 0,
        decision: None,
        disclosure: None,
        processes: Vec::new(),
        ..call.clone()
    };
    let mut last_report = EventNo::NONE;
    for event in events {
        then.last_event = event.seq;
        if matches!(event.kind, EventType::CallBegin | EventType::CallHold) {
            (then.run, then.args_event, then.begin_event) = (event.run, event.seq, event.seq);
        }
        let change = match event.kind {
            EventType::CallBegin => Change::Begin { lease_until: None },
            EventType::CallHold => {
                Change::AwaitApproval { diverged: event.detail::<HoldDetail>()?.diverged, expires_at: None }
            }
            EventType::CallFinish => {
                last_report = event.seq;
                finish(&event.detail()?)
            }
            EventType::CallDecision => {
                then.decision = Some(event.seq);
                let outcome = if event.payload.is_some() { event.seq } else { last_report };
                let DecisionDetail { action, rule } = event.detail()?;
                match action {
                    Action::Approve | Action::Deny if rule == DecisionRule::Prompt => Change::Note,
                    Action::Hold if then.state.is_unproven() => Change::Doubt(DoubtCause::Unproven),
                    Action::Hold if then.status() == CallStatus::Running => Change::Doubt(DoubtCause::CutOff),
                    action => Change::Decide { action, outcome, approved: None },
                }
            }
            _ => continue,
        };
        transition(&mut then, change, &Moment { event: event.seq, now: event.at, memory: &Memory::default() });
    }
    if then.status() != CallStatus::Succeeded {
        then.external_id = None;
    }
    Ok(Call { marks: call.marks.clone(), downstream: call.downstream, ..then })
}

fn finish(detail: &FinishDetail) -> Change {
    match detail.status {
        _ if detail.late => Change::LateReport,
        Ending::Succeeded => Change::Finish(Judgement::Succeeded),
        Ending::Failed if detail.unproven => Change::Finish(Judgement::Failed(Proof::Unproven)),
        Ending::Failed => Change::Finish(Judgement::Failed(Proof::Ordinary)),
        Ending::InDoubt => Change::Finish(Judgement::InDoubt(DoubtCause::Inconclusive)),
    }
}
