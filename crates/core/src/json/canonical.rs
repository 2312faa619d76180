//! What makes two JSON values the same, and where they differ.
//!
//! An object's digest is built from the digests of its members. So a secret that was replaced by
//! its digest leaves the whole unchanged, and adding or removing `secret_fields` renames no call.
//! These functions recurse: callers bound the depth first.

use std::collections::BTreeMap;

use sha2::{Digest as _, Sha256};

use super::Json;
use super::tokens::{Token, Tokens, as_text, elements, members, unescape};
use crate::model::Digest;

const SECRET_OPENER: &str = "{\"$secret\":\"";

/// Equal for values that differ only in member order, white space, escapes or spelling of numbers.
pub fn digest(value: &str) -> Digest {
    digest_without(value, &[])
}

/// As [`digest`], leaving out the members at `ignored` paths.
pub fn digest_without(value: &str, ignored: &[&str]) -> Digest {
    let mut tokens = Tokens::new(value);
    let first = tokens.next().unwrap_or(Token { text: "null", offset: 0 });
    digest_from(value, first, &mut tokens, ignored)
}

fn digest_from<'a>(all: &'a str, first: Token<'a>, tokens: &mut Tokens<'a>, ignored: &[&str]) -> Digest {
    if let Some(digest) = concealed(&all[first.offset..]) {
        tokens.rest_of(first);
        return digest;
    }
    let mut hasher = Sha256::new();
    feed(all, first, tokens, ignored, &mut hasher);
    Digest(hasher.finalize().into())
}

pub fn is_concealed(value: &str) -> bool {
    concealed(value).is_some()
}

fn concealed(text: &str) -> Option<Digest> {
    let (hex, rest) = text.strip_prefix(SECRET_OPENER)?.split_at_checked(64)?;
    rest.starts_with("\"}").then(|| hex.parse().ok())?
}

fn feed<'a>(all: &'a str, first: Token<'a>, tokens: &mut Tokens<'a>, ignored: &[&str], hasher: &mut Sha256) {
    match first.first() {
        b'[' => {
            hasher.update("[");
            while let Some(element) = tokens.next_item() {
                feed(all, element, tokens, ignored, hasher);
            }
            hasher.update("]");
        }
        b'{' => {
            let mut kept = Vec::new();
            while let Some((name, value)) = tokens.next_item().and_then(|name| Some((name, tokens.next_item()?))) {
                let name = unescape(name.text);
                if ignored.iter().any(|path| path.as_bytes() == &*name) {
                    tokens.rest_of(value);
                } else {
                    let digest = digest_from(all, value, tokens, &paths_below(ignored, &name));
                    kept.push((name, digest));
                }
            }
            kept.sort_by(|a, b| a.0.cmp(&b.0));
            hasher.update("{");
            for (name, digest) in kept {
                feed_atom(hasher, b's', &name);
                hasher.update(digest.0);
            }
            hasher.update("}");
        }
        b'"' => feed_atom(hasher, b's', &unescape(first.text)),
        b't' | b'f' | b'n' => feed_atom(hasher, b'l', first.text.as_bytes()),
        _ => feed_atom(hasher, b'd', number(first.text).as_bytes()),
    }
}

fn feed_atom(hasher: &mut Sha256, kind: u8, bytes: &[u8]) {
    hasher.update([kind]);
    hasher.update((bytes.len() as u64).to_be_bytes());
    hasher.update(bytes);
}

fn paths_below<'a>(paths: &[&'a str], name: &[u8]) -> Vec<&'a str> {
    let below = |path: &&'a str| path.as_bytes().strip_prefix(name)?.starts_with(b".").then(|| &path[name.len() + 1..]);
    paths.iter().filter_map(below).collect()
}

/// Compares two JSON numbers exactly. `None` if either is no number, or its exponent is beyond reason.
pub fn compare_numbers(left: &str, right: &str) -> Option<std::cmp::Ordering> {
    // The sign, the power of ten of the first digit, and the digits.
    let parts = |text: &str| {
        let canonical =
            number(Some(text).filter(|text| text.starts_with(|first: char| first == '-' || first.is_ascii_digit()))?);
        let Some((signed, exponent)) = canonical.split_once('e') else { return Some((0, 0, String::new())) };
        let (sign, digits) = signed.strip_prefix('-').map_or((1, signed), |digits| (-1, digits));
        Some((sign, exponent.parse::<i128>().ok()? + digits.len() as i128, digits.to_owned()))
    };
    let (left, right) = (parts(left)?, parts(right)?);
    Some(if (left.0, right.0) == (-1, -1) { right.cmp(&left) } else { left.cmp(&right) })
}

/// The significant digits and a power of ten. Nothing is rounded.
fn number(text: &str) -> String {
    let (sign, unsigned) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let trimmed = digits.trim_end_matches('0');
    let significant = trimmed.trim_start_matches('0');
    if significant.is_empty() {
        return "0".to_owned();
    }
    let shift = (digits.len() - trimmed.len()) as i128 - fraction.len() as i128;
    match exponent.parse::<i64>() {
        Ok(exponent) => format!("{sign}{significant}e{}", i128::from(exponent) + shift),
        Err(_) => format!("{sign}{significant}e{exponent}+{shift}"),
    }
}

