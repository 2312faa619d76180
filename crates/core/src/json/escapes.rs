//! A JSON string's content, with the way back from a place in it to the string as it is written.

use std::borrow::Cow;
use std::ops::Range;

/// The content of a string token, which may be cut off. Half a surrogate pair reads as U+FFFD.
pub struct Unescaped<'a> {
    written: &'a str,
    pub text: Cow<'a, str>,
}

impl<'a> Unescaped<'a> {
    pub fn new(quoted: &'a str) -> Self {
        let written = quoted[1..].strip_suffix('"').unwrap_or(&quoted[1..]);
        if !written.contains('\\') {
            return Self { written, text: written.into() };
        }
        let (mut text, mut rest) = (String::with_capacity(written.len()), written);
        while let Some(at) = rest.find('\\') {
            let (character, length) = escape(&rest[at..]);
            text += &rest[..at];
            text.push(character);
            rest = &rest[at + length..];
        }
        Self { written, text: (text + rest).into() }
    }

    /// Where parts of the text, which are in order and apart, are written. It counts from the opening quote.
    pub fn written_at(&self, parts: impl IntoIterator<Item = Range<usize>>) -> impl Iterator<Item = Range<usize>> {
        let (mut read, mut written) = (0, 0);
        let mut advance_to = move |place: usize| {
            if let Cow::Borrowed(_) = self.text {
                return place + 1;
            }
            while read < place {
                let (reads_as, length) = match self.written.as_bytes()[written] {
                    b'\\' => {
                        let (character, length) = escape(&self.written[written..]);
                        (character.len_utf8(), length)
                    }
                    _ => (1, 1),
                };
                (read, written) = (read + reads_as, written + length);
            }
            written + 1
        };
        parts.into_iter().map(move |part| advance_to(part.start)..advance_to(part.end))
    }
}

/// The character that the escape at the start stands for, and the escape's length.
fn escape(text: &str) -> (char, usize) {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    match text.as_bytes().get(1) {
        Some(b'n') => ('\n', 2),
        Some(b'r') => ('\r', 2),
        Some(b't') => ('\t', 2),
        Some(b'b') => ('\u{8}', 2),
        Some(b'f') => ('\u{c}', 2),
        Some(&plain @ (b'"' | b'\\' | b'/')) => (plain.into(), 2),
        _ => match char::decode_utf16(unit(0).into_iter().flat_map(|first| [first, unit(6).unwrap_or(0)])).next() {
            Some(Ok(character)) => (character, 6 * character.len_utf16()),
            Some(Err(_)) => (char::REPLACEMENT_CHARACTER, 6),
            None => ('\\', 1),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_the_text_is_found_as_it_is_written() {
        let quoted = r#""a\n\ud83d\ude00\ud83d é\"b\u00""#;
        let string = Unescaped::new(quoted);
        assert_eq!(string.text, "a\n😀\u{fffd} é\"b\\u00");
        let parts = ["😀", "é\"b"].map(|part| string.text.find(part).map(|at| at..at + part.len()).unwrap());
        assert!(string.written_at(parts).map(|part| &quoted[part]).eq([r"\ud83d\ude00", r#"é\"b"#]));
    }
}
