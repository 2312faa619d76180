//! Keeps a tool's text data: it cannot drive a terminal, shape Markdown or become a formula.

use std::fmt::Display;

/// Control characters, and those that hide or reorder text.
pub fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{200e}' | '\u{200f}' | '\u{e0000}'..='\u{e007f}')
}

/// Text to search for, without the spaces and invisible marks that pasting adds, in lower case.
pub fn needle(text: &str) -> String {
    let is_stray =
        |character: char| character.is_whitespace() || matches!(character, '\u{200b}'..='\u{200f}' | '\u{feff}');
    // Blank text must not come to match everything.
    Some(text.trim_matches(is_stray)).filter(|rest| !rest.is_empty()).unwrap_or(text).to_lowercase()
}

/// The first `max_chars` characters.
pub fn cut(text: &str, max_chars: usize) -> &str {
    if text.len() <= max_chars {
        return text;
    }
    text.char_indices().nth(max_chars).map_or(text, |(end, _)| &text[..end])
}

/// Each unsafe character as its JSON escape, so that JSON stays valid and means the same.
fn escaped(text: &str, keep: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            _ if !is_unsafe(character) || keep.contains(&character) => safe.push(character),
            '\n' => safe += "\\n",
            '\r' => safe += "\\r",
            '\t' => safe += "\\t",
            _ => character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| safe += &format!("\\u{unit:04x}")),
        }
    }
    safe
}

/// Safe for one line of a terminal, and at most `max_chars` long.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let start = cut(text, max_chars);
    let safe = escaped(start, &[]);
    if start.len() == text.len() && cut(&safe, max_chars).len() == safe.len() {
        return safe;
    }
    format!("{}…", cut(&safe, max_chars.saturating_sub(1)))
}

/// Safe for a terminal, with its line breaks and tabs kept.
pub fn lines(text: &str) -> String {
    escaped(text, &['\n', '\t'])
}

/// A Markdown code span that the text cannot close.
pub fn code(text: &str, max_chars: usize) -> String {
    let text = one_line(text, max_chars);
    let fence = "`".repeat(text.split(|character| character != '`').map(str::len).max().unwrap_or(0) + 1);
    let pad = if text.is_empty() || text.starts_with('`') || text.ends_with('`') { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

/// A CSV cell that a spreadsheet shows as text.
pub fn cell(text: &str) -> String {
    let safe = escaped(text, &[]);
    if safe.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{safe}") } else { safe }
}

/// The first few items, and how many more there are.
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| one_line(&item.to_string(), 160)).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// "1 call", "2 calls".
pub fn counted(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_data() {
        assert_eq!(one_line("a\x1b[2J\nb\u{202e}\u{9b}", 99), r"a\u001b[2J\nb\u202e\u009b");
        assert_eq!(one_line("ééééé", 4), "ééé…");
        assert_eq!(code("x``` \n# no`", 99), r"```` x``` \n# no` ````");
        assert_eq!(cell(" =1+1"), "' =1+1");
    }
}
