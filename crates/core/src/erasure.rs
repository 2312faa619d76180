//! What an erasure takes, and how a remark leaves an event's detail without breaking the chain.
//!
//! A remark is free text outside a payload: a reason, a failure's message, a summary, a label or a caller's own id.
//! An event's hash covers each string of its detail by digest, so a stand-in with that digest can take its place.

use std::collections::HashSet;

use percent_encoding::percent_decode_str;

use crate::json::tokens::{Tokens, as_text};
use crate::model::{Action, CallNo, CallStatus, Digest, Event, EventType, RunNo};
use crate::protocol::{Begun, Reply};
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

/// What the walk over a job knows of an event, beyond the event itself.
#[derive(Debug, Clone, Copy, Default)]
pub struct EventFacts {
    /// The erasure takes one of its remarks.
    pub lost_remark: bool,
    /// For a decision.
    pub action: Option<Action>,
    /// The erasure has taken the arguments of its call.
    pub lost_arguments: bool,
    /// It is the hold of a diverged call that was removed.
    pub of_removed_call: bool,
    pub of_latest_run: bool,
}

/// What becomes of an event's payload.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PayloadFate {
    Erased,
    Kept,
    ErasedIfInValue,
    ErasedIfInValueOrFiles,
    /// It stays, and the report says so if its value holds what is sought.
    NamedIfInValue,
}

/// Whether a stored answer may quote a user or a tool, even in part.
pub fn may_quote(answer: &Reply) -> bool {
    match answer {
        Reply::CallBegin(begun) => match &**begun {
            Begun::Execute(execution) => execution.watch.is_some(),
            Begun::Replay(replay) => replay.result.is_some() || replay.error.is_some(),
            Begun::Hold(_) => true,
        },
        Reply::CallFinish(_) | Reply::RunCheckpoint(_) | Reply::RunInterrupt(_) | Reply::ModelFinish(_) => false,
        _ => true,
    }
}

/// What is to be erased from a job.
#[derive(Debug)]
pub enum Sought {
    Everything,
    /// Whatever holds this text, which is in lower case, also as a URL writes it.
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
            Self::Text(sought) => {
                let holds = |text: &str| text.to_lowercase().contains(sought);
                let holds_encoded =
                    |text: &str| text.contains('%') && holds(&percent_decode_str(text).decode_utf8_lossy());
                let holds_either = |text: &str| holds(text) || holds_encoded(text);
                // A form writes a space as a plus.
                holds_either(text)
                    || sought.contains(' ') && text.contains('+') && holds_either(&text.replace('+', " "))
            }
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

