//! `call.begin`: the request and its answer.

use std::borrow::Cow;

use super::outputs::check_paths;
use super::payloads::Loss;
use super::{OpenJob, Target, Transaction, check_label, check_name, check_value};
use crate::store::Twins;
use ledger_core::identity::{self, Identity};
use ledger_core::json::canonical;
use ledger_core::model::*;
use ledger_core::policy::{Subject, Terms};
use ledger_core::protocol::*;
use ledger_core::rules::divergence::Family;
use ledger_core::rules::verdict;
use ledger_core::{Error, Json, Result};

/// Stands in for the lineage in a key that all jobs share.
const NO_LINEAGE: &str = "";

/// A begin, with what the rules make of it.
#[derive(Clone)]
pub(super) struct Ask<'a> {
    pub begin: &'a CallBegin,
    pub terms: Terms,
    pub style: Style,
    /// As they are stored: with each secret field replaced by its digest.
    pub args: Cow<'a, Json>,
    pub program: Option<String>,
    pub inner_programs: Vec<ShortDigest>,
    /// The job has no call of its tool.
    pub is_new_tool: bool,
    pub fingerprint: Digest,
    /// Absent when no call has that fingerprint.
    pub twins: Option<Twins>,
    pub memory: Memory,
    /// What all jobs know it by, if its scope is `ledger`.
    pub shared_key: Option<ShortDigest>,
    pub parent: Option<CallNo>,
    /// Its origin, as the store knows it.
    pub origin: Option<ShortDigest>,
    /// The model's reply that it belongs to, if its origin shows one.
    pub reply: Option<ShortDigest>,
}

impl<'a> Ask<'a> {
    fn new(open: &mut OpenJob, begin: &'a CallBegin) -> Result<Self> {
        let subject = Subject::new(&begin.tool, begin.args.text(), begin.exec);
        if begin.exec && subject.command.is_none() {
            return Err(Error::invalid("with `exec`, `args` must hold `argv`, a list of strings"));
        }
        let mut terms = Terms::of(&subject, &open.context.policies(), begin.effect);
        if begin.always {
            terms.effect = Some(verdict::effect_of_always(terms.effect, begin.key.is_some())?);
        }
        let args = match &terms.secret_fields[..] {
            [] => Cow::Borrowed(&begin.args),
            secrets => Cow::Owned(canonical::conceal(&begin.args, secrets)),
        };
        let is_new_tool = !open.follow_policy(&begin.tool)?;
        open.list_standing_calls()?;
        let shared_key = shared_key(begin, &terms);
        let fingerprint = fingerprint(begin, &terms, &open.lineage().id);
        // A job that runs inside another job's call inherits a parent that is not its own.
        let parent = begin.parent.map(|key| open.store.call_by_key(open.job.id, &key)).transpose()?.flatten();
        let origin = begin.origin.as_deref();
        Ok(Self {
            begin,
            style: begin.style.unwrap_or(open.run.style),
            args,
            inner_programs: identity::inner_programs(&open.lineage().id, &subject, begin.exec),
            is_new_tool,
            program: subject.command.map(|command| command.program().to_owned()),
            twins: open.store.twins(open.job.id, &fingerprint.shortened())?,
            memory: open.memory(),
            shared_key,
            parent: parent.map(|call| call.seq).filter(|&seq| seq > open.lineage().calls_before),
            origin: origin.map(|origin| identity::origin(&open.lineage().id, &begin.tool, origin)),
            reply: origin.and_then(verdict::reply_of),
            fingerprint,
            terms,
        })
    }

    pub fn is_write(&self) -> bool {
        self.terms.effect().is_write()
    }

    pub fn family(&self) -> Family<'_> {
        Family { tool: &self.begin.tool, program: self.program.as_deref(), inner_programs: &self.inner_programs }
    }

    pub fn is_approved(&self, call: &Call) -> bool {
        call.state.approved().is_some_and(|approved| approved == canonical::digest(self.args.text()))
    }
}

pub(super) fn fingerprint(begin: &CallBegin, terms: &Terms, lineage: &str) -> Digest {
    match &begin.key {
        // A command's key alone is its identity, whichever program it runs today.
        Some(key) => Identity::CallerKey(key).fingerprint(lineage, if begin.exec { "" } else { &begin.tool }),
        None => Identity::Arguments(identity::of_arguments(begin.args.text(), terms)).fingerprint(lineage, &begin.tool),
    }
}

