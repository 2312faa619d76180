//! Edits a settings file in place, so that its comments, order, digits and layout all stay.

use std::ops::Range;

use ledger_core::json::tokens::{Tokens, as_text};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::value::RawValue;

pub type Span = Range<usize>;

/// An object's member or an array's element.
pub struct Item {
    /// Empty in an array.
    pub name: String,
    start: usize,
    pub value: Span,
}

pub struct Document {
    pub text: String,
    /// The text with spaces in place of its comments and byte-order mark.
    json: String,
}

impl Document {
    pub fn parse(text: String) -> Result<Self, String> {
        let document = Self { json: without_comments(&text), text };
        serde_json::from_str::<&RawValue>(&document.json).map_err(|cause| format!("it is not valid JSON: {cause}"))?;
        Ok(document)
    }

    pub fn root(&self) -> Span {
        self.json.len() - self.json.trim_start().len()..self.json.trim_end().len()
    }

    pub fn value(&self, span: &Span) -> &str {
        &self.json[span.clone()]
    }

    /// None unless the value opens with that bracket.
    pub fn items(&self, span: &Span, opener: u8) -> Option<Vec<Item>> {
        let (mut tokens, mut items) = (Tokens::new(self.value(span)), Vec::new());
        tokens.next().filter(|first| first.first() == opener)?;
        while let Some(first) = tokens.next_item() {
            let (name, value) =
                if opener == b'{' { (as_text(first.text)?, tokens.next_item()?) } else { ("".into(), first) };
            let start = span.start + value.offset;
            let value = start..start + tokens.rest_of(value).len();
            items.push(Item { name: name.into_owned(), start: span.start + first.offset, value });
        }
        Some(items)
    }

    pub fn member(&self, object: &Span, name: &str) -> Option<Span> {
        self.items(object, b'{')?.into_iter().rfind(|item| item.name == name).map(|item| item.value)
    }

    fn children(&self, container: &Span) -> Vec<Item> {
        self.items(container, self.json.as_bytes()[container.start]).unwrap_or_default()
    }

    fn indent_at(&self, offset: usize) -> &str {
        let line = self.text[..offset].rsplit('\n').next().unwrap_or_default();
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }

    /// Adds a last item, laid out like the rest of the file. Earlier spans are then void.
    pub fn append(&mut self, container: &Span, name: Option<&str>, value: &impl Serialize) {
        let unit = self.children(&self.root()).first().map(|first| self.indent_at(first.start));
        let unit = unit.filter(|unit| !unit.is_empty()).unwrap_or("  ");
        let mut pretty = name.map(|name| format!("\"{name}\": ").into_bytes()).unwrap_or_default();
        let mut serializer =
            serde_json::Serializer::with_formatter(&mut pretty, PrettyFormatter::with_indent(unit.as_bytes()));
        value.serialize(&mut serializer).expect("plain data has a JSON form");
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let outer = format!("{newline}{}", self.indent_at(container.start));
        let item = format!("\n{}", String::from_utf8_lossy(&pretty)).replace('\n', &format!("{outer}{unit}"));
        let is_bare = self.text[container.start + 1..container.end - 1].is_empty();
        match self.children(container).last() {
            Some(last) => self.splice(last.value.end..last.value.end, &format!(",{item}")),
            None => self.splice(container.start + 1..container.start + 1, &(item + if is_bare { &outer } else { "" })),
        }
    }

    /// Removes one item with its comma, and no comment outside it. Earlier spans are then void.
    pub fn remove(&mut self, container: &Span, value: &Span) {
        let items = self.children(container);
        let Some(index) = items.iter().position(|item| item.value == *value) else { return };
        let comma_after = |item: &Item| self.json[item.value.end..].find(',').map(|gap| item.value.end + gap);
        let (before, after) = match index {
            0 => (None, items.get(1).and_then(|_| comma_after(&items[0]))),
            _ => (comma_after(&items[index - 1]), None),
        };
        // The line break before the item may be what ends a comment.
        let start = self.text[..items[index].start].trim_end().len();
        let follows_comment = self.text[..start].chars().last() != self.json[..start].chars().last();
        let whole = if follows_comment { items[index].start } else { start }..value.end;
        let is_alone = items.len() == 1 && self.text[value.end..container.end - 1].trim().is_empty();
        let whole = if is_alone && !follows_comment { whole.start..container.end - 1 } else { whole };
        let comma = |at: usize| at..at + 1;
        for span in after.map(comma).into_iter().chain([whole]).chain(before.map(comma)) {
            self.splice(span, "");
        }
    }

    fn splice(&mut self, span: Span, with: &str) {
        self.text.replace_range(span.clone(), with);
        self.json.replace_range(span, with);
    }
}

fn without_comments(text: &str) -> String {
    let (mut json, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(first) = rest.chars().next() {
        let (length, blank) = match first {
            '"' => (Tokens::new(rest).next().map_or(1, |string| string.text.len()), false),
            '/' if rest.starts_with("//") => (rest.find(['\r', '\n']).unwrap_or(rest.len()), true),
            '/' if rest.starts_with("/*") => rest[2..].find("*/").map_or((1, false), |end| (end + 4, true)),
            _ => (first.len_utf8(), first == '\u{feff}' && json.is_empty()),
        };
        let piece;
        (piece, rest) = rest.split_at(length);
        match blank {
            true => json.extend(piece.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' })),
            false => json += piece,
        }
    }
    json
}
