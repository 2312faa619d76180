//! What an erasure takes, and how a remark leaves an event's detail without breaking the chain.
//!
//! A remark is free text outside a payload: a reason, a failure's message, a summary, a label or a caller's own id.
//! An event's hash covers each string of its detail by digest, so a stand-in with that digest can take its place.

use std::collections::HashSet;

use crate::json::tokens::{Tokens, as_text};
use crate::model::{CallNo, Digest, Event, EventType, RunNo};
use crate::secrets::leaves;
use crate::{Error, Result};

/// What is shown in place of erased text.
pub const ERASED: &str = "[erased]";
const STAND_IN_OPENER: &str = "[erased ";
const STAND_IN_BYTES: usize = STAND_IN_OPENER.len() + 33;
/// A shorter text would match nearly everything.
const SHORTEST_TEXT: usize = 3;
/// Bounds the memory that one call's words take.
const MOST_WORDS: usize = 100_000;

pub fn is_erased(text: &str) -> bool {
    text == ERASED || text.len() == STAND_IN_BYTES && text.starts_with(STAND_IN_OPENER) && text.ends_with(']')
}

/// What takes the place of a text that must still be known when it comes again.
pub fn stand_in(text: &str) -> String {
    format!("{STAND_IN_OPENER}{}]", Digest::of(text).shortened())
}

/// Replaces the string values that `picks` takes. It gets the outermost member's name, the innermost's, and the token.
fn with_stand_ins(detail: &str, mut picks: impl FnMut(&str, &str, &str) -> bool) -> String {
    let (mut result, mut copied) = (String::with_capacity(detail.len() + 128), 0);
    let (mut depth, mut outer, mut inner) = (0_usize, "", "");
    let mut tokens = Tokens::new(detail);
    while let Some(token) = tokens.next() {
        let content = token.text.trim_matches('"');
        match token.first() {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' if tokens.at_colon() => {
                inner = content;
                outer = if depth == 1 { content } else { outer };
            }
            b'"' if !is_stand_in(token.text) && picks(outer, inner, token.text) => {
                result += &detail[copied..token.offset];
                result.extend(["\"", &stand_in(token.text), "\""]);
                copied = token.offset + token.text.len();
            }
            _ => {}
        }
    }
    result + &detail[copied..]
}

fn is_stand_in(token: &str) -> bool {
    token.len() == STAND_IN_BYTES + 2 && token[1..].starts_with(STAND_IN_OPENER) && token.ends_with("]\"")
}

/// The form in which an event's hash covers its detail. Erasing a remark leaves it the same.
pub fn committed(detail: &str) -> String {
    with_stand_ins(detail, |_, _, _| true)
}

pub fn has_stand_in(detail: &str) -> bool {
    detail.contains(STAND_IN_OPENER) && Tokens::new(detail).any(|token| is_stand_in(token.text))
}

/// The kinds of remark.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Remark {
    /// Why a call was decided or redacted. Also a checkpoint's label, a caller's key and an external id.
    Note,
    /// How that run failed, stopped or was forced. It may quote any part of any call so far.
    Ending(RunNo),
    /// A job's label, a caller's id for a session, a trace, a turn or a request, or an output file's path.
    Tag,
}

impl Remark {
    fn in_detail(event: &Event, outer: &str, inner: &str) -> Option<Self> {
        match (outer, inner) {
            // A hold's reason is one of a few fixed words.
            ("reason", _) if event.kind == EventType::CallHold => None,
            ("reason", _) if event.kind == EventType::RunInterrupt => Some(Self::Ending(event.run)),
            ("failure", "message") | ("overrode", _) => Some(Self::Ending(event.run)),
            ("reason" | "label", _) => Some(Self::Note),
            ("labels" | "provider_session_id" | "trace_id" | "turn" | "call_id" | "origin", _) => Some(Self::Tag),
            ("outputs", "path") => Some(Self::Tag),
            _ => None,
        }
    }
}

/// What is to be erased from a job.
#[derive(Debug)]
pub enum Sought {
    Everything,
    /// Whatever holds this text, which is in lower case.
    Text(String),
    /// One call, with what quotes its values. `since` is the run that first asked for it.
    Call {
        call: CallNo,
        since: RunNo,
        words: HashSet<String>,
    },
}

impl Sought {
    pub fn text(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.chars().count() < SHORTEST_TEXT {
            return Err(Error::invalid(format!("the text to erase must have at least {SHORTEST_TEXT} characters")));
        }
        Ok(Self::Text(text.to_lowercase()))
    }

