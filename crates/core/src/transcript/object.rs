//! A JSON object whose members are found once, and stay text.

use std::borrow::Cow;

use crate::json::tokens::{as_text, elements, members};

/// Any other value reads as an object with no members.
#[derive(Clone, Default)]
pub struct Object<'a> {
    pub json: &'a str,
    members: Vec<(Cow<'a, str>, &'a str)>,
}

impl<'a> Object<'a> {
    pub fn new(json: &'a str) -> Self {
        Self { json, members: members(json).into_iter().flatten().collect() }
    }

    /// SDKs write a field that is not set as `null`, so that counts as absent.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.members.iter().rfind(|(found, _)| found == name).map(|&(_, value)| value).filter(|&value| value != "null")
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        self.get(name).and_then(as_text)
    }

    pub fn is(&self, name: &str, word: &str) -> bool {
        self.text(name).is_some_and(|text| text == word)
    }

    pub fn object(&self, name: &str) -> Option<Self> {
        self.get(name).map(Self::new)
    }

    /// Empty unless the member is an array.
    pub fn list(&self, name: &str) -> Vec<Self> {
        self.get(name).and_then(elements).into_iter().flatten().map(Self::new).collect()
    }

    /// The text with another value for a member that it has.
    pub fn with(&self, name: &str, value: &str) -> String {
        let old = self.get(name).expect("the member was read before");
        let start = old.as_ptr().addr() - self.json.as_ptr().addr();
        [&self.json[..start], value, &self.json[start + old.len()..]].concat()
    }
}
