//! The grounds on which an earlier write can hold up a new one, and the lists on which a run keeps such writes.

use super::divergence::{Family, is_unclaimed};
use super::{verdict, warning};
use crate::model::*;

/// Once one has ceased to apply to a call, only a change of the call's state or a new run makes it apply again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Concern {
    /// A `once` call that is cut off.
    Blocking,
    Unclaimed,
    /// These three draw a warning for a caller of that style.
    CutOff(Style),
    Owed(Style),
    Unseen(Style),
}

/// Which of a family's calls a list holds, since a call inside another is compared with only some.
#[derive(Clone, Copy)]
enum Part {
    All,
    Once,
    Inside(CallNo),
}

impl Concern {
    pub const ALL: [Self; 8] = [
        Self::Blocking,
        Self::Unclaimed,
        Self::CutOff(Style::Replay),
        Self::CutOff(Style::Continue),
        Self::Owed(Style::Replay),
        Self::Owed(Style::Continue),
        Self::Unseen(Style::Replay),
        Self::Unseen(Style::Continue),
    ];

    pub fn applies_to(self, call: &Call, memory: &Memory) -> bool {
        let (status, is_cut_off) = (call.status(), call.is_cut_off(Some(memory.now.run)));
        let is_due = |style| warning::is_due(call, style, None, memory);
        match self {
            Self::Blocking => call.effect == Effect::Once && is_cut_off,
            _ if !Family::of(call).compares(call) => false,
            Self::Unclaimed => is_unclaimed(call, memory),
            // A command that was still alive may end at any time.
            Self::CutOff(style) => is_cut_off && (status == CallStatus::Running || is_due(style)),
            Self::Owed(style) => status == CallStatus::Pending && is_due(style),
            Self::Unseen(style) => status.is_finished() && is_due(style),
        }
    }

    pub fn name(self) -> ShortDigest {
        Digest::of(format!("{self:?}")).shortened()
    }

    /// The lists that the call belongs on.
    pub fn lists_of(self, call: &Call) -> Vec<ShortDigest> {
        let narrower = [(call.effect == Effect::Once).then_some(Part::Once), call.parent.map(Part::Inside)];
        let narrower = narrower.into_iter().flatten().filter(|_| self.depends_on_parent());
        self.lists(&Family::of(call).listed_under(), [Part::All].into_iter().chain(narrower))
    }

    /// The lists that hold all which concerns a new write of that family, made inside `parent`.
    pub fn lists_for(self, family: &Family, parent: Option<CallNo>) -> Vec<ShortDigest> {
        match parent.filter(|_| self.depends_on_parent()) {
            Some(parent) => self.lists(&family.sought_under(), [Part::Once, Part::Inside(parent)]),
            None => self.lists(&family.sought_under(), [Part::All]),
        }
    }

    fn depends_on_parent(self) -> bool {
        matches!(self, Self::Owed(_) | Self::Unseen(_))
    }

    fn lists(self, families: &[Digest], parts: impl IntoIterator<Item = Part>) -> Vec<ShortDigest> {
        let name = self.name();
        let of_part = |part| {
            let (kind, parent) = match part {
                Part::All => (0, CallNo::NONE),
                Part::Once => (1, CallNo::NONE),
                Part::Inside(parent) => (2, parent),
            };
            let list = move |family: &Digest| Digest::of_parts(&[&name.0, &family.0, &[kind], &parent.0.to_be_bytes()]);
            families.iter().map(move |family| list(family).shortened())
        };
        parts.into_iter().flat_map(of_part).collect()
    }
}

/// Whether a finished write of an earlier turn can still draw a later turn's warning.
pub fn lingers(call: &Call, succeeded_turns: &RunSet) -> bool {
    let was_heeded = call.marks.positions(Mark::Warned).any(|at| succeeded_turns.contains(at.run));
    call.status().is_finished()
        && Family::of(call).compares(call)
        && call.state.may_have_acted()
        && !verdict::is_closed(call, succeeded_turns)
        && !was_heeded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_on_a_list_of_each_begin_that_it_would_warn() {
        let memory = Memory { now: Position { run: RunNo(2), epoch: 0 }, ..Memory::default() };
        let (concern, parents) = (Concern::Unseen(Style::Continue), [None, Some(CallNo(1)), Some(CallNo(2))]);
        for (effect, parent) in [Effect::Write, Effect::Once].into_iter().flat_map(|one| parents.map(|at| (one, at))) {
            let call = Call { state: CallState::Succeeded(Settled::default()), effect, parent, ..Call::default() };
            assert!(concern.applies_to(&call, &memory));
            for asker in parents {
                let sought = concern.lists_for(&Family::of(&call), asker);
                let is_found = concern.lists_of(&call).iter().any(|list| sought.contains(list));
                assert_eq!(is_found, warning::is_due(&call, Style::Continue, asker, &memory));
            }
        }
    }
}
