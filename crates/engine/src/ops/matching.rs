//! Finds the earlier call that a begin means.

use std::borrow::Cow;

use super::OpenJob;
use super::open_job::SCANS;
use crate::store::{CallFilter, Store};
use ledger_core::identity::{self, Identity};
use ledger_core::json::canonical::{self, within};
use ledger_core::limits::PAGE_ROWS;
use ledger_core::model::{Call, CallStatus, Digest, Effect, Mark, Memory, Seq, ShortDigest, Style};
use ledger_core::policy::{self, Subject, Terms};
use ledger_core::protocol::CallBegin;
use ledger_core::render::mask;
use ledger_core::render::text::{listed, one_line};
use ledger_core::rules::verdict::{self, Matching, is_seen};
use ledger_core::{Code, Error, Json, Result};

/// The field that stands for a command's input when two calls are compared.
pub(super) const STDIN: &str = "stdin";

/// A begin, with what the rules make of it.
pub(super) struct Ask<'a> {
    pub begin: &'a CallBegin,
    pub terms: Terms,
    pub style: Style,
    /// As they are stored: with each secret field replaced by its digest.
    pub args: Cow<'a, Json>,
    pub program: Option<String>,
    pub fingerprint: Digest,
    /// Absent when no call has that fingerprint.
    pub last_occurrence: Option<u32>,
    pub memory: Memory,
}

impl<'a> Ask<'a> {
    pub fn new(open: &mut OpenJob, begin: &'a CallBegin) -> Result<Self> {
        let subject = Subject::new(&begin.tool, begin.args.text(), begin.exec);
        if begin.exec && subject.command.is_none() {
            return Err(Error::invalid("with `exec`, `args` must hold `argv`, a list of strings"));
        }
        let terms = Terms::of(&subject, &open.context.policies(), begin.effect);
        let args = match &terms.secret_fields[..] {
            [] => Cow::Borrowed(&begin.args),
            secrets => Cow::Owned(canonical::conceal(&begin.args, secrets)),
        };
        open.follow_policy(&begin.tool)?;
        let fingerprint = match &begin.key {
            // A command's key alone is its identity, whichever program it runs today.
            Some(key) => {
                Identity::CallerKey(key).fingerprint(&open.lineage().id, if begin.exec { "" } else { &begin.tool })
            }
            None => open.fingerprint(&begin.tool, begin.args.text(), &terms),
        };
        Ok(Self {
            begin,
            style: begin.style.unwrap_or(open.run.facts.style),
            args,
            program: subject.command.map(|command| command.program().to_owned()),
            last_occurrence: open.store.last_occurrence(open.job.id, &fingerprint.shortened())?,
            memory: open.run.memory(),
            fingerprint,
            terms,
        })
    }
}

/// A search through calls that remembers how far it need not look again.
pub(super) struct Scan<F, S> {
    pub name: ShortDigest,
    /// Up to so many calls after that position.
    pub fetch: F,
    /// Whether the call is of no interest, now and for the rest of the run.
    pub settled: S,
    /// The last position that `fetch` covers, where finding nothing costs a walk up to it.
    pub end: Seq,
}

