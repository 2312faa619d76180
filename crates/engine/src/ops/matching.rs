//! Finds the earlier call that a begin means.

use super::OpenJob;
use super::begin::Ask;
use super::scan::{self, SCANS, Scan};
use super::standing;
use crate::store::{CallFilter, Origin, Store};
use ledger_core::Result;
use ledger_core::identity::{self, Identity};
use ledger_core::json::canonical::within;
use ledger_core::json::tokens::member;
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::*;
use ledger_core::policy::{self, Subject, Terms};
use ledger_core::rules::scope;
use ledger_core::rules::verdict::{self, Matching};

/// The field that stands for a command's input when two calls are compared.
pub(super) const STDIN: &str = "stdin";

const VARIABLES: &str = "variables";

pub(super) struct Matched {
    pub call: Call,
    /// Present if this very request has met the call before.
    pub origin: Option<Origin>,
    /// The fields that hold other values than the call's, though `key_fields` make it the same call.
    pub differs: Vec<String>,
}

impl OpenJob<'_> {
    pub(super) fn fingerprint(&self, tool: &str, args: &str, terms: &Terms) -> Digest {
        Identity::Arguments(identity::of_arguments(args, terms)).fingerprint(&self.lineage().id, tool)
    }

    /// When the policy narrows a tool's arguments in a new way, fingerprints its calls again.
    /// Returns whether the job has used the tool before.
    pub(super) fn follow_policy(&mut self, tool: &str) -> Result<bool> {
        let policies = self.context.policies();
        let (today, stored) = (policy::narrowing(tool, &policies), self.store.narrowing(self.job.id, tool)?);
        if stored == Some(today) {
            return Ok(true);
        }
        self.store.save_narrowing(self.job.id, tool, today)?;
        if stored.is_none() {
            return Ok(false);
        }
        let mut filter = CallFilter { tool: Some(tool), ..CallFilter::default() };
        while let calls @ [.., last] = &self.calls(filter.clone(), PAGE_ROWS)?[..] {
            filter.after = last.seq;
            for call in calls.iter().filter(|call| call.caller_key.is_none()) {
                match self.current_fingerprint(call)? {
                    Some(fingerprint) => self.store.save_fingerprint(self.job.id, call.seq, &fingerprint)?,
                    None => self.note_opaque(call)?,
                }
            }
        }
        // Denials are listed by fingerprint.
        standing::unlist_into(&mut self.job, &mut self.store)?;
        self.store.remove_bookmarks(self.job.id, SCANS).map(|()| true)
    }

    /// Under today's policy. Absent if the stored arguments no longer show it.
    pub(super) fn current_fingerprint(&mut self, call: &Call) -> Result<Option<ShortDigest>> {
        let Ok(args) = self.value(call.args_event)? else { return Ok(None) };
        let terms = Terms::of(&Subject::new(&call.tool, &args, call.exec), &self.context.policies(), None);
        Ok(identity::can_be_known(&args, &terms).then(|| self.fingerprint(&call.tool, &args, &terms).shortened()))
    }

    pub(super) fn find_match(&mut self, ask: &Ask) -> Result<Option<Matched>> {
        let (call, origin) = match self.origin_match(ask)? {
            Some((call, origin)) => (call, Some(origin)),
            None => {
                match self.format_1_match(ask)?.map_or_else(|| self.match_by_identity(ask), |call| Ok(Some(call)))? {
                    Some(call) => (call, None),
                    None => return Ok(None),
                }
            }
        };
        let differs = self.check_values(ask, &call, origin)?;
        Ok(Some(Matched { call, origin, differs }))
    }

    fn origin_match(&mut self, ask: &Ask) -> Result<Option<(Call, Origin)>> {
        let Some(origin) = ask.origin.filter(|_| ask.twins.is_some()) else { return Ok(None) };
        for origin in self.store.origins(self.job.id, &origin)? {
            let call = self.store.call(self.job.id, origin.call)?;
            if let Some(call) = call.filter(|call| call.fingerprint == ask.fingerprint.shortened())
                && self.has_same_input(&call)
            {
                return Ok(Some((call, origin)));
            }
        }
        Ok(None)
    }

    /// Format 1 did not record the variables that a command names, so its commands match whatever their values are.
    fn format_1_match(&mut self, ask: &Ask) -> Result<Option<Call>> {
        if !ask.begin.exec || ask.begin.key.is_some() || member(ask.begin.args.text(), VARIABLES).is_none() {
            return Ok(None);
        }
        let mut old = ask.clone();
        old.terms.ignore_fields.push(VARIABLES.to_owned());
        old.fingerprint = self.fingerprint(&ask.begin.tool, ask.begin.args.text(), &old.terms);
        old.twins = self.store.twins(self.job.id, &old.fingerprint.shortened())?;
        if old.twins.is_some() { self.match_by_identity(&old) } else { Ok(None) }
    }

    fn match_by_identity(&mut self, ask: &Ask) -> Result<Option<Call>> {
        if ask.twins.is_some() {
            let exact = match verdict::matching(ask.begin.key.is_some(), ask.terms.effect(), ask.style) {
                _ if ask.begin.always => self.unfinished_match(ask)?,
                Matching::Unique => self.unique_match(ask)?,
                Matching::EarliestUnseen => {
                    let unfinished = self.unfinished_match(ask)?;
                    let finished = self.answering_twins(ask, 1)?.pop();
                    unfinished.into_iter().chain(finished).min_by_key(|call| call.seq)
                }
                Matching::Forgotten => match self.unfinished_match(ask)? {
                    Some(call) => Some(call),
                    None => self.forgotten_match(ask)?,
                },
            };
            if exact.is_some() {
                return Ok(exact);
            }
            if let Some(call) = self.standing_failure(ask)? {
                return Ok(Some(call));
            }
        }
        if ask.begin.key.is_some() || ask.begin.always { Ok(None) } else { self.loose_match(ask) }
    }

    /// Asking again gets round neither a denial nor a failure that may have acted.
    fn standing_failure(&mut self, ask: &Ask) -> Result<Option<Call>> {
        if let Some(denied) = self.denied_twin(ask)? {
            return Ok(Some(denied));
        }
        if !(self.lineage().has_unproven && ask.is_write()) {
            return Ok(None);
        }
        let unproven = self.store.unproven_twins(self.job.id, &ask.fingerprint.shortened())?;
        Ok(unproven.into_iter().filter(|call| self.has_same_input(call)).min_by_key(|call| call.seq))
    }

    fn unique_match(&mut self, ask: &Ask) -> Result<Option<Call>> {
        let fingerprint = ask.fingerprint.shortened();
        let mut twins = self.store.unfinished_twins(self.job.id, &fingerprint, RunNo::NONE)?;
        twins.extend(self.store.finished_twins(self.job.id, &fingerprint, CallNo::NONE, usize::MAX)?);
        twins.retain(|call| ask.begin.key.is_some() || self.has_same_input(call));
        Ok(verdict::unique_among(scope::remembered(twins, &ask.terms, &self.run, &ask.memory, self.now), &ask.memory))
    }

    /// Refuses a begin that means the call by its key, but knowingly asks for something else.
    /// Returns the fields that differ where the caller may merely have lost track.
    fn check_values(&mut self, ask: &Ask, call: &Call, origin: Option<Origin>) -> Result<Vec<String>> {
        let key = ask.begin.key.as_deref().filter(|_| !ask.begin.exec);
        if key.is_none() && ask.terms.key_fields.is_empty() {
            return Ok(Vec::new());
        }
        let Ok(stored) = self.value(call.args_event)? else { return Ok(Vec::new()) };
        if let Some(key) = key
            && identity::of_arguments(&stored, &ask.terms) != identity::of_arguments(ask.args.text(), &ask.terms)
        {
            return Err(verdict::key_conflict(key, call, &identity::differences(&stored, ask.args.text(), &ask.terms)));
        }
        let differs = identity::unignored_differences(&stored, ask.args.text(), &ask.terms);
        // A request that was given the receipt before gets it again.
        if !differs.is_empty() && origin.is_none_or(|origin| origin.is_own) && verdict::knows_success(call, &ask.memory)
        {
            return Err(verdict::values_conflict(call, &differs, self.audience()));
        }
        Ok(differs)
    }

    fn unfinished_match(&mut self, ask: &Ask) -> Result<Option<Call>> {
        if !ask.twins.is_some_and(|twins| twins.any_unfinished) {
            return Ok(None);
        }
        let twins = self.store.unfinished_twins(self.job.id, &ask.fingerprint.shortened(), self.run.no)?;
        Ok(twins.into_iter().find(|call| self.has_same_input(call)))
    }

    /// The latest of the forgotten twins. Being told of it makes all of them seen.
    fn forgotten_match(&mut self, ask: &Ask) -> Result<Option<Call>> {
        let twins = self.answering_twins(ask, usize::MAX)?;
        let (mut set_aside, mut finished, mut of_others) = (Vec::new(), Vec::new(), Vec::new());
        for call in twins {
            match call.state {
                CallState::SetAside { .. } => set_aside.push(call),
                _ if !self.has_other_credentials(&call)? => finished.push(call),
                _ if !call.marks.has(Mark::Replayed, &ask.memory) => of_others.push(call),
                _ => {}
            }
        }
        let Some(latest) = finished.pop().or_else(|| of_others.pop()) else {
            return Ok(self.replayed_in_same_reply(ask)?.or(set_aside.into_iter().next()));
        };
        for call in &mut finished {
            self.mark(call, &[Mark::Asked, Mark::Seen])?;
            self.account_for_children(call.seq, EventNo::MAX)?;
        }
        for call in &mut of_others {
            self.note_told(call)?;
        }
        Ok(Some(latest))
    }

    /// The finished calls with the begin's fingerprint that answer it, oldest first.
    fn answering_twins(&mut self, ask: &Ask, limit: usize) -> Result<Vec<Call>> {
        let (job, fingerprint, mut twins) = (self.job.id, ask.fingerprint.shortened(), Vec::new());
        if self.run.sees_all {
            return Ok(twins);
        }
        let scan = Scan {
            name: scan::name_for_twins(&fingerprint, ask.is_write(), ask.style),
            style: ask.style,
            fetch: |store: &mut Store, after, limit| store.finished_twins(job, &fingerprint, after, limit),
            settled: |call: &Call| !verdict::answers_again(call, ask.terms.effect(), ask.style, &ask.memory),
            end: CallNo::NONE,
        };
        self.scan(scan, |open, call| {
            if !open.belongs_to_another(ask, &call)? && open.has_same_input(&call) {
                twins.push(call);
            }
            Ok(twins.len() < limit)
        })?;
        Ok(twins)
    }

    /// Whether it was made inside another call than the begin's, whose own replay accounts for it.
    pub(super) fn belongs_to_another(&mut self, ask: &Ask, call: &Call) -> Result<bool> {
        let Some(parent) = call.parent.filter(|_| call.parent != ask.parent) else { return Ok(false) };
        Ok(self.store.call(self.job.id, parent)?.is_some_and(|parent| verdict::keeps_its_children(&parent)))
    }

    /// A call that is owed takes whatever input it is given.
    pub(super) fn has_same_input(&self, call: &Call) -> bool {
        call.status() == CallStatus::Pending || call.input.is_none_or(|input| self.evidence.has_input(&input))
    }

    pub(super) fn differing_fields(&mut self, ask: &Ask, call: &Call) -> Result<Vec<String>> {
        let Ok(stored) = self.value(call.args_event)? else { return Ok(vec!["*".to_owned()]) };
        let mut fields = identity::differences(&stored, ask.args.text(), &ask.terms);
        // Looking at the input uses it up, so that is left to calls which nothing else tells apart.
        let alike = fields.iter().all(|field| call.loose_fields.iter().any(|loose| within(field, loose)));
        if alike && !self.has_same_input(call) {
            fields.push(STDIN.to_owned());
        }
        Ok(fields)
    }
}
