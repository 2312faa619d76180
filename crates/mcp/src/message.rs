//! JSON-RPC messages as text: looked into and amended, never rebuilt.

use std::borrow::Cow;
use std::time::Instant;

use ledger_core::json::canonical;
use ledger_core::json::tokens::{as_text, depth, elements, member, member_at, members};
use ledger_core::limits::ARGUMENT_DEPTH;
use ledger_core::model::{Digest, Key};
use ledger_core::{Error, Json, Result};

const PROTOCOL_META: &str = "io.modelcontextprotocol/";
const VERSION_META: &str = "io.modelcontextprotocol/protocolVersion";
/// Where Claude Code and Codex put the id that their hooks are given too.
const CALL_ID_META: [&str; 2] = ["claudecode/toolUseId", "callId"];
/// Where the server finds the key to pass on to its provider.
const KEY_META: &str = "tool-ledger/idempotency-key";

/// A request's id, equal however it is spelled.
pub type Id = Digest;

pub fn id_of(value: &str) -> Option<Id> {
    (!value.starts_with(['[', '{']) && value != "null").then(|| canonical::digest(value))
}

/// One message. It is read as leniently as any server might, so that no call slips past.
#[derive(Default)]
pub struct Message<'a> {
    pub text: &'a str,
    /// As it arrived, line break included.
    pub line: &'a [u8],
    pub id: Option<&'a str>,
    pub method: Option<Cow<'a, str>>,
    pub params: &'a str,
    pub result: Option<&'a str>,
    pub error: Option<&'a str>,
}

impl<'a> Message<'a> {
    pub fn read(text: &'a str, line: &'a [u8]) -> Self {
        let mut message = Self { text, line, ..Self::default() };
        for (name, value) in members(text).into_iter().flatten().filter(|&(_, value)| value != "null") {
            match &*name {
                "id" => message.id = Some(value),
                "method" => message.method = as_text(value),
                "params" => message.params = value,
                "result" => message.result = Some(value),
                "error" => message.error = Some(value),
                _ => {}
            }
        }
        message
    }

    pub fn key(&self) -> Option<Id> {
        self.id.and_then(id_of)
    }

    pub fn is_json_rpc(&self) -> bool {
        member(self.text, "jsonrpc").is_some() || self.id.is_some()
    }

    /// In the stateless revision each request names it.
    pub fn stateless_version(&self) -> Option<Cow<'a, str>> {
        as_text(member(member(self.params, "_meta")?, VERSION_META)?)
    }
}

/// The text of the member at `path`, if it is a string.
pub fn text_at<'a>(object: &'a str, path: &str) -> Option<Cow<'a, str>> {
    as_text(member_at(object, path)?)
}

/// The member, unless it is null.
pub fn given<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    member(object, name).filter(|&value| value != "null")
}

/// `all` with `part`, which is a slice of it, replaced.
pub fn replace(all: &str, part: &str, by: &str) -> String {
    let start = part.as_ptr().addr() - all.as_ptr().addr();
    [&all[..start], by, &all[start + part.len()..]].concat()
}

/// The object with that member set. Its other members stay as they are.
pub fn with_member(object: &str, name: &str, value: &str) -> String {
    if let Some(old) = member(object, name) {
        return replace(object, old, value);
    }
    let comma = if members(object).is_some_and(|mut members| members.next().is_some()) { "," } else { "" };
    format!("{{{}:{value}{comma}{}", Json::string(name).text(), object.strip_prefix('{').unwrap_or("}"))
}

pub fn joined<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    format!("[{}]", items.into_iter().collect::<Vec<_>>().join(","))
}

pub fn items(array: Option<&str>) -> impl Iterator<Item = &str> {
    array.and_then(elements).into_iter().flatten()
}

/// A `tools/call` request.
pub struct ToolCall {
    pub id: Id,
    pub id_text: String,
    pub line: Vec<u8>,
    pub arrived: Instant,
    pub tool: String,
    pub args: Json,
    pub call_id: Option<String>,
    pub progress_token: Option<String>,
    /// In the stateless revision: the `_meta` that the proxy's own requests must carry as well.
    pub protocol_meta: Option<String>,
    /// The client expects a task handle.
    pub as_task: bool,
    /// It answers an `input_required` result.
    pub continues: bool,
    pub request_state: Option<String>,
    /// The idempotency key that the client has set.
    own_key: Option<String>,
    /// Of all that this round adds to the call.
    round: Option<Digest>,
}