    /// `values` are the call's arguments and outcomes, as JSON.
    pub fn call<'a>(call: CallNo, since: RunNo, values: impl IntoIterator<Item = &'a str>) -> Self {
        let mut found = HashSet::new();
        for value in values.into_iter().flat_map(leaves) {
            // An everyday word would take every checkpoint and reason of the job with it.
            let telling = words(&value).filter(|word| word.len() >= 8 || word.contains(|c: char| c.is_ascii_digit()));
            let candidates = telling.chain([&*value]).filter(|word| (4..=1024).contains(&word.len()));
            found.extend(candidates.take(MOST_WORDS.saturating_sub(found.len())).map(str::to_owned));
        }
        Self::Call { call, since, words: found }
    }

    pub fn is_in_text(&self, text: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Text(sought) => text.to_lowercase().contains(sought),
            Self::Call { words: sought, .. } => sought.contains(text) || words(text).any(|word| sought.contains(word)),
        }
    }

    /// However it is escaped, also in JSON within a string.
    pub fn is_in_json(&self, json: &str) -> bool {
        let Self::Text(_) = self else {
            return matches!(self, Self::Everything) || leaves(json).any(|value| self.is_in_text(&value));
        };
        // Each level of nesting doubles the backslashes, so this ends after a few.
        let unescaped =
            Tokens::new(json).filter(|token| token.text.contains('\\')).filter_map(|token| as_text(token.text));
        self.is_in_text(json)
            || json.contains('\\')
                && unescaped.into_iter().any(|text| text.len() + 2 < json.len() && self.is_in_json(&text))
    }

    /// `call` is the call that the remark is about.
    pub fn takes(&self, kind: Remark, call: Option<CallNo>, text: &str) -> bool {
        !is_erased(text)
            && match (self, kind) {
                (Self::Call { .. }, Remark::Tag) => false,
                (Self::Call { since, .. }, Remark::Ending(run)) if run >= *since => true,
                (Self::Call { call: own, .. }, _) if call == Some(*own) => true,
                _ => self.is_in_text(text),
            }
    }

    /// The event's detail without the remarks that it takes, and their number.
    pub fn erase_remarks(&self, event: &Event) -> (String, u32) {
        let mut count = 0;
        let call = event.call.filter(|_| event.kind != EventType::CallRedact);
        let detail = with_stand_ins(&event.detail, |outer, inner, token| {
            let kind = Remark::in_detail(event, outer, inner);
            let taken = kind.zip(as_text(token)).is_some_and(|(kind, text)| self.takes(kind, call, &text));
            count += u32::from(taken);
            taken
        });
        (detail, count)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    const JOINERS: [char; 5] = ['@', '.', '_', '-', '+'];
    text.split(|c: char| !c.is_alphanumeric() && !JOINERS.contains(&c)).map(|word| word.trim_matches(JOINERS))
}

/// Looks for a text in the chunks of files and streams. Their order is unknown, so any may follow any other.
pub struct ChunkSearch<'a> {
    sought: &'a Sought,
    /// The lengths of the text's starts with which some chunk ends, and of those whose rest begins some chunk.
    ends_with: HashSet<usize>,
    begins_with_rest: HashSet<usize>,
}

impl<'a> ChunkSearch<'a> {
    pub fn new(sought: &'a Sought) -> Self {
        Self { sought, ends_with: HashSet::new(), begins_with_rest: HashSet::new() }
    }

    /// Whether the chunks so far hold it.
    pub fn finds_with(&mut self, chunk: &[u8]) -> bool {
        if let Sought::Text(text) = self.sought {
            for (start, rest) in (1..text.len()).map(|length| text.as_bytes().split_at(length)) {
                if chunk[chunk.len().saturating_sub(start.len())..].eq_ignore_ascii_case(start) {
                    self.ends_with.insert(start.len());
                }
                if chunk[..rest.len().min(chunk.len())].eq_ignore_ascii_case(rest) {
                    self.begins_with_rest.insert(start.len());
                }
            }
        }
        !self.ends_with.is_disjoint(&self.begins_with_rest) || self.sought.is_in_json(&String::from_utf8_lossy(chunk))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(kind: EventType, detail: &str) -> Event {
        Event { detail: detail.to_owned(), run: RunNo(2), ..Event::new(kind) }
    }

    #[test]
    fn erasing_a_remark_keeps_the_hash_and_any_other_edit_does_not() {
        let end =
            event(EventType::RunEnd, r#"{"failure":{"class":"execution","message":"no \"Ana\""},"status":"failed"}"#);
        let (detail, count) = Sought::Everything.erase_remarks(&end);
        assert!(count == 1 && !detail.contains("Ana") && detail.contains("execution") && has_stand_in(&detail));
        assert_eq!(committed(&detail), committed(&end.detail));
        assert_ne!(committed(&end.detail.replace("Ana", "Bob")), committed(&end.detail));
        assert_eq!(Sought::Everything.erase_remarks(&event(EventType::RunEnd, &detail)).1, 0);
        assert_eq!(Sought::Everything.erase_remarks(&event(EventType::CallHold, r#"{"reason":"approval"}"#)).1, 0);
    }

    #[test]
    fn a_text_is_found_in_any_case_and_escaping_and_across_chunks() {
        let sought = Sought::text(" Zoë/Ng ").unwrap();
        for json in [r#"{"ZOË/NG":1}"#, r#""zo\u00eb\/ng""#, r#"["{\"to\":\"Zo\\u00eb/Ng\"}"]"#] {
            assert!(sought.is_in_json(json), "{json}");
        }
        assert!(!sought.is_in_json(r#"["Zoë", "\\", "Ng"]"#) && Sought::text("  a ").is_err());
        let (first, second) = "to Zoë/Ng.".as_bytes().split_at(6);
        let mut search = ChunkSearch::new(&sought);
        assert!(!search.finds_with(second) && !search.finds_with(b"other") && search.finds_with(first));
    }

    #[test]
    fn a_call_takes_what_quotes_it_and_leaves_everyday_words() {
        let sought = Sought::call(CallNo(1), RunNo(2), [r#"{"line":"send the mail to ana@example.com","pin":4821}"#]);
        assert!(sought.is_in_json(r#"{"done":["ana@example.com"]}"#) && sought.is_in_text("her pin, 4821."));
        assert!(!sought.is_in_json(r#"{"line":"the mail was sent"}"#));
        assert!(
            sought.takes(Remark::Ending(RunNo(2)), None, "cut: ana@exa")
                && sought.takes(Remark::Note, Some(CallNo(1)), "x")
        );
        assert!(!sought.takes(Remark::Ending(RunNo(1)), None, "x") && !sought.takes(Remark::Tag, None, "4821"));
    }
}
