//! Walks JSON text without building it, at any depth. It also accepts the mere start of a value.

use std::borrow::Cow;

use serde::Deserializer as _;

/// A bracket, a comma, a colon, a string with its quotes, a number or a literal.
#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub offset: usize,
}

impl Token<'_> {
    pub fn first(&self) -> u8 {
        self.text.as_bytes()[0]
    }
}

#[derive(Clone)]
pub struct Tokens<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// Whether the string just read was a member's name.
    pub fn at_colon(&self) -> bool {
        self.text[self.at..].trim_ascii_start().starts_with(':')
    }

    /// Consumes the value that `first` opens and returns all of its text.
    pub fn rest_of(&mut self, first: Token<'a>) -> &'a str {
        let mut depth = usize::from(matches!(first.first(), b'[' | b'{'));
        while depth > 0 {
            match self.next().map(|token| token.first()) {
                Some(b'[' | b'{') => depth += 1,
                Some(b']' | b'}') => depth -= 1,
                Some(_) => {}
                None => break,
            }
        }
        &self.text[first.offset..self.at]
    }

    /// The next token that is not a separator, or `None` where the array or object closes.
    pub fn next_item(&mut self) -> Option<Token<'a>> {
        self.find(|token| !matches!(token.first(), b',' | b':')).filter(|token| !matches!(token.first(), b']' | b'}'))
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let rest = self.text[self.at..].trim_ascii_start();
        let offset = self.text.len() - rest.len();
        let bytes = rest.as_bytes();
        let length = match bytes.first()? {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
            b'"' => string_length(rest),
            _ => bytes.iter().position(|byte| b",]} \t\r\n".contains(byte)).unwrap_or(bytes.len()),
        };
        self.at = offset + length;
        Some(Token { text: &rest[..length], offset })
    }
}

fn string_length(text: &str) -> usize {
    let mut after = 1;
    while let Some(found) = text[after..].find('"') {
        let escapes = text.as_bytes()[..after + found].iter().rev().take_while(|&&byte| byte == b'\\').count();
        after += found + 1;
        if escapes % 2 == 0 {
            return after;
        }
    }
    text.len()
}

/// A string token's content, as UTF-8 in which half a surrogate pair may stand.
pub fn unescape(quoted: &str) -> Cow<'_, [u8]> {
    struct Bytes;
    impl serde::de::Visitor<'_> for Bytes {
        type Value = Vec<u8>;
        fn expecting(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
            to.write_str("a string")
        }
        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.to_vec())
        }
    }
    let inner = quoted[1..].strip_suffix('"').unwrap_or(&quoted[1..]);
    if !inner.contains('\\') {
        return inner.as_bytes().into();
    }
    let decoded = serde_json::Deserializer::from_str(quoted).deserialize_bytes(Bytes);
    decoded.map_or(inner.as_bytes().into(), Cow::Owned)
}

/// A string value as displayable text; `None` for any other value.
pub fn as_text(value: &str) -> Option<Cow<'_, str>> {
    value.starts_with('"').then(|| match unescape(value) {
        Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
        Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
    })
}

fn items(value: &str, opener: u8) -> Option<impl Iterator<Item = &str>> {
    let mut tokens = Tokens::new(value);
    (tokens.next()?.first() == opener)
        .then(|| std::iter::from_fn(move || tokens.next_item().map(|first| tokens.rest_of(first))))
}

/// An array's elements; `None` for any other value.
pub fn elements(value: &str) -> Option<impl Iterator<Item = &str>> {
    items(value, b'[')
}

/// An object's names and values; `None` for any other value.
pub fn members(value: &str) -> Option<impl Iterator<Item = (Cow<'_, str>, &str)>> {
    let mut items = items(value, b'{')?;
    Some(std::iter::from_fn(move || Some((as_text(items.next()?)?, items.next()?))))
}

/// The member of that name. Of duplicates the last counts, as it does for most parsers.
pub fn member<'a>(value: &'a str, name: &str) -> Option<&'a str> {
    members(value)?.filter(|(found, _)| found == name).last().map(|(_, value)| value)
}

/// The member that `path` names, literally or as `outer.inner`.
pub fn member_at<'a>(value: &'a str, path: &str) -> Option<&'a str> {
    member(value, path).or_else(|| {
        let (outer, inner) = path.split_once('.')?;
        member_at(member(value, outer)?, inner)
    })
}

/// How deep arrays and objects nest.
pub fn depth(value: &str) -> usize {
    let levels = Tokens::new(value).scan(0_usize, |level, token| {
        match token.first() {
            b'[' | b'{' => *level += 1,
            b']' | b'}' => *level = level.saturating_sub(1),
            _ => {}
        }
        Some(*level)
    });
    levels.max().unwrap_or(0)
}