impl ToolCall {
    pub fn read(id: Id, id_text: &str, message: &Message, arrived: Instant) -> Result<Self> {
        let params = message.params;
        let tool = text_at(params, "name").ok_or_else(|| Error::invalid("tools/call needs the tool's `name`"))?;
        let args = Json::parse(given(params, "arguments").unwrap_or("{}"))
            .map_err(|error| Error::invalid(format!("the arguments are {}", error.message)))?;
        if depth(args.text()) > ARGUMENT_DEPTH {
            return Err(Error::invalid(format!("the arguments nest deeper than {ARGUMENT_DEPTH} levels")));
        }
        let meta = member(params, "_meta").unwrap_or_default();
        let protocol = members(meta).into_iter().flatten().filter(|(name, _)| name.starts_with(PROTOCOL_META));
        let protocol = protocol.fold("{}".to_owned(), |all, (name, value)| with_member(&all, &name, value));
        let request_state = text_at(params, "requestState").map(Cow::into_owned);
        let added = ["requestState", "inputResponses"].map(|name| given(params, name).unwrap_or_default().as_bytes());
        let continues = request_state.is_some() || given(params, "inputResponses").is_some();
        Ok(Self {
            id,
            id_text: id_text.to_owned(),
            line: message.line.to_vec(),
            arrived,
            tool: tool.into_owned(),
            args,
            call_id: CALL_ID_META.iter().find_map(|name| text_at(meta, name)).map(Cow::into_owned),
            progress_token: given(meta, "progressToken").map(str::to_owned),
            protocol_meta: member(&protocol, VERSION_META).is_some().then_some(protocol),
            as_task: given(params, "task").is_some(),
            continues,
            request_state,
            own_key: member(meta, KEY_META).and_then(as_text).map(Cow::into_owned),
            round: continues.then(|| Digest::of_parts(&added)),
        })
    }

    /// The request as the server is to get it. A key that the client has set stays, since it retries under that one.
    pub fn take_line(&mut self, downstream_key: Option<Key>) -> Vec<u8> {
        let line = std::mem::take(&mut self.line);
        let (Some(key), Ok(text)) = (downstream_key, str::from_utf8(&line)) else { return line };
        let params = Message::read(text.trim_start_matches('\u{feff}'), &line).params;
        let meta = given(params, "_meta").unwrap_or("{}");
        if !meta.starts_with('{') || member(meta, KEY_META).is_some() {
            return line;
        }
        let meta = with_member(meta, KEY_META, Json::plain(&key).text());
        replace(text, params, &with_member(params, "_meta", &meta)).into_bytes()
    }

    /// For `Idempotency-Key`. Under the first round's key, a gateway would only ask for the input again.
    pub fn header_key(&self, downstream_key: Key) -> String {
        let key = self.own_key.clone().unwrap_or_else(|| downstream_key.to_string());
        self.round.map_or(key.clone(), |round| format!("{key}-{}", round.short()))
    }

    /// The client's name, where each request carries it.
    pub fn client_name(&self) -> Option<Cow<'_, str>> {
        text_at(member(self.protocol_meta.as_deref()?, "io.modelcontextprotocol/clientInfo")?, "name")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl ToolCall {
        pub fn sample(params: &str) -> Self {
            let text = format!(r#"{{"id":1,"params":{params}}}"#);
            Self::read(Id::default(), "1", &Message::read(&text, text.as_bytes()), Instant::now()).unwrap()
        }
    }

    #[test]
    fn the_key_is_added_to_meta_and_nothing_else_changes() {
        let key = Key::of("k");
        for (params, expected) in [
            (r#"{"name":"a", "n":1.10}"#, r#"{"_meta":{KEY},"name":"a", "n":1.10}"#),
            (r#"{"name":"a","_meta":{"b":1}}"#, r#"{"name":"a","_meta":{KEY,"b":1}}"#),
            (r#"{"name":"a","_meta":null}"#, r#"{"name":"a","_meta":{KEY}}"#),
            (r#"{"name":"a","_meta":7}"#, r#"{"name":"a","_meta":7}"#),
        ] {
            let expected = expected.replace("KEY", &format!(r#""{KEY_META}":"{key}""#));
            let line = ToolCall::sample(params).take_line(Some(key));
            assert_eq!(String::from_utf8(line).unwrap(), format!(r#"{{"id":1,"params":{expected}}}"#));
        }
        let own = format!(r#"{{"name":"a","_meta":{{"{KEY_META}":"mine"}}}}"#);
        assert_eq!(ToolCall::sample(&own).take_line(Some(key)), ToolCall::sample(&own).line);
    }

    #[test]
    fn an_id_is_equal_however_it_is_spelled() {
        assert_eq!(id_of("1.0"), id_of("1"));
        assert_ne!(id_of(r#""1""#), id_of("1"));
        assert_eq!([id_of("null"), id_of("[1]")], [None, None]);
    }
}
