//! The calls that the drill has seen, and which call of the unbroken run each one is.

use std::time::{Duration, Instant};

use ledger_core::identity;
use ledger_core::json::canonical;
use ledger_core::model::{CallView, Key};
use ledger_core::policy::{Subject, Terms};
use ledger_core::protocol::{CallBegin, CallFinish, Context};
use ledger_core::render::{describe, mask};

const LABEL_CHARS: usize = 90;

/// One begin.
#[derive(Clone)]
pub struct Call {
    pub begin: CallBegin,
    pub terms: Terms,
    /// For the report, so without secrets.
    pub label: String,
    /// Its index among the unbroken run's calls.
    pub original: Option<usize>,
    /// Which start of the command asked for it: 0 for the one that is killed.
    pub launch: usize,
    pub key: Key,
    /// It began while another call was running beside it.
    pub is_parallel: bool,
    /// Present if it was told to execute.
    pub attempt: Option<Attempt>,
}

#[derive(Clone)]
pub struct Attempt {
    pub number: u32,
    pub began: Instant,
    pub took: Duration,
    pub fate: Fate,
}

/// What the drill knows of a tool that was told to execute.
#[derive(Clone)]
pub enum Fate {
    /// It may be anywhere in its work.
    Unknown,
    NotRun,
    /// It was killed while it waited for a call inside it.
    Halfway,
    /// It ended, and the kill kept this from the ledger.
    Unrecorded(Box<CallFinish>),
    Recorded(Box<CallFinish>),
}

impl Call {
    pub fn new(begin: &CallBegin, context: &Context, launch: usize) -> Self {
        let subject = Subject::new(&begin.tool, begin.args.text(), begin.exec);
        let terms = Terms::of(&subject, &context.policies(), begin.effect);
        let args = mask::value(&canonical::conceal(&begin.args, &terms.secret_fields));
        let view = CallView { tool: begin.tool.clone(), args, exec: begin.exec, ..CallView::default() };
        let label = describe::call(&view, LABEL_CHARS);
        Self {
            begin: begin.clone(),
            terms,
            label,
            original: None,
            launch,
            key: Key::default(),
            is_parallel: false,
            attempt: None,
        }
    }

    pub fn fate(&self) -> Option<&Fate> {
        self.attempt.as_ref().map(|attempt| &attempt.fate)
    }

    pub fn set_fate(&mut self, fate: Fate) {
        if let Some(attempt) = &mut self.attempt {
            attempt.took = attempt.began.elapsed();
            attempt.fate = fate;
        }
    }

    pub fn has_run(&self) -> bool {
        matches!(self.fate(), Some(Fate::Unrecorded(_) | Fate::Recorded(_)))
    }

    /// The arguments that count and differ, and `key` if the caller's keys do.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut fields = identity::differences(other.begin.args.text(), self.begin.args.text(), &self.terms);
        if self.begin.key != other.begin.key {
            fields.push("key".to_owned());
        }
        fields
    }

    /// The nearest of the unbroken run's calls that is not `taken`, so that neither order nor a timestamp matters.
    pub fn find_in(&self, unbroken: &[Self], taken: impl Fn(usize) -> bool) -> Option<usize> {
        let open =
            || (0..unbroken.len()).filter(|&index| unbroken[index].begin.tool == self.begin.tool && !taken(index));
        let is_equal = |&index: &usize| {
            let other = &unbroken[index].begin;
            other.key == self.begin.key && other.args.text() == self.begin.args.text()
        };
        let distance = |&index: &usize| {
            let fields = self.differences(&unbroken[index]);
            // Values of another shape differ in more than one field.
            fields.iter().map(|field| if field == "*" || field == "argv" { 8 } else { 1 }).sum::<usize>()
        };
        open().find(is_equal).or_else(|| open().min_by_key(distance))
    }
}