impl OpenJob<'_> {
    fn fingerprint(&self, tool: &str, args: &str, terms: &Terms) -> Digest {
        Identity::Arguments(identity::of_arguments(args, terms)).fingerprint(&self.lineage().id, tool)
    }

    /// When the policy narrows a tool's arguments in a new way, fingerprints its calls again.
    fn follow_policy(&mut self, tool: &str) -> Result<()> {
        let policies = self.context.policies();
        let (today, stored) = (policy::narrowing(tool, &policies), self.store.narrowing(self.job.id, tool)?);
        if stored == Some(today) {
            return Ok(());
        }
        self.store.save_narrowing(self.job.id, tool, today)?;
        if stored.is_none() {
            return Ok(());
        }
        let mut filter = CallFilter { tool: Some(tool), ..CallFilter::default() };
        while let calls @ [.., last] = &self.calls(filter.clone(), PAGE_ROWS)?[..] {
            filter.after = last.seq;
            for call in calls.iter().filter(|call| call.facts.caller_key.is_none()) {
                let known_by = self.value(call.args_event)?.ok().and_then(|args| {
                    let terms = Terms::of(&Subject::new(tool, &args, call.facts.exec), &policies, None);
                    identity::can_be_known(&args, &terms).then(|| self.fingerprint(tool, &args, &terms).shortened())
                });
                match known_by {
                    Some(fingerprint) => self.store.save_fingerprint(self.job.id, call.seq, &fingerprint)?,
                    None => self.note_opaque(call)?,
                }
            }
        }
        self.store.remove_bookmarks(self.job.id, SCANS)
    }

    /// Hands each call that is not settled to `visit`, oldest first, until that returns `false`.
    pub(super) fn scan(
        &mut self,
        scan: Scan<impl Fn(&mut Store, Seq, usize) -> Result<Vec<Call>>, impl Fn(&Call) -> bool>,
        mut visit: impl FnMut(&mut Self, Call) -> Result<bool>,
    ) -> Result<()> {
        const FIRST_BATCH: usize = 4;
        const CHEAP_WALK: Seq = 64;
        let start =
            self.store.bookmark(self.job.id, SCANS, &scan.name)?.map_or(self.lineage().calls_before, |at| at as Seq);
        let (mut after, mut settled_through, mut skipped, mut batch) = (start, start, 0, FIRST_BATCH);
        'search: loop {
            let calls = (scan.fetch)(&mut self.store, after, batch)?;
            let exhausted = calls.len() < batch;
            for call in calls {
                let unbroken = settled_through == std::mem::replace(&mut after, call.seq);
                if !(scan.settled)(&call) {
                    if !visit(self, call)? {
                        break 'search;
                    }
                } else if unbroken {
                    (settled_through, skipped) = (after, skipped + 1);
                }
            }
            if exhausted {
                settled_through = if settled_through == after { after.max(scan.end) } else { settled_through };
                break;
            }
            batch = (batch * 4).min(PAGE_ROWS);
        }
        if skipped >= FIRST_BATCH - 1 || scan.end > 0 && settled_through > start + CHEAP_WALK {
            self.store.save_bookmark(self.job.id, SCANS, &scan.name, settled_through.into())?;
        }
        Ok(())
    }

    pub(super) fn find_match(&mut self, ask: &Ask) -> Result<Option<Call>> {
        let exact = match verdict::matching(ask.begin.key.is_some(), ask.terms.effect(), ask.style) {
            _ if ask.last_occurrence.is_none() => None,
            Matching::Unique => self.unique_match(ask)?,
            Matching::EarliestUnseen => {
                let unfinished = self.unfinished_match(ask)?;
                let finished = self.unseen_twins(ask, 1, |_| true)?.pop();
                unfinished.into_iter().chain(finished).min_by_key(|call| call.seq)
            }
            Matching::Forgotten { writes } => match self.unfinished_match(ask)? {
                Some(call) => Some(call),
                None => self.forgotten_match(ask, writes)?,
            },
        };
        if exact.is_some() || ask.begin.key.is_some() {
            return Ok(exact);
        }
        self.denied_match(ask)?.map_or_else(|| self.loose_match(ask), |denied| Ok(Some(denied)))
    }

    /// Asking again does not get round a denial. Under a rule with `approval`, a person is asked anew instead.
    fn denied_match(&mut self, ask: &Ask) -> Result<Option<Call>> {
        if ask.last_occurrence.is_none() || ask.terms.approval {
            return Ok(None);
        }
        for seq in self.lineage().denied_calls.clone() {
            let call = self.store.call(self.job.id, seq)?;
            if let Some(call) = call.filter(|call| call.facts.denied && call.fingerprint == ask.fingerprint.shortened())
            {
                return Ok(Some(call));
            }
        }
        Ok(None)
    }

    fn unique_match(&mut self, ask: &Ask) -> Result<Option<Call>> {
        let fingerprint = ask.fingerprint.shortened();
        let mut twins = self.store.unfinished_twins(self.job.id, &fingerprint, 0)?;
        twins.extend(self.store.finished_twins(self.job.id, &fingerprint, 0, usize::MAX)?);
        twins.retain(|call| ask.begin.key.is_some() || self.has_same_input(call));
        let Some(call) = verdict::unique_among(twins, &ask.memory) else { return Ok(None) };
        if let (Some(key), false) = (&ask.begin.key, ask.begin.exec)
            && let Ok(stored) = self.value(call.args_event)?
            && identity::of_arguments(&stored, &ask.terms) != identity::of_arguments(ask.args.text(), &ask.terms)
        {
            let fields = listed(identity::differences(&stored, ask.args.text(), &ask.terms));
            let message = format!(
                "key `{}` belongs to call {}, whose arguments differ in: {fields}",
                one_line(&mask::text(key), 100),
                call.key.short()
            );
            return Err(Error::new(Code::KeyConflict, message)
                .hint("give a new call a new key, or list fields that may vary in ignore_fields"));
        }
        Ok(Some(call))
    }

    fn unfinished_match(&mut self, ask: &Ask) -> Result<Option<Call>> {
        let twins = self.store.unfinished_twins(self.job.id, &ask.fingerprint.shortened(), self.run.no)?;
        Ok(twins.into_iter().find(|call| self.has_same_input(call)))
    }

    /// The latest of the forgotten twins. Being told of it makes all of them seen.
    fn forgotten_match(&mut self, ask: &Ask, writes: bool) -> Result<Option<Call>> {
        let mut twins = self.unseen_twins(ask, usize::MAX, |call| verdict::reminds(call, writes))?;
        let latest = twins.pop();
        twins.iter_mut().try_for_each(|call| self.mark(call, &[Mark::Asked, Mark::Seen]))?;
        Ok(latest)
    }

    fn unseen_twins(&mut self, ask: &Ask, limit: usize, counts: impl Fn(&Call) -> bool) -> Result<Vec<Call>> {
        let (job, fingerprint) = (self.job.id, ask.fingerprint.shortened());
        let scan = Scan {
            name: Digest::of_parts(&[&fingerprint.0, &[ask.terms.effect().is_write().into(), ask.style as u8]])
                .shortened(),
            fetch: |store: &mut Store, after, limit| store.finished_twins(job, &fingerprint, after, limit),
            settled: |call: &Call| is_seen(call, &ask.memory) || !counts(call),
            end: 0,
        };
        let mut twins = Vec::new();
        self.scan(scan, |open, call| {
            twins.extend(Some(call).filter(|call| open.has_same_input(call)));
            Ok(twins.len() < limit)
        })?;
        Ok(twins)
    }

    /// A call that the decision `same` has freed in just the fields that differ.
    fn loose_match(&mut self, ask: &Ask) -> Result<Option<Call>> {
        for seq in self.lineage().loose_calls.clone() {
            let mut call = self.call(seq)?;
            // Asked for again in the very words that have just matched it, a `once` call is still that call.
            if call.effect == Effect::Once
                && call.notes.loosely_asked_as == Some(ask.fingerprint.shortened())
                && self.has_same_input(&call)
            {
                return Ok(Some(call));
            }
            if call.tool != ask.begin.tool || is_seen(&call, &ask.memory) || call.is_running_in(self.run.no) {
                continue;
            }
            let is_loose = |field: &String| call.facts.loose_fields.iter().any(|loose| within(field, loose));
            if self.differing_fields(ask, &call)?.iter().all(is_loose) {
                call.notes.loosely_asked_as = Some(ask.fingerprint.shortened());
                return Ok(Some(call));
            }
        }
        Ok(None)
    }

    /// A call that is owed takes whatever input it is given.
    fn has_same_input(&self, call: &Call) -> bool {
        call.status == CallStatus::Pending || call.notes.input.is_none_or(|input| self.evidence.has_input(&input))
    }

    pub(super) fn differing_fields(&mut self, ask: &Ask, call: &Call) -> Result<Vec<String>> {
        let Ok(stored) = self.value(call.args_event)? else { return Ok(vec!["*".to_owned()]) };
        let mut fields = identity::differences(&stored, ask.args.text(), &ask.terms);
        // Looking at the input uses it up, so that is left to calls which nothing else tells apart.
        let alike = fields.iter().all(|field| call.facts.loose_fields.iter().any(|loose| within(field, loose)));
        if alike && !self.has_same_input(call) {
            fields.push(STDIN.to_owned());
        }
        Ok(fields)
    }
}
