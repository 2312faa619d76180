//! Values that a caller holds as secrets. The ledger keeps a trace of each, by which it knows the value again.
//!
//! An echo of a `secret_fields` value is stored as a placeholder. A caller that asks for the call again sends the
//! value again, so its replay is exact.

pub mod output;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Json;
use crate::json::escapes::Unescaped;
use crate::json::tokens::Tokens;
use crate::model::{Digest, ShortDigest};

/// A shorter value says nothing, even as a whole word.
const SHORTEST: usize = 3;
/// A shorter value is too common a text to hide all over a job.
pub const SHORTEST_MASKED: usize = 6;
/// A shorter value counts only as a whole word.
const SHORTEST_INSIDE_WORDS: usize = 8;
const LONGEST: usize = 64 * 1024;
/// Of each kind in one job, and in one request. Each length costs a pass over the text.
pub const MAX_TRACES: usize = 256;
/// A job remembers so many withheld values beyond those of its latest call.
const RECENT: usize = 32;

const PLACEHOLDER: &str = "[withheld ";
const PLACEHOLDER_DIGITS: usize = 12;
/// Follows the digits where the echo was a number.
const AS_NUMBER: &str = "#";
/// All but RFC 3986's unreserved characters.
const ENCODED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// A value's length, its rolling hash, by which one pass finds it in a text, and its digest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Trace(u32, u32, ShortDigest);

impl Trace {
    pub fn of(value: &str) -> Self {
        Self(value.len() as u32, short(rolling_hash(value.as_bytes())), Digest::of(value).shortened())
    }

    pub fn length(&self) -> usize {
        self.0 as usize
    }

    fn id(&self) -> String {
        const_hex::encode(&self.2.0[..PLACEHOLDER_DIGITS / 2])
    }

    /// `mark` is empty, or `AS_NUMBER`.
    fn placeholder(&self, mark: &str) -> String {
        format!("{PLACEHOLDER}{}{mark}]", self.id())
    }
}

fn rolling_hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |hash: u64, &byte| hash.wrapping_add(byte.into()).wrapping_mul(BASE))
}

fn short(hash: u64) -> u32 {
    (hash >> 32) as u32
}

/// As it stands between the quotes of a JSON string.
fn json_escaped(value: &str) -> String {
    let quoted = Json::string(value);
    quoted.text()[1..quoted.text().len() - 1].to_owned()
}

/// The value as it is, and as it is written in JSON within text, in Python's `repr` and in a URL.
pub fn spellings(value: &str) -> Vec<String> {
    if !(SHORTEST..=LONGEST).contains(&value.len()) {
        return Vec::new();
    }
    let in_json = json_escaped(value);
    let in_ascii = in_json.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    let in_url = utf8_percent_encode(value, ENCODED_IN_URL).to_string();
    let (in_form, in_path) = (in_url.replace("%20", "+"), in_url.replace("%2F", "/"));
    let in_python = in_json.replace("\\\"", "\"");
    let mut all = vec![value.to_owned(), in_ascii.collect(), in_json, in_python, in_url, in_form, in_path];
    all.sort();
    all.dedup();
    all
}

/// Where those values stand in the text, in order and apart.
pub fn find(text: impl AsRef<[u8]>, traces: &[Trace]) -> Vec<(Range<usize>, Trace)> {
    let (bytes, mut found) = (text.as_ref(), Vec::new());
    if traces.is_empty() {
        return found;
    }
    let mut traces: Vec<Trace> =
        traces.iter().filter(|it| (SHORTEST..=bytes.len()).contains(&it.length())).copied().collect();
    traces.sort_by_key(|trace| (trace.0, trace.1));
    for alike in traces.chunk_by(|one, other| one.0 == other.0) {
        let length = alike[0].length();
        let (mut hash, weight) = (rolling_hash(&bytes[..length - 1]), BASE.wrapping_pow(length as u32));
        let is_apart = |at: Option<usize>| !at.and_then(|at| bytes.get(at)).is_some_and(u8::is_ascii_alphanumeric);
        let mut from = 0;
        for start in 0..=bytes.len() - length {
            let end = start + length;
            hash = hash.wrapping_add(bytes[end - 1].into()).wrapping_mul(BASE);
            if start >= from
                && let Ok(index) = alike.binary_search_by_key(&short(hash), |trace| trace.1)
                && (length >= SHORTEST_INSIDE_WORDS || is_apart(start.checked_sub(1)) && is_apart(Some(end)))
            {
                // Also after a false alarm, so that a made-up trace cannot cost a digest at every byte.
                from = end;
                // A made-up trace could stand for half a character, which cannot be cut out of a text.
                let value = str::from_utf8(&bytes[start..end]);
                if value.is_ok_and(|value| Digest::of(value).shortened() == alike[index].2) {
                    found.push((start..end, alike[index]));
                }
            }
            hash = hash.wrapping_sub(weight.wrapping_mul(bytes[start].into()));
        }
    }
    found.sort_by_key(|(place, _)| (place.start, usize::MAX - place.end));
    found.dedup_by(|next, kept| next.0.start < kept.0.end);
    found
}

