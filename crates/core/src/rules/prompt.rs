//! An approval that the caller gets at a prompt of its own.
//!
//! The attempt is on record before the person is asked. Nobody tells the ledger of a "yes" until the tool has
//! ended, so a crash in between must leave the call in doubt, and not awaiting approval.

use crate::model::{Action, Decider, Decision, DecisionRule, Ruling};
use crate::policy::ApprovalCause;
use crate::render::mask;
use crate::render::text::one_line;

pub fn ask(cause: &ApprovalCause) -> Ruling {
    let condition = if cause.condition.is_empty() { String::new() } else { format!(" ({})", cause.condition) };
    let why = one_line(&mask::text(&format!("the rule for {}{condition}", cause.rule)), 400);
    Ruling::new(Action::Proceed, DecisionRule::Prompt, format!("put to a person at the prompt, as {why} requires"))
}

/// Whether a call's current decision is a question about that attempt.
pub fn is_open(decision: &Decision, attempt: u32) -> bool {
    (decision.rule, decision.action) == (DecisionRule::Prompt, Action::Proceed)
        && decision.evidence.attempt + 1 == attempt
}

/// A "no" is about this attempt only: the person is at hand, and is asked again.
pub fn answer(approved: bool) -> Ruling {
    let (action, reason) =
        if approved { (Action::Approve, "approved at the prompt") } else { (Action::Deny, "refused at the prompt") };
    Ruling::new(action, DecisionRule::Prompt, reason).by(Decider::Person)
}
