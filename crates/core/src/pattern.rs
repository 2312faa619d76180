//! Regular expressions that are put together from parts.
//!
//! Parsing one from text would link the parser's Unicode tables. They are a third of all that the loader must
//! relocate, at every start of a hook.

use regex_automata::meta::Regex;
use regex_syntax::hir::{Hir, Repetition};

/// `None` if it is too large.
pub fn compile(pattern: &Hir) -> Option<Regex> {
    Regex::builder().build_from_hir(pattern).ok()
}

pub fn text(text: &str) -> Hir {
    Hir::literal(text.as_bytes())
}

pub fn sequence(parts: impl Into<Vec<Hir>>) -> Hir {
    Hir::concat(parts.into())
}

/// The first that matches.
pub fn either(choices: impl Into<Vec<Hir>>) -> Hir {
    Hir::alternation(choices.into())
}

/// One of the texts between the bars.
pub fn one_of(texts: &str) -> Hir {
    Hir::alternation(texts.split('|').map(text).collect())
}

/// As often as it can.
pub fn repeated(part: Hir, min: u32, max: Option<u32>) -> Hir {
    Hir::repetition(Repetition { min, max, greedy: true, sub: Box::new(part) })
}

pub fn optional(parts: impl Into<Vec<Hir>>) -> Hir {
    repeated(sequence(parts), 0, Some(1))
}
