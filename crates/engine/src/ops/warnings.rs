//! Warns a caller once before a write that may repeat one it has lost track of, and records that it went ahead.

use super::OpenJob;
use super::begin::Ask;
use super::divergence::Finding;
use super::reconcile::Settlement;
use super::views::Showing;
use ledger_core::Result;
use ledger_core::model::*;
use ledger_core::protocol::{Hold, HoldReason};
use ledger_core::render::messages::{COUNTED_CALLS, WARNED_CALLS};
use ledger_core::rules::concern::Concern;
use ledger_core::rules::transition::Change;
use ledger_core::rules::warning::{self, Told};

/// The bookmarks that say what a caller has been told.
pub(super) const WARNINGS: &str = "warning";

/// Among how many replies before a call its own is sought. Agents that work in parallel put theirs in between.
const RECENT_REPLIES: usize = 64;

/// What one of those bookmarks is about.
#[derive(Clone, Copy)]
enum Topic {
    /// A warning of this very write. Like the next two, it holds the latest event that it covered.
    WarnedWrite,
    /// A warning of any write of the family, given to a reply that is known.
    WarnedFamily,
    /// The same, given to this reply.
    WarnedReply,
    /// A replay of this very write, until the caller goes ahead. Like the next, it holds the call's position.
    Replayed,
    /// The same, given to this reply.
    ReplayedToReply,
}

impl Topic {
    fn bookmark(self, ask: &Ask) -> Option<ShortDigest> {
        let (subject, reply) = match self {
            Self::WarnedWrite | Self::Replayed => (ask.fingerprint, None),
            Self::WarnedFamily => (ask.reply.map(|_| ask.family().digest())?, None),
            Self::WarnedReply => (ask.family().digest(), Some(ask.reply?)),
            Self::ReplayedToReply => (ask.fingerprint, Some(ask.reply?)),
        };
        Some(Digest::of_parts(&[&[self as u8], &subject.0, reply.as_ref().map_or(&[], |reply| &reply.0)]).shortened())
    }
}

