//! Which decisions a person or a model may make.

use super::verdict::missing_fields;
use crate::json::tokens::member;
use crate::model::{
    Action, Call, CallStatus, Decider, Decision, DecisionRule, Event, EventNo, EventType, Key, Ruling, RunNo, Time,
};
use crate::protocol::Role;
use crate::render::describe;
use crate::render::text::{listed, one_line};
use crate::{Code, Error, Result};

pub fn allowed_actions(call: &Call, live_run: Option<RunNo>) -> &'static [Action] {
    use Action::*;
    match call.status() {
        _ if call.is_cut_off(live_run) => &[Adopt, Rerun, Fail, Skip],
        _ if call.state.is_unproven() => &[Adopt, Rerun, Fail, Skip, Invalidate],
        CallStatus::Running | CallStatus::InDoubt => &[],
        CallStatus::Pending => &[Skip],
        CallStatus::AwaitingApproval => match call.state.diverged() {
            Some(divergence) if divergence.is_lasting => &[Approve, Deny, Same],
            Some(_) => &[Approve, Deny, Same, Gone],
            None => &[Approve, Deny],
        },
        CallStatus::Succeeded | CallStatus::Failed | CallStatus::Skipped => &[Invalidate],
    }
}

pub fn check(call: &Call, live_run: Option<RunNo>, action: Action) -> Result<()> {
    let allowed = allowed_actions(call, live_run);
    if allowed.contains(&action) {
        return Ok(());
    }
    let status = if call.is_cut_off(live_run) { CallStatus::InDoubt } else { call.status() };
    let hint = match allowed {
        [] => "wait for it to finish, or stop its run".to_owned(),
        _ => format!("what applies now: {}", listed(allowed)),
    };
    Err(Error::new(Code::WrongStatus, format!("call {} is {status}, so `{action}` does not apply", call.key.short()))
        .hint(hint))
}

/// Refuses a decision that was made with an outdated view of the call.
pub fn check_unchanged(call: &Call, last_event: Option<EventNo>) -> Result<()> {
    if last_event.is_none_or(|seen| seen == call.last_event) {
        return Ok(());
    }
    let message = format!("call {} has changed since you looked at it", call.key.short());
    Err(Error::new(Code::WrongStatus, message).hint("look at it again, then decide"))
}

/// Adds to a refusal who decided first, and why.
pub fn overtaken(mut refusal: Error, first: &Decision) -> Error {
    refusal.message += &format!(": {}", describe::decision(first));
    refusal
}

/// For a call whose row that decision has removed.
pub fn removed(code: Code, decision: &Decision) -> Error {
    let fate = match decision.action {
        Action::Same => "counts as the earlier call that it resembled",
        _ => "is no longer held",
    };
    overtaken(Error::new(code, format!("call {} {fate}", decision.idempotency_key.short())), decision)
}

/// Refuses to adopt a result that could never be replayed.
pub fn check_adoptable(call: &Call, result: &str, require: &[String]) -> Result<()> {
    let missing = missing_fields(result, require);
    if missing.is_empty() {
        return Ok(());
    }
    let message = format!("the result lacks {}, which the rule for {} requires", listed(missing), call.tool);
    Err(Error::invalid(message).hint("add it to the result: a resume would reject this one, and hold the call again"))
}

/// Whether the event shows that its call needed a person's approval.
pub fn shows_need_of_approval(event: &Event) -> bool {
    let says = |name| member(&event.detail, name);
    match event.kind {
        EventType::CallHold => says("rule").is_some(),
        EventType::CallDecision => says("action") == Some("\"approve\"") || says("rule") == Some("\"prompt\""),
        _ => false,
    }
}

/// Refuses an agent or a model the decisions that would get round an approver.
pub fn check_without_operator(call: &Call, action: Action, needed_approval: bool) -> Result<()> {
    let why = match action {
        // It would clear a call to execute that was denied, or skipped while it awaited approval.
        Action::Invalidate if call.state.is_denied() || call.attempt == 0 => {
            "was never approved, so only an operator may release it"
        }
        // Passing over a read settles nothing.
        Action::Skip if !call.effect.is_write() => return Ok(()),
        _ if needed_approval => "needed approval, so only an operator may settle or invalidate it",
        _ => return Ok(()),
    };
    Err(Error::new(Code::Forbidden, format!("call {} {why}", call.key.short())).hint("ask an operator to do it"))
}

/// Refuses a decision which says that the call did nothing while its command is still at work.
pub fn check_not_alive(call: &Call, action: Action, live_process: Option<u32>) -> Result<()> {
    let Some(pid) = live_process.filter(|_| matches!(action, Action::Rerun | Action::Fail)) else { return Ok(()) };
    let message = format!("call {} is still running as process {pid}, so `{action}` does not apply", call.key.short());
    Err(Error::new(Code::WrongStatus, message).hint("wait for it to end, or stop that process"))
}

pub fn check_not_expired(call: &Call, action: Action, now: Time) -> Result<()> {
    let expired_at = call.state.approval_expires_at().filter(|&at| now >= at && action != Action::Deny);
    let Some(at) = expired_at else { return Ok(()) };
    let message =
        format!("the wait for approval of call {} expired at {}, so it counts as denied", call.key.short(), at.brief());
    Err(Error::new(Code::WrongStatus, message).hint("to have it asked for again, deny it, then invalidate it"))
}

/// A decision's claim of who made it. Only the ledger decides by a rule, and no model approves.
pub fn check_decider(by: Decider, action: Action) -> Result<()> {
    match by {
        Decider::Rule => Err(Error::invalid("`by` must be `person`, `model` or `adapter`")),
        Decider::Model if !Role::Agent.may_decide(action) => {
            Err(Error::new(Code::Forbidden, format!("a model may not {action} a call")).hint("ask a person to do it"))
        }
        _ => Ok(()),
    }
}

/// For an owed call of which a person has said `gone`.
pub fn no_longer_owed(by: Decider) -> Ruling {
    let reason = "set aside: it is no longer asked for; it still runs if that changes";
    Ruling::new(Action::Skip, DecisionRule::Resolve, reason).by(by)
}

pub fn not_running(run_id: &str, key: &Key) -> Error {
    Error::new(Code::WrongStatus, format!("run {} is not running call {}", one_line(run_id, 80), key.short()))
}