/// The strings and numbers in a value, without its members' names.
pub(crate) fn leaves(json: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let mut tokens = Tokens::new(json);
    std::iter::from_fn(move || {
        loop {
            let token = tokens.next()?;
            match token.first() {
                b'"' if !tokens.at_colon() => return Some(Unescaped::new(token.text).text),
                b'-' | b'0'..=b'9' => return Some(token.text.into()),
                _ => {}
            }
        }
    })
}

/// The traces of all that a secret field's value holds.
pub fn traces_of(json: &str) -> impl Iterator<Item = Trace> {
    leaves(json).flat_map(|leaf| spellings(&leaf)).map(|spelling| Trace::of(&spelling))
}

/// Those of the values that the JSON holds.
pub fn found_in(json: &str, traces: &[Trace]) -> Vec<Trace> {
    let mut found = Vec::new();
    for token in Tokens::new(json).filter(|token| token.text.len() >= SHORTEST) {
        let text = if token.first() == b'"' { Unescaped::new(token.text).text } else { token.text.into() };
        add_new(&mut found, find(&*text, traces).into_iter().map(|(_, trace)| trace));
    }
    found
}

fn add_new(traces: &mut Vec<Trace>, more: impl IntoIterator<Item = Trace>) {
    for trace in more {
        if !traces.contains(&trace) {
            traces.push(trace);
        }
    }
}

/// The text with a placeholder for each of those values.
pub fn withhold_from_text(text: &str, traces: &[Trace]) -> String {
    edited(text, find(text, traces).into_iter().map(|(place, trace)| (place, trace.placeholder(""))))
}

/// The same for JSON. Without `numbers`, only its strings change, so that a typed value keeps its type.
pub fn withhold(value: &Json, traces: &[Trace], numbers: bool) -> Json {
    let (mut tokens, mut edits) = (Tokens::new(value.text()), Vec::new());
    while let Some(token) = tokens.next() {
        let placed = |part: Range<usize>| token.offset + part.start..token.offset + part.end;
        if token.first() == b'"' {
            let string = Unescaped::new(token.text);
            let mut found = find(&*string.text, traces);
            // A member's name is more likely to be an ordinary word than an echo.
            found.retain(|(place, _)| place.len() >= SHORTEST_INSIDE_WORDS || !tokens.at_colon());
            let places = string.written_at(found.iter().map(|(place, _)| place.clone()));
            edits.extend(places.zip(&found).map(|(place, (_, trace))| (placed(place), trace.placeholder(""))));
        } else if numbers
            && matches!(token.first(), b'-' | b'0'..=b'9')
            && let Some((place, trace)) = find(token.text, traces).pop().filter(|it| it.0.len() == token.text.len())
        {
            edits.push((placed(place), format!("\"{}\"", trace.placeholder(AS_NUMBER))));
        }
    }
    if edits.is_empty() {
        return value.clone();
    }
    Json::parse(edited(value.text(), edits)).expect("a string stays a string")
}

/// The text with `by` for each spelling of those values. It may be or hold JSON, with any of its escapes.
pub fn replace_echoes<'a>(text: &str, values: impl IntoIterator<Item = &'a str>, by: &str) -> String {
    let traces: Vec<Trace> = values.into_iter().flat_map(spellings).map(|spelling| Trace::of(&spelling)).collect();
    let places = |text: &str| find(text, &traces).into_iter().map(|(place, _)| place);
    let quoted = format!("\"{text}\"");
    let string = Unescaped::new(&quoted);
    let quoted = edited(&quoted, string.written_at(places(&string.text)).map(|place| (place, by.to_owned())));
    // Outside JSON, a backslash stands for itself.
    let text = &quoted[1..quoted.len() - 1];
    edited(text, places(text).map(|place| (place, by.to_owned())))
}

/// The placeholder that starts there, with what stands inside it.
pub fn placeholder_at(text: &str, start: usize) -> Option<(Range<usize>, &str)> {
    let rest = text.get(start..)?.strip_prefix(PLACEHOLDER)?;
    let length = rest.bytes().take(PLACEHOLDER_DIGITS + 2).position(|byte| byte == b']')?;
    (length >= PLACEHOLDER_DIGITS).then(|| (start..start + PLACEHOLDER.len() + length + 1, &rest[..length]))
}

/// Puts back each withheld value that the arguments hold, and adds its trace to `restored`.
pub fn restore(value: &mut Json, args: &Json, restored: &mut Vec<Trace>) {
    let text = value.text();
    if !text.contains(PLACEHOLDER) {
        return;
    }
    let by_id = spellings_by_id(args);
    let edits = text.match_indices(PLACEHOLDER).filter_map(|(start, _)| {
        let (place, id) = placeholder_at(text, start)?;
        let secret = by_id.get(id.trim_end_matches(AS_NUMBER))?;
        add_new(restored, [Trace::of(secret)]);
        if id.ends_with(AS_NUMBER) && text[..place.start].ends_with('"') && text[place.end..].starts_with('"') {
            return Some((place.start - 1..place.end + 1, secret.clone()));
        }
        Some((place, json_escaped(secret)))
    });
    if let Ok(exact) = Json::parse(edited(text, edits)) {
        *value = exact;
    }
}

