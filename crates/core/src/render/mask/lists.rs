//! Lists of words that are written as one text, and split by the compiler.

pub type List = &'static [&'static [u8]];

macro_rules! list {
    ($text:literal) => {
        &const { $crate::render::mask::lists::split::<{ $crate::render::mask::lists::count($text) }>($text) }
    };
}
pub(super) use list;

pub const fn count(text: &str) -> usize {
    let (mut words, mut at) = (1, 0);
    while at < text.len() {
        words += (text.as_bytes()[at] == b' ') as usize;
        at += 1;
    }
    words
}

pub const fn split<const N: usize>(text: &str) -> [&[u8]; N] {
    let (mut words, mut rest, mut index, mut at) = ([text.as_bytes(); N], text.as_bytes(), 0, 0);
    while at < rest.len() {
        if rest[at] == b' ' {
            (words[index], rest) = (rest.split_at(at).0, rest.split_at(at + 1).1);
            (index, at) = (index + 1, 0);
        } else {
            at += 1;
        }
    }
    words[index] = rest;
    words
}

/// Most words differ in their first byte, which spares a call of `memcmp`.
pub fn is_among(word: &[u8], list: List) -> bool {
    list.iter().any(|listed| listed.first() == word.first() && *listed == word)
}
