//! What the end of a run does with the unfinished calls of its turn.

use crate::model::{Action, Call, CallStatus, DecisionRule, Effect, Ruling, Run, RunStatus};
use crate::protocol::{IfUnfinished, RunEnd};
use crate::render::messages::Audience;
use crate::render::text::listed;
use crate::{Code, Error};

/// The decision that takes the call out of the way, if any does.
pub fn ruling(call: &Call, end: &RunEnd, run: &Run) -> Option<Ruling> {
    let succeeded = end.status == RunStatus::Succeeded;
    let (action, rule, reason) = match call.status() {
        CallStatus::Pending | CallStatus::AwaitingApproval if end.skip_owed => {
            (Action::Skip, DecisionRule::SkipOwed, "skipped: it was still owed when the run ended")
        }
        CallStatus::InDoubt if succeeded && call.effect == Effect::Read && call.run == run.no => {
            (Action::Fail, DecisionRule::Effect, "cut off, failed: it only reads, and the run went on without it")
        }
        CallStatus::InDoubt | CallStatus::Pending
            if succeeded && end.if_unfinished == IfUnfinished::SkipRepeatable && !call.effect.is_write() =>
        {
            (Action::Skip, DecisionRule::Effect, "skipped: it is safe to repeat, and the run went on without it")
        }
        _ => return None,
    };
    Some(Ruling::new(action, rule, reason))
}

/// Why the run cannot succeed, if any calls are `left`.
pub fn refusal(left: &[Call], run: &Run, audience: &Audience) -> Option<Error> {
    let hint = match (left.iter().find(|call| call.is_cut_off(Some(run.no))), left.first()?.status()) {
        (Some(call), _) => {
            format!("settle each call in doubt with `{}`", audience.resolve(&call.key, "adopt|rerun|fail|skip"))
        }
        (None, CallStatus::Running) => "finish each running call first".to_owned(),
        _ => "make each owed call, which for one behind a checkpoint takes a resume from the start (--from start); \
              or skip them all with skip_owed (--skip-owed)"
            .to_owned(),
    };
    let calls = listed(left.iter().map(|call| format!("{} {} ({})", call.tool, call.key.short(), call.status())));
    Some(
        Error::new(Code::Unreconciled, format!("the run cannot succeed while calls are unfinished: {calls}"))
            .hint(hint),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_skip_owed_takes_an_owed_write_out_of_the_way() {
        let end =
            RunEnd { status: RunStatus::Succeeded, if_unfinished: IfUnfinished::SkipRepeatable, ..RunEnd::default() };
        let action = |effect, end: &RunEnd| {
            ruling(&Call { effect, ..Call::default() }, end, &Run::default()).map(|ruling| ruling.action)
        };
        assert_eq!(action(Effect::Idempotent, &end), Some(Action::Skip));
        assert_eq!(action(Effect::Write, &end), None);
        assert_eq!(action(Effect::Write, &RunEnd { skip_owed: true, ..end }), Some(Action::Skip));
    }
}