pub(super) fn shared_key(begin: &CallBegin, terms: &Terms) -> Option<ShortDigest> {
    let is_shared = terms.scope == Some(Scope::Ledger) && (begin.key.is_some() || terms.effect() == Effect::Once);
    is_shared.then(|| fingerprint(begin, terms, NO_LINEAGE).shortened())
}

pub(super) fn check(op: &CallBegin) -> Result<()> {
    check_name("tool", &op.tool)?;
    check_value("args", &op.args)?;
    check_label("key", op.key.as_ref())?;
    check_label("origin", op.origin.as_ref())?;
    check_paths(&op.outputs)?;
    if let Some(call_id) = op.call_id.as_ref().filter(|id| !id.is_empty()) {
        check_name("call_id", call_id)?;
    }
    for (member, name) in [("key", &op.key), ("origin", &op.origin)] {
        if name.as_ref().is_some_and(String::is_empty) {
            return Err(Error::invalid(format!("`{member}` is empty, which would make all such calls one"))
                .hint("leave it out, or name the call"));
        }
    }
    Ok(())
}

pub(super) fn call_begin(op: &CallBegin, tx: &mut Transaction) -> Result<Begun> {
    check(op)?;
    tx.change(Target::Run(&op.run_id), |open| {
        let mut answer = answer_once(op, open)?;
        // Only now, so that neither secrets nor their traces are in the answer that is kept.
        match &mut answer {
            Begun::Replay(replay) => open.restore_echoes(replay, &op.args)?,
            Begun::Execute(execution) if op.exec => open.name_what_to_withhold(execution)?,
            _ => {}
        }
        Ok(answer)
    })
}

fn answer_once(op: &CallBegin, open: &mut OpenJob) -> Result<Begun> {
    if let Some(first) = open.first_answer(op)? {
        return repeat(op, open, first);
    }
    let answer = answer(op, open)?;
    if open.context.request_id.is_some() && !(op.wait_ms > 0 && answer.may_lapse()) {
        open.keep_answer(op, &without_receipt(&answer))?;
    }
    Ok(answer)
}

fn answer(op: &CallBegin, open: &mut OpenJob) -> Result<Begun> {
    open.require_live(&op.run_id)?;
    let ask = Ask::new(open, op)?;
    let answer = match open.find_match(&ask)? {
        Some(matched) => {
            let (seq, answer) = (matched.call.seq, open.answer_match(&ask, matched)?);
            open.survey_behind(&ask, seq).map(|()| answer)?
        }
        None => open.answer_new(&ask)?,
    };
    open.note_verdict(&answer)?;
    Ok(answer)
}

/// A receipt must exist in one place only, where it can be erased. The watched files are many, and are listed again.
fn without_receipt(answer: &Begun) -> Begun {
    match answer.clone() {
        Begun::Replay(replay) => Begun::Replay(Replay { result: None, error: None, ..replay }),
        Begun::Execute(execution) => Begun::Execute(Execution { watch: None, ..execution }),
        hold => hold,
    }
}

/// The answer to a request that is sent again. `execute` stands only while its attempt does.
fn repeat(op: &CallBegin, open: &mut OpenJob, first: Begun) -> Result<Begun> {
    if let Begun::Hold(_) = first {
        return Ok(first);
    }
    let Some(mut call) = open.store.call_by_key(open.job.id, &first.idempotency_key())? else {
        // It was given another job's receipt, and changes nothing by asking again.
        return answer(op, open);
    };
    match first {
        Begun::Execute(execution) => {
            open.require_live(&op.run_id)?;
            if call.is_running_in(open.run.no) && call.attempt == execution.attempt {
                let watch = open.announce_outputs(&call, &op.outputs)?;
                return Ok(Begun::Execute(Execution { downstream_key: call.downstream_key(), watch, ..execution }));
            }
        }
        Begun::Replay(replay) => {
            if let Ok(outcome) = open.outcome_at(&call, replay.event)? {
                return Ok(Begun::Replay(replay.with_outcome(outcome)));
            }
        }
        Begun::Hold(_) => {}
    }
    match call.status().is_finished().then(|| open.receipt(&call)).transpose()? {
        Some(Ok(outcome)) => Ok(Begun::Replay(open.replay_of(&call, outcome, op.style.unwrap_or(open.run.style))?)),
        Some(Err(Loss::TooLarge)) => Err(open.too_large(&call)),
        _ => open.held(&mut call),
    }
}
