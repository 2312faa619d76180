//! One pass over a text, in which each word may open a grammar: a pair, a URL, a command line or a key block.
//!
//! No grammar reads the same text twice, so the time is linear. There is nothing to compile first.

use std::ops::Range;

use super::commands::{self, Command};
use super::lexer::{self, ShellWords, is_in_word};
use super::names::{self, Kind, is_reference, looks_random};
use super::pairs::Pair;
use super::{shapes, urls};
use crate::secrets;

/// How near to the name in `name: DB_PASSWORD` its `value` must stand.
const NEARBY: usize = 48;
/// Of command lines within command lines.
const MAX_DEPTH: u8 = 3;

/// Adds the secrets in the text, in no order. They may overlap.
pub fn find(text: &str, found: &mut Vec<Range<usize>>) {
    let mut scan = Scan { text, found, pairs_from: 0, commands_from: 0, last_name: None };
    let (bytes, mut at) = (text.as_bytes(), 0);
    while at < bytes.len() {
        if is_in_word(bytes[at]) {
            at = scan.pass_prose(at);
            if !bytes.get(at).copied().is_some_and(is_in_word) {
                continue;
            }
            let end = at + bytes[at..].iter().position(|&byte| !is_in_word(byte)).unwrap_or(bytes.len() - at);
            at = scan.word(at..end);
            continue;
        }
        // An escape is no part of the word after it.
        at += match &bytes[at..] {
            [b'\\', b'n' | b'r' | b't', ..] => 2,
            [b'%', b'0'..=b'7', low, ..] if low.is_ascii_hexdigit() => 3,
            [b'\\', b'u', b'0', b'0', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => 6,
            _ => 1,
        };
    }
}

struct Scan<'a> {
    text: &'a str,
    found: &'a mut Vec<Range<usize>>,
    /// What lies before has been read as a secret value, or as a command.
    pairs_from: usize,
    commands_from: usize,
    /// The end of the latest secret name that was itself a value.
    last_name: Option<(usize, Kind)>,
}

