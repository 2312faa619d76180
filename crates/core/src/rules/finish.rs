//! What a finish does to its call.

use crate::model::{Action, Call, CallStatus, DecisionRule, DoubtCause, Ending, Judgement, Mark, Proof, Ruling, RunNo};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Consequence {
    /// This attempt has already said as much.
    Nothing,
    /// It came in time, and is the call's outcome.
    Outcome,
    /// Late: it is kept as an event and settles nothing.
    Kept,
    /// A late success, which counts once the attempt now running has ended.
    Deferred,
    /// Late, and it settles the call.
    Settles(Action),
}

pub struct Report {
    pub attempt: u32,
    pub judgement: Judgement,
    /// What this attempt reported before.
    pub earlier: Option<Ending>,
    pub live_run: Option<RunNo>,
    /// The command of the call's latest attempt is alive.
    pub command_alive: bool,
}

pub fn consequence(call: &Call, report: &Report) -> Consequence {
    let certainty = |ending| match ending {
        Ending::InDoubt => 1,
        Ending::Failed => 2,
        Ending::Succeeded => 3,
    };
    let latest = report.attempt == call.attempt;
    let executing = call.status() == CallStatus::Running && !call.is_cut_off(report.live_run);
    let ending = Ending::from(report.judgement);
    match ending {
        _ if report.earlier.map(certainty) >= Some(certainty(ending)) => Consequence::Nothing,
        _ if latest && executing => Consequence::Outcome,
        Ending::Succeeded if call.status() == CallStatus::Succeeded => Consequence::Kept,
        Ending::Succeeded if !latest && (executing || report.command_alive) => Consequence::Deferred,
        Ending::Succeeded => Consequence::Settles(Action::Adopt),
        Ending::Failed if report.judgement == Judgement::Failed(Proof::Unproven) => Consequence::Kept,
        Ending::Failed if latest && !call.status().is_finished() => Consequence::Settles(Action::Fail),
        Ending::Failed | Ending::InDoubt => Consequence::Kept,
    }
}

/// What a run knows of a call once its caller has the outcome.
///
/// A caller that knows of a stop, as of its own server in the background, needs no hold or warning to learn of it.
pub fn marks_of_delivery(call: &Call) -> &'static [Mark] {
    match call.state.doubt() {
        Some(doubt) if doubt.cause == DoubtCause::Stopped => &[Mark::ToldOfStop, Mark::Warned],
        _ if call.status().is_finished() => &[Mark::Seen],
        _ => &[],
    }
}

pub fn late_ruling(action: Action) -> Ruling {
    let reason = match action {
        Action::Adopt => "cut off, adopted: it went on to report success",
        _ => "cut off, failed: it went on to report failure",
    };
    Ruling::new(action, DecisionRule::LateFinish, reason)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CallState, Doubt};

    #[test]
    fn a_late_error_lifts_a_doubt_only_if_it_is_proof() {
        let call = Call { attempt: 2, state: CallState::InDoubt(Doubt::default()), ..Call::default() };
        for (attempt, judgement, expected) in [
            (2, Judgement::Failed(Proof::Declined), Consequence::Settles(Action::Fail)),
            (2, Judgement::Failed(Proof::Unproven), Consequence::Kept),
            (1, Judgement::Failed(Proof::Declined), Consequence::Kept),
            (1, Judgement::Succeeded, Consequence::Settles(Action::Adopt)),
        ] {
            let report = Report { attempt, judgement, earlier: None, live_run: None, command_alive: false };
            assert_eq!(consequence(&call, &report), expected, "{attempt} {judgement:?}");
        }
    }
}
