//! Hides secrets: by the name under which they stand, by their place in a grammar, by their shape, and by the values
//! that their caller is known to hold.

mod commands;
mod json;
mod lexer;
mod lists;
mod names;
mod pairs;
mod scan;
mod shapes;
#[cfg(test)]
mod tests;
mod urls;

use std::borrow::Cow;
use std::ops::Range;

use crate::Json;
use crate::json::tokens::{Tokens, as_text};
use crate::secrets::{self, Trace};

pub const MASK: &str = "[masked]";

/// Masks by the rules, and also the values of which it has a trace.
#[derive(Clone, Copy, Default)]
pub struct Masker<'a> {
    pub known: &'a [Trace],
}

impl<'a> Masker<'a> {
    pub fn text<'t>(self, text: &'t str) -> Cow<'t, str> {
        let mut found = Vec::new();
        self.find(text, &mut found);
        let (mut masked, mut copied) = (String::new(), 0);
        for secret in merged(text, found) {
            masked += &text[copied..secret.start];
            masked += MASK;
            copied = secret.end;
        }
        if copied == 0 { text.into() } else { (masked + &text[copied..]).into() }
    }

    pub fn in_place(self, value: &mut Option<String>) {
        *value = value.as_deref().map(|value| self.text(value).into_owned());
    }

    /// All that is not secret keeps its exact text.
    pub fn json(self, all: &'a str) -> Cow<'a, str> {
        json::Walk::mask(self, all)
    }

    /// For JSON whose rest is not at hand. Its end may be half of a secret, which no rule knows, and so is left out.
    pub fn start_of_json(self, start: &'a str) -> String {
        let mut masked = self.json(start).into_owned();
        if let Some(last) = Tokens::new(&masked).last().filter(|last| last.first() == b'"') {
            masked.truncate(last.offset + 1 + sure_length(&last.text[1..], self));
        }
        masked
    }

    pub fn value(self, value: &'a Json) -> Json {
        match self.json(value.text()) {
            Cow::Borrowed(_) => value.clone(),
            Cow::Owned(masked) => Json::parse(masked).expect("one value replaced another"),
        }
    }

    fn find(self, text: &str, found: &mut Vec<Range<usize>>) {
        const SHORTEST: usize = 4;
        if text.len() >= SHORTEST {
            scan::find(text, found);
            found.extend(secrets::find(text, self.known).into_iter().map(|(place, _)| place));
        }
    }

    fn knows(self, text: &str) -> bool {
        !secrets::find(text, self.known).is_empty()
    }
}

/// In order and apart, and each of whole characters.
fn merged(text: &str, mut found: Vec<Range<usize>>) -> Vec<Range<usize>> {
    found.retain(|place| !place.is_empty());
    for place in &mut found {
        *place = text.floor_char_boundary(place.start)..text.ceil_char_boundary(place.end);
    }
    found.sort_by_key(|place| place.start);
    found.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    found
}

/// How much of a text that was cut off holds no unfinished secret.
fn sure_length(text: &str, masker: Masker) -> usize {
    /// Every shape is known by this much of it.
    const SHAPE_BYTES: usize = 160;
    let last_word = text.bytes().rposition(|byte| byte.is_ascii_whitespace()).map_or(0, |space| space + 1);
    let url =
        text[last_word..].rfind("://").map(|scheme| last_word + scheme + 3).filter(|&at| !text[at..].contains('/'));
    let known = masker.known.iter().map(Trace::length).max().unwrap_or(0).min(text.len() / 2);
    let sure = last_word.max(text.len().saturating_sub(SHAPE_BYTES)).min(text.len() - known);
    text.floor_char_boundary(url.map_or(sure, |authority| authority.min(sure)))
}

/// Whether whatever stands under that name is a secret.
pub fn is_secret_name(name: &str) -> bool {
    name != "PWD" && names::kind(name.as_bytes()).is_some_and(|kind| kind != names::Kind::Doubtful)
}

/// The secrets that an environment variable holds: all of it, or the password in its URL.
pub fn secrets_of_variable<'v>(name: &str, value: &'v str) -> Vec<&'v str> {
    if names::kind(name.as_bytes()).is_some_and(|kind| kind.hides(name.as_bytes(), value.as_bytes())) {
        return vec![value.trim()];
    }
    let mut found = Vec::new();
    if let Some(scheme) = value.find("://") {
        urls::find(value, scheme + 3, &mut found);
    }
    merged(value, found).into_iter().map(|place| &value[place]).collect()
}

/// Whether `shown` may be what masking made of `exact`, whatever values were known then.
pub fn may_stand_for(shown: &str, exact: &str) -> bool {
    use crate::json::canonical::digest;
    use crate::json::tokens::{elements, member, members};
    if let Some(text) = as_text(shown).filter(|text| text.contains(MASK)) {
        let (mut parts, exact) = (Vec::from_iter(text.split(MASK)).into_iter(), as_text(exact).unwrap_or_default());
        let rest = exact.strip_prefix(parts.next().unwrap_or_default());
        let rest = rest.and_then(|rest| rest.strip_suffix(parts.next_back().unwrap_or_default()));
        return rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some();
    }
    if let (Some(mut own), Some(others)) = (members(shown), members(exact)) {
        return members(shown).map(Iterator::count) == Some(others.count())
            && own.all(|(name, value)| member(exact, &name).is_some_and(|other| may_stand_for(value, other)));
    }
    if let (Some(own), Some(others)) = (elements(shown), elements(exact)) {
        return elements(shown).map(Iterator::count) == elements(exact).map(Iterator::count)
            && own.zip(others).all(|(value, other)| may_stand_for(value, other));
    }
    digest(shown) == digest(exact)
}

/// As [`Masker::text`], by the rules alone. So are the functions below.
pub fn text(text: &str) -> Cow<'_, str> {
    Masker::default().text(text)
}

pub fn in_place(value: &mut Option<String>) {
    Masker::default().in_place(value);
}

pub fn json(all: &str) -> Cow<'_, str> {
    Masker::default().json(all)
}

pub fn value(value: &Json) -> Json {
    Masker::default().value(value)
}