    pub fn fate_of_payload(&self, event: &Event, facts: EventFacts) -> PayloadFate {
        // A checkpoint's id follows from its label, and a decision to fail repeats its reason as the error.
        let repeats_remark = event.kind == EventType::RunCheckpoint
            || facts.action.is_some_and(|action| action.status() == CallStatus::Failed);
        match (self, event.kind) {
            _ if facts.lost_remark && repeats_remark => PayloadFate::Erased,
            // These are digests, without which what stays would show its secrets.
            (_, EventType::JobSecrets) => PayloadFate::Kept,
            (Self::Everything, _) => PayloadFate::Erased,
            // An outcome is about the same thing as the arguments.
            (Self::Text(_), _) if facts.lost_arguments => PayloadFate::Erased,
            (Self::Text(_), _) => PayloadFate::ErasedIfInValueOrFiles,
            // A diverged call that was removed may repeat the arguments, and any reply of the model may quote them.
            (Self::Call { call, .. }, _) if event.call == Some(*call) || facts.of_removed_call => PayloadFate::Erased,
            (Self::Call { .. }, EventType::ModelReply) => PayloadFate::Erased,
            (Self::Call { .. }, EventType::RunCheckpoint) => PayloadFate::ErasedIfInValue,
            // These are the job's own source, and a resume needs them.
            (Self::Call { .. }, EventType::RunStart | EventType::RunResume) if facts.of_latest_run => {
                PayloadFate::NamedIfInValue
            }
            (Self::Call { .. }, _) => PayloadFate::Kept,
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
    use crate::protocol::Method;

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
    fn a_text_is_found_in_a_url_and_a_form() {
        let finds = |text, json| Sought::text(text).unwrap().is_in_json(json);
        assert!(finds("ana+shop@example.com", r#"{"url":"https://a.example/?to=Ana%2bshop%40example.com"}"#));
        assert!(finds("zoë ng", r#""name=Zo%C3%8B+Ng""#) && finds("ana li", r#""ana+li""#) && finds("5%40", "5%40"));
        assert!(!finds("ana@example.com", r#""ana%41example.com, 100% of ana+example.com""#));
    }

    #[test]
    fn a_payload_goes_by_what_is_sought_and_with_a_remark_that_it_repeats() {
        use EventType::*;
        use PayloadFate::*;
        let (all, text) = (Sought::Everything, Sought::text("ana").unwrap());
        let (own, other) = (Sought::call(CallNo(1), RunNo(1), []), Sought::call(CallNo(2), RunNo(1), []));
        let plain = EventFacts::default();
        let lost_remark = |action| EventFacts { lost_remark: true, action, ..plain };
        for (sought, kind, facts, fate) in [
            (&all, CallFinish, plain, Erased),
            (&all, JobSecrets, plain, Kept),
            (&text, CallFinish, plain, ErasedIfInValueOrFiles),
            (&text, CallFinish, EventFacts { lost_arguments: true, ..plain }, Erased),
            (&text, CallBegin, lost_remark(None), ErasedIfInValueOrFiles),
            (&text, RunCheckpoint, lost_remark(None), Erased),
            (&own, CallFinish, plain, Erased),
            (&other, CallFinish, plain, Kept),
            (&other, CallHold, EventFacts { of_removed_call: true, ..plain }, Erased),
            (&other, CallDecision, lost_remark(Some(Action::Fail)), Erased),
            (&other, CallDecision, lost_remark(Some(Action::Deny)), Erased),
            (&other, CallDecision, lost_remark(Some(Action::Adopt)), Kept),
            (&other, CallDecision, EventFacts { action: Some(Action::Fail), ..plain }, Kept),
            (&other, ModelReply, plain, Erased),
            (&other, RunCheckpoint, plain, ErasedIfInValue),
            (&other, RunResume, EventFacts { of_latest_run: true, ..plain }, NamedIfInValue),
            (&other, RunStart, plain, Kept),
        ] {
            let event = Event { call: Some(CallNo(1)), ..Event::new(kind) };
            assert_eq!(sought.fate_of_payload(&event, facts), fate, "{sought:?} {kind} {facts:?}");
        }
    }

    #[test]
    fn only_answers_without_free_text_outlast_an_erasure() {
        let key = Digest::of("call");
        let begun = |rest: &str| format!(r#"{{"idempotency_key":"{key}","effect":"write",{rest}}}"#);
        let (execute, replay) = (r#""verdict":"execute","attempt":1"#, r#""verdict":"replay","status":"succeeded""#);
        let replay = format!(r#"{replay},"finished_at":"2027-01-04T09:30:00.000Z""#);
        for (method, answer, quotes) in [
            (Method::CallBegin, begun(execute), false),
            (Method::CallBegin, begun(&format!(r#"{execute},"watch":{{"files":{{}}}}"#)), true),
            (Method::CallBegin, begun(&replay), false),
            (Method::CallBegin, begun(&format!(r#"{replay},"result":"to Ana""#)), true),
            (
                Method::CallBegin,
                begun(r#""verdict":"hold","status":"in_doubt","reason":"in_doubt","message":"""#),
                true,
            ),
            (Method::RunCheckpoint, r#"{"checkpoint_id":"1"}"#.to_owned(), false),
        ] {
            assert_eq!(may_quote(&method.parse_reply(&answer).unwrap()), quotes, "{answer}");
        }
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