impl Scan<'_> {
    /// Passes over short words of letters that open nothing. Only the last can be the name of what comes next.
    fn pass_prose(&mut self, mut at: usize) -> usize {
        let (text, mut last) = (self.text.as_bytes(), None);
        loop {
            let end = at + text[at..].iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
            let word = &text[at..end];
            if text.get(end) != Some(&b' ') || !(1..12).contains(&word.len()) || opens_something(word) {
                break;
            }
            (last, at) = (Some(at..end), end + 1);
        }
        if let Some(name) = last.filter(|name| name.start >= self.pairs_from) {
            self.pair(name);
        }
        at
    }

    /// Returns where to go on.
    fn word(&mut self, place: Range<usize>) -> usize {
        let bytes = self.text.as_bytes();
        let (word, rest) = (&bytes[place.clone()], &bytes[place.end..]);
        if word.len() >= shapes::SHORTEST
            && let Some(start) = shapes::start_in(word)
        {
            let dots = word.iter().rev().take_while(|&&byte| byte == b'.').count();
            self.found.push(place.start + start..place.end - dots);
        }
        if word.ends_with(b"-----BEGIN")
            && let Some(length) = shapes::key_block(&self.text[place.end - 10..])
        {
            self.found.push(place.end - 10..place.end - 10 + length);
            return place.end - 10 + length;
        }
        match rest {
            [b':', b'/', b'/', ..] => urls::find(self.text, place.end + 3, self.found),
            [b'$', ..] if bytes[..place.start].ends_with(b"$") => {
                let hash = shapes::password_hash(&bytes[place.start..]);
                self.found.extend(hash.map(|length| place.start - 1..place.start + length));
            }
            [b':', ..] => self.login(place.clone()),
            [b' ' | b'\t' | b'"' | b'\'' | b'\\', ..] if place.start >= self.commands_from => {
                let announces = || word[0] == b'-' && commands::announcement(word).is_some();
                if commands::is_program(word) || commands::is_setter(word) || announces() {
                    self.commands_from = self.command(place.clone());
                }
            }
            _ => {}
        }
        let may_open_pair = matches!(
            rest,
            [b'=' | b':' | b' ' | b'\t' | b'"' | b'\'' | b'\\' | b'>' | b'(' | b'%' | b'\r' | b'\n', ..]
        );
        if may_open_pair && place.start >= self.pairs_from {
            self.pair(place.clone());
        }
        place.end
    }

    fn pair(&mut self, name: Range<usize>) {
        let text = self.text.as_bytes();
        let Some(kind) = self.kind_of(name.clone()) else { return self.phrase(name) };
        // What a pair passes over is read again by those inside it, so they may look only so far.
        let near = &text[..text.len().min(name.end + 256)];
        let value = match (Pair { text: near, name: name.clone(), kind }).value() {
            Some((value, _)) if value.end == near.len() && near.len() < text.len() => {
                Pair { text, name: name.clone(), kind }.value().inspect(|(value, _)| self.pairs_from = value.end)
            }
            value => value,
        };
        if let Some((value, true)) = value {
            self.pairs_from = value.end;
            self.found.push(value);
        } else if is_value_of_name(&text[..name.start]) {
            self.last_name = Some((name.end, kind));
        }
    }

    fn kind_of(&self, name: Range<usize>) -> Option<Kind> {
        let text = self.text.as_bytes();
        let (before, word) = (&text[..name.start], &text[name.clone()]);
        let is_last_word_of_key = || {
            [&b"api "[..], b"access ", b"secret ", b"private "]
                .iter()
                .any(|start| before[before.len().saturating_sub(start.len())..].eq_ignore_ascii_case(start))
        };
        match word {
            b"value" | b"Value" | b"ParameterValue" => {
                self.last_name.filter(|&(end, _)| name.start <= end + NEARBY).map(|(_, kind)| kind)
            }
            b"key" | b"code" if matches!(before.last(), Some(b'?' | b'&')) => Some(Kind::Doubtful),
            b"key" | b"Key" | b"KEY" if is_last_word_of_key() => Some(Kind::Credential),
            b"key" | b"Key" if matches!(before, [.., b'a'..=b'z', b' ']) && text.get(name.end) == Some(&b':') => {
                Some(Kind::Doubtful)
            }
            b"Bearer" | b"bearer" if text.get(name.end) == Some(&b' ') => None,
            _ => names::kind(word),
        }
    }

    /// Fixed words that a secret follows.
    fn phrase(&mut self, word: Range<usize>) {
        let text = self.text.as_bytes();
        let near = &text[..text.len().min(word.end + 8192)];
        let start = word.end + 1;
        let secret = match (&text[word.clone()], &text[word.end..]) {
            (b"Bearer" | b"bearer" | b"BEARER", [b' ', rest @ ..]) => {
                let token =
                    &rest[..rest.iter().take_while(|&&byte| is_in_word(byte) || b"+/=|".contains(&byte)).count()];
                let is_word =
                    token.len() < 16 && token.iter().skip(1).all(|&byte| byte.is_ascii_lowercase() || byte == b'.');
                (token.len() >= 6 && !is_word).then(|| start..start + token.len())
            }
            (b"Basic", [b' ', rest @ ..]) => {
                let token =
                    &rest[..rest.iter().take_while(|&&byte| is_in_word(byte) || b"+/=".contains(&byte)).count()];
                (token.ends_with(b"=") || looks_random(token)).then(|| start..start + token.len())
            }
            (b"IDENTIFIED" | b"identified", [b' ', b'B' | b'b', b'Y' | b'y', b' ', ..]) => {
                lexer::quoted(near, start + 3).map(|(password, _)| password)
            }
            (b"withheld", _) if word.start > 0 => {
                secrets::placeholder_at(self.text, word.start - 1).map(|(placeholder, _)| placeholder)
            }
            (b"echo" | b"printf", [b' ', ..]) => piped_password(&text[..text.len().min(start + 400)], start),
            _ => None,
        };
        if let Some(secret) = secret {
            self.pairs_from = secret.end;
            self.found.push(secret);
        }
    }

    /// Secrets that follow a colon with no name: Go's `user:password@tcp(host)`, and a Telegram bot's `123456789:AA…`.
    fn login(&mut self, user: Range<usize>) {
        let (text, start) = (self.text.as_bytes(), user.end + 1);
        let length =
            text[start..].iter().take_while(|byte| !byte.is_ascii_whitespace() && !b":@\"".contains(byte)).count();
        let (secret, rest) = text[start..].split_at(length);
        let is_bot =
            user.len() >= 8 && text[user.end - 1].is_ascii_digit() && secret.starts_with(b"AA") && length >= 35;
        if is_bot || (rest.starts_with(b"@tcp(") || rest.starts_with(b"@unix(")) && !is_reference(secret) {
            self.found.push(start..start + length);
        }
    }

    /// Reads a command from that word on, as a shell line or as a list of strings. Returns its end.
    fn command(&mut self, first: Range<usize>) -> usize {
        let text = self.text.as_bytes();
        if lexer::next_in_list(text, first.end).is_none() {
            let mut words = ShellWords { text, at: first.start };
            self.arguments(&mut words, 0);
            return words.at;
        }
        let mut end = first.end;
        let words = std::iter::successors(Some(first), |word| lexer::next_in_list(text, word.end));
        self.arguments(&mut words.inspect(|word| end = word.end), 0);
        end
    }

    fn arguments(&mut self, words: &mut dyn Iterator<Item = Range<usize>>, depth: u8) {
        let (text, mut command) = (self.text, Command::default());
        for place in words {
            let word = &text[place.clone()];
            if let Some(secret) = command.next(word) {
                let secret = place.start + secret.start..place.end;
                let inner = lexer::quoted(text.as_bytes(), secret.start).filter(|&(_, end)| end == secret.end);
                let secret = inner.map_or(secret, |(inner, _)| inner);
                self.found.extend(Some(secret.clone()).filter(|_| !is_reference(text[secret].as_bytes())));
            } else if depth < MAX_DEPTH && word.contains(' ') {
                // As in `sh -c '…'`, it may hold commands of its own.
                let mut inner = ShellWords { text: &text.as_bytes()[..place.end], at: place.start };
                while inner.at < place.end {
                    self.arguments(&mut inner, depth + 1);
                    inner.at += 1;
                }
            }
        }
    }
}