/// Replaces each member named in `secrets`, by name at any depth or by path, with its digest.
pub fn conceal(value: &Json, secrets: &[String]) -> Json {
    let text = value.text();
    let (mut kept, mut copied) = (String::new(), 0);
    for (offset, secret) in named(text, secrets) {
        kept += &format!("{}{SECRET_OPENER}{}\"}}", &text[copied..offset], digest(secret));
        copied = offset + secret.len();
    }
    Json::parse(kept + &text[copied..]).expect("one value replaced another")
}

/// The values of those members, each with its offset.
pub fn named<'a>(text: &'a str, secrets: &[String]) -> Vec<(usize, &'a str)> {
    let (mut tokens, mut found) = (Tokens::new(text), Vec::new());
    // The name under which each open array or object stands.
    let (mut outer, mut name) = (Vec::new(), None);
    while let Some(token) = tokens.next() {
        match token.first() {
            b'{' | b'[' => outer.push(name.take()),
            b'}' | b']' => name = outer.pop().and(None),
            b'"' if tokens.at_colon() => {
                name = as_text(token.text);
                let path: Vec<&str> = outer.iter().chain([&name]).filter_map(Option::as_deref).collect();
                if (secrets.contains(&path.join(".")) || secrets.iter().any(|secret| Some(&&**secret) == path.last()))
                    && let Some(first) = tokens.next_item()
                {
                    found.push((first.offset, tokens.rest_of(first)));
                }
            }
            _ => {}
        }
    }
    found
}

/// The paths at which two values differ, such as `meta.at` or `argv[2]`. `*` is the whole value.
pub fn differences(old: &str, new: &str) -> Vec<String> {
    let mut found = Vec::new();
    compare(old, new, "", &mut found);
    found
}

fn compare(old: &str, new: &str, path: &str, found: &mut Vec<String>) {
    if old == new || digest(old) == digest(new) {
        return;
    }
    let before = found.len();
    if let (Some(old), Some(new), None) = (members(old), members(new), concealed(old).or(concealed(new))) {
        let mut pairs = BTreeMap::<_, (Option<&str>, Option<&str>)>::new();
        old.for_each(|(name, value)| pairs.entry(name).or_default().0 = Some(value));
        new.for_each(|(name, value)| pairs.entry(name).or_default().1 = Some(value));
        for (name, pair) in pairs {
            let inner = if path.is_empty() { name.into_owned() } else { format!("{path}.{name}") };
            match pair {
                (Some(old), Some(new)) => compare(old, new, &inner, found),
                _ => found.push(inner),
            }
        }
    } else if let (Some(olds), Some(news)) = (elements(old), elements(new))
        && elements(old).map(Iterator::count) == elements(new).map(Iterator::count)
    {
        for (index, (old, new)) in olds.zip(news).enumerate() {
            compare(old, new, &format!("{path}[{index}]"), found);
        }
    }
    if found.len() == before {
        found.push(if path.is_empty() { "*" } else { path }.to_owned());
    }
}

/// Whether `path` is `outer` or lies inside it.
pub fn within(path: &str, outer: &str) -> bool {
    outer == "*" || path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_does_not_make_values_different() {
        for (a, b) in [
            (r#"{"a":1,"b":[2]}"#, r#" { "b" : [ 2.0 ], "\u0061" : 1e0 } "#),
            ("100", "1E+2"),
            ("0.010", "1e-2"),
            ("-0.0", "0"),
            (r#""\ud83d\ude00\/""#, r#""😀/""#),
            (r#""\uD83D""#, r#""\ud83d""#),
        ] {
            assert_eq!(digest(a), digest(b), "{a} and {b}");
        }
    }

    #[test]
    fn different_values_stay_different() {
        let values = [
            "9007199254740992",
            "9007199254740993",
            "0.1",
            "0.10000000000000000001",
            "-1",
            "1",
            "\"1\"",
            "[1]",
            "[[1]]",
            "[1,[]]",
            "[[],1]",
            "{}",
            "[]",
            "null",
            "\"\"",
            "1e999999999999999999999",
            r#"{"a":null}"#,
            r#""\ud83d""#,
            r#""\ud83e""#,
            r#""\ufffd""#,
            r#"["a","b"]"#,
            r#"["ab"]"#,
            r#""\\""#,
            r#""\\\"""#,
        ];
        let digests: std::collections::HashSet<_> = values.iter().map(|value| digest(value)).collect();
        assert_eq!(digests.len(), values.len());
    }

    #[test]
    fn a_concealed_secret_keeps_the_digest_of_the_whole() {
        let plain =
            Json::parse(r#"{"to": "a", "auth": {"pin": 4321}, "list": [{"token": {"v": "hunter2"}}]}"#).unwrap();
        let hidden = conceal(&plain, &["auth.pin".into(), "token".into()]);
        assert!(!hidden.text().contains(": 4321") && !hidden.text().contains("hunter2"), "{hidden:?}");
        assert_eq!(digest(hidden.text()), digest(plain.text()));
    }

    #[test]
    fn differences_name_the_deepest_fields() {
        let (old, new) = (r#"{"a":{"at":1,"x":2},"v":["p","q"],"gone":0}"#, r#"{"a":{"at":3,"x":2.0},"v":["p","r"]}"#);
        assert_eq!(differences(old, new), ["a.at", "gone", "v[1]"]);
        assert_eq!(digest_without(old, &["a.at", "gone", "v"]), digest_without(new, &["a.at", "v"]));
        assert_eq!(differences("1", "[1]"), ["*"]);
    }
}
