//! The tool results that the proxy makes itself.

use ledger_core::json::tokens::{as_text, member};
use ledger_core::render::mask;
use ledger_core::{Error, Json};
use serde_json::json;

use super::message::{given, items, joined, with_member};
use super::schema;

/// The member of `structuredContent` that says that it is a replay.
const MARK: &str = "ledger_replay";
/// Given `structuredContent`, these show their model nothing else.
const TEXT_DROPPING_CLIENTS: [&str; 2] = ["claude-code", "codex-mcp-client"];

pub fn text_block(text: &str) -> String {
    json!({ "type": "text", "text": text }).to_string()
}

pub fn text(text: &str) -> String {
    format!(r#"{{"content":[{}],"isError":false}}"#, text_block(text))
}

pub fn refusal(text: &str) -> String {
    format!(r#"{{"content":[{}],"isError":true}}"#, text_block(text))
}

/// Only the result's content, as an error.
pub fn as_error(result: &str) -> String {
    format!(r#"{{"content":{},"isError":true}}"#, member(result, "content").unwrap_or("[]"))
}

pub fn fault(what: &str, error: &Error) -> String {
    refusal(&mask::text(&format!("{what} [{}]: {error}", error.code)))
}

/// A success that is not run again. `receipt` is the server's result, or whatever a decision adopted.
///
/// Where no successful result would be both valid and recognisable, it is an error result, which
/// needs no structured content.
pub fn replay(receipt: &str, notice: &str, output_schema: Option<&str>, client: &str) -> String {
    let content = member(receipt, "content").filter(|content| content.starts_with('['));
    let (whole, structured, adopted) = match content {
        Some(_) => (receipt, given(receipt, "structuredContent"), None),
        None if receipt == "null" => ("{}", None, None),
        None => ("{}", output_schema.and(Some(receipt)), Some(text_block(&as_text(receipt).unwrap_or(receipt.into())))),
    };
    let blocks = |first: &str, last: Option<String>| {
        joined([&*text_block(first)].into_iter().chain(items(content)).chain(adopted.as_deref()).chain(last.as_deref()))
    };
    let valid = output_schema
        .is_none_or(|schema| structured.is_some_and(|value| schema::fits(schema, value, content.is_some())));
    let marked = structured
        .filter(|value| value.starts_with('{') && member(value, MARK).is_none())
        .filter(|_| output_schema.is_none_or(|schema| schema::admits_member(schema, MARK)))
        .map(|value| with_member(value, MARK, Json::string(notice).text()));
    if !valid || structured.is_some() && marked.is_none() && TEXT_DROPPING_CLIENTS.contains(&client) {
        let first = format!("{notice}. Nothing went wrong: this is marked as an error only so that you see this note.");
        return format!(r#"{{"content":{},"isError":true}}"#, blocks(&first, content.and(structured).map(text_block)));
    }
    let result = with_member(whole, "content", &blocks(notice, None));
    let result = with_member(
        &result,
        "_meta",
        &with_member(given(whole, "_meta").unwrap_or("{}"), "tool-ledger/replay", "true"),
    );
    match marked.as_deref().or(structured) {
        Some(value) => with_member(&result, "structuredContent", value),
        None => result,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn replayed(receipt: &str, schema: Option<&str>, client: &str) -> Value {
        serde_json::from_str(&replay(receipt, "N", schema, client)).unwrap()
    }

    #[test]
    fn an_adopted_value_becomes_a_text_block_after_the_notice() {
        let result = replayed(r#""m1""#, None, "");
        assert_eq!(result["content"], json!([{ "type": "text", "text": "N" }, { "type": "text", "text": "m1" }]));
        assert_eq!(result["_meta"], json!({ "tool-ledger/replay": true }));
    }

    #[test]
    fn a_replay_is_an_error_only_where_the_notice_would_be_hidden() {
        let (receipt, closed) = (r#"{"content":[],"structuredContent":{}}"#, r#"{"additionalProperties":false}"#);
        assert_eq!(replayed(receipt, None, "claude-code")["structuredContent"][MARK], "N");
        assert_eq!(replayed(receipt, Some(closed), "claude-code")["isError"], true);
        assert_eq!(replayed(receipt, Some(closed), "other")["isError"], Value::Null);
    }
}
