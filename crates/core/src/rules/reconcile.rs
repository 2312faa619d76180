//! What becomes of a call that was cut off.

use crate::model::{
    Action, Call, Decider, Decision, DecisionRule, DoubtCause, Effect, Mark, Memory, ProbeAnswer, Ruling, Time,
};
use crate::policy::Terms;

pub const DEFAULT_SETTLE_S: f64 = 10.0;
const MAX_CUT_OFFS: u32 = 3;

/// A probe's answer, and when it was asked.
#[derive(Debug, Clone, Copy)]
pub struct Probed {
    pub answer: ProbeAnswer,
    pub asked_at: Time,
}

pub fn still_running(pid: u32) -> Ruling {
    let mut ruling = Ruling::new(
        Action::Wait,
        DecisionRule::Process,
        format!("its run ended, but its command is still running as process {pid}"),
    );
    ruling.grounds.pid = Some(pid);
    ruling
}

/// For a call whose command is not alive. `cause` says what happened to it, such as "cut off".
/// `probed` is present exactly when the terms name a probe.
pub fn cut_off(call: &Call, terms: &Terms, probed: Option<Probed>, cause: &str) -> Ruling {
    let rule = |action, rule, why: &str| Ruling::new(action, rule, format!("{cause}, {why}"));
    let doubt = call.state.doubt().unwrap_or_default();
    let effect = call.effect.max(terms.effect.unwrap_or(Effect::Read));
    let settle_s = terms.settle_s.unwrap_or(DEFAULT_SETTLE_S);
    let settles_at = (settle_s > 0.0).then(|| doubt.since.plus_seconds(settle_s));
    let mut ruling = match (probed, terms.on_interrupt) {
        (Some(Probed { answer: ProbeAnswer::Yes, .. }), _) => {
            rule(Action::Adopt, DecisionRule::Probe, "adopted: the probe says that it happened")
        }
        _ if doubt.cause == DoubtCause::ErasedReceipt && effect.is_write() => Ruling::new(
            Action::Hold,
            DecisionRule::Erased,
            "it happened, but its receipt was erased: adopt it with the result to go on with",
        ),
        (Some(Probed { answer: ProbeAnswer::No, asked_at }), _) if Some(asked_at) < settles_at => {
            let mut early = rule(
                Action::Hold,
                DecisionRule::Probe,
                "held: the probe finds nothing, but the request may still be on its way",
            );
            early.grounds.settles_at = settles_at;
            early
        }
        (Some(Probed { answer: ProbeAnswer::No, .. }), _) => {
            rule(Action::Rerun, DecisionRule::Probe, "re-run: the probe says that it did not happen")
        }
        (Some(_), _) => rule(Action::Hold, DecisionRule::Probe, "held: the probe cannot tell whether it happened"),
        _ if call.cut_offs >= MAX_CUT_OFFS => {
            let why = format!("held: that has happened {} times, so it may be what kills the harness", call.cut_offs);
            rule(Action::Hold, DecisionRule::CutOffs, &why)
        }
        (None, Some(choice)) => {
            let action = Action::from(choice);
            rule(action, DecisionRule::OnInterrupt, &format!("{}: the policy's on_interrupt says so", done(action)))
        }
        _ if effect == Effect::Read => rule(Action::Rerun, DecisionRule::Effect, "re-run: it only reads"),
        _ if effect == Effect::Idempotent => rule(Action::Rerun, DecisionRule::Effect, "re-run: it is safe to repeat"),
        _ => rule(Action::Hold, DecisionRule::Effect, "held: it is a write that may have happened"),
    };
    ruling.grounds.probe = probed.map(|probed| probed.answer);
    ruling
}

pub fn redo() -> Ruling {
    Ruling::new(Action::Rerun, DecisionRule::Workspace, "re-run: the workspace changed, and the job has made no writes")
}

/// What happened to a call, as the start of a decision's reason.
pub fn cause(doubt: DoubtCause) -> &'static str {
    match doubt {
        DoubtCause::CutOff => "cut off",
        DoubtCause::Stopped => "stopped before its end",
        DoubtCause::Inconclusive => "ended without a clear answer",
        DoubtCause::Unproven => "failed with an error that proves nothing",
        DoubtCause::UnusableReceipt => "its receipt cannot be used",
        DoubtCause::ErasedReceipt => "its receipt was erased",
    }
}

/// With a person at hand, a stopped command that only the default rule holds runs if it is asked for twice.
pub fn yields_to_insistence(call: &Call, held_by: &Decision) -> bool {
    call.state.doubt().is_some_and(|doubt| doubt.cause == DoubtCause::Stopped)
        && !call.is_unique()
        && held_by.action == Action::Hold
        && matches!(held_by.rule, DecisionRule::Effect | DecisionRule::CutOffs)
}

/// The decision for such a call, once its caller has been told that it was stopped.
pub fn insisted(call: &Call, memory: &Memory) -> Option<Ruling> {
    let reason = "re-run: the model was told that it had been stopped, and asked for it again";
    let ruling = Ruling::new(Action::Rerun, DecisionRule::AskedAgain, reason).by(Decider::Model);
    call.marks.has(Mark::ToldOfStop, memory).then_some(ruling)
}

fn done(action: Action) -> &'static str {
    match action {
        Action::Rerun => "re-run",
        Action::Fail => "failed",
        Action::Skip => "skipped",
        _ => "held",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::OnInterrupt;

    #[test]
    fn the_first_row_that_fits_decides() {
        use {Action::*, Effect::*, ProbeAnswer::*};
        for (effect, cut_offs, on_interrupt, probe, expected) in [
            (Once, 3, Some(OnInterrupt::Skip), Some((Yes, 0)), Adopt),
            (Once, 3, None, Some((No, 10_000)), Rerun),
            (Read, 1, None, Some((No, 9_999)), Hold),
            (Read, 1, Some(OnInterrupt::Rerun), Some((CannotTell, 99_000)), Hold),
            (Read, 3, Some(OnInterrupt::Rerun), None, Hold),
            (Read, 2, Some(OnInterrupt::Fail), None, Fail),
            (Write, 1, Some(OnInterrupt::Rerun), None, Rerun),
            (Idempotent, 2, None, None, Rerun),
            (Write, 1, None, None, Hold),
        ] {
            let call = Call { effect, cut_offs, ..Call::default() };
            let probed = probe.map(|(answer, at)| Probed { answer, asked_at: Time(at) });
            let ruling = cut_off(&call, &Terms { on_interrupt, ..Terms::default() }, probed, "cut off");
            assert_eq!(ruling.action, expected, "{effect} {cut_offs} {on_interrupt:?} {probe:?}");
        }
    }
}
