//! Which earlier call a begin means, and what follows from its state.

use std::collections::HashSet;

use crate::model::*;
use crate::render::mask;
use crate::render::messages::Audience;
use crate::render::text::{listed, one_line};
use crate::{Code, Error};

/// How a begin is matched with the calls that share its fingerprint.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Matching {
    /// There is one such call in a lineage, seen or not.
    Unique,
    EarliestUnseen,
    /// An unfinished call, or else a write that the model has forgotten.
    Forgotten,
}

pub fn matching(keyed: bool, effect: Effect, style: Style) -> Matching {
    match style {
        _ if keyed || effect == Effect::Once => Matching::Unique,
        Style::Replay => Matching::EarliestUnseen,
        Style::Continue => Matching::Forgotten,
    }
}

/// The effect of a call that is never to replay, given the one that its rules and its caller name.
pub fn effect_of_always(named: Option<Effect>, keyed: bool) -> crate::Result<Effect> {
    if keyed || named == Some(Effect::Once) {
        let why = if keyed { "has a key" } else { "is `once`, by its caller or by a rule" };
        return Err(Error::invalid(format!("`always` would run a call again that {why}")).hint("leave out `always`"));
    }
    Ok(named.unwrap_or(Effect::Idempotent))
}

pub fn is_seen(call: &Call, memory: &Memory) -> bool {
    call.status().is_finished() && call.marks.has(Mark::Seen, memory)
}

/// Whether that origin, or its start up to a `:`, is among those whose outcomes a framework has kept.
pub fn is_kept(origin: &str, kept: &HashSet<&str>) -> bool {
    kept.contains(origin) || origin.match_indices(':').any(|(end, _)| kept.contains(&origin[..end]))
}

/// Whether a framework can have kept an outcome that this run has not seen. One that was decided later reached nobody.
pub fn can_be_recalled(call: &Call, memory: &Memory) -> bool {
    call.status().is_finished() && !is_seen(call, memory) && call.marks.positions(Mark::Seen).next().is_some()
}

/// Whether a finished call answers an equal begin, which asks for that `effect`.
///
/// Code gets back all that its own turn did. A model, and any other turn, is only kept from repeating a write.
pub fn answers_again(call: &Call, effect: Effect, style: Style, memory: &Memory) -> bool {
    let own_turn = memory.turn.contains(call.run);
    match call.state {
        CallState::SetAside { .. } => true,
        _ if is_seen(call, memory) => false,
        CallState::Failed(_, FailureKind::Denied, _) => own_turn,
        _ if style == Style::Replay && own_turn => true,
        _ => effect.is_write() && call.status() != CallStatus::Failed,
    }
}

/// Whether the call can no longer answer a begin of a new turn, nor draw its warning.
pub fn is_closed(call: &Call, succeeded_turns: &RunSet) -> bool {
    let was_seen = call.marks.positions(Mark::Seen).any(|at| succeeded_turns.contains(at.run));
    match call.state {
        CallState::Failed(_, FailureKind::Proven | FailureKind::Denied, _) => true,
        CallState::Succeeded(_) | CallState::Failed(..) | CallState::Skipped(_) => was_seen || !call.effect.is_write(),
        _ => false,
    }
}

/// A tool that became `once` may have several twins. Whichever forbids a repeat stands for them.
pub fn unique_among(twins: Vec<Call>, memory: &Memory) -> Option<Call> {
    twins.into_iter().min_by_key(|call| {
        let rank = match call.state {
            CallState::Running { .. } | CallState::InDoubt(_) => 0,
            CallState::Succeeded(_) | CallState::Skipped(_) => 1,
            CallState::Failed(_, FailureKind::Unproven, _) => 2,
            CallState::Pending { .. } | CallState::AwaitingApproval { .. } | CallState::SetAside { .. } => 3,
            CallState::Failed(..) => 4,
        };
        (rank, is_seen(call, memory), call.seq)
    })
}