/// Whether the word means something though only a plain word follows it.
fn opens_something(word: &[u8]) -> bool {
    matches!(word, b"is" | b"Bearer" | b"bearer" | b"BEARER" | b"Basic" | b"IDENTIFIED" | b"identified" | b"withheld")
        || matches!(word, b"echo" | b"printf")
        || commands::is_program(word)
        || commands::is_setter(word)
}

/// Whether the text ends as `name: ` and `"key": "` do.
fn is_value_of_name(before: &[u8]) -> bool {
    let signs = before.iter().rev().take(12).take_while(|byte| b"\"'\\:= ".contains(byte)).count();
    let label = &before[..before.len() - signs];
    [&b"name"[..], b"Name", b"key", b"Key"].iter().any(|name| label.ends_with(name))
}

/// What `echo X | docker login --password-stdin` prints. `start` follows the `echo`.
fn piped_password(text: &[u8], start: usize) -> Option<Range<usize>> {
    let mut words = ShellWords { text, at: start };
    let printed = words.by_ref().last().filter(|printed| !is_reference(&text[printed.clone()]))?;
    let reader = ShellWords { text, at: words.at + text[words.at..].strip_prefix(b"|").map(|_| 1)? };
    let mut previous: &[u8] = b"";
    let reads_password = reader.map(|word| &text[word]).any(|word| {
        matches!(word, b"--password-stdin" | b"--with-token" | b"chpasswd" | b"passwd" | b"kinit")
            || (std::mem::replace(&mut previous, word), word) == (b"sudo", b"-S")
    });
    reads_password.then_some(printed)
}
