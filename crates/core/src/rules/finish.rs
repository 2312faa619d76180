//! What a finish does to its call.

use crate::model::{Action, Call, CallStatus, Effect, Ending, Ruling, RunNo};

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
    pub ending: Ending,
    /// What this attempt reported before.
    pub earlier: Option<Ending>,
    pub live_run: Option<RunNo>,
    /// The command of the call's latest attempt is alive.
    pub command_alive: bool,
}

/// A `once` command that exits non-zero may have done half of its work.
pub fn ending(call: &Call, reported: Ending, never_started: bool) -> Ending {
    let partial = call.effect == Effect::Once && call.facts.program.is_some() && !never_started;
    if reported == Ending::Failed && partial { Ending::InDoubt } else { reported }
}

pub fn consequence(call: &Call, report: &Report) -> Consequence {
    let certainty = |ending| match ending {
        Ending::InDoubt => 1,
        Ending::Failed => 2,
        Ending::Succeeded => 3,
    };
    let latest = report.attempt == call.attempt;
    let executing = call.status == CallStatus::Running && !call.is_cut_off(report.live_run);
    match report.ending {
        _ if report.earlier.map(certainty) >= Some(certainty(report.ending)) => Consequence::Nothing,
        _ if latest && executing => Consequence::Outcome,
        Ending::Succeeded if call.status == CallStatus::Succeeded => Consequence::Kept,
        Ending::Succeeded if !latest && (executing || report.command_alive) => Consequence::Deferred,
        Ending::Succeeded => Consequence::Settles(Action::Adopt),
        Ending::Failed if latest && !call.status.is_finished() => Consequence::Settles(Action::Fail),
        Ending::Failed | Ending::InDoubt => Consequence::Kept,
    }
}

pub fn late_ruling(action: Action) -> Ruling {
    let reason = match action {
        Action::Adopt => "cut off, adopted: it went on to report success",
        _ => "cut off, failed: it went on to report failure",
    };
    Ruling::new(action, "late_finish", reason)
}
