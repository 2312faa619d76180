//! The value that follows a secret name in text: settings, headers, queries, connection strings, and JSON or code.

use std::ops::Range;

use super::lexer::{self, Quote, bare_end, is_in_word, line_end, quoted, skip_blanks};
use super::lists::{List, list};
use super::names::{Kind, looks_random};

/// What code, schemas and messages put after a secret's name.
const NOT_VALUES: List = list!(
    "true false null none nil undefined yes no str string bytes int bool boolean any optional \
                          required await new the a an is not if"
);
const SCHEMES: List =
    list!("basic bearer token digest negotiate ntlm oauth apikey api-key key bot ssws aws4-hmac-sha256");

fn is_among(word: &[u8], list: List) -> bool {
    list.iter().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// A name in a text.
pub struct Pair<'a> {
    pub text: &'a [u8],
    pub name: Range<usize>,
    pub kind: Kind,
}

impl Pair<'_> {
    /// What stands for its value, and whether that is a secret.
    pub fn value(&self) -> Option<(Range<usize>, bool)> {
        let text = self.text;
        let quote = Quote::at(text, self.name.end);
        let mut end = self.name.end + quote.map_or(0, Quote::length);
        end += usize::from(quote.is_some() && text.get(end) == Some(&b']'));
        let sign = skip_blanks(text, end);
        let length = match &text[sign..] {
            [b'=', b'=', ..] | [b':', b':', ..] | [b':', b'/', b'/', ..] => return None,
            [b'=', b'>', ..] | [b':', b'=', ..] => 2,
            [b'=' | b':', ..] => 1,
            [b'%', b'3', b'D' | b'd', ..] => 3,
            [b'>', ..] if self.before() == Some(b'<') => {
                let end = (sign..text.len()).find(|&at| matches!(text[at], b'<' | b'\n')).unwrap_or(text.len());
                let is_element = text[end..].starts_with(b"</") || end == text.len() && !text[sign..].contains(&b' ');
                return is_element.then(|| self.judged(sign + 1..end));
            }
            [b'(', ..] if self.kind == Kind::Password => {
                return quoted(text, sign + 1).map(|(it, _)| self.if_random(it));
            }
            [b',', ..] => return lexer::next_in_list(text, self.name.end).map(|value| self.in_list(value)),
            _ => return (quote.is_none() && sign > end).then(|| self.after_space(sign)),
        };
        let start = match quote {
            Some(_) => lexer::skip_white_space(text, sign + length),
            // In a shell, `NAME= command` sets nothing.
            None if sign == end && text[sign] == b'=' && self.name().iter().all(|byte| !byte.is_ascii_lowercase()) => {
                sign + length
            }
            None => skip_blanks(text, sign + length),
        };
        let prefix = usize::from(matches!(text.get(start), Some(b'b' | b'r' | b'u' | b'f' | b'@')));
        if let Some((value, _)) = quoted(text, start + prefix).filter(|_| !lexer::closes_string(text, start)) {
            return Some(self.judged(value));
        }
        if matches!(text.get(start)?, b'[' | b'{') && (quote.is_some() || self.before() == Some(b';')) {
            return (self.kind != Kind::Doubtful).then(|| self.judged(start..lexer::bracket_end(text, start)));
        }
        Some(match self.kind {
            Kind::Authorization | Kind::Cookie => self.header(start),
            _ if start == self.name.end + length && text[sign] != b':' => self.assigned(start),
            _ => self.spaced(start, text[sign] == b':'),
        })
    }

    fn name(&self) -> &[u8] {
        &self.text[self.name.clone()]
    }

    fn before(&self) -> Option<u8> {
        self.name.start.checked_sub(1).map(|at| self.text[at])
    }

    fn indent(&self) -> usize {
        self.text[..self.name.start].iter().rev().take_while(|byte| b" \t".contains(byte)).count()
    }

    fn opens_line(&self) -> bool {
        matches!(self.text[..self.name.start - self.indent()], [] | [.., b'\n'])
    }

    fn judged(&self, value: Range<usize>) -> (Range<usize>, bool) {
        (value.clone(), self.kind.hides(self.name(), &self.text[value]))
    }

    fn if_random(&self, value: Range<usize>) -> (Range<usize>, bool) {
        (value.clone(), looks_random(&self.text[value]))
    }

    fn in_list(&self, value: Range<usize>) -> (Range<usize>, bool) {
        let mut before = self.text[..self.name.start].iter().rev().take(12);
        let is_first = matches!(before.find(|byte| !b"\"'\\b \n".contains(byte)), Some(b'[' | b'('));
        (value.clone(), is_secret_item(self.kind, self.name(), &self.text[value], is_first))
    }

    /// As in a `.netrc`, in SQL or in a sentence.
    fn after_space(&self, start: usize) -> (Range<usize>, bool) {
        let start = if self.text[start..].starts_with(b"is ") { start + 3 } else { start };
        let start = start + 2 * usize::from(self.text[start..].starts_with(b": "));
        let is_quoted = Quote::at(self.text, start).is_some();
        let value = quoted(self.text, start).map_or_else(|| start..bare_end(self.text, start), |(value, _)| value);
        let word = &self.text[value.clone()];
        let is_secret = match self.kind {
            Kind::Password if is_quoted && (self.name() == b"PASSWORD" || self.opens_line()) => {
                self.judged(value.clone()).1
            }
            Kind::Password if word.len() >= 6 && word.iter().any(u8::is_ascii_digit) => {
                word.iter().any(u8::is_ascii_alphabetic) && !word.contains(&b'/') && !word.contains(&b'=')
            }
            _ => word.len() >= 12 && looks_random(word) && !word.contains(&b':'),
        };
        (value, is_secret)
    }

    /// All of a cookie's pairs, and all that follows an authorization's scheme.
    fn header(&self, mut start: usize) -> (Range<usize>, bool) {
        let text = self.text;
        let mut end = bare_end(text, start);
        let scheme = &text[start..end];
        if self.kind == Kind::Authorization && text.get(end) == Some(&b' ') {
            let (next, is_known) = (skip_blanks(text, end), is_among(scheme, SCHEMES));
            let next_end = bare_end(text, next);
            if is_known || scheme.iter().all(u8::is_ascii_alphabetic) && looks_random(&text[next..next_end]) {
                (start, end) = (next, next_end);
            }
        }
        if is_prose(text, start..end) || is_code(text, start..end, self.name()) {
            return (start..end, false);
        }
        // The quotes in `a="b"; c=d` are the header's own.
        while let Some(rest) = text.get(end..) {
            let opened = text[start..end].iter().rev().take_while(|&&byte| byte != b' ').any(|&byte| byte == b'"');
            let rest = rest.strip_prefix(b"\"").filter(|_| opened).unwrap_or(rest);
            let Some(rest) = rest.strip_prefix(b";").or(rest.strip_prefix(b",")) else { break };
            let next = skip_blanks(text, text.len() - rest.len());
            let next_end = bare_end(text, next);
            if !text[next..next_end].contains(&b'=') {
                break;
            }
            end = next_end;
        }
        self.judged(start..end)
    }

    /// `NAME=value`.
    fn assigned(&self, start: usize) -> (Range<usize>, bool) {
        let text = self.text;
        let mut end = bare_end(text, start);
        if matches!(self.before(), Some(b'?' | b'&')) {
            end = (start..end).find(|&at| matches!(text[at], b'&' | b'#')).unwrap_or(end);
        } else if self.before() == Some(b';') && text.get(end) == Some(&b' ') {
            // A connection string's value may hold spaces.
            let rest = text[end..].iter().take(64).position(|byte| b";=\n\"'".contains(byte));
            end += rest.filter(|&length| text[end + length] == b';').unwrap_or(0);
        }
        let is_variable = self.name().iter().all(|byte| !byte.is_ascii_lowercase());
        if is_among(&text[start..end], NOT_VALUES) || !is_variable && is_code(text, start..end, self.name()) {
            return (start..end, false);
        }
        self.judged(start..end)
    }

    /// `name = value` or `name: value`, which may also be code or a sentence.
    fn spaced(&self, start: usize, after_colon: bool) -> (Range<usize>, bool) {
        let text = self.text;
        let word = start..bare_end(text, start);
        if let [b'|' | b'>'] | [b'|' | b'>', b'-' | b'+'] = &text[word.clone()] {
            return self.judged(block(text, word.end, self.indent()));
        }
        if is_among(&text[word.clone()], NOT_VALUES) {
            // `password: str = "…"`
            let default = text[word.end..].starts_with(b" = ").then(|| quoted(text, word.end + 3)).flatten();
            return default.map_or((word, false), |(value, _)| self.judged(value));
        }
        // Test runners print `PASS: name`, and `secret:name` is a part of an id.
        let is_weak = after_colon
            && (self.name() == b"PASS"
                || self.name() == b"pass" && text[word.clone()].iter().all(u8::is_ascii_digit)
                || matches!(self.before(), Some(b':' | b'/')));
        if is_weak || is_code(text, word.clone(), self.name()) {
            return (word.clone(), is_weak && self.if_random(word).1);
        }
        match self.kind {
            Kind::Password if self.opens_line() => self.judged(start..line_end(text, start).max(word.end)),
            Kind::Password => self.judged(word),
            _ if is_prose(text, word.clone()) => (word, false),
            _ => self.judged(word),
        }
    }
}

