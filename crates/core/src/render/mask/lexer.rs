//! Where words and quoted values end, in text whose language is not known.

use std::ops::Range;

/// A quote with the backslashes that escape it, which tell how deep in other strings it stands.
#[derive(Clone, Copy, PartialEq)]
pub struct Quote {
    backslashes: usize,
    mark: u8,
}

impl Quote {
    /// JSON within JSON within JSON has seven.
    const MAX_BACKSLASHES: usize = 7;

    pub fn at(text: &[u8], at: usize) -> Option<Self> {
        let rest = text.get(at..)?;
        let backslashes = rest.iter().take(Self::MAX_BACKSLASHES).take_while(|&&byte| byte == b'\\').count();
        rest.get(backslashes).filter(|mark| matches!(mark, b'"' | b'\'')).map(|&mark| Self { backslashes, mark })
    }

    pub fn length(self) -> usize {
        self.backslashes + 1
    }
}

/// What stands between the quote there and its match, or the end of the line; and where the text goes on.
pub fn quoted(text: &[u8], at: usize) -> Option<(Range<usize>, usize)> {
    let quote = Quote::at(text, at)?;
    let (start, mut backslashes) = (at + quote.length(), 0);
    for (end, &byte) in text.iter().enumerate().skip(start) {
        if byte == quote.mark && backslashes % (2 * quote.length()) == quote.backslashes {
            return Some((start..end - quote.backslashes, end + 1));
        } else if byte == b'\n' {
            return Some((start..end, end));
        }
        backslashes = if byte == b'\\' { backslashes + 1 } else { 0 };
    }
    Some((start..text.len(), text.len()))
}

pub fn skip_blanks(text: &[u8], at: usize) -> usize {
    at + text[at..].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()
}

pub fn skip_white_space(text: &[u8], at: usize) -> usize {
    text.len() - text[at..].trim_ascii_start().len()
}

/// Whether a string that the text itself stands in ends there.
pub fn closes_string(text: &[u8], at: usize) -> bool {
    Quote::at(text, at).is_some_and(|quote| {
        text.get(at + quote.length()).is_none_or(|next| next.is_ascii_whitespace() || b",;:)]}>\"'\\".contains(next))
    })
}

/// The end of a value with no quotes. A password may hold any sign, so a sign ends it only where the grammar goes on.
pub fn bare_end(text: &[u8], start: usize) -> usize {
    let opens_pair = |rest: &[u8]| {
        let length = rest.iter().take(48).take_while(|&&byte| is_in_word(byte)).count();
        length > 0 && rest.get(length) == Some(&b'=')
    };
    let ends = |at: usize| match &text[at..] {
        [b' ' | b'\t' | b'\r' | b'\n', ..] | [b'\\', b'n', ..] | [b'<', b'/', ..] | [b'&', b'&', ..] => true,
        [b'"' | b'\'' | b'\\', ..] => closes_string(text, at),
        [b',' | b';' | b'&' | b')' | b']' | b'}' | b'`', rest @ ..] => {
            let rest = &rest[rest.iter().take(4).take_while(|byte| b",;)]}".contains(byte)).count()..];
            rest.first().is_none_or(u8::is_ascii_whitespace) || opens_pair(rest) || Quote::at(rest, 0).is_some()
        }
        _ => false,
    };
    (start..text.len()).find(|&at| ends(at)).unwrap_or(text.len())
}

/// The end of the line, or of the string that it stands in.
pub fn line_end(text: &[u8], start: usize) -> usize {
    (start..text.len()).find(|&at| matches!(text[at], b'\r' | b'\n') || closes_string(text, at)).unwrap_or(text.len())
}

/// The end of the array or object that opens there.
pub fn bracket_end(text: &[u8], mut at: usize) -> usize {
    let mut depth = 0_usize;
    while at < text.len() {
        match text[at] {
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth <= 1 => return at + 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at = quoted(text, at).map_or(at + 1, |(_, after)| after);
    }
    at
}

/// Of a name, an option or a token.
pub fn is_in_word(byte: u8) -> bool {
    const IS_IN_WORD: [bool; 256] = {
        let (mut all, mut byte) = ([false; 256], 0_u8);
        while byte < 128 {
            all[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.' | b'~');
            byte += 1;
        }
        all
    };
    static TABLE: [bool; 256] = IS_IN_WORD;
    TABLE[usize::from(byte)]
}

/// The words of a shell command, each without the quotes around it, up to the command's end.
pub struct ShellWords<'a> {
    pub text: &'a [u8],
    pub at: usize,
}

impl Iterator for ShellWords<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let text = self.text;
        self.at = skip_blanks(text, self.at);
        while text[self.at..].starts_with(b"\\\n") {
            self.at = skip_blanks(text, self.at + 2);
        }
        if let Some((word, after)) = quoted(text, self.at) {
            self.at = after;
            return Some(word);
        }
        let start = self.at;
        while let Some(&byte) = text.get(self.at) {
            // As in `-p'a b'` and `--user=a:"b c"`.
            let may_open = || self.at == start + 2 && text[start] == b'-' || matches!(text[self.at - 1], b'=' | b':');
            let goes_on = || text.get(self.at + 1).is_some_and(|next| !next.is_ascii_whitespace() && *next != byte);
            self.at = match byte {
                b' ' | b'\t' | b'\r' | b'\n' | b'`' => break,
                b';' | b'|' | b'&' | b')' if self.at == start || !goes_on() => break,
                b'"' | b'\'' | b'\\' => match quoted(text, self.at).filter(|_| self.at > start && may_open()) {
                    Some((_, after)) => after,
                    None if closes_string(text, self.at) => break,
                    None if text[self.at..].starts_with(b"\\ ") => self.at + 2,
                    None => self.at + 1,
                },
                _ => self.at + 1,
            };
        }
        Some(start..self.at).filter(|word| !word.is_empty())
    }
}

/// The string that follows the one whose closing quote is there, in a list as JSON or Python writes it.
pub fn next_in_list(text: &[u8], closing: usize) -> Option<Range<usize>> {
    let comma = closing + Quote::at(text, closing)?.length();
    let item = skip_white_space(text, comma + text.get(comma).filter(|&&byte| byte == b',').map(|_| 1)?);
    quoted(text, item + usize::from(text.get(item) == Some(&b'b'))).map(|(item, _)| item)
}