/// All that a placeholder can stand for in the outcome of a call with those arguments.
fn spellings_by_id(args: &Json) -> HashMap<String, String> {
    let spellings = leaves(args.text()).flat_map(|leaf| spellings(&leaf));
    spellings.map(|spelling| (Trace::of(&spelling).id(), spelling)).collect()
}

fn edited(text: &str, edits: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let (mut edited, mut copied) = (String::new(), 0);
    for (place, by) in edits {
        if place.start >= copied {
            edited += &text[copied..place.start];
            edited += &by;
            copied = place.end;
        }
    }
    edited + &text[copied..]
}

/// The traces that a job keeps: the payload of its latest `job.secrets` event.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KnownSecrets {
    /// Of values that its record holds, and which are masked.
    stored: Vec<Trace>,
    /// Of its latest calls' `secret_fields`, oldest first.
    withheld: Vec<Trace>,
}

impl KnownSecrets {
    pub fn withheld(&self) -> &[Trace] {
        &self.withheld
    }

    pub fn to_mask(&self) -> Vec<Trace> {
        self.stored.iter().chain(&self.withheld).filter(|trace| trace.length() >= SHORTEST_MASKED).copied().collect()
    }

    /// Each `add_…` says whether anything was new.
    pub fn add_withheld(&mut self, traces: &[Trace]) -> bool {
        let traces = &traces[..traces.len().min(MAX_TRACES)];
        if traces.iter().all(|trace| self.withheld.contains(trace)) {
            return false;
        }
        self.withheld.retain(|trace| !traces.contains(trace));
        self.withheld.drain(..self.withheld.len().saturating_sub(RECENT));
        add_new(&mut self.withheld, traces.iter().copied());
        true
    }

    pub fn add_stored(&mut self, traces: &[Trace]) -> bool {
        let before = self.stored.len();
        add_new(&mut self.stored, traces.iter().take(MAX_TRACES).filter(|it| it.length() >= SHORTEST_MASKED).copied());
        let is_new = self.stored.len() > before;
        self.stored.drain(..self.stored.len().saturating_sub(MAX_TRACES));
        is_new
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_echo_is_withheld_in_every_spelling_and_comes_back_exactly() {
        let secret = "pä\"ss\\ wo/rd";
        let args = Json::from(json!({ "login": { "word": secret, "pin": 4711 } }));
        let echo = json!({
            "message": format!("{secret} was declined, as was pin 4711"),
            "request": args.text(),
            "url": "https://a.example/?w=p%C3%A4%22ss%5C%20wo%2Frd",
            "python": "{\"word\": \"p\\u00e4\\\"ss\\\\ wo/rd\"}",
            "pin": 4711,
            "id": "x147115",
            secret: true,
        });
        let traces: Vec<Trace> = traces_of(args.text()).collect();
        let mut stored = withhold(&echo.clone().into(), &traces, true);
        assert!(!stored.text().contains("wo/rd") && !stored.text().contains("wo%2F"), "{stored:?}");
        assert_eq!(stored.text().matches("4711").count(), 1, "{stored:?}");
        let mut for_another = stored.clone();
        restore(&mut for_another, &json!({ "word": "another" }).into(), &mut Vec::new());
        assert_eq!(for_another.text(), stored.text());
        restore(&mut stored, &args, &mut Vec::new());
        assert_eq!(stored.read::<Value>().unwrap(), echo);
    }

    #[test]
    fn an_echo_is_replaced_however_a_server_escapes_it() {
        for echo in [
            r"k/é+y &\n1",
            r"k\/\u00e9+y \u0026\\n1",
            r"k/\u00E9\u002By &\\n1",
            r"k/\\u00e9+y &\\\\n1",
            "k%2F%C3%A9%2By%20%26%5Cn1",
            "k%2F%C3%A9%2By+%26%5Cn1",
            r"k\/%C3%A9%2By%20%26%5Cn1",
        ] {
            let text = format!(r#"{{"error":"\"{echo}\" is\nbad", "cut":"{echo}\"#);
            assert_eq!(replace_echoes(&text, [r"k/é+y &\n1"], "*"), r#"{"error":"\"*\" is\nbad", "cut":"*\"#, "{echo}");
        }
    }

    #[test]
    fn a_job_keeps_a_bounded_number_of_traces() {
        let mut known = KnownSecrets::default();
        for number in 0..1000 {
            let trace = [Trace::of(&format!("secret-{number}"))];
            assert!(known.add_withheld(&trace) && known.add_stored(&trace));
            assert!(!known.add_withheld(&trace) && !known.add_stored(&trace));
        }
        assert_eq!(known.to_mask().len(), MAX_TRACES + RECENT + 1);
    }
}