/// Whether a string that follows a secret name in a list is its value, as in `["X-Api-Key", "…"]`, and no other name.
pub fn is_secret_item(kind: Kind, name: &[u8], value: &[u8], is_first: bool) -> bool {
    let is_header = matches!(kind, Kind::Authorization | Kind::Cookie) || name.contains(&b'-');
    let is_name = value.iter().all(|&byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte));
    (is_header && is_first || (is_header || is_first) && !is_name || looks_random(value))
        && !value.starts_with(b"-")
        && kind.hides(name, value)
}

/// A plain word that more words follow.
fn is_prose(text: &[u8], word: Range<usize>) -> bool {
    word.len() < 16
        && text[word.clone()].iter().skip(1).all(u8::is_ascii_lowercase)
        && matches!(&text[word.end..], [b' ', next, ..] if next.is_ascii_alphabetic())
}

/// An expression that gets the secret from elsewhere: a call, a lookup, an attribute, or a variable of the same name.
fn is_code(text: &[u8], value: Range<usize>, name: &[u8]) -> bool {
    let word = &text[value.clone()];
    let path = &word[..word.iter().take_while(|&&byte| is_in_word(byte) || byte == b':').count()];
    let is_identifier = !path.is_empty() && !path.iter().any(u8::is_ascii_digit) && !path.contains(&b'-');
    let is_argument = matches!(text.get(value.end), Some(b',' | b')' | b';')) && path.len() == word.len();
    let last = path.rsplit(|&byte| byte == b'.').next().unwrap_or(path);
    is_identifier
        && !looks_random(path)
        && (matches!(word.get(path.len()), Some(b'(' | b'[' | b'<'))
            || last.len() < path.len() && (is_argument || super::names::kind(last).is_some())
            || is_argument && (last == name || text[value.end] != b';' && last.ends_with(&[b"_", name].concat()))
            || name.contains(&b'.') && name.ends_with(word))
}

/// A YAML block: the lines after that place which are indented further.
fn block(text: &[u8], header_end: usize, indent: usize) -> Range<usize> {
    let mut end = header_end;
    while text.get(end) == Some(&b'\n') && skip_blanks(text, end + 1) > end + 1 + indent {
        end += 1 + text[end + 1..].iter().take_while(|&&byte| byte != b'\n').count();
    }
    lexer::skip_white_space(text, header_end).min(end)..end
}
