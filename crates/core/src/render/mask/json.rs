//! Masks JSON where it stands: members by their names, lists as command lines or pairs, and each string as text.

use std::borrow::Cow;
use std::ops::Range;

use super::commands::Command;
use super::names::{self, Kind};
use super::pairs::is_secret_item;
use super::{MASK, Masker, sure_length};
use crate::json::escapes::Unescaped;
use crate::json::tokens::{Token, Tokens};

const WHOLE: &str = "\"[masked]\"";
/// A longer string is no name.
const NAME_BYTES: usize = 96;

pub struct Walk<'a> {
    masker: Masker<'a>,
    all: &'a str,
    masked: String,
    copied: usize,
    found: Vec<Range<usize>>,
    /// The strings so far, read as a command line. It goes on from `"command"` into the `"args"` beside it.
    command: Command,
    /// The name of the member whose value comes next.
    member: Option<(Cow<'a, str>, Option<Kind>)>,
    /// A secret name that was a list's previous item, and whether that was its first.
    item: Option<(Cow<'a, str>, Kind, bool)>,
    /// A secret name that was a member's value, as in `{"name": "API_TOKEN", "value": …}`.
    named: Option<Kind>,
}

impl<'a> Walk<'a> {
    pub fn mask(masker: Masker<'a>, all: &'a str) -> Cow<'a, str> {
        let mut walk = Walk {
            masker,
            all,
            masked: String::new(),
            copied: 0,
            found: Vec::new(),
            command: Command::default(),
            member: None,
            item: None,
            named: None,
        };
        let (mut tokens, mut previous) = (Tokens::new(all), b' ');
        while let Some(token) = tokens.next() {
            match token.first() {
                b':' | b',' => {}
                b'"' if tokens.at_colon() => walk.name(token, &tokens),
                b']' | b'}' => (walk.command, walk.item, walk.member) = (Command::default(), None, None),
                _ => walk.value(token, &mut tokens, previous == b'['),
            }
            previous = token.first();
        }
        if walk.copied == 0 { all.into() } else { (walk.masked + &all[walk.copied..]).into() }
    }

    fn name(&mut self, token: Token<'a>, rest: &Tokens) {
        let name = Unescaped::new(token.text);
        self.masker.find(&name.text, &mut self.found);
        self.replace_parts(token, &name);
        let kind = if name.text.ends_with("Value") || name.text.eq_ignore_ascii_case("value") {
            self.named.take().or_else(|| named_next(rest.clone()))
        } else {
            None
        };
        let kind = kind.or_else(|| names::kind(name.text.as_bytes()));
        self.member = Some((name.text, kind));
    }

    fn value(&mut self, token: Token<'a>, tokens: &mut Tokens<'a>, is_first: bool) {
        let (member, item) = (self.member.take(), self.item.take());
        let string = (token.first() == b'"').then(|| Unescaped::new(token.text));
        let is_secret = match (&member, &string) {
            (Some((name, Some(kind))), Some(string)) => kind.hides(name.as_bytes(), string.text.as_bytes()),
            (Some((_, Some(kind))), None) if *kind != Kind::Doubtful => !matches!(token.first(), b't' | b'f' | b'n'),
            (None, Some(string)) => item.is_some_and(|(name, kind, is_first)| {
                is_secret_item(kind, name.as_bytes(), string.text.as_bytes(), is_first)
            }),
            (_, None) => self.masker.knows(token.text),
            _ => false,
        };
        if is_secret {
            let length = tokens.rest_of(token).len();
            self.command = Command::default();
            return self.replace(token.offset..token.offset + length, WHOLE);
        }
        let Some(string) = string else { return };
        let (text, name) = (&*string.text, member.as_ref().map(|(name, _)| &**name));
        self.masker.find(text, &mut self.found);
        if name.is_none_or(|name| matches!(name, "command" | "cmd" | "program" | "executable")) {
            self.found.extend(self.command.next(text));
        }
        // Of a command's long output, the start is kept beside its size.
        if name == Some("start") && self.all[token.offset + token.text.len()..].starts_with(",\"bytes\":") {
            self.found.push(sure_length(text, self.masker)..text.len());
        }
        self.replace_parts(token, &string);
        let may_be_name = text.len() <= NAME_BYTES && !text.starts_with('-') && !text.contains([' ', '=']);
        if let Some(kind) = may_be_name.then(|| names::kind(text.as_bytes())).flatten() {
            match member {
                Some(_) => self.named = Some(kind),
                None => self.item = Some((string.text, kind, is_first)),
            }
        } else if name.is_some_and(|name| name.eq_ignore_ascii_case("name")) {
            self.named = None;
        }
    }

    fn replace_parts(&mut self, token: Token, string: &Unescaped) {
        if self.found.is_empty() {
            return;
        }
        let parts = super::merged(&string.text, std::mem::take(&mut self.found));
        for part in string.written_at(parts) {
            self.replace(token.offset + part.start..token.offset + part.end, MASK);
        }
    }

    fn replace(&mut self, part: Range<usize>, by: &str) {
        self.masked += &self.all[self.copied..part.start];
        self.masked += by;
        self.copied = part.end;
    }
}

/// What the name in `{"value": "…", "name": "API_TOKEN"}` says. The tokens follow `"value"`.
fn named_next(mut tokens: Tokens) -> Option<Kind> {
    let mut string =
        || tokens.next_item().filter(|token| token.first() == b'"').map(|token| token.text.trim_matches('"'));
    let (_, label, name) = (string()?, string()?, string()?);
    matches!(label, "name" | "Name" | "key" | "Key").then(|| names::kind(name.as_bytes()))?
}