impl OpenJob<'_> {
    /// Zero if nothing was told.
    fn told(&mut self, ask: &Ask, topic: Topic) -> Result<u32> {
        let Some(name) = topic.bookmark(ask) else { return Ok(0) };
        Ok(self.store.bookmark(self.job.id, WARNINGS, &name)?.unwrap_or(0))
    }

    fn tell(&mut self, ask: &Ask, topics: &[Topic], position: u32) -> Result<()> {
        for name in topics.iter().filter_map(|topic| topic.bookmark(ask)) {
            self.store.save_bookmark(self.job.id, WARNINGS, &name, position)?;
        }
        Ok(())
    }

    pub(super) fn note_replay_to_model(&mut self, ask: &Ask, call: &Call) -> Result<()> {
        if ask.style == Style::Continue && ask.is_write() && !call.is_unique() && !call.state.is_denied() {
            self.tell(ask, &[Topic::Replayed, Topic::ReplayedToReply], call.seq.0)?;
        }
        Ok(())
    }

    /// The call whose receipt an equal call of the same reply was given. The model cannot have read that yet.
    pub(super) fn replayed_in_same_reply(&mut self, ask: &Ask) -> Result<Option<Call>> {
        match self.told(ask, Topic::ReplayedToReply)? {
            0 => Ok(None),
            seq => self.store.call(self.job.id, CallNo(seq)),
        }
    }

    /// For a new write with no key.
    pub(super) fn warn(&mut self, ask: &Ask) -> Result<Finding> {
        if ask.style == Style::Replay && self.run.has_only_turn() {
            return Ok(Finding::New);
        }
        let may_follow_replay = ask.style == Style::Continue && ask.twins.is_some();
        let replayed = if may_follow_replay { self.told(ask, Topic::Replayed)? } else { 0 };
        // The notice of a replay promises that the same call runs when it is made once more.
        let concerns = [Concern::CutOff(ask.style), Concern::Owed(ask.style), Concern::Unseen(ask.style)];
        let concerns = &concerns[..if replayed == 0 { 3 } else { 2 }];
        let mut calls = self.due_calls(ask, concerns, COUNTED_CALLS)?;
        if let Some(hold) = self.first_warning(ask, &calls)? {
            return Ok(Finding::Hold(hold));
        }
        if calls.len() >= COUNTED_CALLS {
            calls = self.due_calls(ask, concerns, usize::MAX)?;
        }
        if replayed > 0 {
            self.tell(ask, &[Topic::Replayed], 0)?;
            calls.push(self.call(CallNo(replayed))?);
        }
        if calls.is_empty() {
            return Ok(Finding::New);
        }
        let keys = calls.iter().map(|call| call.key).chain(ask.begin.told_of.iter().copied());
        let ruling = warning::went_ahead(&keys.collect::<Vec<_>>(), ask.style);
        self.heed(ask, calls)?;
        Ok(Finding::Proceed(ruling))
    }

    /// The calls that the begin is warned of, up to `limit` for each of those concerns.
    fn due_calls(&mut self, ask: &Ask, concerns: &[Concern], limit: usize) -> Result<Vec<Call>> {
        let (mut calls, mut reply_is_recorded) = (Vec::new(), None);
        for &concern in concerns {
            // Going ahead does not end a model's warning of what is owed, so it would read them all each time.
            let limit = if concern == Concern::Owed(Style::Continue) { COUNTED_CALLS } else { limit };
            calls.extend(self.concerning(concern, ask, limit, |open, call| {
                // Its command may have ended since the run began.
                if call.status() == CallStatus::Running {
                    open.reconsider(call)?;
                }
                Ok(concern.applies_to(call, &ask.memory)
                    && warning::is_due(call, ask.style, ask.parent, &ask.memory)
                    && !open.is_sibling(ask, call, &mut reply_is_recorded)?)
            })?);
        }
        Ok(calls)
    }

    /// A model that asked for two calls in one reply meant both, so neither can be the other in other words.
    ///
    /// A reply that is neither recorded nor named as unique may be named after its conversation, which a reworded one shares.
    fn is_sibling(&mut self, ask: &Ask, call: &Call, reply_is_recorded: &mut Option<bool>) -> Result<bool> {
        let Some(origin) = ask.begin.origin.as_deref() else { return Ok(false) };
        let is_unique = warning::is_unique_reply(origin);
        if !is_unique && self.lineage().model.calls == 0 {
            return Ok(false);
        }
        let asked: AskDetail = self.event(call.begin_event)?.detail()?;
        let Some(reply) = asked.origin.and_then(|other| warning::common_reply(origin, &other)) else {
            return Ok(false);
        };
        match *reply_is_recorded {
            _ if is_unique => Ok(true),
            Some(known) => Ok(known),
            None => Ok(*reply_is_recorded.insert(self.is_recorded_reply(reply, call.begin_event)?)),
        }
    }

    fn is_recorded_reply(&mut self, reply_key: &str, before: EventNo) -> Result<bool> {
        for record in self.store.replies_before(self.job.id, before, RECENT_REPLIES)? {
            if self.event(record.event)?.hash.shortened().to_string() == reply_key {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The warning of those calls, unless the caller has read it.
    fn first_warning(&mut self, ask: &Ask, calls: &[Call]) -> Result<Option<Hold>> {
        let Some(newest) = calls.iter().map(|call| call.begin_event.0).max() else { return Ok(None) };
        let told = Told {
            of_this_write: self.told(ask, Topic::WarnedWrite)? >= newest,
            in_some_reply: self.told(ask, Topic::WarnedFamily)? >= newest,
            in_this_reply: self.told(ask, Topic::WarnedReply)? >= newest,
        };
        if told.was_read(ask.style) {
            return Ok(None);
        }
        self.tell(ask, &[Topic::WarnedWrite, Topic::WarnedFamily, Topic::WarnedReply], newest)?;
        let named = calls.iter().take(WARNED_CALLS);
        let views: Vec<_> = named.map(|call| self.call_view(call, Showing::BRIEF)).collect::<Result<_>>()?;
        Ok(Some(Hold::new(&calls[0], HoldReason::Diverged, self.audience().may_repeat(&views, calls.len()))))
    }

    /// The caller has gone ahead. Of the owed calls, a model's new write stands in for the nearest.
    fn heed(&mut self, ask: &Ask, mut calls: Vec<Call>) -> Result<()> {
        for call in &mut calls {
            self.mark(call, &[Mark::Warned])?;
            let concern = match call.status() {
                CallStatus::Pending => Concern::Owed,
                status if status.is_finished() => Concern::Unseen,
                _ => Concern::CutOff,
            };
            self.unlist_if_settled(concern(ask.style), call, &ask.memory)?;
        }
        calls.retain(|call| call.status() == CallStatus::Pending && ask.style == Style::Continue);
        if let Some((mut owed, _)) = self.nearest(ask, calls)? {
            self.decide(&mut owed, warning::reworded(), Settlement::By(Change::SetAside))?;
        }
        Ok(())
    }
}