/// What to do with the call that a begin matched.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Step {
    Execute,
    Replay,
    /// Give an earlier attempt's failure, as the code had it before.
    ReplayPast(PastFailure),
    /// Ask the probe, then execute by a recorded decision.
    Retry,
    /// Its outcome is void: execute by a recorded decision.
    Redo,
    /// It would execute again, though it may have acted.
    Doubt,
    /// It was cut off: decide it now.
    Reconcile,
    HoldRunning,
    /// It awaits approval, unless its hold has lapsed.
    Review,
    /// It was denied in another turn.
    AskPersonAgain,
}

/// Whether the call executes next, or awaits the approval to.
pub fn leads_to_execution(step: Step) -> bool {
    matches!(step, Step::Execute | Step::Review | Step::AskPersonAgain)
}

/// The caller of a begin, as far as the next step depends on it.
pub struct Caller<'a> {
    pub style: Style,
    pub memory: &'a Memory,
    /// Outcomes up to this event are void.
    pub void_through: EventNo,
    /// Failures up to this event answered other requests than this one.
    pub asked_after: EventNo,
    pub parent: Option<CallNo>,
}

pub fn step(call: &Call, caller: &Caller) -> Step {
    let Caller { style, memory, void_through, asked_after, parent } = *caller;
    if call.is_running_in(memory.now.run) {
        return Step::HoldRunning;
    }
    let own_turn = memory.turn.contains(call.run);
    let replays = style == Style::Replay && own_turn && !is_seen(call, memory);
    if replays && let Some(failure) = call.history.next(memory, asked_after.max(void_through), parent) {
        return Step::ReplayPast(failure);
    }
    match call.state {
        CallState::Running { .. } | CallState::InDoubt(_) => Step::Reconcile,
        CallState::Pending { .. } | CallState::SetAside { .. } => Step::Execute,
        CallState::AwaitingApproval { .. } => Step::Review,
        CallState::Failed(_, FailureKind::Denied, _) if own_turn => Step::Replay,
        CallState::Failed(_, FailureKind::Denied, _) => Step::AskPersonAgain,
        _ if call.state.outcome_event().is_some_and(|event| event <= void_through) => Step::Redo,
        CallState::Succeeded(_) | CallState::Skipped(_) => Step::Replay,
        CallState::Failed(_, _, retry) if replays && retry < Retry::Due => Step::Replay,
        CallState::Failed(_, FailureKind::Unproven, Retry::Ordered) => Step::Retry,
        CallState::Failed(_, FailureKind::Unproven, _) => Step::Doubt,
        CallState::Failed(..) if replays => Step::Retry,
        CallState::Failed(..) => Step::Execute,
    }
}

/// Whether the calls made inside this one are answered by its own receipt, and so are nobody else's.
pub fn keeps_its_children(parent: &Call) -> bool {
    parent.status() == CallStatus::Succeeded && parent.effect.is_write()
}

/// Gives the run all that it would have had of the child before that event. Returns whether there is any.
pub fn account_for(child: &mut Call, before: EventNo, now: Position) -> bool {
    let past = child.history.failures.iter().map(|failure| failure.outcome).filter(|&event| event < before).max();
    if let Some(outcome) = past {
        child.history.see(outcome, now);
    }
    if child.begin_event < before {
        child.marks.add(Mark::Asked, now);
        if child.status().is_finished() {
            child.marks.add(Mark::Seen, now);
        }
    }
    past.is_some() || child.begin_event < before
}

/// Whether the caller has seen this `once` call succeed, so that other values are no slip of its memory.
pub fn knows_success(call: &Call, memory: &Memory) -> bool {
    call.effect == Effect::Once && call.status() == CallStatus::Succeeded && is_seen(call, memory)
}

