//! Just enough of JSON Schema to know that a client will accept a replay.

use ledger_core::json::canonical;
use ledger_core::json::tokens::{as_text, depth, elements, member, members};
use ledger_core::limits::ARGUMENT_DEPTH;

use super::message::items;

/// Keywords that accept every value.
fn is_remark(keyword: &str) -> bool {
    matches!(
        keyword,
        "$schema" | "$id" | "$defs" | "$comment" | "definitions" | "title" | "description" | "default" | "examples"
    ) || keyword.starts_with("x-")
}

/// Whether the value conforms. A keyword that is not understood counts as `presumed`.
pub fn fits(schema: &str, value: &str, presumed: bool) -> bool {
    if depth(schema).max(depth(value)) > ARGUMENT_DEPTH { presumed } else { conforms(schema, value, presumed) }
}

fn conforms(schema: &str, value: &str, presumed: bool) -> bool {
    let Some(mut keywords) = members(schema) else { return schema == "true" || schema != "false" && presumed };
    let fields = || members(value).into_iter().flatten();
    let equals = |other| canonical::digest(other) == canonical::digest(value);
    keywords.all(|(keyword, rule)| match &*keyword {
        "type" => items(Some(rule)).chain([rule]).filter_map(as_text).any(|name| has_type(value, &name)),
        "required" => {
            !value.starts_with('{') || items(Some(rule)).filter_map(as_text).all(|name| member(value, &name).is_some())
        }
        "properties" => {
            fields().all(|(name, field)| member(rule, &name).is_none_or(|inner| conforms(inner, field, presumed)))
        }
        "additionalProperties" if member(schema, "patternProperties").is_none() => {
            let declared = member(schema, "properties").unwrap_or_default();
            fields().all(|(name, field)| member(declared, &name).is_some() || conforms(rule, field, presumed))
        }
        "items" if member(schema, "prefixItems").is_none() => {
            elements(value).into_iter().flatten().all(|item| conforms(rule, item, presumed))
        }
        "anyOf" => items(Some(rule)).any(|inner| conforms(inner, value, presumed)),
        "enum" => items(Some(rule)).any(equals),
        "const" => equals(rule),
        other => is_remark(other) || presumed,
    })
}

fn has_type(value: &str, name: &str) -> bool {
    match value.as_bytes().first() {
        Some(b'{') => name == "object",
        Some(b'[') => name == "array",
        Some(b'"') => name == "string",
        Some(b't' | b'f') => name == "boolean",
        Some(b'n') => name == "null",
        _ => name == "number" || name == "integer" && value.parse::<f64>().is_ok_and(|number| number.fract() == 0.0),
    }
}

/// Whether an object that conforms surely still does with one more member, of that name.
pub fn admits_member(schema: &str, name: &str) -> bool {
    members(schema).into_iter().flatten().all(|(keyword, rule)| match &*keyword {
        "type" | "required" => true,
        "properties" => member(rule, name).is_none(),
        "additionalProperties" => rule == "true" || members(rule).is_some_and(|mut keywords| keywords.next().is_none()),
        other => is_remark(other),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_fits_only_when_every_keyword_is_understood_and_met() {
        let schema = r#"{"type":"object","title":"T","required":["id"],"additionalProperties":false,"properties":{
            "id":{"type":["integer","null"]},"tags":{"items":{"enum":["a"]}},"at":{"format":"date"}}}"#;
        for (value, expected) in [
            (r#"{"id":1.0,"tags":["a"]}"#, true),
            (r#"{"id":null}"#, true),
            (r#"{"id":1.5}"#, false),
            (r#"{"id":1,"tags":["b"]}"#, false),
            (r#"{"id":1,"more":1}"#, false),
            (r#"{"id":1,"at":"x"}"#, false),
            ("{}", false),
            ("[]", false),
        ] {
            assert_eq!(fits(schema, value, false), expected, "{value}");
        }
        assert!(fits(schema, r#"{"id":1,"at":"x"}"#, true));
    }

    #[test]
    fn only_a_plainly_open_object_admits_another_member() {
        for (schema, expected) in [
            (r#"{"type":"object","properties":{"a":{"format":"date"}}}"#, true),
            (r#"{"additionalProperties":{}}"#, true),
            (r#"{"additionalProperties":{"type":"string"}}"#, false),
            (r#"{"additionalProperties":false}"#, false),
            (r#"{"maxProperties":1}"#, false),
            (r##"{"$ref":"#/$defs/A"}"##, false),
        ] {
            assert_eq!(admits_member(schema, "note"), expected, "{schema}");
        }
    }
}
