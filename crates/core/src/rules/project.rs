//! How a write of one conversation bears on a new write in another conversation of the same project.

use crate::identity;
use crate::json::tokens::{as_text, member};
use crate::model::{CallStatus, CallView, DoubtCause, Effect};
use crate::policy::Terms;
use crate::policy::shell::Command;
use crate::render::mask;

/// What a write is compared by, under any harness's name for its tool.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Family {
    Program(String),
    Tool(String),
}

impl Family {
    pub fn is_shell(&self) -> bool {
        matches!(self, Self::Program(_))
    }
}

pub fn family(tool: &str, args: &str) -> Family {
    match Command::of_call(tool, args, false) {
        Some(command) => Family::Program(command.program().to_owned()),
        None => Family::Tool(tool.replace("__", "_")),
    }
}

/// For two calls of one family. The other's arguments are masked, so it is still the same after a token was rotated.
pub fn is_same(args: &str, other: &str, family: &Family, terms: &Terms) -> bool {
    let fits = |name: &str| {
        member(other, name).zip(member(args, name)).is_some_and(|(shown, exact)| mask::may_stand_for(shown, exact))
    };
    let is_only_masked = |field: &String| fits(field) || field.split(['.', '[']).next().is_some_and(fits);
    // Harnesses give a shell's folder different names.
    let folder = |args| member(args, "cwd").or(member(args, "dir_path")).and_then(as_text).filter(|name| name != ".");
    identity::differences(other, args, terms).iter().all(is_only_masked)
        || family.is_shell() && fits("command") && folder(args) == folder(other)
}

/// What the other call means for the new write. The first is the weightiest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    /// The same call may have acted: the write is held until that is settled.
    Hold,
    /// A `once` call of the family may have acted.
    HoldFamily,
    /// The same call was in doubt, and has turned out to have happened.
    Receipt,
    /// The same command was stopped. The write is denied once, and then takes its place.
    DenyOnce,
    /// The write may be that call in other words.
    Warn,
    /// The same call is owed. The write takes its place, or both would be made.
    TakeOver,
}

/// A call that is `running` here has outlived its run. One that a live conversation runs is that one's own affair.
pub fn guard(other: &CallView, is_same: bool, terms: &Terms) -> Option<Guard> {
    let may_have_acted = matches!(other.status, CallStatus::InDoubt | CallStatus::Running) || other.unproven;
    let (is_once, was_stopped) = (other.effect == Effect::Once, other.doubt == Some(DoubtCause::Stopped));
    let has_own_rule = is_once || terms.effect() == Effect::Once || is_settled_by_rule(terms);
    Some(match other.status {
        _ if is_same && was_stopped && !has_own_rule => Guard::DenyOnce,
        _ if is_same && may_have_acted => Guard::Hold,
        CallStatus::Succeeded if is_same => Guard::Receipt,
        CallStatus::Pending if is_same => Guard::TakeOver,
        _ if is_once && may_have_acted => Guard::HoldFamily,
        // Stopped commands are seldom settled, and each would warn every later conversation.
        CallStatus::InDoubt if !was_stopped => Guard::Warn,
        _ => return None,
    })
}

/// Whether the policy says what becomes of such a call when it is cut off.
pub fn is_settled_by_rule(terms: &Terms) -> bool {
    terms.probe.is_some() || terms.on_interrupt.is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_that_may_have_acted_holds_another_conversation() {
        use {CallStatus::*, DoubtCause::*, Guard::*};
        for (status, doubt, effect, same, related) in [
            (InDoubt, None, Effect::Write, Some(Hold), Some(Warn)),
            (InDoubt, Some(Stopped), Effect::Write, Some(DenyOnce), None),
            (InDoubt, Some(Stopped), Effect::Once, Some(Hold), Some(HoldFamily)),
            (Pending, None, Effect::Once, Some(TakeOver), None),
            (Succeeded, None, Effect::Write, Some(Receipt), None),
            (Running, None, Effect::Write, Some(Hold), None),
            (AwaitingApproval, None, Effect::Write, None, None),
        ] {
            let other = CallView { status, doubt, effect, ..CallView::default() };
            assert_eq!([true, false].map(|is_same| guard(&other, is_same, &Terms::default())), [same, related]);
        }
    }

    #[test]
    fn a_masked_value_hides_no_repeat() {
        let (tool, other) = (family("pay", "{}"), r#"{"order":1,"auth":{"as":"Bearer [masked]"}}"#);
        let is_same = |args| is_same(args, other, &tool, &Terms::default());
        assert!(is_same(r#"{"auth":{"as":"Bearer new"},"order":1}"#));
        assert!(!is_same(r#"{"auth":{"as":"Bearer new"},"order":2}"#));
    }

    #[test]
    fn a_call_is_the_same_under_another_harness() {
        let (own, other) = (r#"{"command":"./pay 1","cwd":"a"}"#, r#"{"dir_path":"a","command":"./pay 1"}"#);
        let shell = family("Bash", own);
        assert_eq!(family("run_shell_command", other), shell);
        assert_eq!(family("mcp__s__pay", "{}"), family("mcp_s_pay", "{}"));
        assert!(is_same(own, other, &shell, &Terms::default()));
        assert!(!is_same(r#"{"command":"./pay 1"}"#, other, &shell, &Terms::default()));
    }
}
