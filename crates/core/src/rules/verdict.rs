//! Which earlier call a begin means, and what follows from its status.

use crate::model::{Call, CallStatus, Effect, Mark, Memory, Seq, Style};

/// How a begin is matched with the calls that share its fingerprint.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Matching {
    /// There is one such call in a lineage, seen or not.
    Unique,
    EarliestUnseen,
    /// An unfinished call, or else a write that the model has forgotten.
    Forgotten {
        writes: bool,
    },
}

pub fn matching(keyed: bool, effect: Effect, style: Style) -> Matching {
    match style {
        _ if keyed || effect == Effect::Once => Matching::Unique,
        Style::Replay => Matching::EarliestUnseen,
        Style::Continue => Matching::Forgotten { writes: effect.is_write() },
    }
}

pub fn is_seen(call: &Call, memory: &Memory) -> bool {
    call.status.is_finished() && call.notes.marks.has(Mark::Seen, memory)
}

/// Whether a model that repeats this finished call is reminded of it.
pub fn reminds(call: &Call, writes: bool) -> bool {
    call.facts.denied || writes && call.status != CallStatus::Failed
}

/// A tool that became `once` may have several twins. Whichever forbids a repeat stands for them.
pub fn unique_among(twins: Vec<Call>, memory: &Memory) -> Option<Call> {
    twins.into_iter().min_by_key(|call| {
        let rank = match call.status {
            CallStatus::Running | CallStatus::InDoubt => 0,
            CallStatus::Succeeded | CallStatus::Skipped => 1,
            CallStatus::Pending | CallStatus::AwaitingApproval => 2,
            CallStatus::Failed => 3,
        };
        (rank, is_seen(call, memory), call.seq)
    })
}

/// What to do with the call that a begin matched.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Step {
    Execute,
    Replay,
    /// Ask the probe, then execute by a recorded decision.
    Retry,
    /// Its outcome is void: execute by a recorded decision.
    Redo,
    /// It was cut off: decide it now.
    Reconcile,
    HoldRunning,
    /// It awaits approval, unless its hold has lapsed.
    Review,
}

pub fn step(call: &Call, style: Style, memory: &Memory, void_through: Seq) -> Step {
    match call.status {
        CallStatus::Running if call.run == memory.now.run => Step::HoldRunning,
        CallStatus::Running | CallStatus::InDoubt => Step::Reconcile,
        CallStatus::Pending => Step::Execute,
        CallStatus::AwaitingApproval => Step::Review,
        CallStatus::Failed if call.facts.denied => Step::Replay,
        _ if call.outcome_event.is_some_and(|event| event <= void_through) => Step::Redo,
        CallStatus::Succeeded | CallStatus::Skipped => Step::Replay,
        CallStatus::Failed if style == Style::Continue || is_seen(call, memory) => Step::Execute,
        CallStatus::Failed if call.notes.retry_due => Step::Retry,
        CallStatus::Failed => Step::Replay,
    }
}

/// The `require` fields that a result lacks.
pub fn missing_fields<'a>(result: &str, require: &'a [String]) -> Vec<&'a str> {
    require.iter().map(String::as_str).filter(|path| crate::json::tokens::member_at(result, path).is_none()).collect()
}
