//! Which earlier writes a caller is warned of before it makes a new one.

use super::verdict::is_seen;
use crate::model::*;
use crate::render::text::listed;

/// Whether a new write, made inside the call `parent`, could be that one in other words.
///
/// Code that replays has the divergence check for its own turn, and is warned only of other turns' calls.
pub fn is_due(call: &Call, style: Style, parent: Option<CallNo>, memory: &Memory) -> bool {
    if style == Style::Replay && memory.turn.contains(call.run) {
        return false;
    }
    // No model chooses the words of a call inside a tool, and the tool's own call has passed this check.
    let is_comparable = parent.is_none() || parent == call.parent || call.effect == Effect::Once;
    // Code does not forget: resumed, it would go ahead as it did before.
    let heeded = |at: Position| memory.includes(at) || style == Style::Replay && memory.turn.contains(at.run);
    let is_unheeded = !call.marks.positions(Mark::Warned).any(heeded);
    match call.state {
        CallState::Pending { .. } if style == Style::Replay => is_comparable && is_unheeded,
        // A tool that has just paused is still in its caller's hands.
        CallState::Pending { released, .. } => is_comparable && !(released && call.run == memory.now.run),
        _ if call.is_cut_off(Some(memory.now.run)) => is_unheeded,
        CallState::Running { .. } => false,
        _ => call.state.may_have_acted() && is_comparable && is_unheeded && !is_seen(call, memory),
    }
}

/// Whether a reply's name was made up for that one reply, and so is not that of a conversation.
pub fn is_unique_reply(name: &str) -> bool {
    name.starts_with("unique-")
}

/// The name of the model's reply, if those origins are two different calls of it.
pub fn common_reply<'a>(origin: &'a str, other: &str) -> Option<&'a str> {
    let ((reply, call), (other_reply, other_call)) = (origin.rsplit_once('/')?, other.rsplit_once('/')?);
    (reply == other_reply && call != other_call).then_some(reply)
}

/// Where a warning that covers the same calls has been given before.
#[derive(Debug, Clone, Copy)]
pub struct Told {
    pub of_this_write: bool,
    /// To a call of the same tool in any reply of a model. Known only through `origin`, like the next.
    pub in_some_reply: bool,
    pub in_this_reply: bool,
}

impl Told {
    /// Another write may have been sent in the same batch, so it shows this only if the model has answered since.
    pub fn was_read(self, style: Style) -> bool {
        match style {
            Style::Replay => self.of_this_write,
            Style::Continue => !self.in_this_reply && (self.of_this_write || self.in_some_reply),
        }
    }
}

pub fn went_ahead(told_of: &[Key], style: Style) -> Ruling {
    let calls = listed(told_of.iter().map(Key::short));
    let reason = format!("went ahead: its caller was told of call {calls}, and asked again");
    let decider = if style == Style::Continue { Decider::Model } else { Decider::Rule };
    Ruling::new(Action::Proceed, DecisionRule::AskedAgain, reason).by(decider)
}

pub fn reworded() -> Ruling {
    let reason =
        "set aside: the model was told that it is owed, and went ahead in other words; it still runs if asked for";
    Ruling::new(Action::Skip, DecisionRule::Reworded, reason).by(Decider::Model)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_not_read_by_the_reply_that_drew_it() {
        let told = Told { of_this_write: false, in_some_reply: true, in_this_reply: false };
        assert!(told.was_read(Style::Continue));
        assert!(!Told { in_this_reply: true, of_this_write: true, ..told }.was_read(Style::Continue));
        assert!(!Told { in_some_reply: false, ..told }.was_read(Style::Continue));
    }

    #[test]
    fn a_model_is_warned_of_what_is_owed_or_may_have_happened_unseen() {
        let now = Position { run: RunNo(2), epoch: 0 };
        let memory = Memory { now, turn: RunSet::range(RunNo(1), now.run), ..Memory::default() };
        let failed = |kind| CallState::Failed(Settled::default(), kind, Retry::No);
        for (state, run, due) in [
            (CallState::Succeeded(Settled::default()), 1, true),
            (CallState::InDoubt(Doubt::default()), 2, true),
            (failed(FailureKind::Unproven), 1, true),
            (failed(FailureKind::Proven), 1, false),
            (CallState::Running { lease_until: None, late_success: None }, 2, false),
            (CallState::Pending { approved: None, released: false }, 2, true),
            (CallState::Pending { approved: None, released: true }, 2, false),
        ] {
            let call = Call { state, run: RunNo(run), ..Call::default() };
            assert_eq!(is_due(&call, Style::Continue, None, &memory), due, "{:?}", call.state);
            assert!(!is_due(&call, Style::Replay, None, &memory));
        }
    }
}