pub fn key_conflict(key: &str, call: &Call, fields: &[String]) -> Error {
    let (key, fields) = (one_line(&mask::text(key), 100), listed(fields));
    let message = format!("key `{key}` belongs to call {}, whose arguments differ in: {fields}", call.key.short());
    Error::new(Code::KeyConflict, message)
        .hint("give a new call a new key, or list fields that may vary in ignore_fields")
}

pub fn values_conflict(call: &Call, fields: &[String], audience: &Audience) -> Error {
    let message = format!(
        "this call was not run: call {} has the same key_fields and has succeeded, with other values of: {}",
        call.key.short(),
        listed(fields)
    );
    Error::new(Code::KeyConflict, message).hint(match audience.has_shell() {
        true => format!(
            "list fields that may vary in ignore_fields; to run it with the new values as well: {}",
            audience.resolve(&call.key, "invalidate")
        ),
        false => "the earlier values stand; if the new ones are needed as well, tell a person".to_owned(),
    })
}

/// The `require` fields that a result lacks.
pub fn missing_fields<'a>(result: &str, require: &'a [String]) -> Vec<&'a str> {
    require.iter().map(String::as_str).filter(|path| crate::json::tokens::member_at(result, path).is_none()).collect()
}

/// The model's reply that an origin names: what stands before its last `/`.
pub fn reply_of(origin: &str) -> Option<ShortDigest> {
    origin.rsplit_once('/').map(|(reply, _)| Digest::of(reply).shortened())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The third run, whose turn began with the second.
    fn memory() -> Memory {
        let turn = RunSet::range(RunNo(2), RunNo(3));
        Memory { now: Position { run: RunNo(3), epoch: 0 }, turn, ..Memory::default() }
    }

    fn failed(run: u32, kind: FailureKind, retry: Retry) -> Call {
        let settled = Settled { at: Time(0), outcome: EventNo(9) };
        Call { run: RunNo(run), state: CallState::Failed(settled, kind, retry), ..Call::default() }
    }

    #[test]
    fn a_failure_executes_again_only_if_it_is_proven() {
        use {FailureKind::*, Style::*};
        for (run, kind, retry, style, expected) in [
            (2, Proven, Retry::No, Replay, Step::Replay),
            (2, Proven, Retry::Due, Replay, Step::Retry),
            (2, Proven, Retry::No, Continue, Step::Execute),
            (1, Proven, Retry::No, Replay, Step::Execute),
            (2, Unproven, Retry::No, Replay, Step::Replay),
            (2, Unproven, Retry::Due, Replay, Step::Doubt),
            (2, Unproven, Retry::No, Continue, Step::Doubt),
            (1, Unproven, Retry::No, Replay, Step::Doubt),
            (2, Unproven, Retry::Ordered, Continue, Step::Retry),
            (2, Denied, Retry::No, Continue, Step::Replay),
            (1, Denied, Retry::No, Continue, Step::AskPersonAgain),
        ] {
            let caller = Caller {
                style,
                memory: &memory(),
                void_through: EventNo::NONE,
                asked_after: EventNo::NONE,
                parent: None,
            };
            assert_eq!(step(&failed(run, kind, retry), &caller), expected, "run {run}: {kind:?} {retry:?} {style}");
        }
    }

    #[test]
    fn another_turn_gets_no_old_read_or_failure_and_no_write_that_a_succeeded_turn_saw() {
        let mut done = Call { run: RunNo(1), state: CallState::Succeeded(Settled::default()), ..Call::default() };
        done.marks.add(Mark::Seen, Position { run: RunNo(1), epoch: 0 });
        assert!(answers_again(&done, Effect::Write, Style::Replay, &memory()));
        assert!(!answers_again(&done, Effect::Read, Style::Replay, &memory()));
        assert!(!answers_again(&failed(1, FailureKind::Proven, Retry::No), Effect::Write, Style::Replay, &memory()));
        let after_success = Memory { succeeded_turns: RunSet::range(RunNo(1), RunNo(1)), ..memory() };
        assert!(!answers_again(&done, Effect::Write, Style::Replay, &after_success));
    }
}
